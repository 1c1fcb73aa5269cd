"""Markdown preprocessing: text that the parser would alter or drop is replaced by placeholders, and restored later."""

import re
import secrets
from collections.abc import Iterator
from typing import Any

import pyromark
from pyromark import Options

from branchbook.render.markdown.math import FORMULA, render_formula

# An event of the parser, and the range of bytes that it came from.
type EventWithRange = tuple[Any, Any]

SAFE_URL = re.compile(r"(?:https?://|mailto:)\S", re.IGNORECASE)

_OPTIONS = Options.ENABLE_TABLES | Options.ENABLE_STRIKETHROUGH | Options.ENABLE_TASKLISTS
# Besides formulas, the colon of "[1]: …": as a link definition, a footnote or a source would vanish.
_PROTECTED = re.compile(rf"(?=[$\\:])(?:{FORMULA} | (?<=\]):)", re.VERBOSE)
_PROTECTED_HINT = re.compile(r"\$|\\(?:[(\[]|begin)|\]:")
# CommonMark wants a space outside bold that starts or ends in punctuation, and these scripts put none there.
# An empty placeholder, which counts as a letter, goes between the stars and the punctuation.
_UNSPACED = "[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
_BOLD_EDGE = re.compile(rf"(?<![\w\s*\\])(?=\*\*{_UNSPACED})|(?<={_UNSPACED}\*\*)(?![\w\s*])")
_BOLD_HINT = re.compile(rf"\*\*(?:{_UNSPACED}|(?<={_UNSPACED}\*\*))")
_CODE_HINT = re.compile(r"`|~~~|\t|    ")
_PIPE = re.compile(r"(?<!\\)\|")
_CODE_SPAN = re.compile(r"(?<!`)(`++)[^`\n]++\1")
_PIPE_IN_CODE_HINT = re.compile(r"`[^`|\n]*+\|[^`\n]*+`")
_TABLE_HEADER = re.compile(r"^.*+(?=\n(?P<delimiter>[ \t>]*+[|:]?[ :]*+-[-:| \t\r]*+)$)", re.MULTILINE)
# Random, so that no input can forge a placeholder. It never reaches the output.
PLACEHOLDER_PREFIX = f"\ufdd0{secrets.token_hex(4)}"
_PLACEHOLDER = re.compile(rf"{PLACEHOLDER_PREFIX}(\d+)\ufdd1")


class MarkdownSource:
    def __init__(self, text: str) -> None:
        self._extracted: list[re.Match[str]] = []
        self._links: dict[str, tuple[str, str]] = {}
        if "]:" in text:
            for label, link in pyromark.reference_definitions(text, options=_OPTIONS).items():
                if SAFE_URL.match(link["dest"]) and not label.startswith("^"):
                    self._links[label.casefold()] = (link["dest"], "")
        for hint, pattern in ((_PROTECTED_HINT, _PROTECTED), (_BOLD_HINT, _BOLD_EDGE)):
            if hint.search(text):
                segments = _split_at_code(text)
                text = "".join(
                    segment if is_code else pattern.sub(self._extract_match, segment) for segment, is_code in segments
                )
        if _PIPE_IN_CODE_HINT.search(text):
            text = _TABLE_HEADER.sub(self._extract_header_pipes, text)
            segments = _split_at_overfull_rows(text)
            text = "".join(
                _CODE_SPAN.sub(self._extract_pipes, segment) if is_row else segment for segment, is_row in segments
            )
        self._text = text
        self.data = text.encode()

    def iter_events(self) -> Iterator[EventWithRange]:
        return pyromark.events_with_range(
            self._text,
            options=_OPTIONS,
            merge_text=True,
            broken_link_callback=lambda link: self._links.get(link["reference"].casefold()),
        )

    def restore_source(self, text: str) -> str:
        """Replace the placeholders in `text` with their original source."""
        return (
            _PLACEHOLDER.sub(lambda match: self._extracted[int(match[1])][0], text)
            if PLACEHOLDER_PREFIX in text
            else text
        )

    def render_placeholders(self, html: str) -> str:
        """Replace the placeholders in the escaped `html`, rendering formulas as MathML."""
        return _PLACEHOLDER.sub(self._render_placeholder, html) if PLACEHOLDER_PREFIX in html else html

    def _render_placeholder(self, placeholder: re.Match[str]) -> str:
        match = self._extracted[int(placeholder[1])]
        return render_formula(match) if match.lastgroup else match[0]

    def _extract_header_pipes(self, match: re.Match[str]) -> str:
        """The parser finds no table where the header has more cells than the delimiter row."""
        has_extra_cells = _count_cells(match[0]) > _count_cells(match["delimiter"])
        return _CODE_SPAN.sub(self._extract_pipes, match[0]) if has_extra_cells else match[0]

    def _extract_pipes(self, code: re.Match[str]) -> str:
        return _PIPE.sub(self._extract_match, code[0])

    def _extract_match(self, match: re.Match[str]) -> str:
        if " | " in match[0] and _is_in_table_row(match):
            return match[0]
        self._extracted.append(match)
        return f"{PLACEHOLDER_PREFIX}{len(self._extracted) - 1}\ufdd1"


def _count_cells(row: str) -> int:
    return len(_PIPE.findall(row.lstrip(" \t>").strip().removeprefix("|").removesuffix("|"))) + 1


def _is_in_table_row(match: re.Match[str]) -> bool:
    line = match.string[max(0, match.start() - 500) : match.start()].rpartition("\n")[2]
    return line.lstrip().startswith("|") or " | " in line


def _split_at_code(text: str) -> Iterator[tuple[str, bool]]:
    """Yield (segment, is_code) for `text`. Only the parser can locate code."""
    data, offset = text.encode(), 0
    events: Iterator[EventWithRange] = pyromark.events_with_range(text, options=_OPTIONS, merge_text=True)
    for event, span in events if _CODE_HINT.search(text) else ():
        if type(event) is dict and ("Code" in event or "CodeBlock" in event.get("Start", ())):
            yield data[offset : span["start"]].decode(), False
            yield data[span["start"] : span["end"]].decode(), True
            offset = span["end"]
    yield data[offset:].decode(), False


def _split_at_overfull_rows(text: str) -> Iterator[tuple[str, bool]]:
    """Yield (segment, is_row), isolating rows with too many cells, as caused by an unescaped pipe in code."""
    data, offset, column_count = text.encode(), 0, 0
    events: Iterator[EventWithRange] = pyromark.events_with_range(text, options=_OPTIONS, merge_text=True)
    for event, span in events:
        match event:
            case {"Start": {"Table": alignments}}:
                column_count = len(alignments)
            case {"Start": "TableRow"}:
                row = data[span["start"] : span["end"]].decode()
                if _count_cells(row) > column_count:
                    yield data[offset : span["start"]].decode(), False
                    yield row, True
                    offset = span["end"]
    yield data[offset:].decode(), False
