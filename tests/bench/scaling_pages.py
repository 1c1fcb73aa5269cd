"""Whether any page or dialog grows faster than its job: `python -m tests.bench.scaling_pages [CELLS]`.

Each is timed in Chromium on the two notebooks of `scaling`, at its second visit: a page from loading its address until
its script has finished, and a dialog from the click until it shows.
"""

import sys
from urllib.parse import quote

from branchbook import Workspace
from tests.bench.figures import report
from tests.bench.notebook_load import AGAIN, measure_dialog_clicks, measure_load_seconds
from tests.bench.page import start_environment
from tests.bench.scaling import TIMES, TYPICAL_CELL_COUNT, compute_ratios, fill

TABS = {
    "review": ["Vote", "Judge", "Checks", "Leaderboard", "Decision"],
    "costs": ["Spend", "Tokens", "Latency and errors", "Replies", "Projection", "Decision", "SQL"],
}
ADDRESSES = [
    *("experiments", "import", "models", "settings"),
    *(f"{page}?tab={quote(tab)}" for page, tabs in TABS.items() for tab in tabs),
]
FINISHED = '[data-test-script-state="notRunning"] [aria-label="Notebooks"]'


def measure_timings(cells):
    with start_environment() as (app, _, page):
        with Workspace(app.home) as workspace:
            notebook, _ = fill(workspace, cells)
        pages = {f"/{address}": (address, FINISHED) for address in ADDRESSES}
        pages["a notebook"] = f"?notebook={notebook}", ".bb-cell:last-child .bb-prose"
        seconds = {}
        for name, (address, selector) in [*pages.items()] * 2:
            seconds[name] = measure_load_seconds(page, f"{app.url}/{address}", selector)
        return seconds | {
            f"the dialog {name}": ms / 1000 for kind, name, ms in measure_dialog_clicks(page) if kind == AGAIN
        }


def measure(cells=TYPICAL_CELL_COUNT):
    yield from compute_ratios(measure_timings(cells), measure_timings(cells * TIMES), "s", cells)


if __name__ == "__main__":
    report(measure(*map(int, sys.argv[1:])))
