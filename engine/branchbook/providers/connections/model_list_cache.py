"""Caches each server's model list in memory and on disk, and refreshes it in the background."""

import asyncio
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future
from concurrent.futures import wait as wait_for
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Self

from branchbook.core.base_model import FrozenModel
from branchbook.core.errors import InputError
from branchbook.core.model import Connection
from branchbook.core.system import event_loop
from branchbook.core.system.files import replace_file
from branchbook.providers.backends.http.client import FetchError, HttpBackend
from branchbook.providers.catalog.model_metadata import MetadataById
from branchbook.providers.catalog.urls import is_loopback_url
from branchbook.providers.connections.credentials import KeyStore
from branchbook.providers.connections.discovery import ResolvedConnection
from branchbook.providers.connections.model_list_client import ModelListClient

# A local server is cheap to query and its models change often, so its list expires quickly.
_HOSTED_TTL_SECONDS = 6 * 3600
_LOCAL_TTL_SECONDS = 10
_FAILURE_TTL_SECONDS = 30


class ModelListResponse(FrozenModel):
    """A server's latest response. After a failure, `models` is the previous list, unless the server is local."""

    at: float = 0
    models: MetadataById | None = None
    error_message: str | None = None
    # The server's message, if it rejected the key.
    auth_error: str | None = None

    @classmethod
    def from_error(cls, error: InputError) -> Self:
        auth_error = error.cause if isinstance(error, FetchError) and error.kind == "auth" else None
        return cls(at=time.time(), error_message=f"Its models could not be listed: {error}", auth_error=auth_error)


@dataclass
class _CacheEntry:
    response: ModelListResponse = field(default_factory=ModelListResponse)
    future: Future[None] | None = None
    start_time: float = 0


class ModelListCache:
    def __init__(self, directory: Path, client: HttpBackend, keys: KeyStore) -> None:
        self._directory = directory
        self._client = client
        self._keys = keys
        self._lock = threading.RLock()
        self._entries: dict[Connection, _CacheEntry] = {}

    def get_response(self, resolved: ResolvedConnection) -> ModelListResponse:
        return self._get_entry(resolved).response

    def is_loading(self, resolved: ResolvedConnection) -> bool:
        """Whether the first response for `resolved` is still pending."""
        entry = self._get_entry(resolved)
        return entry.future is not None and not entry.response.at

    def refresh(
        self, connections: Iterable[ResolvedConnection], timeout: float, *, waits_for_stale: bool = False
    ) -> None:
        """Refetch the expired lists of `connections`. Wait for first responses, or with `waits_for_stale` for all.

        `timeout` counts from when a request was sent, so an unresponsive server delays only the first caller.
        """
        pending = []
        with self._lock:
            for resolved in connections:
                entry = self._get_entry(resolved)
                if (entry.future is None or entry.future.done()) and _is_expired(resolved, entry.response):
                    entry.start_time = time.monotonic()
                    entry.future = event_loop.submit(self._fetch_response(resolved, entry))
                if entry.future and (waits_for_stale or not entry.response.at):
                    pending.append((entry.future, entry.start_time + timeout))
        for future, deadline in pending:
            wait_for([future], max(0, deadline - time.monotonic()))

    def store_response(self, resolved: ResolvedConnection, response: ModelListResponse) -> None:
        with self._lock:
            self._entries[resolved.connection] = _CacheEntry(response)
        self._save_response(resolved, response)

    def invalidate(self, resolved: ResolvedConnection) -> None:
        with self._lock, suppress(OSError):
            self._entries.pop(resolved.connection, None)
            self._get_cache_path(resolved).unlink()

    async def _fetch_response(self, resolved: ResolvedConnection, entry: _CacheEntry) -> None:
        try:
            key = await asyncio.to_thread(self._keys.get_key, resolved)
            response = ModelListResponse(
                models=await ModelListClient(self._client, resolved.connection, key).fetch_models(), at=time.time()
            )
            await asyncio.to_thread(self._save_response, resolved, response)
        except InputError as error:
            stale_models = None if _is_local_server(resolved) else entry.response.models
            response = ModelListResponse.from_error(error).copy_with(models=stale_models)
        entry.response = response

    def _get_entry(self, resolved: ResolvedConnection) -> _CacheEntry:
        with self._lock:
            if resolved.connection not in self._entries:
                self._entries[resolved.connection] = _CacheEntry(self._load_response(resolved))
            return self._entries[resolved.connection]

    def _load_response(self, resolved: ResolvedConnection) -> ModelListResponse:
        with suppress(OSError, ValueError):
            if not _is_local_server(resolved):
                return ModelListResponse.model_validate_json(self._get_cache_path(resolved).read_bytes())
        return ModelListResponse()

    def _save_response(self, resolved: ResolvedConnection, response: ModelListResponse) -> None:
        # A failed write only makes the next start slower.
        with suppress(OSError):
            if response.error_message is None and not _is_local_server(resolved):
                replace_file(self._get_cache_path(resolved), response.model_dump_json(exclude_none=True).encode())

    def _get_cache_path(self, resolved: ResolvedConnection) -> Path:
        return self._directory / f"{sha256(resolved.connection.model_dump_json().encode()).hexdigest()[:16]}.json"


def _is_local_server(resolved: ResolvedConnection) -> bool:
    connection = resolved.connection
    return connection.billing == "local" or (not resolved.provider.needs_key and is_loopback_url(connection.base_url))


def _is_expired(resolved: ResolvedConnection, response: ModelListResponse) -> bool:
    ttl_seconds = (
        _LOCAL_TTL_SECONDS
        if _is_local_server(resolved)
        else _FAILURE_TTL_SECONDS
        if response.error_message
        else _HOSTED_TTL_SECONDS
    )
    return not 0 <= time.time() - response.at < ttl_seconds
