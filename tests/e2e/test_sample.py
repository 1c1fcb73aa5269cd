from playwright.sync_api import expect

from branchbook import Workspace
from tests.support.app import App, expect_complete_count, get_button, get_link, send_prompt


def test_a_new_user_explores_the_sample_with_nothing_connected(page, tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / "config.toml").write_text("discover = false")
    with App(home) as app:
        page.goto(app.url)
        get_button(page, "Or look around a sample notebook first").click()
        expect_complete_count(page, 6)
        expect(page.locator(".bb-note")).to_contain_text("recorded from real models")
        expect(page.locator(".bb-note")).to_be_in_viewport()
        expect(get_button(page, "Connect a model to send")).to_be_visible()
        get_button(page.locator(".bb-cell").last, "Tie").click()
        expect(page.locator(".bb-cell").last).to_contain_text("You: a tie")
        get_button(page, "Share").click()
        expect(page.get_by_role("dialog").frame_locator("iframe").locator("body")).to_contain_text("smollm2-360m")
        page.keyboard.press("Escape")
        send_prompt(page, "And now?")
        expect(page.get_by_role("alert")).to_contain_text("Add it. Local models are on the Models page")
        get_link(page, "New notebook").click()
        expect(page.get_by_text("Paste a key")).to_be_visible()
    with Workspace(home) as workspace:
        [item] = workspace.notebooks.search()
        workspace.notebooks.erase(item.id)
        assert len(workspace.notebooks.get(workspace.imports.sample()).replies) == 8
