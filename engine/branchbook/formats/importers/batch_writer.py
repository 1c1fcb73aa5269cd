"""Writing imported conversations in batches, one transaction for each batch."""

import time
from collections.abc import Sequence

from branchbook.core.errors import InputError
from branchbook.core.feedback import Vote
from branchbook.core.notebook_archive import NotebookArchive
from branchbook.core.queries import NotebookStatus
from branchbook.core.tree import Tree
from branchbook.formats.attachment_references import collect_tree_digests
from branchbook.formats.importers.merge import compute_additions, filter_new_votes
from branchbook.formats.importers.report import ImportedNotebook, ImportReport, SkippedEntry, UnchangedNotebook
from branchbook.formats.importers.validation import find_vote_error
from branchbook.formats.importers.votes_file import describe_conflicts, disambiguate_voters, resolve_ballot_ids
from branchbook.formats.notebook_file import build_corrupt_file_error
from branchbook.store import bulk_insert
from branchbook.store.store import Store

# Thread CPU time. A batch takes far less time to write than to parse, and a send waits for at most one.
_BATCH_SECONDS = 0.5
_BATCH_BLOB_BYTES = 16 * 1024**2


class ImportWriter:
    def __init__(self, store: Store, restores_deleted: bool) -> None:
        self._store, self._restores_deleted = store, restores_deleted
        self._batch: dict[str, bulk_insert.SerializedNotebook] = {}
        self._blob_bytes, self._start_time = 0, time.thread_time()
        self.report = ImportReport()
        self._report_indexes: dict[str, int] = {}

    def add(self, bundle: NotebookArchive, is_new: bool) -> None:
        """Queue `bundle`, a conversation from another program. It is stored by the next `flush` at the latest."""
        notebook = bundle.tree.notebook
        if duplicate := self._batch.get(notebook.id):
            if (
                _collect_ids(bundle.tree) <= _collect_ids(duplicate.bundle.tree)
                and bundle.blobs.keys() <= duplicate.bundle.blobs.keys()
            ):
                self.report.unchanged.append(UnchangedNotebook(notebook.id, notebook.title, "here"))
                return
            self.flush()
        self._batch[notebook.id] = bulk_insert.SerializedNotebook(
            bundle, bulk_insert.build_rows(bundle.tree) if is_new else None
        )
        self._blob_bytes += sum(map(len, bundle.blobs.values()))
        if self._blob_bytes > _BATCH_BLOB_BYTES or time.thread_time() - self._start_time > _BATCH_SECONDS:
            self.flush()
            self._store.keep_open(3 * _BATCH_SECONDS)

    def flush(self) -> None:
        batch, self._batch = self._batch, {}
        if batch:
            with self._store.open_bulk_writer() as writer:
                statuses = self._store.catalog.get_statuses(batch)
                stored_ids = writer.query_item_ids([id_ for id_, status in statuses.items() if status == "here"])
                for notebook_id, serialized in batch.items():
                    tree, status = serialized.bundle.tree, statuses.get(notebook_id, "new")
                    if status == "new" or (status == "erased" and self._restores_deleted):
                        self._create_notebook(writer, serialized, status)
                    # The stored copy may have come from a file that lacked its attachments.
                    elif (_collect_ids(tree) <= stored_ids and not serialized.bundle.blobs) or (
                        status != "here" and not self._restores_deleted
                    ):
                        self.report.unchanged.append(UnchangedNotebook(notebook_id, tree.notebook.title, status))
                    else:
                        self._extend_notebook(writer, serialized.bundle)
        self._blob_bytes, self._start_time = 0, time.thread_time()

    def add_native(self, bundle: NotebookArchive, name: str) -> None:
        """Store `bundle`, read from the notebook file `name`, even if the user had deleted or erased it."""
        self.flush()
        notebook = bundle.tree.notebook
        with self._store.open_bulk_writer() as writer:
            status = self._store.catalog.get_statuses([notebook.id]).get(notebook.id, "new")
            if writer.has_id_conflict(list(bundle.tree.replies), exclude_id=notebook.id):
                raise build_corrupt_file_error(name, "its replies have the ids of replies in another of your notebooks")
            if status in ("new", "erased"):
                tree = compute_additions(Tree(notebook), bundle.tree)
                self._create_notebook(
                    writer, bulk_insert.SerializedNotebook(NotebookArchive(tree, bundle.blobs)), status
                )
            else:
                self._extend_notebook(writer, bundle)

    def add_votes(self, votes: Sequence[Vote], name: str) -> None:
        self.flush()
        if not votes:
            raise InputError(f"{name} holds no votes. Vote in the shared page, then save the votes again.")
        with self._store.transaction():
            if (tree := self._store.find_tree(votes[0].notebook)) is None:
                raise InputError(
                    f"{name} holds votes on the notebook {votes[0].notebook!r}, which is not here. "
                    "Import its shared page first, or import the votes where the page was made."
                )
            vote_errors = [(vote, find_vote_error(tree, vote)) for vote in resolve_ballot_ids(tree, votes)]
            valid = disambiguate_voters(tree, [vote for vote, error in vote_errors if not error])
            added_votes = {vote.key: vote for vote in filter_new_votes(tree, valid)}
            self._store.save_feedback(tree.notebook.id, list(added_votes.values()))
        self.report.notices += [f"{name}: {notice}" for notice in describe_conflicts(tree, valid, votes[0].voter)]
        self.report.skipped += [
            SkippedEntry(f"{name}: a vote by {vote.voter} {error}.") for vote, error in vote_errors if error
        ]
        self._add_to_report(Tree(tree.notebook, votes=added_votes), tree, is_new=False)

    def _create_notebook(
        self, writer: bulk_insert.BulkWriter, serialized: bulk_insert.SerializedNotebook, status: NotebookStatus
    ) -> None:
        tree = serialized.bundle.tree
        if status == "erased":
            writer.reassign_erased_ids(tree.notebook.id)
        writer.add(serialized)
        self._add_to_report(tree, tree, is_new=True)

    def _extend_notebook(self, writer: bulk_insert.BulkWriter, bundle: NotebookArchive) -> None:
        existing = self._store.get_tree(bundle.tree.notebook.id)
        added = compute_additions(existing, bundle.tree)
        merged = existing.copy_with(None, added.cells.values(), added.replies.values())
        votes = {key: vote for key, vote in added.votes.items() if not find_vote_error(merged, vote)}
        added = Tree(added.notebook.copy_with(deleted=False), added.cells, added.replies, votes, added.marks)
        writer.extend(
            existing,
            NotebookArchive(
                added, {key: bundle.blobs[key] for key in collect_tree_digests(added) & bundle.blobs.keys()}
            ),
        )
        cells = {id_: cell for id_, cell in added.cells.items() if id_ not in existing.cells}
        replies = {id_: reply for id_, reply in added.replies.items() if id_ not in existing.replies}
        is_restored = bool(added.cells or added.replies or votes) or added.notebook != existing.notebook
        votes = {vote.key: vote for vote in filter_new_votes(existing, votes.values())}
        self._add_to_report(
            Tree(added.notebook, cells, replies, votes, added.marks), merged, existing.notebook.deleted, is_restored
        )

    def _add_to_report(self, added: Tree, merged: Tree, is_new: bool, is_restored: bool = False) -> None:
        """Report one entry for each notebook, however many files add to it."""
        notebook, entries = added.notebook, self.report.imported
        if not (is_new or is_restored or added.cells or added.replies or added.votes or added.marks):
            self.report.unchanged.append(UnchangedNotebook(notebook.id, notebook.title, "here"))
            return
        if (index := self._report_indexes.setdefault(notebook.id, len(entries))) == len(entries):
            entries.append(ImportedNotebook(notebook.id, notebook.title, is_new, 0, 0, 0))
        entry, answers = entries[index], [reply for reply in added.replies.values() if reply.purpose == "answer"]
        prompt_count = sum(cell.kind == "prompt" and bool(cell.parts) for cell in added.cells.values())
        reply_count = sum(not reply.follows or merged.replies[reply.follows].cell != reply.cell for reply in answers)
        counts = entry.prompts + prompt_count, entry.replies + reply_count, entry.votes + len(added.votes)
        entries[index] = ImportedNotebook(notebook.id, notebook.title, entry.is_new, *counts)


def _collect_ids(tree: Tree) -> set[str]:
    return {*tree.cells, *tree.replies}
