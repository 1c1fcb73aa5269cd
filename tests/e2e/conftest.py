"""One app and one provider serve a whole module, since starting them is the slow part."""

import pytest

from tests.support.app import App, launch_chromium
from tests.support.mock_provider import MockProvider
from tests.support.workspace_fixtures import write_config


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def shared_provider():
    with MockProvider() as provider:
        yield provider


@pytest.fixture
def provider(shared_provider):
    shared_provider.requests.clear()
    shared_provider._scripts.clear()
    shared_provider.validator = None
    return shared_provider


@pytest.fixture(scope="module")
def app(tmp_path_factory, shared_provider):
    home = tmp_path_factory.mktemp("app") / "home"
    write_config(home, shared_provider)
    with App(home) as app:
        yield app
    assert "Traceback" not in app.log, app.log


@pytest.fixture(scope="module")
def context(browser):
    """Shared, so that Streamlit's scripts are fetched and compiled once."""
    permissions = ["clipboard-read", "clipboard-write"]
    with browser.new_context(viewport={"width": 1600, "height": 1000}, permissions=permissions) as context:
        yield context


@pytest.fixture
def page(context):
    """Fails the test on a script error, a Python exception, or a request that leaves this computer."""
    page, errors = context.new_page(), []
    page.on("pageerror", lambda error: errors.append(str(error)))
    local_prefixes = ("http://127.0.0.1:", "blob:", "data:", "file:")
    page.on("request", lambda request: request.url.startswith(local_prefixes) or errors.append(request.url))
    yield page
    errors += page.get_by_test_id("stException").all_inner_texts()
    page.close()
    assert not errors
