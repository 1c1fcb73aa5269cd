"""The classified error of a failed model call."""

from typing import Literal

from branchbook.core.base_model import FrozenModel
from branchbook.core.hints import Hint, HintedText

FailureKind = Literal[
    "auth",
    "billing",
    "rate_limit",
    "overloaded",
    "overflow",
    "bad_request",
    "refused",
    "timeout",
    "network",
    "cut_short",
    "limit",
]


class Failure(FrozenModel):
    kind: FailureKind
    # The cause, quoting the provider's message if there is one, then the remedy. Never contains a key.
    message: str
    status: int | None = None
    # Whether the same request may succeed if it is sent again, and how many seconds to wait first.
    transient: bool = False
    retry_after: float | None = None
    hint: Hint | None = None

    @property
    def hinted_message(self) -> HintedText:
        return HintedText(self.message, self.hint)
