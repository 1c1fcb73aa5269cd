"""Experiments as rows, and the lock that lets one process at a time run each."""

from filelock import FileLock, Timeout

from branchbook.core.experiment import Experiment
from branchbook.store.duckdb.connection_manager import Database


class ExperimentRepository:
    def __init__(self, db: Database) -> None:
        self._db = db

    def put(self, experiment: Experiment) -> None:
        row = [experiment.id, experiment.notebook, experiment.model_dump_json()]
        self._db.execute("INSERT OR REPLACE INTO experiments VALUES (?, ?, ?)", row)

    def find(self, experiment_id: str) -> Experiment | None:
        return next(iter(self._query_experiments("id = ?", experiment_id)), None)

    def list_all(self, notebook_id: str | None = None) -> list[Experiment]:
        """The newest first, without those of deleted notebooks."""
        is_not_deleted = "notebook IN (SELECT id FROM notebooks WHERE NOT deleted)"
        return self._query_experiments(f"{is_not_deleted} AND notebook = coalesce(?, notebook)", notebook_id)

    def create_lock(self, experiment_id: str) -> FileLock:
        """A lock for `experiment_id`. The operating system releases it when its holder exits or is killed."""
        return FileLock(self._db.lock_directory / f"experiment-{experiment_id}", thread_local=False, mode=0o600)

    def is_running(self, experiment_id: str) -> bool:
        try:
            with self.create_lock(experiment_id).acquire(blocking=False):
                return False
        except Timeout:
            return True

    def _query_experiments(self, condition: str, value: str | None) -> list[Experiment]:
        rows = self._db.fetch_rows(f"SELECT detail FROM experiments WHERE {condition}", [value])
        experiments = (Experiment.model_validate_json(detail) for (detail,) in rows)
        return sorted(experiments, key=lambda experiment: experiment.created, reverse=True)
