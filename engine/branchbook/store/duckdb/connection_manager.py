"""Access to the database file from several threads and processes.

DuckDB lets one process at a time open a file. So it is attached on demand under a file lock, and released
when idle or as soon as another process is waiting.
"""

import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
from filelock import FileLock, Timeout

from branchbook.core.errors import InputError, StoreError
from branchbook.core.system.files import replace_file
from branchbook.store.duckdb.database_file import DatabaseFile

_IDLE_SECONDS = 0.15
# A process holds the file this long even if others wait, so that handovers do not dominate.
_MIN_HOLD_SECONDS = 0.1
# Even under `keep_open` it is closed this often, which frees the memory of its cached blocks.
_MAX_HOLD_SECONDS = 5
_LOCK_TIMEOUT_SECONDS = 60
_FILE_ERRORS = (
    duckdb.IOException,
    duckdb.FatalException,
    duckdb.InternalException,
    duckdb.SerializationException,
    duckdb.TransactionException,
)


class Database:
    def __init__(self, home: Path) -> None:
        self.lock_directory = home / "locks"
        # Held for a transaction, and by readers that must not see a commit between two reads.
        self.write_lock = threading.RLock()
        self._file = DatabaseFile(home / "branchbook.duckdb")
        self._owner_lock = _create_file_lock(self.lock_directory / "database")
        # A waiting process holds this, which tells the owner to release the file and not to reacquire it first.
        self._queue_lock = _create_file_lock(self.lock_directory / "queue")
        self._condition = threading.Condition(threading.Lock())
        self._user_count = 0
        self._attached_at: float | None = None
        self._last_used = self._expected_until = 0.0
        self._opened_read_only = False
        # After an I/O error, DuckDB may reject every statement until the file is reopened.
        self._needs_reopening = False
        self._thread_local = threading.local()
        self._token_lock = threading.Lock()
        self._version_token: bytes | None = None
        self._has_written_token = False
        self._commit_count = 0
        self._checked_token: bytes | None = None

    @contextmanager
    def read(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """Yield a cursor. Reads are concurrent with other reads and writes. One inside a write sees its changes."""
        if (cursor := getattr(self._thread_local, "cursor", None)) is not None:
            yield cursor
            return
        try:
            with _translate_interrupt():
                self._add_user()
        except (duckdb.Error, OSError) as error:
            raise self._file.build_error(error) from error
        try:
            with _translate_interrupt(), self._file.open_cursor() as cursor:
                self._thread_local.cursor = cursor
                yield cursor
        except duckdb.ConstraintException as error:
            raise StoreError(
                f"This is already recorded, so nothing was saved or sent. Reload the notebook. ({error})"
            ) from error
        except duckdb.Error as error:
            if "cannot encode str as UTF-8" in str(error):
                raise InputError("A name or id holds characters that are not text. Type it again.") from None
            # A wrong checksum has no class of its own.
            if not isinstance(error, _FILE_ERRORS) and type(error) is not duckdb.Error:
                raise
            self._needs_reopening = True
            raise self._file.build_error(error) from error
        finally:
            self._thread_local.cursor = None
            self._remove_user()

    @contextmanager
    def write(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """One transaction; a write inside another is part of it."""
        with self.write_lock, self.read() as cursor:
            if getattr(self._thread_local, "in_transaction", False):
                yield cursor
                return
            if self._opened_read_only:
                raise self._file.build_error(PermissionError("it is read-only"))
            self._write_version_token()
            self._thread_local.in_transaction = True
            try:
                cursor.begin()
                yield cursor
                cursor.commit()
                self._file.restrict_wal_permissions()
                self._commit_count += 1
            finally:
                # Closing the cursor rolls back whatever was not committed.
                self._thread_local.in_transaction = False

    def fetch_rows(self, query: str, parameters: object = None) -> list[tuple[Any, ...]]:
        with self.read() as cursor:
            return cursor.execute(query, parameters).fetchall()

    def execute(self, statement: str, parameters: object) -> None:
        with self.write() as cursor:
            cursor.execute(statement, parameters)

    @contextmanager
    def lock_file(self) -> Iterator[Path]:
        """Detach the file and yield its path under the exclusive lock. Exit soon, or once `has_waiters()` is True."""
        with self._condition:
            if not self._user_count:
                self._release()
        # With separate lock objects, this queues like another process, and this process's threads queue behind it.
        owner_lock = _create_file_lock(self.lock_directory / "database")
        self._acquire_locks(_create_file_lock(self.lock_directory / "queue"), owner_lock)
        try:
            yield self._file.path
        finally:
            owner_lock.release()

    @contextmanager
    def lock_for_replacement(self) -> Iterator[Path]:
        """Like `lock_file`, for replacing the file. Every process then invalidates its caches."""
        with self.lock_file() as path:
            replace_file(self.lock_directory / "stamp", secrets.token_bytes(8))
            yield path

    def keep_open(self, seconds: float) -> None:
        """Keep the file open for `seconds` unless another process waits. Each close recompresses its newest rows."""
        self._expected_until = time.monotonic() + seconds

    def has_waiters(self) -> bool:
        """Whether another process or thread is waiting for the file lock."""
        if self._file.is_read_only:
            return False
        with suppress(Timeout), _create_file_lock(self.lock_directory / "queue").acquire(blocking=False):
            return False
        return True

    def get_version(self) -> object:
        """Changes whenever any process writes. It does not open the database."""
        return self._commit_count, self._read_version_token()

    def has_external_changes(self) -> bool:
        """Whether another process has written since the previous call. It does not open the database."""
        with self._token_lock:
            token = self._read_version_token()
            has_changed, self._version_token = token != self._version_token, token
        return has_changed

    def close(self) -> None:
        with _translate_interrupt(), self._condition:
            self._condition.wait_for(lambda: not self._user_count)
            self._release()
            self._file.close()

    def _read_version_token(self) -> bytes:
        try:
            return (self.lock_directory / "stamp").read_bytes()
        except OSError:
            return b""

    def _write_version_token(self) -> None:
        """Invalidate other processes' caches, once each time the file is acquired."""
        if self._has_written_token:
            return
        with self._token_lock:
            token = secrets.token_bytes(8)
            was_current = self._read_version_token() == self._version_token
            try:
                with (self.lock_directory / "stamp").open("r+b") as file:
                    file.write(token)
            except OSError as error:
                raise self._file.build_error(error) from error
            self._version_token = token if was_current else None
            self._checked_token = token
        self._has_written_token = True

    def _add_user(self) -> None:
        with self._condition:
            if self._should_release():
                self._condition.wait_for(lambda: not self._user_count or not self._should_release())
                if self._should_release():
                    self._release()
            if self._attached_at is None:
                self._acquire()
            self._user_count += 1

    def _remove_user(self) -> None:
        with self._condition:
            self._user_count -= 1
            self._last_used = time.monotonic()
            self._condition.notify_all()

    def _should_release(self) -> bool:
        if self._attached_at is None:
            return False
        if self._needs_reopening or (self._opened_read_only and not self._file.is_read_only):
            return True
        return time.monotonic() - self._attached_at >= _MIN_HOLD_SECONDS and self.has_waiters()

    def _acquire_locks(self, queue_lock: FileLock, owner_lock: FileLock) -> None:
        # A lock file cannot be created in a read-only directory, and readers need none.
        if self._file.is_read_only:
            return
        try:
            with queue_lock:
                owner_lock.acquire()
        except Timeout:
            raise StoreError(
                f"Another Branchbook process has held {self._file.path} for over {_LOCK_TIMEOUT_SECONDS} s. "
                "Let it finish, or resume or end it if it is suspended."
            ) from None

    def _acquire(self) -> None:
        self.lock_directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._acquire_locks(self._queue_lock, self._owner_lock)
        self._opened_read_only = not self._owner_lock.is_locked
        self._has_written_token = self._needs_reopening = False
        try:
            if not self._opened_read_only:
                os.close(os.open(self.lock_directory / "stamp", os.O_CREAT | os.O_WRONLY, 0o600))
            self._file.attach()
            if (token := self._read_version_token()) != self._checked_token or not token:
                was_migrated = self._file.apply_migrations()
                self._checked_token = token
                if was_migrated:
                    # An older Branchbook that is still running must check the format version again.
                    self._write_version_token()
        except BaseException:
            self._file.close()
            self._owner_lock.release()
            raise
        self._attached_at = self._last_used = time.monotonic()
        threading.Thread(target=self._release_when_idle, args=[self._attached_at], daemon=True).start()

    def _release_when_idle(self, attached_at: float) -> None:
        with self._condition:
            while self._attached_at == attached_at:
                if self._is_idle():
                    self._release()
                    self._file.recycle_connection()
                else:
                    self._condition.wait(_IDLE_SECONDS / 3)

    def _is_idle(self) -> bool:
        now = time.monotonic()
        if self._user_count or now - self._last_used < _IDLE_SECONDS:
            return False
        return now > self._expected_until or now - (self._attached_at or 0) > _MAX_HOLD_SECONDS or self.has_waiters()

    def _release(self) -> None:
        if self._attached_at is not None:
            self._attached_at = None
            self._file.detach()
            self._owner_lock.release()


@contextmanager
def _translate_interrupt() -> Iterator[None]:
    """DuckDB turns Ctrl-C into a RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise


def _create_file_lock(path: Path) -> FileLock:
    return FileLock(path, timeout=_LOCK_TIMEOUT_SECONDS, thread_local=False, poll_interval=0.005, mode=0o600)
