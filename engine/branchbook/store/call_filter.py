"""The filter that selects calls for a cost query, and its SQL."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise
from typing import Any

from branchbook.store.row_mapping import to_naive_utc

_DAY = timedelta(days=1)
CONNECTION_SQL = "split_part(model, '/', 1)"
# Conditions on a row of `calls`, equal to `Reply.was_sent` and `Reply.is_cut_by_budget`.
WAS_SENT = "(cost_source != 'unbilled' OR total_ms IS NOT NULL OR error_kind IS NOT DISTINCT FROM 'network')"
IS_CUT_BY_BUDGET = "(cost_source != 'unbilled' AND error_kind IS NOT DISTINCT FROM 'limit')"


@dataclass(frozen=True)
class CallFilter:
    """An empty field matches every call. `since` and `until` are local dates, and are inclusive."""

    since: date | None = None
    until: date | None = None
    models: Sequence[str] = ()
    connections: Sequence[str] = ()
    notebooks: Sequence[str] = ()
    purposes: Sequence[str] = ()
    statuses: Sequence[str] = ()
    sources: Sequence[str] = ()
    # Selects either imported calls or the user's own, never both.
    imported: bool = False

    def build_condition(self, *, ignore_imported: bool = False) -> tuple[str, dict[str, Any]]:
        """A condition on `calls`, and its parameters. It never matches a reply that was not sent."""
        conditions: dict[str, tuple[str, Any]] = {
            "since": ("created >=", self.since and get_day_start(self.since)),
            "until": ("created <", self.until and get_day_start(self.until + _DAY)),
            "models": ("model IN", list(self.models)),
            "connections": (f"{CONNECTION_SQL} IN", list(self.connections)),
            "notebooks": ("notebook IN", list(self.notebooks)),
            "purposes": ("purpose IN", list(self.purposes)),
            "statuses": ("status IN", list(self.statuses)),
            "sources": ("cost_source IN", list(self.sources)),
        }
        active = {name: pair for name, pair in conditions.items() if pair[1]}
        imported_condition = "true" if ignore_imported else "imported" if self.imported else "NOT imported"
        condition = " AND ".join(
            [imported_condition, WAS_SENT, *(f"{comparison} ${name}" for name, (comparison, _) in active.items())]
        )
        return condition, {name: value for name, (_, value) in active.items()}


def get_day_start(day: date) -> datetime:
    """The local start of `day`, as naive UTC."""
    # Where a DST transition skips midnight, `astimezone` is an hour early and `timestamp` is correct.
    return to_naive_utc(datetime.fromtimestamp(datetime.combine(day, time.min).timestamp(), UTC))


def build_local_day_sql(first: datetime, last: datetime) -> str:
    """SQL for the local date of a `created` in [`first`, `last`]. DuckDB's time zone functions are too slow."""
    days = [first.date() + _DAY * step for step in range(-1, (last - first).days + 4)]
    utc_offsets = {day: datetime.combine(day, time.min) - get_day_start(day) for day in days}
    # Each interval between DST transitions has one offset. `least` keeps a 25th hour in its day.
    intervals = [
        (day, next_day)
        for day, next_day in pairwise(days)
        if utc_offsets[day] != utc_offsets[next_day] or next_day == days[-1]
    ]
    cases = (
        f"WHEN created < '{get_day_start(next_day)}' "
        f"THEN least((created + to_seconds({utc_offsets[day].total_seconds():.0f}))::DATE, DATE '{day}')"
        for day, next_day in intervals
    )
    return f"CASE {' '.join(cases)} END"
