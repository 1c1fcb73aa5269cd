"""Conversion of replies, records and query results to pandas frames."""

import re
from collections.abc import Iterable

import pandas as pd
import pyarrow as pa

from branchbook.core.base_model import Json
from branchbook.core.json_output import USAGE_FIELDS
from branchbook.core.reply import Reply

# Nullable types keep an unknown count apart from zero.
_COLUMNS = {
    **dict.fromkeys(("id", "notebook", "cell", "model", "purpose", "status", "text", "reasoning"), "string"),
    **dict.fromkeys(USAGE_FIELDS, "Int64"),
    "cost_usd": "Float64",
    "cost_source": "string",
    **dict.fromkeys(("ttft_ms", "first_answer_ms", "total_ms", "tokens_per_second"), "Float64"),
    "error": "string",
    "created": "datetime64[us, UTC]",
}


def build_reply_frame(replies: Iterable[Reply]) -> pd.DataFrame:
    rows = [
        (
            *(reply.id, reply.notebook, reply.cell, reply.model, reply.purpose, reply.status),
            *(reply.text, reply.reasoning),
            *(getattr(reply.usage, name, None) for name in USAGE_FIELDS),
            *(None if reply.cost.usd is None else float(reply.cost.usd), reply.cost.source),
            *(reply.timing.ttft_ms, reply.timing.first_answer_ms, reply.timing.total_ms),
            *(reply.tokens_per_second, reply.error and reply.error.message, reply.created),
        )
        for reply in replies
    ]
    return pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)


def build_record_frame(rows: list[Json], columns: list[str]) -> pd.DataFrame:
    """Build a frame from `rows`. Amount and count `columns` keep their numeric type even if all values are None."""
    frame = pd.DataFrame(rows, columns=columns)
    types = {name: "Float64" for name in columns if re.search(r"_(usd|ms|p\d+)$", name)}
    types |= {name: "Int64" for name in columns if name.endswith("_tokens") and not name.startswith("mean_")}
    return frame.astype(types)


def convert_table_to_frame(table: pa.Table) -> pd.DataFrame:
    """Convert `table`, casting decimal columns to float64."""
    for index, field in enumerate(table.schema):
        if pa.types.is_decimal(field.type):
            table = table.set_column(index, field.name, table[index].cast(pa.string()).cast(pa.float64()))
    frame: pd.DataFrame = table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    return frame
