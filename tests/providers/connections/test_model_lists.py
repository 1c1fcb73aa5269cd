import random
from decimal import Decimal

import pytest

from branchbook.providers.connections.model_list_parser import is_chat_model, parse_model_entry, parse_ollama_model

SUPPORTED, UNSUPPORTED = {"supported": True}, {"supported": False}
OPENROUTER_ENTRY = {
    "id": "maker/oak",
    "name": "Maker: Oak",
    "created": 1_790_000_000,
    "context_length": 64_000,
    "architecture": {"input_modalities": ["text", "file"], "output_modalities": ["text"]},
    "top_provider": {"max_completion_tokens": 8000},
    "supported_parameters": ["tools"],
    "reasoning": {"mandatory": False, "supported_efforts": ["high", "low", None]},
    "pricing": {"prompt": "0.0000003", "completion": "0.0000012", "input_cache_read": "0.00000003"},
}


def build_ollama_details(layers=32, cached_heads=8, window=131_072, **extra_fields):
    shape = {"block_count": layers, "embedding_length": 4096, "context_length": window}
    shape |= {"attention.head_count": 32, "attention.head_count_kv": cached_heads}
    info = {"general.architecture": "llama"} | {f"llama.{name}": value for name, value in shape.items()}
    return {"capabilities": ["completion", "vision"], "model_info": info} | extra_fields


def get_models_by_id(connections):
    return {model.id: model for model in connections.models(wait=30)}


def test_anthropic_pages(work, server):
    capabilities = {
        "image_input": SUPPORTED,
        "pdf_input": UNSUPPORTED,
        "thinking": SUPPORTED | {"types": {"disabled": SUPPORTED}},
    }
    oak = {
        "id": "oak",
        "max_input_tokens": 900,
        "capabilities": capabilities | {"effort": {"low": SUPPORTED, "max": UNSUPPORTED}},
    }
    server.routes["/v1/models?limit=1000"] = {"data": [oak], "has_more": True, "last_id": "oak"}
    second_page = [{"id": "elm"}, {"id": "ash", "lifecycle": "retired"}]
    server.routes["/v1/models?limit=1000&after_id=oak"] = {"data": second_page, "has_more": False}
    models = get_models_by_id(work("anthropic"))
    assert set(models) == {"oak", "elm"}
    oak = models["oak"]
    assert (oak.context_window, oak.images, oak.pdfs, oak.efforts) == (900, True, False, ("none", "low"))


def test_gemini_pages(work, server):
    first_page = [{"name": "models/oak", "inputTokenLimit": 900, "thinking": True}]
    second_page = [{"name": "models/elm"}, {"name": "models/ash", "supportedGenerationMethods": ["embedContent"]}]
    server.routes["/v1beta/models?pageSize=1000"] = {"models": first_page, "nextPageToken": "a b"}
    server.routes["/v1beta/models?pageSize=1000&pageToken=a+b"] = {"models": second_page}
    models = get_models_by_id(work("google", url="URL"))
    assert set(models) == {"oak", "elm"}
    assert (models["oak"].context_window, models["oak"].reasoning) == (900, True)


def test_openrouter_pages_and_prices(work, server):
    router = {"id": "auto", "created": 1_795_000_000, "pricing": {"prompt": "-1", "completion": "-1"}}
    server.routes["/v1/models"] = {"data": [OPENROUTER_ENTRY], "links": {"next": "https://elsewhere.invalid"}}
    server.routes["/v1/models?offset=1"] = {"data": [router], "links": {"next": None}}
    auto, oak = get_models_by_id(work("openrouter")).values()
    assert auto.rates is None
    assert (oak.rates.input, oak.rates.cache_read) == (Decimal("0.3"), Decimal("0.03"))
    assert (oak.images, oak.pdfs, oak.tools, oak.max_output) == (False, True, True, 8000)
    assert oak.efforts == ("none", "low", "high")


def test_pagination_ends_on_a_repeated_cursor(work, server):
    page = {"data": [{"id": "oak"}], "has_more": True, "last_id": "oak"}
    server.routes |= {"/v1/models?limit=1000": page, "/v1/models?limit=1000&after_id=oak": page}
    assert list(get_models_by_id(work("anthropic"))) == ["oak"]


def test_a_bare_list(work, server):
    server.routes["/v1/models"] = [{"id": "oak", "type": "chat"}, {"id": "elm", "type": "image"}, 3, {"id": 4}]
    assert list(get_models_by_id(work("together"))) == ["oak"]


def test_a_response_without_a_list_is_an_error(work, server):
    server.routes["/v1/models"] = {"hello": "there"}
    connections = work()
    assert not get_models_by_id(connections)
    assert "Check the URL and the protocol" in connections.get_errors()["work"]


def test_local_servers_give_the_window_in_use_not_the_trained_one(work, server):
    server.routes["/v1/models"] = {"data": [{"id": "oak", "meta": {"n_ctx_train": 131_072}}]}
    server.routes["/props"] = {"default_generation_settings": {"n_ctx": 2048}}
    assert get_models_by_id(work("llamacpp", url="URL"))["oak"].context_window == 2048
    large_entry = {"type": "vlm", "max_context_length": 131_072}
    entries = [large_entry | {"id": "oak", "loaded_context_length": 4096}, large_entry | {"id": "elm"}]
    server.routes["/api/v0/models"] = {"data": [*entries, {"id": "ash", "type": "embeddings"}]}
    oak, elm = get_models_by_id(work("lmstudio")).values()
    assert (oak.context_window, oak.images, elm.window_source) == (4096, True, "assumed")


def test_ollama(work, server):
    tags = [{"name": "oak:latest"}, {"name": "ash"}, {"name": "elm:cloud", "remote_host": "https://a.invalid"}]
    server.routes["/api/tags"] = {"models": tags}
    server.routes["/api/show"] = lambda body: (
        {"capabilities": ["embedding"]} if body["model"] == "ash" else build_ollama_details()
    )
    connections = work("ollama")
    oak, elm = get_models_by_id(connections).values()
    assert (oak.context_window, oak.images, oak.tools, oak.connection.billing) == (16_384, True, False, "local")
    assert (elm.context_window, elm.connection.billing) == (131_072, "key")
    assert connections.get_model("work/oak").context_window == 16_384
    chat_model = work("ollama", 'protocol = "openai-chat"').get_model("work/oak")
    assert (chat_model.context_window, chat_model.window_source) == (4096, "assumed")


@pytest.mark.parametrize(
    ("details", "window"),
    [
        (build_ollama_details(layers=12), 32_768),
        (build_ollama_details(cached_heads=32), 4096),
        (build_ollama_details(window=2048), 2048),
        (build_ollama_details(layers=None), 8192),
        (build_ollama_details(parameters='stop "x"\nnum_ctx    65536'), 65_536),
    ],
)
def test_ollamas_window_fits_in_memory(details, window):
    assert parse_ollama_model({}, details, sends_context_window=True).context_window == window


@pytest.mark.parametrize("name", ["gpt-image-2", "nomic-embed-text:v1.5", "tts-1", "gpt-realtime", "sora-2"])
def test_non_chat_models_are_excluded(name):
    assert not is_chat_model(name, {})
    assert is_chat_model("olive-imagery-chat", {})


def test_fields_of_any_type_are_tolerated():
    rng = random.Random(5)
    invalid_values = [None, True, -1, 1e300, 10**30, "", "NaN", [], [[]], [{}], {}, {"prompt": "NaN", "completion": []}]
    for _ in range(500):
        invalid_fields = {
            field: rng.choice(invalid_values) for field in rng.sample([*OPENROUTER_ENTRY, "type", "capabilities"], 4)
        }
        assert is_chat_model("oak", OPENROUTER_ENTRY | invalid_fields) in (True, False)
        assert parse_model_entry(OPENROUTER_ENTRY | invalid_fields).context_window in (64_000, None)
        assert (
            parse_ollama_model(
                invalid_fields, build_ollama_details(layers=rng.choice(invalid_values)), True
            ).context_window
            <= 32_768
        )


def test_gemini_lists_under_the_version_that_its_address_names(work, server):
    server.routes["/v1/models?pageSize=1000"] = {"models": [{"name": "models/oak"}]}
    assert set(get_models_by_id(work("google", url="URL/v1"))) == {"oak"}
