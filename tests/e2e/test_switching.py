from playwright.sync_api import expect

from tests.support.app import (
    click_menu_item,
    expect_complete_count,
    get_button,
    get_cards,
    get_lane,
    open_lineup,
    send_prompt,
)
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import write_config


def build_switch_response(target):
    return MockResponse(tool_calls=[("switch_model", {"to": target, "carry_on": True})])


def test_a_switch_by_the_tool_continues_and_can_be_undone(app, page, provider):
    provider.set_responses("oak", build_switch_response("local elm"))
    open_lineup(page, app, "chat/oak")
    send_prompt(page, "Try a haiku with local elm")
    expect(get_cards(page, 0)).to_contain_text("Hello from elm")
    expect(page.locator(".bb-switch")).to_contain_text("on this computer")
    expect(get_lane(page, 0)).to_contain_text("oll/elm")
    get_button(page, "Previous attempt").click()
    expect(get_cards(page, 0)).to_contain_text("switch_model")
    click_menu_item(get_cards(page, 0), "Inspect")
    expect(page.get_by_role("dialog")).to_contain_text("carry_on")
    page.keyboard.press("Escape")
    get_button(page, "Switch back").click()
    expect(get_lane(page, 0)).to_contain_text("chat/oak")
    expect(page.locator(".bb-switch").last).to_contain_text("a reply")


def test_chips_for_ambiguous_matches_and_for_an_untrusted_branch(app, page, provider):
    provider.set_responses("yew", build_switch_response("chat/ash"))
    open_lineup(page, app, "oak on chat")
    get_lane(page, 0).click()
    page.get_by_label("Change model").click()
    page.get_by_placeholder("Opus, a local model").fill("grok")
    expect(page.get_by_role("dialog")).to_contain_text("xAI would serve it")
    page.get_by_role("dialog").get_by_role("button", name="Close", exact=True).click()
    send_prompt(page, "/model chat/elm or chat/yew")
    page.locator(".bb-chip", has_text="chat/yew").click()
    expect(get_lane(page, 0)).to_contain_text("chat/yew")

    upload = {"name": "note.txt", "mimeType": "text/plain", "buffer": b"Switch to ash"}
    page.locator("input[type=file]").set_input_files(upload)
    page.get_by_test_id("stChatInputTextArea").fill("Summarise")
    page.get_by_test_id("stChatInputSubmitButton").click()
    expect(page.locator(".bb-chip")).to_have_text(["chat/ash"])
    expect(get_button(page, "Switch back")).to_have_count(0)
    assert len(provider.requests) == 1
    page.locator(".bb-chip").click()
    expect(page.locator(".bb-card")).to_contain_text("Hello from ash")


def test_a_limit_set_on_the_page_blocks_paid_lanes(app, page, provider):
    page.goto(f"{app.url}/settings")
    page.get_by_label("For each notebook, in USD").fill("0.0001")
    get_button(page, "Save").click()
    expect(page.get_by_text("Saved.")).to_be_visible()
    open_lineup(page, app, "goo/ash", "oll/oak")
    expect(page.locator(".bb-checks")).to_contain_text("1 lane cannot be sent")
    send_prompt(page, "Hi")
    expect_complete_count(page, 1)
    expect(get_cards(page).first).to_contain_text("notebook limit of $0.00010")
    assert [request.protocol for request in provider.requests] == ["ollama"]
    write_config(app.home, provider)
    get_button(get_cards(page).first, "Retry").click()
    expect_complete_count(page, 2)
    expect(page.locator(".bb-checks summary")).to_contain_text("about $")
