import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import keyring
import keyring.backends.fail
import pytest

from branchbook.providers.backends.http.client import HttpBackend
from branchbook.providers.backends.local.runtime import LocalBackend
from branchbook.providers.connections.service import ConnectionService


class ModelListServer(ThreadingHTTPServer):
    """Responds from `routes`, by path and query: a body, a status, or a function of the request's body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), ModelListHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.routes, self.paths, self.headers = {}, [], []

    def serve_models(self, *ids, prefix="/v1"):
        self.routes[f"{prefix}/models"] = {"data": [{"id": model_id} for model_id in ids]}


class ModelListHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.paths.append(self.path)
        self.server.headers.append(str(self.headers))
        response = self.server.routes.get(self.path, 404)
        if callable(response):
            response = response(json.loads(self.rfile.read(int(self.headers["content-length"] or 0)) or "{}"))
        status, body = (response, {"error": {"message": "No."}}) if type(response) is int else (200, response)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ModelListServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def no_keyring(monkeypatch):
    monkeypatch.setattr(keyring.core, "_keyring_backend", keyring.backends.fail.Keyring())


@pytest.fixture(scope="session")
def client():
    return HttpBackend()


@pytest.fixture
def connect(tmp_path, server, client):
    """Create a service from config text, in which URL is the test's server. A request to any other fails."""
    unexpected_urls = []

    async def get_json(url, *args):
        if not url.startswith(f"{server.url}/"):
            unexpected_urls.append(url)
            raise AssertionError(url)
        return await client.get_json(url, *args)

    def create_service(text=None, *, installed=(), **environ):
        if text is not None:
            (tmp_path / "config.toml").write_text(text.replace("URL", server.url))
        http, local = HttpBackend(), LocalBackend(tmp_path)
        http.get_json, local.list_installed, local.check_installed = (
            get_json,
            lambda: list(installed),
            lambda model_id: None,
        )
        environ = {"OLLAMA_HOST": server.url, "LMSTUDIO_HOST": server.url} | environ
        return ConnectionService(tmp_path, http, local, environ)

    yield create_service
    assert not unexpected_urls


@pytest.fixture
def work(connect):
    """Create a service with the single connection `work`, to the test's server."""

    def create_service(provider="custom", extra_config="", url="URL/v1", **options):
        table = f'[connections.work]\nprovider = "{provider}"\nbase_url = "{url}"\n'
        return connect(f"discover = false\n{table}{extra_config}", **options)

    return create_service
