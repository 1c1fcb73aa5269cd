"""The store: its transactions and locks, the notebook trees, and the repositories for everything else."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from duckdb import DuckDBPyConnection
from filelock import FileLock

from branchbook.core.errors import InputError, StoreError
from branchbook.core.feedback import Mark, Vote
from branchbook.core.notebook import Cell, Notebook
from branchbook.core.reply import Call, Reply
from branchbook.core.tree import Tree
from branchbook.store import row_mapping
from branchbook.store.blobs import BlobRepository
from branchbook.store.bulk_insert import BulkWriter
from branchbook.store.cost_queries import CostRepository
from branchbook.store.duckdb.connection_manager import Database
from branchbook.store.duckdb.database_file import DatabaseFile
from branchbook.store.duckdb.process_liveness import ProcessRegistry
from branchbook.store.experiments import ExperimentRepository
from branchbook.store.ledger import Ledger
from branchbook.store.notebook_search import NotebookCatalog
from branchbook.store.preferences import PreferenceRepository
from branchbook.store.request_log import RequestLog
from branchbook.store.review_queries import ReviewRepository
from branchbook.store.tool_runs import ToolRunRepository
from branchbook.store.tree_cache import TreeCache

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass
class _Transaction:
    """One thread's uncommitted changes. Other threads see them only after the commit."""

    trees: dict[str, Tree | None] = field(default_factory=dict)
    ended_calls: list[Call] = field(default_factory=list)


class Store:
    def __init__(self, home: Path) -> None:
        self.home = home
        self._db = Database(home)
        # Excludes this process's other writers, without opening the database. Reentrant.
        self.write_lock = self._db.write_lock
        self._processes = ProcessRegistry(self._db.lock_directory)
        self.blobs = BlobRepository(self._db)
        self.catalog = NotebookCatalog(self._db)
        self.ledger = Ledger(self._db, home)
        self.costs = CostRepository(self._db)
        self.reviews = ReviewRepository(self._db)
        self.requests = RequestLog(self._db)
        self.experiments = ExperimentRepository(self._db)
        self.tool_runs = ToolRunRepository(self._db, self._processes)
        self.preferences = PreferenceRepository(self._db)
        self._tree_cache = TreeCache(on_evict=self.requests.invalidate_cache)
        self._other_process_ids: set[str] = set()
        self._listeners: set[Callable[[], None]] = set()
        self._staleness_lock = threading.Lock()
        self._thread_local = threading.local()

    def find_tree(self, notebook_id: str) -> Tree | None:
        """The tree of `notebook_id`, or None. It is the same object until the notebook changes or is evicted."""
        self._invalidate_if_stale()
        with suppress(KeyError):
            return self._get_cached_tree(notebook_id)
        with self._db.write_lock, self._db.read() as db:
            # The transaction that held the lock may have cached it.
            self._invalidate_if_stale()
            with suppress(KeyError):
                return self._get_cached_tree(notebook_id)
            exited_ids = self._find_exited_processes(db)
            tree = _load_tree(db, notebook_id)
            self._cache_tree(notebook_id, tree)
        if not exited_ids:
            return tree
        # If the database cannot be written, as on a full disk, the notebook can still be read.
        with suppress(StoreError):
            self.mark_orphaned_calls()
            return self.find_tree(notebook_id)
        return tree

    def get_tree(self, notebook_id: str) -> Tree:
        if (tree := self.find_tree(notebook_id)) is None:
            raise InputError(f"There is no notebook {notebook_id!r}. Check the id.", hint="list_notebooks")
        return tree

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Reads and writes inside it, through any repository, are atomic and serializable. It may be nested."""
        with self._open_transaction():
            yield

    @contextmanager
    def read_transaction(self) -> Iterator[None]:
        """Exclude other threads' and processes' writes, without starting one. A write inside commits by itself."""
        with self._db.write_lock, self._db.read():
            yield

    @contextmanager
    def open_bulk_writer(self) -> Iterator[BulkWriter]:
        """One transaction, so a process that is killed leaves only complete notebooks."""
        with self._open_transaction() as db:
            yield (writer := BulkWriter(db, self.blobs, self.preferences))
            writer.flush()
            self.invalidate_caches()

    @contextmanager
    def open_restore(self, directory: Path) -> Iterator[None]:
        """Lock the database file, for the caller to replace with the one in `directory`, which gains its paid calls."""
        with self._db.lock_for_replacement() as path:
            with closing(Store(directory)) as restored:
                restored.ledger.copy_paid_calls(path)
            yield

    def lock_database_file(self) -> AbstractContextManager[Path]:
        """Close the database file and keep every thread and process from opening it, so that it can be copied."""
        return self._db.lock_file()

    def create_lock(self, name: str) -> FileLock:
        """A lock called `name`, shared by every process. It is released however its holder ends."""
        return FileLock(self._db.lock_directory / name, thread_local=False, mode=0o600)

    def get_version(self) -> object:
        """A value that changes whenever any process writes. It does not open the database."""
        return self._db.get_version()

    def keep_open(self, seconds: float) -> None:
        """Keep the database open for a write within `seconds`, unless another process waits for it."""
        self._db.keep_open(seconds)

    def save_notebook(self, notebook: Notebook, cells: Sequence[Cell] = (), replies: Sequence[Reply] = ()) -> Tree:
        """Insert or update `notebook`, with new or edited `cells` and new `replies`. Return the updated tree."""
        with self._open_transaction() as db:
            tree = self.find_tree(notebook.id) or Tree(notebook)
            self.requests.record_revision(tree, notebook)
            row_mapping.put_notebook(db, notebook, [cell.id for cell in cells if cell.id in tree.cells])
            row_mapping.append_rows(db, "cells", [row_mapping.build_cell_row(cell) for cell in cells])
            self._cache_tree(notebook.id, tree.copy_with(notebook, cells))
            self.add_replies(notebook.id, replies)
            return self.get_tree(notebook.id)

    def add_replies(self, notebook_id: str, replies: Sequence[Reply]) -> list[Reply]:
        """Return `replies` with their serial numbers. A call is recorded here before it is sent."""
        if not replies:
            return []
        with self._open_transaction() as db:
            first_serial = self._count_replies(db, notebook_id)
            numbered = [reply.copy_with(serial=serial) for serial, reply in enumerate(replies, first_serial)]
            row_mapping.append_rows(db, "call_keys", [(reply.id, notebook_id, reply.serial) for reply in numbered])
            self.preferences.assign_colours(reply.model for reply in replies)
            self._insert_replies(numbered)
        return numbered

    def update_replies(self, replies: Sequence[Reply]) -> None:
        """Record the progress or the end of running `replies`. A reply that has already ended is not changed."""
        with self._open_transaction() as db:
            self._invalidate_if_stale()
            removed = db.execute("DELETE FROM running WHERE id IN ? RETURNING id", [[r.id for r in replies]])
            running_ids = {reply_id for (reply_id,) in removed.fetchall()}
            self._insert_replies([reply for reply in replies if reply.id in running_ids])

    def price_calls(self, ids: Sequence[str], set_price: Callable[[Reply], Reply | None]) -> list[Reply]:
        """Replace each call in `ids` that is still unpriced with the result of `set_price`, and return the results."""
        condition = "id BETWEEN $first AND $last AND id IN $ids AND cost_source = 'unknown'"
        values = {"first": min(ids), "last": max(ids), "ids": list(ids)}
        with self._open_transaction() as db:
            rows = db.execute(f"SELECT text, reasoning, detail FROM calls WHERE {condition}", values).fetchall()
            if changed := [reply for row in rows if (reply := set_price(row_mapping.parse_reply(*row)))]:
                db.execute(f"DELETE FROM calls WHERE {condition}", values | {"ids": [reply.id for reply in changed]})
                row_mapping.append_rows(db, "calls", list(map(row_mapping.build_call_row, changed)))
                self.invalidate_caches()
        return changed

    def run_query(self, sql: str, timeout: float) -> pa.Table:
        """Run a user's read-only `sql` over the views, for at most `timeout` seconds."""
        from branchbook.store.duckdb import user_query

        self.mark_orphaned_calls()
        return user_query.run_query(self._db, sql, timeout)

    def save_feedback(self, notebook_id: str, votes: Sequence[Vote] = (), marks: Sequence[Mark] = ()) -> None:
        with self._open_transaction() as db:
            tree = self.get_tree(notebook_id)
            row_mapping.put_votes(db, tree, votes)
            row_mapping.put_marks(db, tree, marks)
            self._cache_tree(notebook_id, tree.copy_with(votes=votes, marks=marks))

    def delete_cell(self, cell: Cell) -> None:
        """Delete `cell`, which must have no children and no replies, and must not be its notebook's tip."""
        with self._open_transaction() as db:
            tree = self.get_tree(cell.notebook)
            db.execute("DELETE FROM cells WHERE notebook = ? AND id = ?", [cell.notebook, cell.id])
            remaining = {cell_id: other for cell_id, other in tree.cells.items() if cell_id != cell.id}
            self._cache_tree(cell.notebook, replace(tree, cells=remaining))

    def delete_vote(self, vote: Vote) -> None:
        with self._open_transaction() as db:
            tree = self.get_tree(vote.notebook)
            row_mapping.delete_vote(db, vote)
            remaining = {key: other for key, other in tree.votes.items() if key != vote.key}
            self._cache_tree(vote.notebook, replace(tree, votes=remaining))

    def erase_notebook(self, notebook_id: str) -> None:
        """Permanently delete the content of `notebook_id`. Its calls' tokens and costs stay in the ledger."""
        with self._open_transaction() as db:
            tree = self.get_tree(notebook_id)
            if tree.running_replies:
                raise InputError("Replies are still running in this notebook. Stop them first.")
            db.execute("DELETE FROM notebooks WHERE id = ?", [notebook_id])
            db.execute("INSERT OR IGNORE INTO erased_notebooks VALUES (?)", [notebook_id])
            db.execute("DELETE FROM calls WHERE notebook = ? AND cell != ?", [notebook_id, row_mapping.NO_CELL])
            for table in ("cells", "call_keys", "request_pieces", "tool_runs", "votes", "marks", "experiments"):
                db.execute(f"DELETE FROM {table} WHERE notebook = ?", [notebook_id])
            row_mapping.append_rows(
                db,
                "calls",
                [row_mapping.build_call_row(reply.copy_without_content()) for reply in tree.replies.values()],
            )
            self.blobs.release(notebook_id)
            self.requests.invalidate_cache(notebook_id)
            self._cache_tree(notebook_id, None)
        try:
            with self._db.lock_for_replacement() as path:
                DatabaseFile(path).rewrite()
        except StoreError as error:
            raise StoreError(f"It is erased, but traces stay in the file until the next erasure. {error}") from error

    def mark_orphaned_calls(self) -> None:
        """Mark as interrupted every running call whose process has exited."""
        with self._db.write_lock, self._db.read() as db:
            if exited_ids := self._find_exited_processes(db):
                cursor = db.execute("SELECT text, reasoning, detail FROM running WHERE owner IN ?", [list(exited_ids)])
                self.update_replies([row_mapping.parse_reply(*row).mark_interrupted() for row in cursor.fetchall()])

    @contextmanager
    def subscribe(self, on_change: Callable[[], None]) -> Iterator[None]:
        """Call `on_change`, from any thread, after each of this process's commits."""
        self._listeners.add(on_change)
        try:
            yield
        finally:
            self._listeners.discard(on_change)

    def notify_listeners(self) -> None:
        for listener in list(self._listeners):
            listener()

    def close(self) -> None:
        self._db.close()
        self._processes.close()

    @contextmanager
    def _open_transaction(self) -> Iterator[DuckDBPyConnection]:
        if self._transaction:
            with self._db.write() as db:
                yield db
            return
        # The file stays locked until the changes are published, so no other process's write can come in between.
        with self._db.write_lock, self._db.read():
            transaction, has_begun = _Transaction(), False
            try:
                with self._db.write() as db:
                    self._thread_local.transaction, has_begun = transaction, True
                    yield db
                for notebook_id, tree in transaction.trees.items():
                    self._tree_cache[notebook_id] = tree
            except BaseException:
                # If the file could not be opened, the cache is still valid, and serves reads.
                if has_begun:
                    self.invalidate_caches()
                raise
            finally:
                self._thread_local.transaction = None
            self.ledger.record_ended(transaction.ended_calls)
        self.notify_listeners()

    def _count_replies(self, db: DuckDBPyConnection, notebook_id: str) -> int:
        """From the tree if it is cached, since the caller checked for duplicates there. It never loads one."""
        self._invalidate_if_stale()
        with suppress(KeyError):
            if tree := self._get_cached_tree(notebook_id):
                return len(tree.replies)
        query = """
            SELECT (SELECT count(DISTINCT id) FROM replies WHERE notebook = $1 AND cell != $2)
            FROM notebooks WHERE id = $1
        """
        rows = db.execute(query, [notebook_id, row_mapping.NO_CELL]).fetchall()
        # With no such notebook, `tree` raises the usual error.
        return int(rows[0][0]) if rows else len(self.get_tree(notebook_id).replies)

    def _find_exited_processes(self, db: DuckDBPyConnection) -> set[str]:
        """The ids of the processes that have exited with calls still running."""
        process_ids = {process_id for (process_id,) in db.execute("SELECT DISTINCT owner FROM running").fetchall()}
        self._other_process_ids = process_ids - {self._processes.process_id}
        return {process_id for process_id in process_ids if not self._processes.is_alive(process_id)}

    def _insert_replies(self, replies: Sequence[Reply]) -> None:
        with self._db.write() as db:
            if running := [reply for reply in replies if reply.status == "running"]:
                self._processes.register()
                row_mapping.append_rows(
                    db,
                    "running",
                    [(*row_mapping.build_call_row(reply), self._processes.process_id) for reply in running],
                )
            row_mapping.append_rows(
                db, "calls", [row_mapping.build_call_row(reply) for reply in replies if reply.status != "running"]
            )
        for notebook_id in {reply.notebook for reply in replies}:
            with suppress(KeyError):
                if tree := self._get_cached_tree(notebook_id):
                    notebook_replies = [reply for reply in replies if reply.notebook == notebook_id]
                    self._cache_tree(notebook_id, tree.copy_with(replies=notebook_replies))
        if self._transaction:
            self._transaction.ended_calls += [reply for reply in replies if reply.status != "running"]

    @property
    def _transaction(self) -> _Transaction | None:
        """The calling thread's open transaction."""
        return getattr(self._thread_local, "transaction", None)

    def _get_cached_tree(self, notebook_id: str) -> Tree | None:
        """Raises KeyError if the notebook is not cached."""
        if (transaction := self._transaction) and notebook_id in transaction.trees:
            return transaction.trees[notebook_id]
        return self._tree_cache[notebook_id]

    def _cache_tree(self, notebook_id: str, tree: Tree | None) -> None:
        if (transaction := self._transaction) is None:
            self._tree_cache[notebook_id] = tree
            return
        transaction.trees[notebook_id] = tree
        # Otherwise a reader could find a new notebook in a listing, and then a cached None for its id.
        self._tree_cache.discard_missing(notebook_id)

    def _invalidate_if_stale(self) -> None:
        with self._staleness_lock:
            if self._db.has_external_changes() or not all(map(self._processes.is_alive, self._other_process_ids)):
                self._other_process_ids = set()
                self.invalidate_caches()

    def invalidate_caches(self) -> None:
        """Call this after changing rows without updating the cached trees."""
        if self._transaction:
            self._transaction.trees.clear()
        self._tree_cache.clear()
        self.requests.invalidate_cache()
        self.preferences.invalidate_cache()


def _load_tree(db: DuckDBPyConnection, notebook_id: str) -> Tree | None:
    rows = db.execute("SELECT detail FROM notebooks WHERE id = ?", [notebook_id]).fetchall()
    if not rows:
        return None
    cell_rows = db.execute("SELECT text, detail FROM cells WHERE notebook = ? ORDER BY created, id", [notebook_id])
    cells = [row_mapping.parse_cell(*row) for row in cell_rows.fetchall()]
    reply_rows = db.execute(
        "SELECT text, reasoning, detail FROM calls WHERE notebook = $1 AND cell != $2 "
        "UNION ALL SELECT text, reasoning, detail FROM running WHERE notebook = $1",
        [notebook_id, row_mapping.NO_CELL],
    )
    replies = sorted((row_mapping.parse_reply(*row) for row in reply_rows.fetchall()), key=lambda reply: reply.serial)
    return Tree(Notebook.model_validate_json(rows[0][0])).copy_with(
        None, cells, replies, *row_mapping.load_feedback(db, notebook_id)
    )
