"""Each request as it was sent, deduplicated so that a conversation's history is stored only once.

A request is split into chunks that are stored by hash. A list is stored as a linked list, each node naming an
item and the previous node, so a request that extends an earlier one adds only its new items.
"""

import json
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

from branchbook.core.base_model import FrozenModel, Json
from branchbook.core.json_codec import dumps
from branchbook.core.notebook import Notebook
from branchbook.core.reply import Reply
from branchbook.core.settings import Tool
from branchbook.core.tree import Tree
from branchbook.store import row_mapping
from branchbook.store.duckdb.connection_manager import Database

_MIN_CHUNK_BYTES = 200
_REVISION_PREFIX = "revision-"


class Revision(FrozenModel):
    """A system prompt and tools that a notebook had until the reply whose serial is `end_serial`."""

    end_serial: int
    system: str
    tools: tuple[Tool, ...]


class RequestLog:
    def __init__(self, db: Database) -> None:
        self._db = db
        # The keys that are stored, by notebook. Reading them for each request would make a batch quadratic.
        self._stored_keys: dict[str, set[str]] = {}

    def put(self, requests: Sequence[tuple[Reply, Json]]) -> None:
        """Store `requests`, each with its reply. A request has a `body`, and fields such as its path and headers."""
        new_rows: list[row_mapping.Row] = []
        with self._db.write() as db:
            for reply, request in requests:
                chunks: dict[str, bytes] = {}
                fields = {name: _split_field(value, chunks) for name, value in request["body"].items()}
                chunks[reply.id] = dumps({**request, "body": fields})
                if (stored_keys := self._stored_keys.get(reply.notebook)) is None:
                    rows = db.execute("SELECT key FROM request_pieces WHERE notebook = ?", [reply.notebook])
                    stored_keys = self._stored_keys[reply.notebook] = {key for (key,) in rows.fetchall()}
                new_rows += [
                    (reply.notebook, key, body.decode()) for key, body in chunks.items() if key not in stored_keys
                ]
                stored_keys.update(chunks)
            row_mapping.append_rows(db, "request_pieces", new_rows)

    def record_revision(self, tree: Tree, updated: Notebook) -> None:
        """Keep `tree`'s system prompt and tools if `updated` changes them, so that a replay can reproduce them."""
        old = tree.notebook
        if tree.replies and (old.system, old.toolbox.definitions) != (updated.system, updated.toolbox.definitions):
            revision = Revision(end_serial=len(tree.replies), system=old.system, tools=tuple(old.toolbox.definitions))
            # After a second change with no reply in between, the first revision is still the one that was sent.
            if all(stored.end_serial != revision.end_serial for stored in self.get_revisions(old.id)):
                row = old.id, f"{_REVISION_PREFIX}{revision.end_serial}", revision.model_dump_json()
                with self._db.write() as db:
                    row_mapping.append_rows(db, "request_pieces", [row])

    def get_revisions(self, notebook_id: str) -> list[Revision]:
        """Oldest first."""
        query = "SELECT body FROM request_pieces WHERE notebook = ? AND starts_with(key, ?)"
        rows = self._db.fetch_rows(query, [notebook_id, _REVISION_PREFIX])
        return sorted(
            (Revision.model_validate_json(body) for (body,) in rows), key=lambda revision: revision.end_serial
        )

    def invalidate_cache(self, notebook_id: str | None = None) -> None:
        if notebook_id is None:
            self._stored_keys.clear()
        else:
            self._stored_keys.pop(notebook_id, None)

    def get(self, reply: Reply) -> Json | None:
        chunks = dict(self._db.fetch_rows("SELECT key, body FROM request_pieces WHERE notebook = ?", [reply.notebook]))
        if reply.id not in chunks:
            return None
        request: Json = json.loads(chunks[reply.id])
        return {**request, "body": {name: _join_field(field, chunks) for name, field in request["body"].items()}}


def _split_field(value: Any, chunks: dict[str, bytes]) -> tuple[str, Any]:
    def add_chunk(body: bytes) -> str:
        key = blake2b(body, digest_size=12).hexdigest()
        chunks[key] = body
        return key

    if isinstance(value, list):
        link = ""
        for item in value:
            link = add_chunk(f"{link} {add_chunk(dumps(item))}".encode())
        return "chain", link
    body = dumps(value)
    return ("value", value) if len(body) < _MIN_CHUNK_BYTES else ("piece", add_chunk(body))


def _join_field(field: tuple[str, Any], chunks: dict[str, str]) -> Any:
    encoding, stored = field
    if encoding != "chain":
        return json.loads(chunks[stored]) if encoding == "piece" else stored
    items = []
    while stored:
        stored, item = chunks[stored].split(" ")
        items.append(json.loads(chunks[item]))
    return items[::-1]
