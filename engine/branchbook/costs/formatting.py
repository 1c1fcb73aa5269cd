"""Formatting of cost aggregates, shared by the page and the command line."""

from branchbook.core.formatting import format_count, format_usd
from branchbook.core.queries import CostAggregate

TOKEN_LABELS = {
    "fresh_input_tokens": "Fresh input",
    "cache_read_tokens": "Cache reads",
    "cache_write_tokens": "Cache writes",
    "reasoning_tokens": "Reasoning",
    "answer_tokens": "Answer",
}


def format_amount(aggregate: CostAggregate) -> str:
    """Format the cost of `aggregate`. Only a known price of zero is shown as $0."""
    if not aggregate.cost_usd:
        counts = {"unknown": aggregate.unknown, "in plan": aggregate.plan, "free": aggregate.free}
        if labels := [label for label, count in counts.items() if count]:
            return ", ".join(labels)
        return "not billed" if aggregate.calls and aggregate.cost_usd is None else "$0"
    return ("≥ " if aggregate.unknown else "≈ " if aggregate.estimated else "") + format_usd(aggregate.cost_usd)


def format_cost_sources(aggregate: CostAggregate) -> str:
    """Format the counts of unpriced, estimated, plan, free and unbilled calls in `aggregate`."""
    counts = {
        "unpriced": aggregate.unknown,
        "estimated": aggregate.estimated,
        "in plan": aggregate.plan,
        "free": aggregate.free,
        "not billed": aggregate.unbilled,
    }
    return ", ".join(f"{count:,} {label}" for label, count in counts.items() if count)


def format_cache_saving(aggregate: CostAggregate) -> str:
    saved_usd = aggregate.cache_saved_usd or 0
    if aggregate.saving_unknown and not saved_usd:
        return "unknown"
    return ("−" if saved_usd < 0 else "") + format_usd(abs(round(saved_usd, 12)))


def format_saving_note(aggregate: CostAggregate) -> str:
    return (
        f"Leaves out {format_count(aggregate.saving_unknown, 'call')} without rates" if aggregate.saving_unknown else ""
    )
