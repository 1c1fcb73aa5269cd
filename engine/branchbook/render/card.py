"""One lane's card in one cell."""

from collections.abc import Sequence

from markupsafe import Markup

from branchbook.core.cost import describe_estimate
from branchbook.core.formatting import format_count, format_settings, truncate_line
from branchbook.core.json_output import NO_ANSWER
from branchbook.core.lane_state import get_lane_state
from branchbook.core.messages import Citation
from branchbook.core.notebook import Cell
from branchbook.core.reply import Reply, ReplyProgress, add_step_totals
from branchbook.core.tree import Column, Tree
from branchbook.render.card_metrics import has_metrics, render_card_metrics
from branchbook.render.markdown import incremental
from branchbook.render.renderer import (
    EMPTY_HTML,
    Renderer,
    render_details,
    render_element,
    render_pager,
    render_swatch,
    render_text_box,
)
from branchbook.render.tool_steps import render_earlier_steps, render_tool_call, render_unknown_parts

_STATUS_NOTICES = {
    "stopped": "Stopped. This reply is not sent to any model.",
    "interrupted": "Interrupted: the program ended while this was being written.",
}
_CITATION_LINK = Markup(
    '<li><a href="{0}" title="{0}" target="_blank" rel="noopener noreferrer">{1}</a> <small>{2}</small></li>'
)


def render_card(renderer: Renderer, cell: Cell, column: Column, attempt: Reply | None = None) -> Markup:
    key = f"card:{cell.id}:{column.lane.id}"
    if (stored := attempt or renderer.get_visible_attempt(column)) is None:
        return renderer.render_region(key, "bb-card bb-absent", _render_skipped_lane(renderer, cell, column))
    reply, progress = renderer.get_progress(stored)
    joined_class, steps = (
        " bb-joined" if renderer.is_highlighted(reply) else "",
        renderer.tree.get_same_model_steps(reply),
    )
    return renderer.render_region(
        key,
        f"bb-card bb-{reply.status}{joined_class}",
        [
            _render_header(renderer, column, reply),
            render_card_metrics(reply, progress, steps[:-1])
            if any(map(has_metrics, steps))
            else render_element("div", ""),
            renderer.render_region(f"{key}:body", "bb-body", _render_body(renderer, reply, progress)),
            render_element("div", "bb-remarks", *_render_remarks(renderer, reply)),
            render_element("footer", "bb-actions", *_render_actions(renderer, column, reply, progress)),
        ],
    )


def render_model_name(renderer: Renderer, model: str) -> Markup:
    connection, _, name = model.partition("/")
    return Markup('<span class="bb-model" title="{}">{}<b>{}</b><small>{}</small></span>').format(
        model, render_swatch(renderer.get_colour(model)), name or connection, connection if name else ""
    )


def _render_header(renderer: Renderer, column: Column, reply: Reply) -> Markup:
    settings, vote = format_settings(reply.settings), renderer.tree.get_user_vote(reply.cell)
    return render_element(
        "header",
        "",
        render_model_name(renderer, reply.model),
        render_element("span", "bb-tag", "best") if vote and vote.best == (reply.id,) else EMPTY_HTML,
        Markup('<small class="bb-settings" title="{0}">{0}</small>').format(settings),
        render_pager(renderer, "attempt", "attempt", [attempt.id for attempt in column.attempts], reply.id),
    )


def _render_body(renderer: Renderer, reply: Reply, progress: ReplyProgress | None) -> list[Markup]:
    is_streaming = reply.status == "running"
    steps, blocks = render_earlier_steps(renderer, reply), []
    if reasoning := reply.reasoning:
        tokens = reply.usage.reasoning_tokens if reply.usage else None
        is_reasoning = is_streaming and not reply.text
        label = "Reasoning…" if is_reasoning else "Reasoning" + (f", {format_count(tokens, 'token')}" if tokens else "")
        # The label is a separate region, so the details element stays open when the label changes.
        summary = renderer.render_region(f"why:{reply.id}", "bb-label", [render_element("span", "", label)])
        prose = renderer.render_prose(
            f"reasoning:{reply.id}", incremental.render_blocks(reasoning, streaming=is_reasoning)
        )
        blocks.append(render_details("bb-reasoning", summary, prose))
    if text := reply.text:
        blocks.append(
            renderer.render_prose(f"text:{reply.id}", incremental.render_blocks(text, streaming=is_streaming))
        )
    if citations := reply.citations:
        blocks.append(_render_citations(citations))
    blocks += [*map(render_tool_call, reply.tool_calls), *render_unknown_parts(reply.parts)]
    if is_streaming and not blocks:
        placeholder = (progress.note or "Waiting for the first token") if progress else "Running in another program"
        blocks.append(render_element("p", "bb-waiting", placeholder))
    elif reply.is_blank and not reply.is_foreign:
        blocks.append(render_element("p", "bb-quiet", NO_ANSWER))
    return steps + blocks


def _render_citations(citations: Sequence[Citation]) -> Markup:
    items = []
    for citation in citations:
        if url := citation.safe_url:
            # The host is shown because a title can claim to be any site.
            items.append(_CITATION_LINK.format(url, citation.title or url, citation.host if citation.title else ""))
        else:
            items.append(render_element("li", "", citation.label))
    return Markup('<ol class="bb-citations" aria-label="Sources">{}</ol>').format(EMPTY_HTML.join(items))


def _render_remarks(renderer: Renderer, reply: Reply) -> list[Markup]:
    remarks = render_extracted_answer(renderer.tree, reply)
    if reply.error:
        heading = "Failed" if reply.is_local_failure else reply.error.kind.replace("_", " ").capitalize()
        kind = render_element("b", "", f"{heading}. ")
        remarks.append(
            render_text_box("p", "bb-error", kind, renderer.format_message(reply.error.hinted_message), alert=True)
        )
    elif reply.status in _STATUS_NOTICES:
        remarks.append(render_element("p", "bb-warning", _STATUS_NOTICES[reply.status]))
    remarks += [render_element("p", "bb-warning", notice) for notice in reply.notices]
    steps = renderer.tree.get_same_model_steps(reply)
    if reply.status != "running" and (note := describe_estimate(add_step_totals(reply, steps[:-1]).cost)):
        remarks.append(render_element("p", "bb-quiet", note))
    if reply.why:
        remarks.append(render_element("p", "bb-quiet", reply.why))
    if reply.attempts:
        causes = ", ".join(attempt.error.kind.replace("_", " ") for attempt in reply.attempts)
        remarks.append(render_element("p", "bb-quiet", f"Sent {len(reply.attempts) + 1} times ({causes})"))
    if history := describe_history(renderer.tree, reply):
        remarks.append(render_element("p", "bb-quiet bb-history", history))
    if mark := renderer.tree.marks.get(reply.id):
        tags = (render_element("span", "bb-tag", tag) for tag in mark.tags)
        if mark.note or mark.tags:
            remarks.append(render_text_box("p", "bb-mark", *tags, mark.note))
    if reply.adaptations:
        changes = render_element("ul", "", *(render_element("li", "", change) for change in reply.adaptations))
        remarks.append(render_details("bb-adaptations", format_count(len(reply.adaptations), "adaptation"), changes))
    return remarks


def _render_actions(renderer: Renderer, column: Column, reply: Reply, progress: ReplyProgress | None) -> list[Markup]:
    render_button = renderer.render_button
    if reply.status == "running":
        return [render_button("Stop", "stop", css_class="bb-main", id=reply.id)] if progress else []
    actions = []
    if renderer.tree.notebook.joined == reply.id:
        actions.append(
            render_button("✓ Continuing from this", "unjoin", hint="Undo", css_class="bb-main", id=reply.cell)
        )
    elif reply.pending_calls:
        actions.append(render_button("Answer tool calls", "answer_tools", css_class="bb-main", id=reply.id))
    elif reply.status == "complete":
        hint = "Move every lane onto this reply for the next prompt"
        actions.append(render_button("Continue from this", "join", hint=hint, css_class="bb-main", id=reply.id))
    if reply.error and reply.error.hint == "allow_unpriced":
        hint = "Use this model in this notebook although its cost cannot be counted"
        actions.append(render_button("Send anyway", "allow_unpriced", hint=hint, id=column.attempts[-1].id))
    retry_class = "" if reply.status == "complete" else "bb-main"
    menu_items = [
        render_button("Ask another model", "ask_another", id=reply.id),
        render_button("Compare with…", "compare", id=reply.id),
        render_button("Repeat, to measure", "repeat", id=reply.id),
        render_button("Note and tags", "mark", id=reply.id),
        render_button("Copy link", "link", reply=reply.id),
        render_button("Inspect", "inspect", id=reply.id),
    ]
    if reply.is_foreign:
        # "Ask another model" already replaces Retry, and "Repeat" cannot call an imported model label.
        del menu_items[2], menu_items[0]
    if reply.status == "complete":
        menu_items.insert(0, render_button("Hand off: review, compress…", "hand_off", id=reply.id))
    return [
        *actions,
        render_button("Ask another model", "ask_another", id=reply.id)
        if reply.is_foreign
        else render_button("Retry", "retry", css_class=retry_class, id=column.attempts[-1].id),
        render_button("Copy", "copy", id=reply.id) if reply.text else EMPTY_HTML,
        renderer.render_menu(reply.id, "More", menu_items),
    ]


def _render_skipped_lane(renderer: Renderer, cell: Cell, column: Column) -> list[Markup]:
    is_blocked = get_lane_state(renderer.tree, cell, column.lane).kind == "out"
    reason = "Sat this one out: its previous reply did not finish." if is_blocked else "Sat this one out."
    ask_button = renderer.render_button("Ask it now", "catch_up", css_class="bb-main", id=cell.id, lane=column.lane.id)
    return [
        render_element("header", "", render_model_name(renderer, column.lane.model)),
        render_element("p", "bb-quiet", reason),
        render_element("footer", "bb-actions", EMPTY_HTML if is_blocked else ask_button),
    ]


def render_extracted_answer(tree: Tree, reply: Reply) -> list[Markup]:
    """Return nothing unless `reply` is a finished answer to a cell that has an expected answer."""
    cell = tree.get_cell(reply.cell)
    if not cell.expected_answers or reply.status != "complete" or reply.pending_calls:
        return []
    if any(step.is_cut_by_budget for step in tree.get_same_model_steps(reply)):
        return [render_element("p", "bb-quiet bb-grade", "Not graded: a spending limit cut it short.")]
    # Compiling the grader's patterns would slow the start of every page.
    from branchbook.reviewing.grading.grader import grade_reply

    answer, is_correct = grade_reply(reply.text, cell.expected_answers, cell.text)
    verdict = (
        render_element("span", "", "✓ Correct") if is_correct else render_element("span", "bb-error", "✗ Incorrect")
    )
    extracted = (
        ("Extracted answer: ", render_element("b", "", truncate_line(answer, 80))) if answer else ("No final answer",)
    )
    return [render_element("p", "bb-grade", verdict, render_element("span", "bb-quiet", " · ", *extracted))]


def describe_history(tree: Tree, reply: Reply) -> str:
    """The remark for the card of `reply`. Empty if the layout or the cell's heading already shows its predecessor."""
    predecessor = tree.replies.get(tree.get_predecessor_id(tree.get_steps(reply)[0]) or "")
    if predecessor is None:
        return ""
    cell = tree.cells[reply.cell]
    if not tree.is_visible(predecessor):
        return f"Continues another attempt of {predecessor.model} at prompt {tree.get_prompt_number(predecessor.cell)}"
    location = describe_distant_prompt(tree, predecessor, cell.parent)
    is_same_lane = (predecessor.lane, predecessor.model) == (reply.lane, reply.model)
    is_in_heading = cell.hand_off.source if cell.hand_off else cell.joined
    if not location and (is_same_lane or is_in_heading):
        return ""
    return f"Continues the thread of {predecessor.model}{location}"


def describe_distant_prompt(tree: Tree, reply: Reply, tip: str | None) -> str:
    """The suffix " at prompt N" if a later prompt up to `tip` has replies, and so is skipped by continuing `reply`."""
    while tip is not None and not tree.get_answers(tip):
        tip = tree.cells[tip].parent
    return "" if tip == reply.cell else f" at prompt {tree.get_prompt_number(reply.cell)}"
