"""Attaching, detaching, migrating and rewriting the database file, and explaining its errors."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from branchbook.core.errors import StoreError
from branchbook.core.ids import generate_id
from branchbook.core.system.files import open_atomic_writer, restrict_permissions
from branchbook.store.duckdb import schema

_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": "1GB",
}
# Small row groups keep checkpoints short. The pinned format stays readable by DuckDB 2.0.
_OPTIONS = "ROW_GROUP_SIZE 8192, STORAGE_VERSION 'v2.0.0'"
# The threshold of 0 returns the file's memory to the system. Left at 0, it would slow every query.
_DETACH = """
    SET allocator_bulk_deallocation_flush_threshold = '0B';
    DETACH DATABASE IF EXISTS book;
    RESET allocator_bulk_deallocation_flush_threshold;
"""
# DuckDB retains a few hundred bytes per write until it is closed: about 12 KB per prompt. This is 60 prompts.
_MAX_CURSORS_PER_CONNECTION = 200


class DatabaseFile:
    """Starting DuckDB takes 30 ms and attaching a file 1 ms, so the connection persists between attachments."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._wal_path = Path(f"{path}.wal")
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._cursor_count = 0
        # For a read-only file of an older format: a directory with a migrated copy, and the original's mtime.
        self._migrated_copy: tuple[TemporaryDirectory[str], int] | None = None

    @property
    def is_read_only(self) -> bool:
        return not (os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)) and self.path.exists()

    def attach(self) -> None:
        if not self.path.exists():
            self._create()
        path = self.path
        if self.is_read_only and self._migrated_copy and self._migrated_copy[1] == path.stat().st_mtime_ns:
            path = Path(self._migrated_copy[0].name, path.name)
        self._attach(path, "READ_ONLY" if self.is_read_only else _OPTIONS)

    def detach(self) -> None:
        if self._connection is None:
            return
        try:
            self._connection.execute(_DETACH)
        except duckdb.Error:
            # The closing checkpoint failed, as on a full disk. The log beside the file holds every commit.
            self.close()

    def restrict_wal_permissions(self) -> None:
        """DuckDB creates its write-ahead log with the umask's permissions, at the first commit after a checkpoint."""
        restrict_permissions(self._wal_path)

    def recycle_connection(self) -> None:
        """Recreate the connection after `_MAX_CURSORS_PER_CONNECTION` cursors. The file must be detached."""
        if self._cursor_count >= _MAX_CURSORS_PER_CONNECTION:
            self.close()
            self._get_connection()

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def open_cursor(self) -> duckdb.DuckDBPyConnection:
        assert self._connection is not None
        self._cursor_count += 1
        return self._connection.cursor().execute("USE book")

    def apply_migrations(self) -> bool:
        """Migrate the file to the current format, and return whether it was changed."""
        with self.open_cursor() as db:
            version = schema.read_version(db)
        if version is None:
            raise StoreError(f"{self.path} is not a Branchbook database. Move it, or set BRANCHBOOK_HOME.")
        if version > len(schema.MIGRATIONS):
            raise StoreError(
                f"{self.path} was written by a newer Branchbook (format {version}; this one reads up to "
                f"{len(schema.MIGRATIONS)}). Upgrade Branchbook. The file has not been changed."
            )
        if version == len(schema.MIGRATIONS):
            return False
        if self.is_read_only:
            self._migrate_copy(version)
            return False
        if version:
            self._back_up(version)
        with self.open_cursor() as db:
            schema.migrate(db, version)
        self.restrict_wal_permissions()
        return True

    def rewrite(self) -> None:
        """Copy the rows to a new file, since DuckDB keeps deleted rows on disk. The file must be closed and locked."""
        target = self.path.resolve()
        try:
            temp_path = _clear_temp_path(target)
            self.attach()
            # This empties the write-ahead log, which would not match the new file.
            self._get_connection().execute("CHECKPOINT book")
            self._attach(temp_path, _OPTIONS, name="draft")
            temp_path.chmod(0o600)
            self._get_connection().execute("COPY FROM DATABASE book TO draft; CHECKPOINT draft")
            self.close()
            temp_path.replace(target)
        except (duckdb.Error, OSError) as error:
            raise self.build_error(error) from error
        finally:
            self.close()
            with suppress(OSError):
                _clear_temp_path(target)

    def build_error(self, error: duckdb.Error | OSError) -> StoreError:
        # Remove DuckDB's error class, and the directory, whose name could match one of the causes below.
        cause = re.sub(r"^\w+ Error: ", "", str(error).splitlines()[0]).replace(f"{self.path.parent}{os.sep}", "")
        cause, lowered = cause.rstrip(".!"), cause.lower()
        if "no space left" in lowered or "quota" in lowered or "too large" in lowered:
            remedy = "Free some disk space."
        elif "permission denied" in lowered or "read-only" in lowered or isinstance(error, OSError):
            remedy = "Make the directory writable, or set BRANCHBOOK_HOME to one that is."
        elif "newer version" in str(error):
            remedy = "A newer Branchbook may have written it. Upgrade Branchbook. The file has not been changed."
        elif "set lock" in lowered or "another process" in lowered:
            remedy = "Another program has it open. Close that program, then try again."
        else:
            remedy = "If the file is damaged, restore a backup, or move it aside to start afresh."
        return StoreError(f"Cannot use {self.path}: {cause}. {remedy}")

    def _get_connection(self) -> duckdb.DuckDBPyConnection:
        if self._connection is None:
            self._connection = duckdb.connect(config={**_SETTINGS, "temp_directory": f"{self.path}.tmp"})
            self._cursor_count = 0
        return self._connection

    def _attach(self, path: Path, options: str, name: str = "book") -> None:
        quoted = str(path).replace("'", "''")
        self._get_connection().execute(f"ATTACH '{quoted}' AS {name} (TYPE duckdb, {options})")

    def _create(self) -> None:
        """Create it under a temporary name, since a file with truncated headers could never be opened."""
        temp_path = _clear_temp_path(self.path)
        self._attach(temp_path, _OPTIONS)
        self.detach()
        # It holds private conversations, whatever the directory's permissions.
        temp_path.chmod(0o600)
        # A write-ahead log left by a deleted file would be replayed into this one, or discarded.
        if self._wal_path.exists():
            self._wal_path.rename(f"{self._wal_path}.{generate_id()}")
        temp_path.rename(self.path)

    def _migrate_copy(self, version: int) -> None:
        self.detach()
        directory, modified_ns = TemporaryDirectory(), self.path.stat().st_mtime_ns
        for source in filter(Path.exists, (self.path, self._wal_path)):
            shutil.copyfile(source, Path(directory.name, source.name))
        self._attach(Path(directory.name, self.path.name), _OPTIONS)
        with self.open_cursor() as db:
            schema.migrate(db, version)
        self.detach()
        self._migrated_copy = directory, modified_ns
        self.attach()

    def _back_up(self, version: int) -> None:
        # Reading the file while it is attached would drop DuckDB's own lock on it.
        self.detach()
        backup = self.path.with_suffix(f".format-{version}.backup")
        for source, target in ((self.path, backup), (self._wal_path, Path(f"{backup}.wal"))):
            if source.exists():
                with source.open("rb") as original, open_atomic_writer(target) as copy:
                    shutil.copyfileobj(original, copy)
            else:
                target.unlink(missing_ok=True)
        self.attach()


def _clear_temp_path(path: Path) -> Path:
    """Return a temporary path beside `path`, after deleting any files of an earlier attempt."""
    for suffix in (".new", ".new.wal"):
        path.with_suffix(suffix).unlink(missing_ok=True)
    return path.with_suffix(".new")
