import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from branchbook.core.errors import InputError
from branchbook.providers.backends.local.runtime import LocalBackend
from branchbook.providers.connections import model_list_cache
from branchbook.providers.connections.editor import ConnectionEditor
from branchbook.providers.connections.service import ConnectionService
from tests.support.mock_provider import PROTOCOLS, MockProvider

TWO_CONNECTIONS = """discover = false
[connections.work]
provider = "custom"
base_url = "URL/work"
[connections.home]
provider = "custom"
base_url = "URL/home"
"""


def list_refs(connections, **options):
    return [model.ref for model in connections.models(**options)]


def test_an_empty_environment_has_no_connections_or_errors(connect):
    connections = connect()
    assert (connections.list_connections(), connections.models(), connections.get_errors()) == ([], [], {})


def test_keys_and_running_servers_are_found(connect, server):
    server.serve_models("gpt-6.2-sol", prefix="/openai")
    server.routes["/api/tags"] = {"models": [{"name": "oak:3b"}]}
    connections = connect(OPENAI_API_KEY="k", OPENAI_BASE_URL=f"{server.url}/openai", GROQ_API_KEY=" ")
    assert list_refs(connections) == ["openai/gpt-6.2-sol", "ollama/oak:3b"]
    assert [connection.protocol for connection in connections.list_connections()] == ["openai-responses", "ollama"]


def test_discovery_off_asks_no_server_but_keeps_built_in_models(connect, server):
    small = SimpleNamespace(id="small", name="Small", context_window=2048)
    connections = connect("discover = false", OPENAI_API_KEY="k", installed=[small])
    [model] = connections.models()
    assert (model.ref, model.context_window, model.connection.billing) == ("local/small", 2048, "local")
    assert isinstance(connections.get_backend(connections.get_model("small")), LocalBackend)
    assert not server.paths


def test_a_connection_named_local_is_listed_beside_the_built_in_models(connect):
    small = SimpleNamespace(id="small", name="Small", context_window=2048)
    text = 'discover = false\n[connections.local]\nprovider = "openai"\ndiscover = false\nmodels.oak = {}'
    assert list_refs(connect(text, installed=[small])) == ["local/oak", "builtin/small"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_protocol_lists_its_models(tmp_path, client, protocol):
    with MockProvider(["oak"]) as provider:
        (tmp_path / "config.toml").write_text("discover = false")
        connections = ConnectionService(tmp_path, client, LocalBackend(tmp_path), {})
        fields = {"provider": "custom", "protocol": protocol, "base_url": provider.get_base_url(protocol)}
        ConnectionEditor(connections).add("work", fields)
        assert list_refs(connections, wait=30) == ["work/oak"]


def test_configured_models_come_first_and_results_are_cached(work, server):
    server.serve_models("elm", "oak", "text-embedding-3-small", "whisper-1")
    connections = work(extra_config="models.yew = {}\nmodels.oak.images = true")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(list_refs, [connections] * 4)) == [["work/yew", "work/oak", "work/elm"]] * 4
    assert connections.models()[2] is connections.models()[2]
    assert len(server.paths) == 1


def test_an_unresponsive_or_failing_server_hides_no_other(connect, server):
    release = threading.Event()
    server.routes["/work/models"] = lambda _: release.wait(30) and 500
    server.serve_models("oak", prefix="/home")
    connections = connect(TWO_CONNECTIONS)
    connections.get_model("home/oak")
    assert server.paths == ["/home/models"]
    assert list_refs(connections, wait=0.05) == ["home/oak"]
    assert connections.model_lists.is_loading(connections.get_resolved("work"))
    release.set()
    assert list_refs(connections, wait=30) == ["home/oak"]
    assert list(connections.get_errors()) == ["work"]


def test_a_hosted_list_outlives_the_process_and_an_outage(work, server, monkeypatch):
    server.serve_models("gpt-6.2-sol")
    assert list_refs(work("openai")) == list_refs(work("openai")) == ["work/gpt-6.2-sol"]
    assert len(server.paths) == 1
    server.routes.clear()
    monkeypatch.setattr(model_list_cache, "_HOSTED_TTL_SECONDS", 0)
    connections = work("openai")
    connections.get_model("work/oak")
    assert list_refs(connections) == ["work/gpt-6.2-sol"]
    assert "work" in connections.get_errors()


def test_a_corrupt_cache_is_fetched_again(work, server, tmp_path):
    server.serve_models("oak")
    list_refs(work("openai"))
    next((tmp_path / "cache" / "models").iterdir()).write_text("{")
    assert list_refs(work("openai")) == ["work/oak"]


def test_the_catalog_is_the_fallback_for_a_missing_list(work):
    assert "work/deepseek-flash" in list_refs(work("deepseek"))


def test_a_catalogued_model_needs_no_request(work, server):
    assert work("anthropic").get_model(" Work/claude-opus-5-6").context_window == 1_000_000
    assert not work(extra_config="discover = false").get_model("work/a/b:c").known
    assert not server.paths


def test_a_self_hosted_server_is_queried_even_for_a_catalogued_model(work, server):
    server.routes["/v1/models"] = {"data": [{"id": "glm-5.3", "max_model_len": 8000}]}
    assert work().get_model("work/glm-5.3").context_window == 8000


def test_bare_ids_and_wrong_names(connect, server):
    server.serve_models("oak", "maker/elm:7b", prefix="/work")
    server.serve_models("oak", prefix="/home")
    connections = connect(TWO_CONNECTIONS)
    assert connections.get_model("maker/elm:7b").ref == "work/maker/elm:7b"
    for ref, expected in {
        "oak": "work/oak or home/oak",
        "wrok/oak": "Did you mean work?",
        "oakk": "Did you mean work/oak?",
        "zzz/oak": "Use one of work, home",
        "work/": "CONNECTION/MODEL_ID",
        "": "CONNECTION/MODEL_ID",
    }.items():
        with pytest.raises(InputError) as error_info:
            connections.get_model(ref)
        assert expected in str(error_info.value)


def test_a_provider_without_its_key_says_which_variable(connect):
    with pytest.raises(InputError, match="Set GROQ_API_KEY"):
        connect().get_model("groq/oak")


def test_naming_a_model_imports_nothing_slow(tmp_path):
    (tmp_path / "config.toml").write_text("discover = false\n[connections.openai]")
    script = """
import pathlib, sys
from branchbook.providers.connections.service import ConnectionService
from branchbook.providers.backends.http.client import HttpBackend
connections = ConnectionService(pathlib.Path(sys.argv[1]), HttpBackend(), None, {"OPENAI_API_KEY": "k"})
connections.get_credentials(connections.get_model("openai/gpt-6.2-sol"))
print({"genai_prices", "keyring", "tomlkit"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).strip() == "set()"


def test_an_alias_is_resolved_by_the_list_on_first_use(work, server):
    server.routes["/v1/models"] = {"data": [{"id": "mistral-large-2512", "aliases": ["mistral-large-latest"]}]}
    assert work("mistral").get_model("work/mistral-large-latest").base_model == "mistral-large-2512"
