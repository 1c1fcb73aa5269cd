"""Encodes a request for Messages."""

from collections.abc import Sequence

from branchbook.core.base_model import Json
from branchbook.core.call import Request
from branchbook.core.formatting import format_count
from branchbook.core.messages import Image, Message, Pdf, Reasoning, ToolResult
from branchbook.providers.protocols.encoded_request import (
    EncodedRequest,
    append_turn,
    build_cache_breakpoint,
    build_tool_declaration,
    get_media_type,
    omit_none,
)
from branchbook.providers.protocols.schemas import adapt_for_claude_tool
from branchbook.providers.protocols.settings_adapter import THINKING_BUDGETS, SettingsAdapter

# Compatible hosts know only the first version, and only it takes a temperature.
FIRST_VERSION, CURRENT_VERSION = "2023-06-01", "2026-10-21"
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_DEFAULT_CAP = 8_192
_MIN_THINKING_BUDGET = 1_024


def encode(request: Request) -> EncodedRequest:
    model, quirks, adapter = request.model, request.model.quirks, SettingsAdapter(request)
    # The protocol requires a cap. Half the window is left for the input, since some hosts limit their sum.
    cap = adapter.settings.max_tokens or max(1, min(model.max_output or _DEFAULT_CAP, model.context_window // 2))
    adapter.omit_setting("seed", "the Messages protocol has no such setting")
    thinking = _encode_thinking(request, adapter, cap)
    adapter.adapt_remaining_settings()
    settings, mode = adapter.settings, thinking.get("type")

    is_current = quirks.current_version and settings.temperature is None
    headers = {"anthropic-version": CURRENT_VERSION if is_current else FIRST_VERSION}
    if quirks.prefix_binding and mode == "adaptive":
        # Otherwise an edited prompt, a summary or a new tool would make every later request fail.
        headers["anthropic-beta"] = _BINDING_BETA
        thinking["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
    messages = _encode_messages(
        request, adapter.adaptations, replays_reasoning=mode == "adaptive" or not quirks.prefix_binding
    )
    system, schema = adapter.adapt_system_and_schema()
    system_blocks = [{"type": "text", "text": system}] if system.strip() else []
    prompt_blocks = messages[-1]["content"] if messages and messages[-1]["role"] == "user" else []
    tools, breakpoint_field = _encode_tools(request, adapter), build_cache_breakpoint(settings)
    # Only a prefix that ends at a breakpoint is cached. The rows of a batch share the first two.
    for blocks in (tools, system_blocks, prompt_blocks):
        if blocks:
            blocks[-1] |= breakpoint_field

    has_level = adapter.is_reasoning and quirks.effort_as in ("level", "budget_and_level")
    output_format = None if schema is None else {"type": "json_schema", "schema": schema}
    output = omit_none(effort=settings.effort if has_level else None, format=output_format)
    body = omit_none(
        model=model.id,
        max_tokens=cap,
        system=(system_blocks if breakpoint_field else system) if system_blocks else None,
        messages=messages,
        stream=True,
        temperature=settings.temperature,
        stop_sequences=list(settings.stop) or None,
        thinking=thinking or None,
        output_config=output or None,
        tools=tools or None,
        tool_choice=_encode_tool_choice(settings.tool_choice),
    )
    return EncodedRequest("/messages", headers, body, tuple(adapter.adaptations), cap)


def _encode_thinking(request: Request, adapter: SettingsAdapter, cap: int) -> Json:
    quirks, effort = request.model.quirks, adapter.settings.effort
    if effort == "none":
        return {"type": quirks.thinking_off}
    if quirks.effort_as == "level":
        display = "summarized" if quirks.hides_thinking else None
        return omit_none(type="adaptive", display=display) if adapter.is_reasoning else {}
    if effort is None:
        return {}
    if cap <= _MIN_THINKING_BUDGET:
        adapter.omit_setting("effort", f"reasoning needs an output cap above {_MIN_THINKING_BUDGET:,} tokens")
        return {}
    if _is_in_tool_loop_without_thinking(request.messages):
        adapter.omit_setting("effort", "this model cannot start to reason in the middle of a tool loop")
        return {}
    if adapter.forces_tool:
        adapter.omit_setting("tool_choice", "this model cannot be made to call a tool while it reasons")
    # The cap covers the answer too.
    budget = min(THINKING_BUDGETS[effort], max(_MIN_THINKING_BUDGET, cap * 3 // 4))
    if budget < THINKING_BUDGETS[effort]:
        adapter.adaptations.append(f"Reasoning was held to {budget:,} tokens, to leave room under the output cap")
    return {"type": "enabled", "budget_tokens": budget}


def _encode_tools(request: Request, adapter: SettingsAdapter) -> list[Json]:
    tools = []
    for tool in request.tools:
        schema = adapt_for_claude_tool(tool.parameters) if request.model.quirks.narrow_schemas else tool.parameters
        if tool.parameters.keys() - schema.keys():
            adapter.adaptations.append(f"The alternatives in the schema of {tool.name} were sent as a description")
        tools.append(build_tool_declaration(tool, input_schema=schema))
    return tools


def _encode_tool_choice(choice: str | None) -> Json | None:
    if choice is None:
        return None
    kind = {"auto": "auto", "none": "none", "required": "any"}.get(choice)
    return {"type": kind} if kind else {"type": "tool", "name": choice}


def _encode_messages(request: Request, adaptations: list[str], replays_reasoning: bool) -> list[Json]:
    turns: list[Json] = []
    omitted_count = 0
    for message in request.messages:
        if message.role == "tool":
            append_turn(turns, "user", "content", [_encode_tool_result(request, result) for result in message.results])
            continue
        content: list[Json] = []
        for part in message.parts:
            if part.type == "text":
                if part.text and not part.text.isspace():
                    content.append({"type": "text", "text": part.text})
            elif part.type == "image" or part.type == "pdf":
                content.append(_encode_media(request, part))
            elif part.type == "tool_call":
                content.append({"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments})
            elif part.type == "reasoning":
                if replays_reasoning and part.native:
                    content.append(_encode_reasoning(part, part.native))
                else:
                    omitted_count += 1
        append_turn(turns, message.role, "content", content)
    if omitted_count:
        reason = "only signed reasoning can be sent back" if replays_reasoning else "reasoning is turned off"
        adaptations.append(f"Left out {format_count(omitted_count, 'block')} of earlier reasoning: {reason}")
    return turns


def _is_in_tool_loop_without_thinking(messages: Sequence[Message]) -> bool:
    """Whether `messages` end inside a tool loop whose first step does not start with signed reasoning."""
    first_step, is_in_loop = None, False
    for message in reversed(messages):
        if message.role == "tool":
            is_in_loop = True
        elif message.role == "assistant":
            if not is_in_loop:
                break
            first_step, is_in_loop = message, False
    if first_step is None:
        return False
    return not any(part.type == "reasoning" and part.native for part in first_step.parts[:1])


def _encode_reasoning(part: Reasoning, native: Json) -> Json:
    if "redacted" in native:
        return {"type": "redacted_thinking", "data": native["redacted"]}
    return {"type": "thinking", "thinking": part.text, "signature": native.get("signature", "")}


def _encode_media(request: Request, part: Image | Pdf) -> Json:
    source = {"type": "base64", "media_type": get_media_type(part), "data": request.media[part.digest]}
    return {"type": "image" if part.type == "image" else "document", "source": source}


def _encode_tool_result(request: Request, result: ToolResult) -> Json:
    content: list[Json] = [{"type": "text", "text": result.text}] if result.text.strip() else []
    content += [_encode_media(request, image) for image in result.images]
    return omit_none(type="tool_result", tool_use_id=result.call_id, content=content, is_error=result.is_error or None)
