"""Each model's monthly cost at a given volume. Nothing here is stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal

from branchbook.core.errors import InputError
from branchbook.core.formatting import format_count, format_usd
from branchbook.core.hints import HintedText
from branchbook.core.ids import get_utc_now
from branchbook.core.model import Model
from branchbook.core.statistics.estimates import format_percent
from branchbook.core.statistics.intervals import MIN_CLUSTERS_FOR_MEAN
from branchbook.costs.projection_model import CostRange, Volume, Workload
from branchbook.providers.catalog.pricing import get_rates_at
from branchbook.providers.connections.service import ConnectionService
from branchbook.store.call_filter import CallFilter
from branchbook.store.store import Store

type Basis = Literal["measured", "other models", "imported history"]
MAX_VOLUME = 10**12


@dataclass(frozen=True)
class MonthlyProjection:
    model: str
    # The three amounts are None when the price is unknown, and zero on a plan or for a local model.
    monthly_usd: float | None
    low_usd: float | None
    high_usd: float | None
    cost_source: Literal["computed", "plan", "free", "unknown"]
    # The source of the token counts. The result is an estimate unless they are the model's own.
    basis: Basis
    estimate: bool
    sampled_requests: int
    sampled_conversations: int
    mean_input_tokens: float
    mean_output_tokens: float
    cache_hit_rate: float
    note: str

    @property
    def amount_text(self) -> str:
        if self.monthly_usd is None or self.cost_source != "computed":
            return {"plan": "in plan", "free": "free"}.get(self.cost_source, "unknown")
        return ("≈ " if self.estimate else "") + format_usd(self.monthly_usd)

    @property
    def range_text(self) -> str:
        return f"{format_usd(self.low_usd or 0)} to {format_usd(self.high_usd)}" if self.high_usd else ""

    @property
    def basis_text(self) -> str:
        size = self.sampled_requests
        if not self.estimate:
            return f"Measured on {format_count(size, 'reply', 'replies')}"
        source = "imported " if self.basis == "imported history" else "other models' "
        return f"Estimate from {format_count(size, source + 'reply', source + 'replies')}"


def build_volume(requests: float | None, conversations: float | None, cache_hit_rate: float | None) -> Volume:
    count = conversations if requests is None else requests
    if count is None or None not in (requests, conversations):
        raise InputError("Give either requests or conversations a month.")
    if not 1 <= count <= MAX_VOLUME:
        raise InputError(f"The volume must be between 1 and {MAX_VOLUME:,} a month, got {count!r}.")
    if cache_hit_rate is not None and not 0 <= cache_hit_rate <= 1:
        raise InputError(f"The cache-hit rate must be between 0 and 1, which is 100%, got {cache_hit_rate!r}.")
    return Volume(count, "conversations" if requests is None else "requests", cache_hit_rate)


def project_costs(
    store: Store,
    connections: ConnectionService,
    call_filter: CallFilter,
    volume: Volume,
    add: Sequence[str],
    history: bool,
) -> list[MonthlyProjection]:
    """Project each model's cost at `volume`: the cheapest first, and unpriced models last."""
    added = {model.ref: model for model in map(connections.get_model, add)}
    samples = store.costs.query_measured_usage(call_filter)
    model_refs = list(dict.fromkeys([*samples, *added]))
    if call_filter.models or call_filter.connections:
        # A model in `add` uses its own token counts, even if the filter excludes it.
        unfiltered = CallFilter(call_filter.since, call_filter.until, list(added), (), call_filter.notebooks)
        samples = (store.costs.query_measured_usage(unfiltered) if added else {}) | samples
    basis: Basis = "imported history" if history or not samples else "other models"
    if basis == "imported history":
        proxy_samples = store.costs.query_imported_usage(call_filter)
    else:
        proxy_samples = [
            usage._replace(conversation=f"{name} {usage[0]}") for name in samples for usage in samples[name]
        ]
    if history and not proxy_samples:
        raise InputError("No imported conversation matches. Import your history, or widen the period.")
    if not proxy_samples:
        raise InputError("There are no token counts to project from. Ask a model, import history, or widen the period.")
    if not model_refs:
        raise InputError("None of your own replies matches. Add a model, to see what your history would cost on it.")
    get_proxy_workload = cache(partial(Workload, proxy_samples))
    prompts = {name: {usage.cluster for usage in sample} for name, sample in samples.items()}
    projections = []
    for name in model_refs:
        is_measured = name in samples and not history
        workload = Workload(samples[name]) if is_measured else get_proxy_workload()
        model = added.get(name) or _find_model(connections, name)
        projection = _build_projection(name, model, workload, volume, "measured" if is_measured else basis)
        if is_measured and (reference := _find_incomparable_model(name, prompts)):
            note = f"Mostly measured on other prompts than {reference}, so the two totals are not comparable."
            projection = replace(projection, note=f"{projection.note} {note}".lstrip())
        projections.append(projection)
    return sorted(projections, key=lambda item: (item.monthly_usd is None, item.monthly_usd, item.model))


def _find_incomparable_model(name: str, prompts: Mapping[str, set[str]]) -> str | None:
    """The model with the most distinct prompts, if `name` shares under half of the prompts that the two have."""
    reference = max(sorted(prompts), key=lambda other: len(prompts[other]))
    model_prompts, reference_prompts = prompts[name], prompts[reference]
    return reference if len(model_prompts & reference_prompts) < len(model_prompts | reference_prompts) / 2 else None


def _find_model(connections: ConnectionService, name: str) -> Model | None:
    try:
        return connections.get_recorded_model(name)
    except InputError:
        return None


def _build_projection(
    name: str, model: Model | None, workload: Workload, volume: Volume, basis: Basis
) -> MonthlyProjection:
    source: Literal["computed", "plan", "free", "unknown"] = "unknown"
    amounts, notes = None, []
    if model is None:
        notes.append("Its connection is gone.")
    elif model.connection.billing == "local":
        amounts, source = CostRange(0, 0, 0), "free"
    elif model.connection.billing == "plan":
        amounts, source = CostRange(0, 0, 0), "plan"
        notes.append("A plan's own limits may not allow this volume.")
    elif (get_rates := partial(get_rates_at, model, timestamp=get_utc_now()))(0) is None:
        notes.append("Set its price.")
    else:
        source = "computed"
        if basis == "measured":
            amounts = workload.project_monthly_cost(get_rates, volume)
        else:
            amounts = workload.project_for_other_model(get_rates, volume, is_reasoning=model.reasoning)
        if workload.cluster_count < MIN_CLUSTERS_FOR_MEAN:
            noun = "conversation" if workload.cluster_count == workload.conversation_count else "distinct prompt"
            notes.append(f"Rough: only {format_count(workload.cluster_count, noun)} to go on.")
    if model and basis != "measured" and (fraction := workload.get_overflow_fraction(model.context_window)):
        notes.append(f"{format_percent(fraction)} of the requests would not fit its window.")
    return MonthlyProjection(
        name,
        amounts.expected if amounts else None,
        amounts.low if amounts else None,
        amounts.high if amounts else None,
        source,
        basis,
        basis != "measured",
        workload.request_count,
        workload.conversation_count,
        workload.mean_input,
        workload.mean_output,
        workload.cache_hit_rate if volume.cache_hit_rate is None else volume.cache_hit_rate,
        HintedText(" ".join(notes), "model_settings" if model and source == "unknown" else None),
    )
