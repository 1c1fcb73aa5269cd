"""API keys: saved ones, in the system keyring or an owner-only file, and those in environment variables."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from branchbook.core.errors import InputError
from branchbook.core.hints import HintedText
from branchbook.core.system.files import lock_file, replace_file
from branchbook.providers.catalog.urls import get_origin
from branchbook.providers.connections.discovery import ResolvedConnection

_KEYRING_SERVICE = "Branchbook"
_MAX_KEY_LENGTH = 8192
KEYRING_SOURCE = "the system keyring"
KEYS_FILENAME = "keys.json"


def strip_key(key: str) -> str:
    """Remove the spaces, quotes or "Bearer" that were copied with `key`."""
    return key.strip().strip("\"'").removeprefix("Bearer ").strip()


def validate_key(key: str, label: str = "The key") -> str:
    key = strip_key(key)
    if not key:
        raise InputError(f"{label} is empty. Copy it from the provider's site.")
    if len(key) > _MAX_KEY_LENGTH or not (key.isascii() and key.isprintable()) or " " in key:
        raise InputError(f"{label} has spaces or other invalid characters. Copy only the key again.")
    return key


class KeyStore:
    """keys.json records each saved key's URL origin, by connection. It holds the key only if there is no keyring.

    A key is therefore never sent to a connection's new host, and the keyring is opened only to read a key.
    """

    def __init__(self, home: Path, environ: Mapping[str, str]) -> None:
        self._path = home / KEYS_FILENAME
        self._environ = environ

    def get_source(self, resolved: ResolvedConnection) -> str | None:
        """Return the source of the key for `resolved`: KEYRING_SOURCE, KEYS_FILENAME or a variable's name."""
        entry = self._read_entries().get(resolved.name)
        if entry and entry["site"] == get_origin(resolved.connection.base_url):
            return KEYS_FILENAME if "key" in entry else KEYRING_SOURCE
        return next((name for name in resolved.key_variables if self._environ.get(name, "").strip()), None)

    def get_missing_key_error(self, resolved: ResolvedConnection) -> str | None:
        """Return an error message if `resolved` requires a key and has none."""
        if not resolved.needs_key or self.get_source(resolved):
            return None
        if resolved.key_variables:
            return HintedText(
                f"{resolved.name} has no key. Set {resolved.key_variables[0]}, or save a key.", "connections"
            )
        return HintedText(
            f"{resolved.name} has no key, and {resolved.provider.key_variables[0]} is not sent to other hosts "
            "by default. Name a variable in api_key_env, or save a key. "
            'For a server that takes no key, use provider = "custom".',
            "connections",
        )

    def get_key(self, resolved: ResolvedConnection) -> str | None:
        if error_message := self.get_missing_key_error(resolved):
            raise InputError(error_message)
        source = self.get_source(resolved)
        if source == KEYRING_SOURCE:
            return self._read_keyring(resolved.name)
        if source == KEYS_FILENAME:
            return validate_key(self._read_entries()[resolved.name]["key"], f"The key in {self._path}")
        return source and validate_key(self._environ[source], f"The key in {source}")

    def list_stored_keys(self) -> list[str]:
        """Return every pasted key that can be read, including those that no connection uses at present."""
        keys = []
        for name, entry in self._read_entries().items():
            with suppress(InputError):
                keys.append(entry.get("key") or self._read_keyring(name))
        return keys

    def save_key(self, resolved: ResolvedConnection, key: str) -> None:
        import keyring

        entry = {"site": get_origin(resolved.connection.base_url)}
        with lock_file(self._path):
            entries = self._read_entries()
            try:
                keyring.set_password(_KEYRING_SERVICE, self._get_account_name(resolved.name), key)
                is_stored = keyring.get_password(_KEYRING_SERVICE, self._get_account_name(resolved.name)) == key
            except Exception:  # Each system's keyring fails in its own way when it is absent or locked.
                is_stored = False
            self._write_entries(entries | {resolved.name: entry if is_stored else entry | {"key": key}})

    def delete_key(self, name: str) -> None:
        if name not in self._read_entries():
            return
        with lock_file(self._path):
            entries = self._read_entries()
            if "key" not in entries.pop(name, {}):
                import keyring

                with suppress(Exception):
                    keyring.delete_password(_KEYRING_SERVICE, self._get_account_name(name))
            self._write_entries(entries)

    def _read_keyring(self, name: str) -> str:
        import keyring

        with suppress(Exception):
            if key := keyring.get_password(_KEYRING_SERVICE, self._get_account_name(name)):
                return key
        raise InputError(
            f"The system keyring did not return the key of {name}. Unlock it, or save the key again.",
            hint="connections",
        )

    def _get_account_name(self, name: str) -> str:
        return f"{name} in {self._path.parent.resolve()}"

    def _read_entries(self) -> dict[str, Any]:
        try:
            entries = json.loads(self._path.read_bytes())
            if all(isinstance(entry["site"] + entry.get("key", ""), str) for entry in entries.values()):
                return dict(entries)
        except FileNotFoundError, NotADirectoryError:
            return {}
        except OSError, ValueError, TypeError, KeyError, AttributeError:
            pass
        raise InputError(f"{self._path} cannot be read. Delete it, then save the keys again.", hint="connections")

    def _write_entries(self, entries: dict[str, Any]) -> None:
        replace_file(self._path, json.dumps(entries, indent=1).encode())
