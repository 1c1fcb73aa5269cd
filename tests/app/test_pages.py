"""The native Streamlit pages, with duplicate titles and concurrent changes."""

from importlib.resources import files

import pytest
from streamlit.testing.v1 import AppTest

from branchbook.core.usage import Usage
from branchbook_app.pages.navigation import OPEN_DIALOG
from tests.support.mock_provider import MockResponse


@pytest.fixture
def open_page(app_workspace):
    def run_page(module, function, *arguments, **query_params):
        script = f"from branchbook_app.{module} import {function}\n{function}(*{arguments!r})"
        page = AppTest.from_string(script, default_timeout=30)
        page.query_params.update(query_params)
        return page.run()

    return run_page


def find_by_label(widgets, label):
    return next(widget for widget in widgets if label in widget.label)


def test_settings_keep_a_concurrently_set_limit_and_report_unpriced_calls(workspace, provider, open_page):
    provider.set_responses("fir", MockResponse("Fir", usage=Usage(input_tokens=10, output_tokens=1)))
    workspace.ask("Hi", "chat/fir")
    page = open_page("pages.settings.page", "_render_settings_form")
    assert any("1 call unpriced" in caption.value for caption in page.caption)
    workspace.connections.config_file.edit({("limits", "monthly_usd"): 50})
    find_by_label(page.text_input, "notebook").set_value("2,5")
    find_by_label(page.button, "Save").click().run()
    assert dict(workspace.connections.config.limits) == {"notebook_usd": 2.5, "monthly_usd": 50}
    assert find_by_label(page.text_input, "month").value == "50"
    find_by_label(page.text_input, "month").set_value("lots")
    find_by_label(page.button, "Save").click().run()
    assert ("not a number" in page.error[0].value, workspace.connections.config.limits.monthly_usd) == (True, 50)
    find_by_label(page.text_input, "month").set_value("50")
    for is_on in (False, True):
        page.toggle[0].set_value(is_on)
        find_by_label(page.text_input, "notebook").set_value("5" if is_on else "")
        find_by_label(page.button, "Save").click().run()
        config = workspace.connections.config
        assert (config.switch_tool, config.limits.notebook_usd) == (is_on, 5 if is_on else None)


def test_replay_selection_survives_duplicate_titles_and_concurrent_updates(workspace, open_page):
    first, second, _ = (workspace.ask("Hi", "chat/oak").notebook for _ in range(3))
    page = open_page("pages.experiments.forms", "render_experiment_form", notebook=first)
    assert page.run().selectbox[0].value == first
    page.selectbox[0].set_value(second).run()
    workspace.ask("Other", "chat/oak")
    assert page.run().selectbox[0].value == second
    workspace.notebooks.rename(second, "Renamed")
    assert page.run().selectbox[0].proto.raw_value == f"Renamed · {second[-4:]}"


def test_a_dialog_survives_a_rerun_and_a_plan_name_implies_plan_billing(workspace, open_page):
    page = open_page("pages.models.page", "render_page")
    page.button("edit-chat").click().run()
    find_by_label(page.run().text_input, "Name of the plan").set_value("Team Max")
    find_by_label(page.button, "Save").click().run()
    connection = workspace.connections.get_resolved("chat").connection
    assert (connection.billing, connection.plan) == ("plan", "Team Max")
    assert "Save" not in [button.label for button in page.run().button]


def test_one_of_a_models_settings_can_be_emptied(workspace, open_page):
    page = open_page("pages.models.page", "render_page")
    find_by_label(page.selectbox, "Edit or add").set_value("chat/oak").run()
    # The browser puts a default back into a field that is emptied.
    assert not any(field.proto.HasField("default") for field in page.number_input)
    find_by_label(page.number_input, "Context window").set_value(None)
    find_by_label(page.text_input, "Input").set_value("2,5")
    find_by_label(page.button, "Save").click().run()
    overrides = workspace.connections.get_resolved("chat").settings.models["oak"]
    assert (overrides.context_window, overrides.prices.input, overrides.prices.output) == (None, 2.5, 10)


def test_a_connections_form_shows_the_billing_that_its_address_implies(workspace, open_page):
    cloud = {"provider": "ollama", "base_url": "https://ollama.com", "discover": False}
    workspace.connections.config_file.edit({("connections", "cloud", name): value for name, value in cloud.items()})
    page = open_page("pages.models.page", "render_page")
    page.button("edit-cloud").click().run()
    assert find_by_label(page.selectbox, "Paid").value == "key"


def test_a_template_is_offered_for_prompts_that_are_lists(open_page):
    page = open_page("pages.experiments.prompt_file", "render_prompt_set_input")
    page.file_uploader[0].set_value(("set.jsonl", b'{"prompt": ["oak", "elm"]}', "text/plain")).run()
    assert "use it in a template" in page.error[0].value
    find_by_label(page.text_area, "template").set_value("Sort {{prompt}}").run()
    assert not page.error
    assert page.caption[0].value == "1 prompt"


def test_navigation_clears_the_open_dialog(app_workspace):
    page = AppTest.from_file(str(files("branchbook_app") / "server/streamlit_entrypoint.py"), default_timeout=30)
    page.session_state["address"], page.session_state[OPEN_DIALOG] = "models", ()
    assert OPEN_DIALOG not in page.run().session_state
