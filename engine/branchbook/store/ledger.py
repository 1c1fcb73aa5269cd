"""Spending as the limits count it, and statistics of each model's output."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cache
from hashlib import md5
from pathlib import Path
from time import monotonic

import duckdb
from pydantic import Field, ValidationError

from branchbook.core.base_model import FrozenModel
from branchbook.core.cost_estimate import OUTPUT_QUANTILES, OutputTokenStats
from branchbook.core.errors import InputError
from branchbook.core.ids import get_utc_now
from branchbook.core.reply import Call
from branchbook.core.settings import Settings
from branchbook.store import row_mapping
from branchbook.store.call_filter import IS_CUT_BY_BUDGET
from branchbook.store.duckdb.connection_manager import Database
from branchbook.store.duckdb.database_file import DatabaseFile

# Statistics come from this many of the latest rows, so that looking them up stays quick.
_RECENT_ROWS = 20_000
_MAX_COMPARED_ANSWERS = 2_000
_RECENT_ANSWER = f"""
    calls.rowid >= (SELECT count(*) FROM calls) - {_RECENT_ROWS}
    AND status = 'complete' AND purpose = 'answer' AND output_tokens > 0
"""
# Only these count against a limit: this month's calls, and those of the restored notebooks.
_MISSING_CALLS = """
    SELECT text, reasoning, detail FROM calls WHERE counted_usd > 0
    AND (created >= $month_start OR notebook IN (SELECT unnest($notebooks::VARCHAR[])))
    AND id NOT IN (SELECT unnest($present::VARCHAR[]))
"""


@dataclass(frozen=True)
class CommittedSpend:
    """What ended calls count against the limits: their costs, or estimates where the cost is unknown."""

    notebook_usd: Decimal
    month_usd: Decimal


@dataclass(frozen=True)
class RunningCall:
    id: str
    notebook: str
    model: str
    # Its reservation. 0 until it is sent.
    counted_usd: Decimal


def get_month_start() -> datetime:
    """The start of the current calendar month, in the local time zone."""
    today = get_utc_now().astimezone()
    return datetime(today.year, today.month, 1).astimezone()


class _MonthlyTotals(FrozenModel):
    start: datetime
    usd: Decimal
    # By model ref: the highest cost of a call that was billed past its reservation.
    overruns: dict[str, Decimal] = Field(default_factory=dict)


class SpendRecord:
    """The month's spending, in a small file beside the database, so that it survives a lost or replaced database.

    The ledger is the primary record. A missing or malformed file is rebuilt from it.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()

    def get_usd(self) -> Decimal:
        return month.usd if (month := self._read()) else Decimal(0)

    def get_overrun_usd(self, model_ref: str) -> Decimal:
        return month.overruns.get(model_ref, Decimal(0)) if (month := self._read()) else Decimal(0)

    def add(self, ended_calls: Sequence[Call], query_ledger_usd: Callable[[], Decimal]) -> None:
        """Call this with the database locked, after committing `ended_calls`."""
        start = get_month_start()
        if not (paid_calls := [call for call in ended_calls if call.counted_usd and call.created >= start]):
            return
        if month := self._read():
            month = month.copy_with(usd=month.usd + sum(call.counted_usd for call in paid_calls))
        else:
            month = _MonthlyTotals(start=start, usd=query_ledger_usd())
        for call in paid_calls:
            if call.exceeds_reservation:
                month.overruns[call.model] = max(call.counted_usd, month.overruns.get(call.model, Decimal(0)))
        # In place, since an atomic replacement would cost a disk flush for every call.
        flags = os.O_WRONLY | os.O_CREAT
        with self._lock, suppress(OSError), os.fdopen(os.open(self._path, flags, 0o600), "wb") as file:
            file.write(month.model_dump_json().encode())
            file.truncate()

    def _read(self) -> _MonthlyTotals | None:
        """None unless the file is valid and is for the current month."""
        with self._lock, suppress(OSError, ValidationError):
            month = _MonthlyTotals.model_validate_json(self._path.read_bytes())
            # The month's name is compared, since a change of time zone moves its first instant.
            if month.start.date() == get_month_start().date():
                return month
        return None


class Ledger:
    def __init__(self, db: Database, home: Path) -> None:
        self._db = db
        self.spend_record = SpendRecord(home / "spending.json")
        # The database version, the time of the query, and its result.
        self._stats_cache: tuple[object, float, dict[str, OutputTokenStats]] = None, float("-inf"), {}

    def query_committed_spend(self, notebook_id: str, month_start: datetime) -> CommittedSpend:
        query = """
            SELECT coalesce(sum(counted_usd) FILTER (notebook = ?), 0),
                   coalesce(sum(counted_usd) FILTER (created >= ?), 0) FROM calls
        """
        with self._db.read() as db:
            [(notebook_usd, month_usd)] = db.execute(
                query, [notebook_id, row_mapping.to_naive_utc(month_start)]
            ).fetchall()
            return CommittedSpend(notebook_usd, max(month_usd, self.spend_record.get_usd()))

    def record_ended(self, calls: Sequence[Call]) -> None:
        self.spend_record.add(calls, lambda: self.query_committed_spend("", get_month_start()).month_usd)

    def query_spend_since(self, start_time: datetime) -> tuple[Decimal, int]:
        """Spending since `start_time`, with reservations, and the number of ended calls of unknown cost."""
        query = "SELECT count(*) FROM calls WHERE created >= ? AND cost_source = 'unknown' AND NOT imported"
        with self._db.write_lock, self._db.read() as db:
            [(unknown_count,)] = db.execute(query, [row_mapping.to_naive_utc(start_time)]).fetchall()
            usd = self.query_committed_spend("", start_time).month_usd + sum(
                call.counted_usd for call in self.list_running()
            )
        return usd, unknown_count

    def list_running(self) -> list[RunningCall]:
        return [
            RunningCall(*row) for row in self._db.fetch_rows("SELECT id, notebook, model, counted_usd FROM running")
        ]

    def copy_paid_calls(self, replaced_path: Path) -> None:
        """Copy the paid calls that this ledger lacks from `replaced_path`, which must be closed and locked.

        If that file cannot be read, the month's total still survives in `SpendRecord`.
        """
        if not replaced_path.exists():
            return
        with self._db.write() as db:
            [(notebook_ids,)] = db.execute("SELECT list(id) FROM notebooks").fetchall()
            [(call_ids,)] = db.execute("SELECT list(id) FROM calls WHERE NOT imported").fetchall()
            values = {
                "month_start": row_mapping.to_naive_utc(get_month_start()),
                "notebooks": notebook_ids,
                "present": call_ids,
            }
            rows = []
            with suppress(duckdb.Error, OSError), closing(DatabaseFile(replaced_path)) as file:
                file.attach()
                with file.open_cursor() as replaced:
                    check_none_running(len(replaced.execute("SELECT id FROM running").fetchall()))
                    rows = replaced.execute(_MISSING_CALLS, values).fetchall()
            calls = (
                row_mapping.parse_reply(*row).copy_without_content().copy_with(cell=row_mapping.NO_CELL) for row in rows
            )
            row_mapping.append_rows(db, "calls", list(map(row_mapping.build_call_row, calls)))

    def query_output_token_stats(self, max_age_seconds: float = 0) -> dict[str, OutputTokenStats]:
        """Each model's output lengths over all prompts, which need not resemble the next prompt."""
        query = f"""
            SELECT model, quantile_cont(output_tokens, {list(OUTPUT_QUANTILES)}), median(tokens_per_second), count(*)
            FROM calls WHERE {_RECENT_ANSWER} GROUP BY model
        """
        cached_version, computed_at, stats_by_model = self._stats_cache
        if monotonic() - computed_at >= max_age_seconds and (version := self._db.get_version()) != cached_version:
            if cached_version is not None:
                # Concurrent callers that accept older statistics then do not repeat the query.
                self._stats_cache = cached_version, monotonic(), stats_by_model
            stats_by_model = {
                model: OutputTokenStats(round(low), round(median), round(high), speed, count, is_representative=False)
                for model, (low, median, high), speed, count in self._db.fetch_rows(query)
            }
            self._stats_cache = version, monotonic(), stats_by_model
        return stats_by_model

    def query_output_lengths(self, model_ref: str, system: str, prompts: Mapping[str, Settings]) -> list[list[int]]:
        """The output token counts of recent answers to each of `prompts` that has any, with the same settings.

        `system` is the system prompt for settings that have none.
        """
        query = f"""
            WITH answers AS MATERIALIZED (
                SELECT notebook, cell, output_tokens, coalesce(detail ->> 'settings', json_object()) AS settings
                FROM calls WHERE {_RECENT_ANSWER} AND model = ? AND NOT {IS_CUT_BY_BUDGET}
                ORDER BY rowid DESC LIMIT {_MAX_COMPARED_ANSWERS}
            )
            SELECT md5(cells.text), settings, coalesce(notebooks.detail ->> 'system', ''), output_tokens
            FROM answers JOIN cells ON cells.id = cell JOIN notebooks ON notebooks.id = answers.notebook
            WHERE cells.rowid >= (SELECT count(*) FROM cells) - {_RECENT_ROWS}
        """
        by_digest = {md5(text.encode(), usedforsecurity=False).hexdigest(): text for text in prompts}
        parse_settings, lengths = cache(Settings.model_validate_json), defaultdict(list)
        for digest, settings_json, stored_system, output_tokens in self._db.fetch_rows(query, [model_ref]):
            text = by_digest.get(digest)
            if text and _apply_default_system(parse_settings(settings_json), stored_system) == _apply_default_system(
                prompts[text], system
            ):
                lengths[text].append(output_tokens)
        return list(lengths.values())

    def query_speeds(self) -> dict[str, float]:
        return {
            model: stats.tokens_per_second
            for model, stats in self.query_output_token_stats().items()
            if stats.tokens_per_second
        }


def check_none_running(running_count: int) -> None:
    if running_count:
        raise InputError("Replies are still running. Stop them, or let them finish, then restore.")


def _apply_default_system(settings: Settings, system: str) -> Settings:
    return settings.copy_with(system=system) if settings.system is None else settings
