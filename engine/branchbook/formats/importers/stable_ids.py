"""Deterministic ids, identical for every export of a conversation."""

import json
from base64 import b32hexencode
from datetime import datetime
from hashlib import sha256

from branchbook.core.messages import ToolCall
from branchbook.formats.importers.readers.conversation import Conversation, ImportedFile, ImportedMessage, ImportedPart


def derive_stable_id(time: datetime | None, *names: str) -> str:
    """Hash `names` into an id that sorts by `time`, like `generate_id`. If `time` is None, it sorts first."""
    digest = sha256("\0".join(names).encode()).digest()
    start = b"\0" if time is None else int(time.timestamp() * 10).to_bytes(5)
    return b32hexencode((start + digest)[:10]).decode().lower()


def derive_notebook_ids(conversation: Conversation) -> list[str]:
    """Return the id of `conversation`, then the id of each shorter prefix. Also assigns missing message keys."""
    conversation.messages = _assign_message_keys(conversation)
    if conversation.key:
        return [derive_stable_id(conversation.created, conversation.source, conversation.key)]
    return [derive_stable_id(None, message.key) for message in reversed(conversation.messages) if message.is_visible]


def _assign_message_keys(conversation: Conversation) -> list[ImportedMessage]:
    """A record that is listed twice is kept once. Two that only share an id are both kept."""
    messages_by_key: dict[str, ImportedMessage] = {}
    previous_key = ""
    for message in conversation.messages:
        if not message.key:
            message.key, message.parent = _hash_message(previous_key or conversation.system, message), previous_key
        elif messages_by_key.get(message.key, message) != message:
            message.key = _hash_message(message.key, message)
        previous_key = messages_by_key.setdefault(message.key, message).key
    return list(messages_by_key.values())


def _hash_message(previous_key: str, message: ImportedMessage) -> str:
    fields = (
        previous_key,
        message.role,
        message.model,
        str(message.time),
        *filter(None, map(_get_part_identity, message.parts)),
    )
    return sha256("\0".join(fields).encode()).hexdigest()


def _get_part_identity(part: ImportedPart) -> str:
    if isinstance(part, ToolCall):
        return part.name + (part.malformed or json.dumps(part.arguments, sort_keys=True))
    if isinstance(part, ImportedFile):
        return part.name + sha256(part.data or b"").hexdigest()
    return part.text
