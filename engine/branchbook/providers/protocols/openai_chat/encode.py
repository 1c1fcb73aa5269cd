"""Encodes a request for Chat Completions."""

from typing import Any

from branchbook.core.base_model import Json
from branchbook.core.call import Request
from branchbook.core.messages import AssistantMessage, Image, Pdf, Reasoning, ToolCall, UserMessage
from branchbook.core.quirks import Quirks
from branchbook.core.settings import Effort
from branchbook.providers.protocols.encoded_request import (
    PLACEHOLDER_SIGNATURE,
    EncodedRequest,
    build_cache_breakpoint,
    build_data_url,
    build_function_tool,
    describe_placeholder_signatures,
    format_tool_result,
    omit_none,
    serialize_arguments,
)
from branchbook.providers.protocols.openai_chat.decode import DETAIL_TEXT_FIELDS
from branchbook.providers.protocols.settings_adapter import SettingsAdapter, build_cache_fields, build_schema_format


def encode(request: Request) -> EncodedRequest:
    quirks, adapter = request.model.quirks, _adapt_settings(request)
    settings, (system, schema) = adapter.settings, adapter.adapt_system_and_schema()
    response_format: Json | None = None
    if schema is not None:
        response_format = {"type": "json_schema", "json_schema": build_schema_format(adapter, schema)}
    elif settings.json_schema is not None and quirks.json_schema == "json_only":
        response_format = {"type": "json_object"}
    choice: Any = settings.tool_choice
    if adapter.forces_tool and choice != "required":
        choice = {"type": "function", "function": {"name": choice}}
    messages = _encode_messages(request, system, adapter.adaptations)
    if system and quirks.cache == "cache_control" and (breakpoint_field := build_cache_breakpoint(settings)):
        # The top-level breakpoint marks only the last block, which requests with other prompts do not share.
        messages[0]["content"] = [{"type": "text", "text": system, **breakpoint_field}]
    body = omit_none(
        model=request.model.id,
        messages=messages,
        stream=True,
        stream_options={"include_usage": True} if quirks.stream_options else None,
        temperature=settings.temperature,
        stop=list(settings.stop) or None,
        response_format=response_format,
        tools=[build_function_tool(tool) for tool in request.tools] or None,
        tool_choice=choice,
        **{quirks.cap_field: settings.max_tokens, quirks.seed_field: settings.seed},
    )
    body |= _encode_effort(quirks, settings.effort) | build_cache_fields(adapter, quirks)
    return EncodedRequest("/chat/completions", {}, body, tuple(adapter.adaptations))


def _adapt_settings(request: Request) -> SettingsAdapter:
    model, adapter = request.model, SettingsAdapter(request)
    if model.known and model.quirks.tools_exclude_reasoning and request.tools and adapter.is_reasoning:
        if "none" in adapter.supported_efforts:
            adapter.change_setting(
                "effort", "none", "over Chat Completions this model takes tools only without reasoning"
            )
        else:
            adapter.adaptations.append("This model takes tools only over Responses: change the connection's protocol")
    if model.quirks.cache == "options" and adapter.settings.cache == "long":
        adapter.change_setting("cache", "short", "the long cache needs the Responses protocol")
    adapter.adapt_remaining_settings()
    return adapter


def _encode_effort(quirks: Quirks, effort: Effort | None) -> Json:
    if effort is None:
        return {}
    is_enabled = effort != "none"
    thinking = {"type": "enabled" if is_enabled else "disabled"}
    switches: dict[str | None, Json] = {
        None: {},
        "thinking": {"thinking": thinking},
        "kept_thinking": {"thinking": {**thinking, "clear_thinking": False} if is_enabled else thinking},
        "enable_thinking": {"enable_thinking": is_enabled},
        "reasoning": {"reasoning": {"enabled": is_enabled}},
        "template": {"chat_template_kwargs": {"enable_thinking": is_enabled}},
    }
    fields = switches[quirks.thinking_switch]
    if not fields or (is_enabled and quirks.effort_as != "switch"):
        outer, _, inner = quirks.effort_field.partition(".")
        fields[outer] = {inner: effort} if inner else effort
    return fields


def _encode_messages(request: Request, system: str, adaptations: list[str]) -> list[Json]:
    messages: list[Json] = [{"role": "system", "content": system}] if system else []
    for message in request.messages:
        if message.role == "user":
            messages.append(_encode_user_message(request, message))
        elif message.role == "assistant":
            messages.append(_encode_assistant_message(request, message))
        else:
            messages += [
                {"role": "tool", "tool_call_id": result.call_id, "content": format_tool_result(result)}
                for result in message.results
            ]
    if request.model.quirks.signed_extra_content:
        first_calls = (message["tool_calls"][0] for message in messages if "tool_calls" in message)
        unsigned_calls = [call for call in first_calls if "extra_content" not in call]
        for call in unsigned_calls:
            call["extra_content"] = {"google": {"thought_signature": PLACEHOLDER_SIGNATURE}}
        adaptations += describe_placeholder_signatures(len(unsigned_calls))
    return messages


def _encode_user_message(request: Request, message: UserMessage) -> Json:
    texts = [part.text for part in message.parts if part.type == "text"]
    # Many local templates take only a string.
    if len(texts) == len(message.parts):
        return {"role": "user", "content": "\n\n".join(texts)}
    content: list[Json] = []
    for part in message.parts:
        if part.type == "text":
            content.append({"type": "text", "text": part.text})
        elif part.type == "image" or part.type == "pdf":
            content.append(_encode_media(request, part))
    return {"role": "user", "content": content}


def _encode_media(request: Request, part: Image | Pdf) -> Json:
    if part.type == "image":
        return {"type": "image_url", "image_url": {"url": build_data_url(request, part)}}
    return {"type": "file", "file": {"filename": part.name, "file_data": build_data_url(request, part)}}


def _encode_assistant_message(request: Request, message: AssistantMessage) -> Json:
    text, reasoning_parts, calls = "", [], []
    for part in message.parts:
        if part.type == "text":
            text += part.text
        elif part.type == "reasoning":
            reasoning_parts.append(part)
        elif part.type == "tool_call":
            calls.append(_encode_tool_call(part))
    encoded_message: Json = {"role": "assistant", "content": text}
    if calls:
        encoded_message["tool_calls"] = calls
    if reasoning_parts or (request.tools and request.model.quirks.replay_required):
        encoded_message |= _encode_reasoning(request, reasoning_parts, text)
    return encoded_message


def _encode_tool_call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": serialize_arguments(call)}
    return {"id": call.id, "type": "function", "function": function, **(call.native or {})}


def _encode_reasoning(request: Request, reasoning_parts: list[Reasoning], text: str) -> Json:
    if details := [
        _encode_reasoning_detail(part.native["detail"], part.text) for part in reasoning_parts if part.native
    ]:
        return {"reasoning_details": details}
    reasoning = "".join(part.text for part in reasoning_parts)
    match request.model.quirks.replay:
        case None:
            return {}
        case "tags":
            return {"content": f"<think>{reasoning}</think>\n\n{text}"}
        case "chunks":
            thinking = {"type": "thinking", "thinking": [{"type": "text", "text": reasoning}]}
            return {"content": [thinking, {"type": "text", "text": text}] if text else [thinking]}
        case field:
            return {field: reasoning}


def _encode_reasoning_detail(detail: Json, text: str) -> Json:
    field = DETAIL_TEXT_FIELDS.get(detail.get("type", ""))
    return {**detail, field: text} if field else detail
