"""An LRU cache of notebook trees."""

import threading
from collections.abc import Callable
from time import monotonic

from branchbook.core.tree import Tree

_MAX_SIZE = 16
# An open tab reads its notebook about once a second, so only notebooks that no tab shows expire.
_MAX_IDLE_SECONDS = 30


class TreeCache:
    """A value of None records that the notebook does not exist, as before a page's first prompt."""

    def __init__(self, on_evict: Callable[[str], None]) -> None:
        self._on_evict = on_evict
        # Each tree with the time of its last use, least recently used first.
        self._trees: dict[str, tuple[Tree | None, float]] = {}
        self._lock = threading.Lock()

    def __getitem__(self, notebook_id: str) -> Tree | None:
        with self._lock:
            tree, _ = self._trees.pop(notebook_id)
            self._trees[notebook_id] = tree, monotonic()
        return tree

    def discard_missing(self, notebook_id: str) -> None:
        """Remove the entry for `notebook_id` if it is None."""
        with self._lock:
            if notebook_id in self._trees and self._trees[notebook_id][0] is None:
                del self._trees[notebook_id]

    def __setitem__(self, notebook_id: str, tree: Tree | None) -> None:
        """Entries are evicted only here, where the caller holds the store's write lock."""
        with self._lock:
            self._trees.pop(notebook_id, None)
            self._trees[notebook_id] = tree, (now := monotonic())
            for other_id, (_, last_used) in list(self._trees.items()):
                if len(self._trees) > _MAX_SIZE or now - last_used > _MAX_IDLE_SECONDS:
                    del self._trees[other_id]
                    self._on_evict(other_id)

    def clear(self) -> None:
        with self._lock:
            self._trees.clear()
