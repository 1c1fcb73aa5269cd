import json
import threading
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

import pytest

from branchbook.providers.backends.local.hub import STARTER_MODELS
from branchbook.providers.backends.local.runtime import LocalBackend
from tests.support.prerequisites import require_prerequisite

COMMIT = "a" * 40
FILES = {
    "config.json": b'{"max_position_embeddings": 512}',
    "tokenizer.json": b"{}",
    "model.safetensors": bytes(24_000_000),
}
EXCLUDED_FILES = {"modeling.py": b"raise SystemExit", "pytorch_model.bin": b"pickle", "onnx/config.json": b"{}"}
REPOS = {"acme/Tiny": FILES | EXCLUDED_FILES, "other/tiny": FILES, "acme/gguf": {"config.json": b"{}", "m.gguf": b"1"}}
REPOS |= {starter.repo: FILES for starter in STARTER_MODELS}


class HubHandler(BaseHTTPRequestHandler):
    """A minimal Hugging Face hub. A weights download blocks halfway until the event `flowing` is set."""

    def do_GET(self):
        self.server.seen.append((self.path, self.headers["User-Agent"]))
        segments = self.path.partition("?")[0].removeprefix("/api/models").split("/")[1:]
        repo = "/".join(segments[:2])
        if repo not in REPOS:
            return self.send_body(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        files = REPOS[repo]
        if segments[2:3] == ["resolve"]:
            body = files["/".join(segments[4:])]
            return self.send_body(200, body, {"ETag": sha1(body).hexdigest(), "X-Repo-Commit": COMMIT})
        if segments[2:3] == ["tree"]:
            tree = [
                {"type": "file", "path": name, "size": len(body), "oid": sha1(body).hexdigest()}
                for name, body in files.items()
            ]
            return self.send_body(200, json.dumps(tree).encode())
        info = {"id": repo, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
        return self.send_body(200, json.dumps(info).encode())

    def do_HEAD(self):
        self.do_GET()

    def send_body(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2])
            if body is FILES["model.safetensors"]:
                self.server.flowing.wait()
            self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *_):
        pass


@pytest.fixture
def extra():
    require_prerequisite(find_spec("mistralrs"), "the extra `local`", "Run the tests with `python3 run.py test`.")


@pytest.fixture
def hub(extra, monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.seen, server.flowing = [], threading.Event()
        server.size = sum(map(len, FILES.values()))
        server.flowing.set()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        for name in ("HF_TOKEN", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        yield server
        server.flowing.set()
        server.shutdown()


@pytest.fixture
def runtime(tmp_path):
    runtime = LocalBackend(tmp_path / "home")
    yield runtime
    runtime.close()


@pytest.fixture
def fake_model_directory(tmp_path):
    """A directory that passes validation, but cannot be loaded."""
    fake_model_directory = tmp_path / "My Model"
    fake_model_directory.mkdir()
    for name, body in FILES.items():
        (fake_model_directory / name).write_bytes(body[:100])
    return fake_model_directory
