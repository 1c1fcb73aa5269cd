"""Notebooks, cells, calls, votes and marks as rows, and back.

Text is stored once: in a column, where it can be searched, with only each part's length left in `detail`.
"""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from duckdb import DuckDBPyConnection

from branchbook.core.base_model import FrozenModel
from branchbook.core.feedback import Mark, Vote
from branchbook.core.notebook import Cell, Notebook
from branchbook.core.reply import Reply
from branchbook.core.tree import Tree
from branchbook.core.usage import Usage
from branchbook.providers.catalog.pricing import compute_cache_saving

type Row = tuple[Any, ...]

# The cell of a call that a restore kept only for its cost. Such a call is in the ledger, and in no notebook's tree.
NO_CELL = ""

_NO_USAGE = Usage.model_construct()
_encode_compact_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def append_rows(db: DuckDBPyConnection, table: str, rows: list[Row]) -> None:
    if rows:
        with db.appender(table) as appender:
            appender.append_rows(rows)


def put_notebook(db: DuckDBPyConnection, notebook: Notebook, edited_cell_ids: list[str]) -> None:
    """Insert or replace `notebook`'s row, and delete the rows of `edited_cell_ids`, which the caller appends again."""
    db.execute("INSERT OR REPLACE INTO notebooks VALUES (?, ?, ?, ?, ?)", build_notebook_row(notebook))
    if edited_cell_ids:
        db.execute("DELETE FROM cells WHERE notebook = ? AND id IN ?", [notebook.id, edited_cell_ids])


def to_naive_utc(value: datetime) -> datetime:
    """Convert `value` to naive UTC, because DuckDB needs pytz to fetch a timestamp with a time zone."""
    return value.astimezone(UTC).replace(tzinfo=None)


def build_notebook_row(notebook: Notebook) -> Row:
    return (
        notebook.id,
        notebook.title,
        to_naive_utc(notebook.updated),
        notebook.deleted,
        notebook.model_dump_json(),
    )


def build_cell_row(cell: Cell) -> Row:
    return (
        cell.id,
        cell.notebook,
        cell.parent,
        cell.kind,
        to_naive_utc(cell.created),
        cell.text,
        _serialize_detail(cell),
    )


def build_call_row(reply: Reply) -> Row:
    usage, timing = reply.usage or _NO_USAGE, reply.timing
    saved_usd = compute_cache_saving(usage, reply.cost)
    error_kind = reply.error.kind if reply.error else "limit" if reply.is_cut_by_budget else None
    return (
        *(reply.id, reply.notebook, reply.cell, reply.follows, reply.purpose, to_naive_utc(reply.created)),
        *(reply.model, reply.status, error_kind),
        *(usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens),
        *(usage.output_tokens, usage.reasoning_tokens, reply.cost.usd, reply.cost.source),
        *(reply.counted_usd, reply.imported),
        *(timing.ttft_ms, timing.first_answer_ms, timing.total_ms, reply.tokens_per_second),
        *(usage.cache_write_long_tokens, usage.web_searches, None if saved_usd is None else float(saved_usd)),
        *(reply.text, reply.reasoning, _serialize_detail(reply)),
    )


def parse_cell(text: str, detail: str) -> Cell:
    fields = json.loads(detail)
    _restore_part_texts(fields["parts"], "text", text, separator_length=2)
    return Cell.model_validate(fields)


def parse_reply(text: str, reasoning: str, detail: str) -> Reply:
    fields = json.loads(detail)
    _restore_part_texts(fields["parts"], "text", text, separator_length=0)
    _restore_part_texts(fields["parts"], "reasoning", reasoning, separator_length=2)
    return Reply.model_validate(fields)


def put_votes(db: DuckDBPyConnection, tree: Tree, votes: Sequence[Vote]) -> None:
    """`tree` is the notebook as it stands, with the replies that the votes name."""
    for vote in votes:
        if vote.key in tree.votes:
            delete_vote(db, vote)
    append_rows(db, "votes", [build_vote_row(tree, vote) for vote in {vote.key: vote for vote in votes}.values()])


def delete_vote(db: DuckDBPyConnection, vote: Vote) -> None:
    query = "DELETE FROM votes WHERE notebook = ? AND cell = ? AND voter = ? AND judge = ?"
    db.execute(query, [vote.notebook, *vote.key])


def put_marks(db: DuckDBPyConnection, tree: Tree, marks: Sequence[Mark]) -> None:
    if existing_ids := [mark.reply for mark in marks if mark.reply in tree.marks]:
        db.execute("DELETE FROM marks WHERE notebook = ? AND reply IN ?", [tree.notebook.id, existing_ids])
    append_rows(db, "marks", [build_mark_row(mark) for mark in {mark.reply: mark for mark in marks}.values()])


def build_vote_row(tree: Tree, vote: Vote) -> Row:
    models = [tree.get_reply(reply).model for reply in vote.among]
    return (
        *(vote.notebook, *vote.key, list(vote.among), models, list(vote.best)),
        *(vote.blind, to_naive_utc(vote.created), vote.model_dump_json()),
    )


def build_mark_row(mark: Mark) -> Row:
    return mark.notebook, mark.reply, mark.note, list(mark.tags)


def load_feedback(db: DuckDBPyConnection, notebook_id: str) -> tuple[list[Vote], list[Mark]]:
    votes = db.execute("SELECT detail FROM votes WHERE notebook = ? ORDER BY created", [notebook_id]).fetchall()
    marks = db.execute("SELECT reply, note, tags FROM marks WHERE notebook = ?", [notebook_id]).fetchall()
    return (
        [Vote.model_validate_json(detail) for (detail,) in votes],
        [Mark(notebook=notebook_id, reply=reply, note=note, tags=tags) for reply, note, tags in marks],
    )


def _serialize_detail(value: FrozenModel) -> str:
    fields = value.model_dump(mode="json", exclude_none=True)
    for part in fields["parts"]:
        if part["type"] in ("text", "reasoning"):
            part["text"] = len(part["text"])
    return _encode_compact_json(fields)


def _restore_part_texts(parts: list[dict[str, Any]], part_type: str, joined_text: str, separator_length: int) -> None:
    """`separator_length` is the length of the separator that the parts were joined with. Empty parts add none."""
    start = 0
    for part in parts:
        if part["type"] == part_type:
            length = part["text"]
            part["text"] = joined_text[start : start + length]
            start += length + separator_length if length else 0
