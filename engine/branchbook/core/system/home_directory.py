"""The home directory: its location, its permissions and the access token that is stored in it."""

import os
import re
import secrets
import stat
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path

from branchbook.core.errors import InputError
from branchbook.core.system.files import expand_path, lock_file, replace_file, restrict_permissions

TOKEN_PATTERN = re.compile(r"[A-Za-z0-9_-]{16,}")
# The names in the home that Branchbook manages. A user may keep other files there.
MANAGED_NAME_PATTERN = re.compile(
    r"branchbook\.(duckdb|new|format-\d+\.backup).*|\.?(config\.toml|keys\.json|spending\.json|token)(\.lock)?"
    r"|cache|locks|models|query-\w{8}|before-restore-.+",
    re.IGNORECASE,
)


def resolve_home(home: str | os.PathLike[str] | None = None) -> Path:
    path = home or os.environ.get("BRANCHBOOK_HOME") or user_data_path("branchbook", appauthor=False)
    return expand_path(path).absolute()


def secure_home(home: Path) -> None:
    """Create `home` if it is missing, and make it and every managed file in it owner-only.

    Errors are ignored here: the store reports an unusable home on first use.
    """
    with suppress(OSError):
        home.mkdir(0o700, parents=True, exist_ok=True)
        # A sticky directory, such as /tmp, is shared with other users and programs.
        if not home.stat().st_mode & stat.S_ISVTX:
            restrict_permissions(home.resolve())
        for path in home.iterdir():
            if MANAGED_NAME_PATTERN.fullmatch(path.name):
                restrict_permissions(path, recursive=True)
        # filelock would create it with the umask's permissions.
        (home / "locks").mkdir(0o700, exist_ok=True)


def generate_token() -> str:
    return secrets.token_hex(24)


def read_token(home: Path) -> str | None:
    """Return None if the token file is missing, unreadable or malformed."""
    with suppress(OSError):
        if TOKEN_PATTERN.fullmatch(token := (home / "token").read_text("ascii", "replace").strip()):
            return token
    return None


def ensure_token(home: Path) -> str:
    """Return the stored token, creating it on first use. If `home` is read-only, the new token is not stored."""
    token = generate_token()
    with suppress(InputError), lock_file(home / "token"):
        if not read_token(home):
            replace_file(home / "token", f"{token}\n".encode())
    return read_token(home) or token
