"""Creating, describing and evaluating checks on a reply's text."""

import re

import orjson

from branchbook.core.errors import InputError
from branchbook.core.feedback import Check, CheckKind
from branchbook.core.formatting import truncate_line
from branchbook.core.validation import validate_text
from branchbook.reviewing.grading.typesetting import normalize_characters, remove_typesetting, unwrap_code_block
from branchbook.runs.tools.definitions import parse_schema
from branchbook.runs.tools.schemas import exceeds_max_depth, iter_validation_errors

MAX_PATTERN_CHARACTERS = 5000

_NOT_JSON = object()


def make_check(kind: CheckKind, value: str = "", *, negated: bool = False) -> Check:
    """Return a check of `kind`, inverted if `negated`. Raises InputError if `value` is invalid for `kind`."""
    if kind in ("contains", "equals", "pattern", "schema") and not validate_text(value, "The check").strip():
        raise InputError(f"The {kind} check is empty. Give it something to look for.")
    if kind == "schema":
        value = orjson.dumps(parse_schema(value, "The schema")).decode()
    if kind == "pattern":
        if len(value) > MAX_PATTERN_CHARACTERS:
            raise InputError(
                f"The pattern is over {MAX_PATTERN_CHARACTERS:,} characters. Split it into several checks."
            )
        try:
            re.compile(value)
        except (re.error, RecursionError, OverflowError, ValueError) as error:
            raise InputError(
                f"The pattern is not a regular expression: {error}. Correct it, or use contains."
            ) from None
    return Check(kind=kind, value=value, negated=negated)


def describe_check(check: Check) -> str:
    """Describe `check` as a predicate that completes "A reply passes if it"."""
    verb, negated_verb, complement = {
        "contains": ("contains", "does not contain", f"“{truncate_line(check.value, 40)}”"),
        "equals": ("is", "is not", f"“{truncate_line(check.value, 40)}”"),
        "pattern": ("matches", "does not match", truncate_line(check.value, 40)),
        "json": ("is", "is not", "valid JSON"),
        "schema": ("fits", "does not fit", f"the schema {truncate_line(check.value, 30)}"),
        "expected": ("gives", "does not give", "only the expected answer" if check.value else "the expected answer"),
    }[check.kind]
    return f"{negated_verb if check.negated else verb} {complement}"


def contains_text(text: str, substring: str) -> bool:
    """Ignore case and spacing. The typesetting of `text` counts only where `substring` has it too."""
    needle = _fold_text(normalize_characters(substring))
    return any(needle in _fold_text(convert(text)) for convert in (normalize_characters, remove_typesetting))


def is_valid_json(text: str) -> bool:
    return _parse_json(text) is not _NOT_JSON


def matches_schema(text: str, schema: str) -> bool:
    """Whether `text` is JSON that is valid under `schema`. A pattern in it may not terminate: use `check_worker`."""
    value = _parse_json(text)
    if value is _NOT_JSON or exceeds_max_depth(value):
        return False
    return next(iter_validation_errors(value, orjson.loads(schema)), None) is None  # type: ignore[arg-type]


def _parse_json(text: str) -> object:
    try:
        return orjson.loads(unwrap_code_block(text))
    except orjson.JSONDecodeError:
        return _NOT_JSON


def _fold_text(text: str) -> str:
    return " ".join(text.split()).replace(" %", "%").casefold()
