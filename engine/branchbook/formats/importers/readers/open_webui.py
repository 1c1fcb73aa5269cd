"""Open WebUI's chat export."""

import re
from contextlib import suppress
from html import unescape

from branchbook.core.base_model import Json
from branchbook.core.json_codec import as_object, as_objects, first_string, get_path, loads
from branchbook.core.messages import Reasoning, Text
from branchbook.formats.importers.readers import content_blocks
from branchbook.formats.importers.readers.content_blocks import parse_attributes, split_elements
from branchbook.formats.importers.readers.conversation import (
    Conversation,
    ImportedFile,
    ImportedMessage,
    ImportedPart,
    InvalidConversationError,
)
from branchbook.formats.importers.readers.json_fields import (
    build_role_error,
    parse_id,
    parse_keyword,
    parse_timestamp,
    stringify_value,
)

NAME = "Open WebUI"

_DETAILS_TYPE_PATTERN = r'\s+type="(?:reasoning|tool_calls|code_interpreter)"'
_QUOTE_MARK = re.compile("^> ?", re.MULTILINE)


def can_read(record: Json) -> bool:
    return "messages" in as_object((as_object(record.get("chat")) or record).get("history"))


def read_conversation(record: Json) -> Conversation:
    chat = as_object(record.get("chat")) or record
    # `chat["messages"]` only repeats the selected branch.
    if not isinstance(by_id := chat["history"]["messages"], dict):
        raise InvalidConversationError("its history is not an object of messages")
    messages = [_parse_message(parse_id(message_id), as_object(raw)) for message_id, raw in by_id.items()]
    # A chat saved on its own has no id, and converters reuse message ids.
    prompts = (raw for raw in as_objects(list(by_id.values())) if raw.get("role") == "user")
    first_prompt = next(
        (stringify_value([raw.get(name) for name in ("id", "timestamp", "content")]) for raw in prompts), ""
    )
    return Conversation(
        NAME,
        messages,
        key=parse_id(record.get("id"), chat.get("id"), first_prompt),
        title=first_string(record.get("title"), chat.get("title")),
        created=parse_timestamp(record.get("created_at")),
        system=first_string(get_path(chat, "params", "system"), chat.get("system")),
        current_key=parse_id(chat["history"].get("currentId")),
    )


def _parse_message(message_id: str, raw: Json) -> ImportedMessage:
    role = parse_keyword(raw.get("role"))
    message = ImportedMessage(
        "system", [], message_id, parse_id(raw.get("parentId")), parse_timestamp(raw.get("timestamp"))
    )
    if role == "assistant":
        usage, error = as_object(raw.get("usage") or raw.get("info")), raw.get("error")
        message.role, message.parts = (
            "assistant",
            _parse_output(raw) or _parse_details_tags(first_string(raw.get("content"))),
        )
        message.model, message.lane = first_string(raw.get("model")), parse_id(raw.get("modelIdx"), 0)
        message.usage, message.cost = content_blocks.parse_usage(usage), content_blocks.parse_cost(usage)
        if type(nanoseconds := usage.get("total_duration")) is int and 0 < nanoseconds < 10**15:
            message.total_ms = nanoseconds / 10**6
        message.error = stringify_value(as_object(error).get("content") or error) if error else ""
        message.status = "failed" if error else "stopped" if raw.get("done") is False else "complete"
    elif role in ("user", "system"):
        message.role, message.parts = (
            "user" if role == "user" else "system",
            content_blocks.parse_content(raw.get("content")),
        )
    elif role:
        raise build_role_error(role)
    message.parts += map(_parse_file, as_objects(raw.get("files")))
    return message


def _parse_output(raw: Json) -> list[ImportedPart]:
    """Newer replies list their steps. Their text repeats those as markup."""
    contents = (
        item.get("content") if item.get("type") == "message" else item for item in as_objects(raw.get("output"))
    )
    return [part for content in contents for part in content_blocks.parse_content(content)]


def _parse_details_tags(content_text: str) -> list[ImportedPart]:
    parts: list[ImportedPart] = []
    for opening_tag, inner_text in split_elements(content_text, "details", _DETAILS_TYPE_PATTERN):
        tag_attributes, body = parse_attributes(opening_tag), inner_text.split("</summary>", 1)[-1].strip()
        if not opening_tag:
            parts.append(Text(text=inner_text))
        elif tag_attributes["type"] == "reasoning":
            parts.append(Reasoning(text=_QUOTE_MARK.sub("", unescape(body))))
        elif tag_attributes["type"] == "code_interpreter":
            parts += [
                content_blocks.build_tool_call(tag_attributes["type"], {"code": body}),
                content_blocks.parse_tool_result(tag_attributes.get("output")),
            ]
        else:
            call = content_blocks.build_tool_call(
                tag_attributes.get("name", ""),
                _decode_json_string(tag_attributes.get("arguments", "")),
                tag_attributes.get("id", ""),
            )
            parts.append(call)
            if tag_attributes.get("done") != "false":
                parts.append(
                    content_blocks.parse_tool_result(
                        _decode_json_string(tag_attributes.get("result", unescape(body))), call.id
                    )
                )
    return parts


def _decode_json_string(value: str) -> str:
    """Decode an attribute `value` that was JSON-encoded a second time."""
    with suppress(ValueError):
        return first_string(loads(value), value)
    return value


def _parse_file(file: Json) -> ImportedFile:
    name, kind = (
        first_string(file.get("name")),
        content_blocks.get_file_kind(file.get("content_type") or file.get("type")),
    )
    if extracted := first_string(get_path(file, "file", "data", "content")):
        return ImportedFile(name, data=extracted.encode())
    return content_blocks.parse_file_url(name, kind, first_string(file.get("url")))
