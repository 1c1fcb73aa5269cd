"""Keys in the database, and the migration that adds them."""

from contextlib import closing
from zipfile import ZipFile

import duckdb
import pytest

from branchbook import InputError, StoreError, Workspace
from branchbook.core.feedback import Mark, Vote
from branchbook.core.messages import Text
from branchbook.core.notebook import Cell, Notebook
from branchbook.core.reply import Call, Reply
from branchbook.store.duckdb import schema
from branchbook.store.store import Store
from tests.formats.test_released_formats import NOTEBOOK_ID, RELEASED

KEYED_TABLES = ("cells", "running", "votes", "marks")


def build_reply(cell, **fields):
    return Reply(notebook=cell.notebook, cell=cell.id, lane="a", model="a/b", **fields)


@pytest.fixture
def stored_cell(home):
    cell = Cell(notebook=(notebook := Notebook()).id, parts=())
    with closing(Store(home)) as store:
        store.save_notebook(notebook, [cell], [build_reply(cell, status="complete")])
    return cell


def test_the_database_refuses_a_second_retry_that_was_planned_from_a_stale_tree(workspace, home, provider, monkeypatch):
    turn = workspace.ask("Hi", "chat/oak")
    reply_id = turn.replies[0].id
    # As for a concurrent transaction, the other writer's commit is invisible to the duplicate check.
    monkeypatch.setattr(workspace._store._db, "has_external_changes", lambda: False)
    with Workspace(home) as other_workspace:
        other_workspace.retry(reply_id)
    with pytest.raises(StoreError, match="already recorded"):
        workspace.retry(reply_id)
    assert len(provider.requests) == len(workspace.notebooks.get(turn.notebook).replies) == 2


def test_a_call_that_has_ended_cannot_be_recorded_again(workspace, stored_cell):
    [reply] = workspace._store.add_replies(stored_cell.notebook, [build_reply(stored_cell)])
    workspace._store.update_replies([reply.copy_with(status="complete")])
    with pytest.raises(StoreError, match="already recorded"):
        workspace._store.add_replies(stored_cell.notebook, [reply])
    assert workspace._store.ledger.list_running() == []


def test_a_call_is_recorded_without_loading_its_tree(workspace, stored_cell, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("branchbook.store.store._load_tree", lambda *_: pytest.fail("The tree was loaded."))
        for _ in range(2):
            [reply] = workspace._store.add_replies(stored_cell.notebook, [build_reply(stored_cell)])
        workspace._store.update_replies([reply.copy_with(status="complete")])
    replies = workspace._store.get_tree(stored_cell.notebook).replies.values()
    assert [(reply.serial, reply.status) for reply in replies] == [(0, "complete"), (1, "running"), (2, "complete")]


def test_a_call_is_not_recorded_in_an_erased_notebook(workspace, stored_cell):
    workspace.notebooks.erase(stored_cell.notebook)
    with pytest.raises(InputError, match="no notebook"):
        workspace._store.add_replies(stored_cell.notebook, [build_reply(stored_cell)])


def test_a_reply_without_content_keeps_its_call_and_position(stored_cell):
    bare = build_reply(stored_cell, follows="earlier", serial=3, status="complete", budget_cap=300)
    assert (
        bare.copy_with(parts=(Text(text="Secret"),), why="Secret", notices=("Secret",)).copy_without_content() == bare
    )
    assert not {"cell", "lane", "follows", "serial", "parts"} & Call.model_fields.keys()


def test_database_1_is_migrated_despite_duplicate_rows(home):
    with ZipFile(RELEASED / "backup-1.zip") as backup:
        path = backup.extract("branchbook.duckdb", home)
    with duckdb.connect(path) as db:
        assert schema.read_version(db) == 1
        [(reply_id,)] = db.execute("SELECT min(id) FROM calls WHERE notebook = ?", [NOTEBOOK_ID]).fetchall()
        db.execute("INSERT INTO running SELECT *, 'exited' FROM calls WHERE id = ?", [reply_id])
        db.execute("DELETE FROM marks WHERE reply = ?", [reply_id])
        db.execute("INSERT INTO marks VALUES (?, ?, 'Earlier', [])", [NOTEBOOK_ID, reply_id])
        expected_rows = {table: db.execute(f"FROM {table}").fetchall() for table in (*KEYED_TABLES, "calls")}
        [(vote_json,)] = db.execute("SELECT detail FROM votes WHERE notebook = ?", [NOTEBOOK_ID]).fetchall()
        for table in ("cells", "running", "marks"):
            db.execute(f"INSERT INTO {table} FROM {table}")
        db.execute("INSERT INTO votes SELECT * REPLACE (created - INTERVAL 1 DAY AS created) FROM votes")
        db.execute("INSERT INTO marks VALUES (?, ?, 'Later', [])", [NOTEBOOK_ID, reply_id])
    expected_rows["marks"][-1] = NOTEBOOK_ID, reply_id, "Later", []
    with closing(Store(home)) as store:
        assert len(store.catalog.list_notebooks()) == 2
    with duckdb.connect(path) as db:
        assert schema.read_version(db) == len(schema.MIGRATIONS)
        assert {table: db.execute(f"FROM {table}").fetchall() for table in expected_rows} == expected_rows
        for table in KEYED_TABLES:
            with pytest.raises(duckdb.ConstraintException):
                db.execute(f"INSERT INTO {table} FROM {table} LIMIT 1")
        db.execute("DELETE FROM running")
    with closing(Store(home)) as store:
        vote = Vote.model_validate_json(vote_json).copy_with(reason="Changed")
        store.save_feedback(NOTEBOOK_ID, [vote], [Mark(notebook=NOTEBOOK_ID, reply=reply_id, note="Changed")])
        store.invalidate_caches()
        tree = store.get_tree(NOTEBOOK_ID)
        assert (list(tree.votes.values()), tree.marks[reply_id].note) == ([vote], "Changed")
