import gc
import signal

import pytest
from hypothesis import settings

from tests.support.fork_server import ForkedCommands
from tests.support.mock_provider import MockProvider
from tests.support.workspace_fixtures import KEY, write_config

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The SDKs' types make a million objects, which every full collection would go through.
gc.set_threshold(50_000, 5, 5)


@pytest.fixture
def provider():
    with MockProvider() as provider:
        yield provider


@pytest.fixture
def home(tmp_path, provider, monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    write_config(tmp_path / "home", provider)
    return tmp_path / "home"


@pytest.fixture
def workspace(home):
    from branchbook import Workspace

    with Workspace(home) as workspace:
        yield workspace


@pytest.fixture
def cli(home):
    return ForkedCommands(home)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A module's tests go to one worker, so that what they share is started once."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.module.__name__))
