"""Listing and searching notebooks without loading them."""

import re
from collections.abc import Collection, Iterator
from datetime import UTC
from string import ascii_letters

from branchbook.core.errors import InputError
from branchbook.core.notebook import Lane, Notebook
from branchbook.core.queries import NotebookListItem, NotebookStatus, SearchResult
from branchbook.store.duckdb.connection_manager import Database

# Rows scanned while the database is held: about 0.1 s of work.
_SLICE_ROWS = 65_536
_MAX_SEARCH_TERMS = 16
_TERM = re.compile(r'["“]([^"”]+)["”]|(\S+)')
_SELECT_NOTEBOOKS = "SELECT id, title, updated, deleted FROM notebooks"
_MATCHES = {
    "calls": "regexp_matches(text, $3)",
    # Only an attachment has a digest, and CASE keeps the JSON of other cells from being parsed.
    "cells": """regexp_matches(text, $3) OR CASE WHEN contains(detail, '"digest":')
        THEN regexp_matches(array_to_string(detail ->> '$.parts[*].name', ' '), $3) END""",
}


def _parse_search_terms(query: str) -> list[str]:
    """The words of `query`, in any order. A phrase in double quotes is one term."""
    terms = list(dict.fromkeys(phrase or word for phrase, word in _TERM.findall(query)))
    # Each term takes a pass over all text. A query with more is a pasted passage, and is matched whole.
    return terms if 0 < len(terms) <= _MAX_SEARCH_TERMS else [query]


class NotebookCatalog:
    def __init__(self, db: Database) -> None:
        self._db = db

    def list_notebooks(self, *, deleted: bool = False, limit: int | None = None) -> list[NotebookListItem]:
        """Most recently used first."""
        return self._query_notebooks("WHERE deleted = ? ORDER BY updated DESC, id LIMIT ?", deleted, limit)

    def query_latest_lineup(self) -> tuple[Lane, ...]:
        """The most recent non-empty lineup, without loading its tree. Imported conversations have none."""
        query = "SELECT detail FROM notebooks WHERE NOT deleted ORDER BY updated DESC, id LIMIT 10"
        lineups = (Notebook.model_validate_json(detail).lineup for (detail,) in self._db.fetch_rows(query))
        return next(filter(None, lineups), ())

    def search(self, query: str) -> Iterator[SearchResult]:
        """The notebooks that hold every term of `query`, each in any title, prompt, note, attachment name or reply.

        Rows are read from the newest back, and the database is free between steps.
        """
        patterns = [_build_case_insensitive_pattern(term) for term in _parse_search_terms(query)]
        matches = [
            self._query_ids("SELECT id FROM notebooks WHERE regexp_matches(title, ?)", pattern) for pattern in patterns
        ]
        slices = sorted((*self._list_slices("cells"), *self._list_slices("calls")), key=lambda item: -item[2])
        results: dict[str, NotebookListItem] = {}
        for done_count, (table, start, _) in enumerate(slices or [("cells", 0, 1)], 1):
            for pattern, notebook_ids in zip(patterns, matches, strict=True):
                notebook_ids |= self._match_slice(pattern, table, start)
            if new_ids := set.intersection(*matches) - results.keys():
                results |= {
                    item.id: item for item in self._query_notebooks("WHERE id IN (SELECT unnest(?))", list(new_ids))
                }
            yield SearchResult(
                sorted(results.values(), key=lambda item: item.updated, reverse=True), done_count / max(len(slices), 1)
            )

    def get_statuses(self, ids: Collection[str] | None = None) -> dict[str, NotebookStatus]:
        """The status of each notebook in `ids`, or of every notebook. Ids that were never stored are omitted."""
        values = {} if ids is None else {"ids": list(ids)}
        condition = "IS NOT NULL" if ids is None else "IN (SELECT unnest($ids::VARCHAR[]))"
        with self._db.read() as db:
            rows = db.execute(f"SELECT id, deleted FROM notebooks WHERE id {condition}", values).fetchall()
            # A notebook that was erased in format 1 is known only by its ledger rows.
            source = "SELECT id FROM erased_notebooks UNION ALL SELECT notebook FROM calls"
            id_rows = db.execute(f"SELECT DISTINCT id FROM ({source}) WHERE id {condition}", values).fetchall()
        erased: dict[str, NotebookStatus] = {id_: "erased" for (id_,) in id_rows}
        return erased | {id_: "deleted" if deleted else "here" for id_, deleted in rows}

    def get_notebook_id(self, reply_id: str) -> str:
        rows = self._db.fetch_rows("SELECT notebook FROM replies WHERE id = ? LIMIT 1", [reply_id])
        if not rows:
            raise InputError(f"There is no reply {reply_id!r}. Check the id.", hint="show_notebook")
        return str(rows[0][0])

    def _match_slice(self, pattern: str, table: str, start: int) -> set[str]:
        """The ids of the notebooks that match `pattern` in the slice of `table` that begins at row `start`."""
        query = f"SELECT DISTINCT notebook FROM {table} WHERE rowid BETWEEN $1 AND $2 AND ({_MATCHES[table]})"
        return self._query_ids(query, start, start + _SLICE_ROWS - 1, pattern)

    def _query_ids(self, query: str, *parameters: object) -> set[str]:
        return {id_ for (id_,) in self._db.fetch_rows(query, parameters)}

    def _list_slices(self, table: str) -> list[tuple[str, int, float]]:
        """The slices of `table`: its name, the first row id, and the slice's end as a fraction of the table."""
        [(row_count,)] = self._db.fetch_rows(f"SELECT coalesce(max(rowid) + 1, 0) FROM {table}")
        return [(table, end - _SLICE_ROWS, end / row_count) for end in range(row_count, 0, -_SLICE_ROWS)]

    def _query_notebooks(self, condition: str, *values: object) -> list[NotebookListItem]:
        rows = self._db.fetch_rows(f"{_SELECT_NOTEBOOKS} {condition}", list(values))
        return [
            NotebookListItem(id_, title, updated.replace(tzinfo=UTC), deleted) for id_, title, updated, deleted in rows
        ]


def _build_case_insensitive_pattern(text: str) -> str:
    """A pattern for RE2, which skips quickly to a match only if it starts with letters whose cases are all ASCII.

    Its own flag would rule that out for "k" and "s", which it pairs with the Kelvin sign and the long s as well.
    """
    return "".join(
        f"[{character.lower()}{character.upper()}]" if character in ascii_letters else rf"(?i:\x{{{ord(character):x}}})"
        for character in text
    )
