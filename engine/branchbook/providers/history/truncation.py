"""Chooses where to truncate a history that exceeds the context window: between turns, and keeping the last."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from branchbook.core.reply import Reply
from branchbook.providers.history.builder import HistoryTurn
from branchbook.providers.history.token_estimation import estimate_text_tokens


@dataclass(frozen=True)
class TruncationPoint:
    # How many of the oldest turns are dropped.
    dropped_count: int
    # The stored summary of the first `summarized_count` of them. The rest are not yet summarized.
    summary: Reply | None = None
    summarized_count: int = 0


def find_drop_point(sizes: Sequence[int], token_budget: int) -> TruncationPoint:
    return TruncationPoint(
        next(
            (index for index, suffix_sum in enumerate(_get_suffix_sums(sizes)) if suffix_sum <= token_budget),
            len(sizes) - 1,
        )
    )


def find_summary_point(
    turns: Sequence[HistoryTurn], sizes: Sequence[int], token_budget: int, summaries: Mapping[str, Reply]
) -> TruncationPoint:
    """Use the earliest of `summaries` that fits `turns` within `token_budget`, so that most is sent verbatim.

    `sizes` has the token count of each turn.
    """
    suffix_sums, last_index = _get_suffix_sums(sizes), len(sizes) - 1
    latest = TruncationPoint(0)
    for index, turn in enumerate(turns[:last_index], 1):
        if summary := summaries.get(turn.reply_id):
            latest = TruncationPoint(index, summary, index)
            if index == last_index or estimate_text_tokens(summary.text) + suffix_sums[index] <= token_budget:
                return latest
    # Freeing half of the budget lets many later turns reuse the summary.
    return TruncationPoint(
        max(find_drop_point(sizes, token_budget // 2).dropped_count, latest.dropped_count + 1),
        latest.summary,
        latest.dropped_count,
    )


def _get_suffix_sums(sizes: Sequence[int]) -> list[int]:
    """Return, for each turn, the sum of its size and all later ones."""
    return list(accumulate(reversed(sizes)))[::-1]
