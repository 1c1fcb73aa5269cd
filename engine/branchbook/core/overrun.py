"""Thresholds at which a run's cost needs confirmation: before it starts, and when it will exceed its quote."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

from branchbook.core.cost_estimate import Quote
from branchbook.core.formatting import format_count, format_usd

_CONFIRMATION_THRESHOLD_USD = 1
# A projection is an overrun when it passes the accepted amount by both this factor and this margin.
_OVERRUN_FACTOR = Decimal("1.5")
_OVERRUN_MARGIN_USD = Decimal("0.05")
# With fewer samples, one long reply would cause a false alarm, so they are extrapolated only after an overrun.
_MIN_SAMPLE_COUNT = 3


class CostTracker:
    """Tracks actual against quoted cost for one model's calls in a run. Unpriced calls are ignored."""

    def __init__(self, quotes: Iterable[Quote]) -> None:
        priced_quotes = [quote for quote in quotes if quote.high]
        self.quoted_usd = self._pending_high_usd = sum(
            (quote.high or Decimal(0) for quote in priced_quotes), Decimal(0)
        )
        self._pending_median_usd = sum((quote.usual or Decimal(0) for quote in priced_quotes), Decimal(0))
        self.spent_usd = self._sample_high_usd = Decimal(0)
        self.sample_count = 0

    def record_call(self, quote: Quote, spent_usd: Decimal = Decimal(0)) -> None:
        """Record that a call quoted at `quote` cost `spent_usd`. A skipped or free call is not a sample."""
        if quote.high:
            self._pending_high_usd -= quote.high
            self._pending_median_usd -= quote.usual or 0
            if spent_usd:
                self.spent_usd += spent_usd
                self._sample_high_usd += quote.high
                self.sample_count += 1

    @property
    def projected_usd(self) -> Decimal:
        """Pending calls are scaled by the sample's ratio of cost to quote, which allows for prompts of any size."""
        unscaled_usd = self.spent_usd + self._pending_median_usd
        if self.sample_count < _MIN_SAMPLE_COUNT and not is_overrun(unscaled_usd, self.quoted_usd):
            return unscaled_usd
        return self.spent_usd + self._pending_high_usd * self.spent_usd / self._sample_high_usd


@dataclass(frozen=True)
class CostProjection:
    # The high end of the quote.
    quoted_usd: Decimal
    spent_usd: Decimal
    projected_usd: Decimal
    call_count: int

    @classmethod
    def from_trackers(cls, trackers: Collection[CostTracker]) -> Self:
        return cls(
            sum((tracker.quoted_usd for tracker in trackers), Decimal(0)),
            sum((tracker.spent_usd for tracker in trackers), Decimal(0)),
            sum((tracker.projected_usd for tracker in trackers), Decimal(0)),
            sum(tracker.sample_count for tracker in trackers),
        )

    def __str__(self) -> str:
        return (
            f"This run is heading for about {format_usd(self.projected_usd)}, past its quote of up to "
            f"{format_usd(self.quoted_usd)}. It has spent {format_usd(self.spent_usd)} "
            f"on {format_count(self.call_count, 'call')}."
        )


def needs_confirmation(high_usd: Decimal, unpriced_count: int) -> bool:
    """Whether a quote of up to `high_usd`, with `unpriced_count` unknown prices, must be confirmed before its run."""
    return unpriced_count > 0 or high_usd > _CONFIRMATION_THRESHOLD_USD


def is_overrun(usd: Decimal, accepted_usd: Decimal) -> bool:
    """Whether `usd` is so far above `accepted_usd` that the user has not agreed to it."""
    return usd > max(accepted_usd * _OVERRUN_FACTOR, accepted_usd + _OVERRUN_MARGIN_USD)
