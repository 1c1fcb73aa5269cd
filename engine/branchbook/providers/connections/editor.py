"""Adding, testing, changing and removing connections. Each change is one edit of config.toml."""

import time
from collections.abc import Mapping
from decimal import Decimal

from branchbook.core.errors import InputError
from branchbook.core.messages import ProtocolName
from branchbook.core.system import event_loop
from branchbook.providers.catalog.config import ConnectionConfig, ModelConfig, PriceConfig, parse_connection
from branchbook.providers.catalog.model_factory import check_base_model
from branchbook.providers.catalog.model_metadata import MetadataById
from branchbook.providers.connections.credentials import validate_key
from branchbook.providers.connections.discovery import ResolvedConnection, find_name_owner, resolve_connection
from branchbook.providers.connections.model_list_cache import ModelListResponse
from branchbook.providers.connections.model_list_client import ModelListClient
from branchbook.providers.connections.service import ConnectionService
from branchbook.providers.protocols.registry import ProtocolSpec, get_protocol_spec

# Settings by their names in config.toml. None removes one.
type ConfigFields = Mapping[str, object]


class ConnectionEditor:
    def __init__(self, connections: ConnectionService) -> None:
        self._connections = connections

    def add(self, name: str, fields: ConfigFields, key: str = "") -> None:
        existing = self._connections.config.connections.get(name)
        if existing and existing.enabled:
            raise InputError(f"There is already a connection named {name}. Edit it, or choose another name.")
        self.save(name, fields, key)

    def save(self, name: str, fields: ConfigFields, key: str = "") -> None:
        """Update `fields` of the connection `name`. If `key` is empty, any saved key is kept for its host."""
        resolved = self._resolve_draft(name, fields)
        existing = self._connections.config.connections.get(name)
        owner = find_name_owner(name)
        if owner and resolved.provider is not owner and (existing is None or existing.provider == owner.id):
            raise InputError(f"The name {name} is reserved for the built-in models. Choose another, such as my-server.")
        key = key and validate_key(key)
        changes = {**fields, "enabled": None}
        self._connections.config_file.edit({("connections", name, field): value for field, value in changes.items()})
        if key:
            self._connections.keys.save_key(resolved, key)
        self._connections.model_lists.invalidate(resolved)

    def connect(self, provider: str, key: str) -> str:
        """Save `key` for `provider`, unless the provider rejects it. Returns the connection's name."""
        key, fields = validate_key(key), {"provider": provider}
        name, configured = provider, self._connections.config.connections
        # A key for the provider must not go to a server that merely has the same name.
        while name in configured and (configured[name].provider != provider or configured[name].base_url):
            name += "-api"
        resolved = self._resolve_draft(name, fields)
        response = self._fetch_models(resolved, key)
        if response.auth_error:
            raise InputError(f"{resolved.provider.label} rejected the key: {response.auth_error} Copy it again.")
        self.save(name, fields, key)
        self._connections.model_lists.store_response(resolved, response)
        return name

    def test_connection(self, name: str) -> MetadataById:
        """Fetch the models of the connection `name`, bypassing the cache. The request is not billed."""
        resolved = self._connections.get_resolved(name)
        response = self._fetch_models(resolved, self._connections.keys.get_key(resolved))
        self._connections.model_lists.store_response(resolved, response)
        if response.models is None:
            raise InputError(str(response.error_message))
        return response.models

    def remove(self, name: str) -> None:
        """Remove the connection `name` and its saved key. If it would be discovered again, it is disabled."""
        connections = self._connections
        if name in connections.config.connections:
            connections.config_file.edit({("connections", name): None})
        connections.keys.delete_key(name)
        if any(resolved.name == name and resolved.provider.has_server for resolved in connections.list_resolved()):
            provider = connections.get_resolved(name).provider.id
            connections.config_file.edit({("connections", name): {"provider": provider, "enabled": False}})

    def get_protocol_spec(self, protocol: ProtocolName) -> ProtocolSpec:
        """Return what a form shows about `protocol`, such as its label."""
        return get_protocol_spec(protocol)

    def save_model(self, name: str, model_id: str, fields: ConfigFields | None) -> None:
        """Set the overrides in `fields` for `model_id` on the connection `name`. None removes all of them."""
        resolved = self._connections.get_resolved(name)
        path = ("connections", name, "models", model_id)
        changes: dict[tuple[str, ...], object] = {("connections", name, "provider"): resolved.provider.id}
        changes[path] = {}
        if fields is None:
            fields = dict.fromkeys(ModelConfig.model_fields)
            # The table stays, empty, for a model that nothing else lists.
            if self._connections.is_listed(resolved, model_id):
                changes[path], fields = None, {}
        if isinstance(base_model := fields.get("base_model"), str):
            check_base_model(f"{name}/{model_id}", base_model)
        for field, value in fields.items():
            if field == "prices" and isinstance(value, Mapping):
                rates = {rate: _to_toml_number(value.get(rate)) for rate in PriceConfig.model_fields}
                if any(rate is not None for rate in rates.values()):
                    changes |= {(*path, field, rate): amount for rate, amount in rates.items()}
                    continue
                value = None
            changes[*path, field] = value
        self._connections.config_file.edit(changes)

    def _resolve_draft(self, name: str, fields: ConfigFields) -> ResolvedConnection:
        existing: ConnectionConfig | None = self._connections.config.connections.get(name)
        merged = {**(existing.model_dump(exclude={"models"}) if existing else {}), **fields}
        settings = parse_connection(name, {field: value for field, value in merged.items() if value is not None})
        return resolve_connection(name, settings, self._connections.environ)

    def _fetch_models(self, resolved: ResolvedConnection, key: str | None) -> ModelListResponse:
        list_client = ModelListClient(self._connections.http_backend, resolved.connection, key)
        try:
            event_loop.run(list_client.check_key())
            return ModelListResponse(models=event_loop.run(list_client.fetch_models()), at=time.time())
        except InputError as error:
            return ModelListResponse.from_error(error)


def _to_toml_number(amount: float | Decimal | None) -> float | None:
    """Return a whole `amount` as an int, so that TOML shows 4 rather than 4.0."""
    return None if amount is None else int(amount) if amount == int(amount) else float(amount)
