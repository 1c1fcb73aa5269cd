"""Intervals for a proportion and for a skewed mean, from clustered observations. docs/statistics.md has the method."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from math import inf, sqrt

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betainc, betaincinv, ndtr, ndtri, stdtrit

from branchbook.core.statistics.estimates import IntervalEstimate

type FloatArray = NDArray[np.float64]

CONFIDENCE = 0.95
RESAMPLE_COUNT = 2000
# With fewer clusters, the interval of a mean extends at least from half to double.
MIN_CLUSTERS_FOR_MEAN = 5

# Added to both variances of the design effect. If all observations are equal, each cluster counts as one.
_VARIANCE_PRIOR = 0.03
# A small sample usually lacks its distribution's tail, so the log-normal sigma that it shows is too low.
# The margin, and by confidence the share of sigma that the lower bound uses, are calibrated by simulation.
_SIGMA_MARGIN, _MAX_SIGMA = 1.0, 2.0
_LOWER_SIGMA_RATIOS = {0.9: 0.75, 0.95: 0.5}
_MAX_SIMULATED_CLUSTERS = 200
_MIN_MEAN_RATIO = 0.01
_EPSILON = 1e-9
_NORMAL_GRID = np.linspace(-4, 4, 41)


@dataclass(frozen=True)
class Proportion:
    """A value from 0 to 1, with Jeffreys' distribution at its effective sample size."""

    value: float
    effective_size: float
    # Each cluster's contribution to the error of `value`.
    influence: FloatArray

    def get_quantiles(self, levels: ArrayLike) -> FloatArray:
        successes = self.value * self.effective_size
        return np.asarray(betaincinv(successes + 0.5, self.effective_size - successes + 0.5, levels))

    def get_interval(self) -> IntervalEstimate:
        return build_estimate(self.value, self.get_quantiles(get_tail_levels()))

    def is_significantly_above_half(self) -> bool:
        """The exact binomial test, whose error rate stays within 1 - CONFIDENCE at every sample size."""
        successes = self.value * self.effective_size
        return bool(self.value and betainc(successes, self.effective_size - successes + 1, 0.5) <= get_tail_levels()[0])


@dataclass(frozen=True)
class SkewedMean:
    """The mean of a non-negative, right-skewed quantity, such as a cost."""

    value: float
    cluster_count: int
    effective_cluster_count: float
    # Each cluster's contribution to the error of `value`, relative to `value`.
    influence: FloatArray
    # Of the log-normal distribution that is as skewed as the sample.
    sigma: float

    def get_quantiles(
        self, levels: ArrayLike, confidence: float = CONFIDENCE, future_size_ratio: float = inf
    ) -> FloatArray:
        """Return the quantiles at `levels` of a future sample's mean, calibrated for `confidence`.

        That sample is `future_size_ratio` times as large as this one. Infinity gives the population mean.
        """
        levels, error = np.asarray(levels), float(np.linalg.norm(self.influence))
        if error < _EPSILON:
            return np.full(levels.shape, self.value)
        count = min(max(2, round(self.effective_cluster_count)), _MAX_SIMULATED_CLUSTERS)
        # Rounded arguments let similar samples share one cached simulation.
        rounded_ratio = float(2 ** (np.round(np.log2(future_size_ratio) * 4) / 4))
        # The margin shrinks as the sample grows, and applies to its share of the error, not to the future sample's.
        margin = _SIGMA_MARGIN * min(1, (10 / count) ** 0.4) / (1 + 1 / rounded_ratio)
        upper_sigma = min(_MAX_SIGMA, self.sigma + margin)
        lower, upper = (
            np.quantile(_simulate_errors(count, max(0.1, round(sigma, 1)), rounded_ratio), levels)
            for sigma in (upper_sigma * _LOWER_SIGMA_RATIOS[confidence], upper_sigma)
        )
        return self.value * np.maximum(1 + error * np.where(levels < 0.5, lower, upper), _MIN_MEAN_RATIO)

    def get_interval(self, confidence: float = CONFIDENCE, future_size_ratio: float = inf) -> IntervalEstimate:
        low, high = self.get_quantiles(get_tail_levels(confidence), confidence, future_size_ratio)
        if self.cluster_count < MIN_CLUSTERS_FOR_MEAN:
            low, high = min(low, self.value / 2), max(high, self.value * 2)
        return build_estimate(self.value, (low, high))


def get_tail_levels(confidence: float = CONFIDENCE) -> tuple[float, float]:
    return (1 - confidence) / 2, (1 + confidence) / 2


def build_estimate(value: float, bounds: Iterable[float]) -> IntervalEstimate:
    """Return `value` with the interval `bounds`, extended if necessary to include `value`."""
    low, high = map(float, bounds)
    return IntervalEstimate(value, min(low, value), max(high, value))


def index_clusters(clusters: Iterable[Hashable]) -> NDArray[np.intp]:
    """Map each label in `clusters` to an index from 0, in order of first appearance."""
    indices: dict[Hashable, int] = {}
    return np.array([indices.setdefault(cluster, len(indices)) for cluster in clusters], dtype=np.intp)


def estimate_proportion(values: Sequence[float], clusters: Iterable[Hashable]) -> IntervalEstimate:
    """The mean of `values`, each from 0 to 1, with its 95% interval. `clusters` has a label for each value."""
    indices = index_clusters(clusters)
    return fit_proportion(np.bincount(indices, values), np.bincount(indices)).get_interval()


def fit_proportion(totals: ArrayLike, sizes: ArrayLike) -> Proportion:
    """`totals` has the sum of each cluster's observations, and `sizes` their number."""
    totals, sizes = np.asarray(totals), np.asarray(sizes)
    size = float(sizes.sum())
    leverage = sizes / size
    return build_proportion(float(totals.sum()) / size, totals / size, leverage, size, max(1, float(leverage @ sizes)))


def build_proportion(
    value: float,
    contributions: FloatArray,
    leverage: FloatArray,
    size: float,
    cluster_size: float,
    extra_variance: float = 0,
) -> Proportion:
    """Korn and Graubard's effective sample size, from a cluster-robust variance.

    For each cluster, `contributions` has its additive term in `value`, and `leverage` its share of the information.
    `size` is the number of observations, and `cluster_size` the mean size of an observation's cluster.
    """
    value = min(1.0, max(0.0, value))
    influence = _compute_influence(contributions, leverage)
    cluster_count = 1 / float(leverage @ leverage)
    # The worst case: the observations of a cluster are all equal, and count as one.
    effective_size = min(cluster_count, size / cluster_size)
    if cluster_count > 1 + _EPSILON:
        variance = size**2 * (influence @ influence + extra_variance) + _VARIANCE_PRIOR * cluster_size
        design_effect = variance / (size * value * (1 - value) + _VARIANCE_PRIOR)
        level = get_tail_levels()[1]
        # The variance is itself estimated, from few clusters at times.
        correction = (ndtri(level) / stdtrit(max(1, cluster_count - 1), level)) ** 2
        effective_size = max(effective_size, float(size / design_effect * correction))
    return Proportion(value, effective_size, influence)


def fit_skewed_mean(totals: ArrayLike, sizes: ArrayLike) -> SkewedMean:
    """`totals` has the sum of each cluster's observations, and `sizes` their number."""
    totals, sizes = np.asarray(totals), np.asarray(sizes)
    leverage = sizes / sizes.sum()
    influence = _compute_influence(totals / (totals.sum() or 1), leverage)
    sigma = _estimate_sigma(influence[sizes > 0])
    value = float(totals.sum() / sizes.sum())
    return SkewedMean(value, int(np.count_nonzero(sizes)), 1 / float(leverage @ leverage), influence, sigma)


def draw_resamples(
    statistics: Sequence[Proportion | SkewedMean], fallback_covariance: FloatArray | None = None
) -> FloatArray:
    """Return a row for each resample and a column for each of `statistics`, drawn from its interval's distribution.

    The columns are correlated as the statistics are across clusters, which keeps a comparison paired. Statistics
    without any variance are independent, or follow `fallback_covariance`.
    """
    matrix = np.array([statistic.influence for statistic in statistics])
    fallback = np.eye(len(matrix)) if fallback_covariance is None else fallback_covariance
    covariance = matrix @ matrix.T + _EPSILON**2 * fallback
    deviations = np.sqrt(covariance.diagonal())
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(deviations, deviations))
    # The symmetric square root is unique, so the draws do not depend on the order of the clusters.
    root = eigenvectors * np.sqrt(eigenvalues.round(9).clip(0)) @ eigenvectors.T
    normals = np.random.default_rng(0).standard_normal((RESAMPLE_COUNT // 2, len(matrix))) @ root
    columns = zip(statistics, np.concatenate([normals, -normals]).T, strict=True)
    return np.column_stack(
        [np.interp(column, _NORMAL_GRID, statistic.get_quantiles(ndtr(_NORMAL_GRID))) for statistic, column in columns]
    )


def _compute_influence(contributions: FloatArray, leverage: FloatArray) -> FloatArray:
    """Residuals, scaled so that their sum of squares is an unbiased variance (CR2). A sole cluster has none."""
    residuals = contributions - leverage * contributions.sum()
    return np.asarray(np.where(leverage < 1 - _EPSILON, residuals, 0) / np.sqrt(np.maximum(1 - leverage, _EPSILON)))


def _estimate_sigma(values: FloatArray) -> float:
    """The sigma of a shifted log-normal distribution with the L-skewness of `values`, or 0 without right skew."""
    count = len(values)
    if count < 3 or np.ptp(values) < _EPSILON:
        return 0.0
    ordered, ranks = np.sort(values), np.arange(count)
    first_weights = ranks / (count - 1)
    second_weights = first_weights * (ranks - 1) / (count - 2)
    l_skewness = ordered @ (6 * second_weights - 6 * first_weights + 1) / (ordered @ (2 * first_weights - 1))
    return float(np.interp(l_skewness, (0, 0.241, 0.462, 0.647), (0, 0.5, 1, 1.5)))


@lru_cache(maxsize=256)
def _simulate_errors(count: int, sigma: float, future_size_ratio: float) -> FloatArray:
    """A future mean less the mean of `count` log-normal values, in units of the latter's standard error."""
    sample_normals, future_normals = _draw_normals()
    sample, expected = np.exp(sigma * sample_normals[:count]), np.exp(sigma**2 / 2)
    errors = expected - sample.mean(axis=0)
    if (future_count := count * future_size_ratio) < inf:
        simulated_count = round(min(max(1, future_count), _MAX_SIMULATED_CLUSTERS))
        future_means = np.exp(sigma * future_normals[:simulated_count]).mean(axis=0)
        errors += (future_means - expected) * sqrt(simulated_count / future_count)
    return np.asarray(errors / sample.std(axis=0, ddof=1) * sqrt(count))


@cache
def _draw_normals() -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((2, _MAX_SIMULATED_CLUSTERS, RESAMPLE_COUNT), dtype=np.float32)
