"""A deployment's name does not prove its model, for prices or for spending limits."""

from decimal import Decimal

import pytest

from branchbook import InputError, Workspace
from branchbook.core.usage import Usage
from branchbook.providers.connections.editor import ConnectionEditor
from tests.support.mock_provider import MockProvider, MockResponse
from tests.support.workspace_fixtures import KEY

SERVED_MODEL = {"x-ms-served-model": "gpt-5.5"}


@pytest.fixture
def provider():
    with MockProvider() as provider:
        yield provider


@pytest.fixture
def open_workspace(provider, tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)

    def open_with_settings(settings):
        (tmp_path / "config.toml").write_text(f"""
            discover = false
            [connections.azure]
            provider = "azure"
            protocol = "openai-responses"
            base_url = "{provider.get_base_url("openai-responses")}"
            api_key_env = "TEST_KEY"
            {settings}
        """)
        return Workspace(tmp_path)

    return open_with_settings


def test_a_deployment_that_serves_a_costlier_model_stays_within_the_limit(open_workspace, provider):
    with open_workspace("[limits]\nmonthly_usd = 0.1") as workspace:
        usage = Usage(input_tokens=10, output_tokens=10)
        provider.set_responses("gpt-4o", MockResponse("Hi", usage=usage, headers=SERVED_MODEL))
        [reply] = workspace.ask("Hi", ["azure/gpt-4o"]).replies
    assert reply.status == "complete"
    assert provider.requests[-1].body["max_output_tokens"] * reply.cost.rates.output / 10**6 <= Decimal("0.1")


def test_a_base_model_may_have_its_vendor_prefix(open_workspace, provider):
    with open_workspace('models.prod.base_model = "openai/gpt-5.5"') as workspace:
        provider.set_responses("prod", MockResponse("Hi", usage=Usage(input_tokens=100_000, output_tokens=10_000)))
        [reply] = workspace.ask("Hi", ["azure/prod"]).replies
    assert (reply.cost.usd, reply.cost.source) == (Decimal("0.8"), "computed")


def test_a_mistyped_base_model_is_an_error(open_workspace):
    with (
        pytest.raises(InputError, match=r"base_model.* is not a known model. Did you mean gpt-5\.5\?"),
        open_workspace('models.prod.base_model = "gtp-5.5"') as workspace,
    ):
        workspace.ask("Hi", ["azure/prod"])


def test_a_mistyped_base_model_is_not_saved(open_workspace):
    with open_workspace("") as workspace:
        with pytest.raises(InputError, match="is not a known model"):
            ConnectionEditor(workspace.connections).save_model("azure", "prod", {"base_model": "zzz"})
        assert not workspace.connections.get_resolved("azure").settings.models
