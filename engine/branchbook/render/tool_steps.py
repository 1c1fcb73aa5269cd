"""Tool calls and their results, as they appear in a card."""

import json
from collections.abc import Sequence
from itertools import pairwise

from markupsafe import Markup

from branchbook.core.formatting import format_cost
from branchbook.core.messages import AssistantPart, ToolCall, ToolResult, UserPart
from branchbook.core.reply import Reply
from branchbook.render.markdown import incremental
from branchbook.render.renderer import EMPTY_HTML, Renderer, render_details, render_element

_MAX_VISIBLE_CHARACTERS = 20_000


def render_tool_call(call: ToolCall, results: Sequence[ToolResult] = ()) -> Markup:
    arguments = call.malformed or json.dumps(call.arguments, ensure_ascii=False)
    result_blocks = [_render_result(result) for result in results if result.call_id == call.id]
    return render_element(
        "div", "bb-tool", render_element("b", "", call.name), _render_preformatted("", arguments), *result_blocks
    )


def render_earlier_steps(renderer: Renderer, reply: Reply) -> list[Markup]:
    """The calls that led to `reply`, each with the result that the next step was given."""
    steps = [*renderer.tree.get_steps(reply)[:-1], reply]
    blocks = [
        render_element("div", "bb-tool", render_element("b", "", result.name), _render_result(result))
        for result in steps[0].tool_results
    ]
    for number, (step, next_step) in enumerate(pairwise(steps), 1):
        reasoning = (
            render_details("bb-reasoning", "Reasoning", incremental.render_prose(step.reasoning))
            if step.reasoning
            else EMPTY_HTML
        )
        calls = [render_tool_call(call, next_step.tool_results) for call in step.tool_calls]
        names = ", ".join(dict.fromkeys(call.name for call in step.tool_calls))
        model_suffix = f" · {step.model}" if step.model != reply.model else ""
        shows_cost = renderer.shows_costs and not (step.is_foreign and step.cost.usd is None)
        summary = f"Step {number}: {names or 'reply'}{model_suffix}" + (
            f" · {format_cost(step.cost)}" if shows_cost else ""
        )
        inspect = renderer.render_button("Inspect", "inspect", id=step.id)
        # In an export, the answer itself often comes before a call.
        text_blocks = [incremental.render_prose(step.text)] if step.text else []
        outside, inside = (text_blocks, []) if step.is_foreign else ([], text_blocks)
        blocks += [*outside, render_details("bb-step", summary, reasoning, *inside, *calls, inspect)]
        if step.is_foreign and (images := [image for result in next_step.tool_results for image in result.images]):
            blocks.append(render_element("div", "bb-files", *map(renderer.render_attachment, images)))
    return blocks


def render_unknown_parts(parts: Sequence[UserPart | AssistantPart]) -> list[Markup]:
    """Render the `parts` that have only a name, such as a file that an export omitted."""
    return [render_element("p", "bb-quiet", f"[{part.kind}] {part.text}") for part in parts if part.type == "unknown"]


def _render_result(result: ToolResult) -> Markup:
    images = "".join(f"\n[{image.name}]" for image in result.images)
    return _render_preformatted("bb-result bb-error" if result.is_error else "bb-result", result.text + images)


def _render_preformatted(css_class: str, text: str) -> Markup:
    return render_element(
        "pre", css_class, text[:_MAX_VISIBLE_CHARACTERS], "…" if len(text) > _MAX_VISIBLE_CHARACTERS else ""
    )
