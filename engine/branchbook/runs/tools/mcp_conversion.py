"""Converts MCP tools and results to the notebook's types."""

import re
from base64 import b64decode
from dataclasses import dataclass, field
from hashlib import sha256
from typing import TYPE_CHECKING

import orjson

from branchbook.core.errors import InputError
from branchbook.core.messages import Image, ToolCall, ToolResult
from branchbook.core.settings import Tool
from branchbook.core.tool_config import NotebookTool
from branchbook.runs.attachments import read_attachment

if TYPE_CHECKING:
    from mcp import types

MAX_RESULT_CHARACTERS = 200_000
MAX_RESULT_IMAGES = 8

_NOT_RUN_PREFIX = "The call was not run."


@dataclass(frozen=True)
class ToolOutput:
    result: ToolResult
    # The result's images, by digest.
    blobs: dict[str, bytes] = field(default_factory=dict, repr=False)


def sanitize_tool_name(name: str) -> str:
    """Return `name` as a valid tool name. A changed name ends in a hash of the original, to avoid collisions."""
    sanitized = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    sanitized = sanitized if re.match(r"[A-Za-z_]", sanitized) else f"_{sanitized}"
    return (
        name if sanitized == name and len(name) <= 64 else f"{sanitized[:57]}_{sha256(name.encode()).hexdigest()[:6]}"
    )


def convert_tool(server: str, mcp_tool: types.Tool) -> NotebookTool:
    parameters = {"type": "object", "properties": {}, **mcp_tool.input_schema}
    return NotebookTool(
        definition=Tool(
            name=sanitize_tool_name(mcp_tool.name), description=mcp_tool.description or "", parameters=parameters
        ),
        server=server,
        server_name=mcp_tool.name,
        side_effects=not (mcp_tool.annotations and mcp_tool.annotations.read_only_hint),
    )


def build_error_output(call: ToolCall, reason: str) -> ToolOutput:
    return ToolOutput(ToolResult(call_id=call.id, name=call.name, text=reason, is_error=True))


def build_not_run_output(call: ToolCall, reason: str) -> ToolOutput:
    return build_error_output(call, f"{_NOT_RUN_PREFIX} {reason}")


def is_not_run_result(result: ToolResult) -> bool:
    return result.is_error and result.text.startswith(_NOT_RUN_PREFIX)


def convert_result(call: ToolCall, mcp_result: types.CallToolResult) -> ToolOutput:
    """Convert `mcp_result`, the result of `call`. Omitted content is replaced by a marker in the text."""
    texts: list[str] = []
    images: list[Image] = []
    blobs: dict[str, bytes] = {}
    for block in mcp_result.content:
        if block.type != "image":
            texts.append(_format_content_block(block))
        elif len(images) == MAX_RESULT_IMAGES:
            texts.append(f"[An image was left out: a result holds at most {MAX_RESULT_IMAGES}.]")
        elif image := _read_image(f"{call.name}-{len(images) + 1}", block.data, blobs):
            images.append(image)
        else:
            texts.append("[An image was left out: it is too large, or not a PNG, JPEG, GIF or WebP.]")
    if mcp_result.structured_content is not None and not any(block.type == "text" for block in mcp_result.content):
        texts.insert(0, orjson.dumps(mcp_result.structured_content).decode())
    text = "\n".join(texts)
    if (excess := len(text) - MAX_RESULT_CHARACTERS) > 0:
        text = f"{text[:MAX_RESULT_CHARACTERS]}\n[{excess:,} more characters were left out.]"
    result = ToolResult(call_id=call.id, name=call.name, text=text, images=tuple(images), is_error=mcp_result.is_error)
    return ToolOutput(result, blobs)


def _format_content_block(block: types.ContentBlock) -> str:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"[{block.name}: {block.uri}]"
    if block.type == "resource":
        return str(getattr(block.resource, "text", f"[The binary file {block.resource.uri} was left out.]"))
    return f"[Content of the kind {block.type} was left out.]"


def _read_image(name: str, encoded: str, blobs: dict[str, bytes]) -> Image | None:
    try:
        attached = read_attachment(name, b64decode(encoded))
    except InputError, ValueError:
        return None
    if not isinstance(attached.part, Image):
        return None
    blobs.update(attached.blobs)
    return attached.part
