"""A notebook as Markdown, for a wiki or a pull request."""

import json
import re
from collections.abc import Iterator
from functools import reduce
from urllib.parse import quote

import pyromark

from branchbook.core.cost import describe_estimate
from branchbook.core.feedback import Vote
from branchbook.core.formatting import (
    format_cost,
    format_duration,
    format_number,
    format_settings,
    replace_control_characters,
)
from branchbook.core.messages import Citation
from branchbook.core.notebook import Cell
from branchbook.core.reply import Reply
from branchbook.core.tree import Tree
from branchbook.core.usage import Usage
from branchbook.formats.exporters.summary import build_summary
from branchbook.render.markdown.preprocessor import SAFE_URL
from branchbook.render.standalone.branches import list_branches

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#$]")
_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})")
_HTML_OR_IMAGE_START = re.compile(rb"(\\*)(<|!(?=\[))")
_DIALECTS = pyromark.Options(0), pyromark.Options.ENABLE_TABLES
_URL_PUNCTUATION = "%/:?#@!$&'*+,;="


def export_markdown(tree: Tree, *, include_costs: bool = True) -> bytes:
    return replace_control_characters(
        "\n\n".join(filter(None, _iter_notebook_blocks(tree, include_costs))) + "\n"
    ).encode()


def _iter_notebook_blocks(tree: Tree, include_costs: bool) -> Iterator[str]:
    notebook = tree.notebook
    yield f"# {_escape_markdown(notebook.title or 'Untitled')}"
    yield _sanitize_markdown(notebook.verdict)
    if (summary := build_summary(tree, costs=include_costs)).rows:
        rows = [["Model", *summary.headings], ["---"] + ["---:"] * len(summary.headings)]
        rows += [[_escape_markdown(f"{row.model} {row.settings}"), *row.values] for row in summary.rows]
        yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
        yield _sanitize_markdown(" ".join(summary.notes))
    if notebook.system:
        yield from ("**System prompt**", format_code_fence(notebook.system))
    for branch in list_branches(tree):
        yield f"## {_escape_markdown(branch.title)}"
        for prompt_number, cell in branch.cells:
            yield from _iter_cell_blocks(tree, cell, prompt_number, include_costs)


def _iter_cell_blocks(tree: Tree, cell: Cell, prompt_number: int, include_costs: bool) -> Iterator[str]:
    if cell.kind != "prompt":
        yield f"*{_escape_markdown(cell.switch.line)}*" if cell.switch else _sanitize_markdown(cell.text)
        return
    yield f"### Prompt {prompt_number}"
    yield _format_blockquote(cell.text)
    if cell.attachments:
        yield "Attached: " + ", ".join(_escape_markdown(file.name) for file in cell.attachments)
    for column in tree.get_columns(cell.id):
        for attempt, reply in enumerate(column.attempts, 1):
            attempt_suffix = f", attempt {attempt}" if len(column.attempts) > 1 else ""
            yield f"#### {_escape_markdown(reply.model)}{attempt_suffix}"
            if reply.settings.system:
                yield from ("**Its own system prompt**", format_code_fence(reply.settings.system))
            for step in tree.get_steps(reply):
                yield from _iter_step_blocks(step, include_costs)
            if (mark := tree.marks.get(reply.id)) and (mark.note or mark.tags):
                yield "**Note:** " + _escape_markdown(" ".join([mark.note, *(f"#{tag}" for tag in mark.tags)]))
    yield from (_format_vote(tree, vote) for vote in tree.get_cell_votes(cell.id))


def _iter_step_blocks(reply: Reply, include_costs: bool) -> Iterator[str]:
    for result in reply.tool_results:
        yield from (f"**Result of {_escape_markdown(result.name)}**", format_code_fence(result.text))
    usage = reply.usage or Usage()
    metrics = (
        "" if reply.status == "complete" else reply.status,
        format_settings(reply.settings),
        f"first token {format_duration(reply.timing.ttft_ms)}",
        f"whole reply {format_duration(reply.timing.total_ms)}",
        f"{format_number(usage.input_tokens)} → {format_number(usage.output_tokens)} tokens",
    )
    line = _escape_markdown(" · ".join(filter(None, metrics)))
    yield f"*{line} · {format_cost(reply.cost)}*" if include_costs else f"*{line}*"
    if reply.reasoning:
        yield _format_blockquote(f"**Reasoning**\n\n{reply.reasoning}")
    yield _sanitize_markdown(reply.text)
    if citations := reply.citations:
        yield "**Sources**"
        yield "\n".join(f"{index}. {_format_citation(citation)}" for index, citation in enumerate(citations, 1))
    if include_costs and (note := describe_estimate(reply.cost)):
        yield f"*{_escape_markdown(note)}*"
    for call in reply.tool_calls:
        arguments = call.malformed or json.dumps(call.arguments, ensure_ascii=False)
        yield from (f"**Called {_escape_markdown(call.name)}**", format_code_fence(arguments))
    if reply.error:
        yield f"**Failed ({reply.error.kind.replace('_', ' ')}):** {_escape_markdown(reply.error.message)}"


def _format_citation(citation: Citation) -> str:
    if url := citation.safe_url:
        return f"[{_escape_markdown(citation.title or url)}]({quote(url, safe=_URL_PUNCTUATION)})"
    return _escape_markdown(citation.label)


def _format_vote(tree: Tree, vote: Vote) -> str:
    voter = f"Judge {vote.judge} (model-labelled)" if vote.judge else vote.voter or "Author"
    best = " and ".join(tree.replies[reply].model for reply in vote.best)
    outcome = "all bad" if not best else "a tie" if len(vote.best) == len(vote.among) else f"{best} best"
    blind_suffix = " (blind)" if vote.blind else ""
    return f"**{_escape_markdown(voter)}{blind_suffix}:** {_escape_markdown(f'{outcome}. {vote.reason}')}"


def _escape_markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _format_blockquote(text: str) -> str:
    """Sanitize again after quoting, because a tab that starts a code block does not do so after "> "."""
    return _sanitize_markdown("\n".join(f"> {line}".rstrip() for line in _sanitize_markdown(text).split("\n")))


def _sanitize_markdown(text: str) -> str:
    """Return Markdown with no HTML, image, link definition, unsafe link or unclosed code block."""
    data = replace_control_characters(re.sub(r"\r\n?", "\n", text)).strip("\n").encode()
    # A renderer with tables splits a code span at "|", so it finds tags and links that one without does not.
    dialects = _DIALECTS if b"|" in data else _DIALECTS[:1]
    # Once a tag is escaped, what it enclosed is read as Markdown, and may hold more.
    while (escaped := _inline_link_definitions(reduce(_escape_unsafe_elements, dialects, data))) != data:
        data = escaped
    text = data.decode()
    *_, (event, span) = pyromark.events_with_range(text + "\n\nend")
    is_open = event == {"End": "CodeBlock"} and (fence := _FENCE.match(data[span["start"] :].decode()))
    return f"{text}\n{fence[1]}" if is_open and fence else text


def _escape_unsafe_elements(data: bytes, dialect: pyromark.Options) -> bytes:
    chunks, offset = [], 0
    for event, span in pyromark.events_with_range(data.decode(), options=dialect):
        if span["start"] < offset:
            continue
        source = data[span["start"] : span["end"]]
        match event:
            case {"Html": _} | {"InlineHtml": _} | {"Start": {"Image": _}}:
                escaped = _HTML_OR_IMAGE_START.sub(_add_backslash, source)
            case {"Start": {"Link": {"link_type": "Autolink", "dest_url": url}}} if not SAFE_URL.match(url):
                escaped = b"\\" + source
            case {"Start": {"Link": {"link_type": "Inline", "dest_url": url}}} if not SAFE_URL.match(url):
                escaped = source.replace(b"](", rb"]\(")
            case _:
                continue
        chunks += [data[offset : span["start"]], escaped]
        offset = span["end"]
    return b"".join([*chunks, data[offset:]])


def _inline_link_definitions(data: bytes) -> bytes:
    """Escape link definitions such as "[1]: URL", which would apply to the whole file, and inline their URLs."""
    if b"]:" not in data:
        return data
    chunks, offset = [], 0
    for event, span in pyromark.events_with_range(data.decode()):
        start, end = span["start"], span["end"]
        if start < offset:
            continue
        match event:
            case {"Start": {"Link": {"link_type": "Reference" | "Collapsed" | "Shortcut" as kind, "dest_url": url}}}:
                label = data[start:end]
                if kind == "Reference":
                    label = label[: label.rindex(b"]", 0, label.rindex(b"[")) + 1]
                # The parser leaves the empty brackets of "[1][]" out of its range.
                end += 2 * (kind == "Collapsed")
                replacement = label + f"({quote(url, safe=_URL_PUNCTUATION)})".encode()
            case {"Start": {"Link": _} | {"CodeBlock": _}}:
                replacement = data[start:end]
            case {"Start": _} | {"End": _}:
                continue
            case _:
                replacement = data[start:end]
        # A definition has no event, so it lies between two.
        chunks += [data[offset:start].replace(b"]:", rb"]\:"), replacement]
        offset = end
    return b"".join([*chunks, data[offset:].replace(b"]:", rb"]\:")])


def _add_backslash(match: re.Match[bytes]) -> bytes:
    return match[0] if len(match[1]) % 2 else b"\\" + match[0]


def format_code_fence(text: str, language: str = "") -> str:
    """Return `text` as a code block in `language`. The fence is longer than any backtick run in `text`."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
