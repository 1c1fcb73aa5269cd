"""Conversion of messages to a tree of prompts, steps and tool results, without empty messages."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal

from branchbook.core.messages import Reasoning, ToolCall
from branchbook.formats.importers.readers.conversation import (
    ImportedFile,
    ImportedMessage,
    ImportedPart,
    ImportedToolResult,
    InvalidConversationError,
    has_content,
)

NodeKind = Literal["root", "prompt", "step", "results"]


@dataclass(slots=True, eq=False)
class MessageNode:
    kind: NodeKind
    message: ImportedMessage
    children: list[MessageNode] = field(default_factory=list)
    # The keys of the messages that end here: those merged into it, and those dropped below it.
    keys: list[str] = field(default_factory=list)


def build_message_tree(messages: list[ImportedMessage], has_file_data: Callable[[ImportedFile], bool]) -> MessageNode:
    """Return the root for `messages`. `has_file_data` tests whether the export contains a file's data."""
    children = _group_by_parent(messages)
    root = MessageNode("root", ImportedMessage("system", []))
    stack, visited_count = [(message, root) for message in reversed(children[""])], 0
    while stack:
        message, node = stack.pop()
        visited_count += 1
        for segment in _split_message(message, has_file_data) if message.is_visible else ():
            node.children.append(node := segment)
        node.keys.append(message.key)
        stack += [(child, node) for child in reversed(children[message.key])]
    if visited_count != len(messages):
        raise InvalidConversationError("its messages' parent links form a cycle")
    nodes = [root]
    while nodes:
        _merge_step_records(node := nodes.pop())
        if len(node.children) > 1 and all(child.message.time for child in node.children):
            node.children.sort(key=lambda child: (child.message.lane.zfill(4), child.message.time))
        nodes += node.children
    return root


def _group_by_parent(messages: list[ImportedMessage]) -> dict[str, list[ImportedMessage]]:
    """A reply with a missing parent is attached to the preceding prompt. A prompt with one becomes a root."""
    keys, children, prompt = {message.key for message in messages}, defaultdict(list), ""
    for message in messages:
        if message.parent in keys:
            children[message.parent].append(message)
        else:
            children[prompt if message.role in ("assistant", "tool") else ""].append(message)
        prompt = message.key if message.role == "user" else prompt
    return children


def _split_message(message: ImportedMessage, has_file_data: Callable[[ImportedFile], bool]) -> Iterator[MessageNode]:
    """Split a record into steps and tool results. The last step keeps the record's key and metrics."""
    parts = message.parts = list(filter(has_content, message.parts))
    kind: NodeKind = "step" if message.role == "assistant" else "prompt"
    if not any(isinstance(part, ImportedToolResult | ImportedFile) for part in parts):
        yield MessageNode(kind, message)
        return
    if kind == "prompt":
        parts.sort(key=lambda part: not isinstance(part, ImportedToolResult))
    elif generated_images := tuple(
        part for part in parts if isinstance(part, ImportedFile) and part.kind == "image" and has_file_data(part)
    ):
        # Only a tool result can hold an image that a model made.
        image_parts = (
            ToolCall(id="image", name="image", arguments={}),
            ImportedToolResult("", "image", files=generated_images),
        )
        parts = [*image_parts, *(part for part in parts if part not in generated_images)]
    runs: list[tuple[bool, list[ImportedPart]]]
    runs = [
        (are_results, list(run))
        for are_results, run in groupby(parts, lambda part: isinstance(part, ImportedToolResult))
    ]
    if runs[-1][0] and message.status != "complete":
        runs.append((False, []))
    last_index = max((index for index, (are_results, _) in enumerate(runs) if not are_results), default=0)
    for index, (are_results, run) in enumerate(runs):
        if index == last_index:
            segment = replace(message, parts=run)
        else:
            key = f"{message.key} {index}"
            segment = ImportedMessage(message.role, run, key, time=message.time, model=message.model, lane=message.lane)
        yield MessageNode("results" if are_results else kind, segment)


def _merge_step_records(node: MessageNode) -> None:
    """Some sources store one step's reasoning, text and calls as separate records."""
    has_calls = any(isinstance(part, ToolCall) for part in node.message.parts)
    while len(node.children) == 1 and (child := node.children[0]).kind == node.kind != "prompt":
        first, second = node.message, child.message
        is_complete = first.status == "complete" or (
            not first.error and all(isinstance(part, Reasoning) for part in first.parts)
        )
        calls = [isinstance(part, ToolCall) for part in second.parts]
        is_separate_call = first.usage or first.cost or not is_complete or first.origin != second.origin
        if (
            is_separate_call
            or (has_calls and not all(calls))
            or (first.model and second.model not in ("", first.model))
        ):
            return
        has_calls = has_calls or any(calls)
        first.parts += second.parts
        node.message = replace(second, parts=first.parts, model=first.model or second.model, lane=first.lane)
        node.children = child.children
        node.keys += child.keys
