"""Records the changes made to a history, and formats one message for each kind of change."""

from enum import Enum

from branchbook.core.formatting import format_count, truncate_line

_MAX_NAME_LENGTH = 60


class AdaptationKind(Enum):
    """A message template, the noun for its placeholder, and that noun's plural if it is irregular."""

    FOREIGN_REASONING = "Left out another model's reasoning from {}", "reply", "replies"
    OWN_REASONING = "Left out this model's reasoning from {}: it cannot be sent back", "reply", "replies"

    IMAGE_UNSUPPORTED = "Replaced {} with a marker: this model reads only text", "image"
    IMAGE_ASSUMED_UNSUPPORTED = (
        "Replaced {} with a marker: it is not known whether this model reads images. If it does, set images = true "
        "in the model's details",
        "image",
    )
    IMAGE_DESCRIBED = "Replaced {} with a description: this model is not known to read images", "image"
    IMAGE_CONVERTED = "Converted {} to a format that this provider takes", "image"
    IMAGE_DOWNSCALED = "Shrank {} to fit this provider's limits", "image"
    IMAGE_MOVED = "Moved {} to a message after the tool results: this provider takes none inside them", "image"
    PDF_UNSUPPORTED = "Sent the text of {}: this model does not read PDFs", "PDF"
    PDF_ASSUMED_UNSUPPORTED = (
        "Sent the text of {}: it is not known whether this model reads PDFs. If it does, set pdfs = true in the "
        "model's details",
        "PDF",
    )
    PDF_TOO_LARGE = "Sent the text of {}: this provider takes no PDF so large", "PDF"
    PDF_WITHOUT_TEXT = "Found no text in {}, so only a marker was sent", "PDF"
    UNREADABLE_FILE = "Replaced {} with a marker: the stored copy is missing or damaged", "file"
    MEDIA_EVICTED = "Replaced {} with text, oldest first: this provider takes no more in one request", "file"
    UNKNOWN_PART = "Sent {} as text: no model is sent content of that kind", "part"

    TOOLS_UNSUPPORTED = "Left out {}: this model takes no tools", "tool definition"
    CALL_UNSUPPORTED = "Sent {} and any results as text: this model takes no tools", "tool call"
    CALL_UNDEFINED = "Sent {} and any results as text: no tools are defined", "tool call"
    CALL_ID = "Changed the id of {} to one that is unique and that this provider takes", "tool call"
    CALL_NAME = "Changed the name of {} to one that providers take", "tool call"
    MISSING_RESULT = "Added an error result for {} that had no result", "tool call"
    ORPHAN_RESULT = "Left out {} that answered no open call", "tool result"
    BLANK_RESULT = "Put a marker in {}", "empty tool result"

    EMPTY_MESSAGE = "Left out {} with nothing to send", "message"
    BLANK_TEXT = "Left out blank text from {}", "prompt"
    PROMPTS_MERGED = "Joined {} to the message before it: no reply came between them", "prompt"
    PROMPT_ADDED = "Added {}: prompts and replies must take turns", "stand-in prompt"
    REPLY_ADDED = (
        "Added {}: this model takes no prompt straight after tool results",
        "stand-in reply",
        "stand-in replies",
    )


class AdaptationLog:
    def __init__(self) -> None:
        # The name of each changed item, or "" if it has none.
        self._names: dict[AdaptationKind, list[str]] = {}

    def record(self, kind: AdaptationKind, *names: str, count: int = 1) -> None:
        self._names.setdefault(kind, []).extend(names or [""] * count)

    def format_messages(self) -> tuple[str, ...]:
        return tuple(_format_message(kind, self._names[kind]) for kind in AdaptationKind if kind in self._names)


def _format_message(kind: AdaptationKind, names: list[str]) -> str:
    template, noun, *plural = kind.value
    is_named = len(names) == 1 and names[0]
    subject = (
        f"the {noun} {truncate_line(names[0], _MAX_NAME_LENGTH)}"
        if is_named
        else format_count(len(names), noun, *plural)
    )
    return str(template).format(subject)
