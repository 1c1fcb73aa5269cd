"""Resolves connections, their models, their credentials and their back ends."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from branchbook.core.errors import InputError
from branchbook.core.formatting import find_close_matches, truncate_line
from branchbook.core.model import Connection, EndpointCredentials, Model
from branchbook.providers.backends.base import Backend
from branchbook.providers.backends.http.client import HttpBackend
from branchbook.providers.catalog.config import Config
from branchbook.providers.catalog.config_file import ConfigFile
from branchbook.providers.catalog.model_factory import build_model, check_base_model
from branchbook.providers.catalog.model_metadata import MetadataById, find_metadata, get_default_models
from branchbook.providers.catalog.model_sorting import sort_newest_first
from branchbook.providers.catalog.providers import get_providers
from branchbook.providers.connections.credentials import KeyStore
from branchbook.providers.connections.discovery import ResolvedConnection, discover_connections, find_name_owner
from branchbook.providers.connections.model_list_cache import ModelListCache

# Seconds to wait for a server's first list: before rendering a page, and before sending to an unknown model.
_SHORT_TIMEOUT_SECONDS = 2.0
_LONG_TIMEOUT_SECONDS = 5.0


class ConnectionService:
    """Thread-safe. Its methods block, so never call them on the event loop."""

    def __init__(
        self, home: Path, http_backend: HttpBackend, local_backend: Backend, environ: Mapping[str, str] = os.environ
    ) -> None:
        self.http_backend = http_backend
        self.environ = environ
        self.config_file = ConfigFile(home / "config.toml")
        self.keys = KeyStore(home, environ)
        self.model_lists = ModelListCache(home / "cache" / "models", http_backend, self.keys)
        self._backends = {"http": http_backend, "local": local_backend}
        self._models_by_connection: dict[str, tuple[tuple[ResolvedConnection, MetadataById | None], list[Model]]] = {}

    @property
    def config(self) -> Config:
        return self.config_file.read()

    def list_connections(self, wait: float = _SHORT_TIMEOUT_SECONDS) -> list[Connection]:
        return [resolved.connection for resolved in self.list_resolved(wait)]

    def list_resolved(self, wait: float = _SHORT_TIMEOUT_SECONDS) -> list[ResolvedConnection]:
        """Return every connection with its settings. A list that takes over `wait` seconds is used by a later call."""
        resolved_connections = list(discover_connections(self.config, self.environ)[0].values())
        self.model_lists.refresh(filter(self._can_list, resolved_connections), wait)
        return [
            resolved
            for resolved in resolved_connections
            if not resolved.is_unconfirmed or self._get_listing(resolved) is not None
        ]

    def models(self, wait: float = _SHORT_TIMEOUT_SECONDS) -> list[Model]:
        """Return all models by connection: configured ones first, then the newest. `wait` is the timeout for lists."""
        return [model for resolved in self.list_resolved(wait) for model in self.list_models_for(resolved)]

    def list_models_for(self, resolved: ResolvedConnection) -> list[Model]:
        inputs = resolved, self._get_listing(resolved)
        cached = self._models_by_connection.get(resolved.name)
        if cached is None or cached[0] != inputs:
            cached = self._models_by_connection[resolved.name] = inputs, _build_models(*inputs)
        return cached[1]

    def is_listed(self, resolved: ResolvedConnection, model_id: str) -> bool:
        """Whether `resolved` offers `model_id` even without a table for it in config.toml."""
        return model_id in _get_offered_ids(resolved, self._get_listing(resolved))

    def get_errors(self) -> dict[str, str]:
        """Return the known error of each connection, by name. It sends no request, so call it after `models`."""
        resolved_connections, errors = discover_connections(self.config, self.environ)
        for name, resolved in resolved_connections.items():
            failure = (
                self.model_lists.get_response(resolved).error_message
                if self._can_list(resolved) and not resolved.is_unconfirmed
                else None
            )
            if error_message := self.keys.get_missing_key_error(resolved) or failure:
                errors[name] = error_message
        return errors

    def get_model(self, ref: str) -> Model:
        """Return the model for `ref`: `connection/MODEL_ID`, or an id that exactly one connection serves."""
        ref = ref.strip()
        name, _, model_id = ref.partition("/")
        resolved_connections, errors = discover_connections(self.config, self.environ)
        resolved = self._find_by_installed_model(name, model_id) or resolved_connections.get(name)
        resolved = resolved or next(
            (candidate for candidate in resolved_connections.values() if candidate.name.lower() == name.lower()), None
        )
        if resolved and model_id and ref.isprintable():
            return self._build_model(resolved, model_id)
        if name in errors:
            raise InputError(errors[name])
        return self._get_model_by_id(ref)

    def get_recorded_model(self, ref: str) -> Model:
        """Resolve a stored `ref`, which is never a bare id: "openai/gpt-5.2" must not match OpenRouter's model."""
        name, _, model_id = ref.partition("/")
        return self._build_model(self._find_by_installed_model(name, model_id) or self.get_resolved(name), model_id)

    def get_resolved(self, name: str) -> ResolvedConnection:
        resolved_connections, errors = discover_connections(self.config, self.environ)
        if name not in resolved_connections:
            raise InputError(
                errors.get(name) or self._format_unknown_connection(name, list(resolved_connections)),
                hint="connections",
            )
        return resolved_connections[name]

    def has_key(self, connection: Connection) -> bool:
        """Whether `connection` has its required key. True if it requires none."""
        resolved = discover_connections(self.config, self.environ)[0].get(connection.name)
        return resolved is not None and self.keys.get_missing_key_error(resolved) is None

    def get_backend(self, model: Model) -> Backend:
        return self._backends[get_providers()[model.connection.provider].backend]

    def validate_model(self, model: Model) -> None:
        """Raises InputError if `model` lacks a key, is not installed or has an unknown `base_model`.

        No keyring is opened, and no model started.
        """
        self.get_backend(model).validate_model(model)
        if error_message := self.keys.get_missing_key_error(self._get_validated(model)):
            raise InputError(error_message)

    def get_credentials(self, model: Model) -> EndpointCredentials:
        """Return the base URL and key for `model`. Raises InputError as `validate_model` does, and starts no model."""
        self.get_backend(model).validate_model(model)
        resolved = self._get_validated(model)
        if resolved.connection.base_url != model.connection.base_url:
            raise InputError(f"The address of {resolved.name} has just changed. Send the prompt again.")
        return EndpointCredentials(
            resolved.connection.base_url, self.keys.get_key(resolved) if resolved.provider.has_server else None
        )

    def _get_validated(self, model: Model) -> ResolvedConnection:
        """Return the connection of `model`. Raises InputError if its settings give `model` an unknown `base_model`."""
        resolved = self.get_resolved(model.connection.name)
        if (settings := resolved.settings.models.get(model.id)) and settings.base_model:
            check_base_model(model.ref, settings.base_model)
        return resolved

    def _find_by_installed_model(self, name: str, model_id: str) -> ResolvedConnection | None:
        """An installed model runs on this computer, even if config.toml gives its connection's `name` to a server."""
        owner = find_name_owner(name)
        if owner is None or model_id not in (self._backends[owner.backend].list_models() or ()):
            return None
        resolved_connections = discover_connections(self.config, self.environ)[0].values()
        if resolved := next((resolved for resolved in resolved_connections if resolved.provider is owner), None):
            return resolved
        raise InputError("The built-in models are disabled. Remove their enabled = false from config.toml.")

    def _can_list(self, resolved: ResolvedConnection) -> bool:
        return (
            resolved.settings.discover
            and resolved.provider.listing != "none"
            and not self.keys.get_missing_key_error(resolved)
        )

    def _get_listing(self, resolved: ResolvedConnection) -> MetadataById | None:
        if self._can_list(resolved):
            return self.model_lists.get_response(resolved).models
        return self._backends[resolved.provider.backend].list_models()

    def _build_model(self, resolved: ResolvedConnection, model_id: str) -> Model:
        configured = resolved.settings.models.get(model_id)
        # A self-hosted server may run a catalogued model with a smaller window, so its list is always fetched.
        catalog_metadata = resolved.provider.needs_key and find_metadata(resolved.provider, model_id)
        # The list says which model an alias serves now, and so what it costs.
        is_alias = resolved.provider.pricing.aliases and model_id.endswith("-latest")
        if self._can_list(resolved) and (
            is_alias or not (catalog_metadata or model_id in (self._get_listing(resolved) or {}))
        ):
            self.model_lists.refresh([resolved], _LONG_TIMEOUT_SECONDS, waits_for_stale=True)
        listing = self._get_listing(resolved) or {}
        # Ollama resolves "llama3" to "llama3:latest".
        live = listing.get(model_id) or listing.get(f"{model_id}:latest")
        return build_model(resolved.connection, model_id, configured, live)

    def _get_model_by_id(self, ref: str) -> Model:
        models = self.models(_LONG_TIMEOUT_SECONDS)
        matching_models = [model for model in models if model.id in (ref, f"{ref}:latest")]
        refs, names = (
            " or ".join(model.ref for model in matching_models),
            [resolved.name for resolved in self.list_resolved()],
        )
        name, separator, _ = ref.partition("/")
        # A lane on openai/gpt-5.2 must not move to OpenRouter, which has that id, when OpenAI's key is unset.
        if matching_models and separator and name in get_providers():
            raise InputError(
                f"{self._format_unknown_connection(name, names)} To ask it elsewhere, name it in full: {refs}.",
                hint="connections",
            )
        if len(matching_models) == 1:
            return matching_models[0]
        if matching_models:
            raise InputError(f"Several connections serve {ref}. Name one in full: {refs}.")
        if separator and name not in names:
            raise InputError(self._format_unknown_connection(name, names), hint="connections")
        refs_by_id = {model.id: model.ref for model in reversed(models)}
        suggestions = " or ".join(refs_by_id[model_id] for model_id in find_close_matches(ref, refs_by_id))
        remedy = f"Did you mean {suggestions}?" if suggestions else "Check the name."
        raise InputError(
            f'No connection lists a model "{truncate_line(ref, 80)}". {remedy} '
            "Name any other in full, as CONNECTION/MODEL_ID.",
            hint=None if suggestions else "list_models",
        )

    def _format_unknown_connection(self, name: str, names: list[str]) -> str:
        cause = f'There is no connection "{truncate_line(name, 80)}".'
        preset, config = get_providers().get(name), self.config
        if name in config.connections:
            return f"{name} is disabled. Add it again, or remove its enabled = false."
        if preset and preset.found_by == "key" and preset.key_variables and config.discover:
            return f"{cause} Set {preset.key_variables[0]}, or save a key."
        if suggestions := find_close_matches(name, names):
            return f"{cause} Did you mean {' or '.join(suggestions)}?"
        return f"{cause} {'Use one of ' + ', '.join(names) + ', or add' if names else 'Add'} it."


def _get_offered_ids(resolved: ResolvedConnection, listing: MetadataById | None) -> Collection[str]:
    return (get_default_models(resolved.provider) if listing is None else listing) if resolved.settings.discover else ()


def _build_models(resolved: ResolvedConnection, listing: MetadataById | None) -> list[Model]:
    connection, configured, live = resolved.connection, resolved.settings.models, listing or {}
    listed_models = [
        build_model(connection, name, None, live.get(name))
        for name in _get_offered_ids(resolved, listing)
        if name not in configured
    ]
    if connection.billing != "local":
        listed_models = sort_newest_first(listed_models)
    return [
        build_model(connection, name, settings, live.get(name)) for name, settings in configured.items()
    ] + listed_models
