"""Claude.ai's data export, and the single conversations that browser extensions save."""

import re
from dataclasses import replace

from branchbook.core.base_model import Json
from branchbook.core.json_codec import as_objects, first_string
from branchbook.core.messages import Reasoning, Text, Unknown
from branchbook.formats.exporters.markdown import format_code_fence
from branchbook.formats.importers.readers.content_blocks import parse_attributes, parse_content, split_elements
from branchbook.formats.importers.readers.conversation import Conversation, ImportedFile, ImportedMessage, ImportedPart
from branchbook.formats.importers.readers.json_fields import (
    build_role_error,
    parse_id,
    parse_keyword,
    parse_message_list,
    parse_timestamp,
)

NAME = "Claude.ai"

_NO_PARENT = "00000000-0000-4000-8000-000000000000"
# Context for the model, and moderation flags. The chat never showed them.
_HIDDEN_BLOCK_TYPES = ("token_budget", "injected_prompt_block", "flag")
_CITATION_TAG = re.compile(r'<(antml:)?cite index="[^"<>]*">(.{0,5000}?)</(?(1)antml:)cite>', re.DOTALL)
_PLACEHOLDER = re.compile(r"(?:```\n)?This block is not supported on your current device yet\.(?:\n```)?")


def can_read(record: Json) -> bool:
    return "chat_messages" in record


def read_conversation(record: Json) -> Conversation:
    raw_messages = parse_message_list(record["chat_messages"])
    messages = [_parse_message(raw, first_string(record.get("model"))) for raw in raw_messages]
    if not any(raw.get("parent_message_uuid") for raw in raw_messages):
        messages = _link_by_time(messages)
    return Conversation(
        NAME,
        messages,
        key=parse_id(record.get("uuid")),
        title=first_string(record.get("name")),
        created=parse_timestamp(record.get("created_at")),
        current_key=parse_id(record.get("current_leaf_message_uuid")),
    )


def _link_by_time(messages: list[ImportedMessage]) -> list[ImportedMessage]:
    """Old exports have no links and are listed in any order. A question shares its time with its answer."""
    if all(message.time for message in messages):
        messages = sorted(messages, key=lambda message: (message.time, message.role != "user"))
    parents = ["", *(message.key for message in messages)]
    return [replace(message, parent=parent) for message, parent in zip(messages, parents, strict=False)]


def _parse_message(raw: Json, model: str) -> ImportedMessage:
    if (sender := parse_keyword(raw.get("sender"))) not in ("human", "user", "assistant"):
        raise build_role_error(sender)
    is_user = sender != "assistant"
    parts = parse_content(_select_visible_blocks(as_objects(raw.get("content"))))
    if all(isinstance(part, Text | Reasoning) for part in parts) and not any(map(_has_text, parts)):
        parts.append(Text(text=first_string(raw.get("text"))))
    if not is_user:
        parts = [
            parsed_part
            for part in parts
            for parsed_part in (_parse_inline_tags(part.text) if isinstance(part, Text) else [part])
        ]
    for upload in as_objects(raw.get("attachments")):
        content = first_string(upload.get("extracted_content")).encode()
        parts.append(ImportedFile(first_string(upload.get("file_name"), "pasted.txt"), data=content or None))
    uploaded_names = {part.name for part in parts if isinstance(part, ImportedFile)}
    names = (first_string(file.get("file_name")) for file in as_objects(raw.get("files") or raw.get("files_v2")))
    parts += [ImportedFile(name) for name in names if name not in uploaded_names]
    parent = parse_id(raw.get("parent_message_uuid"))
    return ImportedMessage(
        "user" if is_user else "assistant",
        parts,
        key=parse_id(raw.get("uuid")),
        parent="" if parent == _NO_PARENT else parent,
        time=parse_timestamp(raw.get("created_at")),
        model="" if is_user else first_string(raw.get("model"), model),
        status="stopped" if raw.get("stop_reason") == "user_canceled" else "complete",
    )


def _select_visible_blocks(blocks: list[Json]) -> list[Json]:
    """A voice note was shown as its transcript."""
    return [
        block | {"type": "text"} if block.get("type") == "voice_note" else block
        for block in blocks
        if block.get("type") not in _HIDDEN_BLOCK_TYPES and "injection_source" not in block
    ]


def _has_text(part: ImportedPart) -> bool:
    return isinstance(part, Text) and bool(part.text.strip())


def _parse_inline_tags(content_text: str) -> list[ImportedPart]:
    """Old replies contain artifacts and their reasoning as tags, or only a placeholder sentence."""
    content_text, placeholder_count = _PLACEHOLDER.subn("", _CITATION_TAG.sub(r"\2", content_text))
    parts: list[ImportedPart] = []
    for opening_tag, body in split_elements(content_text, "antArtifact|antThinking"):
        if opening_tag.startswith("<antThinking"):
            parts.append(Reasoning(text=body.strip()))
        else:
            parts.append(Text(text=_format_artifact(parse_attributes(opening_tag), body) if opening_tag else body))
    if placeholder_count:
        parts.append(Unknown(kind="artifact or tool step"))
    return parts


def _format_artifact(tag_attributes: dict[str, str], code: str) -> str:
    language = tag_attributes.get("language") or tag_attributes.get("type", "").rpartition("/")[2].rpartition(".")[2]
    return f"**{tag_attributes.get('title', 'Artifact')}**\n\n" + format_code_fence(code.strip("\n"), language)
