"""Identifiers and timestamps."""

import secrets
import time
from base64 import b32hexencode
from datetime import UTC, datetime
from hashlib import sha256


def generate_id() -> str:
    """Return a 16-character id. Ids sort by creation time, which lets the store skip row groups in a lookup."""
    tenths_of_seconds = time.time_ns() // 100_000_000
    return b32hexencode(tenths_of_seconds.to_bytes(5) + secrets.token_bytes(5)).decode().lower()


def derive_ballot_id(cell_id: str, reply_id: str = "") -> str:
    """Return the id of a cell or reply on a blind ballot. It is one-way, because real ids reveal the lanes' order."""
    return sha256(f"ballot {cell_id} {reply_id}".encode()).hexdigest()[:20]


def get_utc_now() -> datetime:
    return datetime.now(UTC)
