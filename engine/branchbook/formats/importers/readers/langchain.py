"""LangChain's serialised messages. Their class names are compared as strings, never imported."""

from typing import Any

from branchbook.core.base_model import Json
from branchbook.core.json_codec import as_list, as_object, as_objects, first_string, get_path, read_count
from branchbook.core.messages import Reasoning, ToolCall
from branchbook.core.usage import Usage
from branchbook.formats.importers.readers import content_blocks, openai_messages
from branchbook.formats.importers.readers.conversation import Conversation, ImportedMessage
from branchbook.formats.importers.readers.json_fields import parse_id, parse_keyword, parse_message_list

NAME = "LangChain"

_KINDS = ("human", "ai", "system", "tool", "function", "chat", "remove")


def is_message(raw: Json) -> bool:
    kind, fields = _unwrap_message(raw)
    return kind in _KINDS and "content" in fields


def can_read(record: Json) -> bool:
    return any(map(is_message, as_objects(_get_messages(record))))


def _get_messages(record: Json) -> Any:
    """A trace has the whole conversation in its output."""
    return get_path(record, "output", "messages") or get_path(record, "outputs", "messages") or record.get("messages")


def read_conversation(record: Json) -> Conversation:
    return Conversation(NAME, [_parse_message(raw) for raw in parse_message_list(_get_messages(record))])


def _unwrap_message(raw: Json) -> tuple[str, Json]:
    kind, fields = raw.get("type"), as_object(raw.get("data")) or raw
    if "lc" in raw:
        kind, fields = next(reversed(as_list(raw.get("id"))), None), as_object(raw.get("kwargs"))
    return parse_keyword(kind).removesuffix("chunk").removesuffix("message"), fields


def _parse_message(raw: Json) -> ImportedMessage:
    kind, fields = _unwrap_message(raw)
    content = fields.get("content")
    match kind:
        case "human":
            return ImportedMessage("user", content_blocks.parse_content(content))
        case "system":
            return ImportedMessage("system", content_blocks.parse_content(content))
        case "remove":
            return ImportedMessage("system", [])
        case "tool" | "function":
            call_id, is_error = parse_id(fields.get("tool_call_id")), fields.get("status") == "error"
            return ImportedMessage(
                "tool", [content_blocks.parse_tool_result(content, call_id, first_string(fields.get("name")), is_error)]
            )
        case "ai":
            return _parse_reply(fields)
    return openai_messages.parse_message(fields)


def _parse_reply(fields: Json) -> ImportedMessage:
    extra, metadata = as_object(fields.get("additional_kwargs")), as_object(fields.get("response_metadata"))
    raw_calls = as_objects(fields.get("tool_calls")) + as_objects(fields.get("invalid_tool_calls"))
    calls = [content_blocks.parse_tool_call(call) for call in raw_calls or as_objects(extra.get("tool_calls"))]
    # A call may be in the content too, where a streamed one has no arguments.
    ids = {call.id for call in calls}
    parts = content_blocks.parse_content(fields.get("content"))
    parts = [part for part in parts if not (isinstance(part, ToolCall) and part.id in ids)]
    return ImportedMessage(
        "assistant",
        [Reasoning(text=first_string(extra.get("reasoning_content"))), *parts, *calls],
        model=first_string(metadata.get("model_name"), metadata.get("model")),
        usage=_parse_usage(as_object(fields.get("usage_metadata")))
        or content_blocks.parse_usage(as_object(metadata.get("token_usage") or metadata.get("usage"))),
    )


def _parse_usage(raw: Json) -> Usage | None:
    """Its input count already includes cached tokens, whatever the provider."""
    usage = Usage(
        input_tokens=read_count(raw, "input_tokens"),
        cache_read_tokens=read_count(raw, "input_token_details", "cache_read"),
        cache_write_tokens=read_count(raw, "input_token_details", "cache_creation"),
        output_tokens=read_count(raw, "output_tokens"),
        reasoning_tokens=read_count(raw, "output_token_details", "reasoning"),
    )
    return content_blocks.drop_empty_usage(usage)
