"""Connection pools, one per origin, created on first use."""

import asyncio
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx

from branchbook.providers.backends.http.network import create_ssl_context, get_proxy_url

CONNECT_TIMEOUT_SECONDS = 10


class ConnectionPools:
    def __init__(self) -> None:
        self._pools: dict[str, httpx.AsyncClient] = {}
        self._creation_lock = asyncio.Lock()

    async def get_pool(self, url: httpx.URL) -> httpx.AsyncClient:
        """Return the pool for the origin of `url`. Raises ProviderError for an invalid proxy or certificate setting."""
        origin = f"{url.scheme}://{url.netloc.decode()}"
        if origin not in self._pools:
            async with self._creation_lock:
                if origin not in self._pools:
                    # Loading certificates on the event loop would distort the timing of other lanes.
                    self._pools[origin] = await asyncio.to_thread(_create_pool, origin)
        return self._pools[origin]

    async def aclose(self) -> None:
        while self._pools:
            await self._pools.popitem()[1].aclose()


def _create_pool(origin: str) -> httpx.AsyncClient:
    return httpx.AsyncClient(
        verify=create_ssl_context(origin),
        proxy=get_proxy_url(origin),
        # httpx fails on common NO_PROXY entries, such as [::1].
        trust_env=False,
        # No lane waits for another's connection. The caller's deadline covers reading and writing.
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=30),
        timeout=httpx.Timeout(None, connect=CONNECT_TIMEOUT_SECONDS),
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())),
        # Compression makes servers and proxies buffer tokens.
        headers={"user-agent": "branchbook", "accept-encoding": "identity"},
    )
