import threading

import pytest

from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import get_sent_messages


class ConcurrencyProbe:
    """Responds after a delay, and records the peak number of concurrent requests by protocol and by model."""

    def __init__(self):
        self.active_counts, self.peak_counts = {}, {}
        self._lock = threading.Lock()

    def __call__(self, request):
        names = request.protocol, request.model
        self._update_counts(names, 1)
        threading.Event().wait(0.06)
        self._update_counts(names, -1)
        return MockResponse("Done")

    def _update_counts(self, names, delta):
        with self._lock:
            for name in names:
                self.active_counts[name] = self.active_counts.get(name, 0) + delta
                self.peak_counts[name] = max(self.peak_counts.get(name, 0), self.active_counts[name])


@pytest.fixture
def concurrency_probe(provider):
    concurrency_probe = ConcurrencyProbe()
    for model in ("oak", "elm"):
        provider.set_responses(model, concurrency_probe)
    return concurrency_probe


@pytest.fixture
def echo(provider):
    for model in ("oak", "elm", "yew"):
        provider.set_responses(
            model, lambda request: MockResponse(f"{request.model}: {get_sent_messages(request)[-1][1]}")
        )
