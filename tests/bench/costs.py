"""The time to load each tab of the Costs page. Run: python -m tests.bench.costs [HOME]

Without HOME, it first builds a store of 1,000,000 replies. Every run starts with the database closed.
A visit runs from a click in the sidebar to the first frame that has the content. Each first visit has a new app
and a browser with nothing cached.
"""

import sys
import tempfile
from collections import defaultdict
from datetime import date, timedelta
from itertools import product
from pathlib import Path
from statistics import median
from time import perf_counter

from branchbook import Workspace
from branchbook.core.ids import get_utc_now
from tests.bench.figures import Measurement, report
from tests.support.app import App, launch_chromium
from tests.support.factories.ledger import build_ledger
from tests.support.mock_provider import MockProvider
from tests.support.workspace_fixtures import write_config

RUNS, APPS = 5, 3
# By page: what shows that each part of it has been drawn.
PARTS = {
    "Costs": {"totals": ".bb-stat", "table": "td.bb-right", "chart": ".js-plotly-plot .point"},
    "Review": {"replies": ".bb-asked"},
}
WATCH = """(parts) => {
  window.seen = {};
  document.addEventListener("click", ({ timeStamp }) => {
    const look = () => {
      for (const [name, selector] of Object.entries(parts))
        if (document.querySelector(selector)) window.seen[name] ??= (performance.now() - timeStamp) / 1000;
      if (Object.keys(window.seen).length < Object.keys(parts).length) requestAnimationFrame(look);
    };
    look();
  }, { capture: true, once: true });
}"""


def get_loaders(costs, since: date | None):
    """What the page fetches for each tab."""

    def load_report():
        costs.list_models()
        return costs.get_report(since=since)

    def spend(by):
        report = load_report()
        return costs.get_monthly_spend(), report.breakdown, report.list_groups(by, 200)

    return {
        "Spend by model": lambda: spend("model"),
        "Spend by notebook": lambda: spend("notebook"),
        "Tokens": lambda: load_report().breakdown,
        "Latency and errors": lambda: load_report().performance,
        "Replies": lambda: load_report().list_calls("dearest", 200),
        "Projection": lambda: load_report().project_costs(requests=10_000),
    }


def measure_seconds(workspace, load):
    times = []
    for _ in range(RUNS):
        # Closes the database file and invalidates the caches.
        with workspace._store._db.lock_for_replacement():
            pass
        start_time = perf_counter()
        load()
        times.append(perf_counter() - start_time)
    return median(times)


def visit(page, title):
    page.wait_for_timeout(2000)
    page.evaluate(WATCH, PARTS[title])
    page.get_by_test_id("stSidebar").get_by_text(title, exact=True).click()
    page.wait_for_function("(count) => Object.keys(window.seen).length === count", arg=len(PARTS[title]), polling=200)
    seen = page.evaluate("window.seen")
    page.get_by_test_id("stSidebar").get_by_text("Settings", exact=True).click()
    page.get_by_role("heading", name="Settings").wait_for()
    return {part: seen[part] for part in PARTS[title]}


def measure_visits(home):
    """The seconds to each part, by page and by whether it is the first visit."""
    times = defaultdict(lambda: defaultdict(list))
    with launch_chromium() as browser:
        for _ in range(APPS):
            with App(home) as app, browser.new_page(viewport={"width": 1600, "height": 1000}) as page:
                page.goto(app.url)
                page.get_by_test_id("stSidebar").get_by_text("Show more").wait_for()
                for title, which in product(PARTS, ("first", "second")):
                    for part, took in visit(page, title).items():
                        times[title, which][part].append(took)
    for (title, which), parts in times.items():
        (_, soonest), *rest = ((part, median(each)) for part, each in parts.items())
        work = f"With 1,000,000 replies: a {which} visit to {title} in the browser"
        later = ", ".join(f"{part} {took:.2f}" for part, took in rest)
        yield Measurement(work, soonest, "s", 0.5 if title == "Costs" else None, remark=later)


def measure(home=None):
    with tempfile.TemporaryDirectory() as directory, MockProvider() as provider:
        if home is None:
            write_config(home := Path(directory, "home"), provider)
            build_ledger(home, 1_000_000)
        with Workspace(home) as workspace:
            for period, since in {"all time": None, "30 days": get_utc_now().date() - timedelta(days=29)}.items():
                times = {
                    tab: measure_seconds(workspace, load) for tab, load in get_loaders(workspace.costs, since).items()
                }
                each = ", ".join(f"{tab.lower()} {took:.2f}" for tab, took in times.items())
                work = f"With 1,000,000 replies: the slowest Costs tab, {period}"
                yield Measurement(work, max(times.values()), "s", 0.5, remark=each)
            query = "SELECT model, sum(cost_usd) FROM replies GROUP BY model"
            yield Measurement(
                "With 1,000,000 replies: SQL, cost by model",
                measure_seconds(workspace, lambda: workspace.costs.query(query)),
                "s",
            )
        yield from measure_visits(Path(home))


if __name__ == "__main__":
    report(measure(*sys.argv[1:]))
