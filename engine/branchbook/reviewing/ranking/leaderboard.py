"""Ranking contenders by their estimated strength, with confidence intervals."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from branchbook.core.feedback import Contender
from branchbook.core.formatting import format_count
from branchbook.core.statistics.estimates import MIN_CLUSTERS, describe_clusters, format_confidence
from branchbook.store.review_queries import VoteRecord

if TYPE_CHECKING:
    from branchbook.reviewing.statistics.bradley_terry import Rating


class VoteCounts(NamedTuple):
    wins: int = 0
    ties: int = 0
    losses: int = 0
    all_bad: int = 0


@dataclass(frozen=True)
class LeaderboardRow:
    contender: Contender
    rating: Rating
    vote_counts: VoteCounts
    # The number of cells in which it was compared with another contender.
    cell_count: int
    # The conversations and distinct prompts that those cells belong to.
    cluster_count: int

    @property
    def rank_range(self) -> str:
        return "–".join(map(str, dict.fromkeys(self.rating.ranks)))


@dataclass(frozen=True)
class RankingGroup:
    """A connected component of the comparison graph. `rows` is ordered strongest first."""

    rows: Sequence[LeaderboardRow]

    @property
    def leader(self) -> LeaderboardRow | None:
        top = self.rows[0]
        return top if top.rating.beats_all_rivals and top.cluster_count >= MIN_CLUSTERS else None

    @property
    def line(self) -> str:
        top = self.rows[0]
        name, top_rank_text = top.contender.name, f"first in {format_confidence(top.rating.first)} of resamples"
        if self.leader:
            return f"{name} leads: it comes {top_rank_text}."
        if top.cluster_count < MIN_CLUSTERS:
            sample = format_count(top.cell_count, "cell")
            if top.cluster_count < top.cell_count:
                clusters = format_count(top.cluster_count, "conversation or prompt", "conversations or prompts")
                sample = f"{clusters} ({sample}), and a leader needs {MIN_CLUSTERS}"
            return f"Too few votes to tell: {name} has been compared in only {sample}."
        rival = max(self.rows[1:], key=lambda row: row.rating.first).contender.name
        return f"Too few votes to tell {name} from {rival}: it comes {top_rank_text}."


@dataclass(frozen=True)
class Leaderboard:
    # Empty for people's votes.
    judge: str
    vote_count: int
    blind_count: int
    groups: Sequence[RankingGroup]
    # Contenders that occur only in "all bad" votes, or only in comparisons with themselves.
    unranked: dict[Contender, VoteCounts]
    # None unless some of the voted cells share a conversation or a prompt.
    cluster_count: int | None = None

    @property
    def line(self) -> str:
        if len(self.groups) > 1:
            return f"These {len(self.groups)} groups never met, so they cannot be ranked against each other."
        if self.groups:
            return self.groups[0].line
        return "Too few votes to tell: " + (
            "none prefers one model to another." if self.vote_count else "there are none yet."
        )

    @property
    def basis(self) -> str:
        text = f"{format_count(self.vote_count, 'vote')} by people, {self.blind_count:,} blind"
        if self.judge:
            text = f"{format_count(self.vote_count, 'model-labelled verdict')} from {self.judge}"
        return f"{text}, in {describe_clusters(self.cluster_count)}" if self.cluster_count else text


@lru_cache(maxsize=8)
def build_leaderboard(votes: tuple[VoteRecord, ...], judge: str) -> Leaderboard:
    if not votes:
        return Leaderboard(judge, 0, 0, [], {})
    from branchbook.reviewing.statistics.bradley_terry import VoteComparison, fit_ratings

    outcome_counts: dict[Contender, Counter[str]] = defaultdict(Counter)
    cells, clusters = defaultdict(set), defaultdict(set)
    for vote in votes:
        compared, best = set(vote.among), {vote.among[position] for position in vote.best}
        for contender in compared:
            outcome_counts[contender][_classify_outcome(contender, best)] += not best or len(compared) > 1
            if (best or vote.scores) and len(compared) > 1:
                cells[contender].add(vote.cell)
                clusters[contender].add(vote.cluster)
    contenders = sorted(outcome_counts)
    indices = {contender: index for index, contender in enumerate(contenders)}
    counts_by_contender = {contender: VoteCounts(**outcome_counts[contender]) for contender in contenders}

    def build_row(rating: Rating) -> LeaderboardRow:
        contender = contenders[rating.contender]
        return LeaderboardRow(
            contender, rating, counts_by_contender[contender], len(cells[contender]), len(clusters[contender])
        )

    comparisons = [
        VoteComparison(
            vote.cell, [indices[contender] for contender in vote.among], vote.best, vote.scores, vote.cluster
        )
        for vote in votes
    ]
    groups = [RankingGroup(list(map(build_row, ratings))) for ratings in fit_ratings(comparisons, len(contenders))]
    unranked = {
        contender: vote_counts for contender, vote_counts in counts_by_contender.items() if not cells[contender]
    }
    cluster_count = len({vote.cluster for vote in votes})
    is_clustered = cluster_count < len({vote.cell for vote in votes})
    blind_count = sum(vote.blind for vote in votes)
    return Leaderboard(judge, len(votes), blind_count, groups, unranked, cluster_count if is_clustered else None)


def _classify_outcome(contender: Contender, best: set[Contender]) -> str:
    if contender in best:
        return "wins" if len(best) == 1 else "ties"
    return "losses" if best else "all_bad"
