"""One cell: a prompt with its cards and charts, a note, or a model switch."""

from collections.abc import Sequence

from markupsafe import Markup

from branchbook.core.formatting import format_cost, format_count, truncate_line
from branchbook.core.notebook import Cell, Switch
from branchbook.core.reply import Reply
from branchbook.render.blind_cards import render_blind_cards, render_unfinished_notice
from branchbook.render.card import render_card, render_model_name
from branchbook.render.card_metrics import has_metrics
from branchbook.render.markdown import incremental
from branchbook.render.renderer import (
    EMPTY_HTML,
    Renderer,
    render_details,
    render_element,
    render_pager,
    render_text_box,
)
from branchbook.render.tool_steps import render_unknown_parts
from branchbook.render.votes import render_vote_buttons, render_votes

# A pasted document would push the replies off the screen.
_FOLDED_PROMPT_CHARACTERS = 1500
_AUXILIARY_CALL_LABELS = {
    "summary": "Summary of the oldest turns",
    "description": "Description of an image",
    "retry": "Failed attempt that may have been billed",
}
_EXCERPT_LENGTH = 400


def render_cell_blocks(renderer: Renderer, cell: Cell, prompt_number: int) -> list[Markup]:
    """`prompt_number` counts the prompts on the branch, up to and including this one."""
    siblings = render_pager(
        renderer, "version", "show", [other.id for other in renderer.tree.get_children(cell.parent)], cell.id
    )
    if cell.switch:
        return [render_element("div", "bb-entry", render_switch_entry(renderer, cell, cell.switch), siblings)]
    edit = renderer.render_button("Edit", "edit", hint="Edit this " + cell.kind, id=cell.id)
    if cell.kind == "note":
        note = incremental.render_prose(cell.text)
        return [render_element("div", "bb-note", note, render_element("div", "bb-actions", edit, siblings))]
    is_blind = renderer.is_blind(cell)
    replies = (
        []
        if is_blind
        else [reply for column in renderer.tree.get_columns(cell.id) if (reply := renderer.get_visible_attempt(column))]
    )
    prompt_blocks = (
        _render_source_reply(renderer, cell),
        _render_prompt_text(cell.text),
        _render_attachments(renderer, cell),
        _render_expected_answer(cell),
    )
    extra_blocks = render_unknown_parts(cell.parts) if cell.parts else [render_element("p", "bb-quiet", "No prompt")]
    link = renderer.render_button("Link", "link", hint="Copy a link to this cell", cell=cell.id)
    prompt = render_element(
        "div",
        "bb-prompt",
        render_element("span", "bb-ordinal", str(prompt_number)),
        render_element("div", "bb-asked", *prompt_blocks, *extra_blocks),
        render_element("div", "bb-actions", _render_merge_button(renderer, replies), edit, link, siblings),
    )
    return [prompt, *(_render_blind_replies(renderer, cell) if is_blind else _render_replies(renderer, cell, replies))]


def _render_replies(renderer: Renderer, cell: Cell, replies: Sequence[Reply]) -> list[Markup]:
    tree = renderer.tree
    auxiliary_calls = [
        _render_auxiliary_call(renderer, call)
        for call in tree.get_calls(cell.id)
        if call.purpose in _AUXILIARY_CALL_LABELS
    ]
    vote_buttons = EMPTY_HTML if tree.get_user_vote(cell.id) else render_vote_buttons(renderer, cell, blind=False)
    blocks = [
        renderer.render_region(
            f"lanes:{cell.id}",
            "bb-lanes",
            [render_card(renderer, cell, column) for column in tree.get_columns(cell.id)],
        ),
        renderer.render_region(
            f"asides:{cell.id}",
            "bb-asides",
            [*filter(None, [vote_buttons]), *render_votes(renderer, cell), *auxiliary_calls],
        ),
    ]
    if cell.imported and not tree.get_columns(cell.id):
        blocks.append(render_element("p", "bb-quiet", "It had no reply. Edit sends it to your lineup."))
    if len(replies) > 1 or any(map(has_metrics, replies)):
        metric_names = "latency, tokens and cost" if renderer.shows_costs else "latency and tokens"
        label = f"Compare wording, {metric_names}" if len(replies) > 1 else metric_names.capitalize()
        comparison = renderer.render_region(
            f"comparison:{cell.id}", "bb-comparison", renderer.render_comparison(cell, replies)
        )
        template = Markup('<details class="bb-fold bb-compare" data-cell="{}"><summary>{}</summary>{}</details>')
        blocks.append(template.format(cell.id, label, comparison))
    return blocks


def _render_blind_replies(renderer: Renderer, cell: Cell) -> list[Markup]:
    footer_blocks = filter(
        None, [render_vote_buttons(renderer, cell, blind=True), render_unfinished_notice(renderer.tree, cell)]
    )
    return [
        renderer.render_region(f"lanes:{cell.id}", "bb-lanes", render_blind_cards(renderer, cell)),
        renderer.render_region(f"asides:{cell.id}", "bb-asides", list(footer_blocks)),
    ]


def _render_expected_answer(cell: Cell) -> Markup:
    return (
        render_text_box("p", "bb-quiet bb-reason", "Expected: ", cell.expected_text)
        if cell.expected_answers
        else EMPTY_HTML
    )


def _render_source_reply(renderer: Renderer, cell: Cell) -> Markup:
    hand_off = cell.hand_off
    if hand_off and hand_off.source is None:
        return render_element("p", "bb-quiet", "Merge")
    if (source := hand_off.source if hand_off else cell.joined) is None:
        return EMPTY_HTML
    prefix = f"Handed off, to {hand_off.kind}, from " if hand_off else "Continuing from "
    name = "one reply" if renderer.is_blind(cell) else render_model_name(renderer, renderer.tree.replies[source].model)
    return render_element("p", "bb-quiet", prefix, name)


def _render_merge_button(renderer: Renderer, replies: Sequence[Reply]) -> Markup:
    complete = [reply for reply in replies if reply.status == "complete" and reply.text and not reply.pending_calls]
    if len(complete) < 2:
        return EMPTY_HTML
    return renderer.render_button("Merge", "merge", hint="Have a model combine these replies", id=complete[0].id)


def _render_auxiliary_call(renderer: Renderer, call: Reply) -> Markup:
    """Render a summary, an image description or a billed failed attempt."""
    status = call.status if call.status != "complete" else ""
    cost = format_cost(call.cost) if renderer.shows_costs and call.status != "running" else ""
    return render_details(
        "",
        " · ".join(filter(None, (_AUXILIARY_CALL_LABELS[call.purpose], call.model, status, cost))),
        incremental.render_prose(call.text),
        *(render_element("p", "bb-warning", notice) for notice in call.notices),
        renderer.render_button("Inspect", "inspect", id=call.id),
    )


def _render_prompt_text(text: str) -> Markup:
    if len(text) <= _FOLDED_PROMPT_CHARACTERS:
        return _render_plain_text(text)
    visible_length = _FOLDED_PROMPT_CHARACTERS // 3
    remainder = render_details(
        "", format_count(len(text) - visible_length, "more character"), _render_plain_text(text[visible_length:])
    )
    return _render_plain_text(text[:visible_length] + "…") + remainder


def _render_plain_text(text: str) -> Markup:
    return render_text_box("div", "bb-typed", text)


def _render_attachments(renderer: Renderer, cell: Cell) -> Markup:
    if not cell.attachments:
        return EMPTY_HTML
    return render_element("div", "bb-files", *map(renderer.render_attachment, cell.attachments))


def render_switch_entry(renderer: Renderer, cell: Cell, switch: Switch) -> Markup:
    content = [render_element("span", "", switch.line)]
    if renderer.tree.open_switch_entry is cell:
        content += [
            renderer.render_button(ref, "choose", css_class="bb-chip", id=cell.id, model=ref) for ref in switch.choices
        ]
        if switch.before:
            content.append(renderer.render_button("Switch back", "switch_back", css_class="bb-main", id=cell.id))
    # A pending prompt stays visible until it has been sent, so that it is never lost.
    if cell.parts and not any(sent.parts == cell.parts and not sent.switch for sent in renderer.tree.active_branch):
        content.append(render_element("q", "", truncate_line(cell.text, _EXCERPT_LENGTH) or "attachments"))
        if len(cell.text) > _EXCERPT_LENGTH:
            content.append(render_details("", "Whole prompt", render_text_box("div", "bb-typed", cell.text)))
    return render_element("div", "bb-switch", *content)
