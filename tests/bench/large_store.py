"""Everyday work with 1,000,000 stored replies: `python -m tests.bench.large_store [HOME]`.

The store is built unless HOME has one. Each figure is a median, and each run starts with the file closed, as it is
between a person's actions. A send runs until the provider has the request.
"""

import os
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

from branchbook import Workspace
from tests.bench.figures import Measurement, report
from tests.support.factories.ledger import build_ledger
from tests.support.mock_provider import MockProvider, MockResponse
from tests.support.workspace_fixtures import KEY, write_config

REPLIES, RUNS = 1_000_000, 5
LIMITS = "[limits]\nmonthly_usd = 1000000\nnotebook_usd = 1000"
# Finding nothing takes as long as finding what only the oldest notebook has.
ABSENT = "words that no reply has", "salmon", "Kubernetes", "zebra crossing", "ORD-20417"


def measure_median_seconds(work, arguments=range(RUNS)):
    times = []
    for argument in arguments:
        time.sleep(0.6)
        start_time = time.time()
        ended = work(argument)
        times.append((ended if isinstance(ended, float) else time.time()) - start_time)
    return statistics.median(times)


def measure_operations(workspace, provider):
    arrivals = []
    provider.set_responses("oak", lambda _: arrivals.append(time.time()) or MockResponse("Fine"))

    def send(notebook):
        workspace.ask("And then?", ["chat/oak", "ant/oak", "oai/oak", "goo/oak"], notebook=notebook)
        return arrivals[-1]

    def search_until_listed(words):
        return next(found for found in workspace.notebooks.search_incrementally(words) if found.notebooks)

    listed = workspace.notebooks.search()
    spread = [item.id for item in listed[:: len(listed) // RUNS]]
    send(None)
    yield "list", measure_median_seconds(lambda _: workspace.notebooks.search(limit=21)), 0.5
    yield "open", measure_median_seconds(workspace.notebooks.get, spread), 0.5
    yield "send to four lanes, under limits", measure_median_seconds(send, spread), 0.5
    phrases = "lighthouse", "café garden", "retry timeout", "the budget", "RÉSUMÉ"
    yield "search, first results", measure_median_seconds(search_until_listed, phrases), 1
    yield "search to the end", measure_median_seconds(workspace.notebooks.search, ABSENT), 1
    yield "the same, from a letter outside ASCII", measure_median_seconds(workspace.notebooks.search, ["éclair"]), None
    searching = threading.Thread(target=lambda: [workspace.notebooks.search(words) for words in ABSENT])
    searching.start()
    yield "send during a search", measure_median_seconds(send, spread), 0.5
    searching.join()


def measure(home=None):
    os.environ["TEST_KEY"] = KEY
    with tempfile.TemporaryDirectory() as directory, MockProvider() as provider:
        home = Path(home or directory)
        if not (home / "branchbook.duckdb").exists():
            build_ledger(home, REPLIES)
        write_config(home, provider, bottom=LIMITS)
        with Workspace(home) as workspace:
            for work, seconds, target in measure_operations(workspace, provider):
                yield Measurement(f"With {REPLIES:,} replies: {work}", seconds, "s", target)


if __name__ == "__main__":
    report(measure(*sys.argv[1:]))
