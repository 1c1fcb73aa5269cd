"""`branchbook export`."""

import sys

import click

from branchbook import InputError, Workspace
from branchbook.core.system.files import expand_path
from branchbook.core.tree import Tree
from branchbook.formats.exporting import FORMATS, Export, Format, detect_format
from branchbook.formats.selection import Selection
from branchbook.render.standalone.branches import label_prompts
from branchbook_app.cli.options import build_choice_type
from branchbook_app.cli.output import json_option, print_json, print_message, sanitize_text

_ACTIVE_BRANCH = "shown"


@click.command("export")
@click.argument("notebook", required=False)
@click.option("-o", "--output", required=True, metavar="FILE", help="The file to write, or - for standard output.")
@click.option("--format", "kind", type=build_choice_type(FORMATS), help="Default: by FILE's ending.")
@click.option(
    "--branch", metavar="CELL", help=f"Only the branch that ends in CELL. '{_ACTIVE_BRANCH}' is the one on view."
)
@click.option("--cell", "cells", multiple=True, metavar="CELL", help="Only this cell. Repeat it for more.")
@click.option("--no-system", is_flag=True, help="Leave out system prompts.")
@click.option("--no-reasoning", is_flag=True, help="Leave out reasoning and signatures.")
@click.option("--no-attachments", is_flag=True, help="Leave out attachments, their names and their text.")
@click.option("--no-costs", is_flag=True, help="Leave out costs and rates.")
@click.option("--verdict", metavar="TEXT", help="Your conclusion. It is saved in the notebook, and opens the page.")
@click.option("--blind", is_flag=True, help="html: a ballot with no model names. Import the votes that it saves.")
@click.option("--reply", metavar="REPLY", help="messages: only the thread that ends in REPLY.")
@click.option("--judges", is_flag=True, help="pairs: the judges' votes (model-labelled) in place of people's.")
@click.option("--all", "from_all", is_flag=True, help="pairs: from every notebook, in place of NOTEBOOK.")
@json_option
def export_command(
    notebook: str | None,
    output: str,
    kind: Format | None,
    branch: str | None,
    cells: tuple[str, ...],
    no_system: bool,
    no_reasoning: bool,
    no_attachments: bool,
    no_costs: bool,
    verdict: str | None,
    blind: bool,
    reply: str | None,
    judges: bool,
    from_all: bool,
    as_json: bool,
) -> None:
    """Write NOTEBOOK to FILE.html, .json, .md, .csv, .parquet or .jsonl (votes as preference pairs).

    A CELL is an id, or a prompt's number on the page and in `branchbook show`: 3, or 3b2 for prompt 3 of branch 2.
    """
    if from_all == bool(notebook):
        raise InputError("Name one notebook, or use --all for the preference pairs of all. `branchbook list` has ids.")
    if from_all and (branch or cells or verdict is not None):
        raise InputError("--branch, --cell and --verdict are for one notebook. Name it in place of --all.")
    if output == "-" and (as_json or not kind):
        raise InputError("Writing to standard output needs --format, and leaves no room for --json.")
    if output == "-" and kind == "parquet" and sys.stdout.isatty():
        raise InputError("Parquet is binary and cannot be printed to a terminal. Redirect it, or pass -o FILE.")
    with Workspace() as workspace:
        if notebook:
            tree = workspace.notebooks.get(notebook)
            notebook, cells = tree.notebook.id, tuple(_resolve_cell_id(tree, cell) for cell in cells)
            branch = branch and (
                tree.notebook.tip if branch.lower() == _ACTIVE_BRANCH else _resolve_cell_id(tree, branch)
            )
        selection = Selection(branch, cells or None, not no_system, not no_reasoning, not no_attachments, not no_costs)
        export = Export(kind or detect_format(output), selection, blind, reply and reply.strip().lower(), judges)
        if notebook and verdict is not None:
            workspace.notebooks.set_verdict(notebook, verdict)
        if output == "-":
            content = workspace.exports.content(notebook, export)
            click.echo(sanitize_text(content.decode()) if sys.stdout.isatty() else content, nl=False)
            return
        size = workspace.exports.save(notebook, output, export)
    if as_json:
        path = str(expand_path(output).absolute())
        print_json({"notebook": notebook, "path": path, "format": export.format, "bytes": size})
    else:
        omitted_text = f", without {', '.join(selection.omissions)}" if selection.omissions else ""
        print_message(f"Wrote {output} ({max(1, round(size / 1000)):,} KB){omitted_text}.")


def _resolve_cell_id(tree: Tree, name: str) -> str:
    name = name.strip().lower()
    ids_by_label = {label: cell_id for cell_id, label in label_prompts(tree).items()}
    return tree.get_cell(ids_by_label.get(name, name)).id
