"""The monthly cost of a sampled workload on one model, with a prediction interval."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from branchbook.core.cost import Rates
from branchbook.core.statistics.intervals import fit_skewed_mean, index_clusters
from branchbook.store.cost_queries import UsageSample

Unit = Literal["requests", "conversations"]
type Floats = NDArray[np.float64]
# Maps an input token count to the rates of its tier.
type RateLookup = Callable[[int], Rates | None]

CONFIDENCE = 0.9
# Uncertainty factors for another model's token counts: tokenisers differ slightly, and answer lengths widely.
_INPUT_FACTORS = (0.8, 1.25)
_OUTPUT_FACTORS, _REASONING_FACTORS = (0.5, 2.0), (0.5, 4.0)
_RATE_FIELDS = ("input", "output", "cache_read", "cache_write", "cache_write_long", "web_search")


@dataclass(frozen=True)
class Volume:
    count: float
    unit: Unit
    # The fraction of input that is read from a cache. None keeps each request's measured fraction.
    cache_hit_rate: float | None


@dataclass(frozen=True)
class CostRange:
    low: float
    expected: float
    high: float


class Workload:
    def __init__(self, sample: Sequence[UsageSample]) -> None:
        threads = index_clusters(usage.conversation for usage in sample)
        first_requests = np.unique(threads, return_index=True)[1]
        clusters = index_clusters(usage.cluster or usage.conversation for usage in sample)[first_requests][threads]
        # If all are repeats of one prompt, then that prompt is the workload, and its repeats are the observations.
        self._clusters = index_clusters((clusters if np.ptp(clusters) else threads).tolist())
        self._cluster_sizes: dict[Unit, NDArray[np.intp]] = {
            "requests": np.bincount(self._clusters),
            "conversations": np.bincount(self._clusters[first_requests]),
        }
        self._tokens = np.array([usage.counts for usage in sample], dtype=float).T
        self.request_count, self.conversation_count = len(sample), len(first_requests)
        self.cluster_count = int(self._clusters.max()) + 1
        self.mean_input, self.mean_output = (float(counts.mean()) for counts in self._tokens[:2])
        self.cache_hit_rate = float(self._tokens[2].sum() / self._tokens[0].sum())

    def get_overflow_fraction(self, window: int) -> float:
        return float((self._tokens[0] > window).mean())

    def project_monthly_cost(self, get_rates: RateLookup, volume: Volume) -> CostRange:
        """The cost of `volume` on the model that the sample was measured on."""
        return self._compute_range(self._compute_costs(get_rates, volume.cache_hit_rate), volume)

    def project_for_other_model(self, get_rates: RateLookup, volume: Volume, *, is_reasoning: bool) -> CostRange:
        """The cost of `volume` on another model, whose token counts would differ."""
        low, high = (
            self._compute_range(
                self._compute_costs(get_rates, volume.cache_hit_rate, input_factor, output_factor), volume
            )
            for input_factor, output_factor in zip(
                _INPUT_FACTORS, _REASONING_FACTORS if is_reasoning else _OUTPUT_FACTORS, strict=True
            )
        )
        return CostRange(low.low, self.project_monthly_cost(get_rates, volume).expected, high.high)

    def _compute_costs(
        self, get_rates: RateLookup, hit_rate: float | None, input_factor: float = 1, output_factor: float = 1
    ) -> Floats:
        """Price each request separately, since a mean would hide long prompts that reach a higher tier."""
        input_tokens, cache_read, cache_write, cache_write_long = self._tokens[[0, 2, 3, 4]] * input_factor
        if hit_rate is not None:
            # What is read from a cache must have been written, so with one in use every miss is a write.
            cache_read, cache_write, cache_write_long = (
                input_tokens * hit_rate,
                input_tokens * (1 - hit_rate if hit_rate else 0),
                input_tokens * 0,
            )
        uncached = np.maximum(input_tokens - cache_read - cache_write - cache_write_long, 0)
        counts = np.array(
            [
                uncached,
                self._tokens[1] * output_factor,
                cache_read,
                cache_write,
                cache_write_long,
                self._tokens[5] * 1000,
            ]
        )
        return np.asarray((counts.T * _build_rate_matrix(get_rates, input_tokens)).sum(axis=1) / 1e6)

    def _compute_range(self, costs: Floats, volume: Volume) -> CostRange:
        """A prediction interval, which covers the variance of both the sample and the projected month."""
        sizes = self._cluster_sizes[volume.unit]
        mean = fit_skewed_mean(np.bincount(self._clusters, costs), sizes)
        interval = mean.get_interval(CONFIDENCE, volume.count / float(sizes.sum()))
        return CostRange(interval.low * volume.count, interval.value * volume.count, interval.high * volume.count)


def _build_rate_matrix(get_rates: RateLookup, sizes: Floats) -> Floats:
    """One row of rates for each of `sizes`. There are few tiers, so their boundaries are found by bisection."""
    order = np.argsort(sizes)
    sorted_sizes = [round(size) for size in sizes[order]]
    rates, start = np.zeros((len(sizes), len(_RATE_FIELDS))), 0
    while start < len(sorted_sizes):
        tier = get_rates(sorted_sizes[start])
        end = bisect_left(sorted_sizes, True, start + 1, key=lambda size, tier=tier: get_rates(size) != tier)  # type: ignore[misc]
        rates[order[start:end]] = [float(getattr(tier, field_name) or 0) for field_name in _RATE_FIELDS]
        start = end
    return rates
