"""A mock provider on loopback that implements all five protocols.

with MockProvider() as provider:
    provider.set_responses("oak", MockResponse(status=429), MockResponse("Hello there", interval=0.01))
    ...  # call provider.get_base_url("anthropic")
    assert provider.requests[0].body["model"] == "oak"
"""

import re
import select
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import orjson

from tests.support.mock_protocols import RESPONSE_ENCODERS, Token, create_signature
from tests.support.mock_responses import MockResponse, ReceivedRequest

__all__ = ["PROTOCOLS", "MockProvider", "MockResponse", "ReceivedRequest", "create_signature"]

PROTOCOLS = tuple(RESPONSE_ENCODERS)
# The metadata of every listed model.
WINDOW, MAX_OUTPUT = 32_768, 4_096

_ROUTES = {
    "/v1/chat/completions": "openai-chat",
    "/v1/responses": "openai-responses",
    "/v1/messages": "anthropic",
    "/api/chat": "ollama",
}
_GEMINI_ROUTE = re.compile(r"/v1(?:beta)?/models/(.+):(streamG|g)enerateContent")
_POLL_SECONDS = 0.005


class MockProvider:
    def __init__(self, models=()):
        # Listed as well as the scripted ones.
        self.models = list(models)
        # Requests for a reply, and requests for model lists and metadata.
        self.requests = []
        self.lookups = []
        # Called with each `ReceivedRequest`. To reject, it returns the message of a 400, or a `MockResponse`.
        self.validator = None
        self.closed = False
        self._scripts = {}
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed = True
        self._server.shutdown()
        self._server.server_close()

    def get_base_url(self, protocol, host_name=None):
        """The root that the protocol's official SDK takes. `host_name` names a host in its path, for `validator`."""
        return self.url + (f"/as/{host_name}" if host_name else "") + ("/v1" if protocol.startswith("openai") else "")

    def set_responses(self, model, *responses):
        """Queue the responses of `model`; the last repeats. Each is a `MockResponse`, or a function of the request."""
        with self._lock:
            self._scripts[model] = list(responses)

    def get_response(self, request):
        with self._lock:
            self.requests.append(request)
        if rejection := self.validator and self.validator(request):
            return rejection if isinstance(rejection, MockResponse) else MockResponse(status=400, error=rejection)
        with self._lock:
            queue = self._scripts.get(request.model) or [MockResponse(f"Hello from {request.model}")]
            response = queue.pop(0) if len(queue) > 1 else queue[0]
        request.response = response(request) if callable(response) else response
        return request.response

    def get_metadata(self, request):
        self.lookups.append(request)
        ids = list(dict.fromkeys([*self.models, *self._scripts]))
        path = _get_route(request.path)
        match path.replace("/v1/", "/v1beta/") if "x-goog-api-key" in request.headers else path:
            case "/v1/models" if "anthropic-version" in request.headers:
                metadata = {"type": "model", "created_at": "2026-01-01T00:00:00Z", "lifecycle": "active"}
                metadata |= {"max_input_tokens": WINDOW, "max_tokens": MAX_OUTPUT}
                return {"data": [{"id": id, "display_name": id, **metadata} for id in ids], "has_more": False}
            case "/v1/models":
                metadata = {"object": "model", "created": 1, "owned_by": "tests"}
                return {"object": "list", "data": [{"id": id, **metadata} for id in ids]}
            case "/v1beta/models":
                metadata = {"inputTokenLimit": WINDOW, "outputTokenLimit": MAX_OUTPUT}
                metadata["supportedGenerationMethods"] = ["generateContent", "countTokens"]
                return {"models": [{"name": f"models/{id}", "displayName": id, **metadata} for id in ids]}
            case "/api/tags":
                return {"models": [{"name": id, "model": id, "details": {"family": "llama"}} for id in ids]}
            case "/api/show" if request.model in ids:
                info = {"general.architecture": "llama", "llama.context_length": WINDOW}
                return {"capabilities": ["completion", "tools"], "model_info": info}
            case "/api/ps":
                return {"models": []}
        return None


def _get_route(path):
    return re.sub(r"^/as/[^/]+", "", urlsplit(path).path)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        try:
            super().handle()
        except OSError:
            self.close_connection = True

    def do_POST(self):
        provider = self.server.provider
        if provider.closed:
            raise ConnectionAbortedError
        body = orjson.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or b"{}")
        path = _get_route(self.path)
        gemini = _GEMINI_ROUTE.fullmatch(path)
        protocol = "gemini" if gemini else _ROUTES.get(path)
        model = unquote(gemini[1]) if gemini else body.get("model", "")
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = ReceivedRequest(protocol, model, self.path, headers, body)
        if protocol is None:
            metadata = provider.get_metadata(request)
            self.send_json(200 if metadata else 404, metadata or {"error": "not found"}, {})
            return
        is_streaming = "stream" in gemini[2] if gemini else body.get("stream", protocol == "ollama")
        try:
            self.send_reply(request, provider.get_response(request), is_streaming)
        except OSError:
            request.disconnected = not provider.closed
            raise

    do_GET = do_POST

    def send_reply(self, request, response, is_streaming):
        encoder = RESPONSE_ENCODERS[request.protocol](request, response)
        if response.raw is None and (response.status != 200 or response.is_buffered or not is_streaming):
            self.wait_until(time.monotonic() + response.delay, response.resume_event)
            body = encoder.build_document() if response.status == 200 else encoder.build_error_body(response.status)
            self.send_json(response.status, body, response.headers)
            return
        chunked = {"content-type": encoder.content_type, "transfer-encoding": "chunked"}
        self.send_headers(response.status, chunked, response.headers)
        self.send_stream(
            request, response, encoder.iter_content() if response.raw is None else map(Token, response.raw)
        )
        if response.ending == "hang":
            self.wait_until(float("inf"))
        elif response.ending == "error":
            self.write(encoder.encode_error_frame())
        elif response.ending == "complete" and response.raw is None:
            self.write(b"".join(encoder.iter_ending()))
        self.wfile.write(b"0\r\n\r\n")

    def send_stream(self, request, response, frames):
        sent, due = 0, time.monotonic() + response.delay
        for frame in frames:
            if isinstance(frame, Token):
                if response.resume_event and sent == response.pause_after:
                    self.wait_until(due, response.resume_event)
                    due = time.monotonic()
                self.wait_until(due)
                sent, due = sent + 1, due + response.interval
                request.last_token_at = time.time()
                request.first_token_at = request.first_token_at or request.last_token_at
            self.write(frame)
        if response.resume_event and sent <= response.pause_after:
            self.wait_until(0, response.resume_event)

    def wait_until(self, deadline, resume_event=None):
        """Sleep until `deadline` has passed and `resume_event` is set. Raises at once if the client disconnects."""
        while (remaining := deadline - time.monotonic()) > 0 or (resume_event and not resume_event.is_set()):
            pause = min(remaining, 0.1) if remaining > 0 else _POLL_SECONDS
            readable = select.select([self.connection], [], [], pause)[0]
            if self.server.provider.closed or (readable and not self.connection.recv(1, socket.MSG_PEEK)):
                raise ConnectionAbortedError

    def send_headers(self, status, default_headers, extra_headers):
        self.send_response(status)
        for name, value in (default_headers | {name.lower(): value for name, value in extra_headers.items()}).items():
            self.send_header(name, value)
        self.end_headers()

    def write(self, data):
        if data:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def send_json(self, status, body, headers):
        data = orjson.dumps(body)
        self.send_headers(status, {"content-type": "application/json", "content-length": len(data)}, headers)
        self.wfile.write(data)
