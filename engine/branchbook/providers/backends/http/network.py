"""The environment's proxy and certificate settings, which apply to providers and MCP servers alike."""

import os
import ssl
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import truststore

from branchbook.core.hosts import is_loopback_host
from branchbook.providers.protocols.errors import ProviderError

_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")


def get_proxy_url(url: str) -> str | None:
    """The proxy for `url`, or None to connect directly. A request to this computer never uses one."""
    target = urlsplit(url)
    host, proxies = target.hostname or "", getproxies()
    scheme = target.scheme if target.scheme in proxies else "all"
    is_local = is_loopback_host(host, include_aliases=True)
    # NO_PROXY may name a host with or without its port, and an IPv6 address with or without brackets.
    if scheme not in proxies or is_local or proxy_bypass(host) or proxy_bypass(target.netloc):
        return None
    proxy_url = proxies[scheme] if "://" in proxies[scheme] else f"http://{proxies[scheme]}"
    try:
        proxy = urlsplit(proxy_url)
        if proxy.scheme in _PROXY_SCHEMES and proxy.hostname and proxy.port != 0:
            return proxy_url
    except ValueError:
        pass
    # The value is not quoted, since it may hold a password.
    remedy = "Set it to http://HOST:PORT or socks5://HOST:PORT, or unset it."
    raise ProviderError("network", f"{scheme.upper()}_PROXY is not a valid proxy URL", remedy)


def create_ssl_context(url: str) -> ssl.SSLContext:
    """Trusts SSL_CERT_FILE or SSL_CERT_DIR if one is set, and otherwise the system's certificate store."""
    if urlsplit(url).scheme != "https":
        # A context without certificates is cheap to create, and rejects every server.
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    ca_file, ca_directory = os.environ.get("SSL_CERT_FILE") or None, os.environ.get("SSL_CERT_DIR") or None
    if not (ca_file or ca_directory):
        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        return ssl.create_default_context(cafile=ca_file, capath=ca_directory)
    except OSError as error:
        reason = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise ProviderError(
            "network", f"SSL_CERT_FILE={ca_file} cannot be loaded: {reason}", "Correct or unset it."
        ) from None
