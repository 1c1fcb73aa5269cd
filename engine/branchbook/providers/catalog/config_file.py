"""Reads config.toml with caching, and edits it without losing comments."""

import tomllib
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from branchbook.core.errors import InputError
from branchbook.core.system.files import lock_file, replace_file
from branchbook.providers.catalog.config import Config, parse_config

_MAX_FILE_BYTES = 5_000_000
# These tables contain only other tables, so they need no header.
_CONTAINER_TABLES = ("connections", "models", "mcp_servers")

type TomlTable = MutableMapping[str, Any]
# New values by key path. None removes a setting or a table.
type ConfigChanges = Mapping[tuple[str, ...], object]


class ConfigFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._cache: tuple[str, Config] | None = None

    def read(self) -> Config:
        """Parse the file. The cached object is returned while the file's text is unchanged."""
        text, cached = self._read_text(), self._cache
        if cached is None or cached[0] != text:
            cached = self._cache = text, parse_config(text, str(self.path))
        return cached[1]

    def edit(self, changes: ConfigChanges) -> None:
        """Apply `changes` atomically. A file that is invalid, or would become invalid, is left unchanged."""
        with lock_file(self.path):
            old_text = self._read_text()
            parse_config(old_text, str(self.path))
            new_text = _edit_toml(old_text.replace("\r\n", "\n"), changes)
            if new_text is None:
                raise InputError(f"{self.path} is laid out in a way that cannot be edited safely. Edit it by hand.")
            new_text = new_text.replace("\n", "\r\n") if "\r\n" in old_text else new_text
            parse_config(new_text, "Not saved")
            replace_file(self.path, new_text.encode())

    def _read_text(self) -> str:
        try:
            if self.path.stat().st_size > _MAX_FILE_BYTES:
                raise InputError(f"{self.path} is over 5 MB, too large for settings. Move it away.")
            return self.path.read_bytes().decode("utf-8-sig")
        except FileNotFoundError:
            return ""
        except UnicodeDecodeError:
            raise InputError(f"{self.path} is not UTF-8 text. Save it again as UTF-8.") from None
        except OSError as error:
            raise InputError(f"{self.path} cannot be read: {error.strerror}. Check its permissions.") from None


def _edit_toml(text: str, changes: ConfigChanges) -> str | None:
    """Return `text` with `changes` applied, or None if the result differs from the same edit of the parsed values.

    With dotted keys, tomlkit may write a table's header above lines that belong to another table.
    """
    import tomlkit
    from tomlkit.exceptions import TOMLKitError

    def create_section(name: str) -> TomlTable:
        return tomlkit.inline_table() if name == "prices" else tomlkit.table(name in _CONTAINER_TABLES)

    expected = _apply_changes(tomllib.loads(text), changes, lambda _: {})
    for create_table in (create_section, lambda _: tomlkit.inline_table()):
        with suppress(ValueError, TOMLKitError):
            edited = tomlkit.dumps(_apply_changes(tomlkit.parse(text), changes, create_table))
            if _remove_empty_containers(tomllib.loads(edited)) == _remove_empty_containers(expected):
                return edited
    return None


def _apply_changes(document: TomlTable, changes: ConfigChanges, create_table: Callable[[str], TomlTable]) -> TomlTable:
    for (*names, key), value in changes.items():
        table = document
        for name in names:
            if name not in table and value is not None:
                table[name] = create_table(name)
            table = table.get(name, {})
        if value is None:
            table.pop(key, None)
        elif value == {}:
            table.setdefault(key, create_table(key))
        elif table.get(key) != value:
            table[key] = value
    return document


def _remove_empty_containers(table: TomlTable) -> dict[str, Any]:
    """An empty table of connections or models is equivalent to an absent one."""
    return {
        name: _remove_empty_containers(value) if isinstance(value, dict) else value
        for name, value in table.items()
        if value or name not in _CONTAINER_TABLES
    }
