"""The parser's events as HTML. Every tag is written here and all text is escaped, so none is the model's."""

import re
from collections.abc import Iterator
from html import escape
from time import thread_time
from typing import Any

from branchbook.render.markdown.code_blocks import render_code_block
from branchbook.render.markdown.preprocessor import SAFE_URL, MarkdownSource

# Deeper elements are left out and their text is kept. Browsers flatten a deep tree in ways of their own.
MAX_DEPTH = 40
# Once a reply has taken this long, the rest of its code is shown plain.
_HIGHLIGHT_SECONDS = 1.0

_SIMPLE_TAGS = {
    "Paragraph": ("<p>", "</p>"),
    "HtmlBlock": ('<p class="bb-plain">', "</p>"),
    "BlockQuote": ("<blockquote>", "</blockquote>"),
    "Item": ("<li>", "</li>"),
    "Strong": ("<strong>", "</strong>"),
    "TableHead": ("<thead><tr>", "</tr></thead>"),
    "TableRow": ("<tr>", "</tr>"),
}
_BREAKS = {"SoftBreak": "<br>", "HardBreak": "<br>", "Rule": "<hr>"}
_DISPLAY_FORMULA = re.compile(r'<span class="bb-display".*</span>', re.DOTALL)
_BREAK_TAG = re.compile(r"<br ?/?>", re.IGNORECASE)
_ALIGNMENTS = {"Center": ' class="bb-centre"', "Right": ' class="bb-right"'}
# Brackets count only in pairs, and the punctuation of the sentence is left outside.
_BARE_URL = re.compile(r"""\bhttps?://(?:[!#-&*-;=?-Z\\^-z~\u00c0-\u052f]|\(\w*\))+(?<![.,;:!?*_~])""")


def write_html_blocks(source: MarkdownSource, *, streaming: bool) -> Iterator[tuple[int, str]]:
    """Yield the byte offset and the HTML of each top-level block of `source`."""
    return _HtmlWriter(source, streaming).iter_blocks()


def _render_anchor_tag(url: str, title: str = "") -> str:
    title_attribute = f' title="{escape(title)}"' if title else ""
    return f'<a href="{escape(url)}"{title_attribute} target="_blank" rel="noopener noreferrer">'


class _HtmlWriter:
    def __init__(self, source: MarkdownSource, streaming: bool) -> None:
        self.source = source
        self.events = source.iter_events()
        self.incomplete_offset = len(source.data.rstrip()) if streaming else len(source.data) + 1
        self.deadline = thread_time() + _HIGHLIGHT_SECONDS
        self.output: list[str] = []
        # The closing tag of each open element.
        self.closing_tags: list[str] = []
        self.link_depth: int | None = None
        self.alignments: tuple[str, ...] = ()
        self.cell_tag, self.column, self.row_end = "th", 0, 0

    def iter_blocks(self) -> Iterator[tuple[int, str]]:
        output, closing_tags = self.output, self.closing_tags
        for event, span in self.events:
            if type(event) is str:
                # A displayed formula ends its own line.
                if not (output and event == "SoftBreak" and _DISPLAY_FORMULA.fullmatch(output[-1])):
                    output.append(_BREAKS[event])
            else:
                [(kind, value)] = event.items()
                if kind == "Start":
                    self.open_element(value, span["start"], span["end"])
                elif kind == "End":
                    output.append(closing_tags.pop())
                    if len(closing_tags) == self.link_depth:
                        self.link_depth = None
                elif kind == "Code":
                    output.append(f"<code>{escape(self.source.restore_source(value), quote=False)}</code>")
                elif kind == "InlineHtml" and span["end"] <= self.row_end and _BREAK_TAG.fullmatch(value):
                    # A table's cell has no other way to break a line.
                    output.append("<br>")
                elif kind == "TaskListMarker":
                    output.append(f'<input type="checkbox" disabled{" checked" if value else ""}>')
                else:
                    output.append(self.render_text(value))
            if not closing_tags:
                yield span["start"], "".join(output)
                output.clear()

    def render_text(self, text: str) -> str:
        if self.link_depth is not None or "://" not in text:
            return self.source.render_placeholders(escape(text, quote=False))
        chunks, offset = [], 0
        for url in _BARE_URL.finditer(text):
            chunks += [escape(text[offset : url.start()]), _render_anchor_tag(url[0]), escape(url[0]), "</a>"]
            offset = url.end()
        return self.source.render_placeholders("".join(chunks) + escape(text[offset:]))

    def open_element(self, tag: Any, start: int, end: int) -> None:
        detail: Any
        name, detail = (tag, None) if type(tag) is str else next(iter(tag.items()))
        if name == "CodeBlock":
            self.output.append(self.render_code("" if detail == "Indented" else detail["Fenced"], end))
            return
        if len(self.closing_tags) >= MAX_DEPTH:
            opening_tag, closing_tag = "", " "
        else:
            opening_tag, closing_tag = _SIMPLE_TAGS.get(name) or self.get_element_tags(name, detail, start, end)
        if name in ("TableHead", "TableRow"):
            self.cell_tag, self.column, self.row_end = "th" if name == "TableHead" else "td", 0, end
        self.output.append(opening_tag)
        self.closing_tags.append(closing_tag)

    def get_element_tags(self, name: str, detail: Any, start: int, end: int) -> tuple[str, str]:
        data = self.source.data
        match name:
            case "TableCell":
                return self.get_cell_tags(end)
            case "Heading":
                level = detail["level"].lower()
                return f"<{level}>", f"</{level}>"
            case "List":
                return ("<ul>", "</ul>") if detail is None else (f'<ol start="{detail}">', "</ol>")
            case "Table":
                self.alignments = detail
                return '<div class="bb-table" tabindex="0"><table>', "</table></div>"
            case "Emphasis":
                # In 2*3*4 the stars multiply.
                is_multiplication = data[start - 1 : start].isalnum() and data[end : end + 1].isalnum()
                return ("*", "*") if is_multiplication else ("<em>", "</em>")
            case "Strikethrough":
                # One tilde means "about", or a range.
                return ("<del>", "</del>") if data.startswith(b"~~", start) else ("~", "~")
            case _:
                return self.get_link_tags(detail, image=name == "Image")

    def render_code(self, info: str, end: int) -> str:
        lines = []
        for event, _ in self.events:
            if "End" in event:
                break
            lines.append(event["Text"])
        restore_source = self.source.restore_source
        highlight = end < self.incomplete_offset and thread_time() < self.deadline
        return render_code_block(restore_source("".join(lines)), restore_source(info), highlight=highlight)

    def get_cell_tags(self, end: int) -> tuple[str, str]:
        alignment = _ALIGNMENTS.get(self.alignments[self.column], "")
        self.column += 1
        extra_cells = ""
        if self.column == len(self.alignments):
            # The parser drops cells that have no heading, as when code in a cell holds a bar.
            rest = self.source.data[end : self.row_end].decode(errors="replace").rstrip().removesuffix("|")
            extra_cells = self.render_text(rest) if rest.strip("| \t") else ""
        return f"<{self.cell_tag}{alignment}>", f"{extra_cells}</{self.cell_tag}>"

    def get_link_tags(self, link: Any, *, image: bool) -> tuple[str, str]:
        restore_source = self.source.restore_source
        url = ("mailto:" if link["link_type"] == "Email" else "") + restore_source(link["dest_url"])
        label = '<span class="bb-image">Image</span>' if image else ""
        if self.link_depth is not None:
            return label, ""
        if SAFE_URL.match(url):
            self.link_depth = len(self.closing_tags)
            return _render_anchor_tag(url, restore_source(link["title"])) + label, "</a>"
        if link["link_type"] == "Autolink":
            return "&lt;", "&gt;"
        # Often no link at all, as in handlers[name](event), so it is shown as it was written.
        title = f' "{restore_source(link["title"])}"' if link["title"] else ""
        return "![" if image else "[", escape(f"]({url}{title})")
