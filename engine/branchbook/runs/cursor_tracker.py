"""One viewer's cursor in a notebook, and reading or editing the notebook at that cursor.

A viewer's own actions move its cursor, and save it as the notebook's default. Other viewers' actions do not move it,
except that it follows cells that they append to its branch. Callers with no tracker use the default cursor.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from branchbook.core.notebook import Notebook, NotebookCursor
from branchbook.core.tree import Tree
from branchbook.store.store import Store


class CursorTracker:
    """Belongs to one viewer and one notebook. Reading does not move it, so any thread may call `apply`."""

    def __init__(self) -> None:
        # The tree as of the viewer's first read or last edit.
        self.base_tree: Tree | None = None
        self._rebase_cursor = lru_cache(maxsize=1)(_rebase_cursor)

    def apply(self, tree: Tree) -> Tree:
        """`tree` at this viewer's cursor. The same object is returned until `tree` or the cursor changes."""
        self.base_tree = self.base_tree or tree
        return self._rebase_cursor(self.base_tree, tree)


def load_tree(store: Store, notebook: str | Notebook, cursor: CursorTracker | None) -> Tree:
    """The tree at `cursor`. `notebook` is the id of a stored notebook, or a `Notebook` that may be unsaved."""
    tree = store.get_tree(notebook) if isinstance(notebook, str) else store.find_tree(notebook.id) or Tree(notebook)
    return cursor.apply(tree) if cursor else tree


@contextmanager
def edit_tree(store: Store, notebook: str | Notebook, cursor: CursorTracker | None = None) -> Iterator[Tree]:
    """Yield `load_tree` inside a transaction. If the block saves the notebook, `cursor` moves to the saved position."""
    notebook_id = notebook if isinstance(notebook, str) else notebook.id
    with store.transaction():
        tree_before = store.find_tree(notebook_id)
        yield load_tree(store, notebook, cursor)
        tree_after = store.find_tree(notebook_id)
    if cursor and tree_after is not tree_before:
        cursor.base_tree = tree_after


def _rebase_cursor(base_tree: Tree, tree: Tree) -> Tree:
    """`tree` with the cursor of `base_tree`, advanced over the cells appended to its branch since."""
    # Another viewer may have removed the note at the tip.
    tip = next((cell.id for cell in reversed(base_tree.active_branch) if cell.id in tree.cells), None)
    joined = base_tree.notebook.joined if base_tree.notebook.joined in tree.replies else None
    # The oldest new child, so that another viewer's later edit of that cell does not move this cursor.
    while cell := next((child for child in tree.get_children(tip) if child.id not in base_tree.cells), None):
        if cell.kind == "prompt" and joined not in (None, cell.joined):
            # Following a prompt with another history would discard this viewer's "Continue from this".
            break
        tip, joined = cell.id, None if cell.kind == "prompt" else joined
    cursor = NotebookCursor(tip, joined, base_tree.notebook.selected_attempts)
    notebook = tree.notebook.copy_with(**cursor._asdict())
    return tree if notebook == tree.notebook else tree.copy_with(notebook)
