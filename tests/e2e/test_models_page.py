import tomllib

import pytest
from playwright.sync_api import expect

from tests.support.app import App, get_button

INITIAL_CONFIG = "# Mine.\ndiscover = false\n"


@pytest.fixture(scope="module")
def app(tmp_path_factory, shared_provider):
    home = tmp_path_factory.mktemp("models") / "home"
    home.mkdir()
    (home / "config.toml").write_text(INITIAL_CONFIG)
    shared_provider.models = ["oak", "gpt-6.2-sol", "text-embedding-3-small"]
    with App(home, env={"OPENAI_BASE_URL": shared_provider.get_base_url("openai-chat")}) as app:
        yield app
    assert "Traceback" not in app.log, app.log


def open_models_page(page, app, extra_config=""):
    (app.home / "config.toml").write_text(INITIAL_CONFIG + extra_config)
    (app.home / "keys.json").unlink(missing_ok=True)
    page.goto(f"{app.url}/models")


def read_connections(app):
    return tomllib.loads((app.home / "config.toml").read_text()).get("connections", {})


def build_work_config(provider):
    return f'[connections.work]\nprovider = "openai"\nbase_url = "{provider.get_base_url("openai-chat")}"\n'


def select_option(page, label, text):
    combobox = page.get_by_role("combobox", name=label)
    combobox.click()
    combobox.fill(text)
    combobox.press("Enter")


def test_pasting_a_key_lists_its_models(page, app, provider):
    open_models_page(page, app)
    expect(page.get_by_role("combobox", name="Provider")).to_have_value(f"OpenAI at 127.0.0.1:{provider.port}")
    page.get_by_label("API key", exact=True).fill("pasted-key-123")
    get_button(page, "Connect").click()
    expect(page.locator(".st-key-connection-openai")).to_contain_text("2 models")
    assert provider.lookups[-1].headers["authorization"] == "Bearer pasted-key-123"
    assert "pasted-key-123" not in page.content() + (app.home / "config.toml").read_text() + app.log


def test_a_connection_is_added_tested_edited_and_removed(page, app, provider):
    open_models_page(page, app)
    get_button(page, "Add connection").click()
    dialog, row = page.get_by_role("dialog"), page.locator(".st-key-connection-work")
    dialog.get_by_label("Name", exact=True).fill("work")
    dialog.get_by_label("Base URL").fill("not an address")
    get_button(dialog, "Add").click()
    expect(dialog).to_contain_text("must be an address")
    dialog.get_by_label("Base URL").fill(provider.get_base_url("openai-chat"))
    get_button(dialog, "Add").click()

    get_button(row, "Test").click()
    expect(row).to_contain_text("lists 2 chat models")
    assert not provider.requests

    get_button(row, "Edit").click()
    dialog.get_by_label("Base URL").fill(f"{provider.url}/wrong")
    get_button(dialog, "Save").click()
    expect(row).to_contain_text("could not be listed")
    assert read_connections(app) == {"work": {"provider": "openai", "base_url": f"{provider.url}/wrong"}}

    get_button(row, "Remove").click()
    get_button(dialog, "Remove connection").click()
    expect(row).to_have_count(0)
    assert (app.home / "config.toml").read_text().strip() == INITIAL_CONFIG.strip()


def test_a_models_metadata_is_shown_and_edited(page, app, provider):
    open_models_page(page, app, build_work_config(provider))
    table, dialog = page.get_by_test_id("stDataFrame").locator("table"), page.get_by_role("dialog")
    expect(table).to_contain_text("genai-prices")
    select_option(page, "Edit or add a model", "work/oak")
    dialog.get_by_label("Context window").fill("5000")
    dialog.get_by_text("Images", exact=True).click()
    dialog.get_by_label("Input", exact=True).fill("0.125")
    dialog.get_by_label("Output", exact=True).fill("3")
    get_button(dialog, "Save").click()
    expect(table).to_contain_text("your settings")
    oak = {"context_window": 5000, "images": True, "prices": {"input": 0.125, "output": 3}}
    assert read_connections(app)["work"]["models"] == {"oak": oak}


def test_an_invalid_config_is_reported_and_not_modified(page, app):
    open_models_page(page, app, "[connections.work\n")
    expect(page.get_by_test_id("stAlert").first).to_contain_text("line 3")
    assert (app.home / "config.toml").read_text().endswith("[connections.work\n")
