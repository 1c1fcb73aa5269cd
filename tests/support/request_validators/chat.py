"""Validation rules of Chat Completions, by host."""

import re
from itertools import pairwise

from tests.support.request_validators.gemini import PLACEHOLDERS
from tests.support.request_validators.parsed_request import (
    check_openai_call,
    check_openai_settings,
    is_openai_reasoning,
)

_MISTRAL_FIELDS = {
    *("model", "messages", "stream", "temperature", "top_p", "max_tokens", "stop", "random_seed", "n"),
    *("response_format", "tools", "tool_choice", "parallel_tool_calls", "reasoning_effort"),
}
# These hosts run a model's own chat template, which may insist that the roles take turns.
_TEMPLATED = ("llamacpp", "lmstudio", "vllm")


def find_violations(request):
    body = request.body
    yield from _check_messages(request)
    yield from check_openai_settings(
        request, body.get("reasoning_effort"), body.get("response_format", {}).get("json_schema", {})
    )
    if "stream_options" in body and not body.get("stream"):
        yield "stream_options needs stream"
    if host_rules := _HOSTS.get(request.host.removesuffix("-cn")):
        yield from host_rules(request)
    if request.host in _TEMPLATED:
        roles = [message["role"] for message in body["messages"]]
        if "system" in roles[1:] or any(a == b != "tool" for a, b in pairwise(["assistant", *roles])):
            yield "conversation roles must alternate"
        if roles[:2] == ["system", "assistant"]:
            yield "conversation roles must alternate"


def _check_messages(request):
    waiting = []
    for message in request.body["messages"]:
        content, calls = message.get("content"), message.get("tool_calls")
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                yield "no call found for this tool result"
            waiting.remove(message["tool_call_id"])
        elif waiting:
            break
        if calls == [] or not (content or calls):
            yield "content is required"
        for call in calls or ():
            waiting.append(call["id"])
            yield from check_openai_call(call["id"], call["function"]["name"])
        for part in content if isinstance(content, list) else ():
            if part["type"] == "image_url":
                if message["role"] != "user":
                    yield "an image is allowed only in a user message"
                yield from request.check_data_url(part["image_url"]["url"])
            if part["type"] == "file" and request.host in ("qwen", "qwen-cn", "vllm"):
                yield "unknown content type: file"
    if waiting:
        yield "no output found for a tool call"


def _find_open_steps(request):
    """The replies with calls since the last user message."""
    steps = []
    for message in request.body["messages"]:
        steps = [] if message["role"] == "user" else steps + [message] * ("tool_calls" in message)
    return steps


def _check_openai(request):
    body, effort = request.body, request.body.get("reasoning_effort")
    if "max_tokens" in body and request.matches_model(r"^(o\d|gpt-[56])"):
        yield "use max_completion_tokens"
    if "tools" in body and request.matches_model(r"^gpt-(5\.[46]|6)") and is_openai_reasoning(request, effort):
        yield "function tools with reasoning need Responses"
    max_stops = 0 if request.matches_model(r"gpt-6\.3-astra|gpt-6-luna") else 4
    is_long = body.get("prompt_cache_options", {}).get("ttl") == "12h"
    if (
        effort == "max"
        or is_long
        or len(body.get("stop", ())) > max_stops
        or ("n" in body and request.matches_model("gpt-[56]"))
    ):
        yield "unsupported parameter"


def _check_deepseek(request):
    body = request.body
    if body.get("thinking", {}).get("type") != "disabled":
        if any("reasoning_content" not in step for step in _find_open_steps(request)):
            yield "reasoning_content must be passed back"
        if body.get("tool_choice", "auto") not in ("auto", "none"):
            yield "a forced tool_choice is unsupported while thinking"
    if body.get("response_format", {}).get("type") == "json_schema":
        yield "this response_format is unavailable"


def _check_mistral(request):
    messages = request.body["messages"]
    if any(not re.fullmatch(r"[A-Za-z0-9]{9}", call["id"]) for item in messages for call in item.get("tool_calls", ())):
        yield "tool call id must be 9 letters or digits"
    roles = [message["role"] for message in messages]
    if roles[-1] == "assistant" or any({a, b} == {"tool", "user"} for a, b in pairwise(roles)):
        yield "unexpected role"
    known = {"role", "content", "tool_calls", "tool_call_id", "name", "prefix"}
    if request.body.keys() - _MISTRAL_FIELDS or any(message.keys() - known for message in messages):
        yield "extra inputs are not permitted"
    for content in (message["content"] for message in messages if isinstance(message.get("content"), list)):
        if sum(part["type"] == "thinking" for part in content) > 1:
            yield "thinking must be in one chunk"


def _check_cerebras(request):
    if "enable_thinking" in request.body or any("reasoning_content" in message for message in request.body["messages"]):
        yield "unsupported property"


def _check_groq(request):
    yield from _check_cerebras(request)
    if "response_format" in request.body and "tools" in request.body:
        yield "response_format cannot be combined with tools"


def _check_moonshot(request):
    body = request.body
    is_named = isinstance(body.get("tool_choice"), dict) and request.matches_model("kimi-k3")
    if is_named or body.get("temperature", 1) != 1 or body.get("reasoning_effort") == "none":
        yield "invalid setting for a reasoning model"


def _check_openrouter(request):
    always_reasons = request.matches_model(r"opus-5\.[56]|sonnet-5\.6|fable|mythos|gpt-6\.[23]|gpt-oss|kimi-k3")
    if always_reasons and request.body.get("reasoning", {}).get("effort") == "none":
        yield "reasoning is mandatory"
    if (
        request.matches_model("claude")
        and "tools" not in request.body
        and any("tool_calls" in m for m in request.body["messages"])
    ):
        yield "tools must be defined when the history has calls"


def _check_google(request):
    for step in () if request.matches_model(r"gemini-2\.") else _find_open_steps(request):
        signed = step["tool_calls"][0].get("extra_content", {}).get("google", {}).get("thought_signature")
        if signed not in {*PLACEHOLDERS, *request.issued}:
            yield "function call is missing a thought signature"


_HOSTS = {
    "openai": _check_openai,
    "azure": _check_openai,
    "deepseek": _check_deepseek,
    "mistral": _check_mistral,
    "cerebras": _check_cerebras,
    "groq": _check_groq,
    "moonshot": _check_moonshot,
    "openrouter": _check_openrouter,
    "google": _check_google,
}
