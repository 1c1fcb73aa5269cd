"""Replies in a terminal."""

import json
import sys
from collections.abc import Sequence

from branchbook import Reply, Turn
from branchbook.core.cost import CostTotal, describe_estimate
from branchbook.core.formatting import format_cost, format_duration, format_number, format_total, truncate_line
from branchbook.core.json_output import list_notices
from branchbook.core.usage import Usage
from branchbook_app.cli.interrupts import InterruptState
from branchbook_app.cli.output import build_table, create_console, print_message, print_table
from branchbook_app.components.advice import add_command_advice

_REFRESH_SECONDS = 0.1


def wait_for_turn(turn: Turn, interrupt_state: InterruptState) -> None:
    """Wait for `turn`, showing one status line for each lane if standard error is a terminal."""

    def is_running() -> bool:
        if interrupt_state.was_pressed:
            turn.stop()
        return not turn.wait(_REFRESH_SECONDS).done

    if not sys.stderr.isatty():
        while is_running():
            pass
        return
    from rich.live import Live

    with Live(console=create_console(stderr=True), transient=True, auto_refresh=False) as live:
        while is_running():
            rows = []
            for run in turn.runs:
                reply, progress = run.call.get_progress()
                state = run.result.result().status if run.result.done() else progress.note or "running"
                latest_text = truncate_line((reply.text or reply.reasoning)[-36:], 36)
                tokens = f"≈{progress.output_tokens:,}"
                rows.append((reply.model, state, format_duration(reply.timing.ttft_ms), tokens, latest_text))
            live.update(build_table(("model", "status", ">first token", ">tokens", ""), rows), refresh=True)


def print_reply(reply: Reply) -> None:
    print_message(f"── {reply.model}  {reply.id}", bold=True)
    if reply.text:
        print_message(reply.text.strip("\n"))
    for index, citation in enumerate(reply.citations, 1):
        print_message(f"[{index}] {citation.label}", dim=True)
    for call in reply.tool_calls:
        print_message(f"Calls {call.name}({json.dumps(call.arguments, ensure_ascii=False)}) as {call.id}", fg="cyan")
    if reply.error:
        print_message(f"Failed ({reply.error.kind}): {add_command_advice(reply.error.hinted_message)}", fg="red")
    elif reply.status != "complete":
        print_message(reply.status.capitalize() + ".", fg="yellow")
    for notice in filter(None, (*list_notices(reply), describe_estimate(reply.cost), *reply.adaptations)):
        print_message(f"Note: {notice}", dim=True)
    print_message()


def print_metrics(replies: Sequence[Reply]) -> None:
    rows = []
    for reply in replies:
        usage, cost = reply.usage or Usage(), reply.cost
        source = cost.source if cost.source in ("reported", "computed", "estimated") else ""
        times = (
            format_duration(reply.timing.ttft_ms),
            format_duration(reply.timing.total_ms),
            format_number(reply.tokens_per_second),
        )
        tokens = format_number(usage.input_tokens), format_number(usage.output_tokens)
        status = reply.status if reply.purpose == "answer" else f"{reply.purpose}, {reply.status}"
        rows.append((reply.model, status, *times, *tokens, format_cost(cost), source))
    print_table(("model", "status", ">first token", ">total", ">tok/s", ">in", ">out", ">cost", ""), rows)
    print_message(f"Total: {format_total(CostTotal.from_costs(reply.cost for reply in replies))}")
