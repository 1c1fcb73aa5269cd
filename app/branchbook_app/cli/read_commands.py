"""The commands that only read: `list`, `show`, `inspect`, `models` and `resolve`."""

import click

from branchbook import Workspace
from branchbook.core.base_model import Json
from branchbook.core.formatting import format_total
from branchbook.core.json_output import serialize_notebook
from branchbook.core.model import Model, format_context_window, format_model_price, list_capabilities, matches_query
from branchbook.core.notebook import Cell
from branchbook.core.tree import Tree
from branchbook.providers.catalog.pricing import get_rates
from branchbook.render.standalone.branches import label_prompts, list_branches
from branchbook_app.cli.output import json_option, print_json, print_message, print_table
from branchbook_app.cli.replies import print_metrics, print_reply
from branchbook_app.components.advice import add_command_advice


@click.command("list")
@click.argument("words", default="")
@json_option
def list_command(words: str, as_json: bool) -> None:
    """List notebooks, or those with WORDS in a title, prompt or reply."""
    with Workspace() as workspace:
        items = workspace.notebooks.search(words)
    if as_json:
        print_json([{"notebook": item.id, "title": item.title, "updated": item.updated.isoformat()} for item in items])
        return
    for item in items:
        print_message(f"{item.id}  {item.updated.astimezone():%Y-%m-%d %H:%M}  {item.title}")
    if not items:
        print_message(
            "No notebook matches." if words else "No notebooks yet. Start one with `branchbook ask`.", err=True
        )


@click.command("show")
@click.argument("notebook")
@json_option
def show_command(notebook: str, as_json: bool) -> None:
    """Print a notebook, with all its branches."""
    with Workspace() as workspace:
        tree = workspace.notebooks.get(notebook)
    if as_json:
        print_json(serialize_notebook(tree))
        return
    print_message(tree.notebook.title + "\n", bold=True)
    labels, all_branches = label_prompts(tree), list_branches(tree)
    for branch in all_branches:
        if len(all_branches) > 1:
            print_message(branch.title + "\n", bold=True)
        for _, cell in branch.cells:
            _print_cell(tree, cell, labels.get(cell.id, cell.id))
    print_message(f"Spent in all: {format_total(tree.total_cost)}")


def _print_cell(tree: Tree, cell: Cell, label: str) -> None:
    text = cell.switch.line if cell.switch else cell.text
    print_message(f"[{label}] {'Note: ' if cell.kind == 'note' else ''}{text}", bold=True, fg="blue")
    for attachment in cell.attachments:
        print_message(f"Attached: {attachment.name}", dim=True)
    print_message()
    for reply in tree.get_answers(cell.id):
        print_reply(reply)
    if calls := tree.get_calls(cell.id):
        print_metrics(calls)
        print_message()


@click.command("inspect")
@click.argument("reply")
@json_option
def inspect_command(reply: str, as_json: bool) -> None:
    """Print REPLY's request as sent, raw usage, rates and attempts, always as JSON."""
    with Workspace() as workspace:
        print_json(workspace.inspect(reply))


@click.command("models")
@click.argument("words", default="")
@json_option
def models_command(words: str, as_json: bool) -> None:
    """List the connected models, or those with WORDS in their name."""
    with Workspace() as workspace:
        models = [model for model in workspace.connections.models(wait=10) if matches_query(model, words)]
        for name, problem in workspace.connections.get_errors().items():
            print_message(f"{name}: {add_command_advice(problem)}", err=True, fg="yellow")
    if as_json:
        print_json(list(map(_serialize_model, models)))
    elif models:
        rows = [
            (
                model.ref,
                format_context_window(model),
                format_model_price(model, get_rates(model)),
                ", ".join(list_capabilities(model)),
            )
            for model in models
        ]
        print_table(("model", ">window", "price", "takes"), rows)
    else:
        print_message(
            "No models found. Set a provider's key variable, start Ollama, or run `branchbook` to connect.", err=True
        )


def _serialize_model(model: Model) -> Json:
    rates = get_rates(model)
    prices = rates and {name: float(rate) for name, rate in rates if rate is not None and name != "source"}
    metadata_fields = {
        "name",
        "context_window",
        "window_source",
        "max_output",
        "images",
        "pdfs",
        "tools",
        "reasoning",
        "efforts",
    }
    return {
        "model": model.ref,
        "provider": model.connection.provider,
        "billing": model.connection.billing,
        **model.model_dump(mode="json", include=metadata_fields),
        "prices": prices,
        "price_source": rates and rates.source,
    }


@click.command("resolve")
@click.argument("words", nargs=-1)
@click.option("--current", metavar="MODEL", help="The model that is answering now.")
@click.option("--previous", metavar="MODEL", help='The model that "go back" returns to.')
@json_option
def resolve_command(words: tuple[str, ...], current: str | None, previous: str | None, as_json: bool) -> None:
    """Show which model WORDS ask for, such as "Opus", "my plan" or "cheaper". Nothing is sent or changed.

    The exit status is 2 unless they settle on one model.
    """
    with Workspace() as workspace:
        workspace.connections.models(wait=10)
        current, previous = (name and workspace.chooser.resolve_model(name).ref for name in (current, previous))
        resolution = workspace.chooser.resolve(" ".join(words), current=current, previous=previous)
        if as_json:
            print_json(
                {
                    "outcome": resolution.outcome,
                    "models": [model.ref for model in resolution.models],
                    "line": resolution.line,
                }
            )
        else:
            print_message(resolution.line)
            rows = [
                (model.ref, workspace.chooser.get_shortest_alias(model), format_model_price(model, get_rates(model)))
                for model in resolution.models
            ]
            if rows:
                print_table(("model", "in words", "price"), rows)
    if resolution.outcome in ("choose", "none"):
        raise click.exceptions.Exit(2)
