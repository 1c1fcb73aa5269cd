"""Ranks models by strength, price or speed."""

from collections.abc import Callable, Mapping, Sequence

from branchbook.core.model import format_model_price
from branchbook.core.notebook import RuleKind
from branchbook.providers.catalog.pricing import get_rates
from branchbook.providers.resolver.model_index import IndexedModel
from branchbook.providers.resolver.name_matching import ResolutionContext
from branchbook.providers.resolver.vocabulary import get_tier_name

# The user's median tokens a second, by model ref.
type SpeedsByRef = Mapping[str, float]
type SortKey = tuple[float, ...]


def rank_models(
    rule: RuleKind, entries: Sequence[IndexedModel], speeds: SpeedsByRef, context: ResolutionContext
) -> list[IndexedModel]:
    """Sort `entries` by `rule`, best first. `speeds` has measured throughput, and `context` breaks ties."""
    sort_keys: dict[RuleKind, Callable[[IndexedModel], SortKey]] = {
        "cheapest": lambda entry: (entry.price, -entry.tier),
        "fastest": lambda entry: (-_get_speed(entry, speeds),),
        # Within a tier, a hosted model is assumed to be larger than a local one.
        "strongest": lambda entry: (-entry.tier, 1, -entry.size) if entry.billing == "local" else (-entry.tier, 0),
    }
    return sorted(_sort_by_preference(entries, context), key=sort_keys[rule])


def rank_improvements(
    rules: Sequence[RuleKind],
    baseline: IndexedModel,
    entries: Sequence[IndexedModel],
    speeds: SpeedsByRef,
    context: ResolutionContext,
) -> list[IndexedModel]:
    """Return the `entries` that beat `baseline` by all `rules`, the smallest step by the first rule first."""
    predicates: dict[RuleKind, Callable[[IndexedModel], bool]] = {
        "cheapest": lambda entry: entry.is_cheaper_than(baseline) or _is_likely_cheaper(entry, baseline),
        "fastest": lambda entry: _is_faster(entry, baseline, speeds),
        "strongest": lambda entry: _is_stronger(entry, baseline),
    }

    def get_step_key(entry: IndexedModel) -> SortKey:
        size = (
            (entry.tier <= baseline.tier, entry.tier) if rules[0] == "strongest" else (-min(entry.tier, baseline.tier),)
        )
        return *size, entry.series != baseline.series

    for rule in rules:
        entries = list(filter(predicates[rule], entries))
    return sorted(_sort_by_preference(entries, context), key=get_step_key)


def format_rank_reason(rule: RuleKind, entry: IndexedModel, speeds: SpeedsByRef) -> str:
    if rule == "cheapest":
        return format_model_price(entry.model, get_rates(entry.model))
    if rule == "strongest":
        return f"{get_tier_name(entry.tier)} tier"
    if entry.ref in speeds:
        return f"measured {speeds[entry.ref]:,.0f} tokens a second"
    return f"{get_tier_name(entry.tier)} tier, speed not measured yet"


def _sort_by_preference(entries: Sequence[IndexedModel], context: ResolutionContext) -> list[IndexedModel]:
    """Break ties by connection rank, then by a series' first list position, then by newest version."""
    first_positions: dict[str, int] = {}

    def get_sort_key(entry: IndexedModel) -> tuple[object, ...]:
        first_position = first_positions.setdefault(entry.connection_series_key, entry.position)
        return (
            len(entry.special_edition_words),
            context.get_connection_rank(entry),
            first_position,
            -entry.version[0],
            -entry.version[1],
        )

    return sorted(entries, key=get_sort_key)


def _get_speed(entry: IndexedModel, speeds: SpeedsByRef) -> float:
    return speeds.get(entry.ref, entry.assumed_speed)


def _is_stronger(entry: IndexedModel, baseline: IndexedModel) -> bool:
    if entry.tier != baseline.tier:
        return entry.tier > baseline.tier
    if baseline.billing == "local":
        return entry.billing != "local" or entry.size > baseline.size > 0
    return entry.series == baseline.series and entry.version > baseline.version > (0, 0)


def _is_faster(entry: IndexedModel, baseline: IndexedModel, speeds: SpeedsByRef) -> bool:
    if entry.ref in speeds:
        return speeds[entry.ref] > _get_speed(baseline, speeds)
    return entry.assumed_speed > baseline.assumed_speed


def _is_likely_cheaper(entry: IndexedModel, baseline: IndexedModel) -> bool:
    """Without prices, assume that a lower tier on the same connection is cheaper."""
    is_unpriced = baseline.billing == "key" and None in (entry.rates, baseline.rates)
    return is_unpriced and entry.connection == baseline.connection and entry.tier < baseline.tier
