"""The request validators reject invalid requests: each case mutates one field of a valid request."""

from base64 import b64encode

import pytest
from pydantic import ValidationError

from tests.providers.history.histories import (
    build_request,
    get_model,
    make_call,
    make_image_bytes,
    make_prompt,
    make_reply,
    make_results,
)
from tests.support.request_validators import create_validator
from tests.support.request_validators.sdks import check_with_sdk

DELETED = object()
HISTORY = [make_prompt("Tides?"), make_reply("Looking.", make_call("abcdef123")), make_results("abcdef123")]
MARKER = {"type": "text", "text": "x", "cache_control": {"type": "ephemeral"}}
PROMPT = {"role": "user", "content": "More"}


def encode_image(kind="png", size=(8, 6)):
    return b64encode(make_image_bytes(kind, size)).decode()


def make_image_block(size=(8, 6)):
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": encode_image(size=size)}}


def make_image_url(kind="png"):
    return [{"type": "image_url", "image_url": {"url": f"data:image/{kind};base64,{encode_image(kind)}"}}]


# For each connection: a path in the body (or a header), its new value, and a substring of the expected error.
CASES = {
    "anthropic": [
        ("max_tokens", DELETED, "required"),
        ("max_tokens", 200_000, "too large"),
        ("anthropic-version", DELETED, "header"),
        ("temperature", 1, "deprecated"),
        ("thinking", {"type": "disabled"}, "not supported"),
        ("tool_choice", {"type": "any"}, "cannot force"),
        ("messages.0.content", [], "non-empty"),
        ("messages.0.content.0.text", " ", "non-empty"),
        ("messages.2", PROMPT, "do not match"),
        ("messages.1.content.1.id", "a.b", "pattern"),
        ("messages.1.content.0", {"type": "thinking", "thinking": "x", "signature": "forged"}, "signature"),
        ("anthropic-beta", DELETED, "extra inputs"),
        ("seed", 1, "extra inputs"),
        ("messages.3", {"role": "assistant", "content": "So"}, "prefill"),
        ("system", [MARKER] * 5, "cache_control"),
        ("messages.0.content", [make_image_block((8001, 1))], "8000"),
        ("messages.0.content", [make_image_block((2001, 1))] * 21, "2000"),
        (
            "messages.2.content.0",
            {"type": "tool_result", "is_error": True, "content": [make_image_block()]},
            "only text",
        ),
        ("tools.0.input_schema.anyOf", [], "tool schema"),
        ("output_config", {"format": {"schema": {"minimum": 1}}}, "output schema"),
        ("output_config", {"format": {"schema": {"items": {"$ref": "#"}}}}, "recursive"),
    ],
    "haiku": [
        ("thinking", {"type": "enabled", "budget_tokens": 100}, "budget_tokens"),
        ("thinking", {"type": "enabled", "budget_tokens": 2000}, "expected a thinking block"),
        ("output_config", {"effort": "low"}, "not supported"),
        ("messages.3", {"role": "assistant", "content": "So "}, "trailing whitespace"),
        ("messages.0.role", "system", "unsupported role"),
    ],
    "openai-chat": [
        ("messages.1.tool_calls.0.id", "x" * 65, "too long"),
        ("messages.1.tool_calls.0.function.name", "a.b", "pattern"),
        ("messages.2", PROMPT, "no output"),
        ("messages.2.tool_call_id", "other", "no call"),
        ("max_tokens", 9, "max_completion_tokens"),
        ("reasoning_effort", "low", "Responses"),
        ("stop", list("abcde"), "unsupported"),
        ("messages.1", {"role": "assistant", "content": ""}, "content is required"),
        ("messages.2.content", make_image_url(), "only in a user message"),
    ],
    "deepseek": [
        ("messages.1.reasoning_content", DELETED, "passed back"),
        ("tool_choice", "required", "while thinking"),
        ("response_format", {"type": "json_schema"}, "unavailable"),
        ("messages.0.content", make_image_url(), "not enabled"),
    ],
    "mistral": [
        ("messages.3", PROMPT, "unexpected role"),
        ("messages.3", {"role": "assistant", "content": "So"}, "unexpected role"),
        ("seed", 1, "extra inputs"),
    ],
    "cerebras": [("messages.1.reasoning_content", "", "unsupported property")],
    "groq": [("response_format", {"type": "json_object"}, "combined")],
    "moonshot": [("temperature", 0.5, "invalid"), ("tool_choice", {"type": "function"}, "invalid")],
    "openrouter": [("reasoning", {"effort": "none"}, "mandatory"), ("tools", DELETED, "must be defined")],
    "xai": [("messages.0.content", make_image_url("gif"), "GIF")],
    "vllm": [("messages.0.role", "assistant", "alternate")],
    "google-chat": [("messages.1.tool_calls.0.extra_content", DELETED, "signature")],
    "openai": [
        ("temperature", 0.5, "while reasoning"),
        ("reasoning", {"effort": "none"}, "unsupported effort"),
        ("text", {"format": {"strict": True, "schema": {"properties": {"a": {}}}}}, "strict schema"),
        ("max_output_tokens", 8, "minimum"),
        ("input.4", {"type": "reasoning", "id": "rs_1"}, "following item"),
        ("input.1", {"type": "reasoning", "encrypted_content": "forged"}, "verified"),
        ("input.2.id", "call_1", "invalid item id"),
        ("input.3", DELETED, "no output"),
    ],
    "google": [
        ("contents", [], "required"),
        ("contents.0", DELETED, "straight after"),
        ("contents.2", DELETED, "must match"),
        ("contents.1.parts.1.thoughtSignature", DELETED, "missing"),
        ("contents.1.parts.1.thoughtSignature", "forged", "invalid"),
        ("generationConfig.thinkingConfig.thinkingLevel", "MINIMAL", "level"),
        ("generationConfig.thinkingConfig.thinkingBudget", 0, "budget"),
        ("generationConfig.presencePenalty", 1, "not enabled"),
        ("cachedContent", "c", "not allowed"),
        ("contents.2.parts.0.functionResponse.response.$ref", "x", "no part"),
    ],
    "ollama": [
        ("model", DELETED, "required"),
        ("think", "xhigh", "invalid"),
        ("messages.1.tool_calls.0.function.arguments", "{}", "unmarshal"),
        ("messages.0.images", [f"data:image/png;base64,{encode_image()}"], "decoded"),
        ("options.num_ctx", 10, "context length"),
    ],
}


def mutate_request(request, path, value):
    container = request.headers if path.startswith("anthropic-") else request.body
    *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in steps:
        container = container[step]
    if value is DELETED:
        del container[last]
    elif last == len(container):
        container.append(value)
    else:
        container[last] = value


@pytest.mark.parametrize(
    ("name", "path", "value", "expected_message"),
    [pytest.param(name, *case, id=f"{name}-{case[0]}") for name, cases in CASES.items() for case in cases],
)
def test_an_invalid_request_is_rejected(name, path, value, expected_message):
    request, checker = build_request(HISTORY, get_model(name)), create_validator(get_model(name).connection.provider)
    assert checker(request) is None
    mutate_request(request, path, value)
    assert expected_message in checker(request)
    assert len(checker.refusals) == 1


def test_mistral_refuses_an_id_that_others_take():
    request = build_request(
        [make_prompt("A"), make_reply(make_call("call_1")), make_results("call_1")], get_model("mistral")
    )
    mutate_request(request, "messages.1.tool_calls.0.id", "call_1")
    mutate_request(request, "messages.2.tool_call_id", "call_1")
    assert create_validator("together")(request) is None and "9 letters" in create_validator("mistral")(request)


def test_input_over_the_window_is_refused():
    assert "maximum context length" in create_validator("xai", window=10)(build_request(HISTORY, get_model("xai")))


@pytest.mark.parametrize("name", ["anthropic", "haiku", "openai", "openai-chat", "mistral", "google", "ollama"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_the_sdks_types_fail_an_unknown_field(name, is_nested):
    request = build_request(HISTORY, get_model(name))
    arguments = request.protocol, get_model(name).connection.provider, request.body, request.headers
    check_with_sdk(*arguments)
    turns = next(field for field in ("messages", "input", "contents") if field in request.body)
    mutate_request(request, f"{turns}.1.colour" if is_nested else "colour", "green")
    with pytest.raises((AssertionError, ValidationError)):
        check_with_sdk(*arguments)
