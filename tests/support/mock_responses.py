"""The responses that a test gives the mock provider, and the requests that it received."""

import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from branchbook.core.usage import Usage


@dataclass
class MockResponse:
    # A string is sent a word at a time; a list is sent as those deltas.
    text: str | Sequence[str] = ""
    reasoning: str | Sequence[str] = ""
    # (name, arguments). Arguments given as a string are sent as they are, valid or not.
    tool_calls: Sequence[tuple[str, Any]] = ()
    # "counted" is a token for each delta and for every four bytes of the request. None reports nothing.
    usage: Usage | Literal["counted"] | None = "counted"
    reported_cost: float | None = None
    # Ends with the protocol's stop reason for the output cap.
    capped: bool = False

    # Seconds before the first token, and between deltas.
    delay: float = 0
    interval: float = 0
    # The stream waits for `resume_event` once `pause_after` deltas, reasoning included, have been sent.
    resume_event: threading.Event | None = None
    pause_after: int = 0

    status: int = 200
    # The message of an error status, or of `ending="error"`. A dict is sent as the whole error body.
    error: str | dict = "The scripted provider failed."
    headers: Mapping[str, str] = field(default_factory=dict)
    ending: Literal["complete", "cut", "error", "hang"] = "complete"
    # Answers with one JSON document, even if a stream was asked for.
    is_buffered: bool = False
    # Sent as the chunks of the body, in place of the protocol's events.
    raw: Iterable[bytes] | None = None

    @property
    def text_deltas(self):
        return _split_deltas(self.text)

    @property
    def reasoning_deltas(self):
        return _split_deltas(self.reasoning)


@dataclass
class ReceivedRequest:
    protocol: str
    model: str
    path: str
    # With names in lower case.
    headers: dict[str, str]
    body: Any
    # None if `validator` rejected the request.
    response: MockResponse | None = None
    # As `time.time()`, taken just before the delta was written.
    first_token_at: float | None = None
    last_token_at: float | None = None
    # The client disconnected before the response ended.
    disconnected: bool = False


def _split_deltas(text):
    return re.findall(r"\s*\S+|\s+", text) if isinstance(text, str) else list(text)
