import pytest

from branchbook.providers.catalog.config import ConnectionConfig, ModelConfig
from branchbook.providers.catalog.model_factory import build_model
from branchbook.providers.catalog.model_metadata import ModelMetadata, get_default_models
from branchbook.providers.catalog.model_sorting import parse_model_version, sort_newest_first
from branchbook.providers.catalog.providers import get_providers
from branchbook.providers.connections.discovery import resolve_connection


def make_connection(provider, **settings):
    return resolve_connection(provider, ConnectionConfig(provider=provider, **settings), {}).connection


def test_config_overrides_the_live_list_which_overrides_the_catalog():
    anthropic, live = make_connection("anthropic"), ModelMetadata(context_window=500, images=False)
    from_catalog = build_model(anthropic, "claude-opus-5-6", None, None)
    assert (from_catalog.context_window, from_catalog.window_source) == (1_000_000, "catalogue")
    assert from_catalog.efforts == ("low", "medium", "high", "xhigh", "max")
    from_live_list = build_model(anthropic, "claude-opus-5-6", None, live)
    assert (from_live_list.context_window, from_live_list.window_source) == (500, "live")
    assert (from_live_list.images, from_live_list.pdfs, from_live_list.capability_source) == (False, True, "live")
    configured = build_model(anthropic, "claude-opus-5-6", ModelConfig(context_window=9, reasoning=False), live)
    assert (configured.context_window, configured.window_source, configured.images, configured.efforts) == (
        9,
        "settings",
        False,
        (),
    )


def test_an_unknown_model_gets_defaults_marked_as_assumed():
    model = build_model(make_connection("openai"), "oak", None, None)
    assert (model.known, model.tools, model.images) == (False, True, False)
    assert model.window_source == model.capability_source == "assumed"
    partial = build_model(make_connection("openai"), "oak", ModelConfig(images=True), ModelMetadata())
    assert (partial.capability_source, "high" in partial.efforts) == ("assumed", True)


def test_a_price_tier_is_not_used_as_the_context_window():
    assert build_model(make_connection("openai"), "gpt-6.3-astra-2026-12-11", None, None).context_window == 922_000


def test_ollama_is_never_sent_a_hosted_window():
    gateway = make_connection("custom", protocol="ollama", base_url="https://models.invalid")
    assert build_model(gateway, "deepseek-flash", None, None).context_window == 8192


def test_think_tags_can_be_set_per_model():
    assert build_model(make_connection("openai"), "oak", ModelConfig(think_tags=True), None).quirks.think_tags


@pytest.mark.parametrize(
    "name", [name for name, provider in get_providers().items() if provider.needs_key and name != "azure"]
)
def test_every_hosted_provider_has_models_over_each_protocol(name):
    for protocol in get_providers()[name].urls:
        connection = make_connection(name, protocol=protocol)
        models = [
            build_model(connection, model_id, None, None) for model_id in get_default_models(get_providers()[name])
        ]
        assert connection.base_url.startswith("https://")
        assert models
        assert all(model.known and model.window_source == "catalogue" for model in models)


@pytest.mark.parametrize(
    ("model_id", "expected"),
    [
        ("claude-opus-5-6", (5, 6)),
        ("claude-haiku-4-5-20251001", (4, 5)),
        ("gpt-6.3-astra", (6, 3)),
        ("accounts/fireworks/models/glm-5p3", (5, 3)),
        ("qwen3-32b", (3, 0)),
        ("gpt-oss-120b", (0, 0)),
        ("open-mixtral-8x7b", (0, 0)),
        ("mistral-large-2512", (0, 0)),
    ],
)
def test_versions(model_id, expected):
    assert parse_model_version(model_id) == expected


def test_the_newest_comes_first():
    models = [
        build_model(make_connection("openai"), name, None, None)
        for name in get_default_models(get_providers()["openai"])
    ]
    assert sort_newest_first(models)[0].id == "gpt-6.3-astra"
