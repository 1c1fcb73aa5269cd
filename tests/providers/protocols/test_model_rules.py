"""What particular models are sent: schemas, cache breakpoints and quirks, on their own hosts and on gateways."""

import pytest
from anthropic.lib._parse._transform import transform_schema

from branchbook.core.errors import InputError
from branchbook.core.settings import Tool
from branchbook.providers.catalog.config import ConnectionConfig, ModelConfig, parse_config
from branchbook.providers.catalog.model_factory import build_model
from branchbook.providers.catalog.model_metadata import get_default_models
from branchbook.providers.catalog.providers import get_providers
from branchbook.providers.connections.discovery import resolve_connection
from branchbook.providers.protocols.registry import encode_request
from tests.providers.protocols.request_fixtures import build_request

STRING = {"type": "string"}


def describe_model(ref, protocol=None, **settings):
    provider, _, model_id = ref.partition("/")
    config = ConnectionConfig(provider=provider, base_url="https://models.invalid", protocol=protocol)
    connection = resolve_connection(provider, config, {}).connection
    return build_model(connection, model_id, ModelConfig(**settings) if settings else None, None)


def encode_for_model(model, **options):
    return encode_request(build_request(describe_model(model) if isinstance(model, str) else model, **options))


def build_object(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def test_claude_is_sent_only_what_its_sdk_would_send():
    schema = build_object(
        tags={"type": "array", "minItems": 3, "items": {"type": "string", "format": "regex", "maxLength": 9}},
        pet={"oneOf": [build_object(cat=STRING), {"$ref": "#/$defs/dog"}]},
        format={"type": "string", "format": "date", "default": "2027-01-01"},
    ) | {"$defs": {"dog": {"type": ["object", "null"], "properties": {"age": {"type": "integer", "minimum": 0}}}}}
    sent = encode_for_model("anthropic/claude-opus-5-6", json_schema=schema).body["output_config"]["format"]["schema"]
    assert transform_schema(sent) == sent
    assert '"minItems":3' in sent["properties"]["tags"]["description"]
    assert len(sent["properties"]["pet"]["anyOf"]) == 2


def test_a_map_is_not_closed_for_claude():
    schema = build_object(scores={"type": "object", "additionalProperties": {"type": "number"}})
    body = encode_for_model("anthropic/claude-opus-5-6", json_schema=schema).body
    assert "output_config" not in body
    assert '"scores"' in body["system"]


@pytest.mark.parametrize(
    ("schema", "is_strict"),
    [
        (build_object(a={"oneOf": [STRING, {"type": "null"}]}), True),
        (build_object(oneOf=STRING, allOf={"type": "string", "format": "date"}), True),
        (build_object(a={"allOf": [STRING]}), False),
        (build_object(a={"type": "string", "pattern": "^(?!x)"}), False),
        (build_object(a={"enum": list(range(1001))}), False),
        (build_object(a={"type": "array", "items": STRING, "uniqueItems": True}), False),
        (build_object(a={"type": "string", "format": "uri"}), False),
        (build_object(a={}), False),
        ({"oneOf": [build_object(a=STRING), build_object(b=STRING)]}, False),
    ],
)
def test_openai_is_sent_strict_only_for_what_strict_mode_takes(schema, is_strict):
    sent = encode_for_model("openai/gpt-5.5", json_schema=schema).body["text"]["format"]
    assert sent["strict"] == is_strict
    assert "oneOf" not in sent["schema"]["properties"].get("a", {}) if is_strict else sent["schema"] == schema


def test_strict_mode_is_sent_no_keyword_beside_a_reference():
    reference = {"$ref": "#/$defs/Tide"}
    schema = build_object(default=reference | {"description": "Next", "default": None}) | {"$defs": {"Tide": STRING}}
    sent = encode_for_model("openai/gpt-5.5", json_schema=schema).body["text"]["format"]
    assert sent["strict"]
    assert sent["schema"]["properties"] == {"default": {"description": "Next", "anyOf": [reference]}}


def test_glm_reads_the_schema_in_its_system_prompt():
    schema = build_object(tide=STRING)
    body = encode_for_model("zai/glm-5.3", json_schema=schema).body
    assert body["response_format"] == {"type": "json_object"}
    assert '"tide"' in body["messages"][0]["content"]
    assert '"tide"' in encode_for_model(describe_model("zai/glm-5.3", "anthropic"), json_schema=schema).body["system"]


def test_glm_5_2_is_sent_an_effort():
    assert encode_for_model("zai/glm-5.2", effort="max").body["reasoning_effort"] == "max"
    assert encode_for_model("zai/glm-5.2", effort="none").body["thinking"] == {"type": "disabled"}


@pytest.mark.parametrize("ref", ["xai/grok-4.5", "xai/grok-4.20", "custom/x-ai/grok-4.7"])
def test_grok_is_sent_no_stop_sequences(ref):
    encoded = encode_for_model(ref, stop=("END",))
    assert "stop" not in encoded.body
    assert "stop sequences was left out" in encoded.adaptations[0]


@pytest.mark.parametrize("model_id", ["gpt-6.2-sol", "gpt-6.2-astra", "gpt-6.3-astra"])
def test_a_system_prompt_is_sent_where_openai_caches_it(model_id):
    body = encode_for_model(f"openai/{model_id}", system="Be brief.").body
    assert "instructions" not in body
    assert body["input"][0] == {"type": "message", "role": "developer", "content": "Be brief."}


def test_claude_gets_a_cache_breakpoint_after_each_shared_prefix():
    options = {"system": "Be brief.", "tools": [Tool(name="a"), Tool(name="b")]}
    body = encode_for_model("anthropic/claude-opus-5-6", cache="long", **options).body
    blocks = [*body["tools"], *body["system"], *body["messages"][0]["content"]]
    assert [block.get("cache_control") for block in blocks] == [None, *[{"type": "ephemeral", "ttl": "1h"}] * 3]
    assert "cache_control" not in str(encode_for_model("anthropic/claude-opus-5-6", cache="off", **options).body)
    routed = encode_for_model("openrouter/anthropic/claude-opus-5.6", cache="short", **options).body
    assert routed["messages"][0]["content"][0]["cache_control"] == routed["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize(
    "model",
    [
        describe_model("custom/gpt-5"),
        describe_model("custom/openai/gpt-5.5"),
        describe_model("custom/us.openai.gpt-5.6-luna"),
        describe_model("custom/smart", base_model="gpt-5.5"),
        describe_model("azure/prod-chat", "openai-chat", base_model="gpt-5.5"),
    ],
    ids=lambda model: model.ref,
)
def test_a_gateway_gets_the_quirks_of_its_model(model):
    body = encode_for_model(model, max_tokens=50, temperature=0.2).body
    assert (body["model"], body["max_completion_tokens"], model.images) == (model.id, 50, True)
    assert body.keys().isdisjoint({"max_tokens", "temperature"})


def test_quirks_can_be_overridden():
    model = describe_model("custom/gpt-5.5", quirks={"cap_field": "max_tokens", "temperature": "used"})
    body = encode_for_model(model, max_tokens=50, temperature=0.2).body
    assert (body["max_tokens"], body["temperature"]) == (50, 0.2)
    with pytest.raises(InputError, match="Did you mean cap_field"):
        parse_config('[connections.openai.models.oak]\nquirks.cap_feld = "max_tokens"', "config.toml")


def test_a_retired_model_is_described_but_not_offered():
    model = describe_model("google/gemini-2.5-flash")
    assert (model.images, model.pdfs, model.capability_source) == (True, True, "catalogue")
    assert model.id not in get_default_models(get_providers()["google"])
    assert describe_model("google/gemini-9-flash").images
