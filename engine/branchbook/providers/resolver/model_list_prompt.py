"""The system prompt section that lists the connected models for the switch tool."""

import re
from collections import defaultdict

from branchbook.providers.resolver.messages import describe_model, get_connection_label
from branchbook.providers.resolver.model_index import IndexedModel, ModelIndex, sanitize_name
from branchbook.providers.resolver.vocabulary import get_tier_name

MAX_LENGTH = 1400
_MAX_NAMES = 8
_INSTRUCTIONS = (
    "Call switch_model only when the user asks for another model, and pass their own words, never an id. "
    "Connected models, with their tiers:"
)
_BILLING_LABELS = {"key": "paid by the token", "plan": "in a plan", "local": "local, free"}
_URL_PATTERN = re.compile(r"\w+://\S*")


def build_model_list_prompt(index: ModelIndex, current: IndexedModel | None) -> str:
    groups: dict[str, list[IndexedModel]] = defaultdict(list)
    for entry in sorted(index.entries, key=lambda entry: entry is not current):
        groups[entry.connection].append(entry)
    representatives = [(entries, _select_representatives(entries)) for entries in groups.values()]
    footer = [f"You are answering as {describe_model(current.model)}."] if current else []
    # To fit `MAX_LENGTH`, drop names from each line first, and then lines.
    layouts = [(name_count, len(representatives)) for name_count in range(_MAX_NAMES, -1, -1)]
    layouts += [(0, line_count) for line_count in range(min(len(representatives), MAX_LENGTH // 20), -1, -1)]
    for name_count, line_count in layouts:
        lines = [
            _format_connection_line(entries, visible[:name_count]) for entries, visible in representatives[:line_count]
        ]
        if line_count < len(representatives):
            lines.append(f"- {len(representatives) - line_count} more connections: ask by name")
        text = _URL_PATTERN.sub("…", "\n".join([_INSTRUCTIONS, *lines, *footer]))
        if len(text) <= MAX_LENGTH:
            break
    return text


def _select_representatives(entries: list[IndexedModel]) -> list[IndexedModel]:
    """Order one model of each series before any second version, and special editions last."""
    seen: set[object] = set()
    distinct: list[IndexedModel] = []
    duplicates: list[IndexedModel] = []
    for entry in sorted(entries, key=lambda entry: bool(entry.special_edition_words)):
        (duplicates if entry.series in seen or entry.special_edition_words else distinct).append(entry)
        seen.add(entry.series)
    return (distinct + duplicates)[:_MAX_NAMES]


def _format_connection_line(entries: list[IndexedModel], visible: list[IndexedModel]) -> str:
    connection = entries[0].model.connection
    plan_label = (
        f"in the plan {sanitize_name(connection.plan)}" if connection.billing == "plan" and connection.plan else None
    )
    names = [f"{entry.title} ({get_tier_name(entry.tier)})" for entry in visible]
    if hidden_count := len(entries) - len(visible):
        names.append(f"{hidden_count:,} {'more' if visible else 'in all'}: ask by name")
    label = sanitize_name(get_connection_label(connection))
    return f"- {label}, {plan_label or _BILLING_LABELS[connection.billing]}: {', '.join(names)}"
