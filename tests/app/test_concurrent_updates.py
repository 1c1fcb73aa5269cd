"""A notebook, its settings or its store changing during an open dialog or tab."""

import re
import threading

import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

from branchbook import Lane, StoreError
from branchbook.core.notebook import Notebook
from branchbook_app.live import unsaved_notebooks
from branchbook_app.live.dialogs.registry import DIALOGS_BY_NAME
from branchbook_app.live.routes import ROUTES
from tests.support.live_tab import LiveTab
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import wait_until

pytestmark = pytest.mark.usefixtures("app_workspace")


def test_compare_includes_new_replies_and_keeps_the_selection(tab, workspace):
    notebook = tab.tree.notebook.id
    tab.click("compare")
    tab.select_option("Two threads")
    workspace.ask("Second", notebook=notebook)
    tab.report({})
    assert tab.dialog.count("2 turns") == 2
    tab.select_option("Two replies")
    tab.select_option("Hi")
    workspace.ask("Third", notebook=notebook)
    tab.report({})
    assert re.findall(r" selected>(\w+)<", tab.dialog) == ["Hi", "Second"]
    assert ">Third<" in tab.dialog


def test_a_system_prompt_survives_an_invalid_config(tab, workspace):
    tab.click("context")
    tab.fill("System prompt", "Be brief")
    field, file = tab.find_field("System prompt"), workspace.connections.config_file.path
    valid_config = file.read_text()
    file.write_text("[oops")
    tab.press("Save")
    assert (field in tab.regions, "not valid TOML" in tab.dialog) == (True, True)
    file.write_text(valid_config)
    tab.press("Save")
    assert tab.tree.notebook.system == "Be brief"


def test_lane_input_can_be_copied_after_the_lane_is_removed(tab, workspace):
    tab.click("lane", id=tab.tree.notebook.lineup[0].id)
    tab.fill("System prompt for this lane", "Be brief")
    field = tab.find_field("System prompt for this lane")
    workspace.notebooks.change_lineup(tab.tree.notebook.id, lambda tree: tree.notebook.lineup[1:])
    tab.press("Save")
    assert (field in tab.regions, "has left the lineup" in tab.dialog) == (True, True)


@pytest.mark.parametrize("is_fixed", [False, True])
def test_a_verdict_that_cannot_be_saved_blocks_the_first_close(tab, workspace, monkeypatch, is_fixed):
    def raise_disk_full(*_):
        raise StoreError("Free some disk space.")

    tab.click("share")
    field = tab.find_field("Your verdict")
    close_arguments = {"dialog": tab.view.dialog.state.key, "values": {field: ["Oak"]}}
    monkeypatch.setattr(workspace.notebooks, "set_verdict", raise_disk_full)
    tab.fill("Your verdict", "Oak")
    tab.click("close", **close_arguments)
    assert (field in tab.regions, "Free some disk space" in tab.dialog) == (True, True)
    if is_fixed:
        monkeypatch.delattr(workspace.notebooks, "set_verdict")
    tab.click("close", **close_arguments)
    assert (tab.dialog, tab.tree.notebook.verdict) == ("", "Oak" * is_fixed)


def test_two_tabs_answer_a_tool_call_once(workspace, provider):
    resume_event = threading.Event()
    provider.set_responses(
        "oak", MockResponse(tool_calls=[("tide", {})]), MockResponse("Thanks", resume_event=resume_event)
    )
    turn = workspace.ask("Tide?", "chat/oak", tools=[{"name": "tide"}])
    tabs = [LiveTab(workspace, turn.notebook) for _ in range(2)]
    for tab in tabs:
        tab.click("answer_tools", id=turn.replies[0].id)
        tab.fill("Result of tide", "High")
    for tab in tabs:
        tab.press("Send")
    resume_event.set()
    wait_until(lambda: not tab.tree.running_replies)
    assert (len(provider.requests), "answered already" in tab.dialog) == (2, True)


def test_an_erased_notebook_is_not_restored_from_the_unsaved_cache(workspace):
    draft = unsaved_notebooks.add_unsaved(Notebook(lineup=(Lane(model="chat/oak"),))).notebook
    assert unsaved_notebooks.find_tree(unsaved_notebooks.ensure_stored(draft)).notebook.id == draft.id
    workspace.notebooks.erase(draft.id)
    assert unsaved_notebooks.find_tree(draft.id) is None


def test_a_tab_stays_usable_after_an_internal_error(tab, monkeypatch, caplog):
    monkeypatch.setitem(DIALOGS_BY_NAME, "rename", lambda form: 1 / 0)

    def request_update(key, /, **message):
        socket.send_json(message)
        while key not in (update := socket.receive_json()):
            socket.send_text("drawn")
        socket.send_text("drawn")
        return update[key]

    with TestClient(Starlette(routes=ROUTES)).websocket_connect("/live/socket") as socket:
        request_update("regions", do="watch", notebook=tab.tree.notebook.id, dark=False)
        assert "failed unexpectedly (ZeroDivisionError)" in request_update("problem", do="rename")
        assert request_update("sent", do="send", text="Again", key="key")
    assert (len(tab.tree.cells), caplog.text.count("Traceback")) == (2, 1)
