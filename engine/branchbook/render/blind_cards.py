"""Anonymous reply cards, for blind votes."""

from collections.abc import Sequence
from string import ascii_uppercase

from markupsafe import Markup

from branchbook.core.formatting import format_count
from branchbook.core.notebook import Cell
from branchbook.core.reply import Reply, shuffle_replies
from branchbook.core.tree import Tree
from branchbook.render.markdown import incremental
from branchbook.render.model_names import mask_replies
from branchbook.render.renderer import EMPTY_HTML, Renderer, render_element, render_scroll_container
from branchbook.render.tool_steps import render_tool_call


def get_position_letter(position: int) -> str:
    return ascii_uppercase[position] if position < len(ascii_uppercase) else str(position + 1)


def is_blind_vote_pending(tree: Tree, cell_id: str) -> bool:
    if not tree.notebook.blind or tree.get_user_vote(cell_id):
        return False
    return sum(reply.status in ("running", "complete") for reply in tree.get_visible_replies(cell_id)) > 1


def render_blind_cards(renderer: Renderer, cell: Cell) -> list[Markup]:
    """Hide all replies until every lane has ended, since the completion order would identify the models."""
    visible = renderer.tree.get_visible_replies(cell.id)
    if any(reply.status == "running" for reply in visible):
        placeholder = render_element("p", "bb-waiting", "Shown when every lane has finished")
        return [_render_card(get_position_letter(position), [placeholder]) for position in range(len(visible))]
    replies = mask_replies(shuffle_replies(cell.id, renderer.tree.get_candidates(cell.id)))
    return [
        _render_card(get_position_letter(position), _render_body(reply), _render_actions(renderer, reply))
        for position, reply in enumerate(replies)
    ]


def render_unfinished_notice(tree: Tree, cell: Cell) -> Markup:
    count = sum(reply.status not in ("running", "complete") for reply in tree.get_visible_replies(cell.id))
    return (
        render_element("p", "bb-warning", f"{format_count(count, 'more lane')} did not finish.")
        if count
        else EMPTY_HTML
    )


def _render_card(name: str, body: Sequence[Markup], actions: Markup = EMPTY_HTML) -> Markup:
    header = render_element("header", "", render_element("b", "", f"Reply {name}"))
    return render_element(
        "div",
        "bb-card bb-blind",
        header,
        render_scroll_container("bb-body", *body),
        render_element("footer", "bb-actions", actions),
    )


def _render_body(reply: Reply) -> list[Markup]:
    return [incremental.render_prose(reply.text), *map(render_tool_call, reply.tool_calls)]


def _render_actions(renderer: Renderer, reply: Reply) -> Markup:
    if reply.pending_calls:
        return renderer.render_button("Answer tool calls", "answer_tools", css_class="bb-main", id=reply.id)
    return renderer.render_button("Copy", "copy", id=reply.id)
