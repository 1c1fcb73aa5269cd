"""Quality, cost and latency over shared prompts, and how often each contender would be chosen."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from branchbook.core.statistics.estimates import IntervalEstimate
from branchbook.core.statistics.intervals import (
    RESAMPLE_COUNT,
    FloatArray,
    Proportion,
    SkewedMean,
    draw_resamples,
    fit_proportion,
    fit_skewed_mean,
)
from branchbook.core.statistics.percentiles import compute_median, compute_percentile

_ROUNDING_TOLERANCE = 1e-9


@dataclass(frozen=True)
class ObservationMatrix:
    """Each matrix has a row for every common prompt and a column for every contender. NaN is unknown."""

    # The fraction of the contender's lanes that completed.
    answered: FloatArray
    # From 0 to 1.
    quality: FloatArray
    usd: FloatArray
    # The cost of its failed lanes.
    wasted_usd: FloatArray
    # Indexed by prompt and then contender: the duration of each complete reply.
    durations_ms: Sequence[Sequence[Sequence[float]]]
    # The index of each prompt's cluster.
    clusters: NDArray[np.intp]

    @property
    def shared_mask(self) -> NDArray[np.bool_]:
        """The prompts that all answered, and were all scored on."""
        return np.asarray(((self.answered > 0) & ~np.isnan(self.quality)).all(axis=1))

    @property
    def scored_mask(self) -> NDArray[np.bool_]:
        """The prompts on which every contender was scored or failed."""
        return np.asarray(((self.answered == 0) | ~np.isnan(self.quality)).all(axis=1))

    def sum_by_cluster(self, values: FloatArray | Sequence[float]) -> FloatArray:
        return np.bincount(self.clusters, values)


@dataclass(frozen=True)
class CandidateMetrics:
    quality: IntervalEstimate
    usd: IntervalEstimate | None
    median_ms: float | None
    p95_ms: float | None
    meets: bool
    # No other contender is at least as good and as cheap, and better in one of the two.
    efficient: bool
    # The fractions of resamples in which it meets the thresholds, and in which it is the cheapest that does.
    meets_share: float
    chosen_share: float


def evaluate_candidates(
    observations: ObservationMatrix, min_quality: float, max_ms: float | None
) -> tuple[list[CandidateMetrics], int | None]:
    """Return each contender's metrics, and the index of the cheapest that meets `min_quality` and `max_ms`."""
    indices = range(observations.answered.shape[1])
    qualities = [_fit_quality(observations, index) for index in indices]
    costs = [_fit_cost(observations, index) for index in indices]
    in_time_rates = [_fit_in_time_rate(observations, index, max_ms) for index in indices]
    durations = [list(chain.from_iterable(row[index] for row in observations.durations_ms)) for index in indices]
    medians = list(map(compute_median, durations))
    # In each, row 0 is the estimate, and the other rows are the resamples.
    quality, usd, in_time_rate = np.split(_draw_resample_matrix([*qualities, *costs, *in_time_rates]), 3, axis=1)
    in_time = np.full(quality.shape, True)
    if max_ms is not None:
        in_time = in_time_rate >= 0.5
        in_time[0] = [median is not None and median <= max_ms for median in medians]
    meets = (quality >= min_quality - _ROUNDING_TOLERANCE) & in_time
    price = np.where(meets & ~np.isnan(usd), usd.round(12), np.inf)
    # Of two that cost the same, as local models do, the better is chosen.
    cheapest = np.lexsort((-quality, price), axis=1)[:, 0]
    selected = np.where(np.isfinite(price.min(axis=1)), cheapest, -1)
    metrics = [
        CandidateMetrics(
            quality=qualities[index].get_interval(),
            usd=cost.get_interval() if cost else None,
            median_ms=medians[index],
            p95_ms=compute_percentile(durations[index], 95),
            meets=bool(meets[0, index]),
            efficient=_is_pareto_efficient(index, quality[0].round(9), usd[0].round(12)),
            meets_share=float(meets[1:, index].mean()),
            chosen_share=float((selected[1:] == index).mean()),
        )
        for index, cost in enumerate(costs)
    ]
    return metrics, None if selected[0] < 0 else int(selected[0])


def _fit_quality(observations: ObservationMatrix, index: int) -> Proportion:
    """A failure scores 0. If only a sample of the answers was scored, failures are weighted down to match it."""
    answered = observations.answered[:, index]
    scored = answered * observations.scored_mask
    weights = scored + (1 - answered) * scored.sum() / answered.sum()
    totals = scored * np.nan_to_num(observations.quality[:, index])
    return fit_proportion(observations.sum_by_cluster(totals), observations.sum_by_cluster(weights))


def _fit_cost(observations: ObservationMatrix, index: int) -> SkewedMean | None:
    """The cost of one answer, including its share of the failures. None if any cost is unknown."""
    answered = observations.answered[:, index]
    total_usd = np.where(answered > 0, answered * observations.usd[:, index], 0) + observations.wasted_usd[:, index]
    return (
        None
        if np.isnan(total_usd).any()
        else fit_skewed_mean(observations.sum_by_cluster(total_usd), observations.sum_by_cluster(answered))
    )


def _fit_in_time_rate(observations: ObservationMatrix, index: int, max_ms: float | None) -> Proportion | None:
    """The fraction of replies within `max_ms`, which is over half when the median is. None without either."""
    durations = [row[index] for row in observations.durations_ms]
    if max_ms is None or not any(durations):
        return None
    in_time_counts = [sum(duration_ms <= max_ms for duration_ms in times) for times in durations]
    return fit_proportion(
        observations.sum_by_cluster(in_time_counts), observations.sum_by_cluster(list(map(len, durations)))
    )


def _draw_resample_matrix(statistics: Sequence[Proportion | SkewedMean | None]) -> FloatArray:
    """A column for each statistic: its value, and then its resamples. An unknown statistic's column is NaN."""
    known_statistics = {index: statistic for index, statistic in enumerate(statistics) if statistic}
    resamples = np.full((1 + RESAMPLE_COUNT, len(statistics)), np.nan)
    resamples[0, list(known_statistics)] = [statistic.value for statistic in known_statistics.values()]
    resamples[1:, list(known_statistics)] = draw_resamples(list(known_statistics.values()))
    return resamples


def _is_pareto_efficient(index: int, quality: FloatArray, usd: FloatArray) -> bool:
    dominated = (quality >= quality[index]) & (usd <= usd[index]) & ((quality > quality[index]) | (usd < usd[index]))
    return not (np.isnan(usd[index]) or dominated.any())
