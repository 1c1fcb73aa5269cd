"""The Context JSON of ktsoator/or."""

from branchbook.core.base_model import Json
from branchbook.core.json_codec import as_object, as_objects, first_string, get_path, read_count
from branchbook.core.messages import Origin, ProtocolName, Reasoning, Text
from branchbook.core.model import Connection, Model
from branchbook.core.reply import Status
from branchbook.core.usage import Usage
from branchbook.formats.importers.readers import content_blocks
from branchbook.formats.importers.readers.conversation import (
    Conversation,
    ImportedMessage,
    ImportedPart,
    InvalidConversationError,
)
from branchbook.formats.importers.readers.json_fields import parse_id, parse_message_list, parse_timestamp
from branchbook.providers.catalog.providers import get_providers

NAME = "or Context"

# The protocols whose signatures can be replayed unchanged.
_PROTOCOLS: dict[str, ProtocolName] = {"anthropic-messages": "anthropic", "google-generative-ai": "gemini"}
_STATUS_BY_STOP_REASON: dict[str, Status] = {"error": "failed", "aborted": "stopped"}


def can_read(record: Json) -> bool:
    return "messages" in record and (
        "systemPrompt" in record or any(map(_has_context_fields, as_objects(record["messages"])))
    )


def _has_context_fields(raw: Json) -> bool:
    has_image = any("mimeType" in block for block in as_objects(raw.get("content")))
    return raw.get("role") == "toolResult" or "protocol" in raw or "stopReason" in raw or has_image


def read_conversation(record: Json) -> Conversation:
    messages = [_parse_message(raw) for raw in parse_message_list(record["messages"])]
    return Conversation(
        NAME, messages, system=first_string(record.get("systemPrompt")), tools=as_objects(record.get("tools"))
    )


def _parse_message(raw: Json) -> ImportedMessage:
    content, time = raw.get("content"), parse_timestamp(raw.get("timestamp"))
    match raw.get("role"):
        case "user":
            return ImportedMessage("user", content_blocks.parse_content(content), time=time)
        case "toolResult":
            call_id, name = parse_id(raw.get("toolCallId")), first_string(raw.get("toolName"))
            return ImportedMessage(
                "tool",
                [content_blocks.parse_tool_result(content, call_id, name, raw.get("isError") is True)],
                time=time,
            )
        case "assistant":
            status, cost = (
                _STATUS_BY_STOP_REASON.get(first_string(raw.get("stopReason")), "complete"),
                get_path(raw, "usage", "cost", "total"),
            )
            return ImportedMessage(
                "assistant",
                [_parse_block(block) for block in as_objects(content)] or content_blocks.parse_content(content),
                time=time,
                model=first_string(raw.get("model")),
                status=status,
                error=first_string(raw.get("errorMessage"), "The reply failed.") if status == "failed" else "",
                usage=_parse_usage(as_object(raw.get("usage"))),
                cost=(reported_cost := content_blocks.parse_cost({"cost": cost}))
                and reported_cost.copy_with(source="computed"),
                origin=_build_origin(raw),
            )
    raise InvalidConversationError("a message has a role other than user, assistant or toolResult")


def _parse_block(block: Json) -> ImportedPart:
    match block.get("type"):
        case "text":
            return Text(
                text=first_string(block.get("text")), native=content_blocks.parse_signature(block.get("textSignature"))
            )
        case "thinking":
            signature = first_string(block.get("thinkingSignature"))
            native = (
                {"redacted": signature}
                if signature and block.get("redacted")
                else content_blocks.parse_signature(signature)
            )
            return Reasoning(text=first_string(block.get("thinking")), native=native)
        case "toolCall":
            return content_blocks.parse_tool_call(block).copy_with(
                native=content_blocks.parse_signature(block.get("thoughtSignature"))
            )
    return content_blocks.parse_content(block)[0]


def _parse_usage(raw: Json) -> Usage | None:
    input_tokens = None if raw.get("inputUnknown") else read_count(raw, "input")
    usage = Usage(input_tokens=input_tokens, output_tokens=read_count(raw, "output"))
    return content_blocks.drop_empty_usage(
        content_blocks.add_cache_tokens(usage, read_count(raw, "cacheRead"), read_count(raw, "cacheWrite"))
    )


def _build_origin(raw: Json) -> Origin | None:
    """Use the provider's official URL, so that the signatures are never sent to a gateway or another model."""
    provider, protocol = (
        get_providers().get(first_string(raw.get("provider"))),
        _PROTOCOLS.get(first_string(raw.get("protocol"))),
    )
    if not provider or not protocol or protocol not in provider.urls or not (model := first_string(raw.get("model"))):
        return None
    connection = Connection(
        name="", provider=provider.id, label="", protocol=protocol, base_url=provider.urls[protocol]
    )
    return Model(connection=connection, id=model, name=model, context_window=0).origin
