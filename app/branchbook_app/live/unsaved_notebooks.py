"""New notebooks, held in memory until they have content, so that a visit stores nothing."""

import threading
from collections.abc import Callable, Sequence

from cachetools import LRUCache

from branchbook.core.notebook import Lane, Notebook
from branchbook.core.tree import Tree
from branchbook.runs.cursor_tracker import CursorTracker
from branchbook.runs.notebook_service import replace_lineup
from branchbook_app.server.app_state import get_workspace

_lock = threading.Lock()
_unsaved_trees: LRUCache[str, Tree] = LRUCache(256)


def add_unsaved(notebook: Notebook) -> Tree:
    with _lock:
        tree = _unsaved_trees[notebook.id] = Tree(notebook)
    return tree


def find_tree(notebook_id: str) -> Tree | None:
    """The stored notebook `notebook_id`, or else the unsaved one."""
    stored_tree = get_workspace().notebooks.find(notebook_id)
    with _lock:
        if stored_tree is None:
            return _unsaved_trees.get(notebook_id)
        # Otherwise it would reappear after the notebook is erased.
        _unsaved_trees.pop(notebook_id, None)
    return stored_tree


def is_unsaved(notebook: Notebook) -> bool:
    return get_workspace().notebooks.find(notebook.id) is None


def ensure_stored(notebook: Notebook) -> str:
    """Store `notebook` if it is unsaved, and return its id."""
    return get_workspace().notebooks.ensure_stored(notebook)


def change_lineup(
    notebook: Notebook, change: Callable[[Sequence[Lane]], Sequence[Lane]], cursor: CursorTracker | None = None
) -> None:
    if is_unsaved(notebook):
        add_unsaved(replace_lineup(Tree(notebook), change(notebook.lineup)))
    else:
        get_workspace().notebooks.change_lineup(notebook.id, lambda tree: change(tree.notebook.lineup), cursor)
