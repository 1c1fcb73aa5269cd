"""Makes the mock provider reject the requests that the real hosts reject.

The rules restate the providers' own, and share no code or data with Branchbook's quirks.

    write_strict_config(home, provider)
    provider.validator = validator = create_validator()
    workspace.ask("Hello", MODELS)
    assert validator.refusals == []
"""

import re

import orjson

from tests.support.mock_protocols import create_signature
from tests.support.mock_responses import MockResponse
from tests.support.request_validators import anthropic, chat, gemini, ollama, responses
from tests.support.request_validators.hosts import HOSTS, MODELS, write_strict_config
from tests.support.request_validators.parsed_request import ParsedRequest

__all__ = ["HOSTS", "MODELS", "create_validator", "write_strict_config"]

_RULES = {
    "anthropic": anthropic.find_violations,
    "openai-chat": chat.find_violations,
    "openai-responses": responses.find_violations,
    "gemini": gemini.find_violations,
    "ollama": ollama.find_violations,
}
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{200,}")


def get_url_provider(request):
    return request.path.removeprefix("/as/").partition("/")[0]


def create_validator(provider_id_for=get_url_provider, window=None):
    """A value for `MockProvider.validator`. It takes a provider's id, or a function that finds one for a request."""
    return RequestValidator(provider_id_for if callable(provider_id_for) else lambda _: provider_id_for, window)


class RequestValidator:
    def __init__(self, provider_id_for, window):
        # "provider/model: words" for each request refused.
        self.refusals = []
        self._provider_id_for, self._window = provider_id_for, window
        self._accepted = {}
        self._granted = {}

    def grant(self, provider_id, model, reasoning):
        """A signature that will be honoured as if an earlier answer had carried it."""
        signed = create_signature(model, reasoning)
        self._granted.setdefault((provider_id, model), set()).add(signed)
        return signed

    def __call__(self, request):
        host = self._provider_id_for(request)
        earlier = self._accepted.setdefault((host, request.model), [])
        issued = {signed: [] for signed in self._granted.get((host, request.model), ())}
        for each in earlier:
            if each.response:
                signed = create_signature(each.model, "".join(each.response.reasoning_deltas))
                issued.setdefault(signed, []).append(each.body)
        seen = ParsedRequest(host, request.model, request.headers, request.body, issued)
        words = next(_RULES[request.protocol](seen), None) or self._check_overflow(request)
        if words is None:
            earlier.append(request)
            return None
        self.refusals.append(f"{host}/{request.model}: {words}")
        return MockResponse(status=404, error=words) if words.endswith("not found") else words

    def _check_overflow(self, request):
        window, body = self._window, request.body
        if request.protocol == "ollama":
            # Unless told not to, Ollama drops old messages and answers.
            rejects_overflow = body.get("truncate") is False and body.get("shift") is False
            window = body.get("options", {}).get("num_ctx", 4096) if rejects_overflow else None
        if window is None or len(_BASE64.sub(b"", orjson.dumps(body))) // 4 <= window:
            return None
        return {
            "anthropic": "prompt is too long",
            "gemini": "The input token count exceeds the maximum number of tokens allowed",
            "ollama": "the input exceeds the context length",
        }.get(request.protocol, f"This model's maximum context length is {window} tokens")
