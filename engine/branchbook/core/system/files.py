"""Atomic writes, file locks and permissions, for files that other processes may be using."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from branchbook.core.errors import InputError


def expand_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` with a leading `~` expanded."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path refuses a name such as ~draft.csv)


def restrict_permissions(path: Path, *, recursive: bool = False) -> None:
    """Clear the group's and others' permission bits. Symbolic links, missing paths and read-only ones are skipped."""
    with suppress(OSError):
        mode = path.lstat().st_mode
        if mode & 0o077 and not stat.S_ISLNK(mode):
            path.chmod(stat.S_IMODE(mode) & ~0o077)
        if recursive and stat.S_ISDIR(mode):
            for child in path.iterdir():
                restrict_permissions(child, recursive=True)


def replace_file(path: Path, content: bytes) -> None:
    with open_atomic_writer(path) as file:
        file.write(content)


@contextmanager
def open_atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that atomically replaces `path` on success, with owner-only permissions.

    If `path` is a symbolic link, its target is replaced.
    """
    path = path.resolve()
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    temp_path = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        temp_path.replace(path)
    finally:
        temp_path.unlink(missing_ok=True)


@contextmanager
def open_output_file(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Write atomically to a user-supplied `path`, and raise InputError for an OSError."""
    try:
        with open_atomic_writer(expand_path(path)) as file:
            yield file
    except OSError as error:
        raise build_write_error(path, error) from None


def build_write_error(path: str | os.PathLike[str], error: OSError) -> InputError:
    return InputError(f"{path} cannot be written: {error.strerror}. Choose another path.")


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Hold an inter-process lock during a read-modify-write of `path`."""
    from filelock import FileLock

    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock"), timeout=10, mode=0o600):
            yield
    except OSError as error:
        cause = error.strerror or "another program is changing it"
        raise InputError(f"{path} cannot be written: {cause}. Check its directory, then try again.") from None
