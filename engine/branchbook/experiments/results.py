"""An experiment's results and statistics, by lane."""

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Self

from branchbook.core.cost import CostTotal
from branchbook.core.experiment import Experiment, ProgressCounts
from branchbook.core.notebook import Lane
from branchbook.core.reply import Reply
from branchbook.core.statistics.percentiles import compute_median, compute_percentile
from branchbook.core.tree import Tree
from branchbook.experiments.trials import TrialSet, TrialState, count_progress

if TYPE_CHECKING:
    import pandas as pd

# With fewer values, not even one in twenty lies above the 95th percentile.
MIN_SAMPLES_FOR_P95 = 20
MEASURES = ("ttft_ms", "first_answer_ms", "tokens_per_second", "cost_usd")


@dataclass(frozen=True)
class SummaryStatistics:
    """Summary statistics of the values that are not None."""

    count: int
    median: float | None
    p95: float | None
    min: float | None
    max: float | None
    stdev: float | None

    @classmethod
    def from_values(cls, values: Iterable[float | None]) -> Self:
        known_values = [value for value in values if value is not None]
        return cls(
            len(known_values),
            compute_median(known_values),
            compute_percentile(known_values, 95) if len(known_values) >= MIN_SAMPLES_FOR_P95 else None,
            min(known_values, default=None),
            max(known_values, default=None),
            statistics.stdev(known_values) if len(known_values) > 1 else None,
        )


@dataclass(frozen=True)
class AnswerSet:
    """Complete answers, each as its tool steps followed by its final reply."""

    steps: Sequence[Sequence[Reply]]
    # The summaries and image descriptions that the answers required.
    auxiliary_calls: Sequence[Reply] = ()

    def __len__(self) -> int:
        return len(self.steps)

    @cached_property
    def calls(self) -> list[Reply]:
        return [*(step for steps in self.steps for step in steps), *self.auxiliary_calls]

    @cached_property
    def cost(self) -> CostTotal:
        return CostTotal.from_costs(call.cost for call in self.calls)

    def sum_tokens(self, field_name: str) -> int | None:
        """Sum `field_name`, which is "input_tokens" or "output_tokens". Return None unless every call reports it."""
        counts: list[int | None] = [getattr(call.usage, field_name, None) for call in self.calls]
        return None if not counts or None in counts else sum(filter(None, counts))

    def list_values(self, measure: str) -> list[float | None]:
        """Return `measure`, one of MEASURES, for each answer. Timings are those of the last call, as on its card."""
        if measure == "cost_usd":
            return [CostTotal.from_costs(step.cost for step in steps).known_usd for steps in self.steps]
        replies = (steps[-1] for steps in self.steps)
        return [getattr(reply if measure == "tokens_per_second" else reply.timing, measure) for reply in replies]

    def spread(self, measure: str) -> SummaryStatistics:
        return SummaryStatistics.from_values(self.list_values(measure))


@dataclass(frozen=True)
class LaneResult:
    lane: Lane
    trial_states: Sequence[TrialState]
    answers: AnswerSet
    # Includes failed and stopped calls.
    spent: CostTotal

    @cached_property
    def progress(self) -> ProgressCounts:
        return count_progress(self.trial_states)

    @cached_property
    def failures(self) -> Counter[str]:
        """Calls that did not finish, by cause, even if a later try did. Only calls that were sent count."""
        calls = (call for trial_state in self.trial_states for call in trial_state.calls if call.was_sent)
        unfinished = (call for call in calls if call.status not in ("complete", "running"))
        return Counter(call.error.kind if call.error else call.status for call in unfinished)

    @property
    def cut_by_budget_count(self) -> int:
        """Calls that a spending limit truncated. They are in `spent`, and are neither answers nor failures."""
        return sum(call.is_cut_by_budget for trial_state in self.trial_states for call in trial_state.calls)


@dataclass(frozen=True, repr=False)
class ExperimentResults:
    experiment: Experiment
    tree: Tree

    @property
    def notebook(self) -> str:
        return self.experiment.notebook

    @cached_property
    def lanes(self) -> list[LaneResult]:
        trial_set = TrialSet(self.experiment, self.tree)
        return [self._build_lane_result(lane, trial_set.list_lane_states(lane)) for lane in self.experiment.lanes]

    @cached_property
    def progress(self) -> ProgressCounts:
        return count_progress([trial_state for lane in self.lanes for trial_state in lane.trial_states])

    @property
    def may_pay_twice(self) -> bool:
        """Whether any of the failed calls may have been billed, and would be again."""
        failed_replies = (
            trial_state.reply
            for lane in self.lanes
            for trial_state in lane.trial_states
            if trial_state.reply and trial_state.status == "failed"
        )
        return any(reply.cost.source not in ("unbilled", "free", "plan") for reply in failed_replies)

    @property
    def replies(self) -> list[Reply]:
        """The replies, ordered by lane for a repeat, and otherwise by turn or row and then by lane.

        A call that was never sent, or that a spending limit truncated, is excluded.
        """
        trial_states = [trial_state for lane in self.lanes for trial_state in lane.trial_states]
        if self.experiment.kind != "repeat":
            trial_states.sort(key=lambda trial_state: trial_state.trial.index)
        replies = (trial_state.reply for trial_state in trial_states if trial_state.reply)
        return [reply for reply in replies if reply.was_sent and not reply.is_cut_by_budget]

    @cached_property
    def original(self) -> AnswerSet:
        """The thread that a replay is compared with."""
        steps = [self.tree.get_steps(self.tree.replies[reply]) for reply in self.experiment.originals.values()]
        auxiliary_calls = [
            call for *_, last_step in steps for call in self._list_auxiliary_calls(last_step.cell, last_step.lane)
        ]
        return AnswerSet(steps, [call for call in auxiliary_calls if _is_complete_auxiliary_call(call)])

    def compute_cost_ratio(self, lane: LaneResult) -> Decimal | None:
        """Return the cost of `lane` divided by the original's, or None unless both are known and cover every turn."""
        lane_answers, original_answers = lane.answers, self.original
        if (
            not len(lane_answers) == len(original_answers) == len(self.experiment.cells)
            or lane_answers.cost.unknown
            or original_answers.cost.unknown
        ):
            return None
        return lane_answers.cost.usd / original_answers.cost.usd if original_answers.cost.usd else None

    def frame(self) -> pd.DataFrame:
        from branchbook.core.dataframes import build_reply_frame

        return build_reply_frame(self.replies)

    def __repr__(self) -> str:
        return (
            f"<Results of {self.experiment.kind} {self.experiment.id}: {self.progress.done} of {self.progress.total}>"
        )

    def _build_lane_result(self, lane: Lane, trial_states: Sequence[TrialState]) -> LaneResult:
        calls = [call for trial_state in trial_states for call in trial_state.calls]
        auxiliary_calls = [call for cell in self.experiment.cells for call in self._list_auxiliary_calls(cell, lane.id)]
        if self.experiment.kind == "repeat":
            # Its column may hold other attempts, from before and after.
            call_ids, serials = {call.id for call in calls}, [call.serial for call in calls] or [0]
            auxiliary_calls = [
                call
                for call in auxiliary_calls
                if call.subject in call_ids or min(serials) < call.serial < max(serials)
            ]
        steps = [self._get_trial_steps(trial_state) for trial_state in trial_states if trial_state.status == "done"]
        spent = CostTotal.from_costs(
            call.cost for call in (*calls, *auxiliary_calls) if call.status != "running" and call.was_sent
        )
        return LaneResult(
            lane,
            trial_states,
            AnswerSet(steps, [call for call in auxiliary_calls if _is_complete_auxiliary_call(call)]),
            spent,
        )

    def _get_trial_steps(self, trial_state: TrialState) -> list[Reply]:
        assert trial_state.reply
        call_ids = {call.id for call in trial_state.calls}
        return [step for step in self.tree.get_steps(trial_state.reply) if step.id in call_ids]

    def _list_auxiliary_calls(self, cell: str, lane: str) -> list[Reply]:
        return [
            call for call in self.tree.get_calls(cell) if call.lane == lane and call.purpose not in ("answer", "judge")
        ]


def _is_complete_auxiliary_call(call: Reply) -> bool:
    return call.purpose != "retry" and call.status == "complete"
