"""Reading plain text and Markdown: lines, lists, pipe tables and fenced code."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from textwrap import dedent

from branchbook.core.errors import InputError
from branchbook.experiments.datasets.table import (
    MAX_ROWS,
    DatasetTable,
    NumberedRow,
    RowLimitError,
    build_table,
    build_table_from_values,
    count_keys,
    describe_skipped,
    is_header,
    read_nonblank_lines,
)

_FRONT_MATTER = re.compile(
    r"---[ \t]*\n(?:[a-z_][\w-]*|Title|Author|Date):.*\n(?:.*\n){0,200}?(?:---|\.\.\.)[ \t]*\n"
    r"|\+\+\+[ \t]*\n(?:.*\n){1,200}?\+\+\+[ \t]*\n"
)
# Dashes also divide prompts, so they mark a heading only under a short title that a list follows.
_SETEXT_HEADING = re.compile(
    r"(?:\A|(?<=\n\n))(?P<title>\w.{0,59}(?<![.?!:]))\n(?:={3,}[ \t]*$|-{3,}(?=[ \t]*\n+(?:[-*+]|\d+[.)]) ))",
    re.MULTILINE,
)
# One line, or a whole fenced code block, or an HTML comment that starts a line.
_BLOCK = re.compile(
    r"^[ \t]*(?P<fence>`{3,}+|~{3,}+)(?P<language>[^`\n]*)\n(?P<code>(?:.*\n)*?)"
    r"(?:[ \t]*(?P=fence)[`~]*[ \t]*$|(?P<unclosed>\Z))"
    r"|^(?P<comment><!--(?s:(?!<!--|-->).)*+-->[ \t]*$)|^.*\S.*",
    re.MULTILINE,
)
_RULE = re.compile(r"-{3,}[ \t]*")
_HEADING = re.compile(r"#{1,6}\s.*")
_LIST_MARKER = re.compile(r" {0,3}(?:[-*+]|\d{1,9}[.)])[^\S\n]+(?:\[[ xX]\][^\S\n]+)?")
_TABLE_RULE = re.compile(r"(?=.*(?:--|:-|-:|\|-\|))[-:|\s]+")
_CELL_BORDER = re.compile(r"(?<!\\)\|")
_LINE_BREAK = re.compile(r"<br\s*/?>", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class TextBlock:
    line_number: int
    match: re.Match[str]

    @property
    def text(self) -> str:
        return self.match[0]

    @property
    def is_fenced(self) -> bool:
        return self.match["fence"] is not None

    @property
    def location(self) -> str:
        return f"line {self.line_number}"


def iter_blocks(text: str) -> Iterator[TextBlock]:
    """Yield each nonblank line of `text`. A fenced code block or a comment is one block."""
    line_number, position = 1, 0
    for match in _BLOCK.finditer(text if text.endswith("\n") else f"{text}\n"):
        line_number, position = line_number + text.count("\n", position, match.start()), match.start()
        yield TextBlock(line_number, match)


def strip_front_matter(text: str) -> str:
    """Replace the YAML or TOML front matter of `text` with blank lines, so that line numbers do not change."""
    match = _FRONT_MATTER.match(text)
    return "\n" * match[0].count("\n") + text[match.end() :] if match else text


def convert_setext_headings(text: str) -> str:
    """Rewrite each underlined heading in `text` with "#". Line numbers and fenced code do not change."""
    if not _SETEXT_HEADING.search(text):
        return text
    fenced_lines = {
        block.line_number + offset
        for block in iter_blocks(text)
        if block.is_fenced
        for offset in range(block.text.count("\n") + 1)
    }
    lines, line_index, position = text.split("\n"), 0, 0
    for match in _SETEXT_HEADING.finditer(text):
        line_index, position = line_index + text.count("\n", position, match.start()), match.start()
        if line_index + 1 not in fenced_lines:
            lines[line_index : line_index + 2] = f"# {match['title']}", ""
    return "\n".join(lines)


def read_pipe_table(file_name: str, blocks: Sequence[TextBlock], prompt_keys: Collection[str]) -> DatasetTable | None:
    """Return the Markdown table in `blocks` that is the prompt set, or None if tables are only parts of prompts."""
    tables = _find_pipe_tables(blocks)
    table = next((table for table in tables if is_header(_split_cells(table[0].text), prompt_keys)), None)
    if table is None:
        other_blocks = [block for block in blocks if not _HEADING.fullmatch(block.text)]
        if len(tables) != 1 or len(other_blocks) > len(tables[0]):
            return None
        table = tables[0]
    header = _split_cells(table[0].text)
    sections = [section for section in tables if _split_cells(section[0].text) == header]
    rows = [table[0], *(row for section in sections for row in section[2:])]
    lines: Iterator[NumberedRow] = ((row.line_number, _split_cells(row.text)) for row in rows)
    remedy = r"Write each | inside a cell as \|."
    used_lines = {row.line_number for section in sections for row in section}
    skipped = [
        block.location for block in blocks if block.line_number not in used_lines and not _HEADING.fullmatch(block.text)
    ]
    result = build_table(file_name, read_nonblank_lines(file_name, lines), prompt_keys, overflow_remedy=remedy)
    return result.prepend_notes(describe_skipped(skipped, "line", "outside the table"))


def read_document(
    file_name: str, blocks: Sequence[TextBlock], prompt_keys: Collection[str], *, is_markdown: bool
) -> DatasetTable:
    """Read each line in `blocks` as a prompt, unless horizontal rules or, if `is_markdown`, list items delimit them."""
    if blocks and blocks[-1].match["unclosed"] is not None:
        raise InputError(f"{file_name}, {blocks[-1].location} opens a code fence that is not closed. Close it.")
    notes: list[str] = []
    if any(_RULE.fullmatch(block.text) for block in blocks):
        prompts = _split_at_rules(blocks, is_markdown=is_markdown)
    else:
        prompts, notes = _read_markdown(blocks) if is_markdown else (_split_lines(blocks), [])
    if prompts and count_keys([prompts[0][1]], prompt_keys):
        del prompts[0]
    if len(prompts) > MAX_ROWS:
        raise RowLimitError(file_name)
    return build_table_from_values(file_name, prompts).prepend_notes(notes)


def _find_pipe_tables(blocks: Sequence[TextBlock]) -> list[list[TextBlock]]:
    """Each table has its header, the rule under it, and its rows."""
    tables: list[list[TextBlock]] = []
    for previous, block in pairwise(blocks):
        if block.is_fenced or "|" not in block.text:
            continue
        is_in_table = bool(tables) and tables[-1][-1] is previous
        if "|" in previous.text and _TABLE_RULE.fullmatch(block.text):
            if is_in_table:
                tables[-1].pop()
            tables.append([previous, block])
        elif is_in_table:
            tables[-1].append(block)
    return tables


def _split_cells(row: str) -> list[str]:
    cells = _CELL_BORDER.split(row.strip().removeprefix("|"))
    return [_LINE_BREAK.sub("\n", cell.strip().replace(r"\|", "|")) for cell in (cells if cells[-1] else cells[:-1])]


def _join_blocks(blocks: Sequence[TextBlock]) -> tuple[str, str]:
    """Return the location and the source text from the first block to the last."""
    first, last = blocks[0].match, blocks[-1].match
    return blocks[0].location, first.string[first.start() : last.end()]


def _split_at_rules(blocks: Sequence[TextBlock], *, is_markdown: bool) -> list[tuple[str, str]]:
    sections: list[list[TextBlock]] = [[]]
    for block in blocks:
        if _RULE.fullmatch(block.text):
            sections.append([])
        else:
            sections[-1].append(block)
    if is_markdown:
        # A level-1 heading that only the first section has is the document's title.
        title_count = sum(block.text.startswith("# ") for block in blocks)
        if title_count == 1 and blocks[0].text.startswith("# "):
            del sections[0][0]
        sections = [section for section in sections if not all(_HEADING.fullmatch(block.text) for block in section)]
    return [_join_blocks(section) for section in sections if section]


def _split_lines(blocks: Sequence[TextBlock]) -> list[tuple[str, str]]:
    """A fenced code block belongs to the line before it."""
    groups: list[list[TextBlock]] = []
    for block in blocks:
        if groups and block.is_fenced:
            groups[-1].append(block)
        else:
            groups.append([block])
    return list(map(_join_blocks, groups))


def _read_markdown(blocks: Sequence[TextBlock]) -> tuple[list[tuple[str, str]], list[str]]:
    """Return the prompts and notes. If most lines are in a list, its items are the prompts."""
    items: list[list[TextBlock]] = []
    markup: list[TextBlock] = []
    paragraphs: list[TextBlock] = []
    item_indent, previous = None, None
    for block in blocks:
        indent = len(block.text) - len(block.text.lstrip())
        is_adjacent = previous is not None and block.match.start() == previous.match.end() + 1
        if _HEADING.fullmatch(block.text) or block.match["comment"]:
            markup.append(block)
            item_indent = None
        elif _LIST_MARKER.match(block.text) and (item_indent is None or indent <= item_indent):
            items.append([block])
            item_indent = indent
        elif item_indent is not None and (indent > item_indent or is_adjacent or block.is_fenced):
            items[-1].append(block)
        else:
            paragraphs.append(block)
            item_indent = None
        previous = block
    notes = describe_skipped([block.location for block in markup], "Markdown line", "with a heading or comment")
    if len(items) < len(paragraphs):
        markup_lines = {block.line_number for block in markup}
        return _split_lines([block for block in blocks if block.line_number not in markup_lines]), notes
    notes += describe_skipped([block.location for block in paragraphs], "line", "outside the list")
    return [(location, _strip_list_marker(text)) for location, text in map(_join_blocks, items)], notes


def _strip_list_marker(item: str) -> str:
    first_line, line_break, continuation = item.partition("\n")
    return _LIST_MARKER.sub("", first_line, count=1) + line_break + dedent(continuation)
