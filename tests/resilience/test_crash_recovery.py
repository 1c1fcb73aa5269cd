"""`kill -9` at seeded random moments. BRANCHBOOK_TEST_KILLS=100 makes that many kills of each kind."""

import random
import shutil
import time

import duckdb
import pytest

from branchbook import Workspace
from branchbook.store.duckdb import schema
from tests.formats.fixtures.exports import build_short_chat, write_json
from tests.resilience.fault_injection import KILL_COUNT, count_replies, count_requests, load_replies, run_script
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import wait_until

pytestmark = pytest.mark.timeout(120 + 10 * KILL_COUNT)

REPLY_TEXT = " ".join(f"word{number}" for number in range(40))

# Saving every few milliseconds makes a kill likely to land inside a commit.
STREAMING_SCRIPT = """
import itertools, sys
from branchbook import Workspace
from branchbook.runs import recorder

recorder._CHECKPOINT_SECONDS = 0.02
workspace = Workspace()
workspace.ask(f"Long {sys.argv[1]}", "chat/yew", wait=False)
for number in itertools.count():
    print(*(reply.id for reply in workspace.ask(f"Short {sys.argv[1]}.{number}", ["chat/oak", "chat/elm"]).replies))
"""

IMPORT_SCRIPT = """
import sys
from branchbook import Workspace
from branchbook.formats.importers import batch_writer

batch_writer._BATCH_SECONDS = 0.01
imports = Workspace().imports
print("ready")
imports.run(sys.argv[1])
"""

MIGRATION_SCRIPT = """
import sys
from branchbook import Workspace
from branchbook.store.duckdb import schema

schema.MIGRATIONS.append(sys.argv[1])
workspace = Workspace()
print("ready")
workspace.notebooks.search()
workspace.close()
"""
NEXT_MIGRATION = """
CREATE TABLE later AS SELECT md5(range::VARCHAR) AS hash FROM range(50000);
UPDATE notebooks SET title = title || '!';
"""


def kill_within(child, seconds, seed):
    """Kill `child` within `seconds` of its first line of output. Return its output, split at whitespace."""
    first = child.stdout.readline()
    time.sleep(random.Random(seed).uniform(0, seconds))
    child.kill()
    assert child.stderr.read() == ""
    return (first + child.stdout.read()).split()


def measure_duration(child):
    """The time from `child`'s first line of output to its exit, so that kills are spread over its work."""
    child.stdout.readline()
    start_time = time.monotonic()
    assert (child.stderr.read(), child.wait()) == ("", 0)
    return time.monotonic() - start_time


def test_killed_while_streaming(workspace, home, provider):
    provider.set_responses("oak", MockResponse(REPLY_TEXT))
    provider.set_responses("elm", MockResponse(REPLY_TEXT, interval=0.002))
    provider.set_responses("yew", MockResponse(REPLY_TEXT, interval=0.01, ending="hang"))
    provider.set_responses("ash", MockResponse("Still here", ending="hang"))
    unrelated_turn = workspace.ask("Mine", "chat/ash", wait=False, timeout=86_400, turn_timeout=86_400)
    finished = set()
    for seed in range(KILL_COUNT):
        with run_script(home, STREAMING_SCRIPT, seed) as child:
            finished.update(kill_within(child, 0.6, seed))

    replies = load_replies(home)
    assert not count_requests(provider) - count_replies(
        [(prompt, reply) for prompt, reply in replies if reply.was_sent]
    )
    assert set(count_replies(replies).values()) == {1}
    assert finished <= {reply.id for _, reply in replies if reply.status == "complete"}
    assert [reply.id for _, reply in replies if reply.status == "running"] == [unrelated_turn.replies[0].id]
    for prompt, reply in replies:
        if reply.status == "complete":
            assert (reply.text, reply.cost.source) == (REPLY_TEXT, "computed")
        elif prompt != "Mine":
            assert (reply.status, REPLY_TEXT.startswith(reply.text)) == ("interrupted", True)
            assert reply.cost.source in ("estimated", "computed") or not reply.was_sent
    assert any(reply.text for _, reply in replies if reply.status == "interrupted")


def test_killed_while_importing(tmp_path):
    chat_count = 300
    path = write_json(tmp_path / "export.json", [build_short_chat(str(number)) for number in range(chat_count)])

    def count_rows(workspace):
        with workspace._store._db.read() as db:
            return {
                db.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in ("notebooks", "cells", "calls")
            }

    with run_script(tmp_path / "undisturbed", IMPORT_SCRIPT, path) as child:
        seconds = measure_duration(child)
    for seed in range(KILL_COUNT):
        with run_script(tmp_path / "home", IMPORT_SCRIPT, path) as child:
            kill_within(child, seconds * 0.8, seed)
        with Workspace(tmp_path / "home") as workspace:
            [stored_count] = count_rows(workspace)
            assert (len(workspace.imports.run(path).imported), count_rows(workspace)) == (
                chat_count - stored_count,
                {chat_count},
            )
        shutil.rmtree(tmp_path / "home")


def test_killed_while_migrating(home, tmp_path, monkeypatch):
    with Workspace(home) as workspace:
        workspace.ask("Title", "chat/oak")
    before, version = load_replies(home), len(schema.MIGRATIONS)
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, NEXT_MIGRATION])

    def read_state(path):
        with duckdb.connect(path, read_only=True) as db:
            return schema.read_version(db), db.execute("SELECT title FROM notebooks").fetchone()[0]

    with run_script(shutil.copytree(home, tmp_path / "undisturbed"), MIGRATION_SCRIPT, NEXT_MIGRATION) as child:
        seconds = measure_duration(child)
    for seed in range(KILL_COUNT):
        copy = shutil.copytree(home, tmp_path / "copy")
        with run_script(copy, MIGRATION_SCRIPT, NEXT_MIGRATION) as child:
            kill_within(child, seconds * 0.8, seed)
        assert load_replies(copy) == before
        assert read_state(copy / "branchbook.duckdb") == (version + 1, "Title!")
        assert read_state(copy / f"branchbook.format-{version}.backup") == (version, "Title")
        shutil.rmtree(copy)


EXIT_SCRIPT = """
import atexit, time
from branchbook import Workspace
from branchbook.runs import recorder

recorder._CHECKPOINT_SECONDS = 0.01
workspace = Workspace()
atexit.register(time.sleep, 0.1)
workspace.ask("Hi", "chat/oak", wait=False).wait_for_first_tokens(60)
"""


def test_a_script_that_exits_during_a_reply_saves_it_without_errors(home, provider):
    provider.set_responses("oak", MockResponse("Begun", ending="hang"))
    with run_script(home, EXIT_SCRIPT) as child:
        assert (child.stderr.read(), child.wait()) == ("", 0)
    assert [(reply.status, reply.text) for _, reply in load_replies(home)] == [("stopped", "Begun")]
    wait_until(lambda: provider.requests[0].disconnected)
