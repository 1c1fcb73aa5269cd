"""Each interval covers what it claims within 3 points. tests/bench/coverage.py has more cases and more trials."""

import numpy as np
import pytest
from scipy.stats import beta, binom

from branchbook.core.statistics.intervals import estimate_proportion
from branchbook.reviewing.statistics.bradley_terry import VoteComparison, fit_ratings
from tests.support import simulations

SIX_CONVERSATIONS = [10] * 6
UNEVEN_CONVERSATIONS = [1, 2, 3, 5, 8, 13, 20, 30]


def test_two_equal_models_over_six_conversations_are_covered_and_rarely_given_a_leader():
    result = simulations.simulate_ranking([0, 0], SIX_CONVERSATIONS, 1, 600)
    assert result.coverage == pytest.approx(0.95, abs=0.03)
    assert result.false_leader_rate <= 0.05


def test_a_judges_ranking_of_three_models_is_covered():
    result = simulations.simulate_ranking([0.5, 0, -0.5], SIX_CONVERSATIONS, 1, 200, scored=True)
    assert result.coverage == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize("vote_count", [6, 8, 11, 20])
def test_the_exact_rate_of_false_leaders_among_independent_votes_is_within_5_percent(vote_count):
    def has_leader(win_count):
        [[top, _]] = fit_ratings(
            [VoteComparison(str(index), [0, 1], [index < win_count]) for index in range(vote_count)], 2
        )
        return top.beats_all_rivals

    false_rate = sum(binom.pmf(wins, vote_count, 0.5) for wins in range(vote_count + 1) if has_leader(wins))
    assert 0 < false_rate <= 0.05


def test_two_models_that_always_lose_to_a_third_stay_unordered():
    [[top, *others]] = fit_ratings([VoteComparison(str(index), [0, 1, 2], [0]) for index in range(30)], 3)
    assert top.beats_all_rivals
    assert all(rating.ranks == (2, 3) and rating.win_chance.high - rating.win_chance.low > 0.25 for rating in others)


@pytest.mark.parametrize("cluster_sizes", [SIX_CONVERSATIONS, UNEVEN_CONVERSATIONS, [5] * 30])
@pytest.mark.parametrize(("log_odds", "cluster_effect"), [(0, 0), (0, 1), (1.5, 1), (0, 8)])
def test_a_proportion_is_covered(log_odds, cluster_sizes, cluster_effect):
    coverage = simulations.simulate_proportion(log_odds, cluster_sizes, cluster_effect, 1000)
    assert coverage == pytest.approx(0.95, abs=0.03)


def test_a_judges_mean_score_is_covered():
    assert simulations.simulate_mean_score({7: 0.25, 8: 0.5, 9: 0.25}, 30, 1000) == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize(("pass_count", "prompt_count"), [(3, 3), (0, 5), (7, 10), (180, 200)])
def test_independent_prompts_have_jeffreys_interval_and_identical_repeats_do_not_narrow_it(pass_count, prompt_count):
    passed = np.arange(prompt_count) < pass_count
    low, high = beta.ppf([0.025, 0.975], pass_count + 0.5, prompt_count - pass_count + 0.5)
    expected = min(low, passed.mean()), max(high, passed.mean())
    for repeat_count in (1, 5):
        estimate = estimate_proportion(np.tile(passed, repeat_count), [*range(prompt_count)] * repeat_count)
        assert (estimate.low, estimate.high) == pytest.approx(expected)


@pytest.mark.parametrize("sigma", [0.5, 1.5])
def test_a_mean_cost_is_covered(sigma):
    assert simulations.simulate_mean_cost(sigma, [3] * 20, 600) == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize(("sigma", "conversation_count"), [(0.5, 20), (1, 20), (1.5, 10), (1.5, 50)])
def test_a_projection_is_covered(sigma, conversation_count):
    assert simulations.simulate_projection(sigma, conversation_count, 1000) == pytest.approx(0.9, abs=0.03)
