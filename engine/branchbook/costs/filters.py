"""Validation of the cost filters that users pass."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import TypedDict, get_args

from branchbook.core.cost import CostSource
from branchbook.core.errors import InputError
from branchbook.core.formatting import find_close_matches, truncate_line
from branchbook.core.reply import Purpose, Status
from branchbook.store.call_filter import CallFilter
from branchbook.store.store import Store

type Names = str | Sequence[str]
PURPOSES, SOURCES = get_args(Purpose), get_args(CostSource)
STATUSES = tuple(status for status in get_args(Status) if status != "running")
_YEARS = range(1971, 3000)


class Filters(TypedDict, total=False):
    since: date | str | None
    until: date | str | None
    models: Names
    connections: Names
    notebooks: Names
    purposes: Names
    statuses: Names
    sources: Names
    imported: bool


def build_call_filter(store: Store, filters: Filters) -> CallFilter:
    """Validate `filters`. A name that matches nothing is an error, since a typo must not be reported as $0."""
    if unknown_names := set(filters) - set(Filters.__annotations__):
        raise InputError(f"There is no filter {min(unknown_names)!r}. Use {', '.join(Filters.__annotations__)}.")
    since, until = _parse_date(filters.get("since")), _parse_date(filters.get("until"))
    if since and until and since > until:
        raise InputError(f"The period ends on {until}, before it starts on {since}. Swap the two days.")
    models, connections = to_name_list(filters.get("models")), to_name_list(filters.get("connections"))
    used_models = store.costs.list_models() if models or connections else []
    notebooks = [notebook.lower() for notebook in to_name_list(filters.get("notebooks"))]
    if notebooks and (missing := set(notebooks) - store.catalog.get_statuses(notebooks).keys()):
        raise InputError(
            f"There is no notebook {truncate_line(min(missing), 80)!r}. Check the id.", hint="list_notebooks"
        )
    return CallFilter(
        since,
        until,
        [match for name in models for match in _match_models(name, used_models)],
        [
            match_option(name, sorted({model.partition("/")[0] for model in used_models}), "connection")
            for name in connections
        ],
        notebooks,
        [match_option(name, PURPOSES, "purpose") for name in to_name_list(filters.get("purposes"))],
        [match_option(name, STATUSES, "status") for name in to_name_list(filters.get("statuses"))],
        [match_option(name, SOURCES, "cost source") for name in to_name_list(filters.get("sources"))],
        filters.get("imported", False),
    )


def to_name_list(names: Names | None) -> list[str]:
    return [name.strip() for name in ([names] if isinstance(names, str) else names or ())]


def match_option(name: str, options: Sequence[str], label: str) -> str:
    if name in options:
        return name
    if match := next((option for option in options if option.lower() == name.lower()), None):
        return match
    suggestions = find_close_matches(name, options) or options[:12]
    remedy = f"Try {', '.join(suggestions)}." if suggestions else "No call has been made yet."
    raise InputError(f'The ledger has no {label} "{truncate_line(name, 80)}". {remedy}')


def _match_models(name: str, used_models: Sequence[str]) -> list[str]:
    """The refs in `used_models` that `name` selects: a full ref, or a model id under any connection."""
    by_id = [model for model in used_models if model.partition("/")[2].lower() == name.lower()]
    return by_id if by_id and name not in used_models else [match_option(name, used_models, "model")]


def _parse_date(value: date | str | None) -> date | None:
    if isinstance(value, str):
        try:
            year, month, day = map(int, value.strip().replace("/", "-").replace(".", "-").split("-"))
            value = date(year, month, day)
        except ValueError, OverflowError:
            raise InputError(
                f'"{truncate_line(str(value), 40)}" is not a day. Put the year first: 2027-01-31.'
            ) from None
    if value and value.year not in _YEARS:
        raise InputError(f"The year {value.year} is out of range. Write it in full, and first: 2027-01-31.")
    return value.astimezone().date() if isinstance(value, datetime) else value
