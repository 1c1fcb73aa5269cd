"""The cost report for one filter. Each part is queried on first use."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass, fields
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Any

from branchbook.core.base_model import Json
from branchbook.core.errors import InputError
from branchbook.core.formatting import format_count, format_usd
from branchbook.core.queries import (
    PERCENTILES,
    SORT_COLUMNS,
    TIMING_COLUMNS,
    CallRow,
    CostAggregate,
    CostBreakdown,
    ModelPerformance,
)
from branchbook.costs.filters import Names, match_option, to_name_list
from branchbook.providers.connections.service import ConnectionService
from branchbook.store.call_filter import CallFilter
from branchbook.store.store import Store

if TYPE_CHECKING:
    from branchbook.costs.projection import MonthlyProjection

GROUPINGS = ("model", "day", "connection", "notebook", "purpose", "status", "source")
UNFINISHED_STATUSES = ("failed", "stopped", "interrupted")
MAX_CALL_ROWS = 100_000


@dataclass(frozen=True)
class MonthlySpend:
    """Spending in the current calendar month, as the limit counts it. No filter applies."""

    counted_usd: Decimal
    limit_usd: Decimal | None
    # The number of calls of unknown cost. Each counts at its estimate, or as zero if it has none.
    unknown: int

    @property
    def used_fraction(self) -> float:
        """The fraction of the limit that is used. It is 1 for a limit of zero."""
        return float(self.counted_usd / self.limit_usd) if self.limit_usd else 1.0

    def __str__(self) -> str:
        limit = ", with no limit set" if self.limit_usd is None else f" of the {format_usd(self.limit_usd)} limit"
        used = format_usd(self.counted_usd) + limit
        return f"at least {used} ({format_count(self.unknown, 'call')} unpriced)" if self.unknown else used


@dataclass(frozen=True)
class CostGroup:
    """`key` is the value for filters, and `label` the display text. They differ for notebooks."""

    key: str
    label: str
    aggregate: CostAggregate


class CostReport:
    def __init__(self, store: Store, connections: ConnectionService, call_filter: CallFilter) -> None:
        self.call_filter = call_filter
        self._store, self._connections = store, connections

    @cached_property
    def breakdown(self) -> CostBreakdown:
        return self._store.costs.query_aggregates(self.call_filter)

    @cached_property
    def performance(self) -> list[ModelPerformance]:
        return self._store.costs.query_performance(self.call_filter)

    @property
    def unfinished(self) -> CostAggregate:
        """The aggregate of failed, stopped and interrupted calls."""
        return sum_aggregates(
            aggregate for status, aggregate in self.breakdown.by["status"].items() if status in UNFINISHED_STATUSES
        )

    def list_groups(self, by: str, limit: int | None = None) -> list[CostGroup]:
        """Group by `by`: days in date order, the rest by descending cost. `limit` keeps the latest or costliest."""
        by = match_option(by, GROUPINGS, "grouping")
        if by == "notebook":
            rows = self._store.costs.query_notebook_aggregates(self.call_filter, limit)
            return [CostGroup(key, format_title(title), aggregate) for key, title, aggregate in rows]
        groups = [CostGroup(key, key, aggregate) for key, aggregate in self.breakdown.by[by].items()]
        return groups[-limit:] if limit and by == "day" else groups[:limit]

    def list_calls(self, order: str = "dearest", limit: int = 100) -> list[CallRow]:
        if not 1 <= limit <= MAX_CALL_ROWS:
            raise InputError(
                f"Ask for 1 to {MAX_CALL_ROWS:,} replies, not {limit!r}. An SQL query can return more.", hint="sql"
            )
        return self._store.costs.list_calls(self.call_filter, match_option(order, list(SORT_COLUMNS), "order"), limit)

    def project_costs(
        self,
        *,
        requests: float | None = None,
        conversations: float | None = None,
        cache_hit_rate: float | None = None,
        add: Names = (),
        history: bool = False,
    ) -> list[MonthlyProjection]:
        from branchbook.costs.projection import build_volume, project_costs

        volume = build_volume(requests, conversations, cache_hit_rate)
        return project_costs(
            self._store,
            self._connections,
            self.call_filter,
            volume,
            to_name_list(add),
            history or self.call_filter.imported,
        )


def sum_aggregates(aggregates: Iterable[CostAggregate]) -> CostAggregate:
    columns = (
        [value for value in column if value is not None] for column in zip(*map(astuple, aggregates), strict=True)
    )
    sums: list[Any] = [sum(values) if values else None for values in columns]
    return CostAggregate(*sums)


def format_title(title: str | None) -> str:
    return "(erased notebook)" if title is None else title or "(untitled)"


def to_record(value: Any) -> Json:
    """The dataclass `value` as a dict, with decimals as floats."""
    items = ((field.name, getattr(value, field.name)) for field in fields(value))
    return {
        name: float(field_value) if isinstance(field_value, Decimal) else field_value for name, field_value in items
    }


def build_group_record(by: str, group: CostGroup) -> Json:
    return {by: group.key, **({"title": group.label} if by == "notebook" else {}), **to_record(group.aggregate)}


def build_performance_record(performance: ModelPerformance) -> Json:
    counts = {"complete": performance.complete, "failed": performance.failed, "error_rate": performance.error_rate}
    timings = {
        f"{name}_p{percentile}": performance.timings.get(name, {}).get(percentile)
        for name in TIMING_COLUMNS
        for percentile in PERCENTILES
    }
    return {"model": performance.model, **counts, **timings, "errors": performance.errors}
