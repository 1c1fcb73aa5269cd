"""What the page shows when the store fails."""

import threading
from functools import partialmethod

import duckdb
from playwright.sync_api import expect

from tests.resilience.fault_injection import (
    LONG_TEXT,
    drop_root_override,
    fill_disk,
    free_disk,
    linux_only,
    load_replies,
    make_read_only,
)
from tests.support.app import App, expect_complete_count, get_button, get_cards, open_lineup, send_prompt
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import CommandRunner, wait_until


def copy_reply(page):
    page.evaluate("navigator.clipboard.writeText('')")
    get_button(get_cards(page), "Copy").click()
    return wait_until(lambda: page.evaluate("navigator.clipboard.readText()"))


@linux_only
def test_a_paid_reply_can_be_copied_whatever_happens_to_the_store(workspace, home, provider, page, monkeypatch):
    monkeypatch.setattr(CommandRunner, "start", partialmethod(CommandRunner.start, preexec_fn=drop_root_override))
    resume_events = [threading.Event(), threading.Event()]
    provider.set_responses(
        "oak",
        *(
            MockResponse(f"{number} {LONG_TEXT}", resume_event=resume_event)
            for number, resume_event in enumerate(resume_events)
        ),
    )
    composer, main = page.get_by_test_id("stChatInputTextArea"), page.get_by_test_id("stMain")
    with App(home) as app:
        open_lineup(page, app, "chat/oak")
        send_prompt(page, "On a full disk")
        wait_until(lambda: provider.requests)
        fill_disk(app.process)
        resume_events[0].set()
        expect(get_cards(page)).to_contain_text("Free some disk space")
        page.wait_for_url("**/?notebook=*")
        page.reload()
        expect(get_cards(page)).to_contain_text("Not saved yet")
        expect(get_button(page, "Stop all")).to_have_count(0)
        assert copy_reply(page) == f"0 {LONG_TEXT}"
        free_disk(app.process)
        wait_until(lambda: [reply.text for _, reply in load_replies(home)] == [f"0 {LONG_TEXT}"])
        expect(get_cards(page)).not_to_contain_text("Not saved yet")

        with make_read_only(home):
            page.reload()
            expect_complete_count(page, 1)
            assert copy_reply(page) == f"0 {LONG_TEXT}"
            send_prompt(page, "Kept in the box")
            expect(page.locator(".st-key-unsent")).to_contain_text("Make the directory writable")
            expect(composer).to_have_value("Kept in the box")
            composer.press("Enter")
            expect(composer).to_have_value("Kept in the box ")
            get_button(page, "Share").click()
            dialog = page.get_by_role("dialog")
            dialog.get_by_label("Your verdict").fill("Kept in the dialog")
            page.keyboard.press("Escape")
            expect(dialog.locator(".bb-problem")).to_contain_text("Make the directory writable")
            expect(dialog.get_by_label("Your verdict")).to_have_value("Kept in the dialog")
            page.keyboard.press("Escape")
            expect(dialog).to_have_count(0)

        composer.press("Enter")
        wait_until(lambda: len(provider.requests) == 2)
        expect(page.locator(".bb-running")).to_be_visible()
        with workspace._store._db.lock_file() as path:
            valid_bytes = path.read_bytes()
            path.write_bytes(b"damaged" * 2000)
        resume_events[1].set()
        expect(get_cards(page)).to_contain_text("restore a backup")
        assert copy_reply(page) == f"1 {LONG_TEXT}"
        page.goto(app.url)
        expect(main).to_contain_text("restore a backup")
        assert path.read_bytes() == b"damaged" * 2000

        with workspace._store._db.lock_for_replacement() as path:
            path.write_bytes(valid_bytes)
            with duckdb.connect(path) as db:
                db.execute("INSERT INTO schema_version VALUES (99)")
            newer = path.read_bytes()
        page.goto(app.url)
        expect(main).to_contain_text("Upgrade Branchbook")
    assert (path.read_bytes(), len(provider.requests)) == (newer, 2)
    assert "Traceback" not in app.log, app.log
