"""From the command to a page that takes a prompt, and the memory held then, beside an empty Streamlit app.

The browser is running already, with an empty cache. Ours must show its lineup too. The two apps take turns,
and the median is given.
"""

import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.bench.figures import Measurement, report
from tests.bench.plain_streamlit import EMPTY, start_plain_streamlit
from tests.support.app import App, launch_chromium
from tests.support.mock_provider import MockProvider
from tests.support.workspace_fixtures import CommandRunner, write_config

RUNS = 9
PROMPT_BOX = "[data-testid=stChatInputTextArea]"
ALL_SHOWN = "(selectors) => selectors.every((selector) => document.querySelector(selector))"


@contextmanager
def _start_app(home):
    with App(home) as app:
        yield app.process, app.url, ".bb-lane"


@contextmanager
def _start_empty_app(_):
    with start_plain_streamlit(EMPTY) as (process, url):
        yield process, url, PROMPT_BOX


def _start(browser, app):
    page = browser.new_page(viewport={"width": 1600, "height": 1000})
    start_time = time.perf_counter()
    with app as (process, url, shown):
        page.goto(url, wait_until="commit")
        first_response = time.perf_counter() - start_time
        page.wait_for_function(ALL_SHOWN, arg=[PROMPT_BOX, shown], polling=10)
        usable = time.perf_counter() - start_time
        page.wait_for_timeout(2000)
        idle = psutil.Process(process.pid).memory_info().rss / 1e6
    page.close()
    return {"first_response_s": first_response, "usable_s": usable, "idle_mb": idle}


def _measure_alternately(*apps):
    with tempfile.TemporaryDirectory() as directory, MockProvider() as provider, launch_chromium() as browser:
        home = Path(directory) / "home"
        write_config(home, provider)
        CommandRunner(home).run_json(
            "ask", "So that there is a notebook and a lineup", "-m", "chat/oak", "-m", "ant/elm"
        )
        rounds = [[_start(browser, app(home)) for app in apps] for _ in range(RUNS)]
    by_app = zip(*rounds, strict=True)
    return [{name: statistics.median(run[name] for run in runs) for name in runs[0]} for runs in by_app]


def measure_app():
    return _measure_alternately(_start_app)[0]


def measure():
    mine, empty = _measure_alternately(_start_app, _start_empty_app)
    floor = "an empty Streamlit app"
    yield Measurement(
        "Command to a usable page", mine["usable_s"], "s", 1.3 * empty["usable_s"], {floor: empty["usable_s"]}
    )
    yield Measurement("Memory of the idle app", mine["idle_mb"], "MB", 185, {floor: empty["idle_mb"]})


if __name__ == "__main__":
    report(measure())
