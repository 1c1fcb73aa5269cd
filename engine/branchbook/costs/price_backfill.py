"""Backfilling the cost of unpriced calls once their model has a price."""

from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from itertools import batched

from branchbook.core.errors import InputError
from branchbook.core.formatting import format_count, format_usd
from branchbook.core.hints import HintedText
from branchbook.core.model import Model
from branchbook.core.reply import Reply
from branchbook.core.system.jobs import Job
from branchbook.providers.catalog.pricing import compute_call_cost, get_rates
from branchbook.providers.connections.service import ConnectionService
from branchbook.providers.history.token_estimation import estimate_part_tokens
from branchbook.store.call_filter import CallFilter
from branchbook.store.store import Store

# Each batch is one short transaction. The pause between batches lets a send take the write lock.
_BATCH_SIZE, _PAUSE_SECONDS = 500, 0.005
_NO_PRICE = HintedText("It has no known price. Set one.", "model_settings")


@dataclass
class BackfillResult:
    priced: int = 0
    cost_usd: Decimal = Decimal(0)
    # By model: how many calls still have no cost, and why.
    left: dict[str, tuple[int, str]] = field(default_factory=dict)

    def __str__(self) -> str:
        remaining_count = sum(count for count, _ in self.left.values())
        if not self.priced:
            return (
                f"Nothing was priced. Still unknown: {remaining_count:,}."
                if remaining_count
                else "No reply lacks a price."
            )
        summary = f"Priced {format_count(self.priced, 'reply', 'replies')} at {format_usd(self.cost_usd)} in all."
        return f"{summary} Still unknown: {remaining_count:,}." if remaining_count else summary


def price_unpriced(
    store: Store, connections: ConnectionService, call_filter: CallFilter, job: Job[BackfillResult]
) -> BackfillResult:
    result, unpriced_ids = BackfillResult(), store.costs.list_unpriced_ids(call_filter)
    job.total = sum(map(len, unpriced_ids.values()))
    for name, ids in unpriced_ids.items():
        remaining_count, model = len(ids), _get_priceable_model(connections, name)
        if isinstance(model, str):
            result.left[name] = remaining_count, model
            job.done += remaining_count
            continue
        for batch in batched(ids, _BATCH_SIZE, strict=False):
            if job.cancelled.wait(_PAUSE_SECONDS):
                break
            changed = store.price_calls(batch, partial(_price_reply, model))
            result.priced += len(changed)
            result.cost_usd += sum(reply.cost.usd or 0 for reply in changed)
            remaining_count -= len(changed)
            job.done += len(batch)
        if remaining_count:
            reason = "The provider gave no token counts." if get_rates(model) else _NO_PRICE
            result.left[name] = remaining_count, "Pricing was cancelled." if job.cancelled.is_set() else reason
    return result


def _get_priceable_model(connections: ConnectionService, name: str) -> Model | str:
    """The model called `name`, or the reason that its calls cannot be priced."""
    try:
        model = connections.get_recorded_model(name)
    except InputError:
        return HintedText("Its connection is gone. Add it again.", "connections")
    if model.connection.billing == "plan":
        return "Its connection is on a plan now, but these calls were not."
    return model


def _price_reply(model: Model, reply: Reply) -> Reply | None:
    usage, is_incomplete = reply.usage, reply.status != "complete"
    if usage and is_incomplete:
        # The final token counts never arrived, so the output is estimated from the received text.
        output_tokens = max(usage.output_tokens or 0, estimate_part_tokens(reply.parts))
        usage = usage.copy_with(output_tokens=output_tokens) if usage.input_tokens else None
    cost = compute_call_cost(model, usage, reply.receipt, reply.created)
    if cost.usd is None:
        return None
    if is_incomplete and cost.source == "computed":
        cost = cost.copy_with(source="estimated", reason="The call ended before the provider's final token counts.")
    return reply.copy_with(cost=cost)
