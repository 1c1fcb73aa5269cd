import signal
import threading
import time

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from branchbook import InputError, Reply, StoreError, Workspace
from branchbook.core.messages import Reasoning, Text, ToolCall
from branchbook.core.notebook import Lane, Notebook
from branchbook.runs.attachments import read_attachment
from branchbook.store import row_mapping
from branchbook.store.duckdb import connection_manager, schema
from tests.support.factories.notebooks import create_long_notebook
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import wait_until

native = st.none() | st.fixed_dictionaries({"signature": st.text(), "nothing": st.none()})
parts = st.one_of(
    st.builds(Text, text=st.text(), native=native),
    st.builds(Reasoning, text=st.text(), native=native),
    st.builds(ToolCall, id=st.text(), name=st.text(), arguments=st.dictionaries(st.text(), st.none() | st.text())),
)


@given(st.lists(parts, max_size=6))
def test_any_reply_round_trips_through_its_row(parts):
    reply = Reply(notebook="n", cell="c", lane="l", model="m", parts=tuple(parts))
    assert row_mapping.parse_reply(*row_mapping.build_call_row(reply)[-3:]) == reply


def run_query(home, sql):
    with duckdb.connect(home / "branchbook.duckdb") as db:
        return db.execute(sql).fetchall()


def test_an_attachment_is_stored_once_and_erased_with_its_last_notebook(home):
    with Workspace(home) as workspace:
        first, second = (workspace.ask("Read", "chat/oak", attach=[read_attachment(n, b"same")]) for n in "ab")
        workspace.notebooks.erase(first.notebook)
    assert run_query(home, "SELECT data FROM blobs") == [(b"same",)]
    with Workspace(home) as workspace:
        workspace.notebooks.erase(second.notebook)
        with pytest.raises(InputError, match="no notebook"):
            workspace.notebooks.get(second.notebook)
    assert run_query(home, "SELECT count(*) FROM blobs") == [(0,)]
    assert run_query(home, "SELECT text, cost_usd > 0 FROM replies") == [("", True)] * 2


def test_search_finds_titles_prompts_and_replies_literally(workspace, provider):
    provider.set_responses("oak", MockResponse("Costs 100% (roughly)"), MockResponse("Other"))
    expected_id = workspace.ask("Zoë's plan", "chat/oak").notebook
    other = workspace.ask("Something else", "chat/oak").notebook
    workspace.notebooks.rename(expected_id, "Budget")
    for text in ("budget", "ZOË'S", "100% (r", "cOSTS"):
        assert [result.id for result in workspace.notebooks.search(text)] == [expected_id]
    assert workspace.notebooks.search(".*") == workspace.notebooks.search("[a-z]\\") == []
    workspace.notebooks.delete(expected_id)
    assert [result.id for result in workspace.notebooks.search()] == [other]
    workspace.notebooks.restore(expected_id)
    assert len(workspace.notebooks.search()) == 2


def test_colours_and_lineups_persist(home):
    with Workspace(home) as workspace:
        colours = workspace._store.preferences.assign_colours(["a/1", "a/2", "a/1"])
        workspace._store.preferences.save_lineup("pair", [Lane(model="a/1"), Lane(model="a/1")])
    with Workspace(home) as workspace:
        assert workspace._store.preferences.assign_colours(["a/3", "a/2"]).items() > colours.items()
        assert len(set(workspace._store.preferences.get_colours().values())) == 3
        assert len({lane.id for lane in workspace._store.preferences.list_lineups()["pair"]}) == 2


def test_commands_and_a_script_share_the_store(workspace, cli, provider):
    notebook = workspace.ask("Start", "chat/oak").notebook
    commands = [cli.start("ask", f"Q{n}", "-m", "chat/oak", "--notebook", notebook) for n in range(3)]
    own_count = 0
    while any(command.poll() is None for command in commands):
        workspace.ask("Mine", "chat/elm")
        own_count += 1
    assert [(command.communicate()[1], command.returncode) for command in commands] == [(b"", 0)] * 3
    assert sorted(cell.text for cell in workspace.notebooks.get(notebook).active_branch) == ["Q0", "Q1", "Q2", "Start"]
    assert len(provider.requests) == 4 + own_count
    assert len(workspace.notebooks.search()) == 1 + own_count


def test_a_killed_process_leaves_an_interrupted_reply_with_its_text(workspace, cli, provider):
    provider.set_responses("oak", MockResponse("So far so good", ending="hang"))
    with cli.start("ask", "Hi", "-m", "chat/oak") as command:
        [item] = wait_until(workspace.notebooks.search)

        def get_reply():
            return next(iter(workspace.notebooks.get(item.id).replies.values()))

        wait_until(lambda: get_reply().text)
        assert get_reply().status == "running"
        command.send_signal(signal.SIGKILL)
    assert (get_reply().status, get_reply().text, get_reply().cost.source) == (
        "interrupted",
        "So far so good",
        "estimated",
    )


def test_the_file_is_released_when_idle(workspace, home, cli):
    workspace.ask("Hi", "chat/oak")
    time.sleep(0.3)
    assert len(cli.run_json("list")) == 1


def test_a_migration_backs_the_file_up_and_keeps_its_content(home, monkeypatch):
    with Workspace(home) as workspace:
        turn = workspace.ask("Hi", "chat/oak")
    version = len(schema.MIGRATIONS)
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "CREATE TABLE later (x INTEGER)"])
    with Workspace(home) as workspace:
        assert list(workspace.notebooks.get(turn.notebook).replies.values()) == turn.replies
    assert run_query(home, "SELECT count(*) FROM later") == [(0,)]
    assert (home / f"branchbook.format-{version}.backup").exists()


@pytest.mark.parametrize(
    ("sql", "text"),
    [
        ("CREATE TABLE schema_version AS SELECT 99 AS version", "newer Branchbook"),
        ("CREATE TABLE mine (x INTEGER)", "not a Branchbook database"),
        (None, "damaged"),
    ],
)
def test_an_unusable_file_is_not_modified(home, provider, sql, text):
    path = home / "branchbook.duckdb"
    run_query(home, sql) if sql else path.write_bytes(b"not a database" * 2000)
    before = path.read_bytes()
    with Workspace(home) as workspace, pytest.raises(StoreError, match=text):
        workspace.ask("Hi", "chat/oak")
    assert (path.read_bytes(), provider.requests) == (before, [])


def test_a_search_scans_newest_first_and_misses_no_row(workspace, monkeypatch):
    monkeypatch.setattr("branchbook.store.notebook_search._SLICE_ROWS", 4)
    ids = [create_long_notebook(workspace, 3, ["chat/oak"], lambda n, k=k: f"Wört {k}.{n}") for k in range(3)]
    steps = [[item.id for item in result.notebooks] for result in workspace.notebooks.search_incrementally("WÖRT")]
    assert next(filter(None, steps)) == [ids[2], ids[1]]
    assert steps[-1] == ids[::-1]
    for k, notebook in enumerate(ids):
        assert all([item.id for item in workspace.notebooks.search(f"wört {k}.{n}")] == [notebook] for n in range(3))


def test_the_latest_lineup_is_of_a_notebook_that_has_one_and_is_not_deleted(workspace):
    assert workspace._store.catalog.query_latest_lineup() == ()
    *_, last = (workspace.ask("Hi", model).notebook for model in ("chat/oak", "chat/elm", "chat/yew"))
    workspace.notebooks.delete(last)
    workspace.notebooks.ensure_stored(Notebook())
    assert [lane.model for lane in workspace._store.catalog.query_latest_lineup()] == ["chat/elm"]


def test_erasing_leaves_no_trace_in_the_file_and_changes_nothing_else(workspace, home, provider):
    def read_schema():
        with workspace._store._db.read() as db:
            return db.execute("SELECT sql FROM duckdb_tables()").fetchall()

    resume_event = threading.Event()
    provider.set_responses("elm", MockResponse("Meanwhile", resume_event=resume_event))
    retained = workspace.notebooks.get(workspace.ask("Keep me", "chat/oak").notebook)
    secret = workspace.ask("PIN 73519 xq", "chat/oak", attach=[read_attachment("a.txt", b"PIN 73519 xq")]).notebook
    running, before = workspace.ask("Hi", "chat/elm", wait=False), read_schema()
    with workspace._store._db.lock_file() as path:
        assert b"73519" in path.read_bytes()
    workspace.notebooks.erase(secret)
    with workspace._store._db.lock_file():
        assert (b"73519" in path.read_bytes(), path.stat().st_mode & 0o077) == (False, 0)
    resume_event.set()
    assert running.wait().replies[0].text == "Meanwhile"
    assert (workspace.notebooks.get(retained.notebook.id).replies, sorted(read_schema())) == (
        retained.replies,
        sorted(before),
    )
    assert [file.name for file in home.glob("*.new*")] == []


def test_a_failed_rewrite_leaves_the_file_intact(workspace, home):
    retained, erased = (workspace.ask(text, "chat/oak").notebook for text in ("Keep", "Erase"))
    (home / "branchbook.new").mkdir()
    with pytest.raises(StoreError, match="It is erased, but traces stay"):
        workspace.notebooks.erase(erased)
    assert [item.id for item in workspace.notebooks.search()] == [retained]


def test_a_file_that_is_kept_open_is_released_to_a_waiter(workspace, home, monkeypatch):
    monkeypatch.setattr(connection_manager, "_MAX_HOLD_SECONDS", 3600)
    workspace._store._db.keep_open(3600)
    notebook = workspace.ask("Hi", "chat/oak").notebook
    with Workspace(home) as other:
        assert [item.id for item in other.notebooks.search()] == [notebook]
