"""The Models page's dialog for one model's settings."""

import tomllib

from playwright.sync_api import expect

from tests.e2e.test_models_page import select_option
from tests.support.app import get_button


def test_a_decimal_comma_is_saved_and_removing_settings_keeps_a_configured_model(app, page):
    def read_models():
        return tomllib.loads((app.home / "config.toml").read_text())["connections"]["chat"]["models"]

    dialog = page.get_by_role("dialog")
    page.goto(f"{app.url}/models")
    select_option(page, "Edit or add a model", "chat/oak")
    dialog.get_by_label("Input", exact=True).clear()
    dialog.get_by_label("Input", exact=True).press_sequentially("2,5")
    get_button(dialog, "Save").click()
    expect(dialog).to_have_count(0)
    assert read_models()["oak"]["prices"]["input"] == 2.5

    select_option(page, "Edit or add a model", "chat/oak")
    expect(dialog.get_by_label("Input", exact=True)).to_have_value("2.5")
    get_button(dialog, "Remove my settings").click()
    expect(dialog).to_have_count(0)
    assert read_models()["oak"] == {}

    select_option(page, "Edit or add a model", "chat/oak")
    expect(dialog.get_by_label("Input", exact=True)).to_have_value("")
