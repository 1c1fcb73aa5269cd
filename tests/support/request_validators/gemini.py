"""Validation rules of the Gemini API."""

from base64 import b64encode
from itertools import pairwise

import orjson

from tests.support.request_validators.parsed_request import iter_nodes

_SKIP = "skip_thought_signature_validator"
PLACEHOLDERS = {_SKIP, b64encode(_SKIP.encode()).decode()}


def find_violations(request):
    contents = request.body.get("contents")
    if not contents or any(not item["parts"] or item["role"] not in ("user", "model") for item in contents):
        yield "contents and their parts are required"
    yield from _check_calls(request, contents)
    yield from _check_settings(request)
    images = [node["inlineData"] for node in iter_nodes(contents) if "inlineData" in node]
    for image in (item for item in images if item["mimeType"] != "application/pdf"):
        yield from request.check_image(image["mimeType"], image["data"])
    if images[3600:] or len(orjson.dumps(request.body)) > 20_000_000:
        yield "the request's payload is too large"


def _select_parts(turn, kind):
    return [part for part in turn["parts"] if kind in part]


def _check_calls(request, contents):
    is_old, edge, unsigned = request.matches_model(r"gemini-2\."), {"role": None, "parts": []}, False
    for before, turn in pairwise([edge, *contents, edge]):
        calls, responses = _select_parts(turn, "functionCall"), _select_parts(turn, "functionResponse")
        if calls and before["role"] != "user":
            yield "a function call must come straight after a user turn or a function response"
        if len(responses) != len(_select_parts(before, "functionCall")):
            yield "the numbers of function responses and calls must match"
        for response in (part["functionResponse"] for part in responses):
            if any("$ref" in node for node in iter_nodes(response["response"])):
                yield "the reference matches no part"
            if is_old and "parts" in response:
                yield "multimodal function responses are not supported"
        if any(
            part["thoughtSignature"] not in {*PLACEHOLDERS, *request.issued}
            for part in _select_parts(turn, "thoughtSignature")
        ):
            yield "invalid thought signature"
        if turn["role"] == "user" and not responses:
            unsigned = False
        unsigned = unsigned or bool(calls and "thoughtSignature" not in calls[0])
    if unsigned and not is_old:
        yield "function call is missing a thought signature"


def _check_settings(request):
    body, config = request.body, request.body.get("generationConfig", {})
    thinking = config.get("thinkingConfig", {})
    level = thinking.get("thinkingLevel")
    unsupported = {
        "MINIMAL": request.matches_model(r"gemini-(3\.1-pro|3\.[78]-flash|4)"),
        "XHIGH": not request.matches_model(r"4-hydrogen|4-neon|helium"),
        **dict.fromkeys(("LOW", "MEDIUM", "HIGH"), False),
    }
    if level and (unsupported.get(level, True) or request.matches_model(r"gemini-2\.") or "thinkingBudget" in thinking):
        yield "unsupported thinking level"
    if thinking.get("thinkingBudget") == 0 and request.matches_model("-pro"):
        yield "unsupported thinking budget"
    if config.keys() & {"presencePenalty", "frequencyPenalty"}:
        yield "penalty is not enabled"
    if "toolConfig" in body and "tools" not in body:
        yield "function calling config is not allowed without declarations"
    if "cachedContent" in body and body.keys() & {"systemInstruction", "tools"}:
        yield "cachedContent is not allowed with a system instruction or tools"
