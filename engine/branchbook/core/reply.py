"""A model call as the ledger records it, and the reply that places it in a notebook."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from hashlib import sha256
from typing import Literal, Self

from pydantic import Field

from branchbook.core.base_model import FrozenModel
from branchbook.core.call import Receipt, Timing
from branchbook.core.cost import Cost, CostSource, CostTotal
from branchbook.core.failure import Failure
from branchbook.core.ids import generate_id, get_utc_now
from branchbook.core.messages import (
    AssistantMessage,
    AssistantPart,
    Citation,
    Origin,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from branchbook.core.notebook import Lane
from branchbook.core.settings import Settings
from branchbook.core.usage import Usage, sum_usages

Status = Literal["running", "complete", "failed", "stopped", "interrupted"]
# Only answers are part of the conversation. The others are calls made on its behalf.
Purpose = Literal["answer", "retry", "summary", "description", "judge"]

SWITCH_TOOL = "switch_model"

# Over a shorter interval the stream has arrived in one chunk, and a rate would measure only the network.
_MIN_RATE_INTERVAL_MS = 20


class Attempt(FrozenModel):
    """An attempt that failed before any output arrived, and was retried."""

    error: Failure
    waited_s: float


class Call(FrozenModel):
    """The ledger's record of one model call: its model, outcome, tokens, cost and timing."""

    id: str = Field(default_factory=generate_id)
    notebook: str
    purpose: Purpose = "answer"
    created: datetime = Field(default_factory=get_utc_now)
    model: str
    origin: Origin | None = None
    status: Status = "running"
    error: Failure | None = None
    usage: Usage | None = None
    cost: Cost = Field(default_factory=Cost)
    # The amount that limits count while it runs, or if its cost is not final. Under a limit, it is an upper bound.
    expected_usd: Decimal | None = None
    # The output cap that was sent, if a spending limit made it lower than the lane's or the model's own.
    budget_cap: int | None = None
    # Its cost is shown, but is not this user's spending.
    imported: bool = False
    timing: Timing = Field(default_factory=Timing)
    receipt: Receipt = Field(default_factory=Receipt)

    @property
    def is_cut_by_budget(self) -> bool:
        """Whether it ended at `budget_cap`. Such a reply says nothing about the model's quality, and is not graded."""
        return self.budget_cap is not None and self.receipt.capped

    @property
    def was_sent(self) -> bool:
        """False if it ended before any request left, as when a limit refused it. It is then not counted as a call.

        A failed attempt to connect is a call. `store.call_filter.WAS_SENT` is the same condition in SQL.
        """
        is_network_error = self.error is not None and self.error.kind == "network"
        return self.cost.source != "unbilled" or self.timing.total_ms is not None or is_network_error

    @property
    def is_local_failure(self) -> bool:
        """Whether it is a "bad_request" that no provider returned, as when the model could not be loaded."""
        error = self.error
        return error is not None and error.kind == "bad_request" and self.origin is None and error.status is None

    @property
    def is_request_error(self) -> bool:
        """Whether the request caused the failure, so that the same request would fail again."""
        error = self.error
        return error is not None and error.kind in ("overflow", "refused", "bad_request") and not self.is_local_failure

    @property
    def is_foreign(self) -> bool:
        """Whether another program made it. Its model's name is then only a label, which no connection can have."""
        return self.imported and " " in self.model.partition("/")[0]

    @property
    def counted_usd(self) -> Decimal:
        """The amount that it counts against spending limits."""
        if self.imported or self.cost.source == "unbilled":
            return Decimal(0)
        usd, expected = self.cost.usd, self.expected_usd or Decimal(0)
        is_final = self.status != "running" and self.cost.source != "estimated"
        return expected if usd is None else usd if is_final else max(usd, expected)

    @property
    def exceeds_reservation(self) -> bool:
        """Whether the provider billed more than was reserved, as by ignoring the output cap."""
        return self.expected_usd is not None and self.counted_usd > self.expected_usd

    def release_reservation(self) -> Self:
        """A copy with no cost and no reservation, for while no request is in flight."""
        return self.copy_with(cost=Cost(source="unbilled"), expected_usd=None, budget_cap=None)

    def mark_interrupted(self) -> Self:
        """The record of a running reply whose process has ended."""
        cost = self.cost
        if self.origin is None and self.expected_usd is None:
            cost = Cost(source="unbilled")
        elif cost.source in ("estimated", "unknown") and self.counted_usd:
            reason = "The program ended before the provider's counts arrived, so this includes assumed output."
            cost = cost.copy_with(usd=self.counted_usd, source="estimated", reason=reason)
        return self.copy_with(status="interrupted", cost=cost, expected_usd=None)

    @property
    def tokens_per_second(self) -> float | None:
        """Output throughput, excluding the time to the first token."""
        usage, timing = self.usage, self.timing
        if usage is None or timing.last_token_ms is None:
            return None
        # Reasoning that is hidden or summarised was written during the wait, so it cannot be counted.
        if usage.reasoning_tokens:
            tokens, start = usage.answer_tokens, timing.first_answer_ms
        else:
            tokens, start = usage.output_tokens, timing.ttft_ms
        if not tokens or tokens < 2 or start is None or timing.last_token_ms - start < _MIN_RATE_INTERVAL_MS:
            return None
        return (tokens - 1) * 1000 / (timing.last_token_ms - start)


class Reply(Call):
    """A model call at a position in a notebook, with its settings and its output."""

    cell: str
    lane: str
    # The reply that this one continues. Its history is that chain, so a branch copies nothing.
    follows: str | None = None
    # The attempt that this retry or fallback replaces.
    replaces: str | None = None
    # For a call that is not an answer: the id of the last reply summarised, or the digest of an image.
    subject: str | None = None
    # Its index among the notebook's replies, in the order that they were started.
    serial: int = 0

    settings: Settings = Field(default_factory=Settings)
    # The results of the tool calls of the reply that it follows.
    tool_results: tuple[ToolResult, ...] = ()
    # The ids of those tool calls that are approved to run.
    approved: tuple[str, ...] = ()
    adaptations: tuple[str, ...] = ()
    # Notices for the card, such as that it is a fallback, and the reason that a rule chose this model.
    notices: tuple[str, ...] = ()
    why: str = ""
    # Added to the system text, to tell a model that it has just been switched to.
    briefing: str = ""
    # The outcome of its call of the switch tool. Later models receive this text instead of the call.
    switched: str | None = None
    parts: tuple[AssistantPart, ...] = ()
    attempts: tuple[Attempt, ...] = ()

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def reasoning(self) -> str:
        return "\n\n".join(part.text for part in self.parts if isinstance(part, Reasoning) and part.text)

    @property
    def citations(self) -> list[Citation]:
        return [citation for part in self.parts if isinstance(part, Text) for citation in part.citations]

    @property
    def is_blank(self) -> bool:
        """Whether it completed with no answer: only reasoning or whitespace."""
        has_answer = self.text.strip() or any(part.type in ("tool_call", "unknown") for part in self.parts)
        return self.status == "complete" and not has_answer

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def pending_calls(self) -> list[ToolCall]:
        """The calls that wait for a result, if nothing follows this reply."""
        calls = self.tool_calls if self.status == "complete" else []
        return [call for call in calls if self.switched is None or call.name != SWITCH_TOOL]

    @property
    def message(self) -> AssistantMessage:
        if self.switched is None:
            return AssistantMessage(parts=self.parts, origin=self.origin)
        text = "\n\n".join(filter(None, (self.text, f"[{self.switched}]")))
        return AssistantMessage(parts=(Text(text=text), *self.pending_calls))

    def build_next_attempt(self, model: str) -> Reply:
        """A new attempt at the same request, sent to `model`."""
        copied_fields = ("notebook", "cell", "lane", "follows", "settings", "tool_results", "approved", "briefing")
        return Reply(model=model, replaces=self.id, **{name: getattr(self, name) for name in copied_fields})

    def to_lane(self) -> Lane:
        return Lane(id=self.lane, model=self.model, settings=self.settings)

    def copy_without_content(self) -> Reply:
        """Its `Call`, without the error message, at the same position. Every other field has its default."""
        names = (*Call.model_fields, "cell", "lane", "follows", "replaces", "subject", "serial", "approved")
        fields = {name: getattr(self, name) for name in names}
        return Reply(**fields | {"error": self.error and self.error.copy_with(message="")})


@dataclass(frozen=True)
class ReplyProgress:
    # A status message, if it is waiting for something other than the model.
    note: str = ""
    # None until the request is sent.
    elapsed_ms: float | None = None
    # Estimated from the text: providers count only at the end.
    output_tokens: int = 0


# Least certain first. A sum has the source of its least certain term.
_SOURCES_BY_CERTAINTY: tuple[CostSource, ...] = ("unknown", "estimated", "computed", "reported", "plan", "free")


def add_step_totals(reply: Reply, earlier_steps: Sequence[Reply]) -> Reply:
    """A copy of `reply` whose usage and cost include `earlier_steps`. It is for display, and is never stored."""
    if not earlier_steps:
        return reply
    steps = [step for step in (*earlier_steps, reply) if step.cost.source != "unbilled"]
    if not steps:
        return reply
    usage = sum_usages([step.usage or Usage() for step in steps])
    return reply.copy_with(usage=usage, cost=_sum_costs([step.cost for step in steps]))


def sum_total_ms(steps: Sequence[Reply]) -> float | None:
    times = [step.timing.total_ms for step in steps]
    return None if None in times else sum(filter(None, times))


def _sum_costs(costs: Sequence[Cost]) -> Cost:
    source = min((cost.source for cost in costs), key=_SOURCES_BY_CERTAINTY.index)
    reason = " ".join(dict.fromkeys(cost.reason for cost in costs if cost.reason))
    return Cost(usd=None if source == "unknown" else CostTotal.from_costs(costs).usd, source=source, reason=reason)


def shuffle_replies(cell_id: str, replies: Sequence[Reply]) -> list[Reply]:
    """Shuffle `replies` deterministically for `cell_id`. Ids sort by time, so they are hashed."""
    return sorted(replies, key=lambda reply: sha256(f"{cell_id}{reply.id}".encode()).digest())
