"""An experiment's trials, and the state of each as derived from its notebook."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from branchbook.core.experiment import ConversationPrefix, Experiment, ProgressCounts
from branchbook.core.notebook import Lane
from branchbook.core.reply import Reply
from branchbook.core.settings import Settings
from branchbook.core.tree import Tree
from branchbook.experiments.inheritance import merge_settings
from branchbook.runs.prompt_plan import build_reply

type TrialStatus = Literal["done", "running", "waiting", "failed", "blocked"]


@dataclass(frozen=True, slots=True)
class Trial:
    """One requested answer: that of `lane` for the turn, row or repeat at `index`."""

    lane: Lane
    cell: str
    index: int

    @property
    def key(self) -> tuple[str, int]:
        return self.lane.id, self.index


@dataclass(frozen=True, slots=True)
class TrialState:
    """A trial with its status and the calls that were made for it."""

    trial: Trial
    status: TrialStatus
    # Every attempt and tool step, oldest first.
    calls: Sequence[Reply]
    # The complete attempt, or else the latest.
    reply: Reply | None


class TrialSet:
    def __init__(self, experiment: Experiment, tree: Tree) -> None:
        self._experiment, self._tree = experiment, tree

    def list_lane_states(self, lane: Lane) -> list[TrialState]:
        trial_states: list[TrialState] = []
        for index, cell in enumerate(self._experiment.cells * self._experiment.times):
            trial_state = self.get_state(trial := Trial(lane, cell, index))
            if (
                trial_state.status == "waiting"
                and self.get_previous_trial(trial)
                and trial_states[-1].status in ("failed", "blocked")
            ):
                trial_state = TrialState(trial, "blocked", trial_state.calls, trial_state.reply)
            trial_states.append(trial_state)
        return trial_states

    def list_states(self) -> list[TrialState]:
        return [trial_state for lane in self._experiment.lanes for trial_state in self.list_lane_states(lane)]

    def list_due_states(self, *, include_failed: bool) -> list[TrialState]:
        """Return the waiting trials. `include_failed` adds failed trials and the turns that they block."""
        statuses = ("waiting", "failed", "blocked") if include_failed else ("waiting",)
        return [trial_state for trial_state in self.list_states() if trial_state.status in statuses]

    def get_state(self, trial: Trial) -> TrialState:
        calls = self._list_calls(trial)
        continued_ids = {call.follows for call in calls}
        final_calls = [call for call in calls if call.id not in continued_ids]
        if complete_calls := [call for call in final_calls if call.status == "complete" and not call.is_cut_by_budget]:
            # A manual retry of a slow repeat must not remove it from the statistics.
            return TrialState(trial, "done", calls, complete_calls[0 if self._experiment.kind == "repeat" else -1])
        return TrialState(
            trial,
            self._get_status(final_calls[-1]) if final_calls else "waiting",
            calls,
            final_calls[-1] if final_calls else None,
        )

    def get_previous_trial(self, trial: Trial) -> Trial | None:
        """Return the trial whose answer `trial` continues, if any."""
        if self._experiment.history != "own" or not trial.index or self._tree.cells[trial.cell].fresh:
            return None
        return Trial(trial.lane, self._experiment.cells[trial.index - 1], trial.index - 1)

    def build_next_reply(self, trial_state: TrialState) -> Reply | None:
        """Return the next call for `trial_state`, or None while the answer that it continues is missing."""
        trial, last_reply = trial_state.trial, trial_state.reply
        if last_reply and len(self._tree.get_steps(last_reply)) > 1:
            return last_reply.build_next_attempt(trial.lane.model)
        if previous_trial := self.get_previous_trial(trial):
            if (previous_state := self.get_state(previous_trial)).status != "done" or previous_state.reply is None:
                return None
            prefix = ConversationPrefix(follows=previous_state.reply.id)
        else:
            prefix = self.get_prefix(trial)
        lane = trial.lane.copy_with(settings=self.get_settings(trial))
        reply = build_reply(self._tree.cells[trial.cell], lane, None).copy_with(**dict(prefix))
        if last_reply:
            return reply.copy_with(replaces=last_reply.id)
        return reply.copy_with(id=self._get_first_reply_id(trial)) if self._experiment.kind == "repeat" else reply

    def get_settings(self, trial: Trial) -> Settings:
        """Return the settings that `trial` inherits from the original, overridden by those of its lane."""
        inherited = self._experiment.inherited_settings.get(trial.cell)
        return trial.lane.settings if inherited is None else merge_settings(inherited, trial.lane.settings)

    def get_prefix(self, trial: Trial) -> ConversationPrefix:
        """Return the prefix of `trial`, which must not continue another trial."""
        experiment, tree = self._experiment, self._tree
        if experiment.history != "original" or tree.cells[trial.cell].fresh:
            return experiment.openings.get(trial.lane.id, ConversationPrefix())
        if original := experiment.originals.get(trial.cell):
            first_step = tree.get_steps(tree.replies[original])[0]
            return ConversationPrefix(follows=first_step.follows, tool_results=first_step.tool_results)
        earlier_originals = (experiment.originals.get(cell) for cell in reversed(experiment.cells[: trial.index]))
        return ConversationPrefix(follows=next(filter(None, earlier_originals), None))

    def _list_calls(self, trial: Trial) -> list[Reply]:
        """Includes calls made outside the experiment, so a row that was retried manually is not sent again."""
        lane = trial.lane
        lane_calls = [
            call for call in self._tree.get_answers(trial.cell) if call.lane == lane.id and call.model == lane.model
        ]
        if self._experiment.kind != "repeat":
            return lane_calls
        # Repeats share a column, so each is identified by its first reply id and that reply's descendants.
        lineage_ids = {self._get_first_reply_id(trial)}
        for call in lane_calls:
            if call.replaces in lineage_ids or call.follows in lineage_ids:
                lineage_ids.add(call.id)
        return [call for call in lane_calls if call.id in lineage_ids]

    def _get_first_reply_id(self, trial: Trial) -> str:
        return f"{self._experiment.id}{self._experiment.lanes.index(trial.lane):x}{trial.index:03}"

    def _get_status(self, last_reply: Reply) -> TrialStatus:
        if last_reply.status == "running":
            return "running"
        if last_reply.is_cut_by_budget:
            return "waiting"
        if last_reply.is_request_error:
            return "failed"
        return (
            "waiting"
            if last_reply.cost.source == "unbilled" or last_reply.model in self._experiment.unpaid
            else "failed"
        )


def count_progress(trial_states: Sequence[TrialState]) -> ProgressCounts:
    return ProgressCounts.model_validate(Counter(trial_state.status for trial_state in trial_states))
