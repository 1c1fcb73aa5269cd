"""Tool definitions from JSON, in the shapes that OpenAI, Anthropic, Gemini, Bedrock and MCP use.

Only a name, a description, parameters and a canned result are read, so a file cannot name a server or set the mode.
"""

from pathlib import Path
from typing import Any

import orjson
from pydantic import ValidationError

from branchbook.core.base_model import Json
from branchbook.core.errors import InputError
from branchbook.core.formatting import find_close_matches, truncate_line
from branchbook.core.settings import Tool
from branchbook.core.text_decoding import decode_text
from branchbook.core.tool_config import NotebookTool
from branchbook.runs.tools.schemas import MAX_NESTING_DEPTH, convert_gemini_schema, exceeds_max_depth, find_schema_error

MAX_FILE_BYTES = 1_000_000
# OpenAI's limit for one request.
MAX_TOOLS = 128

_SCHEMA_FIELDS = ("parameters", "input_schema", "inputschema", "parameters_json_schema", "parametersjsonschema")
_FIELDS = ("name", "description", "result", *_SCHEMA_FIELDS)
_IGNORED_FIELDS = ("output_schema", "outputschema", "response", "response_json_schema", "responsejsonschema")
_LIST_FIELDS = ("tools", "functions")
_EXAMPLE = '[{"name": "get_weather", "parameters": {"type": "object", "properties": {}}}]'


def read_tools_file(path: Path) -> tuple[NotebookTool, ...]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its path and permissions.") from None
    return parse_tools(data, str(path))


def parse_tools(data: bytes, source_name: str) -> tuple[NotebookTool, ...]:
    """Parse the tool definitions in the JSON `data`. Errors name the file as `source_name`."""
    if len(data) > MAX_FILE_BYTES:
        raise InputError(
            f"{source_name} is over the limit of {MAX_FILE_BYTES // 10**6} MB. Keep only the tools you need."
        )
    text = decode_text(data, source_name) if data else ""
    entries = _get_tool_entries(parse_json(text, source_name)) if text.strip() else []
    if not entries:
        raise InputError(f"{source_name} holds no tools. Give a list such as {_EXAMPLE}.")
    if len(entries) > MAX_TOOLS:
        raise InputError(f"{source_name} has {len(entries):,} tools, and the limit is {MAX_TOOLS}. Remove some.")
    tools: dict[str, NotebookTool] = {}
    for number, entry in enumerate(entries, 1):
        tool = _parse_entry(entry, f"{source_name}, tool {number}")
        name = tool.definition.name
        if name in tools:
            first_number = list(tools).index(name) + 1
            raise InputError(
                f"{source_name}: tools {first_number} and {number} are both named {name}. Rename or remove one."
            )
        tools[name] = tool
    return tuple(tools.values())


def parse_json(text: str, source_name: str) -> Any:
    # Remove a code fence, as in text copied from a chat or a README.
    if (text := text.rstrip()).lstrip().startswith("```"):
        text = text.lstrip().removeprefix("```").removeprefix("json").removesuffix("```")
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if "depth" not in error.msg:
            raise InputError(
                f"{source_name} is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}. "
                "Use straight double quotes, with no comments and no comma after the last item."
            ) from None
    else:
        if not exceeds_max_depth(value):
            return value
    raise InputError(f"{source_name} is nested more than {MAX_NESTING_DEPTH} levels deep. Flatten it, or use $defs.")


def validate_definition(name: object, description: object, parameters: object, location: str) -> Tool:
    try:
        tool = Tool.model_validate({"name": name.strip() if isinstance(name, str) else name})
    except ValidationError:
        reason = f'cannot be named "{truncate_line(str(name), 80)}"' if name else "has no name"
        raise InputError(
            f"{location} {reason}. Give it a name of up to 64 letters (A to Z), digits, underscores and dashes "
            "that starts with a letter or an underscore."
        ) from None
    location = f"{location} ({tool.name})"
    if not isinstance(description, str | None):
        raise InputError(f"{location}: the description must be text. Put it in quotes.")
    tool = tool.copy_with(description=description or "")
    return (
        tool if parameters in (None, {}, []) else tool.copy_with(parameters=_validate_parameters(parameters, location))
    )


def _validate_parameters(schema: object, location: str) -> Json:
    remedy = 'Write them as {"type": "object", "properties": {"city": {"type": "string"}}}.'
    schema = convert_gemini_schema(schema)
    if not isinstance(schema, dict) or not (schema.keys() & {"type", "properties", "$ref", "anyOf", "oneOf", "allOf"}):
        raise InputError(f"{location}: the parameters are not a JSON Schema. {remedy}")
    if error := find_schema_error(schema):
        raise InputError(f"{location}: the parameters are not a valid JSON Schema. Correct this: {error}.")
    if schema.get("type", "object") != "object":
        raise InputError(f"{location}: the parameters must describe an object. {remedy}")
    return {"type": "object", **schema}


def _get_tool_entries(document: object) -> list[object]:
    if isinstance(document, dict):
        fields = _lowercase_keys(document)
        # Bedrock keeps a request's tools in toolConfig, and Gemini's SDK in config.
        for container in (fields, fields.get("toolconfig"), fields.get("config")):
            # A saved request may also have a `name`, so the list of tools is what distinguishes it from a definition.
            if isinstance(container, dict) and (key := next((key for key in _LIST_FIELDS if key in container), None)):
                document = container[key]
                break
    entries = document if isinstance(document, list) else [document] if isinstance(document, dict) and document else []
    return [declaration for entry in entries for declaration in _get_declarations(entry)]


def _get_declarations(entry: object) -> list[object]:
    """One of Gemini's tools holds a list of function declarations. Any other entry is a single one."""
    fields = _lowercase_keys(entry) if isinstance(entry, dict) else {}
    declarations = fields.get("functiondeclarations", fields.get("function_declarations"))
    return declarations if isinstance(declarations, list) else [entry]


def _parse_entry(entry: object, location: str) -> NotebookTool:
    if not isinstance(entry, dict):
        raise InputError(f"{location} is not a definition. Give a list such as {_EXAMPLE}.")
    fields = _lowercase_keys(entry)
    if isinstance(nested := fields.pop("function", None), dict):
        fields |= _lowercase_keys(nested)
    match fields.pop("toolspec", None):
        case {"inputSchema": {"json": schema}} as specification:
            fields |= _lowercase_keys(specification) | {"inputschema": schema}
    if str(kind := fields.get("type") or "function").strip().lower() not in ("function", "custom"):
        raise InputError(
            f'{location} has the type "{truncate_line(str(kind), 40)}". Only functions can be used: remove it.'
        )
    # Unknown fields are ignored, but a typo of a known one would silently change the tool.
    for field in fields.keys() - {*_FIELDS, *_IGNORED_FIELDS}:
        if close_matches := find_close_matches(field, _FIELDS, limit=1, min_similarity=75):
            raise InputError(
                f'{location} has the unknown field "{truncate_line(field, 40)}". Did you mean {close_matches[0]}?'
            )
    schemas = [fields[field] for field in _SCHEMA_FIELDS if fields.get(field) is not None]
    if fields.keys() & {"properties", "schema", "args", "arguments"} or any(schema != schemas[0] for schema in schemas):
        raise InputError(f'{location} needs its schema in one place. Put all of it under "parameters".')
    definition = validate_definition(fields.get("name"), fields.get("description"), next(iter(schemas), None), location)
    result = fields.get("result")
    canned = result if isinstance(result, str | None) else orjson.dumps(result).decode()
    return NotebookTool(definition=definition, canned=canned)


def _lowercase_keys(mapping: Json) -> Json:
    return {field.strip().lower(): value for field, value in mapping.items()}


def parse_schema(text: str, source_name: str) -> Json:
    if len(text) > MAX_FILE_BYTES:
        raise InputError(f"{source_name} is over the limit of {MAX_FILE_BYTES // 10**6} MB. Use a smaller schema.")
    schema = parse_json(text, source_name)
    if not isinstance(schema, dict):
        raise InputError(f'{source_name} is not a JSON Schema. Write an object, such as {{"type": "object"}}.')
    if error := find_schema_error(schema):
        raise InputError(f"{source_name} is not a valid JSON Schema. Correct this: {error}.")
    return schema
