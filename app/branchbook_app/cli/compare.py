"""`branchbook compare` and `note`."""

import click

from branchbook import Workspace
from branchbook.core.base_model import Json
from branchbook.core.feedback import Mark
from branchbook.core.formatting import format_duration, format_number, format_total
from branchbook.core.statistics.estimates import format_percent
from branchbook.render.markdown.text_statistics import count_structure
from branchbook.render.reply_comparison import ReplyComparison, get_context_windows
from branchbook.reviewing.lane_trends import TrendPoint, compute_lane_trends
from branchbook_app.cli.output import json_option, print_json, print_message, print_table, sanitize_text


@click.command("compare")
@click.argument("first")
@click.argument("second", required=False)
@click.option("--threads", is_flag=True, help="Also compare every turn that led to the two replies.")
@json_option
def compare_command(first: str, second: str | None, threads: bool, as_json: bool) -> None:
    """Compare two replies word by word. Given one notebook, compare its lanes along the shown branch."""
    with Workspace() as workspace:
        if second is None:
            _compare_lanes(workspace, first, as_json)
            return
        comparisons = workspace.compare(first, second, threads=threads)
    if as_json:
        print_json([comparison.as_json() for comparison in comparisons])
        return
    for turn, comparison in enumerate(comparisons, 1):
        similarity_text = f"{format_percent(comparison.similarity)} of words in common"
        print_message(f"Turn {turn}: {similarity_text}" if threads else similarity_text, bold=True)
        _print_difference(comparison)


@click.command("note")
@click.argument("reply")
@click.argument("text", required=False)
@click.option("--tags", metavar="TAG,TAG", help='Replace its tags. "" removes them.')
@json_option
def note_command(reply: str, text: str | None, tags: str | None, as_json: bool) -> None:
    """Set REPLY's note or tags, and print them. What is not given stays as it is."""
    with Workspace() as workspace:
        stored_reply = workspace.reply(reply)
        mark = workspace.notebooks.get(stored_reply.notebook).marks.get(stored_reply.id) or Mark(
            notebook=stored_reply.notebook, reply=stored_reply.id
        )
        if (text, tags) != (None, None):
            mark = workspace.opinions.save_mark(
                mark.notebook, mark.reply, mark.note if text is None else text, mark.tags if tags is None else tags
            )
    if as_json:
        print_json(mark.model_dump())
    else:
        print_message(f"Note: {mark.note or '(none)'}\nTags: {', '.join(mark.tags) or '(none)'}")


def _print_difference(comparison: ReplyComparison) -> None:
    for span in comparison.spans:
        segments = (
            [(span.right, "", None)] if span.same else [(span.left, "[--]", "red"), (span.right, "{++}", "green")]
        )
        for text, brackets, colour in segments:
            if stripped := text.rstrip():
                click.secho(
                    sanitize_text(brackets[:2] + stripped + brackets[2:] + text[len(stripped) :]), fg=colour, nl=False
                )
    print_message("\n")
    sides = [(sign, reply) for sign, reply in (("[-", comparison.left), ("{+", comparison.right)) if reply]
    rows = [
        (f"{sign} {reply.model}", *map(format_number, count_structure(reply.text).values())) for sign, reply in sides
    ]
    print_table(("model", *(f">{name}" for name in count_structure(""))), rows)
    print_message()


def _compare_lanes(workspace: Workspace, notebook_id: str, as_json: bool) -> None:
    points = [point for lane in compute_lane_trends(workspace.notebooks.get(notebook_id)) for point in lane.points]
    windows = get_context_windows(workspace.connections, (point.reply.model for point in points))
    records = [_serialize_point(point, windows.get(point.reply.model)) for point in points]
    if as_json:
        print_json(records)
        return
    rows = [
        (
            *(
                record["model"],
                str(record["turn"]),
                format_number(record["input_tokens"]),
                format_number(record["context_window"]),
            ),
            *(
                format_duration(record["ttft_ms"]),
                format_duration(record["total_ms"]),
                format_total(point.cumulative_cost),
            ),
        )
        for record, point in zip(records, points, strict=True)
    ]
    print_table(("model", ">prompt", ">tokens in", ">window", ">first token", ">whole", ">cost so far"), rows)


def _serialize_point(point: TrendPoint, window: int | None) -> Json:
    reply = point.reply
    return {
        "lane": reply.lane,
        "turn": point.turn,
        "reply": reply.id,
        "model": reply.model,
        "input_tokens": reply.usage and reply.usage.input_tokens,
        "context_window": window,
        "ttft_ms": point.ttft_ms,
        "total_ms": point.total_ms,
        "cost_so_far_usd": point.cumulative_usd,
        "unpriced_calls": point.cumulative_cost.unknown,
    }
