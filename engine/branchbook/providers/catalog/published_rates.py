"""Published rates, from genai-prices. It is slow to import, so it is imported on first use."""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from branchbook.core.cost import Rates
from branchbook.providers.catalog.model_metadata import strip_snapshot_suffix
from branchbook.providers.catalog.providers import PricingRules

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_TOKEN_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_long": "cache_write_1h_mtok",
}
# Providers' names for their standard service level.
_STANDARD_SERVICE_LEVELS = ("default", "standard", "auto", "on_demand", "unspecified", "service_tier_unspecified", "")
_SATURDAY = 5


@lru_cache(maxsize=8192)
def find_price_entry(provider_ids: tuple[str, ...], model_id: str) -> ModelInfo | None:
    """Return the entry of `provider_ids` for exactly `model_id`, or for the model of which it is a dated snapshot.

    genai-prices also matches by prefix, which would give a new "-pro" model the rates of the base model.
    """
    name = model_id.lower()
    for provider_id in provider_ids:
        by_name, by_pattern = _build_price_index(provider_id)
        if name in by_name:
            return by_name[name]
        for pattern, entry in by_pattern:
            if pattern.fullmatch(name):
                return entry
        if (family := by_name.get(strip_snapshot_suffix(name))) and family.is_match(name):
            return family
    return None


def get_effective_rates(
    entry: ModelInfo, rules: PricingRules, timestamp: datetime, input_tokens: int, service: Mapping[str, str]
) -> Rates | None:
    """Return the rates of `entry` under `rules` at `timestamp`, for `input_tokens` and the `service` level."""
    from genai_prices import __version__

    timestamp = timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp
    if rules.weekends_off_peak and timestamp.weekday() >= _SATURDAY:
        timestamp = timestamp.replace(hour=23)
    prices = entry.get_prices(timestamp, _normalize_service(service))
    factor = rules.region_factors.get(service.get("inference_geo", "").lower(), 1)
    rates = {
        name: _get_tier_price(price, input_tokens) * factor
        for name, key in _TOKEN_RATES.items()
        if (price := getattr(prices, key)) is not None
    }
    if not rates and entry.id.endswith(":free"):
        # Other entries without rates may be free too, or merely unpriced.
        rates = {"input": Decimal(0), "output": Decimal(0)}
    if "input" not in rates:
        return None
    if rules.long_write_factor and "cache_write" in rates:
        rates.setdefault("cache_write_long", rates["input"] * rules.long_write_factor)
    if prices.web_searches_kcount is not None:
        rates["web_search"] = _get_tier_price(prices.web_searches_kcount, input_tokens)
    return Rates(**rates, source=f"genai-prices {__version__}")


def has_service_rates(entry: ModelInfo, service: Mapping[str, str]) -> bool:
    """Whether `entry` has rates for the `service` level. If not, it gives the standard rates."""
    conditions = [pair for variant in entry.price_variants or () for pair in variant.when.items()]
    return all(pair in conditions for pair in _normalize_service(service).items())


def _normalize_service(service: Mapping[str, str]) -> dict[str, str]:
    levels = {key: service.get(key, "").lower() for key in ("service_tier", "speed")}
    return {
        "processing" if level == "batch" else key: level
        for key, level in levels.items()
        if level not in _STANDARD_SERVICE_LEVELS
    }


def _get_tier_price(price: Any, input_tokens: int) -> Decimal:
    """`input_tokens`, cached tokens included, selects one tier for every token type."""
    if isinstance(price, Decimal):
        return price
    return Decimal(next((tier.price for tier in reversed(price.tiers) if input_tokens > tier.start), price.base))


@cache
def _build_price_index(provider_id: str) -> tuple[dict[str, ModelInfo], list[tuple[re.Pattern[str], ModelInfo]]]:
    from genai_prices.data_snapshot import get_snapshot

    entries = get_snapshot().find_provider(None, provider_id, None).models
    by_name: dict[str, ModelInfo] = {}
    by_pattern = []
    for entry in entries:
        for kind, text in _iter_match_clauses(entry.match):
            if kind == "regex":
                by_pattern.append((re.compile(text), entry))
            elif entry.is_match(text):
                by_name.setdefault(text.lower(), entry)
    return by_name | {entry.id.lower(): entry for entry in entries if entry.is_match(entry.id)}, by_pattern


def _iter_match_clauses(match: object) -> Iterator[tuple[str, str]]:
    for kind, value in vars(match).items():
        if isinstance(value, str):
            yield kind, value
        elif isinstance(value, list):
            for clause in value:
                yield from _iter_match_clauses(clause)
