"""The output of `llm logs --json`: one row for each call."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from branchbook.core.base_model import Json
from branchbook.core.json_codec import as_list, as_object, as_objects, first_string, loads, read_count
from branchbook.core.messages import Reasoning, Text
from branchbook.core.usage import Usage
from branchbook.formats.importers.readers import content_blocks
from branchbook.formats.importers.readers.conversation import Conversation, ImportedFile, ImportedMessage, ImportedPart
from branchbook.formats.importers.readers.json_fields import coerce_counts, parse_id, parse_timestamp

NAME = "llm logs"

_UNEXPANDED_FRAGMENT = ImportedFile("a fragment, which `llm logs --expand` would include")


def is_log_row(record: Json) -> bool:
    return record.keys() >= {"conversation_id", "prompt", "response"}


def group_by_conversation(rows: Iterable[Json]) -> list[list[Json]]:
    groups = defaultdict(list)
    for row in rows:
        groups[parse_id(row["conversation_id"], row.get("id"))].append(row)
    return list(groups.values())


def read_conversation(rows: list[Json]) -> Conversation:
    # Ids are ULIDs, or in the oldest logs whole numbers.
    rows = sorted(rows, key=lambda row: parse_id(row.get("id")).zfill(26))
    messages: list[ImportedMessage] = []
    tools: list[Json] = []
    system = ""
    systems: list[tuple[ImportedMessage, str]] = []
    for row in rows:
        row_id, time = parse_id(row.get("id")), parse_timestamp(row.get("datetime_utc"))
        parent_key = messages[-1].key if messages else ""
        messages.append(ImportedMessage("user", _parse_prompt(row), row_id and f"{row_id} prompt", parent_key, time))
        calls = [
            content_blocks.build_tool_call(
                first_string(call.get("name")), call.get("arguments"), parse_id(call.get("tool_call_id"))
            )
            for call in as_objects(row.get("tool_calls"))
        ]
        parts: list[ImportedPart] = [
            Reasoning(text=first_string(row.get("reasoning"))),
            Text(text=first_string(row["response"])),
            *calls,
        ]
        reply = ImportedMessage("assistant", parts, row_id, messages[-1].key, time, first_string(row.get("model")))
        reply.usage, reply.total_ms = _parse_usage(row), read_count(coerce_counts({"ms": row.get("duration_ms")}), "ms")
        # A continued conversation logs a system prompt only in the row that sets it.
        system = "\n\n".join(filter(None, (*_get_fragments(row, "system"), first_string(row.get("system"))))) or system
        messages.append(reply)
        systems.append((reply, system))
        tools = as_objects(row.get("tools")) or tools
    if any(reply_system != system for _, reply_system in systems):
        for reply, reply_system in systems:
            reply.system = reply_system
    conversation_id = parse_id(rows[0]["conversation_id"], rows[0].get("id"))
    title = first_string(rows[0].get("conversation_name"))
    return Conversation(NAME, messages, conversation_id, title, system=system, tools=tools)


def _parse_prompt(row: Json) -> list[ImportedPart]:
    parts: list[ImportedPart] = [
        content_blocks.parse_tool_result(
            result.get("output"),
            parse_id(result.get("tool_call_id")),
            first_string(result.get("name")),
            bool(result.get("exception")),
        )
        for result in as_objects(row.get("tool_results"))
    ]
    parts += [Text(text=fragment) if fragment else _UNEXPANDED_FRAGMENT for fragment in _get_fragments(row, "prompt")]
    parts.append(Text(text=first_string(row["prompt"])))
    for file in as_objects(row.get("attachments")):
        name = first_string(file.get("path")).replace("\\", "/").rpartition("/")[2] or first_string(file.get("url"))
        parts.append(ImportedFile(name, content_blocks.get_file_kind(file.get("type"))))
    return parts


def _get_fragments(row: Json, field: str) -> list[str]:
    """Without `--expand` a fragment is only a hash, and comes out empty here."""
    return [first_string(as_object(fragment).get("content")) for fragment in as_list(row.get(f"{field}_fragments"))]


def _parse_usage(row: Json) -> Usage | None:
    """`token_details` is what was left of the provider's own counts."""
    details = row.get("token_details")
    with suppress(ValueError):
        details = loads(details) if isinstance(details, str) else details
    raw = {
        name.replace("prompt", "input").replace("completion", "output"): value
        for name, value in as_object(details).items()
    }
    raw |= coerce_counts({name: row.get(name) for name in ("input_tokens", "output_tokens")})
    return content_blocks.parse_usage(raw)
