"""`branchbook vote`, `judge` and `check`."""

import sys
from dataclasses import asdict
from typing import IO

import click

from branchbook import InputError, Workspace
from branchbook.core.base_model import Json
from branchbook.core.cost_estimate import sum_quotes
from branchbook.core.feedback import Check, Scope
from branchbook.core.formatting import format_total, truncate_line
from branchbook.core.text_decoding import decode_text
from branchbook.reviewing.checks import describe_check, make_check
from branchbook.reviewing.judge import JudgePlan
from branchbook.reviewing.pass_rates import CheckReport
from branchbook.reviewing.service import get_verdict_cost
from branchbook.runs.tools.definitions import MAX_FILE_BYTES
from branchbook_app.cli.confirmation import confirm_cost, is_interactive
from branchbook_app.cli.interactive_vote import list_unvoted_cells, run_voting_session
from branchbook_app.cli.job_progress import wait_for_job
from branchbook_app.cli.options import add_scope_options
from branchbook_app.cli.output import json_option, print_json, print_message, print_table, serialize_contender
from branchbook_app.cli.stdin import InputFile

_MAX_LISTED_FAILURES = 10


@click.command("vote")
@add_scope_options
@click.option("--best", multiple=True, metavar="REPLY", help="The best reply of its cell. Give several for a tie.")
@click.option("--tie", metavar="CELL", help="All its replies are equally good.")
@click.option("--all-bad", metavar="CELL", help="None of its replies will do.")
@click.option("--undo", metavar="CELL", help="Take back your vote.")
@json_option
def vote_command(scope: Scope, best: tuple[str, ...], tie: str, all_bad: str, undo: str, as_json: bool) -> None:
    """Vote on a cell. With no verdict, walk blind through those that wait, or list them if there is no terminal."""
    if sum(map(bool, (best, tie, all_bad, undo))) > 1:
        raise InputError("Give one of --best, --tie, --all-bad and --undo.")
    with Workspace() as workspace:
        if not (best or tie or all_bad or undo):
            if sys.stdin.isatty() and sys.stdout.isatty() and not as_json:
                run_voting_session(workspace.reviews.start_voting_session(scope))
            else:
                list_unvoted_cells(workspace, scope, as_json)
            return
        replies = list(map(workspace.reply, best))
        if not (replies or scope.notebook):
            raise InputError("Name the cell's notebook too: branchbook vote NOTEBOOK --tie CELL.")
        tree = workspace.notebooks.get(scope.notebook or replies[0].notebook)
        cell = tree.get_cell(replies[0].cell if replies else (tie or all_bad or undo).strip().lower())
        if undo:
            workspace.opinions.delete_vote(cell.notebook, cell.id)
        else:
            workspace.opinions.vote(
                cell.notebook, cell.id, [reply.id for reply in (tree.get_candidates(cell.id) if tie else replies)]
            )
        vote = workspace.notebooks.get(cell.notebook).get_user_vote(cell.id)
    if as_json:
        fields = vote and vote.model_dump(mode="json", include={"among", "best", "blind"})
        print_json({"notebook": cell.notebook, "cell": cell.id, "vote": fields})
    elif vote:
        print_message(f"Voted: {', '.join(tree.get_reply(reply).model for reply in vote.best) or 'all bad'}.")
    else:
        print_message("The cell has no vote of yours now.")


@click.command("judge")
@add_scope_options
@click.option("-m", "--model", required=True, metavar="MODEL", help="The judge, by name or in words.")
@click.option("--rubric", metavar="TEXT", help="What to score against. It is saved with NOTEBOOK.")
@click.option("--dry-run", is_flag=True, help="Give the quote, and make no call.")
@click.option("--yes", is_flag=True, help="Do not ask if a run may cost over $1 or passes its quote.")
@click.option("--allow-unpriced", is_flag=True, help="Under a limit, use a paid judge whose price is unknown.")
@json_option
def judge_command(
    scope: Scope, model: str, rubric: str | None, dry_run: bool, yes: bool, allow_unpriced: bool, as_json: bool
) -> int:
    """Have a model score each cell's replies, blind and in both orders. No cell is paid for twice.

    With no NOTEBOOK, it judges every notebook, after giving a quote.
    """
    with Workspace() as workspace:
        plan = workspace.reviews.quote(model, scope, rubric)
        print_message(f"{plan} {plan.warning}".strip(), err=as_json or not dry_run)
        if dry_run:
            for problem in plan.skipped:
                print_message(f"Left out {problem.message}", err=True, fg="yellow")
            if as_json:
                print_json(_serialize_judge_quote(plan))
            return 0
        if not yes:
            confirm_cost(plan.quotes)
        if scope.notebook and rubric is not None:
            workspace.notebooks.set_rubric(scope.notebook, rubric)
        options = {"allow_unpriced": allow_unpriced, "pause_on_overrun": is_interactive() and not yes}
        report = wait_for_job(workspace.reviews.judge(plan.judge.ref, scope, rubric, **options))
        verdicts, agreement = (
            workspace.reviews.list_verdicts(report.judge, scope),
            workspace.reviews.compute_agreement(report.judge, scope),
        )
    for problem in report.problems:
        print_message(problem.message, err=True, fg="yellow")
    if as_json:
        cost = {"cost_usd": report.cost.known_usd, "calls": report.cost.calls}
        counts = {name: value for name, value in asdict(report).items() if name not in ("cost", "verdicts")}
        verdict_records = [vote.model_dump(mode="json", exclude={"voter", "judge"}) for _, vote in verdicts]
        agreement_record = asdict(agreement) | {"rate": agreement.rate and asdict(agreement.rate)}
        print_json(
            counts
            | cost
            | {
                "model_labelled": True,
                "judged": report.verdicts,
                "agreement": agreement_record,
                "verdicts": verdict_records,
            }
        )
    else:
        rows = [
            (
                truncate_line(tree.get_cell(vote.cell).text, 40),
                ", ".join(tree.get_reply(reply).model for reply in vote.best) or "all bad",
                format_total(get_verdict_cost(tree, vote)),
                truncate_line(vote.reason, 200),
            )
            for tree, vote in verdicts
        ]
        if rows:
            print_table(("prompt", "best", ">cost", "reason"), rows)
        print_message(f"{report}\n{agreement}" if verdicts else str(report))
    return int(bool(report.problems or report.not_reached))


@click.command("check")
@add_scope_options
@click.option("--contains", multiple=True, metavar="TEXT", help="The reply has this text anywhere, in any letter case.")
@click.option("--pattern", multiple=True, metavar="REGEX", help="A Python regular expression matches in it.")
@click.option("--valid-json", is_flag=True, help="It is JSON, bare or in one code block.")
@click.option("--schema", type=InputFile(), metavar="FILE", help="It is JSON that fits this JSON Schema.")
@click.option("--expected", is_flag=True, help="Its final answer is the cell's expected answer.")
@click.option("--exact", is_flag=True, help="It is the expected answer and nothing more.")
@click.option("--answers", is_flag=True, help="List every reply's extracted answer, not only those that failed.")
@click.option("--clear", is_flag=True, help="First remove the notebook's checks.")
@json_option
def check_command(
    scope: Scope,
    contains: tuple[str, ...],
    pattern: tuple[str, ...],
    schema: IO[bytes] | None,
    as_json: bool,
    **flags: bool,
) -> int:
    """Add any checks given to NOTEBOOK, and print each model's pass rates and the answers that failed."""
    checks = [make_check("contains", text) for text in contains] + [make_check("pattern", text) for text in pattern]
    if schema:
        checks.append(make_check("schema", decode_text(schema.read(MAX_FILE_BYTES + 1), schema.name)))
    checks_by_flag = {
        "valid_json": Check(kind="json"),
        "expected": Check(kind="expected"),
        "exact": Check(kind="expected", value="exact"),
    }
    checks += [check for flag, check in checks_by_flag.items() if flags[flag]]
    if (checks or flags["clear"]) and not scope.notebook:
        raise InputError("Checks belong to a notebook. Name one: branchbook check NOTEBOOK --contains TEXT.")
    with Workspace() as workspace:
        if checks or flags["clear"]:
            workspace.reviews.add_checks(scope.notebook, checks, replace=flags["clear"])
        report = workspace.reviews.check(scope)
    for problem in report.problems:
        print_message(problem, err=True, fg="yellow")
    if as_json:
        print_json(_serialize_check_report(report))
    elif report.results:
        _print_pass_rates(report)
        _print_answers(report, include_passed=flags["answers"])
    elif not (report.problems or report.cut_by_budget):
        print_message("No check applies to a reply. Add one, such as --contains TEXT.", err=True)
    if report.cut_by_budget:
        print_message(report.budget_notice, err=True, fg="yellow")
    return int(bool(report.problems))


def _print_pass_rates(report: CheckReport) -> None:
    criteria = report.criteria
    check_columns, overall_heading = (report.checks, "passes every check") if len(criteria) > 1 else ([], criteria[0])
    rows = [
        (
            *(rate.contender.name, rate.overall.as_percent),
            *(estimate.as_percent if (estimate := rate.by_check.get(check)) else "" for check in check_columns),
            *(f"{rate.prompt_count:,}", f"{rate.failed_count:,}"),
        )
        for rate in report.rates
    ]
    print_table(
        (
            "model",
            f"{overall_heading} (95% interval)",
            *map(describe_check, check_columns),
            ">prompts",
            ">failed calls",
        ),
        rows,
    )


def _print_answers(report: CheckReport, *, include_passed: bool) -> None:
    graded = [result for result in report.results if result.extracted_answer is not None]
    visible_results = (
        graded if include_passed else [result for result in graded if result.failed_checks][:_MAX_LISTED_FAILURES]
    )
    rows = [
        (
            truncate_line(result.cell.text, 40),
            result.outcome.contender.name,
            truncate_line(result.cell.expected_text, 40),
            truncate_line(result.extracted_answer or "(none)", 40),
            "fail" if result.failed_checks else "pass",
        )
        for result in visible_results
    ]
    if rows:
        print_message("")
        print_table(("prompt", "model", "expected", "extracted", "result"), rows)
    if len(visible_results) < len(graded):
        print_message(f"--answers lists the extracted answers of all {len(graded):,} graded replies.", err=True)


def _serialize_judge_quote(plan: JudgePlan) -> Json:
    low, high, unpriced_count = sum_quotes(plan.quotes)
    return {
        "judge": plan.judge.ref,
        "cells": len(plan.request_pairs),
        "calls": len(plan.quotes),
        "already_judged": plan.already_judged,
        "low_usd": None if unpriced_count else float(low),
        "high_usd": None if unpriced_count else float(high),
        "problems": list(map(asdict, plan.skipped)),
    }


def _serialize_check_report(report: CheckReport) -> Json:
    models = [
        serialize_contender(rate.contender)
        | {"prompts": rate.prompt_count, "failed": rate.failed_count, "pass_rate": asdict(rate.overall)}
        | {"by_check": [(estimate := rate.by_check.get(check)) and asdict(estimate) for check in report.checks]}
        for rate in report.rates
    ]
    failed_reply_ids = [result.outcome.reply.id for result in report.results if result.failed_checks]
    replies = [
        serialize_contender(result.outcome.contender)
        | {
            "reply": result.outcome.reply.id,
            "cell": result.cell.id,
            "expected": result.cell.expected_answers,
            "extracted_answer": result.extracted_answer,
            "passed": not result.failed_checks,
        }
        for result in report.results
    ]
    return {
        "checks": [check.model_dump() for check in report.checks],
        "models": models,
        "missed": failed_reply_ids,
        "replies": replies,
        "cut_by_budget": [entry.reply.id for entry in report.cut_by_budget],
        "problems": report.problems,
    }
