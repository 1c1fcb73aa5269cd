"""Checks a request's body against the official SDKs' own types. A field that they do not know fails."""

from collections.abc import Iterator
from functools import cache

from pydantic import TypeAdapter

# Other hosts' additions to Chat Completions, which OpenAI's SDK cannot know.
_VENDOR_FIELDS = {
    *("thinking", "enable_thinking", "reasoning", "chat_template_kwargs", "random_seed", "cache_control"),
    *("reasoning_content", "reasoning_details", "extra_content"),
}
_adapter = cache(TypeAdapter)


def validate_body(params, body):
    """What the SDK's type keeps of a body. It drops unknown fields, and checks iterables only when read."""

    def read(value):
        if isinstance(value, dict):
            return {name: read(item) for name, item in value.items()}
        return [read(item) for item in value] if isinstance(value, list | Iterator) else value

    return read(_adapter(params).validate_python(body))


def check_with_sdk(protocol, provider_id, body, headers):
    match protocol:
        case "anthropic":
            from anthropic.types import message_create_params as plain
            from anthropic.types.beta import message_create_params as beta

            # The SDK speaks only the current version, which has no temperature.
            body = _drop_fields(body, {"temperature"}) if headers["anthropic-version"] == "2023-06-01" else body
            params = (beta if "anthropic-beta" in headers else plain).MessageCreateParamsStreaming
            assert validate_body(params, body) == body
        case "openai-responses":
            from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

            assert validate_body(ResponseCreateParamsStreaming, body) == body
        case "openai-chat":
            from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

            body = body if provider_id in ("openai", "azure") else _strip_vendor_fields(body)
            assert validate_body(CompletionCreateParamsStreaming, body) == body
        case "gemini":
            from google.genai import types

            for content in body["contents"]:
                types.Content.model_validate(content)
            rest = _drop_fields(body, {"contents", "generationConfig"})
            types.GenerateContentConfig.model_validate(body.get("generationConfig", {}) | rest)
        case "ollama":
            _check_ollama(body)


def _drop_fields(value, names):
    return {name: item for name, item in value.items() if name not in names}


def _strip_vendor_fields(body):
    messages = [_drop_fields(message, _VENDOR_FIELDS) for message in body["messages"]]
    for message in messages:
        if "tool_calls" in message:
            message["tool_calls"] = [_drop_fields(call, _VENDOR_FIELDS) for call in message["tool_calls"]]
        if isinstance(message["content"], list):
            message["content"] = [
                _drop_fields(part, {"cache_control"}) for part in message["content"] if part["type"] != "thinking"
            ]
    return _drop_fields(body, _VENDOR_FIELDS) | {"messages": messages}


def _check_ollama(body):
    from ollama._types import ChatRequest, Image, Message, Options

    # The server has these fields, and the SDK does not.
    body = _drop_fields(body, {"truncate", "shift"})
    messages = [_drop_fields(message, {"tool_call_id"}) for message in body["messages"]]
    for message in messages:
        if "tool_calls" in message:
            message["tool_calls"] = [_drop_fields(call, {"id"}) for call in message["tool_calls"]]
    original = [
        item | {"images": [Image(value=data) for data in item["images"]]} if "images" in item else item
        for item in messages
    ]
    # A request would take any mapping for a message.
    original = [Message.model_validate(item).model_dump(exclude_none=True) for item in original]
    validated = ChatRequest.model_validate(body | {"messages": original}).model_dump(exclude_none=True)
    assert validated == body | {"messages": messages}
    assert body["options"].keys() <= Options.model_fields.keys()
