"""Encodes a request for Responses. Nothing is stored with the provider, so reasoning is replayed in full."""

from typing import Any

from branchbook.core.base_model import Json
from branchbook.core.call import Request
from branchbook.core.messages import AssistantMessage, Image, Pdf, Reasoning, Text, ToolCall, ToolResult
from branchbook.providers.protocols.encoded_request import (
    EncodedRequest,
    build_data_url,
    build_tool_declaration,
    format_tool_result,
    omit_none,
    serialize_arguments,
)
from branchbook.providers.protocols.settings_adapter import SettingsAdapter, build_cache_fields, build_schema_format

_MIN_CAP = 16


def encode(request: Request) -> EncodedRequest:
    model, quirks, adapter = request.model, request.model.quirks, SettingsAdapter(request)
    for name in ("stop", "seed"):
        adapter.omit_setting(name, "the Responses protocol has no such setting")
    # Only OpenAI, the host that gives summaries, has a minimum cap.
    if (cap := adapter.settings.max_tokens) and quirks.reasoning_summary:
        adapter.change_setting("max_tokens", max(cap, _MIN_CAP), "that is the least that this provider takes")
    adapter.adapt_remaining_settings()
    settings, (system, schema) = adapter.settings, adapter.adapt_system_and_schema()
    choice: Any = settings.tool_choice
    if adapter.forces_tool and choice != "required":
        choice = {"type": "function", "name": choice}
    summary = "auto" if quirks.reasoning_summary and model.reasoning and adapter.is_reasoning else None
    # Strict is the default for tools here, and it would make every optional argument required.
    tools = [
        build_tool_declaration(tool, type="function", parameters=tool.parameters, strict=False)
        for tool in request.tools
    ]
    body = omit_none(
        model=model.id,
        instructions=None if quirks.system_as_developer else system or None,
        input=_encode_items(request, system),
        stream=True,
        store=False,
        include=["reasoning.encrypted_content"] if quirks.encrypted_reasoning and model.reasoning else None,
        max_output_tokens=settings.max_tokens,
        temperature=settings.temperature,
        reasoning=omit_none(effort=settings.effort, summary=summary) or None,
        text=None if schema is None else {"format": {"type": "json_schema", **build_schema_format(adapter, schema)}},
        tools=tools or None,
        tool_choice=choice,
        **build_cache_fields(adapter, quirks),
    )
    return EncodedRequest("/responses", {}, body, tuple(adapter.adaptations))


def _encode_items(request: Request, system: str) -> list[Json]:
    items: list[Json] = []
    if system and request.model.quirks.system_as_developer:
        items.append({"type": "message", "role": "developer", "content": system})
    for message in request.messages:
        if message.role == "user":
            content = [
                _encode_input_part(request, part)
                for part in message.parts
                if part.type == "text" or part.type == "image" or part.type == "pdf"
            ]
            items.append({"type": "message", "role": "user", "content": content})
        elif message.role == "assistant":
            items += _encode_assistant_message(request, message)
        else:
            items += [_encode_tool_result(request, result) for result in message.results]
    return items


def _encode_input_part(request: Request, part: Text | Image | Pdf) -> Json:
    if part.type == "text":
        return {"type": "input_text", "text": part.text}
    if part.type == "image":
        return {"type": "input_image", "image_url": build_data_url(request, part), "detail": "auto"}
    return {"type": "input_file", "filename": part.name, "file_data": build_data_url(request, part)}


def _encode_assistant_message(request: Request, message: AssistantMessage) -> list[Json]:
    """A reasoning item and the next item are linked by id, so both are sent, or the second is sent without its id."""
    items: list[Json] = []
    pending_reasoning: list[Json] = []
    has_reasoning = False
    for part in message.parts:
        if part.type == "reasoning":
            pending_reasoning += _encode_reasoning(request, part)
        elif part.type == "tool_call" or (part.type == "text" and part.text):
            has_reasoning = has_reasoning or bool(pending_reasoning)
            native = part.native or {}
            item_id = native.get("id") if has_reasoning else None
            items += pending_reasoning
            items.append(
                _encode_text(part, native, item_id) if part.type == "text" else _encode_tool_call(part, item_id)
            )
            pending_reasoning = []
    return items


def _encode_reasoning(request: Request, part: Reasoning) -> list[Json]:
    native = part.native or {}
    summary = [{"type": "summary_text", "text": text} for text in native.get("summary", ())]
    item = omit_none(type="reasoning", id=native.get("id"), summary=summary)
    if encrypted := native.get("encrypted_content"):
        return [{**item, "encrypted_content": encrypted}]
    # OpenAI would fail to look up an id without encrypted content. Hosts of open models accept the text instead.
    if request.model.quirks.encrypted_reasoning or not part.text:
        return []
    return [{**item, "content": [{"type": "reasoning_text", "text": part.text}]}]


def _encode_text(part: Text, native: Json, item_id: str | None) -> Json:
    item: Json = {"type": "message", "role": "assistant", "content": part.text}
    if item_id:
        content = [{"type": "output_text", "text": part.text, "annotations": []}]
        item |= {"id": item_id, "status": "completed", "content": content}
    if "phase" in native:
        item["phase"] = native["phase"]
    return item


def _encode_tool_call(call: ToolCall, item_id: str | None) -> Json:
    item = {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": serialize_arguments(call)}
    return {**item, "id": item_id, "status": "completed"} if item_id else item


def _encode_tool_result(request: Request, result: ToolResult) -> Json:
    output: Any = format_tool_result(result)
    if result.images:
        output = [
            {"type": "input_text", "text": output},
            *(_encode_input_part(request, image) for image in result.images),
        ]
    return {"type": "function_call_output", "call_id": result.call_id, "output": output}
