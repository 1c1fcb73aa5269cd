"""An experiment in a terminal: its quote, its progress, and its results."""

from branchbook import InputError
from branchbook.core.formatting import format_count
from branchbook.core.json_output import serialize_reply
from branchbook.experiments import formatting
from branchbook.experiments.results import ExperimentResults
from branchbook.experiments.service import ExperimentProposal
from branchbook_app.cli.confirmation import confirm_cost, is_interactive
from branchbook_app.cli.dry_run import serialize_quote, serialize_total_quote
from branchbook_app.cli.job_progress import wait_for_job
from branchbook_app.cli.output import print_json, print_message, print_table


def run_experiment(proposal: ExperimentProposal, *, dry_run: bool, skip_confirmation: bool, as_json: bool) -> int:
    quote = proposal.quote
    if dry_run:
        if as_json:
            _print_quote_json(proposal)
        else:
            _print_quote(proposal, err=False)
            print_message("Nothing was sent.")
        return int(bool(quote.problems))
    if quote.problems:
        raise InputError(quote.problems[0])
    _print_quote(proposal, err=True)
    if not skip_confirmation:
        confirm_cost(quote.quotes)
    results = wait_for_job(proposal.start(pause_on_overrun=is_interactive() and not skip_confirmation))
    if as_json:
        replies = list(map(serialize_reply, results.replies))
        print_json({"notebook": results.notebook, "replies": replies, **formatting.serialize_results(results)})
    else:
        _print_results(results)
    _print_resume_commands(results)
    return int(results.progress.done < results.progress.total)


def _print_quote(proposal: ExperimentProposal, *, err: bool) -> None:
    quote = proposal.quote
    if quote.lanes:
        table = formatting.build_quote_table(quote)
        print_table(table.headings, table.rows, err=err)
    for note in quote.notes:
        print_message(note, err=err)
    for problem in quote.problems:
        print_message(problem, err=err, fg="red")
    print_message(f"In all: {quote}." if quote.calls else "There is nothing left to ask.", err=err)


def _print_quote_json(proposal: ExperimentProposal) -> None:
    quote, experiment = proposal.quote, proposal.experiment
    lanes = [
        {
            "model": lane_estimate.lane.model,
            "calls": lane_estimate.call_count,
            "estimated_input_tokens": lane_estimate.input_tokens,
            "concurrency": lane_estimate.concurrency,
            "quote": serialize_quote(lane_estimate.quote),
            "problem": lane_estimate.problem,
        }
        for lane_estimate in quote.lanes
    ]
    notebook = experiment.notebook if proposal.is_resume or experiment.kind == "replay" else None
    total = {**serialize_total_quote(quote.quotes), "calls": quote.calls}
    print_json({"notebook": notebook, "replies": [], "lanes": lanes, "quote": total, "notes": list(quote.notes)})


def _print_results(results: ExperimentResults) -> None:
    spread_tables = [formatting.build_statistics_table(results)] if results.experiment.kind == "repeat" else []
    for table in (*spread_tables, formatting.build_totals_table(results)):
        print_message()
        print_table(table.headings, table.rows)
    print_message()
    for problem in formatting.list_problems(results):
        print_message(problem, fg="red")
    for note in formatting.list_notes(results):
        print_message(note, dim=True)
    print_message(f"{formatting.format_progress(results.progress)}. Read them with: branchbook show {results.notebook}")
    if results.experiment.kind == "batch" and sum(bool(lane.progress.done) for lane in results.lanes) > 1:
        # Expected answers count as a check, so `decide` needs no votes.
        is_scored = any(cell.expected or cell.checks for cell in results.tree.cells.values())
        next_step = (
            "Choose a model with: branchbook decide" if is_scored else "Say which are best with: branchbook vote"
        )
        print_message(f"{next_step} {results.notebook}")


def _print_resume_commands(results: ExperimentResults) -> None:
    counts, command = results.progress, f"branchbook resume {results.experiment.id}"
    if counts.waiting:
        print_message(f"To make the {format_count(counts.waiting, 'call')} left: {command}", err=True)
    if counts.failed:
        print_message(f"To try {formatting.format_retry_label(results)}: {command} --again", err=True)
