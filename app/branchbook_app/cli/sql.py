"""`branchbook sql`."""

import json
from typing import Any

import click

from branchbook import Workspace
from branchbook.core.formatting import format_count, truncate_line
from branchbook.core.text_decoding import decode_text
from branchbook.costs.service import CostService
from branchbook_app.cli.output import json_option, print_json, print_message, print_table, sanitize_text
from branchbook_app.cli.stdin import read_stdin

_MAX_VISIBLE_ROWS, _MAX_VISIBLE_CHARACTERS = 200, 80
_MAX_QUERY_BYTES = 2**20


@click.command(
    "sql", epilog=f"Views: {', '.join(view.name for view in CostService.views)}. DESCRIBE lists a view's columns."
)
@click.argument("query")
@click.option("-o", "--output", metavar="FILE", help="Write the result to a .csv or .parquet file.")
@click.option("--timeout", type=float, metavar="SECONDS", help="The time limit. 30 unless given.")
@json_option
def sql_command(query: str, output: str | None, timeout: float | None, as_json: bool) -> None:
    """Run one read-only QUERY in DuckDB's SQL. With -, it is read from standard input."""
    from branchbook.formats.exporters.table_writer import detect_table_format, iter_json_rows, write_table

    if output:
        # Reject an unsupported file extension before the query runs.
        detect_table_format(output)
    if query == "-":
        query = decode_text(read_stdin(_MAX_QUERY_BYTES), "The query")
    with Workspace() as workspace:
        table = workspace.costs.query(query, timeout)
        if output:
            write_table(workspace.exports.redact_table(table), output)
            print_message(f"Wrote {format_count(table.num_rows, 'row')} to {output}.", err=True)
    if as_json:
        print_json([dict(zip(table.column_names, row, strict=True)) for row in iter_json_rows(table)])
    elif not output:
        rows = list(iter_json_rows(table.slice(0, _MAX_VISIBLE_ROWS)))
        headings = [
            (">" if any(isinstance(row[index], int | float) for row in rows) else "")
            + sanitize_text(_format_value(name))
            for index, name in enumerate(table.column_names)
        ]
        if table.column_names == ["explain_key", "explain_value"]:
            print_message("\n".join(plan for _, plan in rows))
            return
        print_table(headings, [list(map(_format_value, row)) for row in rows])
        truncation_note = (
            f", of which {_MAX_VISIBLE_ROWS} are shown. --json and -o give all"
            if table.num_rows > _MAX_VISIBLE_ROWS
            else ""
        )
        print_message(f"{format_count(table.num_rows, 'row')}{truncation_note}.", err=True, dim=True)


def _format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    text = "NULL" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return truncate_line(text, _MAX_VISIBLE_CHARACTERS)
