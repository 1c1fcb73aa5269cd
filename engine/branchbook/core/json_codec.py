"""Lenient JSON: parsing and serializing text that may hold lone surrogates, and reading values of unknown shape.

The accessors treat a value of the wrong type as missing.
"""

import json
from typing import Any

import orjson

# Far above real use, and below the depth that orjson and pydantic can serialize.
MAX_DEPTH = 100


def loads(data: bytes | str) -> Any:
    """Parse `data`, or raise ValueError. A lone surrogate is kept, because the next delta may complete the pair."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        text = data if isinstance(data, str) else data.decode("utf-8-sig", "replace")
    try:
        return json.loads(text, parse_int=orjson.loads, parse_float=orjson.loads, parse_constant=lambda _: None)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return repair_surrogates(json.dumps(value, ensure_ascii=False)).encode()


def repair_surrogates(text: str) -> str:
    """Join the surrogate pairs in `text`, and replace each lone surrogate with U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def sanitize_json(value: Any, depth: int = MAX_DEPTH) -> Any:
    """Return a copy of `value` without lone surrogates. Raise ValueError if its nesting exceeds `depth`."""
    if depth < 0:
        raise ValueError("the JSON is nested too deeply")
    if isinstance(value, dict):
        return {repair_surrogates(name): sanitize_json(item, depth - 1) for name, item in value.items()}
    if isinstance(value, list):
        return [sanitize_json(item, depth - 1) for item in value]
    return repair_surrogates(value) if isinstance(value, str) else value


def get_path(value: Any, *path: str) -> Any:
    """Return the item of `value` at the keys in `path`, or None."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def get_dotted_path(value: Any, path: str) -> Any:
    """Return the item of `value` at a `path` such as "usage.input_tokens", or None."""
    return get_path(value, *path.split("."))


def as_string(value: Any) -> str | None:
    return repair_surrogates(value) if value and isinstance(value, str) else None


def first_string(*values: Any) -> str:
    """Return the first of `values` that is a non-empty string, or else ""."""
    for value in values:
        if value and isinstance(value, str):
            return repair_surrogates(value)
    return ""


def as_object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in as_list(value) if isinstance(item, dict)]


def read_count(value: Any, *path: str) -> int | None:
    """Return the non-negative 32-bit count at `path` in `value`, or None."""
    raw_count = get_path(value, *path)
    # Some gateways send counts as strings.
    if isinstance(raw_count, str) and raw_count.isdecimal() and len(raw_count) <= 10:
        raw_count = int(raw_count)
    return int(raw_count) if type(raw_count) in (int, float) and 0 <= raw_count < 2**31 else None


def sum_counts(*counts: int | None) -> int | None:
    """Return the sum of the `counts` that are not None, or None if all are."""
    known_counts = [count for count in counts if count is not None]
    return sum(known_counts) if known_counts else None
