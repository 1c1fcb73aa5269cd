"""Validation rules of the Responses API."""

import re
from itertools import pairwise

from tests.support.request_validators.parsed_request import check_openai_call, check_openai_settings, iter_nodes


def find_violations(request):
    body, items = request.body, request.body["input"]
    yield from check_openai_settings(
        request, body.get("reasoning", {}).get("effort"), body.get("text", {}).get("format", {})
    )
    if request.is_openai and body.get("max_output_tokens", 16) < 16:
        yield "max_output_tokens is below the minimum"
    if body.keys() & {"stop", "seed"}:
        yield "unknown parameter"
    waiting = []
    for item, following in pairwise([*items, {}]):
        if item["type"] == "reasoning":
            yield from _check_reasoning(request, item, following)
        elif item["type"] == "function_call":
            waiting.append(item["call_id"])
            yield from check_openai_call(item["call_id"], item["name"])
            if not re.fullmatch(r"fc[A-Za-z0-9_-]{0,62}", item.get("id", "fc")):
                yield "invalid item id"
        elif item["type"] == "function_call_output":
            if item["call_id"] not in waiting:
                yield "no call found for this output"
            waiting.remove(item["call_id"])
        elif item["role"] == "assistant" and any(node.get("type") == "input_text" for node in iter_nodes(item)):
            yield "input_text is not allowed in an assistant message"
        for node in iter_nodes(item):
            if node.get("type") == "input_image":
                yield from request.check_data_url(node["image_url"])
    if waiting:
        yield "no output found for a function call"


def _check_reasoning(request, item, following):
    if "id" in item and "id" not in following:
        yield "a reasoning item was given without its required following item"
    if "encrypted_content" in item and item["encrypted_content"] not in request.issued:
        yield "the encrypted content could not be verified"
    if "encrypted_content" not in item and request.is_openai and request.body.get("store") is False:
        yield "the reasoning item was not found"
