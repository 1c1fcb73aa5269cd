"""Open WebUI on loopback: offline, without sign-in, and with one call for each lane."""

import socket
import subprocess
from contextlib import contextmanager, suppress

import httpx

from tests.bench.peers.environments import build_variables, get_program_path
from tests.support.workspace_fixtures import wait_until

_OFF = (
    "WEBUI_AUTH",
    "ANONYMIZED_TELEMETRY",
    "ENABLE_VERSION_UPDATE_CHECK",
    "ENABLE_COMMUNITY_SHARING",
    "ENABLE_OLLAMA_API",
    "ENABLE_TITLE_GENERATION",
    "ENABLE_TAGS_GENERATION",
    "ENABLE_FOLLOW_UP_GENERATION",
    "ENABLE_MEMORIES",
    # Settings are read from these variables at each start.
    "ENABLE_PERSISTENT_CONFIG",
    # These three slow streaming.
    "ENABLE_REALTIME_CHAT_SAVE",
    "ENABLE_COMPRESSION_MIDDLEWARE",
    "UVICORN_WS_PER_MESSAGE_DEFLATE",
)
_ON = ("OFFLINE_MODE", "ENABLE_BASE_MODELS_CACHE", "ENABLE_CHAT_RESPONSE_STREAM_INPLACE_APPEND")


@contextmanager
def start_open_webui(directory, provider, chunk_size=1):
    """Yield the process and its URL once it responds. `chunk_size` is how many deltas it sends to the page at once."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, models = f"http://127.0.0.1:{port}", provider.get_base_url("openai-chat")
    env = build_variables(
        **dict.fromkeys(_OFF, "false"),
        **dict.fromkeys(_ON, "true"),
        DATA_DIR=str(directory),
        CHAT_RESPONSE_STREAM_DELTA_CHUNK_SIZE=str(chunk_size),
        DEFAULT_INTERFACE_SETTINGS='{"chatFadeStreamingText": false}',
        OPENAI_API_BASE_URL=models,
        OPENAI_API_KEY="key",
        # Without an address, it probes Ollama's usual ports even when Ollama is switched off.
        OLLAMA_BASE_URL=provider.url,
        # So that it loads no embedding model, which saves it time and memory.
        RAG_EMBEDDING_ENGINE="openai",
        RAG_OPENAI_API_BASE_URL=models,
    )
    command = [get_program_path("open-webui", "open-webui"), "serve", "--host", "127.0.0.1", "--port", str(port)]
    log = directory / "server.log"
    with log.open("wb") as file, httpx.Client(trust_env=False) as client:
        process = subprocess.Popen(command, env=env, cwd=directory, stdout=file, stderr=subprocess.STDOUT)

        def is_responding():
            assert process.poll() is None, log.read_text()
            with suppress(httpx.TransportError):
                return client.get(url).is_success

        try:
            wait_until(is_responding, 300)
            yield process, url
        finally:
            process.kill()
            process.wait()
