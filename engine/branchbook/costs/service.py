"""`Workspace.costs`: frames for Python callers, and the values behind them for the page and the command line."""

from functools import partial
from typing import TYPE_CHECKING, Unpack

from branchbook.core.base_model import Json
from branchbook.core.queries import DEFAULT_QUERY_TIMEOUT_SECONDS, CallRow, CostAggregate, ModelPerformance
from branchbook.core.system.jobs import Job
from branchbook.costs.filters import Filters, Names, build_call_filter
from branchbook.costs.price_backfill import BackfillResult, price_unpriced
from branchbook.costs.report import (
    CostGroup,
    CostReport,
    MonthlySpend,
    build_group_record,
    build_performance_record,
    to_record,
)
from branchbook.runs.dependencies import RunDependencies
from branchbook.store.ledger import get_month_start
from branchbook.store.views import VIEWS

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

PRICING_JOB = "price-unpriced"


class CostService:
    views = VIEWS

    def __init__(self, services: RunDependencies) -> None:
        self._store, self._connections, self._jobs = services.store, services.connections, services.jobs
        # The last report and its database version. Each rerun of the page requests it again.
        self._cached_report: tuple[object, CostReport] | None = None

    def get_report(self, **filters: Unpack[Filters]) -> CostReport:
        self._store.mark_orphaned_calls()
        version, call_filter, cached = (
            self._store.get_version(),
            build_call_filter(self._store, filters),
            self._cached_report,
        )
        if cached is None or (cached[0], cached[1].call_filter) != (version, call_filter):
            cached = self._cached_report = version, CostReport(self._store, self._connections, call_filter)
        return cached[1]

    def get_monthly_spend(self) -> MonthlySpend:
        self._store.mark_orphaned_calls()
        counted_usd, unknown_count = self._store.ledger.query_spend_since(get_month_start())
        return MonthlySpend(counted_usd, self._connections.config.limits.monthly_usd, unknown_count)

    def list_models(self) -> list[str]:
        return self._store.costs.list_models()

    def spend(self, by: str = "model", **filters: Unpack[Filters]) -> pd.DataFrame:
        """Cost, tokens and cache savings by model, day, connection, notebook, purpose, status or source."""
        rows = [build_group_record(by, group) for group in self.get_report(**filters).list_groups(by)]
        return _build_frame(rows, list(build_group_record(by, CostGroup("", "", CostAggregate()))))

    def latency(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Each model's percentiles of time and speed, and its errors."""
        rows = list(map(build_performance_record, self.get_report(**filters).performance))
        return _build_frame(rows, list(build_performance_record(ModelPerformance("", 1, {}, {}))))

    def replies(self, order: str = "dearest", limit: int = 100, **filters: Unpack[Filters]) -> pd.DataFrame:
        """The first `limit` calls in `order`: "dearest", "slowest" or "newest"."""
        rows = list(map(to_record, self.get_report(**filters).list_calls(order, limit)))
        return _build_frame(rows, list(CallRow.__annotations__))

    def project(
        self,
        *,
        requests: float | None = None,
        conversations: float | None = None,
        cache_hit_rate: float | None = None,
        add: Names = (),
        history: bool = False,
        **filters: Unpack[Filters],
    ) -> pd.DataFrame:
        """Each model's monthly cost for `requests` or `conversations`. `add` names models that were never run."""
        projections = self.get_report(**filters).project_costs(
            requests=requests, conversations=conversations, cache_hit_rate=cache_hit_rate, add=add, history=history
        )
        return _build_frame(list(map(to_record, projections)), list(to_record(projections[0])))

    def price_unpriced(self, **filters: Unpack[Filters]) -> Job[BackfillResult]:
        """Price the calls of unknown cost that match `filters`, at the current rates. No other call changes."""
        work = partial(price_unpriced, self._store, self._connections, self.get_report(**filters).call_filter)
        return self._jobs.start(PRICING_JOB, "Pricing replies", work)

    def query(self, sql: str, seconds: float | None = None) -> pa.Table:
        return self._store.run_query(sql, DEFAULT_QUERY_TIMEOUT_SECONDS if seconds is None else seconds)

    def sql(self, sql: str, seconds: float | None = None) -> pd.DataFrame:
        """Run the read-only query `sql` over the views, with a timeout of `seconds`."""
        from branchbook.core.dataframes import convert_table_to_frame

        return convert_table_to_frame(self.query(sql, seconds))


def _build_frame(rows: list[Json], columns: list[str]) -> pd.DataFrame:
    from branchbook.core.dataframes import build_record_frame

    return build_record_frame(rows, columns)
