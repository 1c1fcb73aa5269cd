from datetime import timedelta
from email.utils import format_datetime

import orjson
import pytest

from branchbook.core.ids import get_utc_now
from branchbook.providers.protocols.errors import classify_error, classify_response

QUOTA_MESSAGE = "You exceeded your current quota, please check your plan and billing details."


def build_failure(status, error, headers=None):
    body = error if isinstance(error, bytes) else orjson.dumps({"error": error})
    return classify_response(status, body, headers or {}).to_failure()


def build_gemini_quota_error(quota_id):
    details = [{"violations": [{"quotaId": quota_id}]}, {"retryDelay": "12s"}]
    return {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": QUOTA_MESSAGE, "details": details}


@pytest.mark.parametrize(
    ("status", "error", "kind", "transient"),
    [
        (402, b"", "billing", False),
        (429, {"code": "insufficient_quota", "message": QUOTA_MESSAGE}, "billing", False),
        (429, {"code": "project_spend_limit_exceeded"}, "billing", False),
        (400, {"message": "Your credit balance is too low"}, "billing", False),
        (400, {"message": "You have reached your specified workspace API usage limits"}, "billing", False),
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, "billing", False),
        (429, build_gemini_quota_error("RequestsPerDayPerProject"), "billing", False),
        (429, build_gemini_quota_error("RequestsPerMinutePerProject"), "rate_limit", True),
        (429, {"code": "1113"}, "billing", False),
        (429, {"code": "1302"}, "rate_limit", True),
        (401, b"Unauthorized", "auth", False),
        (400, {"message": "Bad", "details": [{"reason": "API_KEY_INVALID"}]}, "auth", False),
        (403, {"message": "Your input was flagged by moderation"}, "refused", False),
        (400, {"message": "9000 tokens are over the maximum context length (8192)"}, "overflow", False),
        (429, {"message": "Too many tokens a minute: reduce the length of the messages"}, "rate_limit", True),
        (400, {"message": "prompt is too long: 9 > 8"}, "overflow", False),
        (400, {"message": "The input token count (9) exceeds the maximum (8)"}, "overflow", False),
        (400, {"type": "exceed_context_size_error"}, "overflow", False),
        (500, "the input length exceeds the context length", "overflow", False),
        (400, {"message": "Provider returned error", "metadata": {"raw": "Prompt too long"}}, "overflow", False),
        (413, b"", "overflow", False),
        (413, {"code": "rate_limit_exceeded"}, "rate_limit", False),
        (400, b"", "bad_request", False),
        (404, "model 'oak' not found", "bad_request", False),
        (500, {"message": "image input is not supported"}, "bad_request", False),
        (400, {"code": "tool_use_failed"}, "cut_short", True),
        (408, b"", "timeout", True),
        (502, b"<html>Bad gateway</html>", "overloaded", True),
        (529, {"type": "overloaded_error"}, "overloaded", True),
    ],
)
def test_statuses(status, error, kind, transient):
    result = build_failure(status, error)
    assert (result.kind, result.transient, result.status) == (kind, transient, status)


@pytest.mark.parametrize(
    ("event", "kind"),
    [
        ({"type": "error", "error": {"type": "overloaded_error"}}, "overloaded"),
        ({"type": "error", "error": {"type": "authentication_error"}}, "auth"),
        ({"type": "error", "code": "rate_limit_exceeded", "message": "Slow down"}, "rate_limit"),
        ({"error": {"code": 400, "message": "No"}}, "bad_request"),
        ({"error": "runner crashed"}, "cut_short"),
        ({"base_resp": {"status_code": 1008, "status_msg": "No funds"}}, "billing"),
    ],
)
def test_errors_in_a_stream(event, kind):
    assert classify_error(event).kind == kind


def test_delays():
    assert build_failure(429, b"", {"retry-after-ms": "250", "retry-after": "9"}).retry_after == 0.25
    assert build_failure(429, b"", {"retry-after": "9"}).retry_after == 9
    retry_date = format_datetime(get_utc_now() + timedelta(hours=1), usegmt=True)
    assert build_failure(429, b"", {"retry-after": retry_date}).retry_after == pytest.approx(3600, abs=60)
    assert build_failure(429, build_gemini_quota_error("PerMinute")).retry_after == 12
    assert {build_failure(429, b"", {"retry-after": text}).retry_after for text in ("soon", "nan", "inf")} == {None}


def test_the_server_may_say_whether_to_retry_except_for_billing():
    assert not build_failure(500, b"", {"x-should-retry": "false"}).transient
    assert build_failure(400, b"", {"x-should-retry": "true"}).transient
    assert not build_failure(402, b"", {"x-should-retry": "true"}).transient


def test_the_providers_message_precedes_the_remedy():
    assert build_failure(401, "Bad key").message == "Bad key. Check this connection's key."
    assert build_failure(401, "Bad key").hint == "connections"


def test_a_key_is_redacted_before_the_message_is_truncated():
    for padding in range(560, 610):
        message = (
            classify_error({"error": "x" * padding + "sk-secret/0123456789"}).to_failure("sk-secret/0123456789").message
        )
        assert "sk-" not in message
    assert classify_error({"error": "Key x is expired"}).to_failure("x").message.startswith("Key [key] is expired")
