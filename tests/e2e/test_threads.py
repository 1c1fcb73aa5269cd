"""Branches, reloads and typed text on the notebook page."""

from playwright.sync_api import expect

from branchbook import Workspace
from tests.support.app import expect_complete_count, get_button, get_cards, get_link, open_lineup, send_prompt
from tests.support.fork_server import ForkedCommands
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import get_sent_messages


def test_a_retry_of_an_earlier_reply_branches_and_links_back(app, page, provider):
    provider.set_responses(
        "oak", MockResponse("First"), MockResponse("Second"), MockResponse("Retried"), MockResponse("Last")
    )
    open_lineup(page, app, "chat/oak")
    send_prompt(page, "One")
    expect_complete_count(page, 1)
    send_prompt(page, "Two")
    expect_complete_count(page, 2)
    get_button(get_cards(page, 0), "Retry").click()
    expect(page.locator(".bb-body")).to_have_text(["Retried"])
    get_button(page.locator(".bb-hidden-cells"), "Show").click()
    expect(page.locator(".bb-body")).to_have_text(["First", "Second"])
    get_button(page, "Next attempt").click()
    expect(page.locator(".bb-body")).to_have_text(["Retried"])
    page.reload()
    expect(page.locator(".bb-body")).to_have_text(["Retried"])
    send_prompt(page, "Three")
    expect(page.locator(".bb-body")).to_have_text(["Retried", "Last"])
    assert [text for _, text in get_sent_messages(provider.requests[-1])[1:]] == ["One", "Retried", "Three"]


def test_a_reload_in_the_same_task_as_the_first_enter_keeps_the_notebook(app, page, provider):
    open_lineup(page, app, "chat/oak")
    box = page.get_by_test_id("stChatInputTextArea")
    box.fill("Do not lose this")
    enter = "new KeyboardEvent('keydown', {key: 'Enter', bubbles: true})"
    with page.expect_navigation(wait_until="load", url=lambda url: "notebook=" in url):
        box.evaluate(f"box => {{ box.dispatchEvent({enter}); location.reload() }}")
    expect(page.locator(".bb-typed")).to_have_text(["Do not lose this"])
    expect_complete_count(page, 1)
    assert len(provider.requests) == 1


def test_attachments_of_a_rejected_prompt_stay_with_their_notebook(app, page, provider):
    commands = ForkedCommands(app.home)
    commands.run_json("ask", "Public notebook", "-m", "chat/elm")
    private = commands.run_json("ask", "Private notebook", "-m", "chat/oak")["notebook"]
    page.goto(f"{app.url}/?notebook={private}")
    expect_complete_count(page, 1)
    upload = {"name": "salaries.txt", "mimeType": "text/plain", "buffer": b"Ada 100"}
    page.locator("input[type=file]").set_input_files(upload)
    expect(page.get_by_test_id("stChatInputSubmitButton")).to_be_enabled()
    send_prompt(page, "@nonesuch read this")
    expect(page.get_by_text("Still attached: salaries.txt")).to_be_visible()
    get_link(page, "Public notebook").click()
    expect(page.locator(".bb-typed")).to_have_text(["Public notebook"])
    send_prompt(page, "Hello")
    expect_complete_count(page, 2)
    assert "Ada 100" not in str(provider.requests[-1].body)
    get_link(page, "Private notebook").click()
    expect(page.get_by_text("Still attached: salaries.txt")).to_be_visible()


def test_a_rejected_first_prompt_keeps_the_draft_and_its_text(app, page):
    open_lineup(page, app, "chat/oak", "chat/yew")
    send_prompt(page, "@nonesuch hello")
    expect(page.get_by_role("alert")).to_contain_text("nonesuch")
    expect(page.get_by_test_id("stChatInputTextArea")).to_have_value("@nonesuch hello")
    page.wait_for_url(lambda url: "notebook=" not in url)
    send_prompt(page, "Hello")
    expect_complete_count(page, 2)


def test_escape_keeps_a_typed_note_and_a_note_can_be_removed(app, page):
    dialog = page.get_by_role("dialog")
    open_lineup(page, app, "chat/oak")
    get_button(page, "Note").click()
    dialog.get_by_role("textbox").fill("Worth keeping")
    page.keyboard.press("Escape")
    expect(dialog).to_contain_text("not saved")
    expect(dialog.get_by_role("textbox")).to_have_value("Worth keeping")
    get_button(dialog, "Add").click()
    get_button(page.locator(".bb-note"), "Edit").click()
    get_button(dialog, "Remove note").click()
    expect(page.locator(".bb-note")).to_have_count(0)


def test_undo_on_a_notebook_erased_elsewhere_shows_a_message(app, page, provider):
    notebook_id = ForkedCommands(app.home).run_json("ask", "Erase me", "-m", "chat/oak")["notebook"]
    with Workspace(app.home) as other:
        other.notebooks.delete(notebook_id)
        page.goto(f"{app.url}/?notebook={notebook_id}")
        undo = get_button(page, "Undo")
        undo.wait_for()
        other.notebooks.erase(notebook_id)
    undo.click()
    expect(page.get_by_role("alert").first).to_contain_text("no notebook")


def test_a_reload_keeps_the_lineup_of_an_empty_notebook(app, page):
    ForkedCommands(app.home).run_json("ask", "The latest lineup", "-m", "chat/elm")
    lanes = page.locator(".bb-lane")
    open_lineup(page, app, "chat/oak", "chat/yew")
    for _ in range(2):
        page.wait_for_url(lambda url: "draft=" in url)
        page.reload()
        expect(lanes).to_contain_text(["oak", "yew"])
    get_link(page, "New notebook").click()
    expect(lanes).to_have_count(1)
    page.goto(f"{app.url}/?draft=unknown")
    expect(lanes).to_contain_text(["elm"])
    send_prompt(page, "Hello")
    expect_complete_count(page, 1)
    page.wait_for_url(lambda url: "notebook=" in url and "draft=" not in url)


def test_the_sidebar_search_keeps_its_filter_after_a_click(app, page):
    commands, sidebar = ForkedCommands(app.home), page.get_by_test_id("stSidebar")
    for title in ("Migrate a users table", "Users who migrate", "Bake bread"):
        commands.run_json("ask", title, "-m", "chat/oak")
    search_box = sidebar.get_by_placeholder("Search notebooks")
    results = sidebar.get_by_role("navigation", name="Notebooks").get_by_role("link")
    expected = ["Users who migrate", "Migrate a users table"]
    open_lineup(page, app, "chat/oak")
    search_box.fill("users migrate")
    expect(results).to_have_text(expected)
    for name in ("Migrate a users table", "Costs", "Users who migrate", "Models"):
        get_link(page, name).click()
        expect(get_link(page, name)).to_have_attribute("aria-current", "page")
        expect(search_box).to_have_value("users migrate")
        expect(results).to_have_text(expected)


def test_a_link_opened_in_another_tab_does_not_move_a_prompt_with_an_attachment(app, page, context, provider):
    provider.set_responses("oak", *map(MockResponse, ["First", "Second", "Edited", "Last"]))
    commands = ForkedCommands(app.home)
    first = commands.run_json("ask", "One", "-m", "chat/oak")
    second = commands.run_json("ask", "Two", "--notebook", first["notebook"])
    commands.run_json("ask", "Dos", "--from", first["replies"][0]["id"])
    page.goto(f"{app.url}/?notebook={first['notebook']}")
    expect(page.locator(".bb-body")).to_have_text(["First", "Edited"])
    with context.new_page() as other_page:
        other_page.goto(f"{app.url}/?notebook={first['notebook']}&reply={second['replies'][0]['id']}")
        expect(other_page.locator(".bb-body")).to_have_text(["First", "Second"])
        # A prompt with an attachment is sent through Streamlit, not through the WebSocket.
        upload = {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"Notes"}
        page.locator("input[type=file]").set_input_files(upload)
        expect(page.get_by_test_id("stChatInputSubmitButton")).to_be_enabled()
        send_prompt(page, "Three")
        expect(page.locator(".bb-body")).to_have_text(["First", "Edited", "Last"])
        expect(other_page.locator(".bb-body")).to_have_text(["First", "Second"])
    assert [text for _, text in get_sent_messages(provider.requests[-1])[1:-1]] == ["One", "First", "Dos", "Edited"]
