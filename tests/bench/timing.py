"""How wrong the reported first-token time is, with 16 live streams and the page open.

The truth is the provider's own clock, from having read the request to writing the first token. Each lane starts
at another moment, so most first tokens arrive while other lanes are being drawn.
"""

import statistics
import time
from itertools import count

from branchbook import Workspace
from tests.bench.figures import Measurement, report
from tests.bench.page import generate_markdown, list_models, start_environment
from tests.support.app import expect_complete_count, open_lineup, send_prompt
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import MODEL_IDS

LANES, RUNS = 16, 5


def measure():
    numbers, asked = count(), {}

    def answer(request):
        number = next(numbers)
        asked[str(number)] = time.time(), request
        return MockResponse(
            [f"{number} ", *generate_markdown(300, number)], delay=0.1 + number % LANES * 0.11, interval=1 / 100
        )

    with start_environment() as (app, provider, page):
        for model in MODEL_IDS:
            provider.set_responses(model, answer)
        open_lineup(page, app, *list_models(LANES))
        for run in range(1, RUNS + 1):
            page.wait_for_timeout(1000)
            send_prompt(page, f"Draft checklist {run}")
            page.wait_for_timeout(5000)
            expect_complete_count(page, run * LANES)
        with Workspace(app.home) as workspace:
            replies = workspace.notebooks.get(page.url.rpartition("=")[2]).replies.values()
    errors = []
    for reply in replies:
        received_at, request = asked[reply.text.split()[0]]
        errors.append(abs(reply.timing.ttft_ms - 1000 * (request.first_token_at - received_at)))
    work = f"Error of the reported first-token time, {LANES} streams"
    yield Measurement(f"{work}, median", statistics.median(errors), "ms", 5)
    yield Measurement(f"{work}, p95", statistics.quantiles(errors, n=20)[-1], "ms", 20)


if __name__ == "__main__":
    report(measure())
