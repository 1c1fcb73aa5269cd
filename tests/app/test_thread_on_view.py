"""Sequences of actions on the notebook page, each with the request and the page that it must lead to."""

import threading
from itertools import count

import pytest

from branchbook import InputError, Lane, Workspace
from branchbook.core.notebook import Notebook
from branchbook.runs.prompt import Prompt
from branchbook_app.live.actions import send_prompt
from tests.support.live_tab import LiveTab
from tests.support.mock_provider import MockResponse
from tests.support.rendered_page import RenderedPage
from tests.support.workspace_fixtures import MODEL_IDS, get_sent_messages, wait_until, write_config

pytestmark = pytest.mark.usefixtures("app_workspace")


class NotebookTab(LiveTab):
    """Each model answers with its name and its count of requests: "oak1", "oak2"."""

    def __init__(self, workspace, provider, *models, notebook_id=None):
        self.workspace, self.provider, self._keys = workspace, provider, count()
        for name in MODEL_IDS:
            provider.set_responses(name, *(MockResponse(f"{name}{number}") for number in range(1, 9)))
        lineup = tuple(Lane(model=f"chat/{model}") for model in models)
        super().__init__(workspace, notebook_id or workspace.notebooks.ensure_stored(Notebook(lineup=lineup)))

    def send(self, text):
        """The user and assistant texts of the requests that it caused, by model."""
        first_index = len(self.provider.requests)
        assert send_prompt(self.view, text, f"key{next(self._keys)}")
        return self.collect_requests(first_index)

    def collect_requests(self, first_index):
        wait_until(lambda: not self.workspace._runner.get_runs())
        requests = self.provider.requests[first_index:]
        return {
            request.model: [text for role, text in get_sent_messages(request) if role != "system"]
            for request in requests
        }

    def click_button(self, action, index=0):
        arguments = self.page.find_buttons(action)[index]
        self.click(arguments.pop("do"), **arguments)

    @property
    def page(self):
        wait_until(lambda: not self.workspace._runner.get_runs())
        return RenderedPage(self.render_page())

    @property
    def replies(self):
        return [prose.get_text().strip() for prose in self.page.soup.select(".bb-body > .bb-prose")]


def test_retrying_an_earlier_reply_starts_a_branch_and_paging_back_returns(workspace, provider):
    tab = NotebookTab(workspace, provider, "oak")
    tab.send("One")
    tab.send("Two")
    tab.click_button("retry")
    assert (tab.replies, "1 later cell on another branch" in tab.page.html) == (["oak3"], True)
    tab.click_button("attempt")
    assert tab.replies == ["oak1", "oak2"]
    tab.click_button("attempt")
    assert tab.send("Three") == {"oak": ["One", "oak3", "Three"]}
    tab.click_button("show")
    assert tab.replies == ["oak1", "oak2"]
    assert tab.send("Four") == {"oak": ["One", "oak1", "Two", "oak2", "Four"]}


def test_the_attempt_that_is_paged_to_is_continued_from_any_process(workspace, provider, home):
    tab = NotebookTab(workspace, provider, "oak", "elm")
    tab.send("One")
    tab.click_button("retry")
    tab.click_button("attempt")
    assert tab.replies == ["oak1", "elm1"]
    assert tab.page.find_buttons("vote")[0]["among"].split() == [
        reply.id for reply in list(tab.tree.replies.values())[:2]
    ]
    with Workspace(home) as other:
        other.ask("Two", notebook=tab.view.notebook_id)
    assert tab.collect_requests(3) == {"oak": ["One", "oak1", "Two"], "elm": ["One", "elm1", "Two"]}


def test_retrying_a_lane_that_sat_out_hides_no_cell(workspace, provider):
    tab = NotebookTab(workspace, provider, "oak", "elm")
    provider.set_responses("oak", MockResponse(status=401), MockResponse("late"))
    tab.send("One")
    tab.send("Two")
    tab.click_button("retry")
    assert tab.replies == ["late", "elm1", "elm2"]
    assert "continues from its reply at prompt 1" in tab.page.status


def test_every_lane_continues_from_a_merge(workspace, provider):
    tab = NotebookTab(workspace, provider, "oak", "elm")
    tab.send("One")
    tab.click_button("merge")
    tab.press("chat/yew")
    assert tab.page.status == "Every lane continues from yewchat"
    requests = tab.send("Make that shorter")
    assert [texts[-2:] for texts in requests.values()] == [["yew1", "Make that shorter"]] * 2


@pytest.mark.parametrize(
    ("review", "continued"), [(MockResponse("Faults"), "Faults"), (MockResponse(status=401), "elm1")]
)
def test_joined_lanes_follow_a_hand_off_of_the_joined_reply(workspace, provider, review, continued):
    tab = NotebookTab(workspace, provider, "oak", "elm")
    provider.set_responses("yew", review)
    tab.send("One")
    tab.click_button("join", 1)
    tab.click_button("hand_off", 1)
    tab.press("chat/yew")
    tab.collect_requests(0)
    assert [(texts[1], texts[-2]) for texts in tab.send("Apply it").values()] == [("elm1", continued)] * 2


def start_tool_call(workspace, provider):
    provider.set_responses("oak", MockResponse(tool_calls=[("look", {})]))
    turn = workspace.ask("One", "chat/oak", tools=[{"name": "look"}])
    return NotebookTab(workspace, provider, notebook_id=turn.notebook)


def test_answering_an_earlier_tool_call_leaves_a_link_to_the_later_cells(workspace, provider):
    tab = start_tool_call(workspace, provider)
    tab.send("Two")
    tab.send("Three")
    tab.click_button("answer_tools")
    tab.fill("Result of look", "Sunny")
    tab.press("Send")
    assert (tab.replies, "2 later cells on another branch" in tab.page.html) == (["oak3"], True)
    tab.click_button("show")
    assert (tab.replies, "Sunny" in tab.page.html) == (["oak1", "oak2"], False)
    tab.click_button("attempt")
    assert tab.replies == ["oak3"]


def test_another_reader_of_tool_results_adds_a_switch_entry_and_shows_only_its_own_metrics(workspace, provider):
    tab = start_tool_call(workspace, provider)
    tab.click_button("answer_tools")
    tab.fill("Result of look", "Sunny")
    tab.fill("Model that reads the results", "chat/elm")
    tab.press("Send")
    [card] = tab.page.cards
    *_, example_runner = tab.tree.replies.values()
    assert f"{example_runner.usage.input_tokens} → {example_runner.usage.output_tokens}" in card.element.get_text()
    assert "Step 1: look · chat/oak · $" in card.element.get_text()
    tab.click_button("switch_back")
    assert tab.page.lineup == ["chat/oak"]


@pytest.mark.parametrize(
    ("input_text", "prompt"),
    [
        ("/model chat/elm what is the capital of Peru?", "what is the capital of Peru?"),
        ("/model chat/elm, and summarise the plan", "summarise the plan"),
        ("/model chat/elm fix this:\n    pass", "fix this:\n    pass"),
    ],
)
def test_a_prompt_on_the_model_line_is_sent(workspace, provider, input_text, prompt):
    assert NotebookTab(workspace, provider, "oak").send(input_text) == {"elm": [prompt]}


@pytest.mark.parametrize("line", ["elm shorter", "please summarise this with elm", "elm bonjour\nand more"])
def test_a_model_line_with_an_unrecognized_word_is_rejected_whole(workspace, provider, line):
    tab = NotebookTab(workspace, provider, "oak")
    with pytest.raises(InputError, match="a comma after it"):
        workspace.composer.submit(Prompt(f"/model {line}", tab.tree.notebook))
    assert (dict(tab.tree.cells), provider.requests) == ({}, [])


def test_a_mention_that_adds_a_lane_adds_a_switch_entry_and_go_back_removes_that_lane(workspace, provider):
    tab = NotebookTab(workspace, provider, "oak")
    tab.send("One")
    tab.send("@chat/elm Two")
    assert "Added chat/elm to the lineup. The next prompt goes to 2 lanes" in tab.page.html
    assert tab.page.find_buttons("switch_back")
    tab.send("/model go back")
    assert "continues from its reply at prompt 1" in tab.page.status
    assert tab.send("Three") == {"oak": ["One", "oak1", "Three"]}


def test_go_back_removes_no_lane_of_a_lineup_that_never_changed(workspace, provider):
    tab = NotebookTab(workspace, provider, "oak", "elm")
    tab.send("One")
    assert not send_prompt(tab.view, "/model go back", "back")
    assert tab.page.lineup == ["chat/oak", "chat/elm"]


@pytest.mark.parametrize(
    ("original", "edited", "expected"),
    [
        ("@chat/elm One", "Uno", {"elm": ["Uno"]}),
        ("@chat/elm One", "@chat/oak Uno", {"oak": ["Uno"]}),
        ("One", "@chat/elm Uno", {"elm": ["Uno"]}),
        ("One", "/model chat/yew\nUno", {"yew": ["Uno"]}),
        ("\\@dataclass is what?", None, {"oak": ["@dataclass is what?"], "elm": ["@dataclass is what?"]}),
    ],
)
def test_an_edit_is_addressed_like_a_typed_prompt(workspace, provider, original, edited, expected):
    tab = NotebookTab(workspace, provider, "oak", "elm")
    first_index = len(tab.send(original))
    tab.click_button("edit")
    if edited:
        tab.fill("Prompt", edited)
    tab.press("Send")
    assert tab.collect_requests(first_index) == expected


@pytest.mark.parametrize("model", ["yew", "oak"])
def test_a_switch_after_a_failed_lane_takes_a_finished_thread(workspace, provider, model):
    tab = NotebookTab(workspace, provider, "oak", "elm")
    provider.set_responses("oak", MockResponse(status=401), MockResponse("Back"))
    tab.send("One")
    tab.send(f"/model chat/{model}")
    assert tab.send("Two") == {model: ["One", "elm1", "Two"]}


@pytest.mark.parametrize("models", [["oak"], ["oak", "elm"]])
def test_a_switch_whose_prompt_fails_is_undone(workspace, provider, models):
    tab = NotebookTab(workspace, provider, *models)
    provider.set_responses("yew", MockResponse(status=401))
    tab.send("One")
    tab.send("/model chat/yew\nTwo")
    assert "chat/yew failed, so this notebook stays on chat/oak" in tab.page.html
    assert {model: texts[1] for model, texts in tab.send("Three").items()} == {name: f"{name}1" for name in models}


@pytest.mark.parametrize("from_another_process", [False, True])
def test_deleting_a_notebook_stops_its_running_and_queued_calls(workspace, provider, home, from_another_process):
    provider.set_responses("oak", MockResponse("Slow", resume_event=threading.Event()))
    running = workspace.ask("One", "chat/oak", wait=False)
    queued = workspace.ask("Two", notebook=running.notebook, wait=False)
    wait_until(lambda: provider.requests)
    with Workspace(home) as other:
        (other if from_another_process else workspace).notebooks.delete(running.notebook)
    assert [turn.wait(20).replies[0].status for turn in (running, queued)] == ["stopped", "stopped"]
    assert len(provider.requests) == 1


def test_a_note_is_removed_and_the_cells_after_it_stay(workspace, provider, home):
    tab = NotebookTab(workspace, provider, "oak")
    workspace.notebooks.add_note(tab.view.notebook_id, "Private remark")
    tab.send("One")
    tab.click_button("edit")
    tab.press("Remove note")
    assert ("Private remark" in tab.page.html, tab.replies) == (False, ["oak1"])
    with Workspace(home) as other:
        assert other.notebooks.search("Private") == []
        assert [cell.text for cell in other.notebooks.get(tab.view.notebook_id).active_branch] == ["One"]
    with pytest.raises(InputError, match="only a note"):
        workspace.notebooks.remove_note(tab.view.notebook_id, tab.tree.notebook.tip)


@pytest.mark.parametrize(("dialog", "label"), [("note", "Note"), ("context", "System prompt"), ("edit", "Prompt")])
def test_closing_a_dialog_with_typed_text_takes_two_attempts(workspace, provider, dialog, label):
    tab = NotebookTab(workspace, provider, "oak")
    tab.send("One")

    def close_dialog(values):
        tab.click("close", dialog=tab.view.dialog.state.key, values=values)

    tab.click_button(dialog)
    close_dialog({})
    assert not tab.dialog
    tab.click_button(dialog)
    close_dialog({tab.find_field(label): ["Typed"]})
    assert "not saved" in tab.dialog
    close_dialog({tab.find_field(label): ["Typed more"]})
    assert "not saved" in tab.dialog
    close_dialog({tab.find_field(label): ["Typed more"]})
    assert not tab.dialog


def test_a_lane_setting_takes_a_decimal_comma(workspace, provider):
    tab = NotebookTab(workspace, provider, "oak")
    tab.click_button("lane")
    tab.fill("Temperature", "2,5", enter=True)
    assert "temperature" in tab.dialog
    tab.fill("Temperature", "0,5", enter=True)
    assert tab.tree.notebook.lineup[0].settings.temperature == 0.5


@pytest.mark.parametrize("by_mention", [False, True])
def test_a_model_added_to_an_import_replaces_the_unconnected_lanes(workspace, provider, tmp_path, by_mention):
    author_connection = f'[connections.lab]\nprovider = "custom"\nbase_url = "{provider.get_base_url("openai-chat")}"'
    write_config(tmp_path / "author", provider, bottom=author_connection)
    with Workspace(tmp_path / "author") as author:
        notebook_id = author.ask("One", ["lab/fir", "lab/pine"]).notebook
        author.exports.save(notebook_id, tmp_path / "shared.json")
    workspace.imports.run([tmp_path / "shared.json"])
    tab = NotebookTab(workspace, provider, notebook_id=notebook_id)
    if by_mention:
        tab.send("@chat/oak")
    else:
        tab.click_button("add_models")
        assert "not connected here: lab/fir, lab/pine" in tab.dialog
        tab.press("chat/oak")
    assert tab.send("Two") == {"oak": ["One", "Hello from fir", "Two"]}


def open_two_tabs(workspace, provider):
    """Both show the second of two branches, "One, Two" and "One, Dos". The reply to "Dos" has two attempts."""
    tab = NotebookTab(workspace, provider, "oak")
    tab.send("One")
    tab.send("Two")
    tab.click_button("edit", 1)
    tab.fill("Prompt", "Dos")
    tab.press("Send")
    tab.click_button("retry", 1)
    assert tab.replies == ["oak1", "oak4"]
    return tab, NotebookTab(workspace, provider, notebook_id=tab.view.notebook_id)


@pytest.mark.parametrize(
    ("action", "other_replies", "other_history"),
    [
        ("follow_link", ["oak1", "oak2"], ["One", "oak1", "Two", "oak2"]),
        ("show", ["oak1", "oak2"], ["One", "oak1", "Two", "oak2"]),
        ("attempt", ["oak1", "oak3"], None),
        ("join", ["oak1"], ["One", "oak1"]),
    ],
)
def test_navigation_in_one_tab_moves_neither_the_view_nor_the_next_prompt_of_another(
    workspace, provider, action, other_replies, other_history
):
    tab, other_tab = open_two_tabs(workspace, provider)
    if action == "follow_link":
        other_tab.click(action, id=next(reply.id for reply in tab.tree.replies.values() if reply.text == "oak2"))
    else:
        other_tab.click_button(action)
    assert (tab.replies, other_tab.replies) == (["oak1", "oak4"], other_replies)
    assert NotebookTab(workspace, provider, notebook_id=tab.view.notebook_id).replies == other_replies
    assert tab.send("Three") == {"oak": ["One", "oak1", "Dos", "oak4", "Three"]}
    # After "attempt" both tabs have the same tip, so the other tab has followed "Three".
    if other_history:
        assert other_tab.send("Tres") == {"oak": [*other_history, "Tres"]}
        assert tab.tree.active_branch[-1].text == "Three"


def test_a_tab_follows_prompts_appended_to_its_branch_but_not_an_edit_of_them(workspace, provider):
    tab, other_tab = open_two_tabs(workspace, provider)
    other_tab.send("Three")
    workspace.ask("Four", notebook=tab.view.notebook_id)
    other_tab.click_button("edit", 2)
    other_tab.fill("Prompt", "Tres")
    other_tab.press("Send")
    assert [cell.text for cell in other_tab.tree.active_branch] == ["One", "Dos", "Tres"]
    assert [cell.text for cell in tab.tree.active_branch] == ["One", "Dos", "Three", "Four"]


def test_a_pending_continue_from_survives_a_prompt_from_another_tab(workspace, provider):
    tab = NotebookTab(workspace, provider, "oak", "elm")
    tab.send("One")
    other_tab = LiveTab(workspace, tab.view.notebook_id)
    tab.click_button("join", 1)
    assert send_prompt(other_tab.view, "Two", "other")
    assert "1 later cell on another branch" in tab.page.html
    assert tab.send("Dos") == {model: ["One", "elm1", "Dos"] for model in ("oak", "elm")}


def test_a_tab_stays_on_its_branch_when_another_removes_the_note_at_its_tip(workspace, provider):
    tab, other_tab = open_two_tabs(workspace, provider)
    note = workspace.notebooks.add_note(tab.view.notebook_id, "Remark", tab.view.cursor)
    other_tab.click_button("show")
    workspace.notebooks.remove_note(tab.view.notebook_id, note.id, other_tab.view.cursor)
    assert tab.send("Three") == {"oak": ["One", "oak1", "Dos", "oak4", "Three"]}


def test_a_failed_switch_is_undone_on_the_branch_of_the_tab_that_sent_it(workspace, provider):
    tab, other_tab = open_two_tabs(workspace, provider)
    provider.set_responses("yew", MockResponse(status=401, resume_event=(resume_event := threading.Event())))
    assert send_prompt(tab.view, "/model chat/yew\nThree", "switch")
    other_tab.click("show", id=next(cell.id for cell in tab.tree.cells.values() if cell.text == "Two"))
    resume_event.set()
    assert "chat/yew failed, so this notebook stays on chat/oak" in tab.page.html
    assert "chat/yew failed" not in other_tab.page.html
