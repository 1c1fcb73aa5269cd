"""Takes the manual's screenshots: `python -m tests.screenshots`. It downloads the two starter models, 1 GB."""

import random
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import expect

from branchbook import Settings, Workspace
from branchbook.core.feedback import Check
from tests.support import ROOT
from tests.support.app import App, launch_chromium
from tests.support.factories.ledger import build_ledger
from tests.support.factories.reviews import build_outcome, create_prompt_set

IMAGES = ROOT / "docs" / "images"
STARTERS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct")
# The share of its replies that pass, and the dollars and milliseconds of one.
DEMOS = {
    "demo/large": (0.97, 0.0078, 900),
    "demo/medium": (0.9, 0.003, 450),
    "demo/older": (0.73, 0.0045, 600),
    "demo/small": (0.63, 0.0006, 200),
}


@contextmanager
def create_home():
    with TemporaryDirectory() as directory:
        (home := Path(directory, "home")).mkdir()
        (home / "config.toml").write_text("discover = false")
        yield home


@contextmanager
def capture_screenshot(browser, home, name, address, width, height, charts):
    with App(home) as app, browser.new_context(viewport={"width": width, "height": height}) as context:
        page = context.new_page()
        page.goto(f"{app.url}/{address}")
        yield page
        expect(page.locator(".js-plotly-plot")).to_have_count(charts)
        page.mouse.move(0, 0)
        page.wait_for_timeout(2000)
        page.screenshot(path=IMAGES / f"{name}.png")


def capture_notebook(browser, home):
    with Workspace(home) as workspace:
        models = [
            f"local/{model.id}" for model in workspace.local.download([*map(workspace.local.look_up, STARTERS)]).wait()
        ]
        settings = Settings(temperature=0, max_tokens=120)
        turn = workspace.ask("In two sentences, why do databases use indexes?", models, settings=settings)
    with capture_screenshot(browser, home, "notebook", f"?notebook={turn.notebook}", 1600, 880, charts=4) as page:
        page.get_by_text("Compare wording").click()


def capture_costs(browser, home):
    build_ledger(home, 6000, days=30)
    with capture_screenshot(browser, home, "costs", "costs", 1400, 1130, charts=1):
        pass


def capture_decision(browser, home):
    jitter = random.Random(1)
    rows = [
        {
            model: build_outcome("Right" if number < 60 * passing else "Wrong", usd, ms * jitter.uniform(0.8, 1.2))
            for model, (passing, usd, ms) in DEMOS.items()
        }
        for number in range(60)
    ]
    with Workspace(home) as workspace:
        workspace._store.preferences.assign_colours(DEMOS)
        workspace.reviews.add_checks(
            create_prompt_set(workspace, rows).notebook, [Check(kind="contains", value="Right")]
        )
    with capture_screenshot(browser, home, "decision", "review?tab=Decision", 1400, 1050, charts=1):
        pass


if __name__ == "__main__":
    with launch_chromium() as browser:
        for picture in (capture_notebook, capture_costs, capture_decision):
            with create_home() as home:
                picture(browser, home)
