"""Seeded simulations with a known truth. Each returns how often an interval contains it."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtri

from branchbook.core.cost import Rates
from branchbook.core.statistics.intervals import estimate_proportion, fit_skewed_mean
from branchbook.costs.projection_model import Volume, Workload
from branchbook.reviewing.statistics.bradley_terry import VoteComparison, fit_ratings
from branchbook.store.cost_queries import UsageSample

NORMAL_GRID = ndtri((np.arange(2000) + 0.5) / 2000)


class RankingResult(NamedTuple):
    coverage: float
    leader_rate: float
    false_leader_rate: float


def simulate_ranking(strengths, cluster_sizes, cluster_effect, trial_count, *, scored=False):
    """Each cell's replies are ranked by strength plus Gumbel noise. A person names the best, and a judge scores all.

    `cluster_effect` is the standard deviation, in log-odds, of a cluster's effect on the difference of two models.
    """
    random, strengths, size = np.random.default_rng(1), np.array(strengths, dtype=float), len(strengths)
    clusters = np.repeat(np.arange(len(cluster_sizes)), cluster_sizes)

    def draw_utilities(clusters):
        effects = random.normal(0, cluster_effect / np.sqrt(2), (clusters.max() + 1, size))
        return strengths + effects[clusters] + random.gumbel(size=(len(clusters), size))

    def build_contests(clusters):
        return [
            VoteComparison(str(cell), range(size), [row.argmax()], row.round().tolist() if scored else (), str(cluster))
            for cell, (cluster, row) in enumerate(zip(clusters, draw_utilities(clusters), strict=True))
        ]

    population = draw_utilities(np.arange(200_000))
    if scored:
        preferences = np.sign(population.round()[:, :, None] - population.round()[:, None]).mean(axis=0) / 2 + 0.5
    else:
        shares = np.bincount(population.argmax(axis=1)) / len(population)
        preferences = shares[:, None] / (shares[:, None] + shares)
    expected = (preferences.sum(axis=1) - 0.5) / (size - 1)
    covered, leaders = [], []
    for _ in range(trial_count):
        [ratings] = fit_ratings(build_contests(clusters), size)
        covered += [row.win_chance.low <= expected[row.contender] <= row.win_chance.high for row in ratings]
        leaders += [row.contender for row in ratings if row.beats_all_rivals]
    false_count = sum(np.delete(strengths, leader).max() >= strengths[leader] for leader in leaders)
    return RankingResult(np.mean(covered), len(leaders) / trial_count, false_count / trial_count)


def simulate_proportion(log_odds, cluster_sizes, cluster_effect, trial_count):
    """Passes and failures, where `cluster_effect` is the standard deviation of a cluster's log-odds."""
    random, covered = np.random.default_rng(2), 0
    clusters = np.repeat(np.arange(len(cluster_sizes)), cluster_sizes)
    expected = expit(log_odds + cluster_effect * NORMAL_GRID).mean()
    for _ in range(trial_count):
        chances = expit(random.normal(log_odds, cluster_effect, len(cluster_sizes)))[clusters]
        estimate = estimate_proportion(random.random(len(clusters)) < chances, clusters.tolist())
        covered += estimate.low <= expected <= estimate.high
    return covered / trial_count


def simulate_mean_score(probabilities, prompt_count, trial_count):
    """A judge's scores, drawn from `probabilities`, which maps a score out of 10 to its probability."""
    random, covered = np.random.default_rng(3), 0
    scores, weights = np.array(list(probabilities)) / 10, list(probabilities.values())
    for _ in range(trial_count):
        estimate = estimate_proportion(random.choice(scores, prompt_count, p=weights), range(prompt_count))
        covered += estimate.low <= scores @ weights <= estimate.high
    return covered / trial_count


def simulate_mean_cost(sigma, cluster_sizes, trial_count):
    """Log-normal costs, where half of the variance of the logarithm is shared by a cluster."""
    random, covered = np.random.default_rng(4), 0
    clusters = np.repeat(np.arange(len(cluster_sizes)), cluster_sizes)
    for _ in range(trial_count):
        normals = random.normal(size=len(cluster_sizes))[clusters] + random.normal(size=len(clusters))
        costs = np.exp(sigma * normals / np.sqrt(2))
        estimate = fit_skewed_mean(np.bincount(clusters, costs), cluster_sizes).get_interval()
        covered += estimate.low <= np.exp(sigma**2 / 2) <= estimate.high
    return covered / trial_count


def simulate_projection(sigma, conversation_count, trial_count, *, max_turns=1, month_conversations=2000):
    """Log-normal reply lengths, of which each later turn sends the earlier ones again. The month is drawn too."""
    random, rates, covered = np.random.default_rng(5), Rates(input=2, output=10), 0

    def draw_requests(count):
        """Each request's conversation, input tokens and output tokens."""
        lengths = random.lognormal(6, sigma, count).astype(int) + 1
        conversations, turns = np.nonzero(np.arange(max_turns) < random.integers(1, max_turns + 1, (count, 1)))
        return conversations, 100 + turns * lengths[conversations], lengths[conversations]

    for _ in range(trial_count):
        sample = [UsageSample(*row) for row in np.transpose(draw_requests(conversation_count)).tolist()]
        _, input_tokens, output_tokens = draw_requests(month_conversations)
        projected = Workload(sample).project_monthly_cost(lambda _: rates, Volume(len(input_tokens), "requests", None))
        covered += projected.low <= (input_tokens.sum() * 2 + output_tokens.sum() * 10) / 1e6 <= projected.high
    return covered / trial_count
