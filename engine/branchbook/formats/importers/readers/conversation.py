"""The intermediate representation that every reader returns."""

from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter
from typing import Literal

from branchbook.core.base_model import Json
from branchbook.core.cost import Cost
from branchbook.core.messages import Origin, Reasoning, Text, ToolCall, Unknown
from branchbook.core.reply import Status
from branchbook.core.usage import Usage


class InvalidConversationError(Exception):
    """One conversation is invalid. The others in its file can still be read."""


@dataclass(frozen=True, slots=True)
class ImportedFile:
    """If it has no `data`, and the export lacks its `asset`, only its name is imported."""

    name: str
    kind: str = "file"
    data: bytes | None = None
    # Its id among the other files of the zip or folder.
    asset: str = ""


@dataclass(frozen=True, slots=True)
class ImportedToolResult:
    """A tool result. If `call_id` is empty, it belongs to the earliest unanswered call."""

    text: str
    call_id: str = ""
    name: str = ""
    files: tuple[ImportedFile, ...] = ()
    is_error: bool = False


ImportedPart = Text | Reasoning | ToolCall | Unknown | ImportedFile | ImportedToolResult


def has_content(part: ImportedPart) -> bool:
    if isinstance(part, Text | Reasoning):
        return bool(part.native or (part.text and not part.text.isspace()))
    return True


@dataclass(slots=True)
class ImportedMessage:
    """An empty or system message is dropped from the tree, and its children are attached to its parent."""

    role: Literal["system", "user", "assistant", "tool"]
    parts: list[ImportedPart]
    # Left empty in a list without ids, where each message follows the one before.
    key: str = ""
    parent: str = ""
    time: datetime | None = None
    model: str = ""
    # Replies to one prompt are lanes if this differs, and otherwise attempts.
    lane: str = ""
    status: Status = "complete"
    error: str = ""
    usage: Usage | None = None
    cost: Cost | None = None
    total_ms: float | None = None
    origin: Origin | None = None
    # A reply's system prompt, if the conversation used more than one.
    system: str | None = None

    @property
    def text(self) -> str:
        return "\n\n".join(part.text for part in self.parts if isinstance(part, Text) and part.text.strip())

    @property
    def is_visible(self) -> bool:
        return self.role != "system" and (bool(self.error) or any(map(has_content, self.parts)))


@dataclass(slots=True)
class Conversation:
    # The display name of the format.
    source: str
    messages: list[ImportedMessage]
    # The id at the source. If empty, the id is derived from the content.
    key: str = ""
    title: str = ""
    # Part of the notebook id, so it must be identical in every export of the conversation.
    created: datetime | None = None
    system: str = ""
    tools: list[Json] = field(default_factory=list)
    # The key of the message that the selected branch ends in.
    current_key: str = ""
    # The location in the file, for error messages.
    location: str = ""

    @property
    def visible_messages(self) -> list[ImportedMessage]:
        """The non-empty user, assistant and tool messages, oldest first if all have timestamps."""
        visible = [message for message in self.messages if message.is_visible]
        return sorted(visible, key=attrgetter("time")) if all(message.time for message in visible) else visible
