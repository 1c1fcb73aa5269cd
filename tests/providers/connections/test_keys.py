import keyring
import pytest
from keyring.backend import KeyringBackend

from branchbook.core.errors import InputError
from branchbook.providers.connections.editor import ConnectionEditor

GATEWAY_URL = "https://gateway.invalid/v1"
NO_DISCOVERY = "discover = false\n"


class MemoryKeyring(KeyringBackend):
    priority = 0

    def __init__(self):
        self.keys = {}

    def get_password(self, service, username):
        return self.keys.get(username)

    def set_password(self, service, username, password):
        self.keys[username] = password

    def delete_password(self, service, username):
        del self.keys[username]


def get_key(connections, name="work"):
    return connections.get_credentials(connections.get_model(f"{name}/gpt-6.2-sol")).key


@pytest.mark.parametrize("url", ["https://api.openai.com/v1", "URL/v1"])
def test_the_default_key_is_sent_to_the_provider_or_loopback(work, url):
    assert get_key(work("openai", NO_DISCOVERY, url, OPENAI_API_KEY="usual\n")) == "usual"


@pytest.mark.parametrize("url", [GATEWAY_URL, "http://api.openai.com/v1", "https://api.openai.com.a.invalid"])
def test_the_default_key_is_sent_to_other_hosts_only_if_configured(work, url):
    connections = work("openai", NO_DISCOVERY, url, OPENAI_API_KEY="usual")
    assert not connections.has_key(connections.get_resolved("work").connection)
    with pytest.raises(InputError, match="api_key_env"):
        get_key(connections)
    explicit = work("openai", NO_DISCOVERY + 'api_key_env = "OPENAI_API_KEY"', url, OPENAI_API_KEY="usual")
    assert get_key(explicit) == "usual"


def test_a_named_variable_has_no_fallback(work):
    connections = work("openai", 'api_key_env = "WORK_KEY"', OPENAI_API_KEY="usual")
    with pytest.raises(InputError, match="Set WORK_KEY"):
        get_key(connections)
    assert "Set WORK_KEY" in connections.get_errors()["work"]


def test_a_custom_server_is_sent_no_default_key(work):
    assert get_key(work(OPENAI_API_KEY="usual")) is None


def test_the_url_variable_applies_only_to_the_default_key(connect):
    text = NO_DISCOVERY + '[connections.openai]\n[connections.work]\nprovider = "openai"\napi_key_env = "WORK_KEY"'
    connections = connect(text, OPENAI_API_KEY="usual", OPENAI_BASE_URL=GATEWAY_URL)
    assert connections.get_resolved("openai").connection.base_url == GATEWAY_URL
    assert connections.get_resolved("work").connection.base_url == "https://api.openai.com/v1"


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":9", "http://127.0.0.1:9"),
        ("box", "http://box:11434"),
        ("[::1]:9", "http://[::1]:9"),
        ("https://box/ollama/", "https://box/ollama"),
    ],
)
def test_ollama_host_is_normalized(connect, host, url):
    assert connect(OLLAMA_HOST=host).get_resolved("ollama").connection.base_url == url


@pytest.mark.parametrize(
    ("provider", "pasted_url", "root"),
    [
        ("groq", "https://a.invalid", "https://a.invalid/openai/v1"),
        ("azure", "https://a.invalid/", "https://a.invalid/openai/v1"),
        ("anthropic", "https://a.invalid/v1/messages", "https://a.invalid"),
        ("google", "https://a.invalid/v1beta", "https://a.invalid"),
        ("custom", "https://a.invalid/v1/chat/completions", "https://a.invalid/v1"),
    ],
)
def test_pasted_urls_are_normalized(work, provider, pasted_url, root):
    assert work(provider, url=pasted_url).get_resolved("work").connection.base_url == root


def test_without_a_keyring_a_pasted_key_is_in_an_owner_only_file(work, server, tmp_path):
    server.serve_models("oak")
    connections = work("openai")
    ConnectionEditor(connections).save("work", {}, ' "pasted-key"\n')
    connections.models()
    assert "Bearer pasted-key" in server.headers[0]
    files_with_key = [path for path in tmp_path.rglob("*") if path.is_file() and b"pasted-key" in path.read_bytes()]
    assert [(path.name, path.stat().st_mode & 0o777) for path in files_with_key] == [("keys.json", 0o600)]


def test_with_a_keyring_no_file_holds_it(work, tmp_path, monkeypatch):
    monkeypatch.setattr(keyring.core, "_keyring_backend", memory_keyring := MemoryKeyring())
    connections = work("openai")
    ConnectionEditor(connections).save("work", {}, "pasted-key")
    assert get_key(connections) == "pasted-key"
    assert "pasted-key" not in (tmp_path / "keys.json").read_text()
    ConnectionEditor(connections).remove("work")
    assert not memory_keyring.keys


def test_a_pasted_key_stays_with_its_connection_and_host(work):
    connections = work(extra_config=NO_DISCOVERY)
    original_model, editor = connections.get_model("work/oak"), ConnectionEditor(connections)
    editor.save("work", {}, "pasted-key")
    editor.add("twin", {"provider": "custom", "base_url": original_model.connection.base_url, "discover": False})
    assert get_key(connections, "twin") is None
    editor.save("work", {"base_url": GATEWAY_URL})
    assert get_key(connections) is None
    editor.save("work", {}, "second-key")
    with pytest.raises(InputError, match="has just changed"):
        connections.get_credentials(original_model)


@pytest.mark.parametrize("key", ["Qx7 Qx7", "Qx7\nHost: a", "Qx7…"])
def test_an_invalid_key_is_rejected_without_being_quoted(work, key):
    with pytest.raises(InputError, match="OPENAI_API_KEY has spaces") as error_info:
        get_key(work("openai", OPENAI_API_KEY=key))
    assert "Qx7" not in str(error_info.value)
