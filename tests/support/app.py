"""The real app in a child process, and the real browser."""

import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from functools import partial

from playwright.sync_api import expect, sync_playwright

from branchbook_app.server.security_middleware import get_cookie_name, sign_cookie
from tests.support.prerequisites import require_prerequisite
from tests.support.workspace_fixtures import CommandRunner, wait_until

# The shell draws no window of its own, which saves a quarter of a test's time.
BROWSERS = "chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"
BROWSER_FLAGS = [
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
# Every App uses this token unless its `env` overrides it. Every browser context is signed in with it.
TOKEN = "access-token-of-the-tests"
AUTH_HEADERS = {"Authorization": f"Bearer {TOKEN}"}


class App:
    def __init__(self, home, *arguments, env=None, open_browser=False):
        self.home = home
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._arguments = arguments if open_browser else ("--no-browser", *arguments)
        self._env = {"BRANCHBOOK_TOKEN": TOKEN, **(env or {})}
        self._log = home.parent / f"app-{self.port}.log"

    def __enter__(self):
        with self._log.open("ab") as log:
            serve = ("serve", "--port", self.port, *self._arguments)
            self.process = CommandRunner(self.home).start(*serve, env=self._env, stdout=log, stderr=subprocess.STDOUT)
        wait_until(self._is_listening, 60)
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(15)
        finally:
            self.process.kill()

    @property
    def log(self):
        return self._log.read_text()

    def _is_listening(self):
        assert self.process.poll() is None, self.log
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@contextmanager
def launch_chromium(signed_in=True):
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    require_prerequisite(path, "Chromium", "install it so that `chromium` is on PATH")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=BROWSER_FLAGS)
        if signed_in:
            cookie = {"name": get_cookie_name(TOKEN), "value": sign_cookie(TOKEN, None)}
            state = {"cookies": [cookie | {"domain": "127.0.0.1", "path": "/"}]}
            browser.new_context = partial(browser.new_context, storage_state=state)
            browser.new_page = partial(browser.new_page, storage_state=state)
        yield browser
        browser.close()


def open_lineup(page, app, *models):
    page.goto(f"{app.url}/?models={','.join(models)}")
    get_lane(page, len(models) - 1).wait_for()


def get_lane(page, number):
    return page.locator(".bb-lane").nth(number)


def get_link(page, name):
    return page.get_by_test_id("stSidebar").get_by_role("link", name=name, exact=True)


def send_prompt(page, text):
    box = page.get_by_test_id("stChatInputTextArea")
    box.fill(text)
    box.press("Enter")


def get_cards(page, cell=-1):
    return page.locator(".bb-cell").nth(cell).locator(".bb-lanes > .bb-card")


def get_button(parent, name):
    """Find a button in `parent` by its label, ignoring a leading icon."""
    return parent.get_by_role("button", name=re.compile(rf"^([a-z_]+ (icon )?)?{re.escape(name)}$".replace("/", r"\/")))


def click_menu_item(card, label):
    card.get_by_text("More", exact=True).click()
    card.locator(".bb-menu").get_by_role("button", name=label).click()


def expect_complete_count(page, count):
    expect(page.locator(".bb-card.bb-complete")).to_have_count(count)
