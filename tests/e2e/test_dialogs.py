"""The notebook's dialogs in a browser: display, persistence and validation."""

import json

import pytest
from playwright.sync_api import expect

from branchbook import Settings, Workspace
from branchbook.core.notebook import Notebook
from tests.support.app import App, click_menu_item, get_button, get_cards, get_lane, send_prompt
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import KEY, write_config

SEED = 2**62 + 1
WEB_SEARCH_MODEL_CONFIG = (
    "[connections.chat.models.fir]\ntools = true\nprices = { input = 2, output = 10, web_search = 25 }"
)


@pytest.fixture(scope="module")
def app(tmp_path_factory, shared_provider):
    home = tmp_path_factory.mktemp("dialogs") / "home"
    write_config(home, shared_provider, bottom=WEB_SEARCH_MODEL_CONFIG)
    with App(home) as app:
        yield app
    assert "Traceback" not in app.log, app.log


def test_dialogs_show_units_keep_settings_and_reject_invalid_input(app, page, provider, monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)
    provider.set_responses("fir", MockResponse(tool_calls=[("tide", {})]))
    with Workspace(app.home) as workspace:
        turn = workspace.ask("Tide?", "chat/fir", tools=[{"name": "tide"}], settings=Settings(seed=SEED, system=""))
    page.goto(f"{app.url}/?notebook={turn.notebook}")
    dialog = page.get_by_role("dialog")

    def close_dialog(action):
        action()
        expect(dialog).to_have_count(0)

    click_menu_item(get_cards(page).first, "Inspect")
    expect(dialog).to_contain_text("Per 1,000 web searches: $25")
    dialog.locator(".bb-copy").first.click()
    expect(dialog.locator(".bb-copy").first).to_have_text("Copied")
    assert json.loads(page.evaluate("navigator.clipboard.readText()"))["body"] == provider.requests[0].body
    close_dialog(lambda: page.keyboard.press("Escape"))

    get_button(page, "Answer tool calls").click()
    get_button(dialog, "Send").click()
    expect(dialog.get_by_role("alert")).to_contain_text("has no result yet")
    close_dialog(lambda: page.keyboard.press("Escape"))

    get_lane(page, 0).click()
    expect(dialog.get_by_label("Seed")).to_have_value(str(SEED))
    dialog.get_by_label("Fallback 1").fill("go")
    page.keyboard.press("Escape")
    dialog.get_by_label("Fallback 1").fill("")
    close_dialog(get_button(dialog, "Save").click)
    expect(get_lane(page, 0)).to_be_focused()

    get_button(page, "System prompt").click()
    full_at = dialog.get_by_label("History is full at")
    expect(full_at).to_have_value("85")
    full_at.fill("4000")
    get_button(dialog, "Save").click()
    expect(dialog.get_by_role("alert")).to_contain_text("or choose tokens")
    full_at.fill("70")
    page.mouse.click(5, 5)
    close_dialog(get_button(dialog, "Save").click)

    config = app.home / "config.toml"
    valid_config = config.read_text()
    config.write_text("[oops")
    send_prompt(page, "Keep me")
    expect(page.get_by_test_id("stAlert")).to_contain_text("not valid TOML")
    expect(page.get_by_test_id("stChatInputTextArea")).to_have_value("Keep me")
    config.write_text(valid_config)

    with Workspace(app.home) as workspace:
        notebook = workspace.notebooks.get(turn.notebook).notebook
    assert (notebook.context.full_at, len(provider.requests)) == (0.7, 1)
    assert notebook.lineup[0].settings == Settings(seed=SEED, system="")


def test_the_sidebar_reaches_every_deleted_notebook(app, page):
    with Workspace(app.home) as workspace, workspace._store.transaction():
        for _ in range(25):
            workspace.notebooks.delete(workspace.notebooks.ensure_stored(Notebook()))
    page.goto(app.url)
    deleted = page.get_by_test_id("stSidebar").locator("details")
    deleted.get_by_text("Deleted").click()
    expect(deleted.get_by_role("link")).to_have_count(20)
    get_button(deleted, "Show more").click()
    expect(deleted.get_by_role("link")).to_have_count(25)
