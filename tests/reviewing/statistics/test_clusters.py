import duckdb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from branchbook import Lane, Settings
from branchbook.core.messages import Text, TextFile
from branchbook.core.notebook import Cell, Notebook
from branchbook.core.statistics.clusters import assign_cell_clusters
from branchbook.core.statistics.estimates import format_percent
from branchbook.core.statistics.percentiles import compute_percentile
from branchbook.store.clusters import load_clusters
from branchbook.store.store import Store


def build_cell(text, parent=None, notebook="one", systems=(None,), digest=None, **fields):
    lanes = tuple(Lane(model="chat/oak", settings=Settings(system=system)) for system in systems)
    parts = Text(text=text), *([TextFile(name="a.txt", digest=digest, size=1)] if digest else [])
    return Cell(notebook=notebook, parent=parent and parent.id, parts=parts, lanes=lanes, **fields)


def count_clusters(*cells):
    return len(set(assign_cell_clusters(cells).values()))


def test_a_conversation_with_its_branches_and_its_replay_is_one_cluster():
    note = build_cell("A note", kind="note")
    first, edited = build_cell("Plan a trip", note), build_cell("Plan a short trip", note)
    replayed = build_cell("Plan  a trip\n", notebook="two")
    cells = note, first, build_cell("Cheaper", first), edited, replayed, build_cell("Later", replayed, "two")
    assert count_clusters(*cells) == 1
    assert count_clusters(*cells, build_cell("Cheaper", notebook="three")) == 2


def test_rows_are_separate_clusters_unless_the_whole_prompt_is_repeated():
    row = build_cell("Summarise", fresh=True)
    assert count_clusters(row, build_cell("Summarise", row, fresh=True), build_cell("Shorter", row)) == 1
    for difference in ({"digest": "a" * 64}, {"systems": ["Be brief"]}):
        assert count_clusters(row, build_cell("Summarise", row, fresh=True, **difference)) == 2


def test_the_store_assigns_the_same_clusters_as_a_loaded_notebook(tmp_path):
    random, store = np.random.default_rng(0), Store(tmp_path)
    system_choices = [(None, None), ("a", "a"), ("a", None), ("a", "b"), ("", ""), ()]
    digest_choices = [None, "a" * 64]
    for _ in range(10):
        notebook, cells = Notebook(), []
        for _ in range(12):
            parent, systems, digest = (
                choices[random.integers(len(choices))] for choices in ([None, *cells], system_choices, digest_choices)
            )
            kind, is_fresh = "note" if random.random() < 0.2 else "prompt", random.random() < 0.4
            text = f"Prompt {random.integers(3)}"
            cells.append(build_cell(text, parent, notebook.id, systems, digest, kind=kind, fresh=is_fresh))
        expected = assign_cell_clusters(store.save_notebook(notebook, cells).cells.values())
        with store._db.read() as db:
            assert load_clusters(db, [notebook.id], expected) == expected
            for cell_id in list(expected)[-3:]:
                assert load_clusters(db, [notebook.id], [cell_id])[cell_id] == expected[cell_id]
    store.close()


@settings(max_examples=25)
@given(st.lists(st.floats(0, 1e6), min_size=1, max_size=30), st.sampled_from([5, 25, 50, 75, 95]))
def test_a_percentile_is_the_same_in_python_and_in_sql(values, percentile):
    query = f"SELECT quantile_cont(value, {percentile / 100}) FROM unnest($1::DOUBLE[]) AS _(value)"
    [(expected,)] = duckdb.execute(query, [values]).fetchall()
    assert compute_percentile([None, *values], percentile) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("fraction", "whole", "one_decimal"),
    [
        (0, "0%", "0%"),
        (0.0001, "<1%", "<0.1%"),
        (0.123, "12%", "12.3%"),
        (0.9999, ">99%", ">99.9%"),
        (1, "100%", "100%"),
        (20.5, "2,050%", "2,050%"),
    ],
)
def test_only_all_is_100_percent_and_only_none_is_zero(fraction, whole, one_decimal):
    assert (format_percent(fraction), format_percent(fraction, 1)) == (whole, one_decimal)
