"""What the browser changes without a click on the page: history and the colour scheme."""

import pytest
from playwright.sync_api import expect

from branchbook import Workspace
from tests.support.app import get_button, get_link
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import KEY

TEXT_COLOURS = {"light": "rgb(31, 36, 48)", "dark": "rgb(228, 230, 235)"}
PAGE_TEXT_COLOURS = {"light": "rgb(28, 32, 41)", "dark": "rgb(227, 230, 236)"}


@pytest.fixture
def notebook_id(app, provider, monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)
    for model in ("oak", "elm"):
        provider.set_responses(model, MockResponse(f"A tall {model}"))
    with Workspace(app.home) as workspace:
        return workspace.ask("Name a tree", ["chat/oak", "ant/elm"]).replies[0].notebook


def select_option(page, label, option):
    page.get_by_role("combobox", name=label).click()
    page.get_by_role("option", name=option).first.click()
    page.keyboard.press("Escape")


def expect_theme_changes(page, container):
    for scheme in ("dark", "light", "dark"):
        page.emulate_media(color_scheme=scheme)
        expect(container.locator(".gtitle").first).to_have_css("fill", TEXT_COLOURS[scheme])
        expect(container.locator(".gtitle").last).to_have_css("fill", TEXT_COLOURS[scheme])


def test_back_from_a_reply_restores_the_filters(page, app, notebook_id):
    page.goto(f"{app.url}/costs?tab=Replies")
    rows = page.locator(".bb-scores tbody tr, .bb-scores > tr")
    expect(rows).to_have_count(2, timeout=60_000)
    select_option(page, "Period", "Last 7 days")
    select_option(page, "Notebooks", notebook_id[-4:])
    select_option(page, "Models", "ant/elm")
    expect(rows).to_have_count(1)
    page.get_by_role("link", name="Open").click()
    expect(page.get_by_text("A tall oak")).to_be_visible()
    expect(page).to_have_url(f"{app.url}/?notebook={notebook_id}")

    page.go_back()
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text("ant/elm")
    expect(page.get_by_role("combobox", name="Period")).to_have_value("Last 7 days")
    expect(page.get_by_test_id("stMultiSelect").filter(has_text=notebook_id[-4:])).to_have_count(1)

    page.get_by_role("tab", name="SQL").click()
    expect(page.get_by_role("textbox", name="Query")).to_be_visible()
    page.get_by_role("tab", name="Replies").click()
    expect(page.get_by_role("link", name="Open")).to_have_count(1)
    get_link(page, "Models").click()
    expect(page.get_by_role("heading", name="Models", exact=True)).to_be_visible()
    get_link(page, "Costs").click()
    page.get_by_role("tab", name="Spend").click()
    expect(page.get_by_role("button", name="Replies: ant/elm")).to_be_visible()
    expect(page.get_by_role("button", name="Replies: chat/oak")).to_have_count(0)
    page.get_by_role("button", name="Replies: ant/elm").click()
    page.get_by_role("dialog").get_by_role("link", name="Open").click()
    expect(page.get_by_text("A tall oak")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("combobox", name="Period")).to_have_value("Last 7 days")


def test_open_charts_follow_the_colour_scheme(page, app, notebook_id):
    page.goto(f"{app.url}/costs?tab=Latency+and+errors")
    expect(page.locator(".gtitle")).to_have_count(4, timeout=60_000)
    expect_theme_changes(page, page)

    page.emulate_media(color_scheme="light")
    page.goto(f"{app.url}/?notebook={notebook_id}")
    page.get_by_text("Compare wording").click()
    expect(page.locator(".gtitle")).to_have_count(4)
    expect_theme_changes(page, page)
    expect(page.locator(".bb-typed")).to_have_css("color", PAGE_TEXT_COLOURS["dark"])
    get_button(page, "Compare").click()
    expect(page.get_by_role("dialog").locator(".gtitle")).to_have_count(4)
    expect_theme_changes(page, page.get_by_role("dialog"))
    page.emulate_media(color_scheme="light")
    expect(page.get_by_role("dialog")).to_have_css("color", PAGE_TEXT_COLOURS["light"])
