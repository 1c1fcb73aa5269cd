import threading
from decimal import Decimal

from playwright.sync_api import expect

from branchbook.providers.catalog.config_file import ConfigFile
from tests.support.app import get_button, get_cards, open_lineup, send_prompt
from tests.support.billing import BillingServer


def test_a_limit_is_typed_with_a_comma_and_cards_show_waiting_and_the_lower_cap(app, page, provider):
    page.goto(f"{app.url}/settings")
    page.get_by_label("For each notebook").fill("0,025")
    get_button(page, "Save").click()
    expect(page.get_by_text("Saved.")).to_be_visible()
    assert ConfigFile(app.home / "config.toml").read().limits.notebook_usd == Decimal("0.025")

    resume_event = threading.Event()
    server = BillingServer(provider, customize=lambda _: {"resume_event": resume_event, "pause_after": 1})
    open_lineup(page, app, "chat/oak", "chat/elm", "chat/yew", "chat/ash")
    send_prompt(page, "Pick a tree")
    waiting_cards = get_cards(page).filter(has_text="Waiting for other calls to finish")
    expect(waiting_cards).to_have_count(2)
    expect(get_cards(page).filter(has_text="lowered the output cap to 1,024 tokens")).to_have_count(2)
    get_button(waiting_cards.first, "Stop").click()
    expect(waiting_cards).to_have_count(1)
    resume_event.set()
    expect(get_cards(page).filter(has_text="Cut off at 1,024 tokens")).to_have_count(2)
    expect(page.locator(".bb-running")).to_have_count(0)
    assert server.billed_usd <= Decimal("0.025")
