"""Cost totals, latency and usage samples from the ledger. Calls that are still running are excluded."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import fields, replace
from datetime import UTC, date
from decimal import Decimal
from typing import NamedTuple

from branchbook.core.queries import (
    PERCENTILES,
    SORT_COLUMNS,
    TIMING_COLUMNS,
    CallRow,
    CostAggregate,
    CostBreakdown,
    ModelPerformance,
)
from branchbook.core.statistics.clusters import assign_cell_clusters
from branchbook.providers.history.token_estimation import estimate_part_tokens, estimate_text_tokens
from branchbook.store import row_mapping
from branchbook.store.call_filter import CONNECTION_SQL, IS_CUT_BY_BUDGET, CallFilter, build_local_day_sql
from branchbook.store.clusters import load_clusters
from branchbook.store.duckdb.connection_manager import Database

_PROMPT_PREVIEWS = "SELECT id, left(text, 200) FROM cells WHERE id IN ?"
_SUMS = """
    count(*) AS calls, sum(cost_usd) AS cost_usd,
    sum(CASE WHEN input_tokens IS NOT NULL THEN
        greatest(input_tokens - coalesce(cache_read_tokens, 0) - coalesce(cache_write_tokens, 0), 0) END)
        AS fresh_input_tokens,
    sum(cache_read_tokens) AS cache_read_tokens, sum(cache_write_tokens) AS cache_write_tokens,
    sum(reasoning_tokens) AS reasoning_tokens,
    sum(CASE WHEN output_tokens IS NOT NULL THEN greatest(output_tokens - coalesce(reasoning_tokens, 0), 0) END)
        AS answer_tokens,
    count(input_tokens + output_tokens) AS counted,
    sum(cache_saved_usd) AS cache_saved_usd, count(cache_saved_usd) AS saving_known
"""
_ROLLUPS = {
    **{name: f"sum(if(source = '{name}', calls, 0))" for name in ("estimated", "unknown", "plan", "free", "unbilled")},
    "uncounted": "sum(if(source = 'unbilled', 0, calls - counted))",
    "saving_unknown": "sum(calls - saving_known)",
}
_AGGREGATE_COLUMNS = ", ".join(_ROLLUPS.get(field.name, f"sum({field.name})") for field in fields(CostAggregate))
_GROUPINGS = ("day", "model", "connection", "purpose", "status", "source")
# A sample is the most recent complete notebooks, up to the one that reaches this many answers.
SAMPLE_SIZE = 1000
_IS_ANSWERED = f"purpose = 'answer' AND status = 'complete' AND NOT {IS_CUT_BY_BUDGET}"


class UsageSample(NamedTuple):
    """One request. Input includes the three kinds of cached tokens."""

    # The id of the first reply in its thread.
    conversation: str
    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    cache_write_long: int = 0
    web_searches: int = 0
    # Shared by the conversations that start with the same prompt. Empty if that is unknown.
    cluster: str = ""

    @property
    def counts(self) -> tuple[int, ...]:
        return self.input, self.output, self.cache_read, self.cache_write, self.cache_write_long, self.web_searches


class CostRepository:
    def __init__(self, db: Database) -> None:
        self._db = db

    def query_aggregates(self, call_filter: CallFilter) -> CostBreakdown:
        """Aggregate the calls that match `call_filter` in one scan, then roll the result up by each grouping."""
        where, values = call_filter.build_condition(ignore_imported=True)
        with self._db.read() as db:
            [(first, last)] = db.execute("SELECT min(created), max(created) FROM calls").fetchall()
            grouping_queries = (
                f"SELECT '{name}', {name}::VARCHAR, NULL, {_AGGREGATE_COLUMNS} FROM selected GROUP BY {name}"
                for name in _GROUPINGS
            )
            query = f"""
                WITH partial_sums AS MATERIALIZED (
                    SELECT {build_local_day_sql(first, last) if first else "created::DATE"} AS day,
                           model, purpose, status, cost_source AS source, imported, {_SUMS}
                    FROM calls WHERE {where} GROUP BY ALL
                ), selected AS (SELECT *, {CONNECTION_SQL} AS connection FROM partial_sums WHERE imported = $imported)
                SELECT 'kind', if(imported = $imported, 'total', 'excluded'), NULL::DATE, {_AGGREGATE_COLUMNS}
                FROM partial_sums GROUP BY imported
                UNION ALL SELECT 'daily', model, day, {_AGGREGATE_COLUMNS}
                FROM selected WHERE cost_usd > 0 GROUP BY model, day
                UNION ALL {" UNION ALL ".join(grouping_queries)}
            """
            rows = db.execute(query, values | {"imported": call_filter.imported}).fetchall()
        groups: dict[str, dict[str, CostAggregate]] = defaultdict(dict)
        daily: dict[str, dict[date, float]] = defaultdict(dict)
        for grouping, key, day, *sums in rows:
            if grouping == "daily":
                daily[key][day] = float(sums[1])
            else:
                groups[grouping][key] = CostAggregate(*sums)
        by = {grouping: dict(sorted(groups[grouping].items(), key=_get_cost_sort_key)) for grouping in _GROUPINGS}
        by["day"] = dict(sorted(groups["day"].items()))
        total, excluded = (groups["kind"].get(kind, CostAggregate()) for kind in ("total", "excluded"))
        return CostBreakdown(total, excluded, by, {model: daily[model] for model in by["model"] if model in daily})

    def query_notebook_aggregates(
        self, call_filter: CallFilter, limit: int | None
    ) -> list[tuple[str, str | None, CostAggregate]]:
        """The `limit` most expensive notebooks, each with its title, which is None if it was erased."""
        where, values = call_filter.build_condition()
        # Selecting them first avoids summing every other notebook's tokens.
        costliest_query = f"""
            SELECT notebook FROM calls WHERE {where} GROUP BY notebook
            ORDER BY sum(cost_usd) DESC NULLS LAST, count(*) DESC, notebook LIMIT $limit
        """
        with self._db.read() as db:
            if limit is not None:
                selected_ids = [
                    notebook_id for (notebook_id,) in db.execute(costliest_query, values | {"limit": limit}).fetchall()
                ]
                where, values = f"{where} AND notebook IN $selected", values | {"selected": selected_ids or [""]}
            query = f"""
                SELECT notebook, title, {_AGGREGATE_COLUMNS}
                FROM (SELECT notebook, cost_source AS source, {_SUMS} FROM calls WHERE {where} GROUP BY ALL)
                LEFT JOIN notebooks ON id = notebook GROUP BY notebook, title
                ORDER BY sum(cost_usd) DESC NULLS LAST, sum(calls) DESC, notebook
            """
            return [
                (notebook, title, CostAggregate(*sums))
                for notebook, title, *sums in db.execute(query, values).fetchall()
            ]

    def query_performance(self, call_filter: CallFilter) -> list[ModelPerformance]:
        """The most used model first. Calls that were stopped, or refused or cut off by a limit, are excluded."""
        where, values = call_filter.build_condition()
        quantiles = [percentile / 100 for percentile in PERCENTILES]
        timing_query = f"""
            SELECT model, count(*), {", ".join(f"quantile_cont({name}, {quantiles})" for name in TIMING_COLUMNS)}
            FROM calls WHERE {where} AND status = 'complete' AND NOT {IS_CUT_BY_BUDGET} GROUP BY model
        """
        failure_query = f"""
            SELECT model, coalesce(error_kind, 'other') AS kind, count(*) AS calls FROM calls
            WHERE {where} AND status = 'failed' AND kind != 'limit' GROUP BY ALL ORDER BY calls DESC, kind
        """
        with self._db.read() as db:
            timing_rows, failure_rows = (
                db.execute(timing_query, values).fetchall(),
                db.execute(failure_query, values).fetchall(),
            )
        by_model = {}
        for model, count, *quantile_lists in timing_rows:
            timings = zip(TIMING_COLUMNS, quantile_lists, strict=True)
            by_timing = {
                name: dict(zip(PERCENTILES, quantile_values, strict=True))
                for name, quantile_values in timings
                if quantile_values
            }
            by_model[model] = ModelPerformance(model, count, {}, by_timing)
        for model, kind, count in failure_rows:
            by_model.setdefault(model, ModelPerformance(model, 0, {}, {})).errors[kind] = count
        return sorted(
            by_model.values(), key=lambda performance: (-performance.complete - performance.failed, performance.model)
        )

    def list_calls(self, call_filter: CallFilter, order: str, limit: int) -> list[CallRow]:
        where, values = call_filter.build_condition()
        query = f"""
            SELECT created, id, notebook, model, purpose, status, error_kind, cost_usd, cost_source,
                   input_tokens, output_tokens, ttft_ms, total_ms, cell
            FROM calls WHERE {where} ORDER BY {SORT_COLUMNS[order]} DESC NULLS LAST, id DESC LIMIT $limit
        """
        with self._db.read() as db:
            rows = db.execute(query, values | {"limit": limit}).fetchall()
            notebooks, cells = ([row[index] for row in rows] or [""] for index in (2, -1))
            titles = dict(db.execute("SELECT id, title FROM notebooks WHERE id IN ?", [notebooks]).fetchall())
            prompts = dict(db.execute(_PROMPT_PREVIEWS, [cells]).fetchall())
        return [
            CallRow(row[0].replace(tzinfo=UTC), *row[1:-1], title=titles.get(row[2]), prompt=prompts.get(row[-1]))  # type: ignore[misc]
            for row in rows
        ]

    def list_models(self) -> list[str]:
        return [model for (model,) in self._db.fetch_rows("SELECT DISTINCT model FROM calls ORDER BY model")]

    def list_unpriced_ids(self, call_filter: CallFilter) -> dict[str, list[str]]:
        """The ids of this user's calls of unknown cost, by model."""
        where, values = call_filter.build_condition()
        query = f"""
            SELECT model, list(id ORDER BY id) FROM calls
            WHERE {where} AND cost_source = 'unknown' AND NOT imported GROUP BY model ORDER BY model
        """
        return dict(self._db.fetch_rows(query, values))

    def query_measured_usage(self, call_filter: CallFilter) -> dict[str, list[UsageSample]]:
        """The completed answers that match `call_filter`, by model, with the providers' token counts."""
        where, values = replace(call_filter, imported=False).build_condition()
        where += f" AND {_IS_ANSWERED} AND input_tokens > 0 AND output_tokens IS NOT NULL"
        latest_query = f"""
            SELECT model, notebook FROM calls WHERE {where} GROUP BY model, notebook
            QUALIFY sum(count(*)) OVER (PARTITION BY model ORDER BY max(created) DESC, notebook) - count(*)
                < {SAMPLE_SIZE}
        """
        # BETWEEN is redundant, but lets DuckDB skip the row groups of older notebooks.
        query = f"""
            SELECT id, follows, if({where}, model, NULL),
                   input_tokens, output_tokens, coalesce(cache_read_tokens, 0), coalesce(cache_write_tokens, 0),
                   coalesce(cache_write_long_tokens, 0), coalesce(web_searches, 0), notebook, cell
            FROM calls WHERE notebook BETWEEN $first AND $last AND notebook IN $sampled
        """
        with self._db.read() as db:
            pairs = set(db.execute(latest_query, values).fetchall())
            if not (ids := sorted({notebook for _, notebook in pairs})):
                return {}
            rows = db.execute(query, values | {"first": ids[0], "last": ids[-1], "sampled": ids}).fetchall()
            sampled = [row for row in rows if (row[2], row[-2]) in pairs]
            clusters = load_clusters(db, ids, {row[-1] for row in sampled})
        chains = _sort_topologically({row[0]: row[1] for row in rows})
        roots: dict[str, str] = {}
        for reply, previous_id in chains:
            roots[reply] = roots[previous_id] if previous_id else reply
        samples = defaultdict(list)
        for reply, _, model, *counts, cache_write, long_write, searches, _, cell in sampled:
            long_write, cluster = min(cache_write, long_write), clusters.get(cell, "")
            samples[model].append(
                UsageSample._make((roots[reply], *counts, cache_write - long_write, long_write, searches, cluster))
            )
        return dict(samples)

    def query_imported_usage(self, call_filter: CallFilter) -> list[UsageSample]:
        """The imported answers that match `call_filter`. Missing token counts are estimated from the history."""
        where, values = replace(call_filter, imported=True, models=(), connections=()).build_condition()
        where += f" AND {_IS_ANSWERED}"
        latest_query = f"""
            SELECT notebook FROM calls WHERE {where} GROUP BY notebook
            QUALIFY sum(count(*)) OVER (ORDER BY max(created) DESC, notebook) - count(*) < {SAMPLE_SIZE}
        """
        with self._db.read() as db:
            ids = [notebook for (notebook,) in db.execute(latest_query, values).fetchall()] or [""]
            systems = dict(db.execute("SELECT id, detail ->> 'system' FROM notebooks WHERE id IN ?", [ids]).fetchall())
            query = "SELECT text, detail FROM cells WHERE notebook IN ? ORDER BY created, id"
            cell_rows = db.execute(query, [ids]).fetchall()
            query = f"SELECT {where}, text, reasoning, detail FROM calls WHERE notebook IN $ids AND purpose = 'answer'"
            calls = db.execute(query, values | {"ids": ids}).fetchall()
        cells = [row_mapping.parse_cell(*row) for row in cell_rows]
        prompts, clusters = {cell.id: estimate_part_tokens(cell.parts) for cell in cells}, assign_cell_clusters(cells)
        replies = {(reply := row_mapping.parse_reply(*row)).id: (reply, is_match) for is_match, *row in calls}
        # For each reply: its thread, and the tokens of history that the next request carries.
        history_by_reply: dict[str, tuple[str, int]] = {}
        sample = []
        for reply_id, previous_id in _sort_topologically({reply.id: reply.follows for reply, _ in replies.values()}):
            reply, is_match = replies[reply_id]
            root, input_tokens = (
                history_by_reply[previous_id]
                if previous_id
                else (reply_id, estimate_text_tokens(systems.get(reply.notebook) or ""))
            )
            if not previous_id or replies[previous_id][0].cell != reply.cell:
                input_tokens += prompts.get(reply.cell, 0)
            input_tokens += sum(estimate_text_tokens(result.text) for result in reply.tool_results)
            output_tokens = estimate_part_tokens(reply.parts)
            history_by_reply[reply_id] = root, input_tokens + output_tokens - estimate_text_tokens(reply.reasoning)
            if reply.usage:
                input_tokens, output_tokens = (
                    reply.usage.input_tokens or input_tokens,
                    reply.usage.output_tokens or output_tokens,
                )
            if is_match and input_tokens:
                sample.append(UsageSample(root, input_tokens, output_tokens, cluster=clusters.get(reply.cell, "")))
        return sample


def _sort_topologically(follows: dict[str, str | None]) -> Iterable[tuple[str, str | None]]:
    """Yield each reply id in `follows` with its predecessor's id, predecessors first."""
    successors = defaultdict(list)
    for reply, previous_id in follows.items():
        successors[previous_id if previous_id in follows else None].append(reply)
    stack: list[str | None] = [None]
    while stack:
        previous_id = stack.pop()
        for reply in successors.get(previous_id, ()):
            yield reply, previous_id
            stack.append(reply)


def _get_cost_sort_key(group: tuple[str, CostAggregate]) -> tuple[Decimal, int, str]:
    key, aggregate = group
    return -(aggregate.cost_usd or Decimal(0)), -aggregate.calls, key
