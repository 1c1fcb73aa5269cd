"""Which processes are still alive to finish the calls that they started.

Each holds a lock on its own file. The operating system releases it when the process exits or is killed.
"""

from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from branchbook.core.errors import StoreError
from branchbook.core.ids import generate_id


class ProcessRegistry:
    def __init__(self, directory: Path) -> None:
        self.process_id = generate_id()
        self._directory = directory
        self._lock = FileLock(self._get_lock_path(self.process_id), thread_local=False, mode=0o600)

    def register(self) -> None:
        try:
            if not self._lock.is_locked:
                self._lock.acquire()
        except OSError as error:
            raise StoreError(
                f"Cannot write in {self._directory}: {error.strerror}. Free some disk space, or make it writable."
            ) from error

    def is_alive(self, process_id: str) -> bool:
        if process_id == self.process_id:
            return True
        try:
            with FileLock(self._get_lock_path(process_id), blocking=False, mode=0o600):
                pass
        except OSError:
            # The lock is held, or cannot be tested, as in a read-only directory.
            return True
        self._remove_lock_file(process_id)
        return False

    def close(self) -> None:
        if self._lock.is_locked:
            self._lock.release()
            self._remove_lock_file(self.process_id)

    def _remove_lock_file(self, process_id: str) -> None:
        with suppress(OSError):
            self._get_lock_path(process_id).unlink()

    def _get_lock_path(self, process_id: str) -> Path:
        return self._directory / f"process-{process_id}"
