"""Fetches a server's model list. None of these requests is billed."""

import asyncio
from typing import Any
from urllib.parse import urlencode

from branchbook.core.errors import InputError
from branchbook.core.json_codec import get_dotted_path
from branchbook.core.model import Connection
from branchbook.providers.backends.http.auth import ApiKeyAuth
from branchbook.providers.backends.http.client import HttpBackend
from branchbook.providers.catalog.model_metadata import MetadataById, ModelMetadata
from branchbook.providers.catalog.providers import get_providers
from branchbook.providers.connections.model_list_parser import (
    is_chat_model,
    parse_aliases,
    parse_model_entry,
    parse_ollama_model,
    read_positive_int,
)
from branchbook.providers.protocols.endpoint import add_version_prefix
from branchbook.providers.protocols.registry import get_protocol_spec

_MAX_PAGES = 100
_MAX_MODELS = 20_000
_MAX_CONCURRENT_REQUESTS = 8


class ModelListClient:
    def __init__(self, client: HttpBackend, connection: Connection, key: str | None) -> None:
        self._client = client
        self._connection = connection
        self._spec = get_protocol_spec(connection.protocol)
        self._auth = ApiKeyAuth(connection, key)
        self._base_url = connection.base_url
        # Local servers have a native API beside the OpenAI-compatible one.
        self._root_url = self._base_url.removesuffix("/v1")

    async def fetch_models(self) -> MetadataById:
        style = self._spec.listing or get_providers()[self._connection.provider].listing
        if style == "ollama":
            return await self._fetch_ollama_models()
        if style == "lmstudio" and (listing := await self._fetch_lmstudio_models()):
            return listing
        listing = _parse_chat_models(await self._fetch_entries())
        return await self._add_llamacpp_properties(listing) if style == "llamacpp" else listing

    async def check_key(self) -> None:
        if path := get_providers()[self._connection.provider].key_check_path:
            await self._get_json(self._build_url(path))

    def _build_url(self, path: str) -> str:
        return self._base_url + add_version_prefix(path, self._spec.version_prefix, self._base_url)

    async def _fetch_entries(self) -> list[Any]:
        query = dict[str, Any](self._spec.listing_query)
        entries: list[Any] = []
        for _ in range(_MAX_PAGES):
            page = await self._get_json(self._build_url("/models") + (f"?{urlencode(query)}" if query else ""))
            entries += self._extract_entries(page)
            if len(entries) > _MAX_MODELS:
                break
            next_query = query | _get_next_page_query(page, len(entries))
            if next_query == query:
                return entries
            query = next_query
        raise InputError(
            f"The model list at {self._base_url} is too long. Set discover = false and name the models to use."
        )

    def _extract_entries(self, page: Any) -> list[Any]:
        # Together returns a top-level array, and Gemini omits an empty one.
        for entries in (page, get_dotted_path(page, "data"), get_dotted_path(page, "models")):
            if isinstance(entries, list):
                return entries
        if isinstance(page, dict) and (not page or "data" in page or "models" in page):
            return []
        raise InputError(f"{self._base_url} did not return a list of models. Check the URL and the protocol.")

    async def _fetch_ollama_models(self) -> MetadataById:
        tags = _index_by_id(self._extract_entries(await self._get_json(f"{self._root_url}/api/tags")))
        semaphore = asyncio.Semaphore(_MAX_CONCURRENT_REQUESTS)

        async def fetch_metadata(name: str) -> ModelMetadata | None:
            async with semaphore:
                details = await self._try_get_json(f"{self._root_url}/api/show", {"model": name})
            if get_dotted_path(details, "capabilities") is None and not is_chat_model(name, {}):
                return None
            return parse_ollama_model(tags[name], details, sends_context_window=self._spec.sends_context_window)

        results = await asyncio.gather(*map(fetch_metadata, tags))
        return {name: metadata for name, metadata in zip(tags, results, strict=True) if metadata}

    async def _fetch_lmstudio_models(self) -> MetadataById:
        entries = get_dotted_path(await self._try_get_json(f"{self._root_url}/api/v0/models"), "data")
        # A model's maximum context length is not the one that it will be loaded with.
        return _parse_chat_models(
            [entry | {"max_context_length": None} for entry in entries if isinstance(entry, dict)]
            if isinstance(entries, list)
            else []
        )

    async def _add_llamacpp_properties(self, listing: MetadataById) -> MetadataById:
        if len(listing) != 1:
            return listing
        properties = await self._try_get_json(f"{self._root_url}/props")
        reported = {
            "context_window": read_positive_int(properties, "default_generation_settings.n_ctx"),
            "images": get_dotted_path(properties, "modalities.vision") is True,
        }
        changes = {field: value for field, value in reported.items() if value}
        return {name: metadata.copy_with(**changes) for name, metadata in listing.items()}

    async def _get_json(self, url: str, body: dict[str, str] | None = None) -> Any:
        return await self._client.get_json(url, self._spec.listing_headers, body, self._auth)

    async def _try_get_json(self, url: str, body: dict[str, str] | None = None) -> Any:
        """Return None on failure. This is for endpoints that some server versions lack."""
        try:
            return await self._get_json(url, body)
        except InputError:
            return None


def _get_next_page_query(page: Any, entry_count: int) -> dict[str, Any]:
    if token := get_dotted_path(page, "nextPageToken"):
        return {"pageToken": token}
    if get_dotted_path(page, "has_more") and (last_id := get_dotted_path(page, "last_id")):
        return {"after_id": last_id}
    # OpenRouter's link is not followed, because the key must not be sent to a URL from a response.
    return {"offset": entry_count} if get_dotted_path(page, "links.next") else {}


def _index_by_id(entries: list[Any]) -> dict[str, Any]:
    named_entries = ((get_dotted_path(entry, "id") or get_dotted_path(entry, "name"), entry) for entry in entries)
    return {
        name: entry for name, entry in named_entries if isinstance(name, str) and name.strip() and name.isprintable()
    }


def _parse_chat_models(entries: list[Any]) -> MetadataById:
    listing: MetadataById = {}
    aliases: MetadataById = {}
    for name, entry in _index_by_id(entries).items():
        # Gemini names its models as resources. Other servers' ids are used unchanged.
        model_id = name.removeprefix("models/") if "id" not in entry or entry.get("owned_by") == "google" else name
        if is_chat_model(model_id, entry):
            listing[model_id] = parse_model_entry(entry)
            aliases |= {
                alias: metadata for alias, metadata in parse_aliases(model_id, entry).items() if metadata.versions
            }
    return listing | aliases
