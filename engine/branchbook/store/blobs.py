"""Attachment contents, stored once by their hash."""

from collections.abc import Collection

from branchbook.core.messages import Blobs
from branchbook.store.duckdb.connection_manager import Database


class BlobRepository:
    def __init__(self, db: Database) -> None:
        self._db = db

    def put(self, notebook_id: str, blobs: Blobs) -> None:
        with self._db.write() as db:
            for digest, data in blobs.items():
                db.execute("INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING", [digest, data])
                db.execute("INSERT INTO blob_uses VALUES (?, ?) ON CONFLICT DO NOTHING", [digest, notebook_id])

    def get(self, digests: Collection[str]) -> dict[str, bytes]:
        if not digests:
            return {}
        with self._db.read() as db:
            # One at a time, so that each is found through the index and no other blob is read.
            results = [db.execute("SELECT * FROM blobs WHERE digest = ?", [key]).fetchall() for key in digests]
        return {digest: data for rows in results for digest, data in rows}

    def release(self, notebook_id: str) -> None:
        """Delete the blobs that only `notebook_id` uses."""
        with self._db.write() as db:
            db.execute("DELETE FROM blob_uses WHERE notebook = ?", [notebook_id])
            db.execute("DELETE FROM blobs WHERE digest NOT IN (SELECT digest FROM blob_uses)")
