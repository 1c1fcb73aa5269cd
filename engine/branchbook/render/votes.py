"""The vote buttons and the recorded votes under a cell's cards."""

from collections.abc import Sequence

from markupsafe import Markup

from branchbook.core.cost import CostTotal
from branchbook.core.feedback import Vote
from branchbook.core.formatting import format_total
from branchbook.core.notebook import Cell
from branchbook.core.reply import Reply, shuffle_replies
from branchbook.render.blind_cards import get_position_letter
from branchbook.render.charts.theme import build_model_labels
from branchbook.render.renderer import (
    EMPTY_HTML,
    Renderer,
    render_details,
    render_element,
    render_swatch,
    render_text_box,
)


def render_vote_buttons(renderer: Renderer, cell: Cell, *, blind: bool) -> Markup:
    """Each button carries the visible replies' ids, so that a retry in another tab cannot change its meaning."""
    tree = renderer.tree
    replies = tree.get_candidates(cell.id)
    if len(replies) < 2 or any(reply.status == "running" for reply in tree.get_answers(cell.id)):
        return EMPTY_HTML
    if blind:
        replies = shuffle_replies(cell.id, replies)
    names = (
        [get_position_letter(index) for index in range(len(replies))] if blind else _render_labels(renderer, replies)
    )
    among = " ".join(reply.id for reply in replies)
    choices = [*zip(names, (reply.id for reply in replies), strict=True), ("Tie", among), ("All bad", "")]
    buttons = [
        renderer.render_button(name, "vote", css_class="bb-choice", id=cell.id, among=among, best=best)
        for name, best in choices
    ]
    question = "Which is best? Names show after your vote." if blind else "Best?"
    return (
        render_element("div", "bb-ballot", render_element("span", "", question), *buttons)
        if any(buttons)
        else EMPTY_HTML
    )


def render_votes(renderer: Renderer, cell: Cell) -> list[Markup]:
    """Render the votes on `cell`, human votes first. A judge's vote has a distinct style."""
    votes = sorted(renderer.tree.get_cell_votes(cell.id), key=lambda vote: (vote.judge, vote.voter))
    return [_render_judge_vote(renderer, vote) if vote.judge else _render_human_vote(renderer, vote) for vote in votes]


def _render_human_vote(renderer: Renderer, vote: Vote) -> Markup:
    undo = (
        EMPTY_HTML
        if vote.voter
        else renderer.render_button("Change", "unvote", hint="Take this vote back", id=vote.cell)
    )
    voter_label = f"{vote.voter or renderer.user_label}{' (blind)' if vote.blind else ''}: "
    return render_element(
        "div", "bb-ballot", render_element("span", "", voter_label), _render_outcome(renderer, vote), undo
    )


def _render_judge_vote(renderer: Renderer, vote: Vote) -> Markup:
    replies = renderer.tree.replies
    calls = [replies[call] for call in vote.calls if call in replies]
    cost = (
        f" · {format_total(CostTotal.from_costs(call.cost for call in calls))}"
        if calls and renderer.shows_costs
        else ""
    )
    names = _render_labels(renderer, [replies[reply] for reply in vote.among])
    # The judge's reason refers to the replies by these letters.
    scores = [
        render_element(
            "span",
            "",
            f"{get_position_letter(index)}: ",
            name,
            f" {vote.scores[reply]:g}/10" if reply in vote.scores else "",
        )
        for index, (name, reply) in enumerate(zip(names, vote.among, strict=True))
    ]
    summary = Markup("Judge {} (model-labelled): {}{}").format(vote.judge, _render_outcome(renderer, vote), cost)
    return render_details(
        "bb-judged",
        summary,
        render_element("div", "bb-ballot", *scores),
        render_text_box("p", "bb-reason", vote.reason),
    )


def _render_outcome(renderer: Renderer, vote: Vote) -> Markup:
    if not vote.best or len(vote.best) == len(vote.among):
        return render_element("b", "", "a tie" if vote.best else "all bad")
    among = [renderer.tree.replies[reply] for reply in vote.among]
    names = [name for name, reply in zip(_render_labels(renderer, among), among, strict=True) if reply.id in vote.best]
    return render_element("b", "", Markup(" and ").join(names), " is best" if len(names) == 1 else " tie")


def _render_labels(renderer: Renderer, replies: Sequence[Reply]) -> list[str]:
    # In the order of the lanes, so that "(2)" means the same column wherever it stands.
    sorted_replies = sorted(replies, key=lambda reply: _get_column_index(renderer, reply))
    labels = dict(
        zip(
            (reply.id for reply in sorted_replies),
            build_model_labels([reply.model for reply in sorted_replies], 28),
            strict=True,
        )
    )
    return [render_swatch(renderer.get_colour(reply.model)) + " " + labels[reply.id] for reply in replies]


def _get_column_index(renderer: Renderer, reply: Reply) -> int:
    return [column.lane.id for column in renderer.tree.get_columns(reply.cell)].index(reply.lane)
