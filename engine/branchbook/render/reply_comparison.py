"""Comparing two replies, two threads, or the lanes along a branch."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import zip_longest

from branchbook.core.base_model import Json
from branchbook.core.cost import CostTotal
from branchbook.core.errors import InputError
from branchbook.core.reply import Reply
from branchbook.core.tree import Tree
from branchbook.providers.connections.service import ConnectionService
from branchbook.render.markdown.text_statistics import count_structure
from branchbook.reviewing.text_diff import DiffSpan, compute_similarity_matrix, diff_texts


@dataclass(frozen=True)
class ReplyComparison:
    """A side is None where one thread is longer than the other."""

    left: Reply | None
    right: Reply | None

    @property
    def texts(self) -> tuple[str, str]:
        return self.left.text if self.left else "", self.right.text if self.right else ""

    @property
    def similarity(self) -> float:
        return compute_similarity_matrix(self.texts)[0][1]

    @property
    def spans(self) -> list[DiffSpan]:
        return diff_texts(*self.texts)

    def as_json(self) -> Json:
        left, right = (
            reply and {"id": reply.id, "model": reply.model, "structure": count_structure(reply.text)}
            for reply in (self.left, self.right)
        )
        return {"left": left, "right": right, "similarity": self.similarity, "spans": list(map(asdict, self.spans))}


def list_turns(tree: Tree, reply: Reply) -> list[Reply]:
    """The thread that ends in `reply`: the last step of each of its turns."""
    return list({step.cell: step for step in tree.get_reply_chain(reply.id)}.values())


def compute_thread_cost(tree: Tree, reply: Reply) -> CostTotal:
    """Sum the thread that ends in `reply`, including its summaries, image descriptions and billed retries."""
    steps = tree.get_reply_chain(reply.id)
    cell_lanes = {(step.cell, step.lane) for step in steps}
    lane_calls = [call for cell, lane in cell_lanes for call in tree.get_calls(cell) if call.lane == lane]
    calls_by_id = {call.id: call for call in steps}
    calls_by_id |= {call.id: call for call in lane_calls if call.purpose in ("summary", "description")}
    retries = (call for call in lane_calls if call.purpose == "retry" and call.subject in calls_by_id)
    return CostTotal.from_costs(call.cost for call in (*calls_by_id.values(), *retries))


def compare_turns(left: Sequence[Reply], right: Sequence[Reply]) -> list[ReplyComparison]:
    return [ReplyComparison(*pair) for pair in zip_longest(left, right)]


def find_thread_ends(tree: Tree) -> list[Reply]:
    """The replies that nothing continues or replaces, one for each thread of every branch."""
    columns = (column for cell_id in tree.cells for column in tree.get_columns(cell_id))
    attempts = (reply for column in columns for reply in (tree.get_visible_reply(column), column.latest))
    complete = {reply.id: reply for reply in attempts if reply and reply.status == "complete"}
    continued_ids = {tree.get_steps(reply)[0].follows for reply in complete.values()}
    return [reply for reply in complete.values() if reply.id not in continued_ids]


def get_context_windows(connections: ConnectionService, models: Iterable[str]) -> dict[str, int]:
    """Return the context window of each of `models` that still has a connection."""
    windows = {}
    for model in set(models):
        with suppress(InputError):
            windows[model] = connections.get_recorded_model(model).context_window
    return windows
