import io
import threading

from PIL import Image
from playwright.sync_api import expect

from tests.support.app import (
    click_menu_item,
    expect_complete_count,
    get_button,
    get_cards,
    get_lane,
    get_link,
    open_lineup,
    send_prompt,
)
from tests.support.fork_server import ForkedCommands
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import get_sent_messages, wait_until


def test_ask_compare_continue_and_branch(app, page, provider):
    provider.set_responses(
        "oak", MockResponse("Use `oak`:\n\n```python\nprint(1)\n```\n\n$x^2$", reasoning="Thinking it over")
    )
    open_lineup(page, app, "chat/oak", "chat/elm")
    send_prompt(page, "Pick a tree")
    expect_complete_count(page, 2)
    oak = get_cards(page).first
    expect(oak.locator("math")).to_be_visible()
    expect(oak.get_by_text("Thinking it over")).to_be_hidden()
    expect(oak.locator(".bb-figures")).to_contain_text("$0.000")
    oak.locator(".bb-copy").click()
    wait_until(lambda: page.evaluate("navigator.clipboard.readText()").strip() == "print(1)")
    get_button(get_cards(page).last, "Copy").click()
    wait_until(lambda: page.evaluate("navigator.clipboard.readText()") == "Hello from elm")

    page.get_by_text("Compare wording, latency, tokens and cost").click()
    expect(page.locator(".bb-chart.js-plotly-plot")).to_have_count(4)

    get_button(get_cards(page).last, "Continue from this").click()
    expect(page.locator(".bb-status")).to_contain_text("Every lane continues from")
    send_prompt(page, "Why?")
    expect_complete_count(page, 4)
    assert [get_sent_messages(request)[1] for request in provider.requests[2:]] == [("assistant", "Hello from elm")] * 2

    get_button(page.locator(".bb-cell").first, "Edit").click()
    page.get_by_role("dialog").get_by_role("textbox").fill("Pick a bush")
    get_button(page.get_by_role("dialog"), "Send").click()
    expect(page.locator(".bb-typed")).to_have_text(["Pick a bush"])
    expect_complete_count(page, 2)
    get_button(page, "Previous version").click()
    expect(page.locator(".bb-typed")).to_have_text(["Pick a tree", "Why?"])

    get_button(page, "Map").click()
    page.locator(".bb-node", has_text="Pick a bush").get_by_role("button").click()
    expect(page.locator(".bb-typed")).to_have_text(["Pick a bush"])
    assert len(provider.requests) == 6


def test_replies_survive_reloads_and_page_changes(app, page, provider):
    resume_event = threading.Event()
    provider.set_responses("oak", MockResponse("apple apple apple", resume_event=resume_event, pause_after=1))
    provider.set_responses("elm", MockResponse("pear pear pear", resume_event=resume_event, pause_after=1))
    open_lineup(page, app, "ant/oak", "goo/elm", "ant/oak")
    send_prompt(page, "Name a fruit")
    expect(page.locator(".bb-body")).to_have_text(["apple", "pear", "apple"])
    page.wait_for_url("**/?notebook=*")
    page.reload()
    expect(page.locator(".bb-body")).to_have_text(["apple", "pear", "apple"])
    get_link(page, "Models").click()
    expect(page.locator(".bb-card")).to_have_count(0)
    resume_event.set()
    get_link(page, "Name a fruit").click()
    expect(page.locator(".bb-body")).to_have_text(["apple apple apple", "pear pear pear", "apple apple apple"])
    assert len(provider.requests) == 3


def test_a_stopped_lane_is_skipped_until_it_is_retried(app, page, provider):
    provider.set_responses("elm", MockResponse("Half", ending="hang"), MockResponse("Whole"))
    open_lineup(page, app, "chat/oak", "chat/elm")
    send_prompt(page, "One")
    expect(get_cards(page).last).to_contain_text("Half")
    get_button(get_cards(page).last, "Stop").dblclick()
    expect(page.locator(".bb-status")).to_contain_text("sits out")
    send_prompt(page, "Two")
    expect(get_cards(page).last).to_contain_text("Sat this one out")
    get_button(get_cards(page, 0).last, "Retry").dblclick()
    expect(get_cards(page, 0).last).to_contain_text("Whole")
    get_button(page, "Ask it now").click()
    expect_complete_count(page, 4)
    get_button(get_cards(page, 0).last, "Previous attempt").click()
    expect(get_cards(page, 0).last).to_contain_text("Half")
    assert [request.model for request in provider.requests].count("elm") == 3


def test_the_lineup_is_selected_configured_and_saved(app, page, provider):
    open_lineup(page, app, "chat/oak")
    dialog = page.get_by_role("dialog")
    get_button(page, "Add model").click()
    dialog.get_by_role("searchbox").fill("ant yew")
    dialog.get_by_role("button", name="ant/yew").filter(has_text="$2 in, $10 out").click()
    expect(dialog).to_contain_text("Lineup: chat/oak, ant/yew")
    get_button(dialog, "Done").click()

    get_lane(page, 0).click()
    dialog.get_by_label("Output cap, in tokens").fill("77")
    dialog.get_by_label("System prompt for this lane").fill("Be terse")
    get_button(dialog, "Save").click()
    expect(get_lane(page, 0)).to_contain_text("cap 77")
    get_button(page, "Lineups").click()
    dialog.get_by_role("textbox").fill("Pair")
    get_button(dialog, "Save").click()
    expect(dialog).to_have_count(0)

    open_lineup(page, app, "chat/ash")
    get_button(page, "Lineups").click()
    get_button(dialog, "Use").click()
    expect(dialog).to_have_count(0)
    send_prompt(page, "Hi")
    expect_complete_count(page, 2)
    [oak_request] = [request for request in provider.requests if request.model == "oak"]
    assert (77 in oak_request.body.values(), get_sent_messages(oak_request)[0]) == (True, ("system", "Be terse"))

    click_menu_item(get_cards(page).first, "Ask another model")
    dialog.get_by_role("button", name="oai/elm").click()
    expect_complete_count(page, 3)
    expect(get_lane(page, 2)).to_contain_text("oai/elm")


def test_notebooks_are_renamed_noted_found_deleted_and_restored(app, page, provider):
    open_lineup(page, app, "chat/oak")
    dialog, sidebar = page.get_by_role("dialog"), page.get_by_test_id("stSidebar")
    send_prompt(page, "About quinces")
    expect_complete_count(page, 1)
    get_button(page.locator(".bb-title"), "About quinces").click()
    dialog.get_by_role("textbox").fill("Jam *notes* $1 and $2")
    get_button(dialog, "Save").click()
    expect(dialog).to_have_count(0)
    get_button(page, "Note").click()
    dialog.get_by_role("textbox").fill("**Verdict**")
    get_button(dialog, "Add").click()
    expect(page.locator(".bb-note strong")).to_have_text("Verdict")

    sidebar.get_by_role("searchbox").fill("quinces")
    expect(sidebar.get_by_label("Notebooks", exact=True).get_by_role("link")).to_have_text(["Jam *notes* $1 and $2"])
    page.locator(".bb-top").get_by_role("button", name="More").click()
    get_button(page, "Delete").click()
    expect(sidebar.locator("details a")).to_have_text(["Jam *notes* $1 and $2"])
    get_button(page, "Undo").click()
    expect_complete_count(page, 1)


def test_a_bad_attachment_loses_neither_the_prompt_nor_the_good_one(app, page, provider):
    png = io.BytesIO()
    Image.new("RGB", (40, 40), "green").save(png, "PNG")
    files = [("dot.png", png.getvalue()), ("broken.png", png.getvalue()[:40])]
    open_lineup(page, app, "chat/oak")
    page.locator("input[type=file]").set_input_files(
        [{"name": name, "mimeType": "image/png", "buffer": content} for name, content in files]
    )
    box = page.get_by_test_id("stChatInputTextArea")
    box.fill("What colour?")
    page.get_by_test_id("stChatInputSubmitButton").click()
    expect(page.get_by_role("alert")).to_contain_text("broken.png")
    expect(box).to_have_value("What colour?")
    assert provider.requests == []
    box.press("Enter")
    expect_complete_count(page, 1)
    assert "image_url" in str(provider.requests[0].body)
    wait_until(lambda: page.locator(".bb-file img").evaluate("image => image.naturalWidth") == 40)


def test_markup_stays_text_and_no_image_is_fetched(app, page, provider):
    markup = f'<img src="{provider.url}/leak" onerror="document.title=1"> ![x]({provider.url}/leak) $HOME/$USER'
    provider.set_responses("oak", MockResponse(markup, reasoning=markup))
    provider.set_responses("elm", MockResponse(status=400, error=markup))
    open_lineup(page, app, "chat/oak", "chat/elm")
    send_prompt(page, markup)
    expect_complete_count(page, 1)
    expect(page.locator(".bb-typed")).to_have_text(markup)
    expect(page.locator(".bb-card .bb-error")).to_contain_text(markup)
    expect(get_cards(page).first).to_contain_text("$HOME/$USER")
    expect(page.locator("img")).to_have_count(0)
    assert not [lookup for lookup in provider.lookups if "leak" in lookup.path]


def test_the_page_follows_the_command_line(app, page, provider):
    cli = ForkedCommands(app.home)
    notebook = cli.run_json("ask", "From a script", "-m", "chat/oak")["notebook"]
    page.goto(f"{app.url}/?notebook={notebook}")
    expect_complete_count(page, 1)
    cli.run_json("ask", "And more", "-m", "chat/elm", "--notebook", notebook)
    expect_complete_count(page, 2)
    expect(get_lane(page, 0)).to_contain_text("chat/elm")
    page.goto(f"{app.url}/?notebook=nothing")
    expect(page.get_by_role("alert")).to_contain_text("no notebook")
