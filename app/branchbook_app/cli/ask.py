"""The commands that call models: `ask`, `retry` and `handoff`."""

from typing import Any, get_args

import click

from branchbook import InputError, Turn, Workspace
from branchbook.core.json_output import serialize_reply
from branchbook.core.notebook import HandOffKind
from branchbook_app.cli.ask_options import (
    allow_unpriced_option,
    experiment_options,
    lane_options,
    notebook_options,
    read_ask_options,
)
from branchbook_app.cli.dry_run import report_dry_run
from branchbook_app.cli.interrupts import InterruptState, handle_interrupts
from branchbook_app.cli.options import build_choice_type
from branchbook_app.cli.output import json_option, print_json, print_message
from branchbook_app.cli.replies import print_metrics, print_reply, wait_for_turn
from branchbook_app.cli.stdin import prepend_stdin


@click.command("ask")
@click.argument("prompt", required=False)
@lane_options
@notebook_options
@click.option("--repeat", type=int, metavar="N", help="Ask each model N times, for the spread of its speed and cost.")
@experiment_options
@click.option("--dry-run", is_flag=True, help="Show what each lane would be sent, and send nothing.")
@json_option
def ask_command(
    prompt: str | None,
    models: tuple[str, ...],
    repeat: int | None,
    concurrency: int | None,
    yes: bool,
    dry_run: bool,
    as_json: bool,
    **option_values: Any,
) -> int:
    """Send PROMPT, or piped text, to every model at once."""
    with handle_interrupts() as interrupt_state, Workspace() as workspace:
        options = read_ask_options(workspace, option_values)
        has_tool_results = options.get("tool_results") or options.get("run_tools")
        text = "" if prompt is None and has_tool_results else prepend_stdin(prompt)
        if repeat is not None:
            from branchbook_app.cli.experiment_runs import run_experiment

            proposal = workspace.experiments.repeat(text, models, repeat, concurrency=concurrency, **options)
            return run_experiment(proposal, dry_run=dry_run, skip_confirmation=yes, as_json=as_json)
        if dry_run:
            return report_dry_run(workspace.check(text, models, **options), options.get("notebook"), as_json)
        return _report_turn(workspace.ask(text, models, wait=False, **options), interrupt_state, as_json)


@click.command("retry")
@click.argument("reply")
@allow_unpriced_option
@json_option
def retry_command(reply: str, allow_unpriced: bool, as_json: bool) -> int:
    """Ask REPLY's question again, keeping both attempts."""
    with handle_interrupts() as interrupt_state, Workspace() as workspace:
        turn = workspace.retry(reply, allow_unpriced=allow_unpriced, wait=False)
        if not turn.runs:
            raise InputError(f"That reply has been retried already. `branchbook show {turn.notebook}` has the newest.")
        return _report_turn(turn, interrupt_state, as_json)


@click.command("handoff")
@click.argument("reply")
@click.argument("kind", type=build_choice_type(get_args(HandOffKind)))
@click.option("-m", "--model", required=True, metavar="MODEL", help="The model to hand it to, by name or in words.")
@click.option("--request", metavar="TEXT", help="What to ask, in place of the usual words.")
@json_option
def handoff_command(reply: str, kind: HandOffKind, model: str, request: str | None, as_json: bool) -> int:
    """Have a model review, compress or continue REPLY, or merge its cell's replies."""
    with handle_interrupts() as interrupt_state, Workspace() as workspace:
        return _report_turn(workspace.hand_off(reply, kind, model, request, wait=False), interrupt_state, as_json)


def _report_turn(turn: Turn, interrupt_state: InterruptState, as_json: bool) -> int:
    interrupt_state.should_raise = False
    for lane_state in turn.lane_states:
        model, reply = lane_state.lane.model, lane_state.reply
        if reply and lane_state.kind == "out":
            print_message(
                f"{model} sits out: its last reply is {reply.status}. Run `branchbook retry {reply.id}`.", err=True
            )
        elif reply and lane_state.kind == "borrowed":
            print_message(f"{model} is new here, and continues the thread of {reply.model}.", err=True)
    wait_for_turn(turn, interrupt_state)
    replies = turn.replies
    last_reply_ids = {reply.id for reply in replies}
    other_calls = [call for run in turn.runs for call in run.calls if call.id not in last_reply_ids]
    if as_json:
        print_json(
            {
                "notebook": turn.notebook,
                "replies": list(map(serialize_reply, replies)),
                "other_calls": list(map(serialize_reply, other_calls)),
                "sitting_out": [
                    {"model": lane_state.lane.model, "reply": lane_state.follows} for lane_state in turn.blocked_lanes
                ],
            }
        )
    else:
        for reply in replies:
            print_reply(reply)
        print_metrics([*other_calls, *replies])
        if tool_caller := next((reply for reply in replies if reply.tool_calls and reply.status == "complete"), None):
            result_option = f"--tool-result {tool_caller.tool_calls[0].id}=TEXT"
            print_message(f"Answer with: branchbook ask --from {tool_caller.id} {result_option}", dim=True)
        elif replies and not any(reply.status == "complete" for reply in replies):
            print_message(f"Try again with: branchbook retry {replies[0].id}", dim=True)
        else:
            print_message(f"Continue with: branchbook ask --notebook {turn.notebook} PROMPT", dim=True)
    if unsaved_models := [run.call.reply.model for run in turn.runs if run.is_unsaved]:
        print_message(f"Error: what {' and '.join(unsaved_models)} wrote was not saved, so keep this output.", err=True)
    lacks_answer = any(reply.status != "complete" or reply.is_blank for reply in replies)
    return int(bool(turn.blocked_lanes or unsaved_models) or lacks_answer)
