"""Estimates with their intervals, and the one format of a percentage."""

from dataclasses import dataclass

from branchbook.core.formatting import UNKNOWN, format_count

# Five clusters that all agree occur by chance one time in sixteen, so no conclusion rests on fewer than six.
MIN_CLUSTERS = 6
_ROUNDING_ERROR = 1e-9


@dataclass(frozen=True)
class IntervalEstimate:
    value: float
    low: float
    high: float

    @property
    def as_percent(self) -> str:
        value, low, high = map(format_percent, (self.value, self.low, self.high))
        return f"{value} ({low.removesuffix('%')} to {high})"


def format_percent(fraction: float | None, decimals: int = 0) -> str:
    """Format `fraction` with `decimals` digits. A value that only rounds to 100% or 0% gives ">99%" or "<1%"."""
    if fraction is None:
        return UNKNOWN
    rounded, step = round(fraction * 100, decimals), 10**-decimals
    if rounded == 0 and fraction > _ROUNDING_ERROR:
        return f"<{step:g}%"
    if rounded == 100 and fraction < 1 - _ROUNDING_ERROR:
        return f">{100 - step:g}%"
    return f"{rounded:,g}%"


def describe_clusters(count: int) -> str:
    return f"{format_count(count, 'cluster')} (conversations, or repeats of a prompt)"


def format_confidence(fraction: float) -> str:
    """Format a `fraction` of resamples. It never gives 100% or 0%, because resampling cannot show certainty."""
    return "over 99%" if fraction > 0.99 else "under 1%" if fraction < 0.01 else format_percent(fraction)
