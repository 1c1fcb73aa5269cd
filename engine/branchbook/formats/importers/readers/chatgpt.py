"""ChatGPT's data export."""

import re
from typing import TypeGuard

from branchbook.core.base_model import Json
from branchbook.core.json_codec import as_list, as_object, as_objects, first_string
from branchbook.core.messages import Reasoning, Text, ToolCall, Unknown
from branchbook.formats.importers.readers.content_blocks import build_tool_call, get_file_kind, parse_attributes
from branchbook.formats.importers.readers.conversation import (
    Conversation,
    ImportedFile,
    ImportedMessage,
    ImportedPart,
    ImportedToolResult,
    InvalidConversationError,
)
from branchbook.formats.importers.readers.json_fields import build_role_error, parse_id, parse_keyword, parse_timestamp

NAME = "ChatGPT"

# Citations and widgets: between private-use characters, or in older chats as 【3†source】.
_MARKER = re.compile("\ue200[^\ue200\ue201]*\ue201|[\ue200-\ue206]|【[\\d:]+†[^【】]*】")
# Substring tests for these are many times faster than one search with `_MARKER`.
_MARKER_STARTS = "\ue200\ue201\ue202\ue203\ue204\ue205\ue206【"
_ENTITY = re.compile('\ue200\\w*entity\ue202\\["[^"]*",\\s*"([^"]*)"')
# Markdown directives that ChatGPT rendered as a document or a source list, or hid.
_CONTAINER_DIRECTIVE = re.compile(r"\s*:::+(?:writing|contextList|[\w-]+(?=\{))(?:\{(.*)\})?\s*")
_REFERENCE_DIRECTIVE = re.compile(r"\u200b?:{1,2}contentReference\[oaicite:\d+\]\{index=\d+\}")
_CODE_FENCE = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})")


def can_read(record: Json) -> bool:
    return "mapping" in record


def read_conversation(record: Json) -> Conversation:
    if not isinstance(mapping := record["mapping"], dict):
        raise InvalidConversationError("its mapping is not an object")
    default_model = first_string(record.get("default_model_slug"))
    messages = []
    for node_id, node in mapping.items():
        if not isinstance(node, dict) or not isinstance(node.get("message"), dict | None):
            raise InvalidConversationError("one of its messages is not an object")
        message = _parse_message(node.get("message") or {}, "" if default_model == "auto" else default_model)
        message.key, message.parent = parse_id(node_id), parse_id(node.get("parent"))
        messages.append(message)
    return Conversation(
        NAME,
        messages,
        key=parse_id(record.get("conversation_id"), record.get("id")),
        title=first_string(record.get("title")),
        created=parse_timestamp(record.get("create_time")),
        current_key=parse_id(record.get("current_node")),
    )


def _parse_message(raw: Json, default_model: str) -> ImportedMessage:
    author, content, metadata = (
        as_object(raw.get("author")),
        as_object(raw.get("content")),
        as_object(raw.get("metadata")),
    )
    role, time = parse_keyword(author.get("role")), parse_timestamp(raw.get("create_time"))
    if content.get("content_type") == "user_editable_context":
        return ImportedMessage(
            "system", [Text(text=first_string(content.get(name))) for name in ("user_profile", "user_instructions")]
        )
    is_hidden = metadata.get("is_visually_hidden_from_conversation") is True
    if is_hidden or not content or role in ("system", "developer"):
        return ImportedMessage("system", [])
    if role not in ("user", "assistant", "tool"):
        raise build_role_error(role)
    parts = _parse_content(content, metadata)
    if role == "user":
        return ImportedMessage("user", parts, time=time)
    if role == "tool":
        files = tuple(part for part in parts if isinstance(part, ImportedFile))
        is_error = content.get("content_type") == "system_error"
        return ImportedMessage(
            "tool",
            [ImportedToolResult(_join_text(parts), "", first_string(author.get("name")), files, is_error)],
            time=time,
        )
    if (recipient := first_string(raw.get("recipient"))) not in ("", "all"):
        parts = [_parse_tool_call(recipient, _join_text(parts), content)]
    parts = [part.copy_with(text=_strip_directives(part.text)) if _has_directives(part) else part for part in parts]
    is_interrupted = (
        raw.get("status") == "in_progress" or as_object(metadata.get("finish_details")).get("type") == "interrupted"
    )
    model = first_string(metadata.get("model_slug"), default_model)
    return ImportedMessage(
        "assistant", parts, time=time, model=model, status="stopped" if is_interrupted else "complete"
    )


def _parse_tool_call(recipient: str, content_text: str, content: Json) -> ToolCall:
    """Built-in tools take code or plain text, so non-JSON arguments are not marked as malformed."""
    call = build_tool_call(recipient, content_text)
    name = "code" if content.get("content_type") == "code" else "input"
    return call if call.malformed is None else call.copy_with(arguments={name: content_text}, malformed=None)


def _join_text(parts: list[ImportedPart]) -> str:
    return "\n\n".join(part.text for part in parts if isinstance(part, Text) and part.text)


def _parse_content(content: Json, metadata: Json) -> list[ImportedPart]:
    kind, raw_parts = content.get("content_type"), as_list(content.get("parts"))
    texts = [first_string(raw_part, as_object(raw_part).get("text")) for raw_part in raw_parts]
    if kind == "model_editable_context":
        return []
    if kind in ("thoughts", "reasoning_recap"):
        texts += [
            first_string(item.get(name))
            for item in as_objects(content.get("thoughts"))
            for name in ("summary", "content")
        ]
        return [Reasoning(text="\n\n".join(filter(None, (*texts, first_string(content.get("content"))))))]
    if not raw_parts:
        texts = [first_string(content.get(name)) for name in ("title", "url", "text", "result", "summary")]
    content_text = _replace_markers("\n\n".join(filter(None, texts)), metadata)
    parts: list[ImportedPart] = [Text(text=content_text), *_parse_files(raw_parts, metadata)]
    if not content_text and any(
        "audio" in first_string(raw_part.get("content_type")) for raw_part in as_objects(raw_parts)
    ):
        parts.append(Unknown(kind="audio"))
    return parts


def _parse_files(raw_parts: list[object], metadata: Json) -> list[ImportedFile]:
    """An uploaded image appears both as a pointer part and in the attachment list."""
    pointers = [
        first_string(raw_part.get("asset_pointer")) for raw_part in as_objects(raw_parts) if _is_image(raw_part)
    ]
    files = {(asset := pointer.rpartition("://")[2]): ImportedFile("", "image", asset=asset) for pointer in pointers}
    for upload in as_objects(metadata.get("attachments")):
        asset = parse_id(upload.get("id"), upload.get("file_id"))
        kind = files[asset].kind if asset in files else get_file_kind(upload.get("mime_type"))
        files[asset] = ImportedFile(first_string(upload.get("name")), kind, asset=asset)
    return list(files.values())


def _is_image(raw_part: Json) -> bool:
    return raw_part.get("content_type") == "image_asset_pointer"


def _replace_markers(content_text: str, metadata: Json) -> str:
    """A citation becomes the link that the export gives for it, if it gives one."""
    if not any(map(content_text.__contains__, _MARKER_STARTS)):
        return content_text
    links = {
        first_string(item.get("matched_text")): first_string(item.get("alt"))
        for item in as_objects(metadata.get("content_references"))
    }

    def replace_marker(marker: re.Match[str]) -> str:
        entity = _ENTITY.match(marker[0])
        return entity[1] if entity else links.get(marker[0], "")

    return _MARKER.sub(replace_marker, content_text)


def _has_directives(part: ImportedPart) -> TypeGuard[Text]:
    return isinstance(part, Text) and (":::" in part.text or ":contentReference[" in part.text)


def _strip_directives(markdown: str) -> str:
    """Keep a container's content and its subject or title. Code blocks stay as they are."""
    lines, open_fence, container_depth = [], "", 0
    for line in markdown.split("\n"):
        if open_fence:
            is_closed = line.strip().startswith(open_fence) and not line.strip().strip(open_fence[0])
            open_fence = "" if is_closed else open_fence
        elif fence := _CODE_FENCE.match(line):
            open_fence = fence[1]
        elif directive := _CONTAINER_DIRECTIVE.fullmatch(line):
            container_depth += 1
            fields = parse_attributes(f" {directive[1] or ''}")
            if heading := fields.get("subject") or fields.get("title"):
                lines += [f"**{heading}**", ""]
            continue
        elif container_depth and re.fullmatch(r"\s*:::+\s*", line):
            container_depth -= 1
            continue
        else:
            line = _REFERENCE_DIRECTIVE.sub("", line)
        lines.append(line)
    return "\n".join(lines)
