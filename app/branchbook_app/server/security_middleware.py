"""Host, origin and token checks and security headers for every route and socket, including Streamlit's."""

import hmac
import secrets
from hashlib import sha256
from urllib.parse import quote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from branchbook.core.hosts import is_loopback_host
from branchbook_app.server.socket_owner import get_client_uid

# The one inline script in Streamlit's own page.
_STREAMLIT_SCRIPT_HASH = "'sha256-THxz9J9+wf7rhwR2YkXJoSZ13UCmYyC+3lNDv2+8ugA='"
_CSP_HEADER = "Content-Security-Policy"
_SECURITY_HEADERS = {
    _CSP_HEADER: (
        f"default-src 'self'; script-src 'self' blob: 'wasm-unsafe-eval' {_STREAMLIT_SCRIPT_HASH}; "
        "style-src 'self' 'unsafe-inline'; "
        "img-src 'self' data: blob:; media-src 'self' data: blob:; font-src 'self' data:; "
        "connect-src 'self' data: blob:; worker-src 'self' blob:; object-src 'none'; base-uri 'self'; "
        "form-action 'self'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}
_COOKIE_MAX_AGE_SECONDS = 30 * 86_400
_SIGN_IN_MESSAGE = (
    "Branchbook needs its access token. Open the link that `branchbook serve` printed, "
    "or add ?token=TOKEN to this address. The token is in the file `token` in Branchbook's home directory."
)


def get_cookie_name(token: str) -> str:
    """Browsers share cookies among a host's ports, so servers with different tokens need different names."""
    return f"branchbook-{sha256(token.encode()).hexdigest()[:8]}"


def sign_cookie(token: str, uid: int | None) -> str:
    """Return a cookie's value that is valid only on connections of the local user `uid`, or on any if that is None.

    A browser sends the cookie to every port of the host, so another user's server may receive it.
    """
    return hmac.new(token.encode(), f"uid {uid}".encode(), sha256).hexdigest()


class SecurityMiddleware:
    """Rejects every request that lacks `token`. `launch_token` signs one browser in, and is then invalid."""

    def __init__(self, app: ASGIApp, token: str, launch_token: str | None, allow_any_host: bool) -> None:
        self._app = app
        self._token, self._launch_token = token, launch_token
        self._cookie_name = get_cookie_name(token)
        self._allow_any_host = allow_any_host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                # The preview of a shared file has that file's policy, and may be framed by the app.
                route_policy = headers.get(_CSP_HEADER) if scope["path"].startswith("/live/offer/") else None
                headers.update(_SECURITY_HEADERS | ({_CSP_HEADER: route_policy} if route_policy else {}))
            await send(message)

        response = self._intercept_request(HTTPConnection(scope))
        if response and scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            await (response or self._app)(scope, receive, send_with_headers)

    def _intercept_request(self, request: HTTPConnection) -> Response | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        try:
            hostname = urlsplit(f"//{host}").hostname
        except ValueError:
            hostname = None
        if not hostname or "@" in host or not (self._allow_any_host or is_loopback_host(hostname)):
            return PlainTextResponse("Branchbook answers only to localhost. Open it at that address.", 400)
        # Browsers always send Origin for a WebSocket. Another port of localhost is another site.
        is_same_origin = origin in (f"http://{host}", f"https://{host}")
        if not is_same_origin and (origin is not None or request.scope["type"] == "websocket"):
            return PlainTextResponse("Requests from other sites are refused.", 403)
        return self._authenticate(request)

    def _authenticate(self, request: HTTPConnection) -> Response | None:
        query_token = request.query_params.get("token", "")
        if _is_equal(query_token, self._launch_token):
            self._launch_token = None
            return self._sign_in(request)
        if _is_equal(query_token, self._token):
            return self._sign_in(request)
        bearer_token = request.headers.get("authorization", "").removeprefix("Bearer ")
        cookie = request.cookies.get(self._cookie_name, "")
        is_signed_in = any(_is_equal(cookie, sign_cookie(self._token, uid)) for uid in (None, _get_uid(request)))
        if is_signed_in or _is_equal(bearer_token, self._token):
            return None
        return PlainTextResponse(_SIGN_IN_MESSAGE, 401)

    def _sign_in(self, request: HTTPConnection) -> Response:
        """Exchange the token in the URL for a cookie."""
        # A location that starts with two slashes would name another host.
        path = "/" + quote(request.scope["path"].lstrip("/"))
        query = request.url.remove_query_params("token").query
        response = RedirectResponse(f"{path}?{query}" if query else path, 303)
        cookie = sign_cookie(self._token, _get_uid(request))
        response.set_cookie(self._cookie_name, cookie, _COOKIE_MAX_AGE_SECONDS, httponly=True, samesite="lax")
        return response


def _get_uid(request: HTTPConnection) -> int | None:
    # Uvicorn takes the client's address from this header, which any local client can set.
    if not request.client or "x-forwarded-for" in request.headers:
        return None
    return get_client_uid(request.client, request.scope["server"])


def _is_equal(actual: str, expected: str | None) -> bool:
    return expected is not None and secrets.compare_digest(actual.encode(), expected.encode())
