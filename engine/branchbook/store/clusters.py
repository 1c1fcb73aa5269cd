"""The clusters of stored cells, without loading their notebooks."""

from collections.abc import Collection

from duckdb import DuckDBPyConnection

from branchbook.core.statistics.clusters import CellOutline, assign_clusters

_FIELDS = '{"fresh": "BOOLEAN", "parts": [{"digest": "VARCHAR"}], "lanes": [{"settings": {"system": "VARCHAR"}}]}'
# The columns of `CellOutline`. A fresh cell needs no other cell. Any other needs its ancestors: all of its notebook.
# BETWEEN is redundant, but spares DuckDB from decompressing the other notebooks' cells.
_OUTLINES = f"""
    WITH outlines AS MATERIALIZED (
        SELECT id, notebook, parent, kind, created, text, fields, coalesce(fields.fresh, false) AS fresh,
               [lane.settings.system FOR lane IN fields.lanes] AS systems,
               id IN (SELECT unnest($cells)) AS is_requested
        FROM (SELECT *, from_json(detail, '{_FIELDS}') AS fields FROM cells)
        WHERE notebook BETWEEN $first AND $last AND notebook IN $notebooks
    )
    SELECT id, notebook, parent, kind, fresh, text, [part.digest FOR part IN fields.parts IF part.digest IS NOT NULL],
           if(fresh AND list_unique(systems) = 1 AND list_count(systems) = len(systems), systems[1], NULL)
    FROM outlines WHERE is_requested OR notebook IN (SELECT notebook FROM outlines WHERE is_requested AND NOT fresh)
    ORDER BY created, id
"""


def load_clusters(db: DuckDBPyConnection, notebook_ids: Collection[str], cell_ids: Collection[str]) -> dict[str, str]:
    """Map each of `cell_ids`, which belong to `notebook_ids`, to its cluster. An erased cell has none."""
    if not (sorted_ids := sorted(notebook_ids)):
        return {}
    parameters = {"notebooks": sorted_ids, "first": sorted_ids[0], "last": sorted_ids[-1], "cells": list(cell_ids)}
    return assign_clusters(map(CellOutline._make, db.execute(_OUTLINES, parameters).fetchall()))
