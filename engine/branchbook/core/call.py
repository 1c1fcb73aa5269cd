"""The request and outcome of one model call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from operator import not_

from pydantic import Field

from branchbook.core.base_model import FrozenModel, Json
from branchbook.core.failure import Failure
from branchbook.core.messages import AssistantPart, Message
from branchbook.core.model import Model
from branchbook.core.settings import Settings, Tool
from branchbook.core.usage import Usage


@dataclass(frozen=True)
class Request:
    """A request whose history is already adapted to `model`, so that an encoder only serializes it.

    `messages` contain no text files or unknown parts, and only content that `model` accepts.
    """

    model: Model
    messages: Sequence[Message]
    system: str = ""
    tools: Sequence[Tool] = ()
    settings: Settings = field(default_factory=Settings)
    # Base64 of each image and PDF in the messages, by digest.
    media: Mapping[str, str] = field(default_factory=dict)
    # A spending limit reserved one input and `settings.max_tokens` of output. A continuation request bills
    # input again, so its input tokens are deducted from the cap.
    is_cap_reserved: bool = False


class Timing(FrozenModel):
    """Milliseconds from sending the request, measured when bytes arrive."""

    # To the first text, reasoning or tool-call token.
    ttft_ms: float | None = None
    # To the first token that is not reasoning.
    first_answer_ms: float | None = None
    last_token_ms: float | None = None
    total_ms: float | None = None


class Receipt(FrozenModel):
    """The provider's metadata for a call."""

    served_model: str | None = None
    response_id: str | None = None
    # The provider's raw value. `capped` is True if it means that the output token limit was reached.
    stop_reason: str | None = None
    capped: bool = False
    raw_usage: Json | None = None
    reported_usd: Decimal | None = None
    # Fields that affect the price: `service_tier`, `speed`, `inference_geo`.
    service: dict[str, str] = Field(default_factory=dict)
    # Non-zero counts that may be billed and that `Usage` does not represent, by their path in the response.
    unpriced_counts: tuple[str, ...] = Field(default=(), exclude_if=not_)
    # If the call was billed as several requests, the usage of each. Each has its own long-context tier.
    request_usages: tuple[Usage, ...] = Field(default=(), exclude_if=not_)


@dataclass(frozen=True)
class CallOutcome:
    """The state of a call so far. A failed or stopped call keeps its partial content and usage."""

    parts: tuple[AssistantPart, ...] = ()
    usage: Usage | None = None
    # True once the provider has sent its final usage. Until then, `usage` is a lower bound.
    usage_is_final: bool = False
    receipt: Receipt = field(default_factory=Receipt)
    timing: Timing = field(default_factory=Timing)
    failure: Failure | None = None
    # False when the request never reached the provider or was answered with an error status.
    accepted: bool = False
