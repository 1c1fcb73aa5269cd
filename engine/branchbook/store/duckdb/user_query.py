"""Runs user SQL in a worker process, which can be restricted, memory-limited and killed at any time."""

import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

import pyarrow as pa

from branchbook.core.errors import InputError, StoreError
from branchbook.core.queries import DEFAULT_QUERY_TIMEOUT_SECONDS, MAX_QUERY_TIMEOUT_SECONDS
from branchbook.core.system.workers import WorkerExitedError, WorkerProcess
from branchbook.store.duckdb.connection_manager import Database
from branchbook.store.duckdb.snapshot import take_snapshot
from branchbook.store.views import VIEWS

MAX_ROWS, MAX_RESULT_BYTES = 1_000_000, 256 * 2**20
MAX_QUERY_CHARACTERS = 100_000

_POLL_INTERVAL_SECONDS = 0.01


def run_query(db: Database, query: str, timeout_seconds: float = DEFAULT_QUERY_TIMEOUT_SECONDS) -> pa.Table:
    """Run `query` on the file of `db`, for at most `timeout_seconds`.

    If another reader or writer requests the file, the query restarts on a snapshot.
    """
    if len(query) > MAX_QUERY_CHARACTERS:
        raise InputError(
            f"A query may have {MAX_QUERY_CHARACTERS:,} characters at most, got {len(query):,}. Shorten it."
        )
    if "\0" in query or query.encode(errors="replace").decode() != query:
        raise InputError("The query contains a NUL character or invalid Unicode. Save it as UTF-8, or type it again.")
    if not 0 < timeout_seconds <= MAX_QUERY_TIMEOUT_SECONDS:
        raise InputError(
            f"The time limit must be above 0 and at most {MAX_QUERY_TIMEOUT_SECONDS:,.0f} seconds, "
            f"got {timeout_seconds!r}."
        )
    with db.read():
        pass  # Creates the file, or migrates it to the current format.
    with db.lock_file() as path:
        table = _run_in_worker(path, query, timeout_seconds, should_abort=db.has_waiters)
    if table is None:
        table = _run_on_snapshot(db, path.parent, query, timeout_seconds)
    return table.rename_columns(_deduplicate_names(table.column_names))


def _run_on_snapshot(db: Database, home: Path, query: str, timeout_seconds: float) -> pa.Table:
    try:
        with tempfile.TemporaryDirectory(prefix="query-", dir=home) as directory:
            take_snapshot(db, snapshot_path := Path(directory, "copy.duckdb"))
            return _run_in_worker(snapshot_path, query, timeout_seconds, should_abort=lambda: False)
    except OSError as error:
        raise StoreError(
            f"The database is in use, and cannot be copied for the query: {error.strerror}. "
            f"Free some space in {home}, or try again when nothing is running."
        ) from None


def _run_in_worker(path: Path, query: str, timeout_seconds: float, should_abort: Callable[[], bool]) -> pa.Table | None:
    """Return None if `should_abort` returned True before the query finished."""
    views = [view.definition for view in VIEWS]
    request = {"path": str(path), "views": views, "query": query, "max_rows": MAX_ROWS, "max_bytes": MAX_RESULT_BYTES}
    deadline = time.monotonic() + timeout_seconds
    with closing(WorkerProcess("branchbook.store.duckdb.query_worker")) as worker, ThreadPoolExecutor() as executor:
        try:
            result = executor.submit(_fetch_table, worker, request)
            while wait([result], _POLL_INTERVAL_SECONDS).not_done:
                if should_abort():
                    return None
                if time.monotonic() > deadline:
                    raise InputError(
                        f"The query was stopped after {timeout_seconds:g} s. Narrow it, or raise the time limit."
                    )
        finally:
            worker.kill()
    return result.result()


def _fetch_table(worker: WorkerProcess, request: object) -> pa.Table:
    try:
        response = worker.call(request)
        if "error" in response:
            raise InputError(response["error"])
        return pa.ipc.open_stream(worker.receive_payload(response["byte_count"])).read_all()
    except WorkerExitedError as error:
        raise InputError(
            f"The query ended without a result: {error}. It may have run out of memory, so select less data."
        ) from None


def _deduplicate_names(names: list[str]) -> list[str]:
    """Add suffixes to duplicate `names`: a join can give two `id` columns, and a row object holds only one."""
    unique_names: dict[str, None] = {}
    for name in names:
        candidate, suffix = name, 1
        while candidate in unique_names or (suffix > 1 and candidate in names):
            suffix += 1
            candidate = f"{name}_{suffix}"
        unique_names[candidate] = None
    return list(unique_names)
