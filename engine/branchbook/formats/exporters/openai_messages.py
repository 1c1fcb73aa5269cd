"""Threads and preference pairs as OpenAI-style messages, the format that fine-tuning takes."""

import json
from base64 import b64encode
from collections.abc import Iterable, Iterator
from itertools import pairwise, product, takewhile

from branchbook.core.base_model import Json
from branchbook.core.errors import InputError
from branchbook.core.messages import (
    AssistantMessage,
    Blobs,
    Image,
    Message,
    Pdf,
    Reasoning,
    Text,
    TextFile,
    ToolCall,
    Unknown,
    UserMessage,
    UserPart,
)
from branchbook.core.notebook import Cell
from branchbook.core.notebook_archive import NotebookArchive
from branchbook.core.reply import Reply
from branchbook.core.tree import Tree
from branchbook.providers.history.builder import build_history
from branchbook.providers.protocols.encoded_request import (
    build_function_tool,
    format_tool_result,
    get_media_type,
    serialize_arguments,
)


def export_threads(archive: NotebookArchive, reply_id: str | None = None) -> bytes:
    """Return one JSON line for each lane of the active branch, or only the thread that ends in `reply_id`."""
    tree = archive.tree
    last_replies = [tree.get_reply(reply_id)] if reply_id else _find_thread_ends(tree)
    if not last_replies or any(
        last_reply.status != "complete" or last_reply.purpose != "answer" for last_reply in last_replies
    ):
        raise InputError("There is no finished answer here to end a thread. Choose another branch or reply.")
    return encode_json_lines(
        {"model": last_reply.model, "messages": encode_thread(archive, last_reply), **encode_tools(tree)}
        for last_reply in last_replies
    )


def encode_json_lines(documents: Iterable[Json]) -> bytes:
    # Escaped, since many readers take U+2028 for the end of a line.
    return b"".join(json.dumps(document).encode() + b"\n" for document in documents)


def encode_tools(tree: Tree) -> Json:
    tools = tree.notebook.toolbox.definitions
    return {"tools": list(map(build_function_tool, tools))} if tools else {}


def encode_thread(archive: NotebookArchive, last_reply: Reply) -> list[Json]:
    """Encode the original, unadapted messages of the thread that ends in `last_reply`."""
    system = archive.tree.notebook.system if last_reply.settings.system is None else last_reply.settings.system
    messages = [*build_history(archive.tree, last_reply).messages, last_reply.message]
    encoded = [item for message in messages for item in _encode_message(message, archive.blobs)]
    return [{"role": "system", "content": system}, *encoded] if system else encoded


def _find_thread_ends(tree: Tree) -> list[Reply]:
    """Each row of a prompt set starts a new thread, so the preceding row ends one."""

    def list_complete_replies(cell: Cell) -> list[Reply]:
        visible_replies = map(tree.get_visible_reply, tree.get_columns(cell.id))
        return [reply for reply in visible_replies if reply and reply.status == "complete"]

    answered_cells = list(filter(list_complete_replies, tree.active_branch))
    last_cells = [cell for cell, next_cell in pairwise(answered_cells) if next_cell.fresh] + answered_cells[-1:]
    return [reply for cell in last_cells for reply in list_complete_replies(cell)]


def _encode_message(message: Message, blobs: Blobs) -> Iterator[Json]:
    if isinstance(message, UserMessage):
        yield _encode_user_message([_encode_part(part, blobs) for part in message.parts])
    elif isinstance(message, AssistantMessage):
        yield _encode_assistant_message(message)
    else:
        for result in message.results:
            yield {"role": "tool", "tool_call_id": result.call_id, "content": format_tool_result(result)}
        # A tool's message takes only text.
        if images := [_encode_part(image, blobs) for result in message.results for image in result.images]:
            yield _encode_user_message(images)


def _encode_user_message(parts: list[Json]) -> Json:
    is_text = all(part["type"] == "text" for part in parts)
    return {"role": "user", "content": "\n\n".join(part["text"] for part in parts) if is_text else parts}


def _encode_part(part: UserPart, blobs: Blobs) -> Json:
    match part:
        case Text():
            text = part.text
        case Unknown():
            text = part.text or f"[{part.kind}]"
        case _ if part.digest not in blobs:
            text = f"[{part.name} is missing]"
        case TextFile():
            text = f"[File: {part.name}]\n{blobs[part.digest].decode(errors='replace')}"
        case Image():
            return {"type": "image_url", "image_url": {"url": _build_data_url(part, blobs)}}
        case Pdf():
            return {"type": "file", "file": {"filename": part.name, "file_data": _build_data_url(part, blobs)}}
    return {"type": "text", "text": text}


def _build_data_url(file: Image | Pdf, blobs: Blobs) -> str:
    return f"data:{get_media_type(file)};base64,{b64encode(blobs[file.digest]).decode()}"


def _encode_assistant_message(message: AssistantMessage) -> Json:
    parts = message.parts
    encoded: Json = {"role": "assistant", "content": "".join(part.text for part in parts if isinstance(part, Text))}
    if reasoning := "\n\n".join(part.text for part in parts if isinstance(part, Reasoning) and part.text):
        encoded["reasoning_content"] = reasoning
    if calls := [part for part in parts if isinstance(part, ToolCall)]:
        encoded["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": serialize_arguments(call)}}
            for call in calls
        ]
    return encoded


def iter_preference_pairs(archive: NotebookArchive, *, judges: bool = False) -> Iterator[Json]:
    """Yield pairs from judges' votes if `judges`, else from human votes. Full ties and "all bad" yield none."""
    tree = archive.tree
    for vote in tree.votes.values():
        losers = [reply for reply in vote.among if reply not in vote.best]
        if bool(vote.judge) != judges or not (vote.best and losers and tree.is_current_vote(vote)):
            continue
        threads = {reply: encode_thread(archive, tree.replies[reply]) for reply in vote.among}
        for winner, loser in product(vote.best, losers):
            chosen, rejected = threads[winner], threads[loser]
            if chosen == rejected:
                continue
            # Lanes have separate histories. Only their common prefix is the prompt, and the rest goes with each reply.
            pairs = zip(chosen[:-1], rejected[:-1], strict=False)
            prefix_length = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
            yield {
                "prompt": chosen[:prefix_length],
                "chosen": chosen[prefix_length:],
                "rejected": rejected[prefix_length:],
                **encode_tools(tree),
                "same_history": all(
                    message["role"] in ("assistant", "tool")
                    for message in (*chosen[prefix_length:], *rejected[prefix_length:])
                ),
                "chosen_model": tree.replies[winner].model,
                "rejected_model": tree.replies[loser].model,
                "labelled_by": "model" if vote.judge else "person",
                "voter": vote.judge or vote.voter,
                "blind": vote.blind,
                "notebook": vote.notebook,
                "cell": vote.cell,
            }
