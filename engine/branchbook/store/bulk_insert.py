"""Inserting many complete notebooks in one transaction."""

from collections import defaultdict
from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from branchbook.core.ids import generate_id
from branchbook.core.notebook_archive import NotebookArchive
from branchbook.core.tree import Tree
from branchbook.store import row_mapping
from branchbook.store.blobs import BlobRepository
from branchbook.store.preferences import PreferenceRepository

type RowsByTable = dict[str, list[row_mapping.Row]]

_IN_IDS = "IN (SELECT unnest($ids::VARCHAR[]))"


@dataclass(frozen=True)
class SerializedNotebook:
    bundle: NotebookArchive
    # Serialization is the slow part of writing, so callers do it before taking the write lock.
    rows: RowsByTable | None = None


def build_rows(tree: Tree) -> RowsByTable:
    """Serialize `tree`, which must have no running reply."""
    return {
        "notebooks": [row_mapping.build_notebook_row(tree.notebook)],
        **_build_content_rows(tree),
        "votes": [row_mapping.build_vote_row(tree, vote) for vote in tree.votes.values()],
        "marks": [row_mapping.build_mark_row(mark) for mark in tree.marks.values()],
    }


class BulkWriter:
    def __init__(self, db: DuckDBPyConnection, blobs: BlobRepository, preferences: PreferenceRepository) -> None:
        self._db, self._blobs, self._preferences = db, blobs, preferences
        self._rows: RowsByTable = defaultdict(list)
        self._models: dict[str, None] = {}

    def query_item_ids(self, notebook_ids: list[str]) -> set[str]:
        """The ids of the cells and replies in `notebook_ids`, without loading their trees."""
        if not notebook_ids:
            return set()
        query = " UNION ALL ".join(f"SELECT id FROM {table} WHERE notebook {_IN_IDS}" for table in ("cells", "calls"))
        return {id_ for (id_,) in self._db.execute(query, {"ids": notebook_ids}).fetchall()}

    def has_id_conflict(self, reply_ids: list[str], exclude_id: str) -> bool:
        query = f"SELECT 1 FROM replies WHERE id {_IN_IDS} AND notebook != $notebook LIMIT 1"
        return bool(self._db.execute(query, {"ids": reply_ids, "notebook": exclude_id}).fetchall())

    def add(self, serialized: SerializedNotebook) -> None:
        self._buffer_rows(serialized.bundle, serialized.rows or build_rows(serialized.bundle.tree))

    def extend(self, existing: Tree, added: NotebookArchive) -> None:
        """Merge `added` into `existing`. It holds the updated notebook, and only the new or changed items."""
        tree, db = added.tree, self._db
        row_mapping.put_notebook(db, tree.notebook, list(tree.cells.keys() & existing.cells.keys()))
        if changed_ids := list(tree.replies.keys() & existing.replies.keys()):
            db.execute("DELETE FROM calls WHERE notebook = ? AND id IN ?", [tree.notebook.id, changed_ids])
        merged = existing.copy_with(replies=tree.replies.values())
        row_mapping.put_votes(db, merged, list(tree.votes.values()))
        row_mapping.put_marks(db, merged, list(tree.marks.values()))
        self._buffer_rows(added, _build_content_rows(tree))

    def reassign_erased_ids(self, erased_id: str) -> None:
        """Free the ids of the erased notebook `erased_id`. Its paid calls stay in the ledger, under new ids."""
        cursor = self._db.execute(
            "SELECT text, reasoning, detail FROM calls WHERE notebook = ? AND NOT imported", [erased_id]
        )
        paid_replies = [row_mapping.parse_reply(*row) for row in cursor.fetchall()]
        self._db.execute("DELETE FROM calls WHERE notebook = ?", [erased_id])
        self._db.execute("DELETE FROM erased_notebooks WHERE id = ?", [erased_id])
        notebook_id = generate_id()
        self._rows["calls"] += [
            row_mapping.build_call_row(reply.copy_with(id=generate_id(), notebook=notebook_id))
            for reply in paid_replies
        ]

    def flush(self) -> None:
        for table, new_rows in self._rows.items():
            row_mapping.append_rows(self._db, table, new_rows)
        self._preferences.assign_colours(self._models)

    def _buffer_rows(self, bundle: NotebookArchive, by_table: RowsByTable) -> None:
        for table, new_rows in by_table.items():
            self._rows[table] += new_rows
        self._models |= dict.fromkeys(reply.model for reply in bundle.tree.replies.values())
        if bundle.blobs:
            self._blobs.put(bundle.tree.notebook.id, bundle.blobs)


def _build_content_rows(tree: Tree) -> RowsByTable:
    return {
        "cells": list(map(row_mapping.build_cell_row, tree.cells.values())),
        "calls": list(map(row_mapping.build_call_row, tree.replies.values())),
    }
