"""Every call as a row, for CSV and Parquet."""

import json

import pyarrow as pa

from branchbook.core.base_model import Json
from branchbook.core.formatting import format_settings
from branchbook.core.json_output import USAGE_FIELDS, serialize_reply
from branchbook.core.reply import Reply
from branchbook.core.tree import Tree

_TEXT_COLUMNS = ("model", "prompt", "text", "status", "purpose", "settings", "reasoning")
_SCHEMA = pa.schema(
    {
        **dict.fromkeys((*_TEXT_COLUMNS, "tool_calls"), pa.string()),
        **dict.fromkeys(USAGE_FIELDS, pa.int64()),
        "cost_usd": pa.float64(),
        "cost_source": pa.string(),
        **dict.fromkeys(("ttft_ms", "first_answer_ms", "total_ms", "tokens_per_second"), pa.float64()),
        **dict.fromkeys(("votes", "votes_won"), pa.int64()),
        **dict.fromkeys(("note", "tags", "error_kind", "error"), pa.string()),
        **dict.fromkeys(("id", "follows", "cell", "notebook"), pa.string()),
        "imported": pa.bool_(),
        "created": pa.timestamp("us", "UTC"),
        **dict.fromkeys(("citations", "cost_reason"), pa.string()),
    }
)


def build_reply_table(tree: Tree, *, include_reasoning: bool = True, include_costs: bool = True) -> pa.Table:
    rows = [_build_row(tree, reply) for cell in tree.cells for reply in tree.get_calls(cell)]
    included_by_column = {
        "reasoning": include_reasoning,
        "cost_usd": include_costs,
        "cost_source": include_costs,
        "cost_reason": include_costs,
    }
    omitted_columns = [column for column, is_included in included_by_column.items() if not is_included]
    return pa.Table.from_pylist(rows, _SCHEMA).drop_columns(omitted_columns)


def _build_row(tree: Tree, reply: Reply) -> Json:
    serialized, mark = serialize_reply(reply), tree.marks.get(reply.id)
    votes = [vote for vote in tree.get_cell_votes(reply.cell) if reply.id in vote.among and not vote.judge]
    return {
        **serialized,
        **(serialized["usage"] or {}),
        "notebook": reply.notebook,
        "cell": reply.cell,
        "settings": format_settings(reply.settings),
        "prompt": tree.cells[reply.cell].text,
        "tool_calls": json.dumps(serialized["tool_calls"], ensure_ascii=False) if reply.tool_calls else None,
        "citations": json.dumps(serialized["citations"], ensure_ascii=False) if reply.citations else None,
        "votes": len(votes),
        "votes_won": sum(vote.best == (reply.id,) for vote in votes),
        "note": mark and mark.note,
        "tags": mark and ", ".join(mark.tags),
        "error_kind": reply.error and reply.error.kind,
        "error": reply.error and reply.error.message,
        "imported": reply.imported,
        "created": reply.created,
    }
