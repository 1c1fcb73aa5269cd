"""Encodes a request for Ollama."""

from branchbook.core.base_model import Json
from branchbook.core.call import Request
from branchbook.core.messages import AssistantMessage, ToolResult, UserMessage
from branchbook.core.settings import Effort
from branchbook.providers.protocols.encoded_request import (
    EncodedRequest,
    build_function_tool,
    format_tool_result,
    omit_none,
)
from branchbook.providers.protocols.settings_adapter import SettingsAdapter


def encode(request: Request) -> EncodedRequest:
    model, adapter = request.model, SettingsAdapter(request)
    adapter.omit_cache_setting()
    has_levels = model.quirks.effort_as == "level"
    if has_levels and (nearest := {"minimal": "low", "xhigh": "high"}.get(adapter.settings.effort or "")):
        adapter.change_setting("effort", nearest, "that is the nearest level that Ollama has")
    if adapter.forces_tool:
        adapter.omit_setting("tool_choice", "Ollama cannot make a model call a tool")
    adapter.adapt_remaining_settings()
    settings = adapter.settings
    tools = [build_function_tool(tool) for tool in request.tools if settings.tool_choice != "none"]
    body = omit_none(
        model=model.id,
        messages=_encode_messages(request),
        stream=True,
        # By default Ollama uses a small window, and silently drops the oldest messages.
        truncate=False,
        shift=False,
        options=omit_none(
            num_ctx=model.context_window,
            num_predict=settings.max_tokens,
            temperature=settings.temperature,
            stop=list(settings.stop) or None,
            seed=settings.seed,
        ),
        think=_encode_think(settings.effort, has_levels),
        format=settings.json_schema,
        tools=tools or None,
    )
    return EncodedRequest("/chat", {}, body, tuple(adapter.adaptations))


def _encode_think(effort: Effort | None, has_levels: bool) -> Effort | bool | None:
    if effort is None:
        return None
    if effort == "none":
        return False
    return effort if has_levels else True


def _encode_messages(request: Request) -> list[Json]:
    messages: list[Json] = [{"role": "system", "content": request.system}] if request.system else []
    for message in request.messages:
        if message.role == "user":
            messages.append(_encode_user_message(request, message))
        elif message.role == "assistant":
            messages.append(_encode_assistant_message(message))
        else:
            messages += [_encode_tool_result(request, result) for result in message.results]
    return messages


def _encode_user_message(request: Request, message: UserMessage) -> Json:
    text = "\n\n".join([part.text for part in message.parts if part.type == "text"])
    images = [request.media[part.digest] for part in message.parts if part.type == "image"]
    return omit_none(role="user", content=text, images=images or None)


def _encode_assistant_message(message: AssistantMessage) -> Json:
    text, thinking, calls = "", "", []
    for part in message.parts:
        if part.type == "text":
            text += part.text
        elif part.type == "reasoning":
            thinking += part.text
        elif part.type == "tool_call":
            calls.append({"id": part.id, "function": {"name": part.name, "arguments": part.arguments}})
    return omit_none(role="assistant", content=text, thinking=thinking or None, tool_calls=calls or None)


def _encode_tool_result(request: Request, result: ToolResult) -> Json:
    return omit_none(
        role="tool",
        content=format_tool_result(result),
        tool_name=result.name,
        tool_call_id=result.call_id,
        images=[request.media[image.digest] for image in result.images] or None,
    )
