"""The Compare dialog: any two replies or threads of a notebook, and its lanes along the active branch."""

from collections.abc import Sequence

from branchbook import Reply
from branchbook.core.formatting import format_count, format_total, truncate_line
from branchbook.render.blind_cards import is_blind_vote_pending
from branchbook.render.charts.trend_charts import build_trend_charts
from branchbook.render.comparison import render_diff, render_structure_table
from branchbook.render.renderer import Renderer, render_charts, render_element
from branchbook.render.reply_comparison import (
    compare_turns,
    compute_thread_cost,
    find_thread_ends,
    get_context_windows,
    list_turns,
)
from branchbook.reviewing.lane_trends import compute_lane_trends
from branchbook_app.live.dialog import Form

_TURNS_PER_PAGE = 20
_TRENDS_TAB, _REPLIES_TAB, _THREADS_TAB = "Along this branch", "Two replies", "Two threads"


def render_compare_dialog(form: Form) -> None:
    form.set_title("Compare", "wide")
    renderer = Renderer(form.tree, form.renderer.colours)
    blind_cell_ids = {cell_id for cell_id in form.tree.cells if is_blind_vote_pending(form.tree, cell_id)}
    tab = form.add_tabs(_TRENDS_TAB, _REPLIES_TAB, _THREADS_TAB, default_index=bool(form.target_id))
    {_TRENDS_TAB: _render_trends_tab, _REPLIES_TAB: _render_replies_tab, _THREADS_TAB: _render_threads_tab}[tab](
        form, renderer, blind_cell_ids
    )
    if blind_cell_ids:
        form.add_caption(f"Left out until you vote, as blind mode is on: {format_count(len(blind_cell_ids), 'cell')}.")


def _render_trends_tab(form: Form, renderer: Renderer, blind_cell_ids: set[str]) -> None:
    if not (lanes := compute_lane_trends(renderer.tree, blind_cell_ids)):
        form.add_caption("Once a model has answered, its cost, context and latency are drawn here.")
        return
    windows = get_context_windows(
        form.workspace.connections, (point.reply.model for lane in lanes for point in lane.points)
    )
    form.add_html(
        render_charts(build_trend_charts(lanes, renderer.colours, windows, dark=form.renderer.view_state.is_dark))
    )


def _render_replies_tab(form: Form, renderer: Renderer, blind_cell_ids: set[str]) -> None:
    tree = renderer.tree
    text_replies = [
        reply
        for cell_id in tree.cells
        if cell_id not in blind_cell_ids
        for reply in tree.get_answers(cell_id)
        if reply.text and reply.status != "running"
    ]
    if pair := _select_reply_pair(form, text_replies, "reply", form.target_id):
        form.add_html(render_structure_table(renderer, pair), render_diff(renderer, *pair))


def _render_threads_tab(form: Form, renderer: Renderer, blind_cell_ids: set[str]) -> None:
    tree = renderer.tree
    leaf_replies = [
        leaf_reply
        for leaf_reply in find_thread_ends(tree)
        if not (blind_cell_ids and any(item.cell in blind_cell_ids for item in tree.get_reply_chain(leaf_reply.id)))
    ]
    if not (pair := _select_reply_pair(form, leaf_replies, "thread, ending in")):
        return
    with form.add_container("split"):
        for leaf_reply in pair:
            form.add_caption(
                f"{format_count(len(list_turns(tree, leaf_reply)), 'turn')} · "
                f"{format_total(compute_thread_cost(tree, leaf_reply))}"
            )
    comparisons = list(enumerate(compare_turns(*(list_turns(tree, leaf_reply) for leaf_reply in pair)), 1))
    differing = [(turn, item) for turn, item in comparisons if item.left is not item.right]
    if shared_turn_count := len(comparisons) - len(differing):
        form.add_caption(f"They start with the same {format_count(shared_turn_count, 'turn')}.")
    start = 0
    if len(differing) > _TURNS_PER_PAGE:
        with form.add_container("grid"):
            pages = {index: f"Turn {differing[index][0]}" for index in range(0, len(differing), _TURNS_PER_PAGE)}
            start = form.add_select("first_turn", f"Show {_TURNS_PER_PAGE} turns from", pages, 0)
    for turn, item in differing[start : start + _TURNS_PER_PAGE]:
        prompts = [
            f"{turn}. {truncate_line(tree.get_cell(reply.cell).text, 200)}" if reply else ""
            for reply in (item.left, item.right)
        ]
        form.add_html(
            render_element(
                "div", "bb-difference", *(render_element("p", "bb-typed", text) for text in dict.fromkeys(prompts))
            )
        )
        form.add_html(render_diff(renderer, item.left, item.right))


def _select_reply_pair(
    form: Form, replies: Sequence[Reply], subject_label: str, initial_reply_id: str = ""
) -> tuple[Reply, Reply] | None:
    if len(replies) < 2:
        form.add_caption("There are not two to compare yet. Add a model to the lineup, or edit a prompt to branch.")
        return None
    latest = next(reply for reply in replies if reply.cell == replies[-1].cell)
    # Stored, so that replies which finish later do not change the selection.
    left = next((reply for reply in replies if reply.id == form.variables.get(subject_label, initial_reply_id)), latest)
    form.variables[subject_label] = left.id
    # Prefer another lane's reply to the same prompt over another attempt in the same lane.
    others = (reply for reply in replies if reply is not left)
    right = min(others, key=lambda reply: (reply.cell != left.cell, reply.lane == left.lane))
    cells = dict.fromkeys(reply.cell for reply in replies)
    prompts = {cell: truncate_line(form.tree.get_cell(cell).text, 60) or "(attachment)" for cell in cells}

    def select_reply(key: str, side: str, start: Reply) -> Reply:
        """Select the prompt first, since a long notebook has too many replies for one list."""
        with form.add_container("split"):
            cell = form.add_select(f"{key}_prompt", f"{side} prompt", prompts, start.cell)
            cell_replies = [reply for reply in replies if reply.cell == cell]
            labels = {reply.id: f"{reply.model} · {truncate_line(reply.text, 40)}" for reply in cell_replies}
            default_reply = min(cell_replies, key=lambda reply: (reply is not start, reply.lane != start.lane))
            return form.tree.get_reply(
                form.add_select(f"{key}_reply", f"{side} {subject_label}", labels, default_reply.id)
            )

    with form.add_container("split", key=subject_label):
        return select_reply("left", "First", left), select_reply("right", "Second", right)
