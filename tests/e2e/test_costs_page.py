from playwright.sync_api import expect

from branchbook import Workspace
from branchbook.core.usage import Usage
from tests.support.app import get_button
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import KEY, write_config


def test_from_an_unpriced_reply_to_a_projection_and_a_download(page, app, provider, monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)
    provider.set_responses("fir", MockResponse("A tall fir", usage=Usage(input_tokens=1000, output_tokens=100)))
    with Workspace(app.home) as workspace:
        [reply] = workspace.ask("Name a tree", "chat/fir").replies
    page.goto(f"{app.url}/costs")
    total_cost = page.locator(".bb-stat").first
    expect(total_cost).to_have_text("unknown", timeout=60_000)

    write_config(app.home, provider, bottom="[connections.chat.models.fir]\nprices = { input = 3, output = 30 }")
    get_button(page, "Price them").click()
    expect(total_cost).to_have_text("$0.0060")
    expect(page.get_by_text("Priced 1 reply")).to_be_visible()

    page.get_by_role("button", name="Replies: chat/fir").press("Enter")
    link = page.get_by_role("dialog").get_by_role("link", name="Open")
    expect(link).to_have_attribute("href", f"/?notebook={reply.notebook}&reply={reply.id}")
    page.emulate_media(color_scheme="dark")
    expect(page.get_by_role("dialog").get_by_role("cell", name="chat/fir")).to_have_css("color", "rgb(227, 230, 236)")
    page.keyboard.press("Escape")

    page.get_by_role("tab", name="Projection").click()
    expect(page.locator("td", has_text="$30.00 to $120.00")).to_be_attached()

    page.get_by_role("tab", name="SQL").click()
    page.get_by_role("textbox", name="Query").fill(f"SELECT text, cost_usd, 'a {KEY}' AS secret FROM replies")
    page.keyboard.press("Control+Enter")
    with page.expect_download() as download:
        get_button(page, "CSV").click()
    assert download.value.path().read_text() == "text,cost_usd,secret\nA tall fir,0.006,a [key]\n"
