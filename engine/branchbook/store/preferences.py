"""Preferences shared by all notebooks: saved lineups, and each model's colour."""

import json
from collections.abc import Iterable, Sequence

from branchbook.core.formatting import get_palette_colour
from branchbook.core.notebook import Lane
from branchbook.store.duckdb.connection_manager import Database


class PreferenceRepository:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._colours: dict[str, str] | None = None

    def list_lineups(self) -> dict[str, list[Lane]]:
        rows = self._db.fetch_rows("SELECT name, detail FROM lineups ORDER BY lower(name)")
        return {name: [Lane.model_validate(lane) for lane in json.loads(detail)] for name, detail in rows}

    def save_lineup(self, name: str, lanes: Sequence[Lane]) -> None:
        detail = json.dumps([lane.model_dump(mode="json", exclude={"id"}) for lane in lanes])
        self._db.execute("INSERT OR REPLACE INTO lineups VALUES (?, ?)", [name, detail])

    def delete_lineup(self, name: str) -> None:
        self._db.execute("DELETE FROM lineups WHERE name = ?", [name])

    def get_colours(self) -> dict[str, str]:
        if (colours := self._colours) is None:
            with self._db.write_lock:
                rows = self._db.fetch_rows("SELECT model, position FROM colours")
                colours = self._colours = {model: get_palette_colour(position) for model, position in rows}
        return colours

    def assign_colours(self, models: Iterable[str]) -> dict[str, str]:
        """Assign colours to `models` in order of first use. Hashing their names would cause collisions."""
        if new_models := [model for model in dict.fromkeys(models) if model not in self.get_colours()]:
            with self._db.write() as db:
                for model in new_models:
                    db.execute("INSERT INTO colours SELECT ?, count(*) FROM colours ON CONFLICT DO NOTHING", [model])
                self.invalidate_cache()
        return self.get_colours()

    def invalidate_cache(self) -> None:
        self._colours = None
