"""Computes the cost of a call from its usage and the model's rates."""

import re
from collections.abc import Container, Iterable
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from branchbook.core.call import Receipt
from branchbook.core.cost import Cost, Rates
from branchbook.core.formatting import truncate_line
from branchbook.core.ids import get_utc_now
from branchbook.core.model import Model
from branchbook.core.usage import Usage, sum_usages
from branchbook.providers.catalog.model_metadata import (
    find_metadata,
    get_catalog,
    strip_gateway_prefix,
    strip_snapshot_suffix,
)
from branchbook.providers.catalog.providers import GATEWAY, PricingRules, get_providers
from branchbook.providers.catalog.published_rates import find_price_entry, get_effective_rates, has_service_rates

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_MILLION = 1_000_000
_SPECIALIST_MODEL = re.compile(r"-(pro|cyber)\b")
_CACHE_RATES = ("cache_read", "cache_write", "cache_write_long")


class _Charge(NamedTuple):
    """The cost of one billed request. `rates` is None if the price is unknown. `reasons` make it an estimate."""

    usd: Decimal
    rates: Rates | None
    reasons: list[str]


def compute_call_cost(model: Model, usage: Usage | None, receipt: Receipt, timestamp: datetime) -> Cost:
    """Return the cost of `usage` on `model`, at the rates for `timestamp` and the service level in `receipt`.

    Unless every count has a known rate, the cost is an estimate with a reason.
    """
    billing = model.connection.billing
    if billing != "key":
        return Cost(usd=Decimal(0), source="free" if billing == "local" else "plan")
    if receipt.reported_usd is not None and not _is_placeholder_cost(model, receipt):
        return Cost(usd=receipt.reported_usd, source="reported")
    if usage is None or (usage.input_tokens is None and usage.output_tokens is None):
        return Cost()
    # For an interrupted stream, `usage` is an estimate that differs from the sum of the receipt's requests.
    is_itemized = receipt.request_usages and sum_usages(receipt.request_usages) == usage
    charges = [
        _price_request(model, part, receipt, timestamp) for part in (receipt.request_usages if is_itemized else [usage])
    ]
    if not all(charge.rates for charge in charges):
        return Cost()
    usd = sum((charge.usd for charge in charges), Decimal(0))
    reasons = [reason for charge in charges for reason in charge.reasons]
    if receipt.unpriced_counts:
        reasons.append(f"The provider reported usage that has no known rate: {', '.join(receipt.unpriced_counts)}.")
    if receipt.reported_usd is not None:
        reasons.append("The gateway reported a cost of zero for a model that has a price.")
    if not usd and (reasons or not _get_billable_counts(usage)):
        return Cost()
    reason = " ".join(dict.fromkeys(reasons))
    return Cost(usd=usd, source="estimated" if reason else "computed", rates=charges[-1].rates, reason=reason)


def get_rates(model: Model) -> Rates | None:
    """Return the current rates of `model` for a short prompt, or None if they are unknown or it is not metered."""
    if model.connection.billing != "key":
        return None
    rates = model.rates
    if rates is None or rates.input is None or rates.output is None:
        published, _ = _get_published_rates(model, 0, Receipt(), get_utc_now())
        rates = merge_rates(rates, published)
    return rates


def compute_cache_saving(usage: Usage, cost: Cost) -> Decimal | None:
    """Return the saving from the cache reads in `usage`, less the surcharge for writes. None if `cost` has no rates."""
    cached = {name: count for name, count in _get_billable_counts(usage).items() if name in _CACHE_RATES}
    if not cached or cost.source in ("plan", "free", "unbilled"):
        return Decimal(0)
    if cost.rates is None or (input_rate := cost.rates.input) is None:
        return None
    rates = _fill_cache_rates(cost.rates, cached)
    return sum((count * (input_rate - getattr(rates, name)) for name, count in cached.items()), Decimal(0)) / _MILLION


def get_rates_at(model: Model, input_tokens: int, timestamp: datetime) -> Rates | None:
    """Return all rates of `model` for a prompt of `input_tokens` at `timestamp`, or None if its price is unknown."""
    published, _ = _get_published_rates(model, input_tokens, Receipt(), timestamp)
    rates = merge_rates(model.rates, published)
    if rates is None or rates.input is None or rates.output is None:
        return None
    return _fill_cache_rates(rates, _CACHE_RATES)


def merge_rates(rates: Rates | None, fallback_rates: Rates | None) -> Rates | None:
    """Fill the missing `rates` from `fallback_rates`. Cache rates keep their ratio to the input rate."""
    if rates is None or fallback_rates is None:
        return rates or fallback_rates
    missing_rates = {name: rate for name, rate in fallback_rates if rate is not None and getattr(rates, name) is None}
    if not missing_rates:
        return rates
    if rates.input is not None and fallback_rates.input:
        missing_rates |= {
            name: missing_rates[name] * rates.input / fallback_rates.input
            for name in _CACHE_RATES
            if name in missing_rates
        }
    return rates.copy_with(**missing_rates, source=f"{rates.source} and {fallback_rates.source}")


@lru_cache(maxsize=1024)
def is_known_model(model_id: str) -> bool:
    """Whether a catalog or price list has `model_id`. A vendor prefix, as in OpenRouter's ids, is ignored."""
    all_providers, vendor_model_id = get_providers().values(), strip_gateway_prefix(model_id)
    return any(
        find_metadata(provider, name) for provider in all_providers for name in (model_id, vendor_model_id)
    ) or any(find_price_entry(provider.pricing.ids, vendor_model_id) for provider in all_providers)


def find_costliest_model(model: Model, timestamp: datetime) -> str | None:
    """If `model` is a deployment with no `base_model`, return the costliest model that it may serve at `timestamp`.

    Pro and cyber models are excluded.
    """
    if not model.quirks.is_deployment or model.base_model:
        return None
    provider, output_rates = get_providers()[model.connection.provider], {}
    for model_id in get_catalog(provider.catalogues[0]):
        entry = None if _SPECIALIST_MODEL.search(model_id) else find_price_entry(provider.pricing.ids, model_id)
        if entry and (rates := get_effective_rates(entry, provider.pricing, timestamp, 0, {})) and rates.output:
            output_rates[model_id] = rates.output
    return max(output_rates, key=output_rates.__getitem__, default=None)


def _is_placeholder_cost(model: Model, receipt: Receipt) -> bool:
    """A gateway reports zero if it has no price for the model, or if the upstream key is the user's own."""
    if receipt.reported_usd != 0 or model.connection.provider != GATEWAY:
        return False
    rates = get_rates(model)
    return bool(rates and (rates.input or rates.output))


def _get_billable_counts(usage: Usage) -> dict[str, int]:
    """Return disjoint counts by rate name, scaled so that every rate is per million."""
    writes = usage.cache_write_tokens or 0
    long_writes = min(usage.cache_write_long_tokens or 0, writes)
    counts = {
        "input": usage.uncached_tokens,
        "output": usage.output_tokens,
        "cache_read": usage.cache_read_tokens,
        "cache_write": writes - long_writes,
        "cache_write_long": long_writes,
        "web_search": (usage.web_searches or 0) * 1000,
    }
    return {name: count for name, count in counts.items() if count and count > 0}


def _fill_cache_rates(rates: Rates, counts: Container[str]) -> Rates:
    """A missing cache rate defaults to the input rate, or for a long write to the short write rate."""
    write = rates.input if rates.cache_write is None else rates.cache_write
    default_rates = {"cache_read": rates.input, "cache_write": write, "cache_write_long": write}
    return rates.copy_with(
        **{name: default_rates[name] for name in default_rates if name in counts and getattr(rates, name) is None}
    )


def _price_request(model: Model, usage: Usage, receipt: Receipt, timestamp: datetime) -> _Charge:
    counts, rates, reasons = _get_billable_counts(usage), model.rates, list[str]()
    if rates is None or _find_missing_rates(rates, counts):
        published, reasons = _get_published_rates(model, usage.input_tokens or 0, receipt, timestamp)
        rates = merge_rates(rates, published)
        if rates and not published and (discounted := _apply_vendor_cache_ratios(model, rates, counts, timestamp)):
            rates = discounted
            reasons.append("No cache rate is set, so the model maker's ratio to the input rate was assumed.")
        if rates and not published and "cache_read" in _find_missing_rates(rates, counts):
            reasons.append("Cache reads were priced as other input. Set the model's cache_read price.")
    if rates is None or rates.input is None or rates.output is None:
        return _Charge(Decimal(0), None, [])
    missing = _find_missing_rates(rates, counts)
    if "cache_write_long" in missing and rates.cache_write is not None:
        reasons.append("Long cache writes have no known rate, and were priced as short ones.")
    if "web_search" in missing:
        reasons.append("Web searches have no known rate, and are not included.")
    if usage.input_tokens is None or usage.output_tokens is None:
        reasons.append(f"The provider reported no {'input' if usage.input_tokens is None else 'output'} token count.")
    rates = _fill_cache_rates(rates, counts)
    charges = [count * rate for name, count in counts.items() if (rate := getattr(rates, name)) is not None]
    return _Charge(sum(charges, Decimal(0)) / _MILLION, rates, reasons)


def _find_missing_rates(rates: Rates, counts: Iterable[str]) -> set[str]:
    return {name for name in ("input", "output", *counts) if getattr(rates, name) is None}


def _apply_vendor_cache_ratios(model: Model, rates: Rates, counts: Iterable[str], timestamp: datetime) -> Rates | None:
    """Return `rates` with a gateway model's missing cache rates, or None if none is needed or its vendor has none."""
    needed = _find_missing_rates(rates, counts).intersection(_CACHE_RATES)
    if not needed:
        return None
    vendor_rates, _ = _get_published_rates(
        model.copy_with(base_model=strip_gateway_prefix(model.id)), 0, Receipt(), timestamp
    )
    scaled = merge_rates(rates, vendor_rates)
    cache_rates = {name: rate for name in needed if (rate := getattr(scaled, name)) is not None}
    return rates.copy_with(**cache_rates) if cache_rates else None


def _get_published_rates(
    model: Model, input_tokens: int, receipt: Receipt, timestamp: datetime
) -> tuple[Rates | None, list[str]]:
    """Return the published rates, and the reasons why the call may have been billed at others."""
    requested, served, reasons = model.base_model or model.id, receipt.served_model, []
    if served == model.id and not model.quirks.echoes_deployment:
        # Providers often echo an alias, which does not identify the served model.
        served = None
    for name in filter(None, (served, served and strip_gateway_prefix(served), requested, model.id)):
        if price_entry := _find_price_entry(model, name):
            break
    else:
        return None, []
    (entry, rules), actual = price_entry, served or requested
    if name not in (actual, strip_snapshot_suffix(actual), strip_gateway_prefix(actual)):
        reasons.append(f"{truncate_line(actual, 80)} has no published price, so that of {name} was used.")
    elif model.quirks.echoes_deployment and not (served or model.base_model):
        reasons.append(f"Azure did not name the deployment's model, so {name} was assumed. Set its base_model.")
    if not has_service_rates(entry, receipt.service):
        reasons.append("The reported service tier has no published rates, so the standard ones were used.")
    return get_effective_rates(entry, rules, timestamp, input_tokens, receipt.service), reasons


def _find_price_entry(model: Model, model_id: str) -> tuple[ModelInfo, PricingRules] | None:
    """Search the provider's price list and, for a model with a `base_model`, every vendor's."""
    vendors = get_providers()[GATEWAY].catalogues if model.base_model else ()
    for provider_id in (model.connection.provider, *vendors):
        rules = get_providers()[provider_id].pricing
        if entry := find_price_entry(rules.ids, rules.aliases.get(model_id, model_id)):
            return entry, rules
    return None
