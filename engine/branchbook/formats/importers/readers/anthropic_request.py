"""A request to Anthropic's Messages API."""

from branchbook.core.base_model import Json
from branchbook.core.json_codec import as_objects
from branchbook.core.messages import Text
from branchbook.formats.importers.readers import content_blocks, openai_messages
from branchbook.formats.importers.readers.conversation import Conversation, ImportedMessage

NAME = "Anthropic request"

_ANTHROPIC_BLOCK_TYPES = ("tool_use", "tool_result", "thinking", "redacted_thinking", "document")


def can_read(record: Json) -> bool:
    content = (block for raw in as_objects(record.get("messages")) for block in as_objects(raw.get("content")))
    has_anthropic_field = "system" in record or "anthropic_version" in record
    return openai_messages.can_read(record) and (
        has_anthropic_field
        or any(block.get("type") in _ANTHROPIC_BLOCK_TYPES or "source" in block for block in content)
    )


def read_conversation(record: Json) -> Conversation:
    """The messages differ from OpenAI's only in their content blocks, which all readers parse the same way."""
    conversation = openai_messages.read_conversation(record)
    conversation.source = NAME
    if system := content_blocks.join_text_blocks(record.get("system")):
        conversation.messages.insert(0, ImportedMessage("system", [Text(text=system)]))
    return conversation
