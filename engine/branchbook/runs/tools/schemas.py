"""JSON Schema for a tool's parameters. Nothing here fetches a `$ref`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from pydantic.alias_generators import to_snake

from branchbook.core.base_model import Json
from branchbook.core.formatting import truncate_line

if TYPE_CHECKING:
    from jsonschema import ValidationError

MAX_NESTING_DEPTH = 40

_COUNT_KEYWORDS = [f"{bound}{noun}" for bound in ("min", "max") for noun in ("Items", "Length", "Properties")]
# Gemini's Python SDK writes keywords in snake case.
_GEMINI_KEYWORDS = {to_snake(keyword): keyword for keyword in (*_COUNT_KEYWORDS, "anyOf", "additionalProperties")}


def exceeds_max_depth(value: object) -> bool:
    level = [value]
    for _ in range(MAX_NESTING_DEPTH + 1):
        containers = [
            item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
        ]
        if not containers:
            return False
        level = [child for container in containers for child in container]
    return True


def convert_gemini_schema(schema: Any) -> Any:
    """Gemini's OpenAPI dialect as JSON Schema: types in capitals, `nullable`, and counts as strings."""
    if not isinstance(schema, dict):
        return schema
    converted = {_GEMINI_KEYWORDS.get(keyword, keyword): value for keyword, value in schema.items()}
    for keyword, value in converted.items():
        match keyword, value:
            case "type", str():
                converted[keyword] = value.lower()
            case "properties" | "$defs", dict():
                converted[keyword] = {name: convert_gemini_schema(child) for name, child in value.items()}
            case "anyOf", list():
                converted[keyword] = [convert_gemini_schema(child) for child in value]
            case "items" | "additionalProperties", _:
                converted[keyword] = convert_gemini_schema(value)
            case _, str() if keyword in _COUNT_KEYWORDS and re.fullmatch(r"[0-9]{1,18}", value):
                converted[keyword] = int(value)
    if converted.get("nullable") is True and isinstance(converted.get("type"), str):
        del converted["nullable"]
        converted["type"] = [converted["type"], "null"]
        if isinstance(converted.get("enum"), list) and None not in converted["enum"]:
            converted["enum"] = [*converted["enum"], None]
    return converted


def find_schema_error(schema: Json) -> str | None:
    """Return the reason that `schema` is invalid, or None if it is valid."""
    from referencing import Registry

    try:
        dialect = _get_validator_class(schema)
        error = next(dialect(dialect.META_SCHEMA, registry=Registry()).iter_errors(schema), None)
        return _format_validation_error(error) if error else _find_unresolved_ref(schema)
    except ValueError, TypeError, AttributeError:
        return "a $schema, $id or $ref is malformed"


def iter_validation_errors(arguments: Json, schema: Json) -> Iterator[str]:
    from referencing import Registry

    # The default registry would download a remote $ref. An empty one cannot.
    validator = _build_lenient_validator(_get_validator_class(schema))(schema, registry=Registry())
    return map(_format_validation_error, validator.iter_errors(arguments))


def _find_unresolved_ref(schema: Json) -> str | None:
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012, specification_with

    root = specification_with(schema.get("$schema", ""), DRAFT202012).create_resource(schema)
    # Crawled once, or each lookup of an anchor would walk the whole schema.
    base = root.id() or ""
    pending = [(root, Registry().with_resource(base, root).crawl().resolver(base))]
    while pending:
        resource, resolver = pending.pop()
        if isinstance(resource.contents, dict) and (target := resource.contents.get("$ref")):
            try:
                resolver.lookup(target)
            except Unresolvable:
                return f"$ref {truncate_line(target, 80)} is not in the schema, and none is fetched. Put it under $defs"
        pending += [(child, resolver.in_subresource(child)) for child in resource.subresources()]
    return None


def _get_validator_class(schema: Json) -> Any:
    from jsonschema.validators import Draft202012Validator, validator_for

    has_dialect = isinstance(schema.get("$schema"), str)
    return validator_for(schema, Draft202012Validator) if has_dialect else Draft202012Validator


@cache
def _build_lenient_validator(dialect: Any) -> Any:
    r"""Patterns use JavaScript's syntax. One that Python cannot compile, such as \p{L}, is left to the tool."""
    from jsonschema.validators import extend

    def validate_pattern(*arguments: Any) -> Iterator[ValidationError]:
        with suppress(re.error):
            yield from dialect.VALIDATORS["pattern"](*arguments)

    return extend(dialect, {"pattern": validate_pattern})  # type: ignore[no-untyped-call]


def _format_validation_error(error: Any) -> str:
    from jsonschema.exceptions import best_match

    error = best_match([error])
    # The message starts with the value, which could otherwise push the reason past the length limit.
    value = repr(error.instance)
    reason = truncate_line(error.message.replace(value, truncate_line(value, 60), 1), 400)
    path = truncate_line(error.json_path.removeprefix("$").removeprefix("."), 120)
    return f"{path}: {reason}" if path else reason
