"""Validation rules of the Messages API. Rules about a named model hold only for Claude; the rest hold on every host."""

import re

import orjson

from tests.support.mock_protocols import create_signature
from tests.support.request_validators.parsed_request import iter_nodes

_FIELDS = {
    *("model", "max_tokens", "messages", "system", "stream", "temperature", "top_p", "top_k", "stop_sequences"),
    *("thinking", "output_config", "tools", "tool_choice", "metadata", "service_tier", "cache_control"),
}
_FIVE = {"low", "medium", "high", "xhigh", "max"}
# By the first pattern that matches: the thinking types, and the efforts.
_THINKING = {
    r"opus-5-[56]|sonnet-5-6|fable|mythos": ({"adaptive"}, _FIVE),
    r"sonnet-5-5": ({"adaptive", "between_tools"}, _FIVE),
    r"(opus|sonnet)-5|haiku-5-5|opus-4-[78]": ({"adaptive", "disabled"}, _FIVE),
    r"-4-6": ({"adaptive", "enabled", "disabled"}, _FIVE - {"xhigh"}),
    r"opus-4-5": ({"enabled", "disabled"}, {"low", "medium", "high"}),
    r"": ({"enabled", "disabled"}, set()),
}
_BINDING = r"claude-(fable-5-[12]|mythos-5-2|(opus|sonnet)-5-[56]|haiku-5-5)"


def find_violations(request):
    if "anthropic-version" not in request.headers:
        yield "anthropic-version: header is required"
    if "max_tokens" not in request.body:
        yield "max_tokens: field required"
    if not request.body["messages"]:
        yield "messages: at least one message is required"
    yield from _check_thinking(request)
    yield from _check_blocks(request)
    yield from _check_tools(request)
    yield from _check_cache(request)
    if request.matches_model("claude"):
        yield from _check_claude_settings(request)
        yield from _check_claude_schemas(request)
        yield from _check_claude_order(request)


def _get_content(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _check_thinking(request):
    body, thinking = request.body, request.body.get("thinking", {})
    has_beta = "thinking-binding-controls-2026-08-01" in request.headers.get("anthropic-beta", "")
    if body.keys() - _FIELDS or ("block_binding" in thinking and (not has_beta or thinking["type"] == "disabled")):
        yield "extra inputs are not permitted"
    if thinking.get("type") == "enabled" and not 1024 <= thinking["budget_tokens"] < body["max_tokens"]:
        yield "budget_tokens must be at least 1024 and less than max_tokens"
    drops = thinking.get("block_binding", {}).get("prefix_mismatch_behavior") == "drop_block"
    for index, message in enumerate(body["messages"]):
        for block in _get_content(message):
            if block["type"] != "thinking":
                continue
            signed = block.get("signature")
            if signed not in request.issued or signed != create_signature(request.model, block["thinking"]):
                yield "invalid signature in thinking block"
            prefixes = [_get_prefix(earlier) for earlier in request.issued[signed]] if not drops else ()
            if request.matches_model(_BINDING) and prefixes and _get_prefix(body, index) not in prefixes:
                yield "the thinking block is bound to a different conversation"


def _get_prefix(body, end=None):
    prefix = orjson.loads(orjson.dumps([body.get("system"), body.get("tools"), body["messages"][:end]]))
    for node in iter_nodes(prefix):
        node.pop("cache_control", None)
    return prefix


def _check_blocks(request):
    images = []
    for message in request.body["messages"]:
        if not message["content"]:
            yield "messages must have non-empty content"
        for block in _get_content(message):
            inner = _get_content({"content": block.get("content", [])})
            for item in (block, *inner):
                if item["type"] == "text" and not item["text"].strip():
                    yield "text blocks must be non-empty"
                if item["type"] == "image":
                    images.append(item["source"])
            if block.get("is_error") and (not inner or any(item["type"] != "text" for item in inner)):
                yield "an error result must hold only text"
    is_claude = request.matches_model("claude")
    for source in images:
        yield from request.check_image(
            source["media_type"], source["data"], is_claude and (2000 if images[20:] else 8000)
        )
    if is_claude and (images[600:] or any(len(source["data"]) > 5 * 2**20 for source in images)):
        yield "too many images, or one over 5 MB"
    if is_claude and len(orjson.dumps(request.body)) > 32_000_000:
        yield "request_too_large"


def _check_tools(request):
    used, waiting = set(), []
    for message in [*request.body["messages"], {"content": []}]:
        blocks = _get_content(message)
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        leading = [block.get("tool_use_id", "") for block in blocks[: len(waiting)]]
        if sorted(results) != sorted(waiting) or sorted(leading) != sorted(waiting):
            yield "tool_use and tool_result ids do not match"
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for call_id in waiting:
            if call_id in used or not re.fullmatch(r"[A-Za-z0-9_-]+", call_id):
                yield "tool_use ids must be unique and match the pattern"
            used.add(call_id)


def _check_cache(request):
    marked = [node for name in ("tools", "system", "messages") for node in iter_nodes(request.body.get(name))]
    marked = [node for node in marked if "cache_control" in node]
    ttls = [node["cache_control"].get("ttl", "5m") for node in marked]
    if marked[4:] or ttls != sorted(ttls) or any(node.get("type") == "thinking" for node in marked):
        yield "invalid cache_control"


def _check_claude_settings(request):
    body = request.body
    mode, effort = body.get("thinking", {}).get("type"), body.get("output_config", {}).get("effort")
    if body["max_tokens"] > (64_000 if request.matches_model("-4-5") else 128_000):
        yield "max_tokens is too large"
    sampling = body.keys() & {"temperature", "top_p", "top_k"}
    is_default = body.get("temperature", 1) == 1 and sampling <= {"temperature"}
    if sampling and request.headers["anthropic-version"] == "2026-10-21":
        yield "sampling settings are deprecated"
    if not is_default and request.matches_model(r"opus-4-[78]|claude-[a-z]+-5"):
        yield "sampling settings are deprecated"
    extra_keys = body.get("temperature", 1) != 1 or body.get("top_p", 1) < 0.95 or "top_k" in body
    if sampling >= {"temperature", "top_p"} or (mode in ("enabled", "adaptive") and extra_keys):
        yield "these sampling settings are not allowed together"
    modes, efforts = next(taken for pattern, taken in _THINKING.items() if request.matches_model(pattern))
    is_off_at_top = mode in ("disabled", "between_tools") and effort in ("xhigh", "max")
    if mode not in {None, *modes} or effort not in {None, *efforts}:
        yield "thinking type or effort is not supported by this model"
    if is_off_at_top and request.matches_model(r"opus-5$|(sonnet|haiku)-5-5"):
        yield "this effort is not supported with thinking off"
    never_forced = mode == "enabled" or request.matches_model(r"(opus|sonnet)-5-[5-9]|(fable|mythos)-5-[1-9]")
    if body.get("tool_choice", {}).get("type") in ("any", "tool") and never_forced:
        yield "tool_choice cannot force a tool"


def _check_claude_schemas(request):
    tools = request.body.get("tools", ())
    if any(tool["input_schema"].keys() & {"anyOf", "oneOf", "allOf"} for tool in tools):
        yield "unsupported tool schema"
    if sum(bool(tool.get("strict")) for tool in tools) > (256 if request.matches_model("-5-6") else 20):
        yield "too many strict tools"
    schema = request.body.get("output_config", {}).get("format", {}).get("schema", {})
    if any(node.keys() & {"minimum", "maximum", "maxItems", "uniqueItems", "oneOf"} for node in iter_nodes(schema)):
        yield "unsupported output schema"
    if any(node.get("minItems", 0) > 1 for node in iter_nodes(schema)):
        yield "unsupported output schema: minItems must be 0 or 1"
    if _has_cycle(schema, schema, ()):
        yield "unsupported output schema: it is recursive"


def _has_cycle(root, node, followed):
    for reference in (item["$ref"] for item in iter_nodes(node) if "$ref" in item):
        target = root
        for step in reference.split("/")[1:]:
            target = target[step]
        if reference in followed or _has_cycle(root, target, (*followed, reference)):
            return True
    return False


def _check_claude_order(request):
    messages = request.body["messages"]
    if any(message["role"] == "system" for message in messages) and request.matches_model("-4-[5-7]"):
        yield "unsupported role: system"
    if messages[-1]["role"] == "assistant":
        if not request.matches_model("-4-5"):
            yield "this model does not support prefill"
        if _get_content(messages[-1])[-1].get("text", "")[-1:].isspace():
            yield "the final assistant content ends with trailing whitespace"
    first_step, index = None, len(messages) - 1
    while index > 0 and _get_content(messages[index])[0]["type"] == "tool_result":
        first_step, index = messages[index - 1], index - 2
    is_budgeted = request.body.get("thinking", {}).get("type") == "enabled"
    if is_budgeted and first_step and not _get_content(first_step)[0]["type"].endswith("thinking"):
        yield "expected a thinking block at the start of the open turn"
