"""What holds for any history, however disordered, and any model."""

from copy import deepcopy
from itertools import pairwise

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from branchbook.core.messages import Reasoning, Text, ToolMessage, ToolResult, Unknown
from branchbook.core.settings import EFFORTS
from branchbook.providers.history.adapt import adapt_history
from tests.providers.history.histories import (
    BLOBS,
    TOOLS,
    build_request,
    get_model,
    make_attachment,
    make_call,
    make_image,
    make_prompt,
    make_reply,
    make_results,
)
from tests.runs.test_attachments import build_pdf
from tests.support.mock_protocols import create_signature
from tests.support.request_validators import HOSTS, create_validator
from tests.support.request_validators.sdks import check_with_sdk

NAMES = [host.name for host in HOSTS]
IDS = ["a", "call_1", "abcDEF123", "functions.tide:0", "", "x" * 70, "x" * 71]
TEXTS = ["Hello", "Low tide ", "", " \n"]
IMAGES = [make_image(kind) for kind in ("png", "gif", "webp")] + [
    make_image(size=(2100, 2)),
    make_image().copy_with(digest="lost"),
]
FILES = [*IMAGES, make_attachment("a.pdf", build_pdf()), make_attachment("a.txt", b"Notes"), Unknown(kind="audio")]
SCHEMAS = [
    {"type": "object", "properties": {"n": {"type": "integer", "minimum": 0}}},
    {"type": "object", "properties": {"next": {"$ref": "#"}}, "required": ["next"], "additionalProperties": False},
]
SETTINGS = {
    "effort": EFFORTS,
    "temperature": (0.2, 1.8),
    "max_tokens": (8, 1500, 900_000),
    "stop": (("x",), tuple("abcdefg")),
    "seed": (7,),
    "json_schema": SCHEMAS,
    "tool_choice": ("auto", "none", "required", "tide"),
    "cache": ("off", "short", "long"),
}


def format_reasoning(name):
    return f"secret of {name};"


def generate_reply(rng, name):
    """Signed as its protocol signs, or not at all."""
    model, reasoning_text = get_model(name), format_reasoning(name)
    signed = create_signature(model.id, reasoning_text)
    reasoning, other = {
        "anthropic": ({"signature": signed}, None),
        "gemini": ({"signature": signed}, {"signature": signed}),
        "openai-responses": ({"id": "rs_1", "encrypted_content": signed, "summary": [reasoning_text]}, {"id": "fc_1"}),
    }.get(model.connection.protocol, (None, None))
    parts = [Reasoning(text=reasoning_text, native=rng.choice([reasoning, reasoning, None]))] * rng.randrange(2)
    parts += [Text(text=rng.choice(TEXTS), native=other) for _ in range(rng.randrange(3))]
    parts += [Unknown(kind="image/png")] * (model.connection.protocol == "gemini" and rng.random() < 0.3)
    for _ in range(rng.choice([0, 0, 1, 3])):
        parts.append(make_call(rng.choice(IDS), rng.choice(["tide", "tide", "web.run", ""]), native=other))
    return make_reply(*parts, author=name)


def generate_history(rng, name):
    history = []
    for _ in range(rng.randrange(12)):
        kind = rng.random()
        if kind < 0.35:
            history.append(make_prompt(*rng.choices(TEXTS + FILES, k=rng.randrange(4))))
        elif kind < 0.45:
            history.append(make_results(*rng.choices(IDS, k=rng.randrange(3))))
        else:
            history.append(generate_reply(rng, rng.choice([name, rng.choice(NAMES)])))
            ids = [part.id for part in history[-1].parts if part.type == "tool_call" and rng.random() < 0.7]
            rng.shuffle(ids)
            history += [ToolMessage(results=tuple(generate_result(rng, id) for id in ids))] * bool(ids)
    return history


def generate_result(rng, id):
    images = tuple(rng.choices(IMAGES, k=rng.choice([0, 0, 2])))
    return ToolResult(call_id=id, name="tide", text=rng.choice(TEXTS), images=images, is_error=rng.random() < 0.3)


def has_content(message):
    return any(part.text.strip() if part.type == "text" else part.type != "reasoning" for part in message.parts)


def flatten_messages(messages):
    return [
        (message.role, item)
        for message in messages
        for item in (message.results if message.role == "tool" else message.parts)
    ]


parametrize_models = pytest.mark.parametrize("name", NAMES)
with_random_seed = given(rng=st.randoms(use_true_random=True))


@parametrize_models
@settings(max_examples=30)
@with_random_seed
def test_any_history_is_adapted_to_a_valid_order(name, rng):
    history, tools, model = generate_history(rng, name), rng.choice([TOOLS, TOOLS, ()]), get_model(name)
    before = deepcopy(history)
    adapted = adapt_history(history, model, BLOBS, tools)
    assert history == before
    assert adapt_history(before, model, BLOBS, tools) == adapted

    messages, call_ids = adapted.messages, []
    assert messages[0].role == "user" and messages[-1].role != "assistant"
    for message, following in pairwise([*messages, None]):
        assert following is None or following.role != message.role
        calls = [part for part in getattr(message, "parts", ()) if part.type == "tool_call"]
        answers = getattr(following, "results", ())
        assert [(item.id, item.name) for item in calls] == [(item.call_id, item.name) for item in answers]
        call_ids += [item.id for item in calls]
        if message.role == "assistant" and message.origin != model.origin:
            assert not any(part.type == "reasoning" or part.native for part in message.parts)
    assert len(set(call_ids)) == len(call_ids)

    # Wherever a request could have ended, a later one starts with the same content.
    all_items = flatten_messages(messages)
    for end in range(1, len(history)):
        earlier = adapt_history(history[:end], model, BLOBS, tools).messages
        if history[end].role == "assistant" and has_content(history[end]):
            assert messages[: len(earlier)] == earlier
        if history[end - 1].role == "user" and has_content(history[end - 1]):
            assert all_items[: len(flatten_messages(earlier))] == flatten_messages(earlier)


@parametrize_models
@settings(max_examples=30)
@with_random_seed
def test_no_history_or_setting_is_refused(name, rng):
    model, history = get_model(name), generate_history(rng, name)
    options = {field: rng.choice(values) for field, values in SETTINGS.items() if rng.random() < 0.4}
    request = build_request(history, model, rng.choice([TOOLS, TOOLS, ()]), rng.choice(["", "Be brief."]), **options)
    checker = create_validator(model.connection.provider)
    checker.grant(model.connection.provider, model.id, format_reasoning(name))
    assert checker(request) is None
    check_with_sdk(request.protocol, model.connection.provider, request.body, request.headers)
    body = orjson.dumps(request.body).decode()
    assert not any(format_reasoning(other) in body for other in NAMES if other != name)
