"""Parsing of providers' content blocks and usage, which most formats store unchanged."""

import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from html import unescape
from itertools import groupby
from typing import Any

from branchbook.core.base_model import Json
from branchbook.core.cost import Cost
from branchbook.core.formatting import truncate_line
from branchbook.core.json_codec import as_list, as_object, as_objects, first_string, loads, read_count, sanitize_json
from branchbook.core.messages import Reasoning, Text, ToolCall, Unknown
from branchbook.core.usage import Usage
from branchbook.formats.importers.readers.conversation import ImportedFile, ImportedPart, ImportedToolResult
from branchbook.formats.importers.readers.json_fields import coerce_counts, parse_id, parse_keyword, stringify_value
from branchbook.providers.protocols.anthropic.usage import read_anthropic_usage
from branchbook.providers.protocols.citations import parse_citations
from branchbook.providers.protocols.openai_usage import read_openai_usage
from branchbook.providers.protocols.usage_fields import parse_reported_usd


def parse_content(content: Any) -> list[ImportedPart]:
    if isinstance(content, dict):
        content = [content]
    if not isinstance(content, list):
        return [Text(text=stringify_value(content))]
    parts = [_parse_block(block) if isinstance(block, dict) else Text(text=stringify_value(block)) for block in content]
    return list(_merge_text_parts(parts)) if any(as_object(block).get("citations") for block in content) else parts


def _merge_text_parts(parts: list[ImportedPart]) -> Iterator[ImportedPart]:
    """Anthropic starts a block wherever a citation starts or ends, even within a sentence."""
    for is_text, run in groupby(parts, lambda part: isinstance(part, Text)):
        if is_text:
            texts = [part for part in run if isinstance(part, Text)]
            citations = dict.fromkeys(citation for part in texts for citation in part.citations)
            yield Text(text="".join(part.text for part in texts), citations=tuple(citations))
        else:
            yield from run


def _parse_block(block: Json) -> ImportedPart:
    kind = parse_keyword(block.get("type"))
    match kind:
        case "text" | "input_text" | "output_text" | "refusal" | "" if kind or "text" in block:
            content_text = block.get("text")
            citations = tuple(parse_citations(block.get("citations") or block.get("annotations")))
            return Text(
                text=first_string(content_text, as_object(content_text).get("value"), block.get("refusal")),
                citations=citations,
            )
        case "thinking" | "reasoning":
            content_text = first_string(block.get("thinking"), block.get("reasoning"), block.get("text"))
            content_text = (
                content_text or join_text_blocks(block.get("content")) or join_text_blocks(block.get("summary"))
            )
            return Reasoning(text=content_text, native=parse_signature(block.get("signature")))
        case "redacted_thinking":
            return Reasoning(text="", native={"redacted": first_string(block.get("data"))})
        case "tool_use" | "server_tool_use" | "mcp_tool_use" | "tool_call" | "function_call":
            return parse_tool_call(block)
        case _ if kind.endswith(("tool_result", "function_call_output")):
            call_id = parse_id(block.get("tool_use_id"), block.get("call_id"))
            content = block.get("content", block.get("output"))
            return parse_tool_result(content, call_id, first_string(block.get("name")), block.get("is_error") is True)
        case "image" | "image_url" | "input_image":
            return _parse_file(block, "image")
        case "document" | "file" | "input_file":
            return _parse_file(block, "file")
    return Unknown(
        kind=truncate_line(kind, 40) or "content", text=first_string(block.get("text"), block.get("transcript"))
    )


def join_text_blocks(blocks: Any) -> str:
    return first_string(blocks) or "\n\n".join(
        filter(None, (first_string(block, as_object(block).get("text")) for block in as_list(blocks)))
    )


def parse_signature(signature: Any) -> Json | None:
    return {"signature": first_string(signature)} if first_string(signature) else None


def parse_tool_call(call: Json) -> ToolCall:
    function = as_object(call.get("function")) or call
    arguments = next((function[name] for name in ("arguments", "args", "input") if name in function), None)
    return build_tool_call(first_string(function.get("name")), arguments, parse_id(call.get("call_id"), call.get("id")))


def build_tool_call(name: str, arguments: Any, call_id: str = "") -> ToolCall:
    """Arguments that are not a JSON object are kept as they were written."""
    name = truncate_line(name, 200) or "tool"
    with suppress(ValueError):
        parsed = loads(arguments if isinstance(arguments, str) else stringify_value(arguments)) if arguments else {}
        if isinstance(parsed, dict):
            return ToolCall(id=call_id, name=name, arguments=sanitize_json(parsed))
    return ToolCall(id=call_id, name=name, arguments={}, malformed=stringify_value(arguments))


def parse_tool_result(content: Any, call_id: str = "", name: str = "", is_error: bool = False) -> ImportedToolResult:
    texts, files = [], []
    is_blocks = isinstance(content, list) and all("type" in as_object(block) for block in content)
    for block in as_objects(content) if is_blocks else [{"type": "text", "text": stringify_value(content)}]:
        if parse_keyword(block["type"]) in ("image", "image_url", "input_image"):
            files.append(_parse_file(block, "image"))
        else:
            texts.append(first_string(block["text"]) if "text" in block else stringify_value(block))
    return ImportedToolResult("\n\n".join(texts), call_id, name, tuple(files), is_error)


def _parse_file(block: Json, kind: str) -> ImportedFile:
    fields = {
        **block,
        **as_object(block.get("source")),
        **as_object(block.get("image_url")),
        **as_object(block.get("file")),
    }
    name = first_string(fields.get("filename"), fields.get("title"), fields.get("name"))
    if "text" in (fields.get("type"), fields.get("source_type")):
        return ImportedFile(name or "document.txt", kind, first_string(fields.get("data"), fields.get("text")).encode())
    if data := first_string(fields.get("data"), fields.get("base64"), fields.get("file_data")):
        return decode_inline_file(name, kind, data)
    return parse_file_url(
        name or first_string(fields.get("file_id")), kind, first_string(fields.get("url"), block.get("image_url"))
    )


def parse_file_url(name: str, kind: str, url: str) -> ImportedFile:
    """Any address but a data URL is kept as the file's name, and never fetched."""
    return decode_inline_file(name, kind, url) if url.startswith("data:") else ImportedFile(name or url, kind)


def decode_inline_file(name: str, kind: str, encoded: str) -> ImportedFile:
    try:
        return ImportedFile(name, kind, b64decode(encoded.rpartition(",")[2]))
    except ValueError:
        return ImportedFile(name, kind)


def get_file_kind(media_type: Any) -> str:
    family = parse_keyword(media_type).partition("/")[0]
    return family if family in ("image", "audio", "video") else "file"


def drop_empty_usage(usage: Usage) -> Usage | None:
    """Return None if `usage` is all zeros, which converters write for unknown counts."""
    return usage if usage.input_tokens or usage.output_tokens else None


def parse_usage(raw: Json) -> Usage | None:
    if not (raw := coerce_counts(raw)):
        return None
    if "prompt_tokens" in raw or "completion_tokens" in raw:
        return drop_empty_usage(read_openai_usage(raw).usage)
    if "eval_count" in raw:
        return drop_empty_usage(
            Usage(input_tokens=read_count(raw, "prompt_eval_count"), output_tokens=read_count(raw, "eval_count"))
        )
    is_anthropic = "cache_read_input_tokens" in raw or "cache_creation_input_tokens" in raw
    return drop_empty_usage((read_anthropic_usage(raw) if is_anthropic else read_openai_usage(raw)).usage)


def add_cache_tokens(usage: Usage, read_tokens: int | None, write_tokens: int | None) -> Usage:
    """Add `read_tokens` and `write_tokens` to `usage`, for sources whose input count excludes cached tokens."""
    if read_tokens is None and write_tokens is None:
        return usage
    input_tokens = None if usage.input_tokens is None else usage.input_tokens + (read_tokens or 0) + (write_tokens or 0)
    return usage.copy_with(input_tokens=input_tokens, cache_read_tokens=read_tokens, cache_write_tokens=write_tokens)


def parse_cost(raw: Json) -> Cost | None:
    """From `raw["cost"]`. Programs write zero for a model whose price they do not know."""
    usd = parse_reported_usd(raw)
    return Cost(usd=usd, source="reported") if usd and usd < 10**6 else None


_ATTRIBUTE = re.compile(r'\s(\w+)="([^"]*)"')


def split_elements(content_text: str, tag_pattern: str, attribute_pattern: str = "") -> Iterator[tuple[str, str]]:
    """Yield (opening tag, content) for each element, and ("", text) for the text between elements.

    `tag_pattern` matches the tag name, and `attribute_pattern` the start of its attributes.
    """
    opening_tag, start = re.compile(rf"<({tag_pattern})(?=[\s>]){attribute_pattern}[^<>]*>"), 0
    while (match := opening_tag.search(content_text, start)) and (
        end := content_text.find(f"</{match[1]}>", match.end())
    ) >= 0:
        preceding_text = content_text[start : match.start()]
        yield "", preceding_text.strip("\n")
        yield match[0], content_text[match.end() : end]
        start = end + len(f"</{match[1]}>")
    yield "", content_text[start:].lstrip("\n") if start else content_text


def parse_attributes(opening_tag: str) -> dict[str, str]:
    return {name: unescape(value) for name, value in _ATTRIBUTE.findall(opening_tag)}
