"""The values of a JSON or JSONL file, one at a time, so that memory does not grow with the file.

The standard decoder does the parsing. Unlike the streaming libraries, it takes the halves of surrogate pairs that
real exports hold, and it gives up at once on deep nesting.
"""

import json
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from io import StringIO
from typing import IO, Any

from branchbook.core.text_decoding import detect_encoding

_CHUNK_SIZE = 1 << 20
# A value truncated by the end of the buffer fails within this distance of the end, except inside a string.
_MAX_TOKEN_LENGTH = 16
_NON_WHITESPACE = re.compile(r"[^\s\ufeff]")
_UNINDENTED_LINE = re.compile(r"\n(?=[^\s}\]])")
_NEXT_DOCUMENT = re.compile(r"\n(?=[\[{])")
_WRAPPED_LIST = re.compile(r'\{[^\[]*?"(?:conversations|chats)"\s*:\s*(?=\[)')
# A quote ends a string only where JSON allows it to, so a stray one does not swap strings and structure.
_LENIENT_TOKEN = re.compile(r'"(?:[^"\\]++|\\.|"(?!\s*[,:}\]]))*+(?:"|\\?\Z)|\[+|[\]{}]', re.DOTALL)
_SCALAR = r'(?:(?!":)[^\n\[{]){1,500}?'
# An object's first key, and its second if the first value is a scalar.
_LEADING_KEYS = re.compile(rf'\{{\s*("\w+")\s*:\s*(?:([\[{{])|{_SCALAR},\s*("\w+")\s*:)')
_NEWLINE = re.compile(r"\n")
# Code fences and comments around pasted JSON.
_IGNORED_LINE_PREFIXES = ("```", "//", "#")


@dataclass(frozen=True, slots=True)
class JsonRecord:
    value: Any
    # "line 3" or "entry 3".
    location: str
    # The 1-based number of the enclosing top-level list, or 0 if there is none.
    list_number: int = 0


class JsonParseError(Exception):
    """Invalid JSON. The message gives the cause and the line number."""


def detect_stream_encoding(file: IO[bytes], file_name: str) -> str:
    """Detect the encoding from the first chunk that is not plain ASCII, and rewind `file`."""
    while (sample := file.read(_CHUNK_SIZE)).isascii() and sample and b"\0" not in sample:
        pass
    # The next chunk is added because the first non-ASCII byte may be the last of this one.
    sample += file.read(_CHUNK_SIZE)
    file.seek(0)
    return detect_encoding(sample, file_name, is_truncated=len(sample) == 2 * _CHUNK_SIZE) if sample else "utf-8"


class JsonStream:
    """`source` is a file or a whole text. A value longer than `max_characters` is not buffered."""

    def __init__(
        self, source: IO[str] | str, max_characters: int = sys.maxsize, parse_float: Callable[[str], float] = float
    ) -> None:
        self._file, self._buffer = (StringIO(), source) if isinstance(source, str) else (source, "")
        self._max_characters, self._decode = max_characters, json.JSONDecoder(parse_float=parse_float).raw_decode
        self._position, self._line, self._line_position = 0, 1, 0

    def iter_documents(self) -> Iterator[tuple[int, Any]]:
        """Yield each top-level value with its line number, ignoring commas between them. Raises Unreadable."""
        while first_character := self._peek_document():
            if first_character == ",":
                self._position += 1
            else:
                yield self._get_line_number(self._position), self._parse_value()

    def __iter__(self) -> Iterator[JsonRecord | JsonParseError]:
        """Yield each top-level value, or each item of a top-level list. After an error, resume at the next line."""
        list_count = 0
        while first_character := self._peek_document():
            line = self._get_line_number(self._position)
            try:
                if first_character == "[":
                    list_count += 1
                    yield from self._iter_items(list_count)
                else:
                    yield JsonRecord(self._parse_value(), f"line {line:,}")
            except JsonParseError as error:
                if (
                    line == 1
                    and (wrapper := _WRAPPED_LIST.match(self._buffer, self._position))
                    and first_character == "{"
                ):
                    self._position = wrapper.end()
                    yield from self._read_wrapped_list()
                    continue
                is_one_line = self._get_line_number(self._position) == line
                yield (
                    error
                    if first_character != "["
                    else JsonParseError(f"{error}, so the rest of the list could not be read")
                )
                if not is_one_line or not self._skip_line(_UNINDENTED_LINE):
                    return

    def _iter_items(self, list_number: int) -> Iterator[JsonRecord | JsonParseError]:
        self._position += 1
        entry_number = 0
        while self._peek_character() != "]":
            entry_number += 1
            try:
                value = self._parse_value()
            except JsonParseError as error:
                if not self._skip_broken_item():
                    raise
                yield JsonParseError(f"entry {entry_number:,} is left out, because {error}")
            else:
                yield JsonRecord(value, f"entry {entry_number:,}", list_number)
            if self._peek_character() == ",":
                self._position += 1
        self._position += 1

    def _read_wrapped_list(self) -> Iterator[JsonRecord | JsonParseError]:
        """Recover the entries of a broken {"conversations": […]}, and skip the rest of that object."""
        try:
            yield from self._iter_items(0)
        except JsonParseError as error:
            yield JsonParseError(f"{error}, so the rest of the list could not be read")
        if not self._skip_line(_NEXT_DOCUMENT):
            self._position = len(self._buffer)

    def _skip_broken_item(self) -> bool:
        while (end := _find_item_end(self._buffer, self._position)) is None:
            if not self._read_more():
                return False
        # In JSONL with a list on each line, the next item found may belong to another list.
        if self._buffer.find("\n[", self._position, end) >= 0:
            return False
        self._position = end
        return True

    def _parse_value(self) -> Any:
        while True:
            try:
                value, self._position = self._decode(self._buffer, self._position)
                return value
            except json.JSONDecodeError as error:
                is_truncated = error.msg.startswith("Unterminated") or len(self._buffer) - error.pos < _MAX_TOKEN_LENGTH
                if not is_truncated or not self._read_more():
                    line = self._get_line_number(self._position) + self._buffer.count("\n", self._position, error.pos)
                    cause = "is cut short" if is_truncated and self._buffer[error.pos :][:1] in '"' else "is not valid"
                    raise JsonParseError(
                        f"the JSON {cause} at line {line:,} ({error.msg.removesuffix(' at')})"
                    ) from error
            except RecursionError:
                raise JsonParseError(
                    f"the JSON is nested too deeply from line {self._get_line_number(self._position):,}"
                ) from None
            except ValueError:
                raise JsonParseError(
                    f"a number is too long, from line {self._get_line_number(self._position):,}"
                ) from None

    def _peek_document(self) -> str:
        """Skip comments and code fences, and return the first character of the next top-level value, if any."""
        while (first_character := self._peek_character()) and self._buffer.startswith(
            _IGNORED_LINE_PREFIXES, self._position
        ):
            if not self._skip_line(_NEWLINE):
                return ""
        return first_character

    def _peek_character(self) -> str:
        while not (match := _NON_WHITESPACE.search(self._buffer, self._position)):
            self._position = len(self._buffer)
            if not self._read_more():
                return ""
        self._position = match.start()
        return match[0]

    def _skip_line(self, next_line_pattern: re.Pattern[str]) -> bool:
        while not (match := next_line_pattern.search(self._buffer, self._position)):
            self._position = max(self._position, len(self._buffer) - 1)
            if not self._read_more():
                return False
        self._position = match.end()
        return True

    def _read_more(self) -> bool:
        """Double the buffer, so that a long value is parsed only a few times. Return False at the end of the file."""
        line, buffered_length = self._get_line_number(self._position), len(self._buffer) - self._position
        if buffered_length > self._max_characters:
            raise JsonParseError(f"the entry at line {line:,} is over the limit of {self._max_characters // 10**6} MB")
        if chunk := self._file.read(max(_CHUNK_SIZE, min(buffered_length, self._max_characters - buffered_length + 1))):
            self._buffer, self._position, self._line_position = self._buffer[self._position :] + chunk, 0, 0
        return bool(chunk)

    def _get_line_number(self, position: int) -> int:
        self._line += self._buffer.count("\n", self._line_position, position)
        self._line_position = position
        return self._line


def _find_item_end(text: str, start: int) -> int | None:
    """Return the index after the invalid list item at `start`, or None if `text` ends first.

    The item ends where its brackets balance, or else where an object begins with the same keys as it did.
    """
    sibling = None
    if keys := _LEADING_KEYS.match(text, start):
        rest = re.escape(keys[2]) if keys[2] else rf"{_SCALAR},\s*{keys[3]}\s*:"
        sibling = re.compile(rf"\{{\s*{keys[1]}\s*:\s*{rest}").search(text, start + 1)
    open_brackets: list[str] = []
    for token in _LENIENT_TOKEN.finditer(text, start, sibling.start() if sibling else len(text)):
        symbol = token[0][0]
        if symbol in "[{":
            if not open_brackets and token.start() > start:
                return token.start()
            open_brackets += token[0]
        elif symbol == "]":
            # Any object that is still open inside the list lacks its closing brace.
            while open_brackets and open_brackets[-1] == "{":
                open_brackets.pop()
            if not open_brackets:
                return sibling.start() if sibling else token.start()
            open_brackets.pop()
        elif symbol == "}" and open_brackets[-1:] == ["{"]:
            open_brackets.pop()
        if symbol in "]}" and not open_brackets and text[start] in "[{":
            return token.end()
    return sibling.start() if sibling else None
