"""Parses response bytes into JSON events: server-sent events, newline-delimited JSON, or a single document."""

from codecs import BOM_UTF8
from collections.abc import Callable
from typing import Any

from branchbook.core.json_codec import loads
from branchbook.providers.protocols.errors import (
    ProviderError,
    build_size_limit_error,
    build_unreadable_response_error,
    classify_error,
)

MAX_EVENT_BYTES = 32 * 2**20
# A parsed value takes up to 30 times its size in memory, and parsing blocks every other lane.
MAX_EVENT_VALUES = 1_000_000
# Lines that belong to no event, such as a web page.
MAX_UNRECOGNIZED_BYTES = 64 * 2**10

# Takes `on_event`, which receives each parsed event, and `on_done`, which is called for a `[DONE]` line.
type ParserFactory = Callable[[Callable[[Any], None], Callable[[], None]], StreamParser]


class StreamParser:
    """Only CR and LF end a line. U+2028 and similar separators are legal inside JSON, so lines are split as bytes."""

    def __init__(
        self, on_event: Callable[[Any], None], on_done: Callable[[], None], is_line_delimited: bool = False
    ) -> None:
        self._on_event, self._on_done, self._is_line_delimited = on_event, on_done, is_line_delimited
        self._read_line: Callable[[bytes], None] = self._read_first_line
        self._partial_line = bytearray()
        self._after_cr = False
        self._event_name = b""
        # An event or a document that spans lines.
        self._buffer = bytearray()
        self._unrecognized = bytearray()
        self._has_events = False

    def feed(self, chunk: bytes) -> None:
        if not chunk:
            return
        # Unlike `str.splitlines`, this splits at only CR, LF and CRLF.
        lines = chunk.splitlines()
        if self._after_cr and chunk[0] == 10:
            del lines[0]
        last_byte = chunk[-1]
        self._after_cr = last_byte == 13
        remainder = b"" if last_byte == 10 or last_byte == 13 else lines.pop()
        if self._partial_line and lines:
            lines[0] = _to_checked_bytes(self._partial_line + lines[0])
            self._partial_line.clear()
        for line in lines:
            self._read_line(line)
        if remainder:
            _extend_buffer(self._partial_line, remainder)

    def finish(self) -> Any:
        """Reads a last event that has no line end. Returns the document, if the body was one."""
        if self._read_line == self._read_json_line:
            self._buffer += self._partial_line
        elif self._partial_line:
            self._read_line(_to_checked_bytes(self._partial_line))
        if self._event_name == b"error":
            self._end_event()
        if self._unrecognized and not self._has_events:
            raise build_unreadable_response_error(bytes(self._unrecognized))
        try:
            return (
                loads(_to_checked_bytes(self._buffer))
                if self._read_line == self._read_document_line
                else self._flush_last_event()
            )
        except ValueError:
            # The body was truncated, so the end marker is missing too.
            return None

    def close(self) -> None:
        """Break the reference cycles that would retain the decoder and its request until garbage collection."""
        del self._on_event, self._on_done, self._read_line

    def _flush_last_event(self) -> None:
        if self._buffer:
            self._on_event(loads(_to_checked_bytes(self._buffer)))

    def _read_first_line(self, line: bytes) -> None:
        line = line.removeprefix(BOM_UTF8).lstrip()
        if not line:
            return
        if line[:1] not in b"{[":
            self._read_line = self._read_event_line
        elif self._is_line_delimited and _is_json(line):
            self._read_line = self._read_json_line
        else:
            self._read_line = self._read_document_line
        self._read_line(line)

    def _read_document_line(self, line: bytes) -> None:
        _extend_buffer(self._buffer, line)

    def _read_json_line(self, line: bytes) -> None:
        try:
            event = loads(line)
        except ValueError:
            if line.strip():
                raise _build_corrupt_event_error() from None
        else:
            self._on_event(event)

    def _read_event_line(self, line: bytes) -> None:
        if not line:
            if self._buffer:
                self._end_event()
            self._event_name = b""
        elif line.startswith(b"data:"):
            self._has_events = True
            if self._buffer or self._event_name == b"error":
                _extend_buffer(self._buffer, line[5:] + b"\n")
                return
            # Nearly every event is one line, which can be read without waiting for the blank one.
            try:
                event = loads(line[5:])
            except ValueError:
                if line[5:].strip() == b"[DONE]":
                    self._on_done()
                else:
                    _extend_buffer(self._buffer, line[5:] + b"\n")
            else:
                self._on_event(event)
        elif line.startswith(b"event:"):
            self._event_name = line[6:].strip()
        elif line.startswith(b"error:"):
            # Older llama.cpp servers name the field, not the event.
            raise _parse_error_event(line[6:])
        elif not line.startswith((b":", b"id:", b"retry:")):
            self._unrecognized += line + b"\n"
            if len(self._unrecognized) > MAX_UNRECOGNIZED_BYTES:
                raise build_unreadable_response_error(bytes(self._unrecognized))

    def _end_event(self) -> None:
        data = _to_checked_bytes(self._buffer).strip()
        self._buffer.clear()
        if self._event_name == b"error":
            raise _parse_error_event(data)
        if data.startswith(b"{"):
            # Skipping a corrupt event would silently drop part of the text.
            if not _is_json(data):
                raise _build_corrupt_event_error()
            self._on_event(loads(data))


def _extend_buffer(buffer: bytearray, data: bytes) -> None:
    if len(buffer) + len(data) > MAX_EVENT_BYTES:
        raise build_size_limit_error("One event of the reply", f"{MAX_EVENT_BYTES // 2**20} MiB")
    buffer += data


def _to_checked_bytes(buffer: bytearray) -> bytes:
    """Return `buffer` as bytes. Raises ProviderError if it holds more than MAX_EVENT_VALUES JSON values."""
    if len(buffer) > MAX_EVENT_VALUES and sum(map(buffer.count, b",[{")) > MAX_EVENT_VALUES:
        raise build_size_limit_error("One event of the reply", f"{MAX_EVENT_VALUES:,} values")
    return bytes(buffer)


def _is_json(data: bytes) -> bool:
    try:
        loads(data)
    except ValueError:
        return False
    return True


def _parse_error_event(data: bytes) -> ProviderError:
    return classify_error(loads(data) if _is_json(data) else data.decode(errors="replace"))


def _build_corrupt_event_error() -> ProviderError:
    return ProviderError("cut_short", "An event of the reply is corrupt", transient=True)
