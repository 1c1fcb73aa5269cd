"""Tool calls with side effects. Each runs at most once, however many lanes and processes request it."""

from typing import Literal

from branchbook.core.messages import ToolResult
from branchbook.store.duckdb.connection_manager import Database
from branchbook.store.duckdb.process_liveness import ProcessRegistry


class ToolRunRepository:
    def __init__(self, db: Database, processes: ProcessRegistry) -> None:
        self._db = db
        self._processes = processes
        self._abandoned_keys: set[str] = set()

    def claim(self, notebook_id: str, key: str) -> ToolResult | Literal["yours", "running", "lost"]:
        """The stored result for `key`, or its state. "lost" means that it started and no result was saved."""
        with self._db.write() as db:
            rows = db.execute("SELECT owner, result FROM tool_runs WHERE key = ?", [key]).fetchall()
            if not rows:
                self._processes.register()
                db.execute(
                    "INSERT INTO tool_runs VALUES (?, ?, ?, NULL)", [key, notebook_id, self._processes.process_id]
                )
                return "yours"
        [(owner, result)] = rows
        if result is not None:
            return ToolResult.model_validate_json(result)
        return "running" if self._processes.is_alive(owner) and key not in self._abandoned_keys else "lost"

    def mark_abandoned(self, key: str) -> None:
        """Record in memory that `key` will get no result, since the usual cause is an unwritable store."""
        self._abandoned_keys.add(key)

    def save_result(self, key: str, result: ToolResult) -> None:
        self._db.execute("UPDATE tool_runs SET result = ? WHERE key = ?", [result.model_dump_json(), key])
