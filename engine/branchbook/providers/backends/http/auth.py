"""Authentication. httpx applies an `Auth` to each request after serializing it, so one may also sign the body."""

from collections.abc import Generator

import httpx

from branchbook.core.model import Connection
from branchbook.providers.catalog.providers import get_providers
from branchbook.providers.protocols.errors import ProviderError
from branchbook.providers.protocols.registry import get_protocol_spec


class ApiKeyAuth(httpx.Auth):
    """Sends `key`, if there is one, in the headers that the protocol or provider of `connection` declares."""

    def __init__(self, connection: Connection, key: str | None) -> None:
        self.key = key and key.strip()
        self._templates = (
            get_protocol_spec(connection.protocol).key_headers or get_providers()[connection.provider].key_headers
        )

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response]:
        if self.key:
            # Checked here because the HTTP library's own error would quote the key.
            if not (self.key.isascii() and self.key.isprintable()):
                raise ProviderError("auth", "The key contains a line break or another invalid character")
            request.headers.update({name: template.format(key=self.key) for name, template in self._templates.items()})
        yield request
