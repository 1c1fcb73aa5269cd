"""How far the page trails the provider: `python -m tests.bench.page [LANES ...]`.

Each lane streams 2,000 tokens of Markdown at 200 a second from a scripted provider on loopback. A token
counts as shown at the first animation frame that has it in the page. Both ends read the same clock.
"""

import re
import statistics
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.bench.figures import Measurement, report
from tests.support.app import App, launch_chromium, open_lineup, send_prompt
from tests.support.mock_provider import MockProvider, MockResponse
from tests.support.workspace_fixtures import MODEL_IDS, CommandRunner, write_config

RUNS = 5
SECTION = """## Step {n}

Take a **verified backup** of table {n} before the migration, and write down how long a restore takes.

- Check the `schema_version` of every replica
- Compare row counts with the primary

```python
for table in tables[{n}:]:
    copy(table, batch_size=500)
```

| Check | Owner |
|---|---|
| Locks | database team |

"""
WATCH = """(lanes) => {
  window.seen = {};
  document.addEventListener("keydown", (e) => { if (e.key === "Enter") window.seen.enter = performance.timeOrigin + e.timeStamp }, {capture: true, once: true});
  const cells = document.querySelectorAll(".bb-cell").length;
  const look = () => {
    const texts = [...(document.querySelectorAll(".bb-cell")[cells]?.querySelectorAll(".bb-body > .bb-prose") ?? [])];
    if (texts.length === lanes) window.seen.first ??= Date.now();
    if (texts.length === lanes && texts.every((t) => t.lastChild?.textContent.includes("FINISHED"))) window.seen.last = Date.now();
    else requestAnimationFrame(look);
  };
  requestAnimationFrame(look);
}"""  # noqa: E501


def generate_markdown(tokens, start=0, code=True):
    section = SECTION if code else re.sub(r"(?s)```.*```\n\n", "", SECTION)
    deltas = MockResponse("".join(section.format(n=n) for n in range(start, start + tokens // 30))).text_deltas
    return [*deltas[: tokens - 1], "\n\nFINISHED"]


def list_models(lanes):
    return [f"{('chat', 'ant', 'oai', 'goo')[n % 4]}/{MODEL_IDS[n // 4]}" for n in range(lanes)]


@contextmanager
def start_environment():
    """The app on a database that exists already, its provider, and a page."""
    with tempfile.TemporaryDirectory() as directory, MockProvider() as provider, launch_chromium() as browser:
        home = Path(directory) / "home"
        write_config(home, provider)
        CommandRunner(home).run_json("ask", "So that the database exists", "-m", "chat/oak")
        with App(home) as app:
            yield app, provider, browser.new_page(viewport={"width": 1600, "height": 1000})


def measure_lags(lanes, code=True):
    """Median milliseconds from Enter to the first token in every column, and from the last being sent to shown."""
    firsts, lasts = [], []
    with start_environment() as (app, provider, page):
        open_lineup(page, app, *list_models(lanes))
        for run in range(RUNS):
            provider.requests.clear()
            for model in MODEL_IDS:
                texts = [generate_markdown(2000, 100 * (run * 16 + n) + ord(model[0]), code) for n in range(4)]
                provider.set_responses(model, *(MockResponse(text, interval=1 / 200) for text in texts))
            page.wait_for_timeout(1500)
            page.evaluate(WATCH, lanes)
            send_prompt(page, f"Draft checklist {run}")
            page.wait_for_function("() => window.seen.last", polling=500, timeout=60_000)
            seen = page.evaluate("window.seen")
            firsts.append(seen["first"] - seen["enter"])
            lasts.append(seen["last"] - 1000 * max(request.last_token_at for request in provider.requests))
    print(f"{lanes} lanes, each run: {[*map(round, firsts)]} and {[*map(round, lasts)]}", file=sys.stderr)
    return statistics.median(firsts), statistics.median(lasts)


def measure(lineups=(4, 8)):
    for lanes in lineups:
        first, last = measure_lags(lanes)
        yield Measurement(f"Enter to first token in all {lanes} lanes", first, "ms", 200)
        yield Measurement(f"Last token sent to shown, {lanes} lanes", last, "ms", 100)


if __name__ == "__main__":
    report(measure([*map(int, sys.argv[1:])] or (4, 8)))
