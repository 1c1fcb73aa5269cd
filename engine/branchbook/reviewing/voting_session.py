"""A voting session with skip and undo, shared by the page and the command line."""

from collections.abc import Sequence
from dataclasses import dataclass

from branchbook.core.feedback import Scope, Vote
from branchbook.core.formatting import format_cost, format_duration
from branchbook.core.notebook import Cell
from branchbook.core.reply import Reply, add_step_totals, shuffle_replies, sum_total_ms
from branchbook.core.tree import Tree
from branchbook.reviewing.feedback_service import FeedbackService
from branchbook.store.review_queries import CellRef
from branchbook.store.store import Store


@dataclass(frozen=True)
class VoteCandidates:
    tree: Tree
    cell: Cell
    # Shuffled, so that the order does not reveal their lanes.
    replies: Sequence[Reply]

    @classmethod
    def load(cls, store: Store, cell_ref: CellRef) -> VoteCandidates:
        tree = store.get_tree(cell_ref.notebook)
        return cls(
            tree, tree.get_cell(cell_ref.cell), shuffle_replies(cell_ref.cell, tree.get_candidates(cell_ref.cell))
        )

    @property
    def metric_labels(self) -> list[str]:
        """Each reply's cost and time, with its tool steps."""
        return [
            f"{format_cost(add_step_totals(steps[-1], steps[:-1]).cost)} · {format_duration(sum_total_ms(steps))}"
            for steps in map(self.tree.get_same_model_steps, self.replies)
        ]


@dataclass(frozen=True)
class VoteHistoryEntry:
    cell: Cell
    replies: Sequence[Reply]
    # None for a skip.
    vote: Vote | None
    replaced_vote: Vote | None = None
    metric_labels: Sequence[str] = ()


class VotingSession:
    def __init__(self, store: Store, scope: Scope, revealed: set[str] | None = None) -> None:
        self._store, self._scope, self._reviews = store, scope, store.reviews
        self.history: list[VoteHistoryEntry] = []
        self.remaining_count = 0
        # Cells whose names have been shown. A vote on one of them is not blind, even after an undo.
        self.revealed_cells = set() if revealed is None else revealed
        # Querying unvoted cells scans the ledger, so the result is cached until another writer changes the store.
        self._unvoted_cells: list[CellRef] = []
        self._version_token: object = None

    @property
    def skipped_cell_ids(self) -> set[str]:
        return {entry.cell.id for entry in self.history if entry.vote is None}

    def get_next_candidates(self) -> VoteCandidates | None:
        """Return the next cell's candidates, and update `remaining_count`, which includes that cell."""
        if (version_token := self._reviews.get_version_token()) != self._version_token:
            self._unvoted_cells, self._version_token = (
                self._reviews.list_unvoted_cells(self._scope, self._store.get_tree),
                version_token,
            )
        skipped_ids = self.skipped_cell_ids
        pending_cells = [cell_ref for cell_ref in self._unvoted_cells if cell_ref.cell not in skipped_ids]
        self.remaining_count = len(pending_cells)
        return VoteCandidates.load(self._store, pending_cells[0]) if pending_cells else None

    def vote(self, vote_candidates: VoteCandidates, positions: Sequence[int]) -> None:
        """Vote for the `vote_candidates` at the zero-based `positions`. Several are a tie, and none is "all bad"."""
        if self._has_answered(vote_candidates):
            return
        cell, among = vote_candidates.cell, [reply.id for reply in vote_candidates.replies]
        replaced_vote, best = (
            self._store.get_tree(cell.notebook).get_user_vote(cell.id),
            [among[position] for position in positions],
        )
        blind = cell.id not in self.revealed_cells and replaced_vote is None
        with self._store.transaction():
            was_current = self._reviews.get_version_token() == self._version_token
            vote = FeedbackService(self._store).vote(cell.notebook, cell.id, best, among=among, blind=blind)
            version_token, candidates = (
                self._reviews.get_version_token(),
                self._store.get_tree(cell.notebook).get_candidates(cell.id),
            )
        if was_current and all(reply.id in among for reply in candidates):
            self._unvoted_cells, self._version_token = (
                [cell_ref for cell_ref in self._unvoted_cells if cell_ref.cell != cell.id],
                version_token,
            )
        self.revealed_cells.add(cell.id)
        self.history.append(
            VoteHistoryEntry(cell, vote_candidates.replies, vote, replaced_vote, vote_candidates.metric_labels)
        )

    def skip(self, vote_candidates: VoteCandidates) -> None:
        if not self._has_answered(vote_candidates):
            self.history.append(VoteHistoryEntry(vote_candidates.cell, vote_candidates.replies, None))

    def undo(self) -> None:
        if not self.history:
            return
        entry = self.history.pop()
        if entry.vote is None or not self._is_current_vote(entry.vote):
            return
        if entry.replaced_vote:
            self._store.save_feedback(entry.replaced_vote.notebook, [entry.replaced_vote])
        else:
            self._store.delete_vote(entry.vote)

    def requeue_skipped(self) -> None:
        self.history = [entry for entry in self.history if entry.vote]

    def _has_answered(self, vote_candidates: VoteCandidates) -> bool:
        """A second key press before the next cell is rendered must not change the vote."""
        if not self.history or (last_entry := self.history[-1]).replies != vote_candidates.replies:
            return False
        return last_entry.vote is None or self._is_current_vote(last_entry.vote)

    def _is_current_vote(self, vote: Vote) -> bool:
        """Another tab may have changed or deleted `vote`."""
        return self._store.get_tree(vote.notebook).get_user_vote(vote.cell) == vote
