"""A scripted provider that always writes to its output cap, and keeps its own bill."""

import threading
from decimal import Decimal

import orjson

from branchbook.core.usage import Usage
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import MODEL_IDS

UNCAPPED_TOKENS = 128_000


def get_cap(request):
    body = request.body
    caps = (body.get(name) for name in ("max_tokens", "max_completion_tokens", "max_output_tokens"))
    return next(filter(None, caps), None) or body.get("generationConfig", {}).get("maxOutputTokens")


class BillingServer:
    """Bills one input token for every byte of the request, and the whole cap, before it answers.

    `customize` takes a request and returns changes to its `MockResponse`. An error status other than 504 is not billed.
    """

    def __init__(self, provider, models=MODEL_IDS, rates=(2, 10), customize=lambda _: {}):
        self.billed_usd = Decimal(0)
        self._rates, self._customize, self._lock = rates, customize, threading.Lock()
        for model in models:
            provider.set_responses(model, self._build_response)

    def _build_response(self, request):
        usage = Usage(input_tokens=len(orjson.dumps(request.body)), output_tokens=get_cap(request) or UNCAPPED_TOKENS)
        with self._lock:
            answer = MockResponse(**{"text": "On and on", "usage": usage, "capped": True, **self._customize(request)})
            usage, (input_rate, output_rate) = answer.usage or usage, self._rates
            if answer.status in (200, 504):
                self.billed_usd += Decimal(usage.input_tokens * input_rate + usage.output_tokens * output_rate) / 10**6
        return answer
