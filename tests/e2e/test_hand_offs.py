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
from tests.support.fork_server import ForkedCommands
from tests.support.mock_provider import MockResponse, create_signature
from tests.support.workspace_fixtures import get_sent_messages


def test_draft_review_inspect_and_switch_back(app, page, provider):
    provider.set_responses("oak", MockResponse("Thyme", reasoning="It survives frost"))
    dialog = page.get_by_role("dialog")
    open_lineup(page, app, "ant/oak")
    send_prompt(page, "Name a hardy herb")
    expect_complete_count(page, 1)
    click_menu_item(get_cards(page).first, "Hand off")
    expect(dialog.get_by_label("Request to review")).to_contain_text("Review the answer")
    dialog.get_by_label("Request to review").fill("Is that right?")
    dialog.get_by_role("button", name="chat/elm").click()
    expect_complete_count(page, 2)
    assert get_sent_messages(provider.requests[1])[1:] == [("assistant", "Thyme"), ("user", "Is that right?")]

    click_menu_item(get_cards(page).first, "Inspect")
    expect(dialog).to_contain_text('"Is that right?"')
    expect(dialog).to_contain_text("reasoning")
    expect(dialog).not_to_contain_text("It survives frost")
    page.keyboard.press("Escape")
    expect(dialog).to_have_count(0)

    send_prompt(page, "Take that into account")
    expect_complete_count(page, 3)
    last_request = provider.requests[2]
    assert (last_request.model, "Hello from elm" in str(last_request.body)) == ("oak", True)
    assert create_signature("oak", "It survives frost") in str(last_request.body)


def test_a_tool_call_is_answered_by_hand_on_another_model(app, page, provider, tmp_path):
    (tmp_path / "tools.json").write_text('[{"name": "tide"}]')
    provider.set_responses("oak", MockResponse(tool_calls=[("tide", {"at": "North Pier"})]))
    turn = ForkedCommands(app.home).run_json("ask", "Tide?", "-m", "ant/oak", "--tools", tmp_path / "tools.json")
    page.goto(f"{app.url}/?notebook={turn['notebook']}")
    dialog = page.get_by_role("dialog")
    get_button(page, "Answer tool calls").click()
    dialog.get_by_label("Result of tide").fill("High at noon")
    dialog.get_by_label("Model that reads the results").fill("chat/elm")
    get_button(dialog, "Send").click()
    expect(get_cards(page, 0).first).to_contain_text("Hello from elm")
    expect(get_button(page, "Switch back")).to_be_visible()
    page.get_by_text("Step 1: tide").click()
    expect(page.locator(".bb-result")).to_have_text("High at noon")
    expect(get_lane(page, 0)).to_contain_text("chat/elm")


def test_checks_a_wait_a_fallback_and_a_merge_are_shown(app, page, provider):
    provider.set_responses("oak", MockResponse(status=429, headers={"retry-after": "2"}), MockResponse(status=402))
    dialog = page.get_by_role("dialog")
    open_lineup(page, app, "chat/oak", "chat/unheard-of")
    page.get_by_test_id("stChatInputTextArea").fill("word " * 740)
    page.locator(".bb-checks summary", has_text="≈1,004 tokens in").click()
    expect(page.locator(".bb-sheet")).to_contain_text("assumed")

    get_lane(page, 0).click()
    dialog.get_by_label("Fallback 1").fill("ant/yew")
    get_button(dialog, "Save").click()
    expect(dialog).to_have_count(0)
    send_prompt(page, "Hi")
    expect(get_cards(page).first).to_contain_text("Rate limit. Trying again in")
    expect(get_cards(page).first).to_contain_text("Fallback: chat/oak failed (billing)")
    expect_complete_count(page, 2)
    get_button(page, "Merge").click()
    dialog.get_by_role("button", name="chat/ash").click()
    expect_complete_count(page, 3)
    assert "Answer A:\nHello from yew" in get_sent_messages(provider.requests[-1])[0][1]
