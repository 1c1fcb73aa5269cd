"""Cost estimates, made before a call is sent."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Literal, Self

from branchbook.core.formatting import format_count, format_usd
from branchbook.core.model import Model
from branchbook.core.statistics.percentiles import compute_percentile

OUTPUT_QUANTILES = (0.1, 0.5, 0.9)
# Smaller samples give unreliable 10th and 90th percentiles.
MIN_SAMPLE_SIZE = 20


@dataclass(frozen=True)
class OutputTokenStats:
    """The 10th, 50th and 90th percentiles of a model's output tokens in this user's past replies."""

    p10: int
    p50: int
    p90: int
    tokens_per_second: float | None = None
    reply_count: int = 0
    # Whether it describes the prompts that are being quoted. If not, it can only widen a quote.
    is_representative: bool = True

    @classmethod
    def from_lengths(cls, lengths: Sequence[int]) -> Self:
        p10, p50, p90 = (round(compute_percentile(lengths, 100 * quantile) or 0) for quantile in OUTPUT_QUANTILES)
        return cls(p10, p50, p90, reply_count=len(lengths))

    def widen(self, other: OutputTokenStats | None) -> Self:
        """A copy whose range also covers `other`'s."""
        return replace(self, p10=min(self.p10, other.p10), p90=max(self.p90, other.p90)) if other else self


def assume_output_lengths(model: Model) -> OutputTokenStats:
    """Return default statistics, for prompts that `model` has not answered before."""
    p10, p50, p90 = (200, 1000, 4000) if model.reasoning else (100, 500, 2000)
    return OutputTokenStats(p10, p50, p90, is_representative=False)


@dataclass(frozen=True)
class Quote:
    """The three amounts are None when the price is unknown."""

    low: Decimal | None
    usual: Decimal | None
    high: Decimal | None
    basis: Literal["past replies", "assumed length", "plan", "free", "unknown"]
    # Under a limit, what the call must reserve with the lowest output cap.
    min_reservation: Decimal = Decimal(0)

    def __str__(self) -> str:
        if self.low is None or self.high is None:
            return "price unknown"
        return {"plan": "in plan", "free": "free"}.get(self.basis) or _format_range(self.low, self.high)


def sum_quotes(quotes: Iterable[Quote]) -> tuple[Decimal, Decimal, int]:
    """Return the sums of the low and the high bounds of `quotes`, and the number with an unknown price."""
    quotes = list(quotes)
    low = sum((quote.low for quote in quotes if quote.low), Decimal(0))
    high = sum((quote.high for quote in quotes if quote.high), Decimal(0))
    return low, high, sum(quote.basis == "unknown" for quote in quotes)


def format_total_quote(quotes: Iterable[Quote]) -> str:
    low, high, unknown_count = sum_quotes(quotes)
    if not high:
        return "price unknown" if unknown_count else "no charge"
    return f"about {_format_range(low, high)}" + (
        f", plus {format_count(unknown_count, 'unpriced lane')}" if unknown_count else ""
    )


def _format_range(low: Decimal, high: Decimal) -> str:
    return " to ".join(dict.fromkeys((format_usd(low), format_usd(high))))
