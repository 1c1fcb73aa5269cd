"""No reader sees part of a transaction."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from branchbook.core.notebook import Cell, Notebook
from branchbook.core.reply import Reply


@pytest.mark.parametrize("commits", [True, False])
def test_another_thread_reads_the_last_commit_without_waiting(workspace, commits):
    store = workspace._store
    before = store.save_notebook(Notebook())
    cell = Cell(notebook=before.notebook.id, parts=())
    with ThreadPoolExecutor() as pool:
        try:
            with store.transaction():
                store.save_notebook(before.notebook, [cell])
                store.add_replies(cell.notebook, [Reply(notebook=cell.notebook, cell=cell.id, lane="a", model="a/b")])
                assert len(store.get_tree(cell.notebook).replies) == 1
                assert pool.submit(store.get_tree, cell.notebook).result(20) is before
                if not commits:
                    raise InterruptedError
        except InterruptedError:
            pass
        after = pool.submit(store.get_tree, cell.notebook).result(20)
    assert len(after.cells) == len(after.replies) == int(commits)


def test_a_cell_is_never_read_without_its_replies(workspace):
    notebook = workspace.ask("0", ["chat/oak", "chat/elm"]).notebook
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(lambda: [workspace.ask(str(turn), notebook=notebook) for turn in range(3)])
        while not sending.done():
            tree = workspace.notebooks.get(notebook)
            assert len(tree.replies) == 2 * len(tree.cells)
        sending.result()
