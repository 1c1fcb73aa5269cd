"""Streams that are split at any offset, in providers' dialects, or corrupt."""

import random
from decimal import Decimal

import orjson
import pytest

from branchbook.core.quirks import Quirks
from branchbook.core.usage import Usage
from branchbook.providers.backends.base import CallAttempt
from branchbook.providers.protocols import reply_accumulator
from tests.providers.protocols.request_fixtures import (
    build_chat_stream,
    build_model,
    build_request,
    build_sse,
    decode_chunks,
    get_text,
    get_tool_calls,
    split_randomly,
)
from tests.support.mock_protocols import RESPONSE_ENCODERS
from tests.support.mock_provider import PROTOCOLS, MockResponse, ReceivedRequest

FULL_ANSWER = MockResponse("Let me look.", "Need data", [("tide", {"pier": "North"}), ("moon", {})])
every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


def build_frames(protocol, answer):
    encoder = RESPONSE_ENCODERS[protocol](ReceivedRequest(protocol, "oak", "", {}, {}), answer)
    return [*encoder.iter_content(), *encoder.iter_ending()]


def decode_answer(protocol, answer):
    return decode_chunks(build_model(protocol), *build_frames(protocol, answer))


@every_protocol
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_decoding_is_independent_of_line_endings_and_chunking(protocol, line_end):
    data = b"".join(build_frames(protocol, FULL_ANSWER)).replace(b"\r\n", b"\n")
    baseline, rng = decode_chunks(build_model(protocol), data), random.Random(1)
    assert (get_text(baseline), get_text(baseline, "reasoning"), baseline.failure) == (
        "Let me look.",
        "Need data",
        None,
    )
    assert get_tool_calls(baseline) == FULL_ANSWER.tool_calls
    for variant in (data, b"\xef\xbb\xbf" + data, data.rstrip()):
        for _ in range(10):
            outcome = decode_chunks(build_model(protocol), *split_randomly(variant.replace(b"\n", line_end), rng, 400))
            assert (outcome.parts, outcome.usage, outcome.failure) == (baseline.parts, baseline.usage, None)


@every_protocol
def test_a_stream_truncated_before_its_end_marker_fails(protocol):
    chunks = build_frames(protocol, FULL_ANSWER)
    marker = -3 if protocol == "openai-chat" else -1
    data = b"".join(chunks[:marker]) + chunks[marker].rstrip()[:-1]
    for length in [0, *range(30, len(data), 11), len(data)]:
        outcome = decode_chunks(build_model(protocol), data[:length])
        assert (outcome.failure.kind, outcome.failure.transient) == ("cut_short", True), data[:length]
        assert "Let me look.".startswith(get_text(outcome))


@every_protocol
@pytest.mark.parametrize("separator", ["\u2028", "\u2029", "\x85"])
def test_unicode_separators_do_not_end_a_line(protocol, separator):
    outcome = decode_answer(protocol, MockResponse([f"north{separator}south"]))
    assert (get_text(outcome), outcome.usage.output_tokens) == (f"north{separator}south", 1)


@every_protocol
def test_surrogates_are_joined_or_replaced(protocol):
    data = b"".join(build_frames(protocol, MockResponse(["aHIGH", "LOWb", "LOWc"], "LOW", [("f", {"xLOW": "HIGH"})])))
    outcome = decode_chunks(build_model(protocol), data.replace(b"HIGH", b"\\ud83d").replace(b"LOW", b"\\ude00"))
    assert get_text(outcome) == "a😀b\ufffdc"
    assert all(part.model_dump_json() for part in outcome.parts)


@every_protocol
def test_reaching_the_output_cap_is_detected(protocol):
    outcome = decode_answer(protocol, MockResponse("Once upon", capped=True))
    assert (outcome.receipt.capped, outcome.failure, outcome.receipt.served_model) == (True, None, "oak")
    assert not decode_answer(protocol, MockResponse("The end")).receipt.capped


@every_protocol
def test_missing_usage_is_unknown(protocol):
    outcome = decode_answer(protocol, MockResponse("Hi", usage=None))
    assert (outcome.usage, outcome.usage_is_final, outcome.failure) == (None, False, None)


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses", "anthropic"])
def test_cached_tokens_are_counted_once(protocol):
    counts = {"cache_read_tokens": 6_000, "cache_write_tokens": 4_000, "cache_write_long_tokens": 1_000}
    outcome = decode_answer(protocol, MockResponse("Hi", usage=Usage(input_tokens=10_100, output_tokens=500, **counts)))
    assert (outcome.usage.input_tokens, outcome.usage.uncached_tokens) == (10_100, 100)
    assert outcome.usage.model_dump(include=set(counts)) == counts


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses", "anthropic"])
@pytest.mark.parametrize("raw_arguments", ['{"pier": "No', "[1]", '{"a":' * 500 + "1" + "}" * 500])
def test_arguments_that_are_no_object_are_malformed(protocol, raw_arguments):
    (call,) = decode_answer(protocol, MockResponse(tool_calls=[("tide", raw_arguments)])).parts
    assert (call.arguments, call.malformed) == ({}, raw_arguments)


def test_a_call_truncated_by_the_cap_is_malformed():
    call = {"tool_calls": [{"index": 0, "id": "a", "function": {"name": "wipe", "arguments": ""}}]}
    assert decode_chunks(build_model(), build_chat_stream(call, finish="length")).parts[0].malformed


@pytest.mark.parametrize("numbering", [{}, {"index": 0}])
def test_calls_without_distinct_indexes_are_separated(numbering):
    calls = [{"id": name, "function": {"name": name, "arguments": "{}"}, **numbering} for name in "ab"]
    assert get_tool_calls(decode_chunks(build_model(), build_chat_stream({"tool_calls": calls}))) == [
        ("a", {}),
        ("b", {}),
    ]


def test_missing_and_repeated_call_ids_become_unique():
    parts = [{"functionCall": {"name": "f", **id_field}} for id_field in ({}, {}, {"id": "x"}, {"id": "x"})]
    outcome = decode_chunks(
        build_model("gemini"), build_sse({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]})
    )
    assert len({part.id for part in outcome.parts} - {""}) == 4


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ({"total_tokens": 1500, "completion_tokens_details": {"reasoning_tokens": 400}}, (None, 500, 400)),
        ({"total_tokens": 1162}, (None, 162, 62)),
        ({"total_tokens": 1100, "completion_tokens_details": {"reasoning_tokens": 40}}, (None, 100, 40)),
        ({"prompt_cache_hit_tokens": 512}, (512, 100, None)),
        ({"cached_tokens": 7}, (7, 100, None)),
        ({"completion_tokens": -1}, (None, None, None)),
    ],
    ids=["xai", "gemini", "openai", "deepseek", "kimi", "nonsense"],
)
def test_usage_dialects(raw, expected):
    usage = decode_chunks(
        build_model(), build_chat_stream("Hi", usage={"prompt_tokens": 1000, "completion_tokens": 100, **raw})
    ).usage
    assert (usage.cache_read_tokens, usage.output_tokens, usage.reasoning_tokens) == expected


@pytest.mark.parametrize(
    ("raw", "usd"),
    [
        ({"cost_in_usd_ticks": 50_000_000}, "0.005"),
        ({"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}, "0.021"),
        ({"cost": 0.02, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.02}}, "0.02"),
    ],
)
def test_reported_cost(raw, usd):
    assert decode_chunks(build_model(), build_chat_stream("Hi", usage=raw)).receipt.reported_usd == Decimal(usd)


def test_done_alone_is_no_end_marker():
    text, counts = {"choices": [{"delta": {"content": "Hi"}}]}, {"choices": [], "usage": {"prompt_tokens": 3}}
    assert decode_chunks(build_model(), build_sse(text, b"[DONE]")).failure.kind == "cut_short"
    assert decode_chunks(build_model(), build_sse(text, counts, b"[DONE]")).failure is None


def test_a_filtered_reply_keeps_its_counts():
    outcome = decode_chunks(build_model(), build_chat_stream("Hm", finish="content_filter", usage={"prompt_tokens": 3}))
    assert (outcome.failure.kind, outcome.usage.input_tokens) == ("refused", 3)
    assert (
        decode_chunks(build_model("gemini"), build_sse({"promptFeedback": {"blockReason": "OTHER"}})).failure.kind
        == "refused"
    )


def test_events_over_several_lines_and_comments():
    event = b': ping\r\n\r\ndata: {"choices":\r\ndata: [{"delta": {"content": "Hi"}}]}\r\n\r\ndata: ping\n\n'
    outcome = decode_chunks(build_model(), *(bytes([byte]) for byte in event + build_chat_stream()))
    assert (get_text(outcome), outcome.failure) == ("Hi", None)


def test_a_corrupt_event_is_not_skipped():
    assert (
        "corrupt"
        in decode_chunks(build_model(), b'data: {"choices": [{"del\n\n' + build_chat_stream("rest")).failure.message
    )


@every_protocol
def test_an_indented_document(protocol):
    document = RESPONSE_ENCODERS[protocol](ReceivedRequest(protocol, "oak", "", {}, {}), FULL_ANSWER).build_document()
    outcome = decode_chunks(build_model(protocol), *split_randomly(orjson.dumps(document, option=1), random.Random(1)))
    assert (get_text(outcome), get_text(outcome, "reasoning"), outcome.failure) == ("Let me look.", "Need data", None)
    assert get_tool_calls(outcome) == FULL_ANSWER.tool_calls
    assert outcome.usage_is_final


def test_encrypted_reasoning_that_comes_only_at_the_end():
    chunks = build_frames("openai-responses", MockResponse("Yes", "Hmm"))
    early_chunks = [chunk.replace(b"encrypted_content", b"other") for chunk in chunks[:-1]]
    assert (
        decode_chunks(build_model("openai-responses"), *early_chunks, chunks[-1]).parts[0].native["encrypted_content"]
    )


@pytest.mark.parametrize(
    ("content", "reasoning", "answer"),
    [
        ("six times seven</think>42", "six times seven", "42"),
        ("\n<think>\nsix times seven</think>\n\n42", "six times seven", "42"),
        ("<think>\n\n</think>\n\n42", "", "42"),
        ("<think>never closed </th", "never closed </th", ""),
        ("<think>say `</think>` ```</think>Use </think>", "say `</think>` ```", "Use </think>"),
        ("End with `</think>` always.", "", "End with `</think>` always."),
        ("```xml\n</think>\n```\n", "", "```xml\n</think>\n```\n"),
        ("Write <think> and then </think>.", "", "Write <think> and then </think>."),
        ("1 < 2 <", "", "1 < 2 <"),
    ],
)
def test_think_tags(content, reasoning, answer):
    for deltas in [list(content), *([content[:offset], content[offset:]] for offset in range(len(content)))]:
        outcome = decode_chunks(build_model(quirks=Quirks(think_tags=True)), build_chat_stream(*deltas))
        assert (get_text(outcome, "reasoning"), get_text(outcome)) == (reasoning, answer), deltas
    assert get_text(decode_chunks(build_model(), build_chat_stream(content))) == content


def test_the_answer_is_timed_from_after_the_closing_tag():
    chunks = build_chat_stream("six", " sevens</th", "ink>", "42").splitlines(keepends=True)[::2]
    timing = decode_chunks(build_model(quirks=Quirks(think_tags=True)), *chunks).timing
    assert (timing.ttft_ms, timing.first_answer_ms) == (1000, 4000)


def test_version_changes_with_the_text():
    attempt, parts_by_version = CallAttempt(build_request(build_model(quirks=Quirks(think_tags=True)))), {}
    for line in build_chat_stream("a", "b</think>", "c").splitlines(keepends=True):
        attempt.decoder.feed(line, 0)
        parts = [(part.type, part.text) for part in attempt.get_outcome().parts]
        assert parts_by_version.setdefault(attempt.version, parts) == parts
    assert parts == [("reasoning", "ab"), ("text", "c")]


def test_limits(monkeypatch):
    assert "characters" in decode_chunks(build_model(), build_chat_stream(*["x" * 1_000_000] * 9)).failure.message
    assert "32 MiB" in decode_chunks(build_model(), b"data: ", *[b"x" * 2**20] * 33).failure.message
    monkeypatch.setattr(reply_accumulator, "MAX_BLOCKS", 5)
    assert "5 parts" in decode_answer("ollama", MockResponse(tool_calls=[("f", {})] * 6)).failure.message


INVALID_VALUES = [None, True, -1, 1e300, "", "x", "LONE", [], [None], [[1]], {}, {"type": None}, {"a": {"b": "LONE"}}]


def mutate_value(value, rng):
    if rng.random() < 0.03:
        return rng.choice(INVALID_VALUES)
    if isinstance(value, dict):
        return {name: mutate_value(item, rng) for name, item in value.items() if rng.random() > 0.02}
    return [mutate_value(item, rng) for item in value] if isinstance(value, list) else value


@every_protocol
def test_fuzzed_streams_give_an_outcome_that_can_be_stored(protocol):
    chunks, rng = build_frames(protocol, FULL_ANSWER), random.Random(protocol)
    events = [orjson.loads(chunk[chunk.index(b"{") :]) for chunk in chunks if b"{" in chunk]
    for iteration in range(600):
        if iteration % 3:
            lines = [orjson.dumps(mutate_value(event, rng)).replace(b"LONE", b"\\udc00") for event in events]
            data = b"\n".join(lines) if protocol == "ollama" else build_sse(*lines)
        else:
            data = bytearray(b"".join(chunks))
            for _ in range(3):
                data[rng.randrange(len(data))] = rng.randrange(256)
        outcome = decode_chunks(build_model(protocol), *split_randomly(bytes(data), rng, 4))
        for value in filter(None, (*outcome.parts, outcome.receipt, outcome.usage, outcome.failure)):
            assert type(value).model_validate_json(value.model_dump_json()) == value


@pytest.mark.parametrize("reason", ["SAFETY", "ESCALATION", "PUP_LIMITED_DISABLED", "MODEL_ARMOR"])
def test_a_reply_that_gemini_blocked_is_a_refusal(reason):
    candidate = {"content": {"parts": [{"text": "First"}]}, "finishReason": reason}
    assert decode_chunks(build_model("gemini"), build_sse({"candidates": [candidate]})).failure.kind == "refused"
