"""Classifies a provider's error, whether it came as a status or inside a stream."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

from branchbook.core.failure import Failure, FailureKind
from branchbook.core.formatting import truncate_line
from branchbook.core.hints import HintedText, get_hint
from branchbook.core.ids import get_utc_now
from branchbook.core.json_codec import as_string, dumps, get_path, loads, repair_surrogates
from branchbook.core.redaction import redact_secret

CHECK_URL_REMEDY = "Check the connection's base URL and protocol."

_REMEDIES: dict[FailureKind, str] = {
    "auth": HintedText("Check this connection's key.", "connections"),
    "billing": "Check your credit and spending limits with the provider.",
    "rate_limit": "Wait a little and retry, or send fewer requests at once.",
    "overloaded": "Retry in a moment, or ask another model.",
    "overflow": "Shorten the conversation, or choose a model with a larger context window.",
    "bad_request": "Check this lane's settings and attachments, or ask another model.",
    "refused": "Reword the prompt, or ask another model.",
    "timeout": "Retry, or allow more time.",
    "network": "Check that the server is running and that the base URL is correct.",
    "cut_short": "Retry to get a complete reply.",
}
_MAX_CAUSE_LENGTH = 600


@dataclass(eq=False)
class ProviderError(Exception):
    """An error before redaction. `cause` may contain a key, so display only the result of `to_failure`."""

    kind: FailureKind
    cause: str
    remedy: str | None = None
    status: int | None = None
    transient: bool = False
    retry_after: float | None = None

    def get_redacted_cause(self, *keys: str | None) -> str:
        cause = repair_surrogates(self.cause)
        for key in filter(None, keys):
            cause = redact_secret(cause, key)
        cause = truncate_line(cause, _MAX_CAUSE_LENGTH)
        return cause if cause.endswith((".", "!", "?", "…")) else f"{cause}."

    def to_failure(self, *keys: str | None) -> Failure:
        return Failure(
            kind=self.kind,
            message=f"{self.get_redacted_cause(*keys)} {self.remedy or _REMEDIES[self.kind]}",
            hint=get_hint(self.remedy or _REMEDIES[self.kind]),
            status=self.status,
            transient=self.transient,
            retry_after=self.retry_after,
        )


def build_size_limit_error(subject: str, limit: str) -> ProviderError:
    return ProviderError(
        "cut_short", f"{subject} exceeded the limit of {limit}", "Set an output cap, or check the server."
    )


def build_unreadable_response_error(sample: bytes) -> ProviderError:
    text = sample.decode(errors="replace")
    if text.lstrip().startswith("<"):
        return ProviderError("bad_request", "The server sent a web page instead of an API response", CHECK_URL_REMEDY)
    printable = re.sub(r"[\x00-\x1f\x7f\ufffd]+", " ", text[:10_000])
    return ProviderError("bad_request", f"The response is not in this protocol: {printable}", CHECK_URL_REMEDY)


# These are matched against the error's codes and message, in lower case. "Quota" and "billing" alone are inconclusive:
# Gemini uses both for a per-minute rate limit.
_BILLING_PATTERN = (
    r"insufficient[_ ](quota|balance|credits)|billing_(hard_limit|not_active|error)|credit_balance_exhausted"
    r"|spend_limit_(exceeded|reached)|usage_limit_(exceeded|reached)|credit balance is too low|arrearage"
    r"|reached your specified.{0,40}usage limits|exceeded_current_quota|failed_precondition.{0,400}billing"
    r'|"quotaid":"[^"]{0,80}perday'
)
# Z.ai's and MiniMax's numeric error codes.
_BILLING_CODES = {"1008", "1113", *map(str, range(1308, 1312)), *map(str, range(1313, 1322))}
_OVERFLOW_CODE = "1261"
_AUTH_PATTERN = r"api_key_invalid|invalid_api_key|incorrect api key"
_REFUSAL_PATTERN = r"content_filter|content_policy|moderation|flagged|data_inspection_failed"
# OpenAI's codes for a policy block, which may come with any status.
_POLICY_PATTERN = r"bio_policy|cyber_policy|policy_violation"
_RATE_LIMIT_PATTERN = r"rate.?limit|too many requests"
_OVERFLOW_PATTERN = (
    r"context_length_exceeded|exceed_context_size|request_too_large|prompt (is )?too long"
    r"|exceeds the (context (window|length)|available context size)|input token count.{0,60}exceeds the maximum"
    r"|maximum (context|prompt) length|reduce the length of the messages|exceeded model token limit"
    r"|(longer|greater) than the (model's )?context length|context window exceeds limit|exceed context limit"
    r"|prompt exceeds max length|range of input length should be|exceeded max context length"
    r"|n_keep.{0,40}n_ctx|context (size|length|window) (has been |was |is )?exceeded|context (the )?overflows?"
    r"|tokens to keep.{0,80}context length|reached context length|exceeds.{0,30}context (size|length|window)"
    r"|contextwindowexceeded|input is too long|exceeds (the )?maximum input length|max_prompt_tokens_exceeded"
    r"|`inputs` (tokens|must have less than)|number of tokens in the prompt cannot exceed|too many input tokens"
    r"|longer than the maximum model length"
)
_UNKNOWN_MODEL_PATTERN = r"model_not_found|invalid.model|model.{0,200}(not found|does not exist)"
# llama.cpp answers these with a 500, though no retry can succeed.
_PERMANENT_PATTERN = r"(image|audio) input is not supported|jinja|roles must alternate"
# OpenAI's codes for a request that no retry can fix, which may come with the type `server_error`.
_INVALID_REQUEST_PATTERN = (
    r"invalid_prompt|data_residency_mismatch|image_(file_)?(too_large|too_small|parse_error|not_found)"
    r"|(invalid|unsupported|empty|failed_to_download)_image"
)

# An error inside a stream has no status, only a type or a code. One that matches nothing here is not transient.
_STATUS_PATTERNS = {
    401: "authentication|unauthenticated",
    403: "permission",
    404: "not_found",
    429: f"{_RATE_LIMIT_PATTERN}|resource_exhausted",
    504: "timeout|deadline_exceeded",
    400: "invalid_|bad_?request",
    500: r"server_?error|api_error|internal|overloaded|unavailable|capacity",
}
# Hosts that send no type or code describe a transient error with these phrases.
_TRANSIENT_PATTERN = (
    r"overloaded|internal (server )?error|temporarily|service unavailable|server (is )?busy"
    r"|try again(?! (with|using|without)\b)"
)
_UNKNOWN_STATUS = 0
_MAX_ERROR_LENGTH = 20_000


def classify_response(
    status: int, body: bytes, headers: Mapping[str, str], silent_overflow: bool = False
) -> ProviderError:
    if 300 <= status < 400:
        cause = f"The server redirects to {headers.get('location', 'another address')}, which is not followed"
        return ProviderError("bad_request", cause, CHECK_URL_REMEDY, status)
    try:
        document = loads(body)
    except ValueError:
        text = body.decode(errors="replace").strip()
        # A gateway's HTML error page adds nothing to the status.
        document = "" if text.startswith("<") else text
    provider_error = classify_error(document, status)
    if silent_overflow and status == 400 and not body.strip():
        provider_error = ProviderError("overflow", "The provider rejected the input as too long", status=status)
    if (delay := _parse_retry_after(headers)) is not None:
        provider_error.retry_after = delay
    if provider_error.kind not in ("billing", "auth", "overflow"):
        provider_error.transient = {"true": True, "false": False}.get(
            headers.get("x-should-retry", ""), provider_error.transient
        )
    return provider_error


def classify_error(document: Any, status: int | None = None) -> ProviderError:
    if isinstance(document, list) and document:
        document = document[0]
    error = get_path(document, "error") or get_path(document, "base_resp") or document
    cause = _extract_message(error) or (
        f"The server answered with status {status}" if status else "The provider failed"
    )
    fields = ("status", "type", "code", "details")
    labels = dumps([get_path(error, name) for name in fields]).decode()[:_MAX_ERROR_LENGTH].lower()
    text = f"{labels} {cause[:_MAX_ERROR_LENGTH].lower()}"
    code = str(get_path(error, "code") or get_path(error, "status_code"))
    kind, transient, remedy = _diagnose_error(status or _infer_status(code, labels, text), code, text)
    delay = re.search(r'"retrydelay":"(\d{1,9}(\.\d+)?)s"', labels)
    return ProviderError(kind, cause, remedy, status, transient, float(delay[1]) if delay else None)


def _diagnose_error(status: int, code: str, text: str) -> tuple[FailureKind, bool, str | None]:
    """Return the kind, whether it is transient, and any remedy that overrides the kind's default. Order matters."""
    if status == 402 or code in _BILLING_CODES or re.search(_BILLING_PATTERN, text):
        return "billing", False, None
    if re.search(_POLICY_PATTERN, text) or (status in (400, 403) and re.search(_REFUSAL_PATTERN, text)):
        return "refused", False, None
    if re.search(_INVALID_REQUEST_PATTERN, text):
        return "bad_request", False, None
    if status in (401, 403) or re.search(_AUTH_PATTERN, text):
        return "auth", False, None
    if status == 429 or re.search(_RATE_LIMIT_PATTERN, text):
        # Groq's 413 means that one request exceeds the per-minute token limit, so a retry cannot succeed.
        return "rate_limit", status != 413, "Send less, or raise your rate limit." if status == 413 else None
    if status == 413 or code == _OVERFLOW_CODE or re.search(_OVERFLOW_PATTERN, text):
        return "overflow", False, None
    if code == "tool_use_failed":
        return "cut_short", True, "The model wrote a faulty tool call. Retry, or ask another model."
    if re.search(_UNKNOWN_MODEL_PATTERN, text):
        return "bad_request", False, HintedText("Check the model's name.", "list_models")
    if status in (404, 405):
        return "bad_request", False, "Check the model's name, and the connection's base URL and protocol."
    if status in (408, 504):
        return "timeout", True, None
    if (status == 409 or status >= 500) and not re.search(_PERMANENT_PATTERN, text):
        return "overloaded", True, None
    if status == _UNKNOWN_STATUS and not re.search(_PERMANENT_PATTERN, text):
        return "cut_short", False, "Retry. If it fails again, check this lane's settings and the connection."
    return "bad_request", False, None


def _extract_message(error: Any) -> str:
    if not isinstance(error, dict):
        return as_string(error) or ""
    message = error.get("message") or error.get("detail") or error.get("status_msg") or error.get("code") or ""
    text = message if isinstance(message, str) else dumps(message).decode()
    # OpenRouter's own message is only "Provider returned error".
    if upstream := as_string(get_path(error, "metadata", "raw")):
        with suppress(ValueError):
            upstream = as_string(get_path(loads(upstream), "error", "message")) or upstream
        return f"{text}: {upstream}"
    return text


def _infer_status(code: str, labels: str, text: str) -> int:
    if re.fullmatch(r"[45]\d\d", code):
        return int(code)
    if re.search(_REFUSAL_PATTERN, labels):
        return 400
    default = 500 if re.search(_TRANSIENT_PATTERN, text) else _UNKNOWN_STATUS
    return next((status for status, pattern in _STATUS_PATTERNS.items() if re.search(pattern, labels)), default)


def _parse_retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(0, seconds)
    with suppress(KeyError, ValueError, OverflowError):
        retry_time = parsedate_to_datetime(headers["retry-after"])
        return max(0, (retry_time.replace(tzinfo=retry_time.tzinfo or UTC) - get_utc_now()).total_seconds())
    return None
