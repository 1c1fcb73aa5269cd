"""Replies that end in an error, with no content, or with a request to continue."""

from dataclasses import replace
from decimal import Decimal

import pytest

from branchbook.core.ids import get_utc_now
from branchbook.core.messages import AssistantMessage, Text, ToolCall, ToolMessage, ToolResult
from branchbook.providers.catalog.pricing import compute_call_cost
from branchbook.providers.protocols.errors import classify_error
from tests.providers.protocols.request_fixtures import (
    build_model,
    build_request,
    build_sse,
    build_user_message,
    decode_chunks,
    get_text,
    send_request,
)
from tests.support.mock_provider import PROTOCOLS, MockResponse

GEMINI_4 = build_model("gemini", "google", "gemini-4-neon", max_output=65_536, context_window=1_048_576)


@pytest.mark.parametrize("status", [None, 400, 500])
@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ({"message": "Cannot truncate prompt with n_keep (9100) >= n_ctx (4096)"}, "overflow"),
        ("Context size has been exceeded.", "overflow"),
        ("Trying to keep the first 9100 tokens when context the overflows.", "overflow"),
        ("litellm.ContextWindowExceededError", "overflow"),
        ("Input is too long for requested model.", "overflow"),
        ("Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8193", "overflow"),
        ("The decoder prompt (length 9100) is longer than the maximum model length of 4096", "overflow"),
        ({"code": "invalid_prompt", "message": "No"}, "bad_request"),
        ({"code": "bio_policy", "message": "No"}, "refused"),
        ({"code": "misalignment_policy_violation", "type": "server_error", "message": "No"}, "refused"),
        ({"code": "data_residency_mismatch", "message": "No"}, "bad_request"),
        ({"code": "image_too_large", "message": "No"}, "bad_request"),
    ],
)
def test_a_permanent_error_is_not_transient_with_any_status(error, kind, status):
    provider_error = classify_error({"error": error}, status)
    assert (provider_error.kind, provider_error.transient) == (kind, False)


@pytest.mark.parametrize(
    ("error", "is_transient"),
    [
        ({"code": "never_seen_before", "message": "No"}, False),
        ({"code": "never_seen_before", "message": "Please try again with another prompt."}, False),
        ("Something happened", False),
        ({"code": "server_error"}, True),
        ({"status": "UNAVAILABLE"}, True),
        ("The model is overloaded", True),
    ],
)
def test_only_a_known_error_in_a_stream_is_transient(error, is_transient):
    assert classify_error({"error": error}).transient == is_transient


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_empty_reply_fails_and_keeps_its_usage(provider, protocol):
    provider.set_responses("oak", MockResponse(""))
    outcome = send_request(provider, build_request(build_model(protocol)))
    assert "empty reply" in outcome.failure.message
    assert (outcome.failure.transient, outcome.usage_is_final) == (False, True)


def test_a_tool_loop_may_end_with_an_empty_step_after_its_answer(provider):
    step = AssistantMessage(parts=(Text(text="Saved."), ToolCall(id="a", name="save", arguments={})))
    results = ToolMessage(results=(ToolResult(call_id="a", name="save", text="ok"),))
    provider.set_responses("oak", MockResponse(""))
    assert (
        send_request(
            provider, build_request(build_model("anthropic"), [build_user_message("Save"), step, results])
        ).failure
        is None
    )


@pytest.mark.parametrize(
    ("reason", "kind"),
    [
        ("max_output_tokens", None),
        ("content_filter", "refused"),
        ("reasoning_deadline_exceeded", "cut_short"),
        ("max_messages", "cut_short"),
        (None, "cut_short"),
    ],
)
def test_only_the_output_cap_reads_as_capped_on_responses(reason, kind):
    end = {"type": "response.incomplete", "response": {"incomplete_details": {"reason": reason}}}
    outcome = decode_chunks(
        build_model("openai-responses"), build_sse({"type": "response.output_text.delta", "delta": "Hi"}, end)
    )
    assert (outcome.failure and outcome.failure.kind, outcome.receipt.capped) == (kind, kind is None)
    assert get_text(outcome) == "Hi"


def build_gemini_answer(text, input_tokens, output_tokens, token=None):
    ending = {"finishReason": "CONTINUATION", "continuationToken": token} if token else {"finishReason": "STOP"}
    usage = {"promptTokenCount": input_tokens, "candidatesTokenCount": output_tokens}
    candidate = {"content": {"parts": [{"text": text}]}, **ending}
    return MockResponse(raw=[build_sse({"candidates": [candidate], "usageMetadata": usage})])


def test_gemini_is_continued_and_every_request_is_counted(provider):
    answers = build_gemini_answer("One ", 100, 65_536, "dG9rZW4="), build_gemini_answer("two", 65_636, 10)
    provider.set_responses(GEMINI_4.id, *answers)
    outcome = send_request(provider, build_request(GEMINI_4, max_tokens=200_000))
    first, second = (received.body for received in provider.requests)
    assert first["generationConfig"]["maxOutputTokens"] == 200_000
    assert second == first | {"continuationToken": "dG9rZW4="}
    assert (get_text(outcome), outcome.failure, outcome.receipt.capped) == ("One two", None, False)
    assert (outcome.usage.input_tokens, outcome.usage.output_tokens, outcome.usage_is_final) == (65_736, 65_546, True)


def test_each_continuation_has_its_own_price_tier(provider):
    target = build_model("gemini", "google", "gemini-3.1-pro-preview")
    provider.set_responses(
        target.id, build_gemini_answer("a", 150_000, 1000, "t"), build_gemini_answer("b", 151_000, 1000)
    )
    outcome = send_request(provider, build_request(target))
    cost = compute_call_cost(target, outcome.usage, outcome.receipt, get_utc_now())
    assert (cost.usd, cost.source) == (Decimal("0.626"), "computed")


@pytest.mark.parametrize("is_cap_reserved", [False, True])
def test_continuations_end_at_the_output_cap(provider, is_cap_reserved):
    def build_answer(received):
        output_so_far = 1000 * (len(provider.requests) - 1)
        allowed = received.body["generationConfig"]["maxOutputTokens"] - output_so_far
        return build_gemini_answer("a", 500 + output_so_far, min(1000, allowed), "t")

    provider.set_responses(GEMINI_4.id, build_answer)
    outcome = send_request(provider, replace(build_request(GEMINI_4, max_tokens=9500), is_cap_reserved=is_cap_reserved))
    assert outcome.receipt.capped
    if is_cap_reserved:
        assert len(provider.requests) > 1
        assert outcome.usage.input_tokens + outcome.usage.output_tokens <= 500 + 9500
    else:
        assert outcome.usage.output_tokens == 9500


def test_a_refused_continuation_keeps_the_text_and_stays_billed(provider):
    provider.set_responses(GEMINI_4.id, build_gemini_answer("One", 100, 50, "t"), MockResponse(status=503))
    outcome = send_request(provider, build_request(GEMINI_4))
    assert (get_text(outcome), outcome.failure.kind, outcome.accepted) == ("One", "overloaded", True)
    assert outcome.usage.output_tokens == 50


@pytest.mark.parametrize("ending", [[], [{"choices": [{"delta": {}, "finish_reason": "stop"}]}, b"[DONE]"]])
def test_the_last_running_total_is_kept(ending):
    events = [
        {"choices": [{"delta": {"content": "a"}}], "usage": {"prompt_tokens": 9, "completion_tokens": tokens}}
        for tokens in (1, 2, 3)
    ]
    outcome = decode_chunks(build_model(), build_sse(*events, *ending))
    assert (outcome.usage.output_tokens, outcome.usage_is_final) == (3, bool(ending))
