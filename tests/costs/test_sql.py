import csv
import io
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import duckdb
import pandas as pd
import psutil
import pyarrow as pa
import pytest

from branchbook import InputError
from branchbook.core.messages import Citation, Text
from branchbook.core.notebook import Notebook
from branchbook.core.reply import Reply
from branchbook.formats.exporters.table_writer import encode_table, write_table
from branchbook.store.duckdb import snapshot, user_query
from branchbook.store.views import VIEWS
from tests.support import ROOT
from tests.support.workspace_fixtures import wait_until

ENDLESS_QUERY = "SELECT sum(hash(range)) FROM range(1000000000000000)"


def list_workers():
    return [child for child in psutil.Process().children() if "query_worker" in " ".join(child.cmdline())]


def test_the_replies_view_agrees_with_ask(cli):
    [reply_json] = cli.run_json("ask", "Pick a tree", "-m", "ant/oak")["replies"]
    [row] = cli.run_json("sql", "SELECT r.*, p.text, sum(output_tokens) OVER () AS sum FROM replies r, prompts p")
    expected = {name: value for name, value in reply_json.items() if name not in ("tool_calls", "notices", "error")}
    expected |= expected.pop("usage") | {"text_2": "Pick a tree", "sum": reply_json["usage"]["output_tokens"]}
    assert {name: row[name] for name in expected} == expected


def test_votes_marks_and_notebooks_can_be_joined(workspace):
    turn = workspace.ask("Hi", ["chat/oak", "chat/elm"])
    best = turn.replies[1]
    workspace.opinions.vote(turn.notebook, best.cell, [best.id])
    workspace.opinions.save_mark(turn.notebook, best.id, tags="terse")
    rows = workspace.costs.sql("""
        SELECT model, tags[1] AS tag, title, n.created <= r.created AS in_order, cost_usd FROM replies r
        JOIN votes v ON r.id IN v.best JOIN marks ON reply = r.id JOIN notebooks n ON n.id = r.notebook
    """)
    assert rows.values.tolist() == [["chat/elm", "terse", "Hi", True, float(best.cost.usd)]]


@pytest.mark.parametrize("query", ["PIVOT (SELECT 'a' AS b) ON b", "EXPLAIN FROM votes", "DESCRIBE cells; -- why"])
def test_other_kinds_of_query(workspace, query):
    assert workspace.costs.query(query).num_rows


def test_every_column_is_documented():
    manual = (ROOT / "docs" / "sql.md").read_text("utf-8")
    assert not [column for view in VIEWS for column in view.columns if f"`{column.name}`" not in manual]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("DELETE FROM book.calls", "Only a query"),
        ("WITH gone AS (DELETE FROM book.calls RETURNING id) FROM gone", "read-only"),
        ("SET enable_external_access = true", "Only a query"),
        ("SELECT 1; SELECT 2", "one query"),
        ("FROM read_text('{home}/config.toml')", "cannot use files"),
        ("FROM read_blob('{home}/branchbook.duckdb')", "cannot use files"),
        ("EXPLAIN ANALYZE COPY (SELECT 1) TO '{home}/out.csv'", "cannot use files"),
        ("FROM read_csv('{url}/table.csv')", "cannot use files"),
        ("FROM range(1000001)", "^The result is over 1,000,000 rows"),
        ("-- nothing", "no query"),
    ],
)
def test_forbidden_queries_are_rejected(workspace, home, provider, query, message):
    with pytest.raises(InputError, match=message):
        workspace.costs.query(query.format(home=home, url=provider.get_base_url("ollama")))
    assert not provider.requests
    assert not (home / "out.csv").exists()


def test_a_query_times_out_without_changing_the_apps_connection(workspace):
    with pytest.raises(InputError, match=r"stopped after 0\.5 s"):
        workspace.costs.query(ENDLESS_QUERY, 0.5)
    assert not list_workers()
    with workspace._store._db.read() as db:
        assert db.execute("SELECT current_setting('lock_configuration')").fetchall() == [(False,)]


def test_a_long_query_does_not_block_sends_in_any_process(workspace, cli):
    workspace.ask("Hi", "chat/oak")
    with ThreadPoolExecutor() as threads:
        running = threads.submit(workspace.costs.query, ENDLESS_QUERY, 100)
        wait_until(list_workers)
        assert workspace.ask("Hi", "chat/oak").replies[0].status == "complete"
        assert cli.run_json("ask", "Hi", "-m", "chat/elm")["replies"][0]["status"] == "complete"
        assert not running.done()
        wait_until(list_workers)[0].kill()
        assert "without a result" in str(running.exception())
    assert not list(workspace.home.glob("query-*"))


def test_a_preempted_query_still_returns_its_result(workspace, monkeypatch):
    workspace.ask("Hi", "chat/oak")
    started, run = threading.Event(), user_query._run_in_worker
    monkeypatch.setattr(user_query, "_run_in_worker", lambda *args, **kwargs: started.set() or run(*args, **kwargs))
    with ThreadPoolExecutor() as threads:
        running = threads.submit(workspace.costs.sql, "SELECT count(*) AS n, any_value(sleep_ms(300)) FROM replies")
        started.wait()
        workspace.notebooks.search("Hi")
    assert list(running.result().n) == [1]


def test_a_snapshot_is_consistent_despite_concurrent_writes(workspace, record_calls, tmp_path, monkeypatch):
    first, lock_calls, lock_file = record_calls(*[{}] * 50), [], workspace._store._db.lock_file

    @contextmanager
    def write_then_lock():
        lock_calls.append(None)
        if len(lock_calls) < 7:
            record_calls(*[{}] * 50)
        if len(lock_calls) == 4:
            workspace._store.erase_notebook(first.notebook.id)
        with lock_file() as path:
            yield path

    copy_blocks = snapshot._copy_changed_blocks
    monkeypatch.setattr(workspace._store._db, "lock_file", write_then_lock)
    monkeypatch.setattr(snapshot, "_copy_changed_blocks", lambda *args: copy_blocks(*args) and len(lock_calls) >= 6)
    snapshot.take_snapshot(workspace._store._db, tmp_path / "copy.duckdb")
    assert (tmp_path / "copy.duckdb").read_bytes() == (workspace.home / "branchbook.duckdb").read_bytes()
    with duckdb.connect(tmp_path / "copy.duckdb") as db:
        assert db.execute("SELECT count(detail), count(DISTINCT notebook) FROM calls").fetchall() == [(350, 7)]


def test_text_stays_text_in_csv():
    texts = ["=1+1", "+1", "-x", "@SUM(A1)", " =A1", "\t1", "＝1", 'a,"b"\nc', "café"]
    content = encode_table(pa.table({"=name": texts, "n": [-1.5] * 9, "tags": [["=a"]] * 9}), "csv")
    header, *rows = csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""))
    assert header == ["'=name", "n", "tags"]
    assert [row[0] for row in rows] == [f"'{text}" for text in texts[:7]] + texts[7:]
    assert rows[0][1:] == ["-1.5", '["=a"]']


def test_results_are_written_to_files(cli, tmp_path):
    query = "SELECT '=1' AS a, NULL::INT AS b, 'nan'::DOUBLE AS c, INTERVAL 90 SECONDS AS d, DATE '2027-01-04' AS e"
    assert cli.run_json("sql", "-", "-o", tmp_path / "out.CSV", piped=query.encode("utf-16")) == [
        {"a": "=1", "b": None, "c": None, "d": "P0M0DT90S", "e": "2027-01-04"}
    ]
    assert (tmp_path / "out.CSV").read_text() == "a,b,c,d,e\n'=1,,,P0M0DT90S,2027-01-04\n"
    write_table(pa.table({"a": ["=1"], "b": [pa.MonthDayNano([0, 1, 0])]}), tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet").values.tolist() == [["=1", "P0M1DT0S"]]
    with pytest.raises(InputError, match=r"\.csv or \.parquet"):
        write_table(pa.table({"a": [1]}), tmp_path / "out.xlsx")


def test_the_replies_view_has_citations_and_the_budget_cap(workspace, cli):
    notebook, citation = (
        workspace._store.save_notebook(Notebook()).notebook,
        {"url": "https://example.org/", "title": "Oaks"},
    )
    parts = Text(text="Plain"), Text(text="Cited", citations=(Citation(**citation),))
    reply = Reply(notebook=notebook.id, cell="c", lane="l", model="chat/oak", status="complete", parts=parts)
    workspace._store.add_replies(notebook.id, [reply.copy_with(budget_cap=300)])
    assert cli.run_json("sql", "SELECT citations, budget_cap FROM replies") == [
        {"citations": [citation], "budget_cap": 300}
    ]
