"""Conversion of a reader's `Conversation` to a notebook."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from branchbook.core.call import Receipt, Timing
from branchbook.core.cost import Cost
from branchbook.core.errors import InputError
from branchbook.core.failure import Failure
from branchbook.core.formatting import truncate_line
from branchbook.core.ids import get_utc_now
from branchbook.core.json_codec import dumps
from branchbook.core.messages import AssistantPart, Image, Reasoning, Text, ToolCall, ToolResult, Unknown
from branchbook.core.notebook import Cell, Notebook
from branchbook.core.notebook_archive import NotebookArchive
from branchbook.core.reply import Reply
from branchbook.core.settings import Settings
from branchbook.core.tool_config import NotebookTool, Toolbox
from branchbook.core.tree import Tree
from branchbook.core.validation import MAX_TITLE_CHARACTERS
from branchbook.formats.importers.message_tree import MessageNode, build_message_tree
from branchbook.formats.importers.readers.conversation import (
    Conversation,
    ImportedFile,
    ImportedMessage,
    ImportedPart,
    ImportedToolResult,
    InvalidConversationError,
    has_content,
)
from branchbook.formats.importers.sources import AttachmentLoader, ImportSource, build_missing_file_part
from branchbook.formats.importers.stable_ids import derive_stable_id
from branchbook.runs.tools.definitions import MAX_TOOLS, parse_tools

_MIN_TIME_STEP = timedelta(microseconds=1)
_UNTITLED_LENGTH = 60
# Open models start their text with their reasoning, and many programs save it so.
_THINK_TAG = re.compile(r"\s*<think>(.*?)</think>\s*", re.DOTALL)
# Made once, since a large export has hundreds of thousands of replies.
_NO_COST, _NO_TIMING, _NO_SETTINGS, _NO_RECEIPT = Cost(), Timing(), Settings(), Receipt()
type ToolResults = tuple[ToolResult, ...]


@lru_cache(maxsize=256)
def format_model_label(source: str, model: str) -> str:
    """The label contains a space, which no connection name does, so it never resolves to a callable model."""
    return f"from {source}/{truncate_line(model, 120) or 'unknown model'}"


def derive_title(conversation: Conversation) -> str:
    if title := truncate_line(conversation.title, MAX_TITLE_CHARACTERS):
        return title
    texts = (message.text for message in conversation.visible_messages)
    return truncate_line(next(filter(None, texts), conversation.source), _UNTITLED_LENGTH)


def build_notebook(conversation: Conversation, notebook_id: str, source: ImportSource) -> NotebookArchive:
    return _NotebookBuilder(conversation, notebook_id, AttachmentLoader(source)).build_archive()


class _ThreadState(NamedTuple):
    """The state of a thread after a node has been visited."""

    time: datetime
    cell: str | None = None
    reply: Reply | None = None
    # They are stored on the reply that comes next.
    results: tuple[ToolResult, ...] = ()

    @property
    def step(self) -> Reply | None:
        """The last reply, unless a prompt has come since."""
        return self.reply if self.reply and self.reply.cell == self.cell else None


class _NotebookBuilder:
    def __init__(self, conversation: Conversation, notebook_id: str, attachments: AttachmentLoader) -> None:
        self._conversation, self._notebook_id, self._attachments = conversation, notebook_id, attachments
        self._now = get_utc_now()
        self._cells: list[tuple[Cell, _ThreadState]] = []
        self._replies: list[Reply] = []
        # By cell, then by lane.
        self._latest_replies: dict[str, dict[str, Reply]] = defaultdict(dict)

    def build_archive(self) -> NotebookArchive:
        conversation = self._conversation
        times = [message.time for message in conversation.messages if message.time]
        start = _ThreadState(min(self._now, conversation.created or min(times, default=self._now)))
        selected, leaves = None, []
        pending = [(build_message_tree(conversation.messages, self._attachments.has_data), start)]
        while pending:
            node, state = pending.pop()
            state = self._visit_node(node, state)
            if not node.children:
                leaves.append(state := self._flush_results(state, node.message))
            if conversation.current_key in node.keys and state.cell:
                selected = state
            pending += [(child, state) for child in reversed(node.children)]
        if not self._cells:
            raise InvalidConversationError("it holds nothing but empty tool results")
        newest = max(reversed(leaves), key=lambda leaf: (leaf.cell is not None, leaf.time))
        systems = (conversation.system, *(item.text for item in conversation.messages if item.role == "system"))
        notebook = Notebook(
            id=self._notebook_id,
            title=derive_title(conversation),
            system="\n\n".join(dict.fromkeys(filter(str.strip, systems))),
            toolbox=_build_toolbox(conversation),
            tip=(selected or newest).cell,
            joined=self._get_joined_id(selected or newest),
            created=start.time,
            updated=newest.time,
        )
        cells = [
            cell.copy_with(joined=joined) if (joined := self._get_joined_id(cell_state)) else cell
            for cell, cell_state in self._cells
        ]
        cells.sort(key=lambda cell: (cell.created, cell.id))
        return NotebookArchive(Tree(notebook).copy_with(None, cells, self._replies), self._attachments.blobs)

    def _visit_node(self, node: MessageNode, state: _ThreadState) -> _ThreadState:
        message = node.message
        # Clamp the timestamp to after the parent's and before now, even if the source's clocks disagree.
        state = state._replace(time=max(min(message.time or state.time, self._now), state.time + _MIN_TIME_STEP))
        match node.kind:
            case "prompt":
                is_answered = bool(node.children) and all(child.kind == "step" for child in node.children)
                return self._add_prompt(state if is_answered else self._flush_results(state, message), message)
            case "step":
                return self._add_step(state, message)
            case "results":
                return self._add_results(state, message)
        return state

    def _add_prompt(self, state: _ThreadState, message: ImportedMessage) -> _ThreadState:
        parts = [self._attachments.get_part(part) if isinstance(part, ImportedFile) else part for part in message.parts]
        cell = Cell(
            id=derive_stable_id(message.time, self._notebook_id, "prompt", message.key),
            notebook=self._notebook_id,
            parent=state.cell,
            parts=tuple(part for part in parts if not isinstance(part, ImportedToolResult | Reasoning | ToolCall)),
            imported=True,
            created=state.time,
        )
        self._cells.append((cell, state))
        return state._replace(cell=cell.id)

    def _add_step(self, state: _ThreadState, message: ImportedMessage) -> _ThreadState:
        if state.cell is None:
            # A reply with no preceding prompt still needs a cell.
            state = self._add_prompt(state, replace(message, parts=[]))
        assert state.cell
        step, follows, results = state.step, state.reply and state.reply.id, state.results
        lane = step.lane if step else _derive_lane_id(message.lane)
        if step and step.status != "complete" and not results:
            # A step that directly follows a failed one is another attempt.
            follows, results = step.follows, step.tool_results
            step = None
        replaced = None if step else self._latest_replies[state.cell].get(lane)
        reply_id = derive_stable_id(message.time, self._notebook_id, "reply", message.key)
        reply = Reply(
            id=reply_id,
            notebook=self._notebook_id,
            cell=state.cell,
            lane=lane,
            follows=follows,
            replaces=replaced and replaced.id,
            created=state.time,
            serial=len(self._replies),
            model=step.model
            if step and not message.model
            else format_model_label(self._conversation.source, message.model),
            origin=message.origin,
            settings=_NO_SETTINGS if message.system is None else Settings(system=message.system),
            tool_results=results,
            status=message.status,
            parts=_convert_reply_parts(message.parts, reply_id),
            error=Failure(kind="cut_short", message=truncate_line(message.error, 2000)) if message.error else None,
            usage=message.usage,
            cost=message.cost or _NO_COST,
            imported=True,
            timing=Timing(total_ms=message.total_ms) if message.total_ms else _NO_TIMING,
            receipt=_NO_RECEIPT,
        )
        self._replies.append(reply)
        self._latest_replies[state.cell][lane] = reply
        return _ThreadState(state.time, state.cell, reply)

    def _add_results(self, state: _ThreadState, message: ImportedMessage) -> _ThreadState:
        imported_results = [part for part in message.parts if isinstance(part, ImportedToolResult)]
        calls = state.step.tool_calls if state.step else []
        results, unmatched_results = match_tool_results(imported_results, calls, state.results, self._attachments)
        state = state._replace(results=results)
        if not unmatched_results:
            return state
        # A tool result is never sent without its call, so add a placeholder for the call that the export lacks.
        calls = [ToolCall(id=result.call_id, name=result.name, arguments={}) for result in unmatched_results]
        placeholder = ImportedMessage(
            "assistant", [*calls], f"{message.key} calls", time=message.time, model=message.model
        )
        return self._add_step(state, placeholder)._replace(results=unmatched_results)

    def _flush_results(self, state: _ThreadState, message: ImportedMessage) -> _ThreadState:
        """Store tool results that no reply follows on an empty final step."""
        if not state.results:
            return state
        return self._add_step(state, ImportedMessage("assistant", [], f"{message.key} end", time=message.time))

    def _get_joined_id(self, state: _ThreadState) -> str | None:
        """Return the id of the reply to continue from, if a new lane could otherwise continue a different one."""
        if (reply := state.reply) is None:
            return None
        latest = self._latest_replies[reply.cell]
        return reply.id if state.results or len(latest) > 1 or latest[reply.lane] is not reply else None


@lru_cache(maxsize=64)
def _derive_lane_id(name: str) -> str:
    return derive_stable_id(None, "lane", name)


def _convert_reply_parts(parts: list[ImportedPart], reply_id: str) -> tuple[AssistantPart, ...]:
    converted: list[AssistantPart] = []
    has_text = False
    for index, part in enumerate(parts):
        if isinstance(part, ImportedFile):
            converted.append(build_missing_file_part(part, "not kept") if part.data else build_missing_file_part(part))
        elif isinstance(part, ToolCall):
            converted.append(part if part.id else part.copy_with(id=f"call_{reply_id[-8:]}_{index}"))
        elif isinstance(part, Text) and not has_text and (think_match := _THINK_TAG.match(part.text)):
            converted += filter(
                has_content, (Reasoning(text=think_match[1].strip()), Text(text=part.text[think_match.end() :]))
            )
            has_text = think_match.end() < len(part.text)
        elif isinstance(part, Text):
            # A reply's texts are joined with nothing between them.
            needs_separator = has_text and not part.native and not part.text[:1].isspace()
            converted.append(part.copy_with(text=f"\n\n{part.text}") if needs_separator else part)
            has_text = True
        elif not isinstance(part, ImportedToolResult):
            converted.append(part)
    return tuple(converted)


def _build_toolbox(conversation: Conversation) -> Toolbox:
    tools = (_parse_tool(dumps(definition)) for definition in conversation.tools[:MAX_TOOLS])
    return Toolbox(tools=tuple({tool.definition.name: tool for tool in tools if tool}.values()))


@lru_cache(maxsize=256)
def _parse_tool(definition: bytes) -> NotebookTool | None:
    """Return None for a provider's built-in tool, or any other invalid `definition`."""
    with suppress(InputError):
        return parse_tools(definition, "")[0].copy_with(canned=None)
    return None


def match_tool_results(
    imported_results: Sequence[ImportedToolResult],
    calls: Sequence[ToolCall],
    earlier_results: ToolResults,
    attachments: AttachmentLoader,
) -> tuple[ToolResults, ToolResults]:
    """Return `earlier_results` plus the `imported_results` that match `calls`, and then the unmatched results."""
    answered_ids = {result.call_id for result in earlier_results}
    pending: dict[str, list[ToolCall]] = {}
    for call in calls:
        if call.id not in answered_ids:
            pending.setdefault(call.id, []).append(call)
    groups: list[tuple[ToolCall | None, list[ImportedToolResult]]] = []
    for result in imported_results:
        call_id = result.call_id or next(iter(pending), "")
        if call_id in pending:
            groups.append((pending[call_id].pop(0), [result]))
            if not pending[call_id]:
                del pending[call_id]
        elif groups and not result.call_id:
            # ChatGPT's browser answers one call with several records.
            groups[-1][1].append(result)
        elif result.text.strip() or result.files:
            groups.append((None, [result]))
    matched = [
        (call, _build_tool_result(call, records, index, attachments)) for index, (call, records) in enumerate(groups)
    ]
    return (*earlier_results, *(item for call, item in matched if call)), tuple(
        item for call, item in matched if not call
    )


def _build_tool_result(
    call: ToolCall | None, records: list[ImportedToolResult], index: int, attachments: AttachmentLoader
) -> ToolResult:
    files = [attachments.get_part(file) for record in records for file in record.files]
    file_labels = [
        f"[{item.kind}] {item.text}" if isinstance(item, Unknown) else f"[{item.name}]"
        for item in files
        if item.type != "image"
    ]
    return ToolResult(
        call_id=call.id if call else records[0].call_id or f"call_{index}",
        name=call.name if call else truncate_line(records[0].name, 200) or "tool",
        text="\n\n".join(filter(None, (*(record.text for record in records), *file_labels))),
        images=tuple(file for file in files if isinstance(file, Image)),
        is_error=any(record.is_error for record in records),
    )
