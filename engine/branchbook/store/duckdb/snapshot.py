"""A consistent copy of the database, made without blocking writers for long."""

import shutil
import time
from pathlib import Path
from typing import BinaryIO

from branchbook.core.errors import StoreError
from branchbook.store.duckdb.connection_manager import Database

# DuckDB's file is three headers, then blocks that each start with a checksum of their content.
_HEADER_BYTES, _BLOCK_BYTES, _CHECKSUM_BYTES = 3 * 4096, 256 * 1024, 8
_MAX_LOCK_SECONDS = 0.04
# Long enough for a waiting process to take the queue lock.
_PAUSE_SECONDS = 0.01
_TIMEOUT_SECONDS = 60


def take_snapshot(db: Database, target: Path) -> None:
    """Copy `db` to `target` under many short locks. Blocks that change in between are copied again."""
    checksums: dict[int, bytes] = {}
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    with target.open("wb") as copy:
        while time.monotonic() < deadline:
            with db.lock_file() as path, path.open("rb", buffering=0) as source:
                if _copy_changed_blocks(source, copy, path.stat().st_size, checksums):
                    # The write-ahead log of a killed process holds its last commits.
                    if (wal_path := Path(f"{path}.wal")).exists():
                        shutil.copyfile(wal_path, f"{target}.wal")
                    return
            time.sleep(_PAUSE_SECONDS)
    raise StoreError("The database is changing faster than it can be read. Let the import or batch finish first.")


def _copy_changed_blocks(source: BinaryIO, copy: BinaryIO, size: int, checksums: dict[int, bytes]) -> bool:
    """Copy the blocks that differ from `checksums`, and return whether `copy` now equals `source`."""
    stale_offsets = [
        start
        for start in range(_HEADER_BYTES, size, _BLOCK_BYTES)
        if checksums.get(start) != _read_range(source, start, _CHECKSUM_BYTES)
    ]
    deadline = time.monotonic() + _MAX_LOCK_SECONDS
    for start in stale_offsets:
        if time.monotonic() > deadline:
            return False
        block = _read_range(source, start, _BLOCK_BYTES)
        copy.seek(start)
        copy.write(block)
        checksums[start] = block[:_CHECKSUM_BYTES]
    copy.seek(0)
    copy.write(_read_range(source, 0, _HEADER_BYTES))
    copy.truncate(size)
    return True


def _read_range(file: BinaryIO, start: int, length: int) -> bytes:
    file.seek(start)
    return file.read(length)
