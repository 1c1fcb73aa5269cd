import pytest

from branchbook.providers.catalog.providers import get_providers
from tests.providers.resolver.config_fixtures import SONNET, format_connection, get_refs

PLANS = [
    ("zai", "zai-plan", "glm-5.3", "my GLM plan · my Z.ai subscription", "your Z.ai Coding Plan"),
    ("minimax", "minimax-plan", "MiniMax-M3", "my MiniMax plan · minimax", "your MiniMax Plan"),
    ("moonshot", "kimi-plan", "kimi-k3", "my Kimi subscription · Kimi Code plan", "your Kimi Code Plan"),
    ("qwen", "qwen-plan", "qwen-plus", "my Alibaba plan · the coding plan", "your Qwen Coding Plan"),
]


@pytest.mark.parametrize(("key_provider", "plan", "model", "phrases", "expected_suffix"), PLANS)
def test_a_plan_preset_needs_no_billing_setting(connect, key_provider, plan, model, phrases, expected_suffix):
    resolver = connect(
        "ant",
        extra_config=format_connection("paid", key_provider, {model: None})
        + format_connection("flat", plan, {model: None}),
    )
    for phrase in [*phrases.split(" · "), "my plan", "free", model]:
        resolution = resolver.resolve(phrase, current=SONNET)
        assert (get_refs(resolution.models), resolution.line.endswith(expected_suffix)) == ([f"flat/{model}"], True), (
            phrase
        )


def test_plan_and_metered_key_variables_are_disjoint():
    plans = [provider for provider in get_providers().values() if provider.billing == "plan"]
    key_variables = {
        name for provider in get_providers().values() if provider not in plans for name in provider.key_variables
    }
    assert [provider.id for provider in plans] == [row[1] for row in PLANS]
    assert key_variables.isdisjoint(name for provider in plans for name in provider.key_variables)
