"""Validates and normalizes base URLs, and decides whether one may receive the provider's default key."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from branchbook.core.errors import InputError
from branchbook.core.hosts import is_loopback_host
from branchbook.core.messages import ProtocolName
from branchbook.providers.catalog.providers import Provider
from branchbook.providers.protocols.registry import get_protocol_spec


def validate_url(url: str) -> str:
    """Return `url` without a trailing slash, or raise a ValueError that never quotes it, as it may hold a key."""
    url = url.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isprintable() or " " in url:
        raise ValueError("must be an address such as https://example.com/v1 or http://127.0.0.1:9000")
    if "@" in parts.netloc or "?" in url or "#" in url:
        raise ValueError("must not hold a password, a query or a fragment. Give a key as the connection's key")
    return url


def get_api_root(provider: Provider, protocol: ProtocolName, url: str) -> str:
    """Convert `url`, in the form that the SDK of `provider` takes, to the API root for `protocol`."""
    spec = get_protocol_spec(protocol)
    for suffix in spec.request_suffixes:
        if urlsplit(url).path.endswith(suffix):
            url = url.removesuffix(suffix)
    if not spec.version_prefix and not urlsplit(url).path:
        return url + provider.openai_path
    return url


def get_url_override(provider: Provider, environ: Mapping[str, str]) -> str | None:
    """Return the URL in the variable of `provider`, such as OLLAMA_HOST, or None if `environ` lacks it."""
    url = environ.get(provider.url_variable or "", "").strip()
    if not url:
        return None
    if "://" not in url and provider.billing == "local":
        # These variables also tell the server where to listen, so they may be "0.0.0.0" or ":11434".
        address, slash, path = url.partition("/")
        has_port = ":" in address.rpartition("]")[2]
        host, _, port = address.rpartition(":") if has_port else (address, "", "")
        host = "127.0.0.1" if host in ("", "0.0.0.0", "[::]") else host
        url = f"http://{host}:{port or urlsplit(provider.urls[provider.protocol]).port}{slash}{path}"
    try:
        return validate_url(url.replace("://0.0.0.0", "://127.0.0.1"))
    except ValueError as error:
        raise InputError(f"The variable {provider.url_variable} {error}.") from None


def get_origin(url: str) -> str:
    """Return the scheme, host and port of `url`, which identify the recipient of a key."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.lower()}"


def is_loopback_url(url: str) -> bool:
    return is_loopback_host(urlsplit(url).hostname or "")


def is_official_url(provider: Provider, url: str) -> bool:
    parts = urlsplit(url)
    host = parts.hostname or ""
    is_in_domain = any(host.endswith(name) if name[0] == "." else host == name for name in provider.domains)
    return get_origin(url) in map(get_origin, provider.urls.values()) or (is_in_domain and parts.scheme == "https")
