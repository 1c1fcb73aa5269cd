from types import SimpleNamespace

import pytest

from branchbook.core.errors import InputError
from branchbook.providers.connections.editor import ConnectionEditor


def test_a_rejected_key_is_not_saved(connect, server):
    server.routes["/openai/models"] = 401
    connections = connect("discover = false", OPENAI_BASE_URL=f"{server.url}/openai")
    with pytest.raises(InputError, match=r"OpenAI rejected the key: No\. Copy"):
        ConnectionEditor(connections).connect("openai", "wrong")
    assert not connections.list_connections()
    server.serve_models("oak", prefix="/openai")
    assert ConnectionEditor(connections).connect("openai", "right") == "openai"
    assert [model.ref for model in connections.models()] == ["openai/oak"]
    assert len(server.paths) == 2


def test_a_provider_without_a_list_still_connects(connect, server):
    connections = connect("discover = false", OPENAI_BASE_URL=f"{server.url}/openai")
    ConnectionEditor(connections).connect("openai", "right")
    assert connections.get_credentials(connections.get_model("gpt-6.2-sol")).key == "right"


def test_a_providers_key_is_not_sent_to_a_server_with_the_same_name(connect, server):
    text = 'discover = false\n[connections.openai]\nbase_url = "URL/other"'
    connections = connect(text, OPENAI_BASE_URL=f"{server.url}/openai")
    assert ConnectionEditor(connections).connect("openai", "right") == "openai-api"
    assert server.paths == ["/openai/models"]


def test_a_public_list_does_not_validate_a_key(work, server):
    server.serve_models("oak")
    server.routes["/v1/key"] = 401
    with pytest.raises(InputError, match="key"):
        ConnectionEditor(work("openrouter", OPENROUTER_API_KEY="wrong")).test_connection("work")


def test_a_successful_test_clears_a_cached_error(work, server):
    connections = work()
    assert not connections.models()
    server.serve_models("oak")
    assert list(ConnectionEditor(connections).test_connection("work")) == ["oak"]
    assert (len(connections.models()), connections.get_errors()) == (1, {})


@pytest.mark.parametrize(
    ("name", "fields", "key"),
    [
        ("work", {"provider": "groq"}, ""),
        ("a/b", {"provider": "groq"}, ""),
        ("", {"provider": "groq"}, ""),
        ("new", {"provider": "custom"}, "key"),
        ("new", {"provider": "azure"}, "key"),
        ("new", {"provider": "groq"}, "two words"),
    ],
)
def test_a_bad_connection_changes_nothing(work, name, fields, key):
    connections = work()
    original_config = connections.config
    with pytest.raises(InputError):
        ConnectionEditor(connections).add(name, fields, key)
    assert connections.config is original_config


def test_a_discovered_connection_stays_removed_until_it_is_added(connect, server):
    server.routes["/api/tags"] = {"models": [{"name": "oak"}]}
    connections = connect()
    ConnectionEditor(connections).remove("ollama")
    assert not connections.list_connections()
    with pytest.raises(InputError, match="is disabled"):
        connections.get_model("ollama/oak")
    ConnectionEditor(connections).add("ollama", {"provider": "ollama"})
    assert [model.ref for model in connections.models()] == ["ollama/oak"]


def test_model_settings_are_saved_and_dropped(connect, server):
    server.serve_models("gpt-6.2-sol", prefix="/openai")
    connections = connect(OPENAI_API_KEY="k", OPENAI_BASE_URL=f"{server.url}/openai")
    editor = ConnectionEditor(connections)
    fields = {"context_window": 999, "images": False, "tools": None, "prices": {"input": 4.0, "output": 0.1}}
    editor.save_model("openai", "gpt-6.2-sol", fields)
    assert connections.config_file.path.read_text().split("\n\n")[-1].splitlines() == [
        '[connections.openai.models."gpt-6.2-sol"]',
        "context_window = 999",
        "images = false",
        "prices = {input = 4, output = 0.1}",
    ]
    assert connections.models()[0].context_window == 999
    editor.save_model("openai", "gpt-6.2-sol", {"prices": {"input": None}})
    assert (connections.models()[0].rates, connections.models()[0].images) == (None, False)
    editor.save_model("openai", "gpt-6.2-sol", None)
    editor.save_model("openai", "oak", {"images": None})
    assert [(model.id, model.images) for model in connections.models()] == [("oak", False), ("gpt-6.2-sol", True)]


def test_removing_its_settings_keeps_a_model_that_only_the_file_lists(work):
    connections = work(extra_config="discover = false\nmodels.oak = { context_window = 999, prices = { input = 1 } }")
    ConnectionEditor(connections).save_model("work", "oak", None)
    assert [(model.id, model.context_window, model.rates) for model in connections.models()] == [("oak", 128_000, None)]


@pytest.mark.parametrize("name", ["local", "Local", "builtin"])
def test_the_built_in_models_name_is_reserved(work, server, name):
    with pytest.raises(InputError, match="reserved for the built-in models"):
        ConnectionEditor(work()).add(name, {"provider": "custom", "base_url": server.url})


def test_a_server_named_local_never_gets_a_built_in_models_prompts(connect, server):
    server.serve_models("oak", "tiny")
    text = 'discover = false\n[connections.local]\nprovider = "custom"\nbase_url = "URL/v1"'
    connections = connect(text, installed=[SimpleNamespace(id="tiny", name="Tiny", context_window=512)])
    assert connections.get_model("local/oak").connection.provider == "custom"
    assert connections.get_model("local/tiny").ref == connections.get_recorded_model("local/tiny").ref == "builtin/tiny"
    ConnectionEditor(connections).remove("local")
    assert [model.ref for model in connections.models()] == ["local/tiny"]
    assert connections.get_recorded_model("builtin/tiny").ref == "local/tiny"
