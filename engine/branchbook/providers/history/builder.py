"""Builds the message history that precedes a reply."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from branchbook.core.formatting import format_count
from branchbook.core.messages import Attachment, Message, Pdf, ToolMessage, UserMessage
from branchbook.core.notebook import Cell
from branchbook.core.reply import Reply
from branchbook.core.tree import Tree

_REJECTED_RESULT_MARKER = "[Result not shown: a provider turned it down]"


@dataclass(frozen=True)
class HistoryTurn:
    """A prompt and its replies, tool steps included. A history is truncated only between turns."""

    messages: tuple[Message, ...]
    # The id of the turn's last reply.
    reply_id: str


@dataclass(frozen=True)
class History:
    turns: tuple[HistoryTurn, ...]
    adaptations: tuple[str, ...] = ()

    @property
    def messages(self) -> list[Message]:
        return [message for turn in self.turns for message in turn.messages]

    @property
    def digests(self) -> set[str]:
        """The digests of the blobs that its attachments need."""
        return collect_digests(iter_attachments(self.messages))


def collect_digests(attachments: Iterable[Attachment]) -> set[str]:
    files = list(attachments)
    return {file.digest for file in files} | {file.text_digest for file in files if isinstance(file, Pdf)}


def iter_attachments(messages: Iterable[Message]) -> Iterator[Attachment]:
    for message in messages:
        if isinstance(message, UserMessage):
            yield from (part for part in message.parts if isinstance(part, Attachment))
        elif isinstance(message, ToolMessage):
            yield from (image for result in message.results for image in result.images)


def _get_prompt_cells(tree: Tree, cell: Cell) -> list[Cell]:
    """Return `cell`, preceded by any adjacent unanswered imported prompts, which no reply chain includes."""
    prompts = [cell]
    while not (prompts[-1].hand_off or prompts[-1].fresh) and cell.parent and not tree.get_answers(cell.parent):
        cell = tree.cells[cell.parent]
        if cell.kind == "prompt" and cell.imported:
            prompts.append(cell)
    return prompts[::-1]


def _build_user_messages(tree: Tree, reply: Reply) -> list[Message]:
    return [UserMessage(parts=prompt_cell.parts) for prompt_cell in _get_prompt_cells(tree, tree.cells[reply.cell])]


def _build_tool_message(reply: Reply, *, is_earlier: bool) -> ToolMessage:
    """Results that may have caused a failure would fail every later request. A marker shows that the calls ran."""
    if is_earlier and reply.is_request_error:
        return ToolMessage(
            results=tuple(result.copy_with(text=_REJECTED_RESULT_MARKER, images=()) for result in reply.tool_results)
        )
    return ToolMessage(results=reply.tool_results)


def get_reply_chain(tree: Tree, reply: Reply) -> list[Reply]:
    """Return the predecessors of `reply` in `tree`, oldest first, followed by `reply`."""
    chain, current_id = [reply], reply.follows
    while current_id is not None:
        chain.append(tree.replies[current_id])
        current_id = tree.get_predecessor_id(chain[-1])
    return chain[::-1]


def build_history(tree: Tree, reply: Reply) -> History:
    """Return the history in `tree` that `reply` responds to, without incomplete replies."""
    groups: list[tuple[list[Message], str]] = []
    cell_id = None
    unfinished_count = withheld_count = replaced_count = 0
    for item in get_reply_chain(tree, reply):
        if item.tool_results and groups:
            groups[-1][0].append(_build_tool_message(item, is_earlier=item is not reply))
            if item is not reply and item.is_request_error:
                replaced_count += len(item.tool_results)
        if item.cell != cell_id:
            cell_id = item.cell
            # Its prompt may have been the cause, and would fail every later turn too.
            if item is not reply and item.is_request_error:
                withheld_count += 1
                continue
            groups.append((_build_user_messages(tree, item), item.id))
        if item is not reply and item.status == "complete":
            groups[-1] = ([*groups[-1][0], item.message], item.id)
        elif item is not reply:
            unfinished_count += 1
    adaptations = []
    if unfinished_count:
        adaptations.append(f"Left out {format_count(unfinished_count, 'reply', 'replies')} that did not finish")
    if withheld_count:
        adaptations.append(f"Left out {format_count(withheld_count, 'prompt')} that a provider turned down")
    if replaced_count:
        adaptations.append(
            f"Replaced {format_count(replaced_count, 'tool result')} that a provider turned down with a marker"
        )
    return History(tuple(HistoryTurn(tuple(messages), last_id) for messages, last_id in groups), tuple(adaptations))


class HistorySizeCache:
    """The sizes of many histories in one tree. They overlap, so each message is measured only once."""

    def __init__(self, tree: Tree, measure: Callable[[Message], int]) -> None:
        self._tree, self._measure = tree, measure
        self._thread_sizes: dict[str | None, int] = {None: 0}

    def get_history_size(self, reply: Reply) -> int:
        """Return the size of the history that `build_history` gives for `reply`."""
        return self.get_thread_size(reply.follows) + self._get_added_size(reply, is_earlier=False)

    def get_thread_size(self, reply_id: str | None) -> int:
        """Return the size of the thread up to and including `reply_id`."""
        unmeasured, current_id = [], reply_id
        while current_id is not None and current_id not in self._thread_sizes:
            unmeasured.append(self._tree.replies[current_id])
            current_id = self._tree.get_predecessor_id(unmeasured[-1])
        for item in reversed(unmeasured):
            predecessor_id = self._tree.get_predecessor_id(item)
            self._thread_sizes[item.id] = self._thread_sizes[predecessor_id] + self._get_added_size(
                item, is_earlier=True
            )
        return self._thread_sizes[reply_id]

    def _get_added_size(self, item: Reply, *, is_earlier: bool) -> int:
        predecessor = self._tree.replies.get(item.follows or "")
        messages: list[Message] = (
            [_build_tool_message(item, is_earlier=is_earlier)] if item.tool_results and predecessor else []
        )
        if not (predecessor and predecessor.cell == item.cell) and not (is_earlier and item.is_request_error):
            messages += _build_user_messages(self._tree, item)
        if is_earlier and item.status == "complete":
            messages.append(item.message)
        return sum(map(self._measure, messages))
