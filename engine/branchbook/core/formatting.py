"""Display formats and model colours, the same on every page and command."""

import re
from collections.abc import Iterable
from decimal import Decimal

from branchbook.core.cost import Cost, CostTotal
from branchbook.core.settings import Settings

UNKNOWN = "–"
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f](?<!\r(?=\n))")
# Each has a contrast of 3:1 or more on the light page and on the dark one. The first eight also stay
# apart for readers with protanopia, deuteranopia or tritanopia.
COLOURS = (
    *("#3880f0", "#e07818", "#087808", "#c850b0", "#7848c8", "#d03840", "#905078", "#b88090"),
    *("#08a098", "#906808", "#80a008", "#087090", "#a878f8", "#f86078", "#7878a8", "#1860c8"),
)


def replace_control_characters(text: str) -> str:
    """Replace the characters that a terminal would interpret with U+FFFD. Tab, LF and CRLF are kept."""
    return _CONTROL_CHARACTER.sub("\ufffd", text)


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_usd(usd: Decimal | float) -> str:
    """Format `usd` with at least two significant digits, so that a small cost is never rounded to zero."""
    amount = Decimal(str(usd))
    if not amount:
        return "$0"
    decimal_places = 2 if amount >= 1 else max(3, 1 - amount.adjusted())
    return f"${amount:,.{decimal_places}f}"


def format_cost(cost: Cost) -> str:
    if cost.source in ("plan", "free"):
        return "in plan" if cost.source == "plan" else "free"
    if cost.usd is None:
        return "not billed" if cost.source == "unbilled" else "cost unknown"
    return ("≈" if cost.source == "estimated" else "") + format_usd(cost.usd)


def format_total(total: CostTotal) -> str:
    if total.unknown and not total.usd:
        return f"unknown ({format_count(total.unknown, 'call')} unpriced)"
    caveats = [f"{total.estimated:,} estimated"] if total.estimated else []
    if total.unknown:
        caveats.append(f"{total.unknown:,} unpriced")
    prefix = "at least " if total.unknown else "≈" if total.estimated else ""
    return prefix + format_usd(total.usd) + (f" (incomplete: {', '.join(caveats)})" if caveats else "")


def format_duration(ms: float | None) -> str:
    if ms is None:
        return UNKNOWN
    return f"{ms:.0f} ms" if ms < 999.5 else f"{ms / 1000:.1f} s"


def format_number(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}"


def format_compact_count(tokens: int) -> str:
    """Format `tokens` as a context window size, such as 200K or 1M."""
    if tokens >= 1_000_000:
        return f"{round(tokens / 1_000_000, 1):g}M"
    return f"{tokens / 1000:.0f}K" if tokens >= 10_000 else f"{tokens:,}"


def truncate_line(text: str, length: int) -> str:
    """Collapse the whitespace in `text` and truncate it to `length` characters."""
    line = " ".join(text[: length * 8].split())
    return line if len(line) <= length else line[: length - 1].rstrip() + "…"


def format_settings(settings: Settings) -> str:
    """Format the non-default fields of `settings`, such as "temp 0.2 · effort high"."""
    labels = {
        f"temp {settings.temperature or 0:g}": settings.temperature,
        f"effort {settings.effort}": settings.effort,
        f"cap {settings.max_tokens or 0:,}": settings.max_tokens,
        f"seed {settings.seed}": settings.seed,
        "own system prompt": settings.system,
        "stop words": settings.stop or None,
        "JSON schema": settings.json_schema,
        f"tools {settings.tool_choice}": settings.tool_choice,
        f"cache {settings.cache}": settings.cache,
    }
    return " · ".join(label for label, value in labels.items() if value is not None)


def find_close_matches(word: str, choices: Iterable[str], *, limit: int = 3, min_similarity: float = 60) -> list[str]:
    """Return up to `limit` `choices` that resemble `word`, best first. `min_similarity` is a percentage."""
    from rapidfuzz import fuzz, process

    matches = process.extract(word[:200], list(choices), scorer=fuzz.ratio, limit=limit, score_cutoff=min_similarity)
    return [choice for choice, _, _ in matches]


def get_palette_colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]
