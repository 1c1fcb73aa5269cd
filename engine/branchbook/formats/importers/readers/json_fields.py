"""Parsing of ids, timestamps and message lists from untyped JSON. A value of the wrong type counts as missing."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from branchbook.core.base_model import Json
from branchbook.core.formatting import truncate_line
from branchbook.core.json_codec import first_string
from branchbook.formats.importers.readers.conversation import InvalidConversationError

# The year 5138 in seconds, and 1973 in milliseconds.
_MAX_TIMESTAMP_SECONDS = 10**11
_COUNT = re.compile("[0-9]{1,10}")


def parse_id(*values: Any) -> str:
    """Return the first of `values` that is a non-empty string or an integer, as a string."""
    for value in values:
        if identifier := str(value) if type(value) is int else first_string(value).strip():
            return identifier
    return ""


def parse_keyword(*values: Any) -> str:
    return first_string(*values).strip().lower()


def stringify_value(value: Any) -> str:
    return (
        ""
        if value is None
        else first_string(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    )


def parse_message_list(value: Any) -> list[Json]:
    """Return the objects in `value`. Raise on any other item, so that no message is silently dropped."""
    if not isinstance(value, list):
        raise InvalidConversationError("its messages are not a list")
    for number, item in enumerate(value, 1):
        if not isinstance(item, dict | None):
            raise InvalidConversationError(f"message {number} is not an object")
    return [item for item in value if item]


def build_role_error(role: str) -> InvalidConversationError:
    description = f'the unknown role "{truncate_line(role, 40)}"' if role else "no role"
    return InvalidConversationError(f"a message has {description}")


def coerce_counts(raw: Json) -> Json:
    """Return `raw` with its numeric strings converted to integers."""
    return {name: int(value) if _COUNT.fullmatch(first_string(value)) else value for name, value in raw.items()}


def parse_timestamp(*values: Any) -> datetime | None:
    """Parse the first valid one of `values`: seconds, milliseconds or ISO 8601. The default time zone is UTC."""
    for value in filter(None, values):
        with suppress(ValueError, TypeError, OverflowError, OSError):
            if isinstance(value, str) and not value.strip().replace(".", "", 1).isdigit():
                timestamp = datetime.fromisoformat(value.strip())
                timestamp = timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
            else:
                seconds = float(value)
                timestamp = datetime.fromtimestamp(seconds / 1000 if seconds > _MAX_TIMESTAMP_SECONDS else seconds, UTC)
            if 1990 < timestamp.year < 3000:
                return timestamp
    return None
