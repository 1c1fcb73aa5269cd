import random
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import genai_prices
import pytest
from genai_prices.types import ClauseEquals, ModelInfo, ModelPrice, Tier, TieredPrices

from branchbook.core.call import Receipt
from branchbook.core.cost import Cost, Rates
from branchbook.core.usage import Usage
from branchbook.providers.catalog import pricing
from branchbook.providers.catalog.config import ConnectionConfig, ModelConfig
from branchbook.providers.catalog.model_factory import build_model
from branchbook.providers.catalog.model_metadata import ModelMetadata, get_catalog
from branchbook.providers.catalog.pricing import compute_call_cost, get_rates
from branchbook.providers.catalog.providers import get_providers
from branchbook.providers.catalog.published_rates import find_price_entry
from branchbook.providers.connections.discovery import resolve_connection
from branchbook.providers.connections.model_list_parser import parse_aliases

MONDAY_NOON = datetime(2027, 1, 4, 12, tzinfo=UTC)
CONFIGURED_PRICES = {"input": 2, "cache_write": "2.5", "cache_read": "0.2", "output": 10}


def make_model(ref, prices=None, live_rates=None, **settings):
    provider, _, model_id = ref.partition("/")
    settings = ConnectionConfig(provider=provider, base_url="https://models.invalid", **settings)
    connection = resolve_connection(provider, settings, {}).connection
    return build_model(connection, model_id, ModelConfig(prices=prices), live_rates and ModelMetadata(rates=live_rates))


def make_usage(
    input_tokens=None, output_tokens=None, cache_reads=None, cache_writes=None, long_cache_writes=None, searches=None
):
    return Usage(
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cache_read_tokens=cache_reads,
        cache_write_tokens=cache_writes,
        cache_write_long_tokens=long_cache_writes,
        web_searches=searches,
    )


def compute_cost(model, usage, timestamp=MONDAY_NOON, **receipt):
    return compute_call_cost(
        make_model(model) if isinstance(model, str) else model, usage, Receipt(**receipt), timestamp
    )


@pytest.mark.parametrize(
    ("ref", "usage", "usd"),
    [
        ("anthropic/claude-opus-5-6", make_usage(23_100, 500, 20_000, 3000, 1000, searches=1), "0.0424"),
        ("openai/gpt-6.2-sol", make_usage(10_000, 800, 6000, 3000), "0.0181"),
        ("openai/gpt-6.2-sol", make_usage(300_000, 1000), "1.215"),
        ("openai/gpt-6.2-sol", make_usage(3000, 0, 0, 3000, 1000), "0.009"),
        ("google/gemini-3.1-pro-preview", make_usage(10_000, 1000, 8000), "0.0176"),
        ("xai/grok-4.5", make_usage(1000, 500), "0.005"),
        ("xai/grok-4.5", make_usage(199_999, 0), "0.399998"),
        ("xai/grok-4.5", make_usage(200_000, 0), "0.8"),
        ("deepseek/deepseek-flash", make_usage(563, 116, 512), "0.000078786"),
    ],
)
def test_published_rates(ref, usage, usd):
    cost = compute_cost(ref, usage)
    assert (cost.usd, cost.source) == (Decimal(usd), "computed")
    assert cost.rates.source.startswith("genai-prices")
    assert Cost.model_validate_json(cost.model_dump_json()) == cost


def test_cached_tokens_are_charged_once():
    configured_model = make_model("custom/oak", CONFIGURED_PRICES)
    assert compute_cost(configured_model, make_usage(10_100, 500, cache_writes=10_000)).usd == Decimal("0.0302")
    assert compute_cost(configured_model, make_usage(10_100, 500, cache_reads=10_000)).usd == Decimal("0.0072")


@pytest.mark.parametrize(("fresh", "usd"), [(50_000, "1.015"), (40_000, "0.49"), (40_001, "0.975004")])
def test_the_whole_prompt_picks_one_tier(monkeypatch, fresh, usd):
    def make_tiered_prices(base, above):
        return TieredPrices(Decimal(base), [Tier(200_000, Decimal(above))])

    rates = ModelPrice(
        input_mtok=make_tiered_prices(2, 4),
        cache_write_mtok=make_tiered_prices("2.5", 5),
        output_mtok=make_tiered_prices(10, 15),
    )
    monkeypatch.setattr(pricing, "find_price_entry", lambda *_: ModelInfo("oak", ClauseEquals("oak"), prices=rates))
    cost = compute_cost("anthropic/oak", make_usage(fresh + 160_000, 1000, cache_writes=160_000))
    assert cost.usd == Decimal(usd)
    assert cost.rates.output == (10 if fresh == 40_000 else 15)


def test_a_stopped_stream_never_looks_free():
    configured_model = make_model("custom/oak", CONFIGURED_PRICES)
    partial = compute_cost(configured_model, make_usage(4000))
    assert (partial.usd, partial.source) == (Decimal("0.008"), "estimated")
    for usage in (None, make_usage(), make_usage(0), make_usage(0, 0)):
        assert compute_cost(configured_model, usage) == Cost(usd=None, source="unknown")


def test_cost_source_precedence():
    usage, live_rates = make_usage(10**6, 0), Rates(input=7, output=7, source="the provider's list")
    assert compute_cost("ollama/oak", None) == Cost(usd=0, source="free")
    plan_model = make_model("anthropic/claude-opus-5-6", billing="plan")
    assert compute_cost(plan_model, usage, reported_usd=3) == Cost(usd=0, source="plan")
    assert compute_cost(make_model("openai/gpt-6.2-sol", CONFIGURED_PRICES), None, reported_usd=3) == Cost(
        usd=3, source="reported"
    )
    assert compute_cost(make_model("openai/gpt-6.2-sol", CONFIGURED_PRICES), usage, reported_usd=0).usd == 0
    assert compute_cost(make_model("openai/gpt-6.2-sol", CONFIGURED_PRICES, live_rates), usage).usd == 2
    assert compute_cost(make_model("openai/gpt-6.2-sol", None, live_rates), usage).usd == 7


def test_configured_rates_get_proportional_cache_rates():
    halved = compute_cost(
        make_model("anthropic/claude-opus-5-6", {"input": 2}), make_usage(10**6, 10**6, cache_reads=10**6)
    )
    assert halved.usd == Decimal("20.1")
    assert halved.rates.source.startswith("your settings and genai-prices")
    free_model = make_model("anthropic/claude-opus-5-6", {"input": 0, "output": 0})
    assert compute_cost(free_model, make_usage(1000, 10, cache_reads=500)).usd == 0
    assert (
        compute_cost(make_model("custom/oak", {"input": 1, "output": 2}), make_usage(10**6, 0, cache_reads=500)).usd
        == 1
    )
    assert compute_cost(make_model("custom/oak", {"input": 1}), make_usage(1000, 10)) == Cost()


def test_a_search_without_a_rate_makes_an_estimate():
    assert (
        compute_cost(make_model("custom/oak", CONFIGURED_PRICES), make_usage(1000, 10, searches=2)).source
        == "estimated"
    )


@pytest.mark.parametrize(
    ("timestamp", "usd"),
    [
        (MONDAY_NOON, "0.15"),
        (MONDAY_NOON.replace(hour=2), "0.3"),
        (datetime(2027, 1, 3, 21, tzinfo=timezone(timedelta(hours=-5))), "0.3"),
        (datetime(2027, 1, 2, 2, tzinfo=UTC), "0.15"),
        (datetime(2026, 8, 20, 12, tzinfo=UTC), "0.22"),
    ],
)
def test_rates_follow_the_date_the_hour_and_the_weekend(timestamp, usd):
    assert compute_cost("deepseek/deepseek-v4-flash", make_usage(10**6, 0), timestamp).usd == Decimal(usd)


@pytest.mark.parametrize(
    ("ref", "service", "usd", "source"),
    [
        ("openai/gpt-6.2-sol", {"service_tier": "default"}, "10", "computed"),
        ("openai/gpt-6.2-sol", {"service_tier": "priority"}, "20", "computed"),
        ("openai/gpt-6.2-sol", {"service_tier": "flex"}, "10", "estimated"),
        ("anthropic/claude-opus-5-5", {"service_tier": "standard", "speed": "fast"}, "40", "computed"),
        ("anthropic/claude-opus-5-6", {"service_tier": "batch"}, "10", "computed"),
        ("anthropic/claude-opus-5-6", {"inference_geo": "us"}, "22", "computed"),
        ("anthropic/claude-opus-5-6", {"inference_geo": "not_available"}, "20", "computed"),
        ("google/gemini-3.1-pro-preview", {"service_tier": "STANDARD"}, "12", "computed"),
    ],
)
def test_service_levels(ref, service, usd, source):
    cost = compute_cost(ref, make_usage(0, 10**6), service=service)
    assert (cost.usd, cost.rates.output, cost.source) == (Decimal(usd), Decimal(usd), source)


@pytest.mark.parametrize(
    "ref",
    [
        "deepseek/deepseek-v4-flash-ultra",
        "anthropic/claude-opus-5.65",
        "google/gemini-3.1-pro-preview-deep-think",
        "openai/oak",
        "custom/claude-opus-5-6",
        "cerebras/qwen-3-coder-480b",
    ],
)
def test_a_similar_model_id_has_no_price(ref):
    assert compute_cost(ref, make_usage(1000, 10)) == Cost()
    assert get_rates(make_model(ref)) is None


def test_snapshots_and_deployments_are_priced_as_their_model():
    assert compute_cost("anthropic/claude-haiku-4-5-20251001", make_usage(0, 10**6)).usd == 5
    assert compute_cost("azure/my-deployment", make_usage(0, 10**6), served_model="gpt-6.2-sol-2026-11-17").usd == 10
    assert compute_cost("openai/gpt-6.2-sol", make_usage(0, 10**6), served_model="unheard-of").usd == 10


@pytest.mark.parametrize(
    "entry",
    [
        {"id": "mistral-large-latest", "name": "mistral-large-2512", "aliases": ["mistral-large"]},
        {"id": "mistral-large-2512", "aliases": ["mistral-large-latest"]},
    ],
)
def test_the_providers_list_resolves_an_alias(entry):
    metadata = parse_aliases(entry["id"], entry)["mistral-large-latest"]
    alias = build_model(make_model("mistral/oak").connection, "mistral-large-latest", None, metadata)
    cost = compute_cost(alias, make_usage(100_000, 10_000), served_model="mistral-large-latest")
    assert (cost.usd, cost.source) == (Decimal("0.065"), "computed")


def test_an_alias_of_an_unpriced_model_is_an_estimate():
    metadata = ModelMetadata(versions=("mistral-large-9912",))
    cost = compute_cost(
        build_model(make_model("mistral/oak").connection, "mistral-large-latest", None, metadata), make_usage(1000, 10)
    )
    assert cost.source == "estimated"
    assert "mistral-large-9912" in cost.reason


def test_every_alias_names_a_priced_model():
    for provider in get_providers().values():
        assert all(find_price_entry(provider.pricing.ids, target) for target in provider.pricing.aliases.values())


def test_rates_for_pickers():
    assert get_rates(make_model("openai/gpt-6.2-sol")).input == 2
    assert get_rates(make_model("custom/oak", CONFIGURED_PRICES)).source == "your settings"
    assert get_rates(make_model("ollama/oak")) is None


def test_agrees_with_genai_prices_on_random_calls():
    rng, compared_count = random.Random(7), 0
    for provider in ("anthropic", "openai", "google", "xai", "deepseek", "mistral", "minimax", "moonshot"):
        ids = get_providers()[provider].pricing.ids
        for name in filter(lambda name: find_price_entry(ids, name), get_catalog(provider)):
            served = get_providers()[provider].pricing.aliases.get(name, name)
            fresh, read, written, output_tokens = (rng.randrange(1, 150_000) for _ in range(4))
            reference_usage = genai_prices.Usage(
                input_tokens=fresh + read + written,
                cache_read_tokens=read,
                cache_write_tokens=written,
                output_tokens=output_tokens,
            )
            expected = genai_prices.calc_price(
                reference_usage, served, provider_id=ids[0], genai_request_timestamp=MONDAY_NOON
            )
            usd = compute_cost(
                f"{provider}/{name}", make_usage(fresh + read + written, output_tokens, read, written)
            ).usd
            assert (usd or 0) == expected.total_price, name
            compared_count += 1
    assert compared_count > 90
