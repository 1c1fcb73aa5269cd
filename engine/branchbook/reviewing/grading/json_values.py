"""Finding and reading the JSON in a model's text."""

import re
from collections.abc import Iterator

import orjson

# Repair takes more than linear time on some input.
_MAX_REPAIR_CHARACTERS = 20_000
_TOKEN = re.compile(r'[][{}]|"(?:[^"\\\n]|\\.)*+"?')


def find_json_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each outermost pair of brackets or braces, ignoring those in strings."""
    starts, spans = list[int](), list[tuple[int, int]]()
    offset = 0
    while match := _TOKEN.search(text, offset):
        # Outside brackets a quotation mark is prose, and opens no string.
        offset = match.end() if starts else match.start() + 1
        if match[0] in "[{":
            starts.append(match.start())
        elif match[0] in "]}" and starts:
            start = starts.pop()
            while spans and spans[-1][0] > start:
                spans.pop()
            spans.append((start, match.end()))
    return iter(spans)


def parse_loose_json(text: str) -> object:
    """Parse `text`, repairing quotes, commas and escapes if it is invalid. Return None if that fails too."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        if len(text) > _MAX_REPAIR_CHARACTERS:
            return None
    import json_repair

    try:
        return json_repair.loads(text)
    except RecursionError, ValueError:
        return None


def is_same_json(first: object, second: object) -> bool:
    """Compare as JSON does: key order is ignored, 1.0 equals 1, and true does not."""
    pairs = [(first, second)]
    while pairs:
        match pairs.pop():
            case dict() as left, dict() as right if left.keys() == right.keys():
                pairs += ((left[key], right[key]) for key in left)
            case list() as left, list() as right if len(left) == len(right):
                pairs += zip(left, right, strict=True)
            case left, right if isinstance(left, dict | list) or left != right:
                return False
            case left, right if isinstance(left, bool) != isinstance(right, bool):
                return False
    return True
