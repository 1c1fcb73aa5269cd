"""The commands `replay`, `batch` and `resume`."""

from typing import Any, get_args

import click

from branchbook import Workspace
from branchbook.core.experiment import ReplayHistory
from branchbook.core.validation import copy_validated
from branchbook.experiments.datasets.prompts import load_prompt_set, read_prompt_set
from branchbook.experiments.formatting import format_progress
from branchbook_app.cli.ask_options import allow_unpriced_option, experiment_options, model_options, read_model_options
from branchbook_app.cli.experiment_runs import run_experiment
from branchbook_app.cli.options import build_choice_type
from branchbook_app.cli.output import json_option, print_json, print_message, print_table
from branchbook_app.cli.stdin import read_stdin

_dry_run_option = click.option("--dry-run", is_flag=True, help="Show the quote, and send nothing.")
_anew_option = click.option(
    "--anew", is_flag=True, help="Start from the beginning, even if the same one is unfinished."
)


@click.command("replay")
@click.argument("notebook")
@model_options
@click.option(
    "--history",
    type=build_choice_type(get_args(ReplayHistory)),
    default="own",
    help="Whose answers each model sees; its own by default.",
)
@click.option("--through", metavar="REPLY", help="The thread that ends in this reply, not the shown branch.")
@click.option("--system", metavar="TEXT", help="A system prompt in place of the original's.")
@click.option(
    "--inherit-settings/--no-inherit-settings",
    default=True,
    help="Send the original's lane settings where no option overrides them; on by default.",
)
@experiment_options
@_anew_option
@_dry_run_option
@json_option
def replay_command(
    notebook: str, models: tuple[str, ...], yes: bool, dry_run: bool, as_json: bool, **option_values: Any
) -> int:
    """Rerun NOTEBOOK's branch on other models, turn by turn."""
    options = read_model_options(option_values)
    options["settings"] = copy_validated(options["settings"], system=options.pop("system", None))
    with Workspace() as workspace:
        proposal = workspace.experiments.replay(notebook, models, **options)
        return run_experiment(proposal, dry_run=dry_run, skip_confirmation=yes, as_json=as_json)


@click.command("batch")
@click.argument("file")
@model_options
@click.option("--column", metavar="NAME", help="The column with the prompts; prompt by default.")
@click.option("--expected-column", metavar="NAME", help='The column with the right answers, or "" for none.')
@click.option("--encoding", metavar="NAME", help="The file's encoding, such as cp1252; detected by default.")
@click.option("--template", metavar="TEXT", help="Make each prompt from this, with {{column}} filled in.")
@click.option("--system", metavar="TEXT", help="The system prompt for rows that have none.")
@experiment_options
@_anew_option
@_dry_run_option
@json_option
def batch_command(
    file: str, models: tuple[str, ...], yes: bool, dry_run: bool, as_json: bool, **option_values: Any
) -> int:
    """Ask every model every prompt in FILE: CSV, TSV, XLSX, JSONL, JSON or text; - is standard input."""
    options = {name: option_values.pop(name) for name in ("column", "template", "expected_column", "encoding")}
    prompts = (
        read_prompt_set("Piped prompts", read_stdin(), **options) if file == "-" else load_prompt_set(file, **options)
    )
    with Workspace() as workspace:
        proposal = workspace.experiments.batch(prompts, models, **read_model_options(option_values))
        return run_experiment(proposal, dry_run=dry_run, skip_confirmation=yes, as_json=as_json)


@click.command("resume")
@click.argument("experiment", required=False)
@click.option("--again", is_flag=True, help="Also repeat failed and stopped calls that may have been billed.")
@click.option("--all", "lists_all", is_flag=True, help="List complete experiments too.")
@allow_unpriced_option
@experiment_options
@_dry_run_option
@json_option
def resume_command(
    experiment: str | None, lists_all: bool, yes: bool, dry_run: bool, as_json: bool, **option_values: Any
) -> int:
    """Finish a repeat, replay or batch, by its id or its notebook's. With neither, list those that can be."""
    with Workspace() as workspace:
        if experiment is not None:
            return run_experiment(
                workspace.experiments.resume(experiment, **option_values),
                dry_run=dry_run,
                skip_confirmation=yes,
                as_json=as_json,
            )
        items = [
            item for item in workspace.experiments.list_all() if lists_all or item.progress.done < item.progress.total
        ]
    if as_json:
        print_json(
            [
                {"experiment": item.experiment.id, "state": item.state, "progress": item.progress.model_dump()}
                | item.experiment.model_dump(include={"notebook", "kind", "title"})
                for item in items
            ]
        )
    elif items:
        rows = [
            (
                item.experiment.id,
                item.experiment.kind,
                item.experiment.title,
                item.state,
                format_progress(item.progress),
            )
            for item in items
        ]
        print_table(("experiment", "kind", "title", "state", "progress"), rows)
    else:
        print_message("There is nothing to resume.")
    return 0
