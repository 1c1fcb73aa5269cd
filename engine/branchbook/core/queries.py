"""The options, limits and result rows of the store's queries."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Literal

from branchbook.core.cost import CostSource

type NotebookStatus = Literal["new", "here", "deleted", "erased"]

SORT_COLUMNS = {"dearest": "cost_usd", "slowest": "total_ms", "newest": "created"}
PERCENTILES = (5, 25, 50, 75, 95)
TIMING_COLUMNS = ("ttft_ms", "total_ms", "tokens_per_second")
# The default and the maximum timeout of a user's SQL query.
DEFAULT_QUERY_TIMEOUT_SECONDS, MAX_QUERY_TIMEOUT_SECONDS = 30.0, 3600.0


@dataclass(frozen=True)
class NotebookListItem:
    id: str
    title: str
    updated: datetime
    deleted: bool


@dataclass(frozen=True)
class SearchResult:
    """A search as far as it has come."""

    # Most recently used first, deleted or not.
    notebooks: Sequence[NotebookListItem]
    progress: float


@dataclass(frozen=True)
class CallRow:
    created: datetime
    id: str
    notebook: str
    model: str
    purpose: str
    status: str
    error_kind: str | None
    cost_usd: Decimal | None
    cost_source: CostSource
    input_tokens: int | None
    output_tokens: int | None
    ttft_ms: float | None
    total_ms: float | None
    # Both are None once the notebook has been erased.
    title: str | None
    prompt: str | None


@dataclass(frozen=True)
class CostAggregate:
    """Some calls added up. An amount is None where none of them has one."""

    calls: int = 0
    cost_usd: Decimal | None = None
    # How many of the calls have each kind of cost. The rest were reported or computed.
    estimated: int = 0
    unknown: int = 0
    plan: int = 0
    free: int = 0
    unbilled: int = 0
    fresh_input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    answer_tokens: int | None = None
    # Calls that may have used tokens, but lack an input or an output count.
    uncounted: int = 0
    cache_saved_usd: float | None = None
    # Calls that used a cache, at rates that are not known.
    saving_unknown: int = 0

    @property
    def cache_hit_rate(self) -> float | None:
        read_tokens = self.cache_read_tokens or 0
        input_tokens = read_tokens + (self.fresh_input_tokens or 0) + (self.cache_write_tokens or 0)
        return read_tokens / input_tokens if input_tokens else None


@dataclass(frozen=True)
class CostBreakdown:
    total: CostAggregate
    # The calls of the other kind that the same filters match: the imported ones, unless those were asked for.
    excluded: CostAggregate
    # By day, model, connection, purpose, status and source. Days are in order, and the rest dearest first.
    by: dict[str, dict[str, CostAggregate]]
    # US dollars for each model that has any, by day.
    daily: dict[str, dict[date, float]]


@dataclass(frozen=True)
class ModelPerformance:
    model: str
    complete: int
    # How many calls failed in each way, the commonest first.
    errors: dict[str, int]
    # For each of TIMINGS that any complete call has, its value at each of PERCENTILES.
    timings: dict[str, dict[int, float]]

    @property
    def failed(self) -> int:
        return sum(self.errors.values())

    @property
    def error_rate(self) -> float:
        return self.failed / (self.failed + self.complete)
