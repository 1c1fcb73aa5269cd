"""Counts of a reply's words and structural elements, taken from its rendered HTML."""

import re

from branchbook.render.markdown import incremental
from branchbook.reviewing.text_diff import WORD

# The renderer escapes all text, so these can only be its own tags.
_ELEMENTS = {
    "headings": re.compile("<h[1-6]"),
    "list items": re.compile("<li[ >]"),
    "code blocks": re.compile("<pre[ >]"),
    "tables": re.compile("<table[ >]"),
    "links": re.compile("<a "),
}


def count_structure(text: str) -> dict[str, int]:
    blocks = incremental.render_blocks(text)
    html = "".join(blocks)
    return {
        "words": sum(1 for _ in WORD.finditer(text)),
        "characters": len(text),
        "paragraphs": sum(block.startswith(("<p>", "<p ")) for block in blocks),
        **{name: len(tag.findall(html)) for name, tag in _ELEMENTS.items()},
    }
