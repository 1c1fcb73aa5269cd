"""Rewrites JSON Schemas to the subset that each provider supports."""

import re
from collections.abc import Callable
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote

from branchbook.core.base_model import Json
from branchbook.core.json_codec import dumps, get_path

_MAPPING_KEYWORDS = ("properties", "patternProperties", "$defs", "definitions")
_COMBINATOR_KEYWORDS = ("anyOf", "oneOf", "allOf")
_SUBSCHEMA_KEYWORDS = (
    *_COMBINATOR_KEYWORDS,
    "items",
    "prefixItems",
    "additionalProperties",
    "not",
    "if",
    "then",
    "else",
)
# Keywords that constrain nothing.
_ANNOTATIONS = ("$schema", "$id", "$comment", "default", "examples", "deprecated", "readOnly", "writeOnly")
_SHARED_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
# Keywords that OpenAI's strict mode rejects.
_NON_STRICT_KEYWORDS = frozenset(
    (
        *("oneOf", "allOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas"),
        *("patternProperties", "propertyNames", "minProperties", "maxProperties", "unevaluatedProperties"),
        *("prefixItems", "uniqueItems", "contains", "minContains", "maxContains", "unevaluatedItems"),
    )
)
_STRICT_LIMITS = {"enum": ("enum values", 1_000), "properties": ("properties", 5_000)}
_LOOKAROUND = re.compile(r"(?<!\\)\(\?<?[=!]")
# Keywords that Anthropic's SDK always sends. `_is_enforced_by_claude` handles those that depend on their value.
_CLAUDE_KEYWORDS = frozenset(
    ("$ref", "$defs", "definitions", "type", "anyOf", "allOf", "title", "description", "properties", "required")
)
_TYPING_KEYWORDS = ("type", "$ref", "enum", "const", "properties", *_COMBINATOR_KEYWORDS)


def find_strict_violation(schema: Json) -> str | None:
    """The first requirement of OpenAI's strict mode that `schema` violates, as a clause, or None."""
    if not _is_object(schema) or "anyOf" in schema:
        return "its root must be an object with no alternatives"
    nodes = _list_subschemas(schema)
    for keyword, (label, max_count) in _STRICT_LIMITS.items():
        if sum(len(node[keyword]) for node in nodes if isinstance(node.get(keyword), dict | list)) > max_count:
            return f"it must have at most {max_count:,} {label}"
    for node in nodes:
        if keywords := sorted(_NON_STRICT_KEYWORDS & node.keys()):
            return f"it must not use {keywords[0]}"
        if node.get("format") not in (None, *_SHARED_FORMATS):
            return f"it must not use the format {node['format']}"
        if _LOOKAROUND.search(str(node.get("pattern", ""))):
            return "a pattern must not use lookahead or lookbehind"
        if node.keys().isdisjoint(_TYPING_KEYWORDS) or (node.get("type") == "array" and "items" not in node):
            return "every property and array item must have a type"
        is_required = all(name in (node.get("required") or ()) for name in node.get("properties") or ())
        if _is_object(node) and not (is_required and node.get("additionalProperties") is False):
            return "every object must require all of its properties and set additionalProperties to false"
    return None


def find_claude_violation(schema: Json) -> str | None:
    """The feature that makes `schema` impossible to narrow for Claude, as a noun phrase, or None."""
    if is_recursive(schema):
        return "a recursive one"
    # Closing a map would leave the empty object as its only value.
    if any(node.get("patternProperties") or _is_map(node) for node in _list_subschemas(schema)):
        return "an object with arbitrary keys"
    if any(node.keys().isdisjoint(_TYPING_KEYWORDS) for node in _list_subschemas(adapt_for_claude_output(schema))):
        return "a value without a type"
    return None


def replace_one_of(schema: Json) -> Json:
    """A copy with `anyOf` for `oneOf`. They differ only for a value that fits several alternatives."""

    def rename(node: Json) -> Json:
        if "oneOf" in node and "anyOf" not in node:
            node["anyOf"] = node.pop("oneOf")
        return node

    return _transform_schema(schema, rename)


def rewrite_for_strict_mode(schema: Json) -> Json:
    """An equivalent copy with no keyword beside a `$ref`, and without `default` and `discriminator`."""

    def rewrite(node: Json) -> Json:
        node = {name: value for name, value in node.items() if name not in ("default", "discriminator")}
        if "$ref" in node and len(node) > 1 and "anyOf" not in node:
            node["anyOf"] = [{"$ref": node.pop("$ref")}]
        return node

    return _transform_schema(schema, rewrite)


def is_recursive(schema: Json) -> bool:
    """Whether following its references can lead back to one of them."""

    def find_references(node: Any) -> set[str]:
        nodes = _list_subschemas(node) if isinstance(node, dict) else ()
        return {child["$ref"] for child in nodes if isinstance(child.get("$ref"), str)}

    anchors = {f"#{node['$anchor']}": node for node in _list_subschemas(schema) if "$anchor" in node}
    graph = {
        name: find_references(anchors.get(name) or _resolve_pointer(schema, name)) for name in find_references(schema)
    }
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        return True
    return False


def adapt_for_gemini(schema: Json) -> Json:
    """Replace each `const` in `schema`, which Gemini ignores, with a single-value `enum`."""

    def convert_const(node: Json) -> Json:
        if "const" in node:
            node["enum"] = [node.pop("const")]
        return node

    return _transform_schema(schema, convert_const)


def adapt_for_claude_output(schema: Json) -> Json:
    """Objects are closed, and unsupported keywords move into the description, where the model still reads them."""

    def narrow(node: Json) -> Json:
        supported = {name: value for name, value in node.items() if _is_enforced_by_claude(name, value)}
        unsupported = {name: value for name, value in node.items() if name not in (*supported, *_ANNOTATIONS)}
        unsupported.pop("additionalProperties", None)
        if unsupported:
            supported["description"] = _build_description(node, unsupported)
        if isinstance(supported.get("type"), list) and not supported.keys().isdisjoint(("enum", "const")):
            # Claude rejects a list of types beside literal values, which imply their types.
            del supported["type"]
        return supported | {"additionalProperties": False} if _is_object(node) else supported

    return _transform_schema(replace_one_of(schema), narrow)


def adapt_for_claude_tool(schema: Json) -> Json:
    """A tool's root is a plain object, so alternatives there move into the description."""
    root = {name: value for name, value in schema.items() if name not in _COMBINATOR_KEYWORDS}
    if alternatives := {name: schema[name] for name in _COMBINATOR_KEYWORDS if name in schema}:
        root["description"] = _build_description(root, alternatives)
    return {"type": "object", **root}


def _resolve_pointer(node: Any, reference: str) -> Any:
    for segment in unquote(reference.partition("#")[2]).split("/")[1:]:
        children = {str(index): child for index, child in enumerate(node)} if isinstance(node, list) else node
        node = get_path(children, segment.replace("~1", "/").replace("~0", "~"))
    return node


def _list_subschemas(schema: Json) -> list[Json]:
    nodes: list[Json] = []

    def collect(node: Json) -> Json:
        nodes.append(node)
        return node

    _transform_schema(schema, collect)
    return nodes


def _build_description(node: Json, constraints: Json) -> str:
    return f"{node.get('description', '')} Must satisfy: {dumps(constraints).decode()}".lstrip()


def _is_object(node: Json) -> bool:
    types = node.get("type")
    return "properties" in node or "object" in (types if isinstance(types, list) else [types])


def _is_map(node: Json) -> bool:
    return not node.get("properties") and node.get("additionalProperties", False) is not False


def _is_enforced_by_claude(keyword: str, value: Any) -> bool:
    match keyword:
        case "format":
            return value in (*_SHARED_FORMATS, "uri")
        case "minItems":
            return value in (0, 1)
        case "items":
            return isinstance(value, dict)
        case "enum" | "const":
            literals = value if keyword == "enum" and isinstance(value, list) else [value]
            return not any(isinstance(literal, dict | list) for literal in literals)
    return keyword in _CLAUDE_KEYWORDS


def _transform_schema(schema: Json, transform: Callable[[Json], Json]) -> Json:
    """A copy with `transform` applied to every subschema. A property that is named like a keyword is not one."""

    def visit(value: Any) -> Any:
        if isinstance(value, list):
            return [visit(child) for child in value]
        return _transform_schema(value, transform) if isinstance(value, dict) else value

    node = dict(schema)
    for name, value in schema.items():
        if name in _MAPPING_KEYWORDS and isinstance(value, dict):
            node[name] = {key: visit(child) for key, child in value.items()}
        elif name in _SUBSCHEMA_KEYWORDS:
            node[name] = visit(value)
    return transform(node)
