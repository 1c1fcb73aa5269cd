"""Runs the Streamlit app under Uvicorn, with the live routes and the security middleware."""

import asyncio
import gc
import os
import socket
import threading
import tomllib
import webbrowser
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import streamlit as st
import uvicorn
from starlette.middleware import Middleware
from starlette.responses import FileResponse
from starlette.routing import Route, Router, WebSocketRoute
from starlette.types import Receive, Scope, Send
from streamlit.web.bootstrap import load_config_options

from branchbook import BranchbookError, InputError
from branchbook.core.hosts import is_loopback_host
from branchbook.core.system.home_directory import TOKEN_PATTERN, ensure_token, generate_token, resolve_home
from branchbook_app.server.app_state import get_workspace, import_app_module
from branchbook_app.server.runtime_tuning import tune_process
from branchbook_app.server.security_middleware import SecurityMiddleware

_SERVER_DIRECTORY = Path(__file__).parent
_DEFAULT_PORTS = range(8501, 8521)


def run_server(host: str, port: int | None, open_browser: bool) -> None:
    tune_process()
    configured_token = _read_token_variable()
    token = configured_token or ensure_token(resolve_home())
    listener = _open_listener(host, [port] if port else _DEFAULT_PORTS)
    port = listener.getsockname()[1]
    # Other users can read the browser's command line, so the link that it gets is valid only once.
    launch_token = generate_token() if open_browser else None
    url_host = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    url_prefix = f"http://{url_host}:{port}/?token="

    @asynccontextmanager
    async def lifespan(_: st.App) -> AsyncIterator[None]:
        print(f"Branchbook is at {url_prefix}{token}\nPress Ctrl-C to stop it.", flush=True)
        threading.Thread(target=_warm_up, daemon=True).start()
        if launch_token:
            threading.Thread(target=webbrowser.open, args=[url_prefix + launch_token], daemon=True).start()
        yield
        await asyncio.to_thread(get_workspace().close)

    routes = [
        Route("/live/{rest:path}", _LazyLiveRouter()),
        WebSocketRoute("/live/{rest:path}", _LazyLiveRouter()),
        # Replaces Streamlit's favicon, since passing `page_icon` would import NumPy.
        Route("/favicon.png", lambda _: FileResponse(_SERVER_DIRECTORY / "icon.svg")),
    ]
    security_middleware = Middleware(
        SecurityMiddleware, token, launch_token, allow_any_host=bool(configured_token) or not is_loopback_host(host)
    )
    app = st.App(
        _SERVER_DIRECTORY / "streamlit_entrypoint.py",
        routes=routes,
        middleware=[security_middleware],
        lifespan=lifespan,
    )
    load_config_options(
        {**dict(_flatten_config(_read_streamlit_config())), "server.address": host, "server.port": port}
    )
    # `App.run` would use the same options, but it accepts no socket.
    config = uvicorn.Config(
        app,
        ssl_certfile=st.get_option("server.sslCertFile"),
        ssl_keyfile=st.get_option("server.sslKeyFile"),
        ws_max_size=st.get_option("server.maxMessageSize") * 1_000_000,
        ws_per_message_deflate=st.get_option("server.enableWebsocketCompression"),
        ws_ping_interval=(ping_seconds := st.get_option("server.websocketPingInterval") or 30),
        ws_ping_timeout=ping_seconds,
        access_log=False,
        use_colors=False,
    )
    with listener, suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


class _LazyLiveRouter:
    """Imports the live routes on first use, so that the server responds before the engine has loaded."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        module = await asyncio.to_thread(import_app_module, "live.routes")
        await Router(module.ROUTES)(scope, receive, send)


def _warm_up() -> None:
    """Import modules and fill caches while the browser is still loading the page."""
    with suppress(BranchbookError):
        get_workspace().notebooks.search(limit=1)
        import_app_module("pages.notebook.page")
        import_app_module("live.routes")
        get_workspace().connections.models()
        import_app_module("live.dialogs.registry")
    gc.freeze()


def _read_token_variable() -> str | None:
    token = os.environ.get("BRANCHBOOK_TOKEN")
    if token and not TOKEN_PATTERN.fullmatch(token):
        raise InputError("BRANCHBOOK_TOKEN needs at least 16 letters, digits, - or _. Unset it to generate one.")
    return token


def _open_listener(host: str, ports: range | list[int]) -> socket.socket:
    """Listen on `host`, on the first of `ports` that is free."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    is_dual_stack = family == socket.AF_INET6 and socket.has_dualstack_ipv6()
    for port in ports:
        try:
            listener = socket.create_server((host, port), family=family, dualstack_ipv6=is_dual_stack)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        else:
            # Connections inherit this. Nagle's algorithm would delay a second small write by 40 ms.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return listener
    raise InputError(f"Cannot listen on {host}, port {ports[-1]}: {cause}. Choose another with --host or --port.")


def _read_streamlit_config() -> dict[str, Any]:
    # A wheel contains a copy of the checkout's file.
    checkout_path = _SERVER_DIRECTORY.parents[2] / ".streamlit" / "config.toml"
    is_checkout = (_SERVER_DIRECTORY.parents[2] / "engine" / "branchbook").is_dir()
    return tomllib.loads((checkout_path if is_checkout else _SERVER_DIRECTORY / "streamlit.toml").read_text("utf-8"))


def _flatten_config(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten_config(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
