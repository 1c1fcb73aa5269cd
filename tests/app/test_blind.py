"""What a notebook in blind mode keeps from the page, and which votes count as blind."""

import pytest

from tests.support.live_tab import LiveTab
from tests.support.mock_provider import MockResponse

pytestmark = pytest.mark.usefixtures("app_workspace")


@pytest.mark.parametrize(
    ("clicks", "is_blind"), [((), True), (("vote", "unvote"), False), (("unblind", "blind"), False)]
)
def test_a_vote_is_blind_only_if_the_names_stayed_hidden(tab, clicks, is_blind):
    reply_ids = list(tab.tree.replies)
    cell = {"id": tab.tree.notebook.tip}
    arguments = {"vote": cell | {"among": " ".join(reply_ids), "best": reply_ids[0]}, "unvote": cell}
    for click in ("blind", *clicks, "vote"):
        tab.click(click, **arguments.get(click, {}))
    assert tab.tree.get_user_vote(tab.tree.notebook.tip).blind == is_blind


def test_answering_tool_calls_names_no_model(workspace, provider):
    for model in ("oak", "elm"):
        provider.set_responses(model, MockResponse(tool_calls=[("tide", {})]))
    turn = workspace.ask("Tide?", ["chat/oak", "chat/elm"], tools=[{"name": "tide"}])
    tab = LiveTab(workspace, turn.notebook)
    tab.click("blind")
    tab.click("answer_tools", id=turn.replies[0].id)
    assert 'placeholder="The same model"' in tab.dialog


def test_a_note_does_not_reveal_each_lanes_tokens(tab, workspace):
    workspace.notebooks.add_note(tab.tree.notebook.id, "A thought")
    tables = []
    for mode in ("unblind", "blind"):
        tab.click(mode)
        tab.view.refresh_dry_run()
        tab.click("typed", text="")
        tables.append("tokens of window" in tab.get_html("checks"))
    assert tables == [True, False]


def test_share_previews_only_a_blind_page_but_saves_any(tab):
    tab.click("blind")
    tab.click("share")
    assert "<iframe" in tab.dialog
    tab.select_option("Markdown")
    tab.press("Download")
    assert ("chat/oak" in tab.dialog, "no preview" in tab.dialog, len(tab.downloads)) == (False, True, 1)
