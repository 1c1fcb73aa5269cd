"""Strengths from votes, with cluster-robust intervals. docs/deciding.md has the method."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np
from choix import ilsr_pairwise_dense
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from branchbook.core.statistics.estimates import IntervalEstimate
from branchbook.core.statistics.intervals import (
    FloatArray,
    Proportion,
    build_estimate,
    build_proportion,
    draw_resamples,
    get_tail_levels,
    index_clusters,
)

# Assumed between the cells of a cluster, for their weights only. The intervals use the observed variance.
_WORKING_CORRELATION = 0.3
_STRENGTH_OFFSETS = np.linspace(-15, 15, 601)


class VoteComparison(NamedTuple):
    """One vote. `among` holds contender indices, and `best` holds indices into `among`."""

    cell: str
    among: Sequence[int]
    best: Sequence[int]
    # A judge's score for each of `among`. If there are any, they are used instead of `best`.
    scores: Sequence[float] = ()
    # Empty for a cell that is independent of all others.
    cluster: str = ""


@dataclass(frozen=True)
class Rating:
    contender: int
    # Log-odds, where the group's mean is zero.
    strength: IntervalEstimate
    # The probability of being preferred to another contender drawn at random from the group.
    win_chance: IntervalEstimate
    ranks: tuple[int, int]
    # The fraction of resamples in which it is the strongest.
    first: float
    # Whether it is significantly stronger than every other contender of the group.
    beats_all_rivals: bool


def fit_ratings(comparisons: Sequence[VoteComparison], contender_count: int) -> list[list[Rating]]:
    """Return ratings, strongest first, for each group that `comparisons` connect. Isolated contenders are omitted."""
    cell_indices = index_clusters(comparison.cell for comparison in comparisons)
    cluster_indices = index_clusters(comparison.cluster or comparison.cell for comparison in comparisons)
    wins = np.array(list(_generate_wins(comparisons))).reshape(-1, 4)
    (sources, winners, losers), weights = wins[:, :3].astype(int).T, wins[:, 3]
    adjacency = csr_array((weights, (winners, losers)), shape=(contender_count, contender_count))
    group_labels = connected_components(adjacency, directed=False)[1]
    groups = []
    for group in np.unique(group_labels[winners]):
        members, in_group = np.flatnonzero(group_labels == group), group_labels[winners] == group
        pairs = np.searchsorted(members, winners[in_group]) * len(members) + np.searchsorted(members, losers[in_group])
        clusters = np.unique(cluster_indices[sources[in_group]], return_inverse=True)[1]
        cell_counts = np.bincount(clusters[np.unique(cell_indices[sources[in_group]], return_index=True)[1]])
        cell_weights = _compute_cell_weights(cell_counts)
        shape = len(cell_counts), len(members) ** 2
        by_cluster = csr_array((weights[in_group] * cell_weights[clusters], (clusters, pairs)), shape=shape)
        groups.append(
            _build_ratings(members.tolist(), _BradleyTerryFit(by_cluster, cell_counts * cell_weights, len(members)))
        )
    return sorted(groups, key=len, reverse=True)


def _compute_cell_weights(cell_counts: NDArray[np.intp]) -> FloatArray:
    """For each cluster, the weight of one of its cells, so that one long conversation cannot outvote all others."""
    weights = 1 / (1 + (cell_counts - 1) * _WORKING_CORRELATION)
    return np.asarray(weights * cell_counts.sum() / (weights @ cell_counts))


def _generate_wins(comparisons: Sequence[VoteComparison]) -> Iterator[tuple[int, int, int, float]]:
    """Yield (comparison index, winner, loser, weight). A tie is half a win each way; "all bad" yields nothing."""
    voter_counts = Counter(comparison.cell for comparison in comparisons if comparison.best or comparison.scores)
    for index, (cell, among, best, scores, _) in enumerate(comparisons):
        wins: dict[tuple[int, int], float] = defaultdict(float)
        # These weights give the pairs the information of one ranking of k equal replies, or of one choice among k.
        weight = 3 / (len(among) + 1) if scores else 2 / len(among)
        values = scores or [position in best for position in range(len(among))]
        for position_a, position_b in permutations(range(len(among)), 2):
            if (
                (scores or values[position_a])
                and values[position_a] >= values[position_b]
                and among[position_a] != among[position_b]
            ):
                wins[among[position_a], among[position_b]] += (
                    weight / 2 if values[position_a] == values[position_b] else weight
                )
        for (winner, loser), total in wins.items():
            yield index, winner, loser, total / voter_counts[cell]


class _BradleyTerryFit:
    """One group's strengths, and the sampling distribution of any probability that is a function of them."""

    def __init__(self, by_cluster: csr_array, cell_counts: FloatArray, size: int) -> None:
        """`by_cluster` has a row for each cluster: its table of wins, of shape (size, size), flattened."""
        self._by_cluster, self._cell_counts = by_cluster, cell_counts
        wins = by_cluster.sum(axis=0).reshape(size, size)
        # A prior of one win and one loss each, spread over all rivals, keeps an unbeaten contender's strength finite.
        self._prior_wins = (1 - np.eye(size)) / (size - 1)
        strengths = ilsr_pairwise_dense(wins + self._prior_wins, max_iter=5000, tol=size * 1e-7)
        self.strengths: FloatArray = strengths - strengths.mean()
        # Row i, column j: the probability that i is preferred to j, and its derivative by i's strength.
        self.probabilities: FloatArray = expit(self.strengths[:, None] - self.strengths)
        self.slopes: FloatArray = self.probabilities * (1 - self.probabilities)
        self.covariance: FloatArray = np.linalg.pinv(
            _build_laplacian((wins + wins.T) * self.slopes), 1e-10, hermitian=True
        )

    def estimate_probability(self, value: float, gradient: FloatArray) -> Proportion:
        """By the delta method. `gradient` is the derivative of `value` by each strength."""
        direction = self.covariance @ gradient
        differences = direction[:, None] - direction
        pair_information = (self.slopes * differences**2).ravel()
        contributions = self._by_cluster @ ((1 - self.probabilities) * differences).ravel()
        information = self._by_cluster @ pair_information
        variance, prior_information = information.sum(), self._prior_wins.ravel() @ pair_information
        leverage = information / variance
        cluster_size = float(leverage @ self._cell_counts)
        # Two contenders that always lose to a third show no variance, although only the prior relates them.
        prior_variance = cluster_size * variance * (prior_information / (variance + prior_information)) ** 2
        # One Newton step removes the prior's shrinkage, since Jeffreys' interval has a prior of its own.
        unshrunk = value + float(contributions.sum())
        size = value * (1 - value) / variance
        return build_proportion(unshrunk, contributions, leverage, size, cluster_size, prior_variance)

    def is_significantly_stronger(self, index: int, rival: int) -> bool:
        gradient = np.zeros(len(self.strengths))
        gradient[[index, rival]] = self.slopes[index, rival] * np.array([1, -1])
        return self.estimate_probability(self.probabilities[index, rival], gradient).is_significantly_above_half()

    def convert_to_strengths(self, index: int, win_chances: FloatArray) -> FloatArray:
        """The strengths that would give a contender `win_chances` against its rivals' fitted strengths."""
        rivals = np.delete(self.strengths, index)
        curve = expit(self.strengths[index] + _STRENGTH_OFFSETS[:, None] - rivals).mean(axis=1)
        offsets = np.interp(win_chances, curve, _STRENGTH_OFFSETS)
        return np.asarray(self.strengths[index] + offsets * len(rivals) / len(self.strengths))


def _build_ratings(members: list[int], fit: _BradleyTerryFit) -> list[Rating]:
    size, tails = len(members), get_tail_levels()
    values = ((fit.probabilities.sum(axis=1) - 0.5) / (size - 1)).tolist()
    gradients = _build_laplacian(fit.slopes) / (size - 1)
    probabilities = list(map(fit.estimate_probability, values, gradients, strict=True))
    resamples = draw_resamples(probabilities, gradients @ fit.covariance @ gradients.T).T
    ranks = (-resamples).argsort(axis=0).argsort(axis=0) + 1
    order = sorted(range(size), key=lambda index: -round(float(fit.strengths[index]), 4))
    ratings = []
    for index in order:
        bounds = probabilities[index].get_quantiles(tails)
        highest, lowest = np.quantile(ranks[index], tails, method="nearest").tolist()
        rating = Rating(
            contender=members[index],
            strength=build_estimate(float(fit.strengths[index]), fit.convert_to_strengths(index, bounds)),
            win_chance=build_estimate(values[index], bounds),
            ranks=(highest, lowest),
            first=float((ranks[index] == 1).mean()),
            beats_all_rivals=index == order[0]
            and all(fit.is_significantly_stronger(index, rival) for rival in order[1:]),
        )
        ratings.append(rating)
    return ratings


def _build_laplacian(weights: FloatArray) -> FloatArray:
    return np.asarray(np.diag(weights.sum(axis=1)) - weights)
