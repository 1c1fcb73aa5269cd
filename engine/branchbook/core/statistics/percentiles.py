"""The one definition of a percentile: linear interpolation, as in DuckDB's `quantile_cont` and `median`."""

from collections.abc import Iterable

from branchbook.core.reply import Reply
from branchbook.core.tree import Tree


def compute_percentile(values: Iterable[float | None], percentile: float) -> float | None:
    """`percentile` is from 0 to 100. Values of None are skipped, and the result is None if no value remains."""
    ordered = sorted(value for value in values if value is not None)
    if not ordered:
        return None
    index, fraction = divmod((len(ordered) - 1) * percentile / 100, 1)
    lower = ordered[int(index)]
    return lower + fraction * (ordered[int(index) + 1] - lower) if fraction else lower


def compute_median(values: Iterable[float | None]) -> float | None:
    return compute_percentile(values, 50)


def is_timed_reply(reply: Reply) -> bool:
    """Whether `reply` counts in latency statistics. A failed or truncated reply would bias them downwards."""
    return reply.status == "complete" and not reply.is_cut_by_budget


def list_timed_replies(tree: Tree, cell_id: str) -> list[Reply]:
    """Return the last call of each attempt in cell `cell_id` of `tree` that counts in latency statistics."""
    return [reply for column in tree.get_columns(cell_id) for reply in column.attempts if is_timed_reply(reply)]
