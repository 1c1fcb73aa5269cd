import re

from playwright.sync_api import expect

from branchbook import Workspace
from tests.support.app import click_menu_item, expect_complete_count, get_button, get_cards, open_lineup, send_prompt
from tests.support.mock_provider import MockResponse


def test_differences_notes_and_links(page, app, provider):
    provider.set_responses("oak", MockResponse("Take a <b>backup</b> first"))
    provider.set_responses("elm", MockResponse("Take a <b>snapshot</b> first"))
    open_lineup(page, app, "chat/oak", "ant/elm")
    send_prompt(page, "Plan?")
    expect_complete_count(page, 2)
    page.get_by_text("Compare wording").click()
    expect(page.locator(".bb-difference del")).to_have_text(["backup"])
    expect(page.locator(".bb-difference ins")).to_have_text(["snapshot"])

    click_menu_item(get_cards(page).nth(1), "Note and tags")
    page.get_by_role("dialog").locator("textarea").fill("<i>Terse</i>")
    get_button(page, "Save").click()
    expect(get_cards(page).nth(1).locator(".bb-mark")).to_have_text("<i>Terse</i>")

    click_menu_item(get_cards(page).nth(1), "Copy link")
    expect(page.get_by_role("button", name="Copied")).to_have_count(1)
    reply_url = page.evaluate("navigator.clipboard.readText()")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Edit", exact=True).click()
    page.get_by_role("dialog").locator("textarea").fill("Another branch")
    get_button(page.get_by_role("dialog"), "Send").click()
    expect(page.locator(".bb-typed")).to_have_text("Another branch")
    page.goto(reply_url)
    expect(page.locator(".bb-joined .bb-mark")).to_have_text("<i>Terse</i>")

    get_button(page, "Compare").click()
    expect(page.get_by_role("dialog").locator(".js-plotly-plot")).to_have_count(4)


def test_blind_mode_sends_no_name_or_metric_until_the_vote(page, app, provider):
    provider.set_responses("oak", MockResponse("First answer"))
    provider.set_responses("elm", MockResponse("Second answer"))
    frames = []
    page.on(
        "websocket",
        lambda socket: "/live/" in socket.url and socket.on("framereceived", lambda text: frames.append(text)),
    )
    open_lineup(page, app, "chat/oak", "ant/elm")
    page.locator(".bb-top").get_by_role("button", name="More").click()
    get_button(page, "Vote blind").click()
    expect(get_button(page, "Blind")).to_be_visible()
    frames.clear()
    send_prompt(page, "Which?")
    blind_card = page.locator(".bb-blind", has_text="Second answer")
    letter = blind_card.locator("header").inner_text().split()[-1]
    cell_frames = [frame for frame in frames if "bb-blind" in frame]
    assert cell_frames
    # As whole words, since a random id can contain a model name.
    assert not re.findall(r".{0,80}\b(?:oak|elm|bb-swatch|bb-figures|Spent)\b", "".join(cell_frames))

    page.locator(".bb-ballot").get_by_role("button", name=letter, exact=True).click()
    expect(page.locator(".bb-ballot")).to_contain_text("You (blind): elm is best")
    expect_complete_count(page, 2)
    with Workspace(app.home) as workspace:
        tree = workspace.notebooks.get(page.url.rpartition("=")[2])
    [vote] = tree.votes.values()
    assert (tree.get_reply(vote.best[0]).model, vote.blind) == ("ant/elm", True)
