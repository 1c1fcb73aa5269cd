"""Validation of user input."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError

from branchbook.core.base_model import FrozenModel
from branchbook.core.errors import InputError, format_validation_error
from branchbook.core.notebook import MAX_LANES, Lane

# About two million tokens: more than any model's window.
MAX_TEXT_CHARACTERS = 8_000_000
MAX_ATTACHMENTS = 32
MAX_TITLE_CHARACTERS = 200


def validate_text(text: str, label: str) -> str:
    if not isinstance(text, str):
        raise InputError(f"{label} must be a string, got {type(text).__name__}.")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InputError(
            f"{label} has {len(text):,} characters, and the limit is {MAX_TEXT_CHARACTERS:,}. Send it in parts."
        )
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{label} is not valid Unicode at character {error.start + 1}. Save it as UTF-8, or retype that part."
        ) from None
    return text


def validate_name(name: str, label: str) -> str:
    name = " ".join(validate_text(name, label).split())
    if not 0 < len(name) <= MAX_TITLE_CHARACTERS:
        raise InputError(f"{label} needs 1 to {MAX_TITLE_CHARACTERS} characters, got {len(name):,}.")
    return name


def validate_lineup(lanes: Sequence[Lane]) -> None:
    if len(lanes) > MAX_LANES:
        raise InputError(f"A lineup has at most {MAX_LANES} lanes, and this one has {len(lanes)}. Remove some.")


def copy_validated[V: FrozenModel](value: V, **changes: Any) -> V:
    """Return a validated copy of `value` with the `changes` that are not None."""
    try:
        value = value.model_validate(dict(value) | {name: new for name, new in changes.items() if new is not None})
        # Validation lets through some text that cannot be stored.
        value.model_dump_json()
    except ValidationError as error:
        raise InputError(f"A setting cannot be used: {format_validation_error(error)}.") from None
    except PydanticSerializationError:
        raise InputError("A setting is not valid Unicode, or holds a value that is not JSON. Retype it.") from None
    return value
