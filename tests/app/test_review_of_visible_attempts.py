"""Ballots, the Review queue, judges, checks and charts all use the attempts that the notebook shows."""

import pytest

from branchbook.reviewing.lane_trends import compute_lane_trends
from branchbook.reviewing.outcomes import iter_gradable_outcomes
from tests.app.test_thread_on_view import NotebookTab
from tests.support.mock_provider import MockResponse

pytestmark = pytest.mark.usefixtures("app_workspace")


def get_texts(replies):
    return sorted(reply.text for reply in replies)


@pytest.mark.parametrize("is_continued", [False, True])
def test_every_review_uses_the_visible_attempt(workspace, provider, is_continued):
    tab = NotebookTab(workspace, provider, "oak", "elm")
    tab.send("One")
    cell_id = tab.tree.notebook.tip
    tab.click_button("retry")
    tab.collect_requests(0)
    voting_session = workspace.reviews.start_voting_session()
    assert get_texts(voting_session.get_next_candidates().replies) == ["elm1", "oak2"]
    voting_session.vote(voting_session.get_next_candidates(), [0])
    assert voting_session.get_next_candidates() is None

    tab.click_button("attempt")
    if is_continued:
        tab.send("@oak Two")
    expected = ["elm1", "oak1"]
    assert get_texts(voting_session.get_next_candidates().replies) == expected
    assert [cell_ref.cell for cell_ref in workspace.reviews.list_unvoted_cells()] == [cell_id]
    assert get_texts(workspace.reviews.quote("chat/yew").request_pairs[0][0].replies) == expected
    assert get_texts(outcome.reply for outcome in iter_gradable_outcomes(tab.tree, cell_id)) == expected
    assert get_texts(trend.points[0].reply for trend in compute_lane_trends(tab.tree)) == expected
    vote = workspace.opinions.vote(tab.tree.notebook.id, cell_id, [])
    assert get_texts(map(tab.tree.get_reply, vote.among)) == expected
    assert (voting_session.get_next_candidates(), workspace.reviews.list_unvoted_cells()) == (None, [])


def test_a_cell_is_queued_again_after_paging_back_from_a_failed_retry(workspace, provider):
    tab = NotebookTab(workspace, provider, "oak", "elm")
    tab.send("One")
    provider._scripts.clear()
    provider.set_responses("oak", MockResponse(status=401))
    tab.click_button("retry")
    tab.collect_requests(0)
    assert workspace.reviews.list_unvoted_cells() == []
    tab.click_button("attempt")
    assert len(workspace.reviews.list_unvoted_cells()) == 1
