"""The caches for quotes and voting sessions give the same results as uncached computation."""

import pytest
from hypothesis import given, settings

from branchbook import InputError
from branchbook.providers.history.builder import HistorySizeCache, build_history
from branchbook.providers.history.token_estimation import estimate_message_tokens, estimate_request_tokens
from branchbook.reviewing import judge
from branchbook.store.review_queries import ReviewRepository
from tests.support.factories.exports import build_marked_notebook, generate_notebooks
from tests.support.factories.notebooks import create_long_notebook
from tests.support.factories.reviews import build_outcome, create_prompt_set

ROW = {"chat/oak": build_outcome(), "chat/elm": build_outcome()}


@settings(max_examples=15)
@given(generate_notebooks())
def test_incremental_history_sizes_equal_full_history_sizes(archive):
    for tree in (archive.tree, build_marked_notebook().tree):
        sizes = HistorySizeCache(tree, estimate_message_tokens)
        for reply in reversed(list(tree.replies.values())):
            assert sizes.get_history_size(reply) == sum(
                map(estimate_message_tokens, build_history(tree, reply).messages)
            )


def test_a_judges_quote_counts_about_the_tokens_that_it_would_send(workspace, monkeypatch):
    create_long_notebook(workspace, 6, list(ROW), lambda n: f"Answer {n}. " * 200)
    quoted, quote = [], workspace.budget.estimate_cost
    monkeypatch.setattr(
        workspace.budget,
        "estimate_cost",
        lambda model, tokens, *rest: quoted.append(tokens) or quote(model, tokens, *rest),
    )
    plan = workspace.reviews.quote("chat/yew")
    sent = [
        estimate_request_tokens(first.build_request(workspace._store, plan.judge)) for first, _ in plan.request_pairs
    ]
    assert quoted == pytest.approx(sent, rel=0.04)


def test_the_judges_cell_limit_applies_only_across_notebooks(workspace, monkeypatch):
    monkeypatch.setattr(judge, "MAX_CELLS", 2)
    scope, _ = create_prompt_set(workspace, [ROW] * 3), create_prompt_set(workspace, [ROW])
    with pytest.raises(InputError, match=r"have 4 cells.*Choose one notebook"):
        workspace.reviews.quote("chat/yew")
    assert len(workspace.reviews.quote("chat/yew", scope).request_pairs) == 3


def test_a_voting_session_queries_again_only_after_an_external_change(workspace, monkeypatch):
    scope, reads, original_query = create_prompt_set(workspace, [ROW] * 4), [], ReviewRepository.list_unvoted_cells
    monkeypatch.setattr(
        ReviewRepository, "list_unvoted_cells", lambda *arguments: reads.append(1) or original_query(*arguments)
    )
    session = workspace.reviews.start_voting_session()
    session.vote(session.get_next_candidates(), [0])
    candidates = session.get_next_candidates()
    assert (session.remaining_count, len(reads)) == (3, 1)
    other = create_prompt_set(workspace, [ROW] * 2)
    session.vote(candidates, [0])
    candidates = session.get_next_candidates()
    assert session.remaining_count == 4
    workspace.opinions.vote(scope.notebook, candidates.cell.id, [])
    assert session.get_next_candidates().cell != candidates.cell
    workspace.notebooks.delete(other.notebook)
    session.get_next_candidates()
    assert session.remaining_count == 1
