"""Allocating the remaining budget among the calls that are about to be sent."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Self

from branchbook.core.call import Request
from branchbook.core.cost_estimate import MIN_SAMPLE_SIZE, OutputTokenStats
from branchbook.core.failure import Failure
from branchbook.core.formatting import format_usd
from branchbook.core.model import Model
from branchbook.runs.cost_bound import CostBound

# Headroom for later calls is taken only from the budget that exceeds this cap.
_HEADROOM_THRESHOLD_CAP = 4_096
# A call waits for calls in flight rather than take a cap below this, or below twice its model's long replies.
_PREFERRED_CAP, _MIN_PREFERRED_CAP = 1_024, 512


@dataclass(frozen=True)
class RemainingBudget:
    """The remaining budget under one limit."""

    # The limit, less the cost of the calls that have ended.
    usd: Decimal
    limit: Decimal
    name: str
    # The part of `usd` that calls in flight have reserved.
    reserved_usd: Decimal = Decimal(0)
    # The output rate of each paid call that has no reservation yet, by reply id. None if the rate is not known here.
    pending_rates: Mapping[str, Decimal | None] = field(default_factory=dict)
    # The same for the calls in flight.
    active_rates: tuple[Decimal | None, ...] = ()

    def subtract(self, reply_id: str, usd: Decimal) -> Self:
        """A copy in which `reply_id` has reserved `usd`."""
        pending_rates = {other: rate for other, rate in self.pending_rates.items() if other != reply_id}
        active_rates = (*self.active_rates, self.pending_rates.get(reply_id))
        reserved_usd = self.reserved_usd + usd
        return replace(self, reserved_usd=reserved_usd, pending_rates=pending_rates, active_rates=active_rates)


@dataclass(frozen=True)
class Reservation:
    bound: CostBound
    cap: int

    @property
    def usd(self) -> Decimal:
        return self.bound.compute_usd(self.cap)

    @property
    def is_lowered(self) -> bool:
        return self.cap < self.bound.max_cap

    def apply_to(self, request: Request) -> Request:
        # The encoder clamps a lane's cap to the model's maximum, and reports that.
        cap = self.cap if self.is_lowered else request.settings.max_tokens or self.cap
        return replace(request, settings=request.settings.copy_with(max_tokens=cap), is_cap_reserved=True)


@dataclass(frozen=True)
class BudgetWait:
    """The budget that the call needs is reserved by calls in flight."""

    limit_name: str


@dataclass(frozen=True)
class ReservationRequest:
    """One call's request for a reservation."""

    reply_id: str
    bound: CostBound
    # The model's listed output rate, which weights its share so that concurrent calls get equal caps.
    output_rate: Decimal | None
    output_stats: OutputTokenStats | None
    # False if the user chose the cap, or is retrying a reply that the budget cut off.
    leaves_headroom: bool

    @property
    def preferred_cap(self) -> int:
        cap = _PREFERRED_CAP
        if self.output_stats:
            cap = max(
                2 * self.output_stats.p90,
                _MIN_PREFERRED_CAP if self.output_stats.reply_count >= MIN_SAMPLE_SIZE else cap,
            )
        return min(self.bound.max_cap, max(cap, self.bound.min_cap, self.bound.thinking_cap))


def allocate_budget(
    demand: ReservationRequest, budgets: Sequence[RemainingBudget]
) -> Reservation | BudgetWait | Failure:
    """A reservation that fits under every limit. The result is a failure only if waiting could not help."""
    bound = demand.bound
    tightest = min(budgets, key=lambda budget: budget.usd)
    if bound.compute_usd(bound.min_cap) > max(tightest.usd, Decimal(0)):
        return build_limit_failure(bound.compute_usd(bound.min_cap), tightest)
    caps = []
    for budget in budgets:
        free_usd = max(budget.usd - budget.reserved_usd, Decimal(0))
        affordable_cap = bound.compute_cap(free_usd)
        if affordable_cap < demand.preferred_cap and budget.reserved_usd:
            return BudgetWait(budget.name)
        caps.append(min(affordable_cap, max(_compute_share(demand, budget, free_usd), demand.preferred_cap)))
    return Reservation(bound, min(caps))


def build_limit_failure(min_usd: Decimal | None, budget: RemainingBudget) -> Failure:
    cause = f"Even a short reply could cost {format_usd(min_usd)}, and" if min_usd else "Nothing more can be spent:"
    return Failure(
        kind="limit",
        message=f"Not sent. {cause} {format_usd(max(budget.usd, Decimal(0)))} is left of the {budget.name} limit of "
        f"{format_usd(budget.limit)}. Raise the limit, shorten the input, or use a cheaper model.",
        hint="spending_limit",
    )


def check_unpriced(model: Model, budget: RemainingBudget, *, is_allowed: bool) -> Failure | None:
    """Why a paid model with no known price may not be called under `budget`."""
    if budget.usd <= 0:
        return build_limit_failure(None, budget)
    if is_allowed:
        return None
    return Failure(
        kind="limit",
        message=f"Not sent. {model.ref} has no known price, so it cannot be held to your limit. Give it a price, "
        "or allow its use without one.",
        hint="allow_unpriced",
    )


def _compute_share(demand: ReservationRequest, budget: RemainingBudget, free_usd: Decimal) -> int:
    """The cap that an equal division of `free_usd` among the pending calls gives."""

    def count_shares(rates: Iterable[Decimal | None]) -> Decimal:
        request_rate = demand.output_rate
        return sum(
            (rate / request_rate if request_rate and rate is not None else Decimal(1) for rate in rates), Decimal(0)
        )

    compute_cap = demand.bound.compute_cap
    share_count = 1 + count_shares(rate for other, rate in budget.pending_rates.items() if other != demand.reply_id)
    # The second term keeps a batch at its concurrency as the budget shrinks: a new call does not take all that is free.
    usd = min(free_usd / share_count, budget.usd / (share_count + count_shares(budget.active_rates)))
    if not demand.leaves_headroom:
        return compute_cap(usd)
    return min(compute_cap(usd), max(_HEADROOM_THRESHOLD_CAP, compute_cap(free_usd / (share_count + 1))))
