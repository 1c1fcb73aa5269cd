"""Whether the app's memory stays flat over 1,000 turns, typed into the page in notebooks of 20."""

import psutil

from tests.bench.figures import Measurement, report
from tests.bench.page import generate_markdown, start_environment
from tests.support.app import open_lineup, send_prompt
from tests.support.mock_provider import MockResponse

NOTEBOOKS, TURNS = 50, 20
DONE = "(count) => document.querySelectorAll('.bb-card.bb-complete').length === count"


def measure():
    sizes = []
    with start_environment() as (app, provider, page):
        provider.set_responses("oak", lambda _: MockResponse(generate_markdown(200, len(provider.requests) * 5)))
        for _ in range(NOTEBOOKS):
            open_lineup(page, app, "chat/oak", "ant/oak")
            for turn in range(1, TURNS + 1):
                send_prompt(page, f"Question {turn}")
                page.wait_for_function(DONE, arg=2 * turn)
            page.wait_for_timeout(500)
            sizes.append(psutil.Process(app.process.pid).memory_info().rss / 1e6)
    along = ", ".join(f"{sizes[at - 1]:.0f} after {at * TURNS}" for at in (1, 5, 15, 25, 40))
    yield Measurement("Memory after 1,000 turns", sizes[-1], "MB", 185, remark=along)


if __name__ == "__main__":
    report(measure())
