"""The cost of a call, its source, and totals that count estimated and unknown costs."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Literal, Self

from branchbook.core.base_model import FrozenModel

# "unbilled" is a request that was never sent, or that the provider rejected before doing any work.
CostSource = Literal["reported", "computed", "estimated", "plan", "free", "unbilled", "unknown"]


class Rates(FrozenModel):
    """USD per million tokens, except `web_search`, which is per thousand searches."""

    input: Decimal | None = None
    output: Decimal | None = None
    cache_read: Decimal | None = None
    cache_write: Decimal | None = None
    cache_write_long: Decimal | None = None
    web_search: Decimal | None = None
    # Their source, for display: "your settings", "genai-prices 0.4.2".
    source: str = ""


class Cost(FrozenModel):
    # None when unknown or unbilled; zero only for a plan, a local model or a price of zero.
    usd: Decimal | None = None
    source: CostSource = "unknown"
    # The rates in force for this call, with its tier, date and service level applied.
    rates: Rates | None = None
    # Why an estimated cost is not a computed one, as a sentence for the user.
    reason: str = ""


def describe_estimate(cost: Cost) -> str:
    """The note shown beside an estimated cost. Empty for any other, and for one stored without a reason."""
    return f"Cost is estimated. {cost.reason}" if cost.source == "estimated" and cost.reason else ""


class CostTotal(FrozenModel):
    usd: Decimal = Decimal(0)
    calls: int = 0
    estimated: int = 0
    unknown: int = 0

    def __add__(self, other: Self) -> Self:
        return self.copy_with(**{name: value + getattr(other, name) for name, value in self})

    @property
    def known_usd(self) -> float | None:
        """None unless every call's cost is known."""
        return None if self.unknown else float(self.usd)

    @classmethod
    def from_costs(cls, costs: Iterable[Cost]) -> Self:
        costs = list(costs)
        return cls(
            usd=sum((cost.usd for cost in costs if cost.usd is not None), Decimal(0)),
            calls=len(costs),
            estimated=sum(cost.source == "estimated" for cost in costs),
            unknown=sum(cost.source == "unknown" for cost in costs),
        )
