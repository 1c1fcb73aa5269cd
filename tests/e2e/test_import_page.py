from playwright.sync_api import expect

from tests.formats.fixtures import exports
from tests.support.app import expect_complete_count, get_button, get_lane, send_prompt
from tests.support.workspace_fixtures import get_sent_messages


def test_a_dropped_export_is_searched_imported_and_continued(page, app, provider, tmp_path):
    title = "<img src=x> **Sailing** :red[now]"
    chats = [
        exports.build_branched_chat() | {"title": title},
        exports.build_short_chat("b", "Baking"),
        {"title": "Broken"},
    ]
    page.goto(f"{app.url}/import")
    page.locator("input[type=file]").set_input_files(
        exports.write_zip(tmp_path / "e.zip", {"conversations.json": chats})
    )
    expect(page.get_by_text("2 conversations from ChatGPT")).to_be_visible()
    expect(page.get_by_text('"Broken" (conversations.json, entry 3)')).to_be_visible()

    page.get_by_placeholder("Search titles").fill("low tide")
    get_button(page, "Import the 1 found").click()
    expect(page.get_by_text("Imported 1 conversation")).to_be_visible()
    expect(page.locator(".st-key-imported-0")).to_contain_text("**Sailing**")
    page.locator(".st-key-imported-0 button").click()
    expect_complete_count(page, 2)
    expect(page.locator(".bb-card").first).to_contain_text("At noon.")

    send_prompt(page, "/model chat/elm")
    get_lane(page, 0).wait_for()
    send_prompt(page, "Next")
    expect_complete_count(page, 3)
    assert [text for _, text in get_sent_messages(provider.requests[0])][-4:] == [
        "At noon.",
        "And tomorrow?",
        "At one.",
        "Next",
    ]


def test_an_export_sent_alone_from_the_composer_opens_on_the_import_page(page, app, provider, tmp_path):
    page.goto(f"{app.url}/?models=chat/oak")
    page.locator("input[type=file]").set_input_files(
        exports.write_json(tmp_path / "c.json", [exports.build_short_chat("c")])
    )
    page.get_by_test_id("stChatInputSubmitButton").click()
    expect(page.get_by_text("1 conversation from ChatGPT")).to_be_visible()
    assert provider.requests == []
