"""Each setting, asserted on the provider's own field."""

import itertools

import httpx
import pytest

from branchbook.core.json_codec import get_path
from branchbook.core.model import Connection
from branchbook.core.settings import Tool
from branchbook.providers.backends.http.auth import ApiKeyAuth
from branchbook.providers.protocols.registry import encode_request
from tests.providers.protocols.request_fixtures import build_model, build_request
from tests.support.mock_provider import PROTOCOLS

TOOLS = [Tool(name="tide")]
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}
PROTOCOL_BY_PROVIDER = {"openai": "openai-responses", "anthropic": "anthropic", "google": "gemini", "ollama": "ollama"}


def build_target(ref, **metadata):
    """`provider/model`, over the provider's usual protocol, or over Chat after `chat:`."""
    provider, _, model_id = ref.partition("/")
    return build_model(
        PROTOCOL_BY_PROVIDER.get(provider, "openai-chat"), provider.removeprefix("chat:"), model_id, **metadata
    )


# Model, settings, fields of the body (None: absent), and a word from the adaptations ("": there are none).
CASES = [
    ("chat:openai/gpt-5.5", {"max_tokens": 9}, {"max_completion_tokens": 9, "max_tokens": None}, ""),
    ("chat:openai/gpt-5.6-sol", {"effort": "max"}, {"reasoning_effort": "xhigh"}, "xhigh"),
    ("chat:openai/gpt-5.6-sol", {"tools": TOOLS}, {"reasoning_effort": "none"}, "tools"),
    ("chat:openai/gpt-6.2-sol", {"cache": "long"}, {"prompt_cache_options.ttl": "30m"}, "Responses"),
    ("chat:openai/gpt-4.1", {"stop": tuple("abcde")}, {"stop": list("abcd")}, "first 4"),
    ("chat:openai/gpt-4.1", {"json_schema": SCHEMA}, {"response_format.json_schema.strict": True}, ""),
    ("deepseek/v4", {"max_tokens": 9}, {"max_tokens": 9, "max_completion_tokens": None}, ""),
    ("deepseek/v4", {"effort": "medium"}, {"thinking.type": "enabled", "reasoning_effort": "high"}, "high"),
    ("deepseek/v4", {"effort": "none"}, {"thinking.type": "disabled", "reasoning_effort": None}, ""),
    ("deepseek/v4", {"temperature": 0}, {"temperature": 0}, "ignores"),
    ("deepseek/v4", {"json_schema": SCHEMA}, {"response_format.type": "json_object"}, "system prompt"),
    ("deepseek/v4", {"tools": TOOLS, "tool_choice": "tide"}, {"tool_choice": None}, "while it reasons"),
    ("openrouter/anthropic/claude", {"effort": "low"}, {"reasoning.effort": "low", "cache_control": None}, ""),
    ("openrouter/anthropic/claude", {"cache": "long"}, {"cache_control.ttl": "1h"}, ""),
    ("mistral/large", {"seed": 0}, {"random_seed": 0, "seed": None, "stream_options": None}, ""),
    ("groq/llama", {"tools": TOOLS, "json_schema": SCHEMA}, {"response_format": None}, "with tools"),
    ("moonshot/kimi-k3", {"tools": TOOLS, "tool_choice": "tide"}, {"tool_choice": "required"}, "which tool"),
    ("zai/glm-5.3", {"effort": "none"}, {"thinking.clear_thinking": False, "reasoning_effort": "low"}, "low"),
    ("qwen/plus", {"effort": "high"}, {"enable_thinking": True, "reasoning_effort": None}, "no levels"),
    ("vllm/any", {"effort": "none"}, {"chat_template_kwargs.enable_thinking": False}, ""),
    ("builtin/smol", {"max_tokens": 9}, {"max_tokens": 9, "stream_options.include_usage": True}, ""),
    ("openai/gpt-6.2-sol", {}, {"store": False, "reasoning.summary": "auto", "prompt_cache_options": None}, ""),
    ("openai/gpt-6.2-sol", {"temperature": 0}, {"temperature": None}, "while it reasons"),
    ("openai/gpt-5.2", {"temperature": 0}, {"temperature": 0, "reasoning": None}, ""),
    ("openai/gpt-5.2", {"max_tokens": 5}, {"max_output_tokens": 16}, "16"),
    ("openai/gpt-5.2", {"seed": 0, "stop": ("a",)}, {"seed": None, "stop": None}, "seed"),
    ("openai/gpt-5.2", {"json_schema": {"type": "object"}}, {"text.format.strict": False}, "not enforced"),
    ("openai/gpt-6.2-sol", {"cache": "off"}, {"prompt_cache_options.mode": "explicit"}, ""),
    ("anthropic/claude-opus-5-6", {}, {"thinking.display": "summarized", "max_tokens": 8192}, ""),
    ("anthropic/claude-opus-5-6", {"temperature": 0}, {"temperature": None}, "temperature"),
    ("anthropic/claude-opus-5-6", {"effort": "none"}, {"output_config.effort": "low"}, "low"),
    ("anthropic/claude-opus-5-6", {"tools": TOOLS, "tool_choice": "required"}, {"tool_choice": None}, "tool"),
    ("anthropic/claude-sonnet-5-5", {"effort": "none"}, {"thinking": {"type": "between_tools"}}, ""),
    ("anthropic/claude-opus-5", {"effort": "none"}, {"thinking": {"type": "disabled"}, "output_config": None}, ""),
    ("anthropic/claude-opus-4-7", {}, {"thinking": None}, ""),
    ("anthropic/claude-opus-4-6", {"effort": "xhigh"}, {"output_config.effort": "high"}, "high"),
    ("anthropic/claude-haiku-4-5", {"effort": "low"}, {"thinking.budget_tokens": 2048, "output_config": None}, ""),
    ("anthropic/claude-haiku-4-5", {"effort": "high", "max_tokens": 2000}, {"thinking.budget_tokens": 1500}, "cap"),
    ("anthropic/claude-haiku-4-5", {"effort": "high", "max_tokens": 1024}, {"thinking": None}, "cap"),
    ("anthropic/claude-haiku-4-5", {"effort": "low", "temperature": 0}, {"temperature": None}, "reasons"),
    ("anthropic/claude-haiku-4-5", {"temperature": 1.5}, {"temperature": 1}, "highest"),
    ("anthropic/claude-haiku-4-5", {"tools": TOOLS, "tool_choice": "tide"}, {"tool_choice.name": "tide"}, ""),
    (
        "anthropic/claude-opus-5",
        {"json_schema": {"type": "integer", "maximum": 3}},
        {"output_config.format.schema.maximum": None},
        "narrowed",
    ),
    ("google/gemini-2.5-flash", {"effort": "none"}, {"generationConfig.thinkingConfig.thinkingBudget": 0}, ""),
    ("google/gemini-2.5-pro", {"effort": "none"}, {"generationConfig.thinkingConfig.thinkingBudget": 1024}, "minimal"),
    ("google/gemini-3.1-pro", {"effort": "minimal"}, {"generationConfig.thinkingConfig.thinkingLevel": "LOW"}, "low"),
    ("google/gemini-3.5-flash", {"temperature": 0}, {"generationConfig.temperature": 0}, "ignores"),
    ("google/gemini-4", {"json_schema": {"const": 1}}, {"generationConfig.responseJsonSchema": {"enum": [1]}}, ""),
    ("google/gemini-4", {"tool_choice": "auto"}, {"toolConfig": None}, "no tools"),
    ("ollama/llama3", {}, {"options": {"num_ctx": 200_000}, "truncate": False, "shift": False, "think": None}, ""),
    ("ollama/qwen3", {"effort": "none", "max_tokens": 9}, {"think": False, "options.num_predict": 9}, ""),
    ("ollama/qwen3", {"effort": "high"}, {"think": True}, "no levels"),
    ("ollama/gpt-oss:20b", {"effort": "high"}, {"think": "high"}, ""),
    ("ollama/llama3", {"tools": TOOLS, "tool_choice": "none"}, {"tools": None}, ""),
]


@pytest.mark.parametrize(("ref", "settings", "fields", "note"), CASES)
def test_settings_are_encoded_in_the_providers_fields(ref, settings, fields, note):
    encoded = encode_request(build_request(build_target(ref), **settings))
    assert {path: get_path(encoded.body, *path.split(".")) for path in fields} == fields
    assert note in " ".join(encoded.adaptations)
    assert bool(note) == bool(encoded.adaptations)
    assert not any(adaptation.endswith(".") for adaptation in encoded.adaptations)


@pytest.mark.parametrize("ref", sorted({case[0] for case in CASES}))
def test_no_setting_is_dropped_silently(ref):
    values = {"max_tokens": 3000, "temperature": 0.5, "effort": "high", "stop": ("x",), "seed": 7}
    values |= {"json_schema": SCHEMA, "tool_choice": "tide", "cache": "long"}
    for setting, other_setting in itertools.permutations(values, 2):
        base = {"tools": TOOLS, other_setting: values[other_setting]}
        before, after = (
            encode_request(build_request(build_target(ref), **base, **extra_settings))
            for extra_settings in ({}, {setting: values[setting]})
        )
        assert before.body != after.body or set(after.adaptations) - set(before.adaptations), (setting, other_setting)


def test_only_a_known_model_is_limited_by_its_metadata():
    metadata = {"reasoning": False, "max_output": 100}
    known, unknown = (
        encode_request(build_request(build_target("custom/x", known=known, **metadata), effort="high", max_tokens=200))
        for known in (True, False)
    )
    assert (known.body.get("reasoning_effort"), known.body["max_tokens"], len(known.adaptations)) == (None, 100, 2)
    assert (unknown.body["reasoning_effort"], unknown.body["max_tokens"], unknown.adaptations) == ("high", 200, ())


def test_anthropic_versions_and_prefix_binding():
    encoded_with_binding = encode_request(build_request(build_target("anthropic/claude-opus-5-6")))
    assert encoded_with_binding.headers["anthropic-version"] == "2026-10-21"
    assert encoded_with_binding.headers["anthropic-beta"] == "thinking-binding-controls-2026-08-01"
    assert encoded_with_binding.body["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
    first_version_headers = {"anthropic-version": "2023-06-01"}
    assert (
        encode_request(build_request(build_target("anthropic/claude-haiku-4-5"), temperature=0)).headers
        == first_version_headers
    )
    assert (
        encode_request(build_request(build_model("anthropic", "minimax", "MiniMax-M3"))).headers
        == first_version_headers
    )


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("cache", [None, "off"])
def test_caching_is_off_by_default(protocol, cache):
    assert "cache" not in str(
        encode_request(build_request(build_model(protocol, "anthropic", "claude-opus-5"), cache=cache)).body
    )


@pytest.mark.parametrize(
    ("protocol", "root", "path"),
    [
        ("anthropic", "http://v1", "/v1/messages"),
        ("anthropic", "http://host/anthropic/v1/", "/messages"),
        ("gemini", "http://host", "/v1beta/models/a%3Fb:streamGenerateContent?alt=sse"),
        ("gemini", "http://host/v1beta", "/models/a%3Fb:streamGenerateContent?alt=sse"),
        ("gemini", "http://host/v1", "/models/a%3Fb:streamGenerateContent?alt=sse"),
        ("ollama", "http://api", "/api/chat"),
        ("ollama", "http://host/api", "/chat"),
    ],
)
def test_paths(protocol, root, path):
    assert encode_request(build_request(build_model(protocol, id="models/a?b", base_url=root))).path == path


def test_auth_headers():
    def get_headers(provider, protocol, key="k"):
        auth = ApiKeyAuth(Connection(name="c", provider=provider, label="", protocol=protocol, base_url=""), key)
        return dict(next(auth.auth_flow(httpx.Request("GET", "/"))).headers)

    assert get_headers("azure", "openai-chat") == {"api-key": "k"}
    assert get_headers("google", "gemini") == {"x-goog-api-key": "k"}
    assert get_headers("groq", "openai-chat") == {"authorization": "Bearer k"}
    assert get_headers("minimax", "anthropic")["x-api-key"] == "k"
    assert get_headers("ollama", "ollama", None) == {}


@pytest.mark.parametrize(
    ("schema", "is_recursive"),
    [
        ({"items": {"$ref": "#"}}, True),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"items": {"$ref": "#/$defs/a"}}}}, True),
        ({"anyOf": [{"items": {"$ref": "#/anyOf/0"}}]}, True),
        ({"items": {"$anchor": "a", "items": {"$ref": "#a"}}}, True),
        ({"anyOf": [{"$ref": "#/$defs/a"}, {"$ref": "#/$defs/a"}], "$defs": {"a": {"type": "string"}}}, False),
        ({"properties": {"$ref": {"type": "string"}}}, False),
    ],
)
def test_claude_gets_a_recursive_schema_in_its_system_prompt(schema, is_recursive):
    encoded = encode_request(build_request(build_target("anthropic/claude-opus-5-6"), json_schema=schema))
    assert ("output_config" not in encoded.body) == ("$ref" in encoded.body.get("system", "")) == is_recursive
    assert any("recursive" in note for note in encoded.adaptations) == is_recursive
