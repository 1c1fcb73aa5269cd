"""LibreChat's export of one conversation."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from branchbook.core.base_model import Json
from branchbook.core.json_codec import as_object, as_objects, first_string, get_path
from branchbook.core.messages import Reasoning, Text
from branchbook.formats.importers.readers import content_blocks
from branchbook.formats.importers.readers.conversation import Conversation, ImportedFile, ImportedMessage, ImportedPart
from branchbook.formats.importers.readers.json_fields import (
    parse_id,
    parse_message_list,
    parse_timestamp,
    stringify_value,
)

NAME = "LibreChat"

_NO_PARENT = "00000000-0000-0000-0000-000000000000"


def can_read(record: Json) -> bool:
    if "conversationId" not in record:
        return False
    return "messagesTree" in record or (
        "messages" in record and not any("role" in message for message in as_objects(record["messages"]))
    )


def read_conversation(record: Json) -> Conversation:
    options = as_object(record.get("options"))
    messages: list[ImportedMessage] = []
    stack = [(raw, "") for raw in reversed(parse_message_list(record.get("messagesTree") or record.get("messages")))]
    while stack:
        raw, container_key = stack.pop()
        # Without branches the list is one thread, regardless of its parent links.
        is_thread = record.get("branches") is False and bool(messages)
        parent = container_key or (messages[-1].key if is_thread else parse_id(raw.get("parentMessageId")))
        messages += _parse_messages(raw, "" if parent == _NO_PARENT else parent, first_string(options.get("model")))
        stack += [(child, parse_id(raw.get("messageId"))) for child in reversed(as_objects(raw.get("children")))]
    system = first_string(options.get("promptPrefix"), options.get("system"))
    return Conversation(
        NAME, messages, parse_id(record["conversationId"]), first_string(record.get("title")), system=system
    )


def _parse_messages(raw: Json, parent: str, default_model: str) -> Iterator[ImportedMessage]:
    """A side-by-side turn is one message whose parts name their agents. The first keeps the message's id."""
    content_text = first_string(raw.get("text"))
    files = [
        ImportedFile(first_string(file.get("filename")), content_blocks.get_file_kind(file.get("type")))
        for file in as_objects(raw.get("files"))
    ]
    message = ImportedMessage(
        "user",
        [Text(text=content_text), *files],
        parse_id(raw.get("messageId")),
        parent,
        parse_timestamp(raw.get("createdAt")),
    )
    if raw.get("isCreatedByUser") is True:
        yield (
            message
            if content_text
            else replace(message, parts=[*content_blocks.parse_content(raw.get("content")), *files])
        )
        return
    message.role, message.model = "assistant", first_string(raw.get("model"), default_model)
    if raw.get("unfinished") is True or raw.get("finish_reason") == "incomplete":
        message.status = "stopped"
    if raw.get("error") is True:
        message.status, message.error, message.parts = "failed", content_text or "The reply failed.", []
    by_agent = _group_by_agent(as_objects(raw.get("content")))
    if not by_agent:
        yield message
    for index, (agent, content) in enumerate(by_agent.items()):
        agent_message = replace(message, parts=[part for block in content for part in _parse_block(block)])
        if len(by_agent) > 1:
            agent_message.model = _parse_agent_model(agent)
        if index:
            agent_message.key, agent_message.lane = f"{message.key} {agent}", str(index)
        if errors := [block.get("error") or block.get("text") for block in content if block.get("type") == "error"]:
            agent_message.status, agent_message.error = "failed", stringify_value(errors[0]) or "The reply failed."
        yield agent_message


def _group_by_agent(content: list[Json]) -> dict[str, list[Json]]:
    groups = defaultdict(list)
    agent = next(filter(None, (first_string(block.get("agentId")) for block in content)), "")
    for block in content:
        agent = first_string(block.get("agentId"), agent)
        groups[agent].append(block)
    return groups


def _parse_agent_model(agent: str) -> str:
    """A plain model's agent id is ENDPOINT__MODEL___SENDER____INDEX, with each colon as two underscores."""
    return agent.partition("___")[0].split("__", 1)[-1].replace("__", ":")


def _parse_block(block: Json) -> list[ImportedPart]:
    match block.get("type"):
        case "think":
            reasoning = first_string(block.get("think"), get_path(block, "think", "value"))
            return [Reasoning(text=reasoning.removeprefix("<think>").removesuffix("</think>").strip())]
        case "tool_call":
            raw = as_object(block.get("tool_call"))
            call, output = content_blocks.parse_tool_call(raw), raw.get("output", get_path(raw, "function", "output"))
            return [call] if output is None else [call, content_blocks.parse_tool_result(output, call.id)]
        case "error" | "agent_update":
            return []
    return content_blocks.parse_content(block)
