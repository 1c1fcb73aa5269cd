"""Rendering a cell for voting. In blind mode, names and metrics are omitted, so they never reach the browser."""

from collections.abc import Collection
from itertools import pairwise

from markupsafe import Markup

from branchbook.core.feedback import Contender
from branchbook.core.formatting import format_count, truncate_line
from branchbook.core.messages import Attachment
from branchbook.core.reply import Reply
from branchbook.core.tree import Tree
from branchbook.render.card_metrics import render_card_metrics
from branchbook.render.markdown import incremental
from branchbook.render.model_names import mask_replies
from branchbook.render.renderer import EMPTY_HTML, Renderer, render_details, render_element, render_scroll_container
from branchbook.render.tool_steps import render_tool_call
from branchbook.reviewing.voting_session import VoteCandidates, VoteHistoryEntry
from branchbook_app.components.clickable_html import render_clickable_html
from branchbook_app.components.review_widgets import render_contender_name

_MAX_EARLIER_PROMPTS = 10


class _AttachmentRenderer(Renderer):
    def get_attachment_url(self, attachment: Attachment) -> str:
        return f"/live/attachment/{self.tree.notebook.id}/{attachment.digest}"


def render_candidates(ballot: VoteCandidates, marked_indexes: Collection[int], *, blind: bool) -> None:
    replies = mask_replies(ballot.replies) if blind else ballot.replies
    cards = [
        _render_card(ballot.tree, reply, index, index in marked_indexes, blind) for index, reply in enumerate(replies)
    ]
    # Not st.html, which would strip the MathML of formulas.
    render_clickable_html(
        render_element("div", "bb-review", _render_prompt(ballot), render_element("div", "bb-lanes", *cards)), "ballot"
    )


def render_last_vote(step: VoteHistoryEntry | None) -> Markup:
    """Render the model names and metrics of the cell that was just voted on."""
    if step is None or step.vote is None:
        message = (
            f"Skipped “{truncate_line(step.cell.text, 60)}”."
            if step
            else "Names, cost and timing show here after each vote."
        )
        return render_element("div", "bb-revealed bb-quiet", message)
    best = step.vote.best
    reply_elements = (
        render_element(
            "span",
            "",
            render_element("small", "", str(number)),
            render_contender_name(Contender.from_settings(reply.model, reply.settings, step.cell.row_system_prompt)),
            render_element("small", "", metrics),
            render_element("b", "bb-chosen", "best" if len(best) == 1 else "tied") if reply.id in best else EMPTY_HTML,
        )
        for number, (reply, metrics) in enumerate(zip(step.replies, step.metric_labels, strict=True), 1)
    )
    vote_label = render_element(
        "span", "bb-quiet", f"Last vote{'' if best else ', all bad'}: “{truncate_line(step.cell.text, 32)}”"
    )
    return render_element("div", "bb-revealed", vote_label, *reply_elements)


def _render_prompt(ballot: VoteCandidates) -> Markup:
    tree, cell = ballot.tree, ballot.cell
    # Earlier replies are omitted: the last vote revealed their models, which would identify these replies.
    threads = (tree.get_reply_chain(reply.follows) for reply in ballot.replies)
    earlier_cell_ids = sorted(
        {ancestor.cell for thread in threads for ancestor in thread} - {cell.id},
        key=lambda id_: tree.cells[id_].created,
    )
    earlier_prompts = [
        render_element("p", "bb-quiet", truncate_line(tree.cells[id_].text, 400))
        for id_ in earlier_cell_ids[-_MAX_EARLIER_PROMPTS:]
    ]
    system, attachment_renderer = cell.row_system_prompt or tree.notebook.system, _AttachmentRenderer(tree, {})
    return render_element(
        "div",
        "bb-asked",
        render_details("", "System prompt", render_element("p", "bb-said", system)) if system else EMPTY_HTML,
        render_details("", format_count(len(earlier_cell_ids), "earlier prompt"), *earlier_prompts)
        if earlier_cell_ids
        else EMPTY_HTML,
        render_scroll_container("bb-typed", cell.text),
        render_element("div", "bb-files", *map(attachment_renderer.render_attachment, cell.attachments))
        if cell.attachments
        else EMPTY_HTML,
        render_element("p", "bb-said", render_element("span", "bb-quiet", "Expected answer: "), cell.expected_text)
        if cell.expected_answers
        else EMPTY_HTML,
    )


def _render_card(tree: Tree, reply: Reply, index: int, is_marked: bool, blind: bool) -> Markup:
    steps = tree.get_steps(reply)
    calls = [
        render_tool_call(call, next_step.tool_results)
        for step, next_step in pairwise(steps)
        for call in step.tool_calls
    ]
    name = render_element("b", "", f"Reply {index + 1}") if blind else render_contender_name(tree.get_contender(reply))
    body = [
        render_details("bb-step", format_count(len(calls), "tool call"), *calls) if calls else EMPTY_HTML,
        incremental.render_prose(reply.text),
        *map(render_tool_call, reply.tool_calls),
        EMPTY_HTML
        if reply.text.strip() or reply.tool_calls
        else render_element("p", "bb-quiet", "The model gave no answer."),
    ]
    return render_element(
        "div",
        "bb-card" + (" bb-joined" if is_marked else ""),
        render_element(
            "header", "", EMPTY_HTML if blind else render_element("span", "bb-ordinal", str(index + 1)), name
        ),
        EMPTY_HTML if blind else render_card_metrics(reply, None, steps[:-1]),
        render_scroll_container("bb-body", *body),
    )
