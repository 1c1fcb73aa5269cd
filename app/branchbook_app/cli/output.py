"""Terminal output: JSON, text and tables."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from branchbook_app.components.advice import add_command_advice

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

    from branchbook.core.feedback import Contender

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document and nothing else.")

_UNWRAPPED_WIDTH = 400


def sanitize_text(text: str) -> str:
    """Return `text` without the control characters that a terminal would interpret."""
    # Imported here, so that --help does not load pydantic.
    from branchbook.core.formatting import replace_control_characters

    return replace_control_characters(text.replace("\r\n", "\n"))


def print_message(
    text: str = "", *, err: bool = False, bold: bool = False, dim: bool = False, fg: str | None = None
) -> None:
    click.secho(sanitize_text(add_command_advice(text)), err=err, bold=bold, dim=dim, fg=fg)


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def serialize_contender(contender: Contender) -> dict[str, Any]:
    return {"name": contender.name, "model": contender.model, "settings": contender.settings}


def report_error(message: str) -> None:
    message = add_command_advice(message)
    print_message(f"Error: {message}", err=True)
    if "--json" in sys.argv[1:]:
        print_json({"error": {"message": message}})


def create_console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal else _UNWRAPPED_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def build_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """A column is right-aligned if its entry in `headings` starts with ">"."""
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        name = sanitize_text(heading.lstrip(">"))
        table.add_column(name, justify="right" if heading[:1] == ">" else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(sanitize_text, row))
    return table


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], *, err: bool = False) -> None:
    """If the table is too wide, wrap `headings` first. By default, Rich would split model names in `rows`."""
    from rich.cells import cell_len

    console, table = create_console(stderr=err), build_table(headings, rows)
    if console.measure(table, options=console.options.update_width(_UNWRAPPED_WIDTH)).maximum > console.width:
        for column in table.columns:
            unwrappable_texts = [*str(column.header).split(), *map(str, column.cells)]
            column.max_width = max(map(cell_len, unwrappable_texts), default=0) or None
    console.print(table)
