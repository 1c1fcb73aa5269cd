"""How often each interval contains a known truth. Run: python -m tests.bench.coverage"""

from itertools import product

import numpy as np

from tests.support import simulations

TRIAL_COUNT, SLOW_TRIAL_COUNT = 2000, 1000
DESIGNS = {
    "6 conversations of 10 turns": [10] * 6,
    "8 conversations of 1 to 30 turns": [1, 2, 3, 5, 8, 13, 20, 30],
    "20 conversations of 5 turns": [5] * 20,
    "30 independent prompts": [1] * 30,
}
# Strengths in log-odds, the standard deviation of a cluster's effect, and whether a judge scores every reply.
RANKINGS = [
    ([0, 0], 0, False),
    ([0, 0], 1, False),
    ([0, 0], 2, False),
    ([1, 0], 1, False),
    ([0, 0, 0], 1, False),
    ([1, 0, -1], 1, True),
]


def print_row(label, rates):
    print(f"  {label:<44}", *(f"{rate:6.1%}" for rate in rates), flush=True)


def report_rankings():
    print("Win chance, 95%: coverage, and then the rate of false leaders")
    for strengths, effect, scored in RANKINGS:
        results = [
            simulations.simulate_ranking(strengths, sizes, effect, SLOW_TRIAL_COUNT, scored=scored)
            for sizes in DESIGNS.values()
        ]
        coverage, _, false_rates = np.transpose(results)
        print_row(f"{strengths}, effect {effect}, {'judge' if scored else 'people'}", [*coverage, *false_rates])


def report_proportions():
    print("Pass rate, agreement and quality, 95%")
    for log_odds, effect in product((0, 1.5), (0, 1, 2)):
        rates = (simulations.simulate_proportion(log_odds, sizes, effect, TRIAL_COUNT) for sizes in DESIGNS.values())
        print_row(f"log-odds {log_odds}, effect {effect}", rates)
    print("Mean score, 95%, over 20, 50 and 200 prompts")
    for scores in ({7: 0.25, 8: 0.5, 9: 0.25}, dict.fromkeys(range(1, 11), 0.1), {2: 0.1, 9: 0.6, 10: 0.3}):
        rates = (simulations.simulate_mean_score(scores, count, TRIAL_COUNT) for count in (20, 50, 200))
        print_row(f"scores {list(scores)}", rates)


def report_costs():
    print("Cost of a reply, 95%")
    for sigma in (0.5, 1, 1.5):
        rates = (simulations.simulate_mean_cost(sigma, sizes, TRIAL_COUNT) for sizes in DESIGNS.values())
        print_row(f"sigma {sigma}", rates)
    print("Projection, 90%, from 5, 10, 30 and 100 conversations")
    for sigma, max_turns in product((0.5, 1, 1.5), (1, 6)):
        rates = (
            simulations.simulate_projection(sigma, count, SLOW_TRIAL_COUNT, max_turns=max_turns)
            for count in (5, 10, 30, 100)
        )
        print_row(f"sigma {sigma}, up to {max_turns} turns", rates)


if __name__ == "__main__":
    print("Columns, unless others are named:", "; ".join(DESIGNS))
    report_proportions()
    report_costs()
    report_rankings()
