"""The state and cost of a running call. It is written on the event loop, and read from any thread."""

import time
from dataclasses import replace
from decimal import Decimal
from math import ceil

from branchbook.core.base_model import Json
from branchbook.core.call import CallOutcome, Receipt, Request
from branchbook.core.cost import Cost
from branchbook.core.cost_estimate import assume_output_lengths
from branchbook.core.failure import Failure
from branchbook.core.formatting import format_number, format_usd
from branchbook.core.reply import Reply, ReplyProgress, Status
from branchbook.core.usage import Usage
from branchbook.providers.backends.base import CallAttempt
from branchbook.providers.catalog.pricing import compute_call_cost
from branchbook.providers.history.token_estimation import (
    estimate_part_tokens,
    estimate_request_tokens,
    estimate_tokens_without_reasoning,
)
from branchbook.providers.protocols.registry import encode_request
from branchbook.runs.cost_bound import MAX_TOKENS_PER_ESTIMATED_TOKEN
from branchbook.runs.reservations import Reservation

_UNPRICED = Cost()


class ActiveCall:
    def __init__(self, reply: Reply) -> None:
        self.reply = reply
        # Status text, shown while no attempt is streaming.
        self.note = ""
        # The current attempt, or the last one.
        self.attempt: CallAttempt | None = None
        self._reservation: Reservation | None = None
        self._start_time = 0.0
        self._countdown: tuple[str, float] | None = None

    def begin_attempt(self, attempt: CallAttempt, reservation: Reservation | None = None) -> None:
        self.note, self._countdown, self._start_time = "", None, time.monotonic()
        self._reservation, self.attempt = reservation, attempt

    def show_waiting(self, note: str) -> None:
        self.note, self._countdown = note, None

    def start_countdown(self, message: str, seconds: float) -> None:
        self._countdown = message, time.monotonic() + seconds

    @property
    def version(self) -> int | None:
        """Changes whenever more output arrives. None until the request is sent."""
        return attempt.version if (attempt := self.attempt) else None

    def get_progress(self) -> tuple[Reply, ReplyProgress]:
        """Return the partial reply and its progress. This runs on every frame, so the reply is not priced."""
        if (attempt := self.attempt) is None:
            if countdown := self._countdown:
                return self.reply, ReplyProgress(f"{countdown[0]} in {max(1, ceil(countdown[1] - time.monotonic()))} s")
            return self.reply, ReplyProgress(self.note)
        outcome = attempt.get_outcome()
        notices = self.reply.notices + describe_cap(self.reply)
        reply = self.reply.copy_with(
            parts=outcome.parts, usage=outcome.usage, timing=outcome.timing, notices=notices, cost=_UNPRICED
        )
        return reply, ReplyProgress(
            "", (time.monotonic() - self._start_time) * 1000, estimate_part_tokens(outcome.parts)
        )

    def build_reply(self, status: Status | None = None, failure: Failure | None = None) -> Reply:
        """Return the priced reply. If `status` is None, the attempt's outcome determines it."""
        if (attempt := self.attempt) is None:
            return self.reply.release_reservation().copy_with(status=status or "failed", error=failure)
        outcome = attempt.get_outcome()
        if failure:
            outcome = replace(outcome, failure=failure)
        status = status or ("failed" if outcome.failure else "complete")
        return _apply_outcome(self.reply, attempt.request, outcome, status, self._reservation)

    def get_sent_request(self) -> Json | None:
        """Return the request without keys. Attachments, which are already stored, are replaced by their digests."""
        if self.attempt is None:
            return None
        request, encoded = self.attempt.request, self.attempt.encoded
        if request.media:
            encoded = encode_request(replace(request, media={key: f"<attachment {key}>" for key in request.media}))
        return {"path": encoded.path, "headers": encoded.headers, "body": encoded.body}


# Estimates are rough, so only a large shortfall on a long prompt is worth a warning.
_TRUNCATION_RATIO = 0.5
_LONG_PROMPT_TOKENS = 1500
# A server that silently truncates a prompt reports about as many input tokens as the window holds.
_FULL_WINDOW_RATIO = 0.98
# After these failures the provider may have continued generating output that was not received.
_DISCONNECT_KINDS = ("timeout", "network", "cut_short")
# Bounds the output that never arrives: hidden reasoning, and what is in transit when a stream is closed.
_MAX_TOKENS_PER_SECOND, _TRANSIT_SECONDS = 300, 1


def mark_as_sent(reply: Reply, request: Request) -> Reply:
    """Return `reply` as it is stored just before `request` is sent, in case the process is killed."""
    cost = compute_call_cost(request.model, _assume_usage(request, Usage()), Receipt(), reply.created)
    expected_usd = cost.usd if request.model.connection.billing == "key" else None
    if expected_usd is not None:
        cost = Cost(rates=cost.rates)
    return reply.copy_with(origin=request.model.origin, cost=cost, expected_usd=expected_usd, budget_cap=None)


def _apply_outcome(
    reply: Reply, request: Request, outcome: CallOutcome, status: Status, reservation: Reservation | None
) -> Reply:
    cost, expected_usd = _compute_cost(reply, request, outcome, status, reservation)
    reply = reply.copy_with(
        status=status,
        parts=outcome.parts,
        error=outcome.failure if status == "failed" else None,
        usage=outcome.usage,
        cost=cost,
        expected_usd=reply.expected_usd if status == "running" else expected_usd,
        timing=outcome.timing,
        receipt=outcome.receipt,
    )
    if reservation and _was_cut_by_reservation(reservation, outcome.receipt):
        reply = reply.copy_with(budget_cap=reservation.cap)
    return reply.copy_with(notices=(*reply.notices, *describe_cap(reply), *_build_notices(reply, request, outcome)))


def describe_cap(reply: Reply) -> tuple[str, ...]:
    """The notice about the output cap, if the reply ended at it or a limit lowered it."""
    if reply.is_cut_by_budget:
        return (
            f"Cut off at {format_number(reply.budget_cap)} tokens, the output cap that your spending limit set, "
            "so it is not graded. Retry it, with a higher limit or output cap if needed.",
        )
    if reply.budget_cap:
        return (f"Your spending limit lowered the output cap to {format_number(reply.budget_cap)} tokens.",)
    return ("Cut off at the output cap.",) if reply.receipt.capped else ()


def _was_cut_by_reservation(reservation: Reservation, receipt: Receipt) -> bool:
    native_cap = reservation.bound.native_cap
    # Gemini's continuations end early when the reservation does not cover another input.
    return receipt.capped and (not native_cap or reservation.cap < native_cap or receipt.stop_reason == "CONTINUATION")


def _compute_cost(
    reply: Reply, request: Request, outcome: CallOutcome, status: Status, reservation: Reservation | None
) -> tuple[Cost, Decimal | None]:
    """The cost, and the reply's `expected_usd` once it has ended."""
    model, receipt, failure = request.model, outcome.receipt, outcome.failure
    final_usage = outcome.usage if outcome.usage_is_final else None
    has_final_usage = final_usage is not None and None not in (final_usage.input_tokens, final_usage.output_tokens)
    if has_final_usage or receipt.reported_usd is not None or model.connection.billing != "key":
        cost = compute_call_cost(model, outcome.usage, receipt, reply.created)
        if cost.source != "unknown":
            # With final counts, the reservation is kept only to show that it was exceeded.
            return cost, reservation.usd if reservation and (cost.usd or 0) > reservation.usd else None
    # After a gateway timeout, the provider may still have processed and billed the request.
    elif (
        status != "running" and not outcome.accepted and not (failure and failure.kind == "timeout" and failure.status)
    ):
        return Cost(source="unbilled"), None
    is_disconnected = status == "failed" and failure is not None and failure.kind in _DISCONNECT_KINDS
    usage = _estimate_usage(request, outcome)
    if is_disconnected and not outcome.parts:
        usage = _assume_usage(request, usage)
    estimate = compute_call_cost(model, usage, receipt, reply.created)
    if estimate.usd is None:
        return estimate, None
    bound_usd = None
    if reservation:
        is_unbounded = is_disconnected or receipt.capped
        bound_usd = reservation.usd if is_unbounded else _compute_max_cost(reply, request, outcome, reservation)
    if has_final_usage or (status == "complete" and outcome.usage is None):
        return Cost(), max(estimate.usd, bound_usd or Decimal(0))
    usd, reason = estimate.usd, "The call ended before the provider's final token counts arrived."
    if final_usage:
        missing_count = "input" if final_usage.input_tokens is None else "output"
        reason = f"The provider reported no {missing_count} token count, so it was estimated from the text."
    if bound_usd and is_disconnected and bound_usd > usd:
        usd, reason = bound_usd, f"{reason} Under a spending limit, it counts as the most that it can have cost."
    elif bound_usd and bound_usd > usd:
        reason += f" It counts as {format_usd(bound_usd)} against spending limits."
    elif is_disconnected and not outcome.parts:
        reason += f" This assumes {format_number(usage.output_tokens)} output tokens."
    cost = estimate.copy_with(usd=usd, source="estimated", reason=f"{reason} {estimate.reason}".strip())
    if reservation and final_usage and usd > reservation.usd:
        return cost, reservation.usd
    return cost, bound_usd and max(bound_usd, usd)


def _compute_max_cost(reply: Reply, request: Request, outcome: CallOutcome, reservation: Reservation) -> Decimal:
    """Return an upper bound on the cost, assuming that the provider stopped generating when the stream ended."""
    usage = outcome.usage or Usage()
    unobserved_seconds = _TRANSIT_SECONDS + ((outcome.timing.total_ms or 0) / 1000 if request.model.reasoning else 0)
    max_output_tokens = estimate_part_tokens(outcome.parts) * MAX_TOKENS_PER_ESTIMATED_TOKEN + ceil(
        unobserved_seconds * _MAX_TOKENS_PER_SECOND
    )
    usage = usage.copy_with(
        input_tokens=usage.input_tokens or reservation.bound.input_tokens,
        output_tokens=max(usage.output_tokens or 0, max_output_tokens),
    )
    return min(
        reservation.usd, compute_call_cost(request.model, usage, outcome.receipt, reply.created).usd or reservation.usd
    )


def _assume_usage(request: Request, usage: Usage) -> Usage:
    """`usage`, with the output of a typical reply, for a call of which no output was seen."""
    output_tokens = assume_output_lengths(request.model).p50
    return usage.copy_with(
        input_tokens=usage.input_tokens or estimate_request_tokens(request),
        output_tokens=max(usage.output_tokens or 0, min(output_tokens, request.settings.max_tokens or output_tokens)),
    )


def _estimate_usage(request: Request, outcome: CallOutcome) -> Usage:
    """Return the reported token counts, with missing ones estimated from the text sent and received."""
    usage, reached_cap = outcome.usage or Usage(), request.settings.max_tokens if outcome.receipt.capped else None
    return usage.copy_with(
        input_tokens=usage.input_tokens or estimate_request_tokens(request),
        output_tokens=max(usage.output_tokens or 0, reached_cap or estimate_part_tokens(outcome.parts)),
    )


def _build_notices(reply: Reply, request: Request, outcome: CallOutcome) -> tuple[str, ...]:
    notices = []
    if reply.status != "running" and reply.exceeds_reservation:
        notices.append(
            "The provider billed more than was reserved, as when it ignores the output cap or adds fees. For the rest "
            "of the month, each call to this model also reserves this call's cost."
        )
    reported_tokens = outcome.usage.input_tokens if outcome.usage and outcome.usage_is_final else None
    if reported_tokens and not request.media:
        estimated_tokens = estimate_request_tokens(request, estimate_tokens_without_reasoning)
        if _FULL_WINDOW_RATIO * request.model.context_window <= reported_tokens <= request.model.context_window:
            notices.append(f"Possibly truncated: {format_number(reported_tokens)} input tokens fill the whole window.")
        elif estimated_tokens > _LONG_PROMPT_TOKENS and reported_tokens < estimated_tokens * _TRUNCATION_RATIO:
            notices.append(
                f"Possibly truncated: the server counted {format_number(reported_tokens)} input tokens "
                f"of about {format_number(estimated_tokens)} sent."
            )
    return tuple(notices)
