"""Branchbook beside Open WebUI: starting, idle memory, and how far the page trails the provider.

The method is that of `page` and `startup`, which give Branchbook's figures in the same run. Open WebUI gets
whichever of its batch sizes is best for each figure: larger batches delay the first token and speed up the last.
The text has no code blocks here, since it makes an editor of each. It loads PyTorch even when it embeds nothing.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.bench import page as our_page
from tests.bench import startup
from tests.bench.figures import Measurement, report
from tests.bench.peers.open_webui_server import start_open_webui
from tests.support.app import launch_chromium
from tests.support.mock_provider import MockProvider, MockResponse

PEER = "Open WebUI"
RUNS, LINEUPS, CHUNK_SIZES = 3, (4, 8), (1, 20)
MODELS = [f"model-{number}" for number in range(max(LINEUPS))]
WATCH = """(lanes) => {
  window.seen = {};
  const entered = (event) => { window.seen.enter = performance.timeOrigin + event.timeStamp };
  document.addEventListener("keydown", entered, {capture: true, once: true});
  const look = () => {
    const replies = [...document.querySelectorAll("#response-content-container .markdown-prose")];
    const ends = replies.map((reply) => reply.lastElementChild?.textContent.trim()).filter(Boolean);
    if (replies.filter((reply) => reply.querySelector("h2")).length === lanes) window.seen.first ??= Date.now();
    if (ends.filter((end) => end.includes("FINISHED")).length === lanes) window.seen.last = Date.now();
    else requestAnimationFrame(look);
  };
  requestAnimationFrame(look);
}"""


def _open(browser, url, models=()):
    page = browser.new_page(viewport={"width": 1600, "height": 1000})
    page.goto(f"{url}/?models={','.join(models)}")
    page.locator("#chat-input").wait_for(timeout=120_000)
    return page


def _set_up(browser, directory, provider):
    """The first start makes its database and shows its release notes, so it does not count."""
    with start_open_webui(directory, provider) as (_, url), _open(browser, url) as page:
        page.get_by_role("button", name="Okay, Let's Go!").click()
        page.wait_for_timeout(2000)


def _start(browser, directory, provider):
    start_time = time.perf_counter()
    with start_open_webui(directory, provider) as (process, url):
        first_response = time.perf_counter() - start_time
        with _open(browser, url) as page:
            usable = time.perf_counter() - start_time
            page.wait_for_timeout(2000)
            return first_response, usable, psutil.Process(process.pid).memory_info().rss / 1e6


def _measure_turn(browser, url, provider, lanes):
    """In a new chat each time, which spares it from drawing earlier turns."""
    provider.requests.clear()
    for number, model in enumerate(MODELS):
        provider.set_responses(
            model, MockResponse(our_page.generate_markdown(2000, 100 * number, code=False), interval=1 / 200)
        )
    with _open(browser, url, MODELS[:lanes]) as page:
        page.locator("#chat-input").fill("Draft a checklist")
        page.wait_for_timeout(1500)
        page.evaluate(WATCH, lanes)
        page.keyboard.press("Enter")
        page.wait_for_function("() => window.seen.last", polling=500, timeout=600_000)
        seen = page.evaluate("window.seen")
    assert len(provider.requests) == lanes
    return seen["first"] - seen["enter"], seen["last"] - 1000 * max(each.last_token_at for each in provider.requests)


def _compute_medians(runs):
    return list(map(statistics.median, zip(*runs, strict=True)))


def _measure_peer():
    lags = {lanes: [] for lanes in LINEUPS}
    with tempfile.TemporaryDirectory() as name, MockProvider(MODELS) as provider, launch_chromium() as browser:
        directory = Path(name)
        _set_up(browser, directory, provider)
        start = _compute_medians(_start(browser, directory, provider) for _ in range(RUNS))
        for size in CHUNK_SIZES:
            with start_open_webui(directory, provider, size) as (_, url):
                for lanes in LINEUPS:
                    first, last = _compute_medians(_measure_turn(browser, url, provider, lanes) for _ in range(RUNS))
                    print(f"{PEER}, {lanes} lanes, batches of {size}: {first:.0f} and {last:.0f}", file=sys.stderr)
                    lags[lanes].append((first, last))
    return start, {lanes: list(map(min, zip(*pairs, strict=True))) for lanes, pairs in lags.items()}


def measure():
    (first_response, usable, idle), lags = _measure_peer()
    ours = startup.measure_app()
    yield Measurement("Command to first response", ours["first_response_s"], "s", peers={PEER: first_response})
    yield Measurement("Command to a usable page", ours["usable_s"], "s", peers={PEER: usable})
    yield Measurement("Memory of the idle app", ours["idle_mb"], "MB", 185, {PEER: idle})
    for lanes, (their_first, their_last) in lags.items():
        first, last = our_page.measure_lags(lanes, code=False)
        yield Measurement(
            f"Enter to first token in all {lanes} lanes, without code", first, "ms", 200, {PEER: their_first}
        )
        yield Measurement(f"Last token sent to shown, {lanes} lanes, without code", last, "ms", 100, {PEER: their_last})


if __name__ == "__main__":
    report(measure())
