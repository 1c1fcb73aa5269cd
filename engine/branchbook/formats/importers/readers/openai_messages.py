"""OpenAI-style messages, and their many dialects."""

from branchbook.core.base_model import Json
from branchbook.core.json_codec import as_object, as_objects, first_string
from branchbook.core.messages import Reasoning, Text
from branchbook.formats.importers.readers import content_blocks
from branchbook.formats.importers.readers.conversation import Conversation, ImportedMessage, ImportedPart
from branchbook.formats.importers.readers.json_fields import (
    build_role_error,
    parse_id,
    parse_keyword,
    parse_message_list,
    parse_timestamp,
)

NAME = "OpenAI messages"


def is_message(raw: Json) -> bool:
    return "role" in raw and not raw.keys().isdisjoint(("content", "tool_calls", "function_call"))


def can_read(record: Json) -> bool:
    return record.get("messages") == [] or any(map(is_message, as_objects(record.get("messages"))))


def read_conversation(record: Json) -> Conversation:
    """A request's `model` is the target of the next turn, and may not have written the earlier ones."""
    messages = [parse_message(raw) for raw in parse_message_list(record["messages"])]
    tools = as_objects(record.get("tools") or record.get("functions"))
    return Conversation(NAME, messages, title=first_string(record.get("title")), tools=tools)


def parse_message(raw: Json) -> ImportedMessage:
    content, time = raw.get("content"), parse_timestamp(raw.get("timestamp"), raw.get("created_at"))
    match role := parse_keyword(raw.get("role")):
        case "system" | "developer":
            return ImportedMessage("system", content_blocks.parse_content(content))
        case "user" | "human":
            return ImportedMessage("user", content_blocks.parse_content(content), time=time)
        case "tool" | "function":
            result = content_blocks.parse_tool_result(
                content, parse_id(raw.get("tool_call_id")), first_string(raw.get("name"))
            )
            return ImportedMessage("tool", [result], time=time)
        case "assistant" | "model" | "ai":
            calls = as_objects(raw.get("tool_calls")) or as_objects([raw.get("function_call")])
            parts: list[ImportedPart] = [
                Reasoning(text=first_string(raw.get("reasoning_content"), raw.get("reasoning"), raw.get("thinking"))),
                *content_blocks.parse_content(content),
                Text(text=first_string(raw.get("refusal"))),
                *map(content_blocks.parse_tool_call, calls),
            ]
            usage = content_blocks.parse_usage(as_object(raw.get("usage")))
            return ImportedMessage("assistant", parts, time=time, model=first_string(raw.get("model")), usage=usage)
    raise build_role_error(role)
