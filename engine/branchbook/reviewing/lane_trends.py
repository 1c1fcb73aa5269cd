"""Cumulative cost, context size and latency of each lane along a branch."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field

from branchbook.core.cost import Cost, CostTotal
from branchbook.core.reply import Reply, sum_total_ms
from branchbook.core.statistics.percentiles import is_timed_reply
from branchbook.core.tree import Tree


@dataclass(frozen=True)
class TrendPoint:
    # The prompt's number on the branch.
    turn: int
    reply: Reply
    # The cost of the lane's calls up to this turn, including retries, tool steps and summaries.
    cumulative_cost: CostTotal
    # None unless the reply is complete, since a quick failure would appear fast. `total_ms` includes tool steps.
    ttft_ms: float | None
    total_ms: float | None

    @property
    def cumulative_usd(self) -> float | None:
        """The known part of the cost. None if that is zero and some calls are unpriced."""
        return (
            None if self.cumulative_cost.unknown and not self.cumulative_cost.usd else float(self.cumulative_cost.usd)
        )


@dataclass(frozen=True)
class LaneTrend:
    points: list[TrendPoint] = field(default_factory=list)

    @property
    def model(self) -> str:
        """The lane's last model, since it may change between turns."""
        return self.points[-1].reply.model


def compute_lane_trends(tree: Tree, excluded_cell_ids: Container[str] = ()) -> list[LaneTrend]:
    """Return a trend for each lane on the active branch of `tree`, without the cells in `excluded_cell_ids`."""
    lanes: dict[str, LaneTrend] = defaultdict(LaneTrend)
    for turn, cell in enumerate((cell for cell in tree.active_branch if cell.kind == "prompt"), 1):
        if cell.id in excluded_cell_ids:
            continue
        costs: dict[str, list[Cost]] = defaultdict(list)
        for call in tree.get_calls(cell.id):
            if call.status != "running" and call.purpose != "judge":
                costs[call.lane].append(call.cost)
        for column in tree.get_columns(cell.id):
            if (reply := tree.get_visible_reply(column)) and reply.status != "running":
                points = lanes[reply.lane].points
                previous_total = points[-1].cumulative_cost if points else CostTotal()
                is_timed = is_timed_reply(reply)
                latencies = (
                    (reply.timing.ttft_ms, sum_total_ms(tree.get_same_model_steps(reply))) if is_timed else (None, None)
                )
                points.append(
                    TrendPoint(turn, reply, previous_total + CostTotal.from_costs(costs[reply.lane]), *latencies)
                )
    return list(lanes.values())
