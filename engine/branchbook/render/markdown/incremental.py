"""A model's Markdown as safe HTML, cheaply enough to call for every frame of a stream."""

import re
from collections import deque
from html import escape
from threading import Lock
from typing import NamedTuple

from cachetools import LRUCache, cached
from markupsafe import Markup

from branchbook.render.markdown.html_writer import write_html_blocks
from branchbook.render.markdown.preprocessor import MarkdownSource

# Characters. What follows them is shown as plain text.
MAX_MARKDOWN_LENGTH = 500_000

_INVALID_CHARACTER = re.compile("[\0\ud800-\udfff]")


class _StablePrefix(NamedTuple):
    """A prefix of a streaming reply whose rendering no later text can change."""

    text: str
    blocks: tuple[str, ...]


_EMPTY_PREFIX = _StablePrefix("", ())
# Looked up by text, so that callers keep no state. Each stream has one entry.
_prefixes: deque[_StablePrefix] = deque(maxlen=128)
_prefixes_lock = Lock()


def render_blocks(text: str, *, streaming: bool = False) -> tuple[str, ...]:
    """One HTML element for each top-level block.

    While `streaming`, only the end of the text is parsed. Code that is still being written is left plain,
    and a link whose definition is in another block waits for the final render.
    """
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    text, excess = text[:MAX_MARKDOWN_LENGTH], text[MAX_MARKDOWN_LENGTH:]
    html = _render_streaming(text) if streaming else _render_complete(text)[1]
    return (*html, f'<p class="bb-plain">{escape(_replace_invalid_characters(excess))}</p>') if excess else html


def render_prose(text: str) -> Markup:
    """Render the complete Markdown `text` as one element."""
    return Markup(f'<div class="bb-prose">{"".join(render_blocks(text))}</div>')


def _replace_invalid_characters(text: str) -> str:
    return _INVALID_CHARACTER.sub("\ufffd", text)


def _estimate_entry_size(entry: tuple[str, tuple[str, ...]]) -> int:
    text, html = entry
    return len(text) + sum(len(block) + 60 for block in html) + 200


@cached(LRUCache(1_000_000, getsizeof=_estimate_entry_size), lock=Lock())
def _render_complete(text: str) -> tuple[str, tuple[str, ...]]:
    """Also return `text`, so that the cache's size includes its keys."""
    _discard_prefixes(text)
    return text, tuple(
        html for _, html in write_html_blocks(MarkdownSource(_replace_invalid_characters(text)), streaming=False)
    )


def _render_streaming(text: str) -> tuple[str, ...]:
    with _prefixes_lock:
        matching_prefixes = [prefix for prefix in _prefixes if text.startswith(prefix.text)]
    head = max(matching_prefixes, key=lambda prefix: len(prefix.text), default=_EMPTY_PREFIX)
    source = MarkdownSource(_replace_invalid_characters(text[len(head.text) :]))
    tail = list(write_html_blocks(source, streaming=True))
    html = head.blocks + tuple(block for _, block in tail)
    for index in range(len(tail) - 1, 0, -1):
        start = tail[index][0]
        # Until its first line is whole, a block may yet join the one before: "2" becomes "2. Next".
        if source.data.endswith(b"\n\n", 0, start) and source.data.find(b"\n", start) > 0:
            length = len(head.text) + len(source.restore_source(source.data[:start].decode()))
            _replace_prefix(head, _StablePrefix(text[:length], html[: len(head.blocks) + index]))
            break
    return html


def _replace_prefix(old: _StablePrefix, new: _StablePrefix) -> None:
    with _prefixes_lock:
        if old in _prefixes:
            _prefixes.remove(old)
        _prefixes.append(new)


def _discard_prefixes(complete_text: str) -> None:
    """Remove the cached prefixes of `complete_text`, whose stream has ended."""
    with _prefixes_lock:
        for prefix in [prefix for prefix in _prefixes if complete_text.startswith(prefix.text)]:
            _prefixes.remove(prefix)
