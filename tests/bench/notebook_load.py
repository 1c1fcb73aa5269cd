"""Opening a notebook of 200 cells by 4 lanes, and clicking in it, beside native Streamlit widgets.

Opening runs from the click in the sidebar, and from loading its address, until the last cell's replies are in the
page. Each notebook is opened once, so nothing of it is cached. A click runs until the frame that shows its effect.
A dialog is opened twice, beside one of Streamlit's own. Charts and the preview of a shared file come after it.
"""

import json
import statistics

from playwright.sync_api import expect

from branchbook import Workspace
from tests.bench.figures import Measurement, report
from tests.bench.page import generate_markdown, start_environment
from tests.bench.plain_streamlit import NATIVE_NOTEBOOK, ONE_DIALOG, start_plain_streamlit
from tests.support.app import get_button, get_cards
from tests.support.factories.notebooks import create_long_notebook

CELLS, RUNS = 200, 3
MODELS = ["chat/oak", "ant/elm", "oai/yew", "goo/ash"]
BARS = ".bb-bar"
PLAIN, FIRST, AGAIN = "click that opens no dialog", "dialog, the first time", "dialog, opened again"
# Each button that opens a dialog, and the last thing to appear in it.
IN_THE_MENU = {
    "Hand off: review, compress…": ".bb-picker",
    "Ask another model": ".bb-picker",
    "Note and tags": "dialog textarea",
    "Inspect": ".bb-inspected dl",
    "Compare with…": "dialog .bb-difference del",
}
DIALOGS = {
    "Edit": "dialog textarea",
    "Add model": ".bb-picker",
    MODELS[0]: "dialog textarea",
    "Lineups": "dialog input",
    "Note": "dialog textarea",
    "Merge": ".bb-picker",
    "Rename": "dialog input",
    "System prompt": "dialog textarea",
    "Tools": "dialog .bb-tabs",
    **IN_THE_MENU,
    "Compare": "dialog .bb-chart",
    "Share": "dialog [type=checkbox]",
}
WATCH = """(selector) => {
  window.took = undefined;
  document.addEventListener("pointerup", ({ timeStamp }) => {
    const look = () => document.querySelector(selector) ? (window.took = performance.now() - timeStamp) : requestAnimationFrame(look);
    requestAnimationFrame(look);
  }, { capture: true, once: true });
}"""  # noqa: E501
WATCH_LOADING = """function look(selector) {
  requestAnimationFrame(() => document.querySelector(selector) ? (window.loaded = performance.now()) : look(selector));
}"""


def generate_text(number):
    return "".join(generate_markdown(450, 20 * number))


def measure_click_ms(page, target, effect):
    page.wait_for_timeout(700)
    page.evaluate(WATCH, effect)
    target.click()
    return page.wait_for_function("() => window.took", polling=100).json_value()


def measure_load_seconds(page, url, selector):
    """On the page's own clock, since Playwright's polling waits behind whatever is drawn next."""
    with page.add_init_script(f"({WATCH_LOADING})({json.dumps(selector)})"):
        page.goto(url, wait_until="commit")
        return page.wait_for_function("() => window.loaded", polling=250, timeout=300_000).json_value() / 1000


def measure_open_ms(page, target, effect):
    ms = measure_click_ms(page, target, effect)
    page.keyboard.press("Escape")
    page.locator(effect).first.wait_for(state="hidden")
    return ms


def measure_clicks(page):
    """The kind of each click, its name and its milliseconds."""
    cell, card, bars = page.locator(".bb-cell").last, get_cards(page).first, page.locator(BARS)
    yield PLAIN, "continue", measure_click_ms(page, get_button(card, "Continue from this"), ".bb-joined")
    yield (
        PLAIN,
        "undo",
        measure_click_ms(page, get_button(cell, "✓ Continuing from this"), ".bb-cells:not(:has(.bb-joined))"),
    )
    yield PLAIN, "vote", measure_click_ms(page, get_button(cell, "Tie"), "[data-do=unvote]")
    yield PLAIN, "Map", measure_open_ms(page, get_button(bars, "Map"), ".bb-node")
    yield PLAIN, "More", measure_open_ms(page, get_button(bars, "More"), ".bb-top :popover-open")
    yield PLAIN, "compare", measure_click_ms(page, cell.get_by_text("Compare wording"), ".bb-difference del")
    expect(cell.locator(".js-plotly-plot")).to_have_count(4)
    cell.get_by_text("Compare wording").click()
    yield from measure_dialog_clicks(page)


def measure_dialog_clicks(page):
    cell, card, bars = page.locator(".bb-cell").last, get_cards(page).first, page.locator(BARS)
    for name, effect in DIALOGS.items():
        within = card if name in IN_THE_MENU else cell if name in ("Edit", "Merge") else bars
        target = bars.get_by_title("Rename") if name == "Rename" else get_button(within, name)
        for kind in (FIRST, AGAIN):
            if name in IN_THE_MENU:
                card.get_by_text("More", exact=True).click()
            yield kind, name, measure_open_ms(page, target, effect)


def measure_native_dialog_ms(page):
    """The least that one of Streamlit's dialogs can take, by kind of click."""
    times = {FIRST: [], AGAIN: []}
    with start_plain_streamlit(ONE_DIALOG) as (_, url):
        for _ in range(RUNS):
            page.goto(url)
            get_button(page, "Edit").wait_for()
            for kind in times:
                times[kind].append(measure_open_ms(page, get_button(page, "Edit"), "[role=dialog] textarea"))
    return {kind: {"one field in an empty Streamlit app": statistics.median(ms)} for kind, ms in times.items()}


def measure():
    loads, switches, by_click = [], [], {}
    with start_environment() as (app, _, page):
        with Workspace(app.home) as workspace:
            ids = [
                create_long_notebook(workspace, CELLS, MODELS, lambda n, k=k: generate_text(n + 1000 * k))
                for k in range(2 * RUNS)
            ]
            last_cards = {item: f'[id="cell:{workspace.notebooks.get(item).notebook.tip}"] .bb-prose' for item in ids}
        page.goto(app.url)
        page.get_by_test_id("stChatInputTextArea").wait_for()
        for loaded, clicked in zip(ids[::2], ids[1::2], strict=True):
            loads.append(measure_load_seconds(page, f"{app.url}/?notebook={loaded}", last_cards[loaded]))
            switches.append(
                measure_click_ms(page, page.locator(f"a[data-value='{clicked}']"), last_cards[clicked]) / 1000
            )
            for kind, name, ms in measure_clicks(page):
                by_click.setdefault(kind, {}).setdefault(name, []).append(ms)
            # Until the file that Share began has been made.
            page.wait_for_timeout(6000)
        floors = measure_native_dialog_ms(page)
        texts = [[generate_text(cell * 4 + lane) for lane in range(4)] for cell in range(CELLS)]
        with start_plain_streamlit(NATIVE_NOTEBOOK, json.dumps(texts)) as (_, url):
            native = {"native Streamlit widgets": measure_load_seconds(page, url, f".st-key-retry-{CELLS - 1}-3")}
    yield Measurement("Open 200 cells by 4 lanes, from the sidebar", statistics.median(switches), "s", 1)
    yield Measurement("Open 200 cells by 4 lanes, as a new page", statistics.median(loads), "s", 1, native)
    for kind, by_name in by_click.items():
        medians = {name: statistics.median(times) for name, times in by_name.items()}
        each = ", ".join(f"{name} {ms:.0f}" for name, ms in medians.items())
        yield Measurement(f"The slowest {kind}", max(medians.values()), "ms", 200, floors.get(kind, {}), each)


if __name__ == "__main__":
    report(measure())
