"""Many users of one home, repeated clicks, dropped sockets and Ctrl-C. Each paid call happens and is recorded once."""

import json
import random
import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect
from websockets.sync.client import connect

from tests.resilience.fault_injection import KILL_COUNT, count_replies, count_requests, load_replies, run_script
from tests.support.app import AUTH_HEADERS, App, expect_complete_count, get_button, get_cards, open_lineup, send_prompt
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import wait_until

SCRIPT = """
import sys
from branchbook import Workspace

with Workspace() as workspace:
    for number in range(5):
        workspace.ask(f"Script {number}", ["chat/oak", "chat/elm"], notebook=sys.argv[1])
"""


@contextmanager
def open_tab(app, notebook):
    url = app.url.replace("http", "ws") + "/live/socket"
    with connect(url, origin=app.url, additional_headers=AUTH_HEADERS, proxy=None, max_queue=None) as tab:
        tab.send(json.dumps({"do": "watch", "notebook": notebook, "dark": False}))
        yield tab


def wait_for_text(tab, text):
    while text not in tab.recv(30):
        tab.send("drawn")


def test_the_app_with_ten_tabs_six_commands_and_a_script_at_once(workspace, cli, home, provider):
    provider.set_responses("yew", MockResponse(status=400), MockResponse("Second time lucky"))
    [failed] = workspace.ask("Retried", "chat/yew").replies
    shared = workspace.ask("Start", ["chat/oak", "chat/elm"]).notebook
    with App(home) as app, ExitStack() as stack:
        tabs = [stack.enter_context(open_tab(app, shared)) for _ in range(10)]
        retrying = stack.enter_context(open_tab(app, failed.notebook))
        commands = [cli.start("ask", f"Command {n}", "--notebook", shared) for n in range(4)]
        retries = [cli.start("retry", failed.id) for _ in range(2)]
        child = stack.enter_context(run_script(home, SCRIPT, shared))
        wait_until(lambda: len(provider.requests) > 3, 60)
        for number, tab in enumerate(tabs):
            for _click in range(2):
                tab.send(json.dumps({"do": "send", "text": f"Tab {number}", "key": f"key{number}"}))
                retrying.send(json.dumps({"do": "retry", "id": failed.id}))
        assert [(process.communicate()[1], process.returncode) for process in commands] == [(b"", 0)] * 4
        assert all(
            process.returncode == 0 or b"Error: " in err for process in retries for err in [process.communicate()[1]]
        )
        assert child.communicate() == ("", "")
        wait_until(
            lambda: len((tree := workspace.notebooks.get(shared)).active_branch) == 20 and not tree.running_replies, 60
        )
        workspace.ask("The very last", notebook=shared)
        for tab in tabs:
            wait_for_text(tab, "The very last")
    replies = load_replies(home)
    assert count_requests(provider) == count_replies(replies)
    assert Counter(count_replies(replies).values()) == {1: 2 * 21, 2: 1}
    assert Counter(reply.status for _, reply in replies) == {"complete": 2 * 21 + 1, "failed": 1}
    assert "Traceback" not in app.log, app.log


class SocketProxy:
    """A WebSocket proxy that drops the connection at the first message containing `drop_trigger`."""

    def __init__(self, page):
        self.drop_trigger = None
        page.route_web_socket("**/live/socket*", self._connect)

    def _connect(self, browser):
        server = browser.connect_to_server()

        def create_relay(receiver):
            def relay(message):
                if self.drop_trigger and self.drop_trigger in message:
                    self.drop_trigger = None
                    browser.close()
                    server.close()
                else:
                    receiver.send(message)

            return relay

        browser.on_message(create_relay(server))
        server.on_message(create_relay(browser))


def test_double_presses_dropped_sockets_and_ctrl_c_on_the_app(home, provider, page):
    proxy, composer = SocketProxy(page), page.get_by_test_id("stChatInputTextArea")
    provider.set_responses("oak", *[MockResponse("Fine")] * 4, MockResponse("Cut short", ending="hang"))
    with App(home) as app:
        open_lineup(page, app, "chat/oak")
        expect(page.locator(".bb-checks")).to_be_attached()
        send_prompt(page, "Pressed twice")
        composer.press("Enter")
        expect_complete_count(page, 1)
        for count, (prompt, trigger) in enumerate(
            [("Never arrived", '"do":"send"'), ("Never confirmed", '"sent":')], 2
        ):
            expect(composer).to_have_value("")
            proxy.drop_trigger = trigger
            send_prompt(page, prompt)
            expect_complete_count(page, count)
            assert proxy.drop_trigger is None
        expect(composer).to_have_value("")
        get_button(page.locator(".bb-cell").last, "Edit").click()
        dialog = page.get_by_role("dialog")
        dialog.get_by_role("textbox").fill("Typed before a drop")
        proxy.drop_trigger = '"do":"report"'
        with page.expect_websocket():
            page.keyboard.press("Tab")
        wait_until(lambda: page.evaluate("window.branchbookLive.isConnected"))
        expect(dialog.get_by_role("textbox")).to_have_value("Typed before a drop")
        proxy.drop_trigger = '"drop":["'
        get_button(dialog, "Send").dblclick()
        expect(dialog).to_have_count(0)
        expect_complete_count(page, 3)
        send_prompt(page, "Stopped")
        expect(get_cards(page)).to_contain_text("Cut short")
        app.process.send_signal(signal.SIGINT)
        assert app.process.wait(30) == 0
    replies = load_replies(home)
    assert count_requests(provider) == count_replies(replies)
    assert [(prompt, reply.status, reply.text) for prompt, reply in replies] == [
        *((prompt, "complete", "Fine") for prompt in ("Pressed twice", "Never arrived", "Never confirmed")),
        ("Typed before a drop", "complete", "Fine"),
        ("Stopped", "stopped", "Cut short"),
    ]
    assert "Traceback" not in app.log, app.log


COMMAND = """
import branchbook_app.cli.ask
from branchbook_app.cli import main

print("ready")
main()
"""


@pytest.mark.timeout(120 + 10 * KILL_COUNT)
def test_ctrl_c_on_a_command_at_any_moment(home, provider):
    provider.set_responses("oak", MockResponse("Begun", ending="hang"))
    provider.set_responses("elm", MockResponse("Whole"))
    for seed in range(KILL_COUNT):
        rng = random.Random(seed)
        with run_script(home, COMMAND, "ask", f"Prompt {seed}", "-m", "chat/oak", "-m", "chat/elm") as command:
            command.stdout.readline()
            command.stdin.close()
            for pause in (rng.uniform(0.02, 0.6), rng.uniform(0, 0.02))[: 1 + seed % 2]:
                time.sleep(pause)
                command.send_signal(signal.SIGINT)
            status, err = command.wait(20), command.stderr.read()
            # A SIGINT during interpreter shutdown may print a traceback, but none may come from the command.
            assert status in (130, -signal.SIGINT) or (status == 1 and ", in main" not in err), err
    replies = load_replies(home)
    assert not count_requests(provider) - count_replies(replies)
    assert all(reply.status in ("stopped", "interrupted") or reply.text == "Whole" for _, reply in replies)


def test_ctrl_c_during_a_query_is_a_keyboard_interrupt(workspace):
    with pytest.raises(KeyboardInterrupt), workspace._store._db.read() as db:
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        while True:
            db.execute("SELECT sum(hash(range)) FROM range(10_000_000)").fetchall()
    assert workspace.ask("Hi", "chat/oak").replies[0].status == "complete"
