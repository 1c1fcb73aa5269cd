"""The prompts and markers that Branchbook itself sends to models."""

import json
from collections.abc import Iterator, Mapping, Sequence
from string import ascii_uppercase

from branchbook.core.messages import Attachment, Blobs, Image, Message, Pdf, Text, TextFile, ToolCall, ToolMessage
from branchbook.core.notebook import HandOffKind

DESCRIBE_IMAGE_PROMPT = (
    "Describe this image for a reader who cannot see it. Give every detail that a question might turn on, "
    "and copy out any text in it exactly."
)
HANDOFF_PROMPTS: dict[HandOffKind, str] = {
    "review": (
        "Review the answer above, which another model wrote. Name what is wrong, what is missing and what is "
        "risky, most important first, and say how to put each right."
    ),
    "compress": "Rewrite the answer above at a third of its length or less. Keep every fact, figure and warning.",
    "continue": "Continue the answer above from where it ends. Do not repeat any of it.",
    "merge": (
        "Combine the answers below into one best answer to the question. Keep what is right in each, and say "
        "where they disagree."
    ),
}


def build_merge_prompt(question: str, answers: Sequence[str]) -> str:
    """Ask for one answer to `question`. `answers` are labeled by letter, since model names would bias the choice."""
    labeled_answers = [
        f"Answer {letter}:\n{answer.strip()}" for letter, answer in zip(ascii_uppercase, answers, strict=False)
    ]
    return "\n\n".join([HANDOFF_PROMPTS["merge"], f"Question:\n{question}", *labeled_answers])


def build_summary_prompt(earlier_summary: str, transcript: str, max_words: int) -> str:
    earlier = f"Summary of what came before:\n{earlier_summary}\n\n" if earlier_summary else ""
    return (
        f"{earlier}Conversation:\n{transcript}\n\n"
        f"Summarise all of the above in at most {max_words} words, for an assistant who will carry on the conversation "
        "without seeing it. Keep every name, number, decision, instruction and open question. Write only the summary."
    )


def format_summary(text: str) -> str:
    return f"[Summary of the earlier conversation]\n{text.strip()}\n[End of summary]\n"


def format_unreadable_marker(file: Attachment) -> str:
    return f"[File not readable: {file.name}]"


def format_image_description(image: Image, description: str) -> str:
    return f"[Description of the image {image.name}]\n{description.strip()}"


def build_transcript(messages: Sequence[Message], blobs: Blobs, descriptions: Mapping[str, str] | None = None) -> str:
    """Format `messages` as plain text, with text files from `blobs` and image `descriptions`.

    Reasoning is omitted, because it is never sent to another model.
    """
    return "\n".join(
        line for message in messages for line in _iter_transcript_lines(message, blobs, descriptions or {})
    )


def _iter_transcript_lines(message: Message, blobs: Blobs, descriptions: Mapping[str, str]) -> Iterator[str]:
    def iter_descriptions(*images: Image) -> Iterator[str]:
        return (
            format_image_description(image, descriptions[image.digest])
            for image in images
            if image.digest in descriptions
        )

    if isinstance(message, ToolMessage):
        for result in message.results:
            yield f"Result of {result.name}: {result.text}"
            yield from iter_descriptions(*result.images)
        return
    role_label = message.role.capitalize()
    for part in message.parts:
        match part:
            case Text() if part.text.strip():
                yield f"{role_label}: {part.text}"
            case ToolCall():
                yield f"{role_label} called {part.name}({json.dumps(part.arguments, ensure_ascii=False)})"
            case TextFile() | Pdf():
                stored = blobs.get(part.text_digest if isinstance(part, Pdf) else part.digest)
                content = format_unreadable_marker(part) if stored is None else stored.decode(errors="replace")
                yield f"{role_label} attached {part.name}:\n{content}"
            case Image():
                yield f"{role_label} attached the image {part.name}"
                yield from iter_descriptions(part)
