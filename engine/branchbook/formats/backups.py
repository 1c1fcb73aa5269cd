"""A backup of everything but keys and downloaded models, as one zip file."""

import os
import shutil
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO
from zipfile import ZipFile

from branchbook.core.errors import InputError, StoreError
from branchbook.core.formatting import format_count
from branchbook.core.ids import get_utc_now
from branchbook.core.system.files import expand_path, open_output_file
from branchbook.core.zip_errors import ZIP_READ_ERRORS
from branchbook.providers.catalog.config_file import ConfigFile
from branchbook.store.ledger import check_none_running
from branchbook.store.store import Store

_DATABASE, _CONFIG = "branchbook.duckdb", "config.toml"
# The write-ahead log holds the latest commits of a process that was killed.
_FILES = (_DATABASE, f"{_DATABASE}.wal", _CONFIG)


@dataclass(frozen=True)
class RestoreResult:
    notebooks: int
    # The directory that now holds the replaced files.
    previous: Path
    # Whether a spending limit was kept because the backup's was higher or unset.
    kept_limits: bool = False

    def __str__(self) -> str:
        limits = " Your spending limits were kept, since the backup's were less strict." if self.kept_limits else ""
        return (
            f"Restored {format_count(self.notebooks, 'notebook')}. What was here before is in {self.previous}.{limits}"
        )


class BackupService:
    def __init__(self, home: Path, store: Store) -> None:
        self._home = home
        self._store = store

    def save(self, path: str | os.PathLike[str]) -> Path:
        target = expand_path(path).absolute()
        if target.suffix.lower() != ".zip":
            raise InputError(f"A backup is a zip file. Name it {target.stem or 'backup'}.zip.")
        with open_output_file(target) as file:
            self.write(file)
        return target

    def write(self, file: IO[bytes]) -> None:
        # Opening the store first verifies that the database is readable.
        self._store.catalog.list_notebooks(limit=1)
        with self._store.lock_database_file(), ZipFile(file, "w", strict_timestamps=False) as archive:
            for name in _FILES:
                if (self._home / name).exists():
                    archive.write(self._home / name, name)

    def restore(self, source: str | os.PathLike[str] | IO[bytes], *, replace: bool = False) -> RestoreResult:
        """Restore the backup `source`, once it has been extracted and opened. The current files are moved aside.

        `replace` must be True if the home has notebooks.
        """
        self._check_can_replace(replace)
        try:
            self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
            with TemporaryDirectory(prefix=".restoring-", dir=self._home) as directory:
                _extract_archive(
                    expand_path(source) if isinstance(source, str | os.PathLike) else source, Path(directory)
                )
                notebook_count = _validate_backup(Path(directory))
                kept_limits = _keep_stricter_limits(self._home, Path(directory))
                return RestoreResult(notebook_count, self._replace_files(Path(directory)), kept_limits)
        except OSError as error:
            cause = f"{error.strerror or error}" + (f" ({error.filename})" if error.filename else "")
            raise InputError(f"The backup cannot be restored: {cause}. Fix that, then try again.") from None

    def _check_can_replace(self, replace: bool) -> None:
        try:
            self._store.mark_orphaned_calls()
            running, notebook_count = self._store.ledger.list_running(), len(self._store.catalog.list_notebooks())
        except StoreError:
            # A database that cannot be opened is the usual reason to restore.
            return
        check_none_running(len(running))
        if notebook_count and not replace:
            raise InputError(
                f"{self._home} has {format_count(notebook_count, 'notebook')}. Replace what is there, "
                "or set BRANCHBOOK_HOME to an empty directory.",
                hint="replace",
            )

    def _replace_files(self, directory: Path) -> Path:
        previous = self._home / f"before-restore-{get_utc_now().astimezone():%Y-%m-%d-%H%M%S-%f}"
        with self._store.open_restore(directory):
            previous.mkdir(mode=0o700)
            for origin, destination in ((self._home, previous), (directory, self._home)):
                for name in _FILES:
                    if (origin / name).exists():
                        (origin / name).rename(destination / name)
        return previous


def _extract_archive(source: Path | IO[bytes], directory: Path) -> None:
    try:
        with ZipFile(source) as archive:
            members = [member for member in archive.infolist() if member.filename in _FILES]
            if _DATABASE not in archive.namelist():
                raise InputError("That zip is not a Branchbook backup. Import other exports instead.", hint="import")
            if (size := sum(member.file_size for member in members)) > shutil.disk_usage(directory).free:
                raise InputError(f"The backup needs {size / 1e6:,.0f} MB of disk space. Free some, then try again.")
            for member in members:
                Path(archive.extract(member, directory)).chmod(0o600)
    except (*ZIP_READ_ERRORS, RuntimeError):
        raise InputError("That file is not a Branchbook backup, or is damaged. Nothing was changed.") from None


def _validate_backup(directory: Path) -> int:
    """Open and migrate the backup in `directory`, end its running replies, and return its notebook count."""
    ConfigFile(directory / _CONFIG).read()
    try:
        with closing(Store(directory)) as store:
            store.mark_orphaned_calls()
            return len(store.catalog.list_notebooks())
    except StoreError as error:
        raise InputError(f"The database in the backup cannot be opened, so nothing was changed. {error}") from None


def _keep_stricter_limits(home: Path, restored_directory: Path) -> bool:
    """Write into the restored config each current limit that is stricter. Returns whether there was one."""
    restored = ConfigFile(restored_directory / _CONFIG)
    restored_limits = dict(restored.read().limits)
    try:
        limits = ConfigFile(home / _CONFIG).read().limits
    except InputError:
        return False
    stricter: dict[tuple[str, ...], object] = {
        ("limits", name): float(usd)
        for name, usd in limits
        if usd is not None and (restored_limits[name] is None or usd < restored_limits[name])
    }
    if stricter:
        restored.edit(stricter)
    return bool(stricter)
