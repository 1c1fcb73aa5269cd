"""Token count estimates, for use before a provider reports usage or if it reports none."""

import json
from collections.abc import Callable, Iterable
from math import ceil
from typing import assert_never

from branchbook.core.call import Request
from branchbook.core.messages import (
    AssistantPart,
    Image,
    Message,
    Pdf,
    Reasoning,
    Text,
    TextFile,
    ToolCall,
    ToolMessage,
    Unknown,
    UserPart,
)

# English prose runs to about 4.3 bytes a token, code to 3.3, and Chinese to about 3.
_BYTES_PER_TOKEN = 3.7
_TOKENS_PER_MESSAGE = 4
_PIXELS_PER_TOKEN = 750
# Providers scale larger images down.
_MAX_TOKENS_PER_IMAGE = 1600
_TOKENS_PER_PDF_PAGE = 1500


def estimate_text_tokens(text: str) -> int:
    return ceil(len(text if text.isascii() else text.encode()) / _BYTES_PER_TOKEN)


def estimate_part_tokens(parts: Iterable[UserPart | AssistantPart]) -> int:
    return sum(map(_estimate_tokens, parts))


def estimate_message_tokens(message: Message) -> int:
    if isinstance(message, ToolMessage):
        return sum(
            _TOKENS_PER_MESSAGE + estimate_text_tokens(result.text) + estimate_part_tokens(result.images)
            for result in message.results
        )
    return _TOKENS_PER_MESSAGE + estimate_part_tokens(message.parts)


def estimate_tokens_without_reasoning(message: Message) -> int:
    """Estimate `message` without its reasoning, which no other model receives and many servers drop."""
    if message.role != "assistant":
        return estimate_message_tokens(message)
    return _TOKENS_PER_MESSAGE + estimate_part_tokens(part for part in message.parts if part.type != "reasoning")


def estimate_request_tokens(request: Request, estimate: Callable[[Message], int] = estimate_message_tokens) -> int:
    tool_tokens = sum(estimate_text_tokens(tool.model_dump_json()) for tool in request.tools)
    return estimate_text_tokens(request.system) + tool_tokens + sum(map(estimate, request.messages))


def _estimate_tokens(part: UserPart | AssistantPart) -> int:
    match part:
        case Text() | Reasoning() | Unknown():
            return estimate_text_tokens(part.text)
        case ToolCall():
            arguments_json = part.malformed or json.dumps(part.arguments, ensure_ascii=False)
            return _TOKENS_PER_MESSAGE + estimate_text_tokens(part.name + arguments_json)
        case Image():
            return min(_MAX_TOKENS_PER_IMAGE, ceil(part.width * part.height / _PIXELS_PER_TOKEN))
        case Pdf():
            return part.pages * _TOKENS_PER_PDF_PAGE
        case TextFile():
            return ceil(part.size / _BYTES_PER_TOKEN)
        case _:
            assert_never(part)
