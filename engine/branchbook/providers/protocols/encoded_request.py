"""A request in a protocol's wire format, and encoding helpers that several protocols share."""

from base64 import b64encode
from dataclasses import dataclass
from typing import Any

from branchbook.core.base_model import Json
from branchbook.core.call import Request
from branchbook.core.formatting import format_count
from branchbook.core.json_codec import dumps
from branchbook.core.messages import Image, Pdf, ToolCall, ToolResult
from branchbook.core.settings import Settings, Tool

# Google's placeholder for the signature of a tool call that another model made.
PLACEHOLDER_SIGNATURE = b64encode(b"skip_thought_signature_validator").decode()


@dataclass(frozen=True)
class EncodedRequest:
    # Appended to the connection's base URL.
    path: str
    # Never contains a key.
    headers: dict[str, str]
    body: Json
    # A sentence for each setting that was omitted or changed, or that the model ignores.
    adaptations: tuple[str, ...]
    # The output cap in `body`, if the protocol requires one even where the settings have none.
    required_cap: int | None = None


def omit_none(**fields: Any) -> Json:
    """Return `fields` without None values, because providers may reject an explicit null."""
    return {name: value for name, value in fields.items() if value is not None}


def get_media_type(part: Image | Pdf) -> str:
    return part.media_type if part.type == "image" else "application/pdf"


def build_data_url(request: Request, part: Image | Pdf) -> str:
    return f"data:{get_media_type(part)};base64,{request.media[part.digest]}"


def serialize_arguments(call: ToolCall) -> str:
    return dumps(call.arguments).decode()


def build_tool_declaration(tool: Tool, **fields: Any) -> Json:
    return omit_none(name=tool.name, description=tool.description or None, **fields)


def build_function_tool(tool: Tool) -> Json:
    return {"type": "function", "function": build_tool_declaration(tool, parameters=tool.parameters)}


def format_tool_result(result: ToolResult) -> str:
    """Return the text of `result`, prefixed if it is an error, for protocols that have no error flag."""
    is_unambiguous = not result.is_error or result.text[:5].lower() == "error"
    return result.text if is_unambiguous else f"Error: {result.text}"


def describe_placeholder_signatures(unsigned_count: int) -> list[str]:
    return (
        [f"Gave Google's placeholder signature to {format_count(unsigned_count, 'unsigned tool call')}"]
        if unsigned_count
        else []
    )


def append_schema_instruction(system: str, schema: Json) -> str:
    """Append to `system` an instruction to follow `schema`, for a model that cannot enforce it."""
    instruction = f"Answer with JSON that fits this schema: {dumps(schema).decode()}"
    return f"{system}\n\n{instruction}" if system.strip() else instruction


def build_cache_breakpoint(settings: Settings) -> Json:
    """Claude's `cache_control` field, or no field if `settings.cache` is unset or "off"."""
    if settings.cache not in ("short", "long"):
        return {}
    return {"cache_control": omit_none(type="ephemeral", ttl="1h" if settings.cache == "long" else None)}


def append_turn(turns: list[Json], role: str, field: str, content: list[Json]) -> None:
    """Append `content` to `turns`, merging it into the last turn if that has the same `role`. Skips an empty turn."""
    if turns and turns[-1]["role"] == role:
        turns[-1][field] += content
    elif content:
        turns.append({"role": role, field: content})
