"""Reads the parts of a usage object that all protocols share: the reported cost and unknown counts."""

import re
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from branchbook.core.base_model import Json
from branchbook.core.json_codec import get_path, read_count
from branchbook.core.usage import Usage

_XAI_TICKS_PER_USD = 10**10
_COST_FIELDS = ("cost", "total_cost", "cost_usd", "estimated_cost")
# Fields that measure time, speed or quota, as Groq, Cerebras, llama.cpp and Venice add them.
_NOT_BILLABLE_PATTERN = re.compile(
    r"(?<![a-z])(time|timings?|duration|latency|ms|ttft|tps|speed|per_sec(ond)?|created$|remaining|limit)(?![a-z])"
)
# Media and hosted tools are billed by their duration.
_BILLED_BY_DURATION_PATTERN = re.compile(r"audio|video|container|execution|tool")


@dataclass(frozen=True)
class UsageReport:
    """One usage object, converted. `Receipt` documents the last two fields."""

    usage: Usage
    unpriced_counts: tuple[str, ...] = ()
    request_usages: tuple[Usage, ...] = ()


def find_unknown_counts(raw: Any, known_paths: Container[str], prefix: str = "") -> tuple[str, ...]:
    """The dotted path of each non-zero number in `raw` that is not at or under one of `known_paths`."""
    return tuple(dict.fromkeys(_walk_counts(raw, known_paths, prefix)))


def read_counts(raw: Any, paths: tuple[str, ...]) -> dict[str, int]:
    """The token count at each of the dotted `paths` that has one."""
    return {path: tokens for path in paths if (tokens := read_count(raw, *path.split("."))) is not None}


def parse_reported_usd(raw: Json) -> Decimal | None:
    """The cost that a usage object states, or None."""
    if (ticks := parse_amount(raw.get("cost_in_usd_ticks"))) is not None:
        return ticks / _XAI_TICKS_PER_USD
    reported = next((raw[name] for name in _COST_FIELDS if raw.get(name) is not None), None)
    if str(get_path(reported, "currency") or raw.get("currency") or "usd").lower() != "usd":
        return None
    if isinstance(reported, dict):
        # Perplexity itemises its cost, and Venice gives it in several currencies.
        reported = next((reported[name] for name in ("total_cost", "total", "usd") if name in reported), None)
    cost = parse_amount(reported)
    if cost is None or not raw.get("is_byok"):
        return cost
    # With the user's own key, OpenRouter's cost is only its fee.
    upstream = parse_amount(get_path(raw, "cost_details", "upstream_inference_cost"))
    return None if upstream is None else cost + upstream


def parse_amount(value: Any) -> Decimal | None:
    """A non-negative number, which some gateways send as a string. None for any other `value`."""
    if type(value) in (int, float, str):
        with suppress(ArithmeticError):
            if 0 <= (amount := Decimal(str(value))) < 10**15:
                return amount
    return None


def _walk_counts(value: Any, known_paths: Container[str], path: str) -> Iterator[str]:
    if not value or path in known_paths:
        return
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _walk_counts(child, known_paths, f"{path}.{name}" if path else name)
    elif isinstance(value, list):
        for child in value:
            yield from _walk_counts(child, known_paths, path)
    elif parse_amount(value) and (_BILLED_BY_DURATION_PATTERN.search(path) or not _NOT_BILLABLE_PATTERN.search(path)):
        yield path
