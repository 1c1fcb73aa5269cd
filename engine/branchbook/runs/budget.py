"""Cost estimates, and the remaining budget under each spending limit."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal

from branchbook.core.call import Receipt, Request
from branchbook.core.cost_estimate import MIN_SAMPLE_SIZE, OutputTokenStats, Quote, assume_output_lengths
from branchbook.core.errors import InputError
from branchbook.core.failure import Failure
from branchbook.core.ids import get_utc_now
from branchbook.core.model import Model
from branchbook.core.notebook import Notebook
from branchbook.core.reply import Reply
from branchbook.core.settings import Settings
from branchbook.core.tree import Tree
from branchbook.core.usage import Usage
from branchbook.providers.catalog.pricing import compute_call_cost, get_rates
from branchbook.providers.connections.service import ConnectionService
from branchbook.providers.protocols.encoded_request import EncodedRequest
from branchbook.providers.protocols.registry import get_protocol_spec
from branchbook.runs.cost_bound import compute_call_bound, compute_request_bound
from branchbook.runs.reservations import RemainingBudget, ReservationRequest, build_limit_failure, check_unpriced
from branchbook.store.ledger import get_month_start
from branchbook.store.store import Store

# Input is estimated from bytes, and tokenisers differ.
_INPUT_FACTORS = (0.8, 1.0, 1.25)
# A batch changes the ledger with every call, and a reservation does not need the very latest statistics.
_STATS_MAX_AGE_SECONDS = 1


class BudgetService:
    def __init__(self, store: Store, connections: ConnectionService) -> None:
        self._store = store
        self._connections = connections
        # By model ref. Resolving a model may use the network, so it is never done while the store is locked.
        self._output_rates: dict[str, Decimal | None] = {}

    def estimate_cost(
        self,
        model: Model,
        input_tokens: int,
        cap: int | None = None,
        stats_by_model: Mapping[str, OutputTokenStats] | None = None,
        pending_reply_count: int = 0,
        cache: str | None = None,
    ) -> Quote:
        """Estimate one call to `model`. Pass `stats_by_model` when estimating many, to query it once.

        Only representative statistics narrow the range. `pending_reply_count` is the number of the model's future
        replies that will be in the history. `cap` and `cache` are the lane's output cap and cache setting.
        """
        if (billing := model.connection.billing) != "key":
            return Quote(Decimal(0), Decimal(0), Decimal(0), "plan" if billing == "plan" else "free")
        recorded_stats = (
            self._store.ledger.query_output_token_stats() if stats_by_model is None else stats_by_model
        ).get(model.ref)
        stats = (
            recorded_stats
            if recorded_stats and recorded_stats.is_representative
            else assume_output_lengths(model).widen(recorded_stats)
        )
        max_tokens = cap or model.max_output or stats.p90
        lengths = [min(length, max_tokens) for length in (stats.p10, stats.p50, stats.p90)]
        free_tokens = max(0, model.context_window - input_tokens)
        usages = [
            Usage(
                input_tokens=round(input_tokens * factor) + min(pending_reply_count * length, free_tokens),
                output_tokens=length,
            )
            for factor, length in zip(_INPUT_FACTORS, lengths, strict=True)
        ]
        low, median, high = (compute_call_cost(model, usage, Receipt(), get_utc_now()).usd for usage in usages)
        if high is None:
            return Quote(None, None, None, "unknown")
        if cache_usage := _build_cache_write_usage(model, usages[-1], cache):
            high = max(high, compute_call_cost(model, cache_usage, Receipt(), get_utc_now()).usd or high)
        quote = Quote(low, median, high, "past replies" if stats.is_representative else "assumed length")
        settings = Settings().copy_with(max_tokens=cap, cache=cache)
        if self.is_limited(model) and (bound := compute_call_bound(model, settings, input_tokens, get_utc_now())):
            return replace(quote, min_reservation=bound.compute_usd(bound.min_cap))
        return quote

    def query_output_stats(
        self, model: Model, system: str, prompts: Mapping[str, Settings]
    ) -> dict[str, OutputTokenStats]:
        """Statistics for estimating `prompts`, which maps each text to its settings, under the system prompt `system`.

        They are representative if `model` has answered enough of the same prompts, with the same settings.
        """
        stats = self._store.ledger.query_output_token_stats().get(model.ref)
        if stats is None or model.connection.billing != "key":
            return {}
        # The page quotes a prompt that has not been typed yet.
        by_prompt = self._store.ledger.query_output_lengths(model.ref, system, prompts) if any(prompts) else []
        if not (lengths := [length for lengths in by_prompt for length in lengths]):
            return {model.ref: stats}
        matched = OutputTokenStats.from_lengths(lengths)
        if len(lengths) >= MIN_SAMPLE_SIZE and len(by_prompt) >= min(MIN_SAMPLE_SIZE, len(prompts)):
            return {model.ref: matched}
        return {model.ref: stats.widen(matched)}

    def is_limited(self, model: Model) -> bool:
        limits = self._connections.config.limits
        return model.connection.billing == "key" and (limits.notebook_usd, limits.monthly_usd) != (None, None)

    def get_remaining_budget(self, notebook_id: str) -> RemainingBudget | None:
        """The remaining budget of `notebook_id` under the tighter limit. None when no limit is set."""
        return min(self.list_remaining_budgets(notebook_id), key=lambda budget: budget.usd, default=None)

    def list_remaining_budgets(self, notebook_id: str) -> list[RemainingBudget]:
        """The remaining budget of `notebook_id` under each limit that is set."""
        limits = self._connections.config.limits
        if limits.notebook_usd is None and limits.monthly_usd is None:
            return []
        with self._store.read_transaction():
            self._store.mark_orphaned_calls()
            spent = self._store.ledger.query_committed_spend(notebook_id, get_month_start())
            running = self._store.ledger.list_running()
        paid_models = {ref for ref in {call.model for call in running} if self._is_paid(ref)}
        in_notebook = [call for call in running if call.notebook == notebook_id]
        return [
            RemainingBudget(
                limit - spent_usd,
                limit,
                name,
                sum((call.counted_usd for call in calls), Decimal(0)),
                {
                    call.id: self._output_rates.get(call.model)
                    for call in calls
                    if call.model in paid_models and not call.counted_usd
                },
                tuple(self._output_rates.get(call.model) for call in calls if call.counted_usd),
            )
            for name, limit, spent_usd, calls in (
                ("notebook", limits.notebook_usd, spent.notebook_usd, in_notebook),
                ("monthly", limits.monthly_usd, spent.month_usd, running),
            )
            if limit is not None
        ]

    def build_demand(
        self, tree: Tree, reply: Reply, request: Request, encoded: EncodedRequest
    ) -> ReservationRequest | None:
        """None if the model has no known price."""
        model, ledger = request.model, self._store.ledger
        if (bound := compute_request_bound(request, encoded, reply.created)) is None:
            return None
        for ref in {call.model for call in tree.get_calls(reply.cell) if call.status == "running"} - {
            *self._output_rates
        }:
            with suppress(InputError):
                self.get_output_rate(self._connections.get_recorded_model(ref))
        replaced = tree.replies.get(reply.replaces or "")
        return ReservationRequest(
            reply.id,
            replace(bound, fixed_usd=bound.fixed_usd + ledger.spend_record.get_overrun_usd(model.ref)),
            self.get_output_rate(model),
            ledger.query_output_token_stats(_STATS_MAX_AGE_SECONDS).get(model.ref),
            leaves_headroom=request.settings.max_tokens is None and not (replaced and replaced.is_cut_by_budget),
        )

    def get_output_rate(self, model: Model) -> Decimal | None:
        rates = get_rates(model)
        rate = self._output_rates[model.ref] = rates.output if rates else None
        return rate

    def find_over_budget_models(
        self, notebook_id: str, get_quote: Callable[[Model], Quote], candidates: Sequence[Model] = ()
    ) -> set[str]:
        """The models whose next reply a limit would refuse."""
        if (budget := self.get_remaining_budget(notebook_id)) is None:
            return set()
        paid = [model for model in candidates or self._connections.models() if model.connection.billing == "key"]
        return {model.ref for model in paid if _is_unaffordable(get_quote(model), budget)}

    def _is_paid(self, ref: str) -> bool:
        with suppress(InputError):
            return self._connections.get_resolved(ref.partition("/")[0]).connection.billing == "key"
        return False


def check_budget(notebook: Notebook, model: Model, quote: Quote, budget: RemainingBudget | None) -> Failure | None:
    """Why the call would be refused, even with the lowest cap and no other call in flight."""
    if budget is None or model.connection.billing != "key":
        return None
    if quote.high is None:
        return check_unpriced(model, budget, is_allowed=model.ref in notebook.unpriced_allowed)
    return build_limit_failure(quote.min_reservation, budget) if _is_unaffordable(quote, budget) else None


def _is_unaffordable(quote: Quote, budget: RemainingBudget) -> bool:
    return budget.usd <= 0 if quote.high is None else quote.min_reservation > max(budget.usd, Decimal(0))


def _build_cache_write_usage(model: Model, usage: Usage, cache: str | None) -> Usage | None:
    """`usage` with all of its input written to the cache. None if `model` would not charge for a write."""
    protocol, control = get_protocol_spec(model.connection.protocol), model.quirks.cache
    if control == "options":
        # These models write to the cache by default, and Chat Completions has only the short TTL.
        is_written, is_long = cache != "off", cache == "long" and protocol.has_long_cache
    else:
        is_written = cache in ("short", "long") and (protocol.has_cache_control or control == "cache_control")
        is_long = cache == "long"
    tokens = usage.input_tokens
    return (
        usage.copy_with(cache_write_tokens=tokens, cache_write_long_tokens=tokens if is_long else 0)
        if is_written
        else None
    )
