"""A full disk, a read-only directory, a damaged database and a newer one, from the command line and from Python."""

import json
import random
import resource
import shutil
import threading
from pathlib import Path
from zipfile import ZipFile

import duckdb
import pytest

from branchbook import Workspace
from branchbook.core.errors import StoreError
from branchbook.store.duckdb import schema
from tests.formats.test_released_formats import NOTEBOOK_ID, RELEASED
from tests.resilience.fault_injection import (
    LONG_TEXT,
    drop_root_override,
    fill_disk,
    free_disk,
    linux_only,
    load_replies,
    make_read_only,
    run_script,
)
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import wait_until


def ask_once(home):
    with Workspace(home) as workspace:
        return workspace.ask("Hi", "chat/oak")


def wait_for_exit(process):
    out, err = (stream.decode() for stream in process.communicate(timeout=60))
    assert "Traceback" not in err, err
    return process.returncode, out, err


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))


@linux_only
def test_an_unsaved_reply_is_printed_and_the_command_fails(cli, home, provider):
    provider.set_responses("oak", MockResponse(LONG_TEXT, resume_event=(resume_event := threading.Event())))
    command = cli.start("ask", "Hi", "-m", "chat/oak", "--json")
    wait_until(lambda: provider.requests)
    fill_disk(command)
    resume_event.set()
    status, out, err = wait_for_exit(command)
    [reply] = json.loads(out)["replies"]
    assert (status, reply["text"]) == (1, LONG_TEXT)
    assert "Free some disk space" in reply["notices"][-1]
    assert "not saved" in err
    assert [reply.status for _, reply in load_replies(home)] == ["interrupted"]


DISK_FULL_SCRIPT = """
from branchbook import Workspace

with Workspace() as workspace:
    print(workspace.ask("Hi", "chat/oak").replies[0].status)
    input()
"""


@linux_only
def test_an_unsaved_reply_is_saved_once_disk_space_is_freed(home, provider):
    provider.set_responses("oak", MockResponse(LONG_TEXT, resume_event=(resume_event := threading.Event())))
    with run_script(home, DISK_FULL_SCRIPT) as child:
        wait_until(lambda: provider.requests)
        fill_disk(child)
        resume_event.set()
        assert child.stdout.readline() == "complete\n"
        free_disk(child)
        assert child.communicate("\n") == ("", "")
    [(_, reply)] = load_replies(home)
    assert (reply.status, reply.text, reply.notices) == ("complete", LONG_TEXT, ())
    with Workspace(home) as workspace:
        assert workspace.inspect(reply.id)["request"]["body"] == provider.requests[0].body


@linux_only
def test_a_full_disk_sends_nothing_and_hides_nothing(cli, home, provider):
    provider.set_responses("elm", MockResponse("Begun", ending="hang"))
    notebook = ask_once(home).notebook
    with cli.start("ask", "More", "-m", "chat/elm", "--notebook", notebook) as killed:
        wait_until(lambda: len(provider.requests) == 2)
        killed.kill()
    status, out, _ = wait_for_exit(cli.start("show", notebook, preexec_fn=limit_file_size))
    assert (status, "Hello from oak" in out) == (0, True)
    status, _, err = wait_for_exit(cli.start("ask", "Again", "-m", "chat/oak", preexec_fn=limit_file_size))
    assert (status, "Free some disk space" in err, len(provider.requests)) == (2, True, 2)
    assert [reply.status for _, reply in load_replies(home)] == ["complete", "interrupted"]


@linux_only
def test_a_first_run_on_a_full_disk_leaves_no_broken_file(cli, home):
    status, _, err = wait_for_exit(cli.start("list", preexec_fn=limit_file_size))
    assert (status, "Free some disk space" in err) == (2, True)
    assert ask_once(home).replies[0].status == "complete"


@linux_only
def test_a_read_only_directory_can_be_read_and_backed_up(cli, home, provider, tmp_path):
    notebook = ask_once(home).notebook
    before = (home / "branchbook.duckdb").read_bytes()
    commands = [
        ("show", notebook),
        ("backup", tmp_path / "all.zip"),
        ("sql", "SELECT text FROM replies"),
        ("ask", "Again", "-m", "chat/oak"),
    ]
    with make_read_only(home):
        show_result, backup_result, sql_result, ask_result = map(
            wait_for_exit, [cli.start(*arguments, preexec_fn=drop_root_override) for arguments in commands]
        )
    assert [show_result[0], backup_result[0], sql_result[0], ask_result[0]] == [0, 0, 0, 2]
    assert "Hello from oak" in show_result[1] and "Hello from oak" in sql_result[1]
    assert "Make the directory writable" in ask_result[2]
    assert ((home / "branchbook.duckdb").read_bytes(), len(provider.requests)) == (before, 1)


def test_a_read_only_database_of_an_older_format_is_read_unchanged(cli, home):
    with ZipFile(RELEASED / "backup-1.zip") as backup:
        path = Path(backup.extract("branchbook.duckdb", home))
    before = path.read_bytes()
    commands = [("show", NOTEBOOK_ID), ("sql", "SELECT text FROM replies")]
    with make_read_only(home):
        results = [wait_for_exit(cli.start(*command, preexec_fn=drop_root_override)) for command in commands]
    assert [(status, "Hello from oak" in output) for status, output, _ in results] == [(0, True)] * 2
    assert path.read_bytes() == before


def test_corruption_at_any_offset_gives_correct_data_or_an_error(home, tmp_path):
    turn = ask_once(home)
    original, rng, errors = (home / "branchbook.duckdb").read_bytes(), random.Random(1), []
    offsets = [0, 4096, 8192, *range(3 * 4096 + 100, len(original), 2**18)]
    damaged = [original[:offset] + rng.randbytes(64) + original[offset + 64 :] for offset in offsets]
    for content in [*damaged, b"", original[:5000], original[: len(original) // 2]]:
        # The directory's name must not be taken for the cause.
        path = shutil.copytree(home, tmp_path / "set lock quota", dirs_exist_ok=True) / "branchbook.duckdb"
        path.write_bytes(content)
        with Workspace(path.parent) as workspace:
            try:
                replies = list(workspace.notebooks.get(turn.notebook).replies.values())
            except StoreError as error:
                errors.append(str(error))
            else:
                assert replies == turn.replies
        assert path.read_bytes() == content
    assert len(errors) > 4
    assert all("restore a backup" in message for message in errors), errors


def test_a_reply_survives_database_corruption_while_it_runs(workspace, home, provider):
    provider.set_responses("oak", MockResponse(LONG_TEXT, resume_event=(resume_event := threading.Event())))
    turn = workspace.ask("Hi", "chat/oak", wait=False)
    wait_until(lambda: provider.requests)
    with workspace._store._db.lock_file() as path:
        path.write_bytes(b"damaged" * 2000)
    resume_event.set()
    [reply] = turn.wait().replies
    assert (reply.text, "restore a backup" in reply.notices[-1]) == (LONG_TEXT, True)
    # This is how the page finds it.
    assert workspace.prompts.get_progress(workspace._store.get_tree(turn.notebook).get_reply(reply.id))[0] == reply
    assert path.read_bytes() == b"damaged" * 2000


@pytest.mark.parametrize("message", ["Upgrade Branchbook", "restore a backup"])
def test_commands_explain_a_file_that_they_cannot_use(cli, home, message):
    path = home / "branchbook.duckdb"
    with duckdb.connect(path) as db:
        db.execute("CREATE TABLE schema_version AS SELECT 99 AS version")
    if "backup" in message:
        path.write_bytes(path.read_bytes()[:9000])
    before = path.read_bytes()
    for status, out, _ in map(
        wait_for_exit, [cli.start(*arguments, "--json") for arguments in (["costs"], ["sql", "SELECT 1"])]
    ):
        assert (status, message in json.loads(out)["error"]["message"]) == (2, True), out
    assert path.read_bytes() == before


def test_a_running_process_notices_that_a_newer_one_has_migrated(workspace, home, provider, monkeypatch):
    workspace.ask("Hi", "chat/oak")
    with monkeypatch.context() as newer, Workspace(home) as other:
        newer.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "CREATE TABLE later (x INTEGER)"])
        other.notebooks.search()
    with pytest.raises(StoreError, match="newer Branchbook"):
        workspace.ask("Again", "chat/oak")
    assert len(provider.requests) == 1


def test_a_migration_does_not_start_without_its_backup(home, monkeypatch):
    turn = ask_once(home)
    (home / f"branchbook.format-{len(schema.MIGRATIONS)}.backup").mkdir()
    with monkeypatch.context() as newer, Workspace(home) as workspace:
        newer.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "DELETE FROM calls"])
        with pytest.raises(StoreError):
            workspace.notebooks.search()
    assert [reply for _, reply in load_replies(home)] == turn.replies
