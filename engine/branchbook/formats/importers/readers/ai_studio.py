"""A prompt that Google AI Studio saved to Drive."""

from itertools import groupby

from branchbook.core.base_model import Json
from branchbook.core.json_codec import as_object, as_objects, first_string, get_path
from branchbook.core.messages import Reasoning, Text
from branchbook.formats.importers.readers import content_blocks
from branchbook.formats.importers.readers.conversation import (
    Conversation,
    ImportedFile,
    ImportedMessage,
    ImportedPart,
    ImportedToolResult,
)
from branchbook.formats.importers.readers.json_fields import (
    parse_id,
    parse_keyword,
    parse_message_list,
    parse_timestamp,
)

NAME = "AI Studio"

_DRIVE_FILE_KINDS = {"driveImage": "image", "driveDocument": "file", "driveAudio": "audio", "driveVideo": "video"}


def can_read(record: Json) -> bool:
    return "chunkedPrompt" in record


def read_conversation(record: Json, file_name: str) -> Conversation:
    model = first_string(get_path(record, "runSettings", "model")).removeprefix("models/")
    messages = []
    chunks = parse_message_list(get_path(record, "chunkedPrompt", "chunks") or [])
    for is_user, run in groupby(chunks, lambda chunk: parse_keyword(chunk.get("role")) == "user"):
        turn = list(run)
        parts = [part for chunk in turn for part in _parse_chunk(chunk)]
        message = ImportedMessage("user", parts, time=parse_timestamp(*(chunk.get("createTime") for chunk in turn)))
        if not is_user:
            message.role, message.model, message.error = "assistant", model, first_string(turn[-1].get("errorMessage"))
            message.status = "failed" if message.error else "complete"
        messages.append(message)
    instruction = as_object(record.get("systemInstruction"))
    return Conversation(
        NAME,
        messages,
        key=parse_id(record.get("id")),
        title=first_string(record.get("title"), record.get("displayName"), file_name.removesuffix(".json")),
        created=parse_timestamp(record.get("createTime")),
        system=first_string(instruction.get("text"), content_blocks.join_text_blocks(instruction.get("parts"))),
    )


def _parse_chunk(chunk: Json) -> list[ImportedPart]:
    # `parts` repeats `text`, so it is only a fallback.
    content = first_string(chunk.get("text")) or "".join(
        first_string(part.get("text")) for part in as_objects(chunk.get("parts"))
    )
    parts: list[ImportedPart] = [Reasoning(text=content) if chunk.get("isThought") is True else Text(text=content)]
    for field, kind in _DRIVE_FILE_KINDS.items():
        if file := as_object(chunk.get(field)):
            parts.append(
                ImportedFile(first_string(file.get("name"), f"Google Drive file {parse_id(file.get('id'))}"), kind)
            )
    if inline := as_object(chunk.get("inlineFile") or chunk.get("inlineImage") or chunk.get("inlineAudio")):
        parts.append(
            content_blocks.decode_inline_file(
                "", content_blocks.get_file_kind(inline.get("mimeType")), first_string(inline.get("data"))
            )
        )
    if video := parse_id(get_path(chunk, "youtubeVideo", "id")):
        parts.append(ImportedFile(f"https://www.youtube.com/watch?v={video}", "video"))
    if code := as_object(chunk.get("executableCode")):
        parts.append(content_blocks.build_tool_call("code_execution", code))
    if execution_result := as_object(chunk.get("codeExecutionResult")):
        parts.append(
            ImportedToolResult(
                first_string(execution_result.get("output")),
                is_error=execution_result.get("outcome") not in (None, 1, "OUTCOME_OK"),
            )
        )
    return parts
