import pytest

from branchbook import Workspace
from branchbook.providers.resolver.service import ModelResolverService
from tests.providers.resolver.config_fixtures import format_config


@pytest.fixture
def connect(tmp_path, monkeypatch):
    """Return a factory of resolver services over the named connections. No request is sent to them."""
    monkeypatch.setenv("TEST_KEY", "test-key")
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    with Workspace(tmp_path) as workspace:

        def make_resolver(names="", speeds=dict, extra_config=""):
            (tmp_path / "config.toml").write_text(format_config(names) + extra_config)
            return ModelResolverService(workspace.connections, speeds)

        yield make_resolver
