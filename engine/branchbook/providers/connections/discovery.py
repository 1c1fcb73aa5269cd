"""Resolves the connections in config.toml, and discovers others from the environment."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from branchbook.core.errors import InputError
from branchbook.core.messages import ProtocolName
from branchbook.core.model import Connection
from branchbook.providers.catalog.config import Config, ConnectionConfig
from branchbook.providers.catalog.providers import Provider, get_providers
from branchbook.providers.catalog.urls import get_api_root, get_url_override, is_loopback_url, is_official_url


@dataclass(frozen=True)
class ResolvedConnection:
    """A connection with its configuration and key requirements."""

    connection: Connection
    settings: ConnectionConfig
    # True if it was discovered automatically, and so is not in config.toml.
    is_discovered: bool
    # The variables that may supply its key.
    key_variables: tuple[str, ...]
    needs_key: bool

    @property
    def name(self) -> str:
        return self.connection.name

    @property
    def provider(self) -> Provider:
        return get_providers()[self.connection.provider]

    @property
    def is_unconfirmed(self) -> bool:
        """Whether it stays hidden until its server has responded, or a model has been installed."""
        return self.is_discovered and self.provider.found_by in ("probe", "install")


def resolve_connection(
    name: str, settings: ConnectionConfig, environ: Mapping[str, str], is_discovered: bool = False
) -> ResolvedConnection:
    provider = get_providers()[settings.provider]
    protocol = settings.protocol or provider.protocol
    default_url = provider.urls.get(protocol)
    # OPENAI_BASE_URL applies to OPENAI_API_KEY. It does not redirect a key that `api_key_env` names.
    ignores_url_variable = settings.base_url or (settings.api_key_env and provider.needs_key and default_url)
    override_url = None if ignores_url_variable else get_url_override(provider, environ)
    url = settings.base_url or override_url or default_url
    if not url:
        raise InputError(f"{name} has no address. Give it a base_url, or set {provider.url_variable}.")
    is_official_url, is_loopback_url, root_url = _analyze_url(provider.id, protocol, url)
    default_key_variables = provider.key_variables if is_official_url or is_loopback_url or override_url else ()
    is_hosted = provider.billing == "local" and is_official_url and not is_loopback_url and provider.has_server
    connection = Connection(
        name=name,
        provider=provider.id,
        label=provider.label,
        protocol=protocol,
        base_url=root_url,
        billing=settings.billing or ("plan" if settings.plan else "key" if is_hosted else provider.billing),
        plan=settings.plan,
    )
    return ResolvedConnection(
        connection,
        settings,
        is_discovered,
        key_variables=(settings.api_key_env,) if settings.api_key_env else default_key_variables,
        needs_key=bool(settings.api_key_env) or (provider.needs_key and not is_loopback_url),
    )


def discover_connections(
    config: Config, environ: Mapping[str, str]
) -> tuple[dict[str, ResolvedConnection], dict[str, str]]:
    """Return the enabled connections by name, and an error message for each that could not be resolved."""
    settings_by_name = dict(config.connections)
    for provider in get_providers().values():
        has_key = any(environ.get(variable, "").strip() for variable in provider.key_variables)
        if config.discover and (provider.found_by == "probe" or (provider.found_by == "key" and has_key)):
            settings_by_name.setdefault(provider.id, ConnectionConfig(provider=provider.id))
        names = (
            name
            for name in provider.reserved_names
            if name not in settings_by_name or settings_by_name[name].provider == provider.id
        )
        if name := next(names, None):
            settings_by_name.setdefault(name, ConnectionConfig(provider=provider.id))
    connections, errors = {}, {}
    for name, settings in settings_by_name.items():
        if settings.enabled:
            try:
                connections[name] = resolve_connection(
                    name, settings, environ, is_discovered=name not in config.connections
                )
            except InputError as error:
                errors[name] = str(error)
    return connections, errors


def find_name_owner(name: str) -> Provider | None:
    """Return the provider that reserves the connection name `name`, in any letter case."""
    return next((provider for provider in get_providers().values() if name.lower() in provider.reserved_names), None)


@lru_cache(maxsize=256)
def _analyze_url(provider_id: str, protocol: ProtocolName, url: str) -> tuple[bool, bool, str]:
    """Return whether `url` is the provider's own, whether it is loopback, and its API root. Called for every lane."""
    provider = get_providers()[provider_id]
    return is_official_url(provider, url), is_loopback_url(url), get_api_root(provider, protocol, url)
