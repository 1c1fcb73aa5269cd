"""The SQL tab: the user's query, its result, and a reference of the views."""

import json
from functools import partial

import pyarrow as pa
import streamlit as st

from branchbook import BranchbookError
from branchbook.core.formatting import format_count
from branchbook.core.queries import DEFAULT_QUERY_TIMEOUT_SECONDS, MAX_QUERY_TIMEOUT_SECONDS
from branchbook.formats.exporters.table_writer import MEDIA_TYPES, TableFormat, encode_table, iter_json_rows
from branchbook_app.server.app_state import get_workspace

_MAX_VISIBLE_ROWS, _MAX_VISIBLE_CHARACTERS = 1000, 2000
_EXAMPLE_QUERY = """SELECT model, count(*) AS calls, sum(cost_usd) AS usd,
       count(*) FILTER (cost_source = 'unknown') AS unpriced,
       round(median(ttft_ms)) AS first_token_ms
FROM replies
WHERE NOT imported
GROUP BY model
ORDER BY usd DESC"""
_STYLE = "<style>.st-key-costs-query textarea { font: 13px/1.5 ui-monospace, Menlo, Consolas, monospace; }</style>"


def render_sql_tab() -> None:
    st.html(_STYLE)
    query_column, reference_column = st.columns([5, 2], gap="medium")
    with reference_column:
        _render_view_reference()
    with query_column:
        with st.form("costs-sql", border=False):
            query = st.text_area(
                "Query",
                _EXAMPLE_QUERY,
                height=170,
                key="costs-query",
                persist_state="session",
                label_visibility="collapsed",
            )
            with st.container(horizontal=True, vertical_alignment="center"):
                is_submitted = st.form_submit_button("Run", type="primary")
                st.caption("One read-only query, in DuckDB's SQL. Ctrl+Enter runs it.", width="stretch")
                st.caption("Time limit, s", width="content")
                timeout_seconds = st.number_input(
                    "Time limit in seconds",
                    1,
                    int(MAX_QUERY_TIMEOUT_SECONDS),
                    int(DEFAULT_QUERY_TIMEOUT_SECONDS),
                    30,
                    label_visibility="collapsed",
                    width=90,
                )
        if is_submitted:
            _run_query(query, timeout_seconds)
        if (result := st.session_state.get("costs-result")) is not None:
            _render_result(result)


def _run_query(query: str, timeout_seconds: float) -> None:
    st.session_state.pop("costs-result", None)
    try:
        with st.spinner("Running", show_time=True):
            st.session_state["costs-result"] = get_workspace().costs.query(query, timeout_seconds)
    except BranchbookError as error:
        st.error("The query gave no result.", icon=":material/error:")
        # DuckDB marks the error position with a caret, which needs a monospace font.
        st.code(str(error), language=None, wrap_lines=True)


def _export_table(table: pa.Table, table_format: TableFormat) -> bytes:
    return encode_table(get_workspace().exports.redact_table(table), table_format)


def _render_result(table: pa.Table) -> None:
    rows = [list(map(_format_value, row)) for row in iter_json_rows(table.slice(0, _MAX_VISIBLE_ROWS))]
    columns = {name: [row[index] for row in rows] for index, name in enumerate(table.column_names)}
    with st.container(horizontal=True, vertical_alignment="center"):
        truncation_note = (
            f", of which {_MAX_VISIBLE_ROWS:,} are shown. A download has them all"
            if table.num_rows > _MAX_VISIBLE_ROWS
            else ""
        )
        st.caption(f"{format_count(table.num_rows, 'row')}{truncation_note}.", width="stretch")
        for table_format, media_type in MEDIA_TYPES.items():
            label, content = "CSV" if table_format == "csv" else "Parquet", partial(_export_table, table, table_format)
            st.download_button(
                label, content, f"query.{table_format}", media_type, icon=":material/download:", on_click="ignore"
            )
    # The default format would round a small cost to 0.
    unrounded_column = st.column_config.NumberColumn(format="plain")
    formats = {
        name: unrounded_column for name, values in columns.items() if any(isinstance(value, float) for value in values)
    }
    st.dataframe(columns, column_config=formats, hide_index=True, placeholder="NULL", row_height=32)


def _format_value(value: object) -> object:
    if isinstance(value, int) and abs(value) > 2**53:
        # As a number it would lose precision in JavaScript, or overflow the column's type.
        return str(value)
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and len(value) > _MAX_VISIBLE_CHARACTERS:
        return value[:_MAX_VISIBLE_CHARACTERS] + "…"
    return value


def _render_view_reference() -> None:
    views = {view.name: view for view in get_workspace().costs.views}
    view = views[st.selectbox("View", list(views), format_func="Columns of {}".format, label_visibility="collapsed")]
    with st.container(border=True, height=560):
        lines = (f"**{column.name}**\u2002{column.description}" for column in view.columns)
        st.caption(f"{view.description}.\n\n" + "  \n".join(lines))
