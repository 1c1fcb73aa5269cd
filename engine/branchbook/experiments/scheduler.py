"""Scheduling an experiment's calls within concurrency limits. Each call is recorded before it is sent."""

import time
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from branchbook.core.call import Receipt
from branchbook.core.cost import CostTotal
from branchbook.core.cost_estimate import Quote
from branchbook.core.experiment import Experiment
from branchbook.core.feedback import Mark
from branchbook.core.ids import get_utc_now
from branchbook.core.model import Model
from branchbook.core.notebook import Lane
from branchbook.core.overrun import CostProjection, CostTracker
from branchbook.core.reply import Reply
from branchbook.core.system import event_loop
from branchbook.core.system.jobs import Job
from branchbook.core.tree import Tree
from branchbook.core.usage import Usage
from branchbook.experiments.trials import Trial, TrialSet, TrialState
from branchbook.providers.catalog.pricing import compute_call_cost
from branchbook.providers.connections.service import ConnectionService
from branchbook.runs.budget import BudgetService
from branchbook.runs.concurrency_limiter import (
    WAITING_NOTE,
    CircuitBreaker,
    ConcurrencyLimiter,
    ConcurrencyLimits,
    get_experiment_limits,
)
from branchbook.runs.lane_run import LaneRun
from branchbook.runs.runner import Runner, stop_runs
from branchbook.store.store import Store

_POLL_SECONDS = 0.05
# After this many consecutive failures a model is assumed unavailable, and its trials are left for a resume.
MAX_CONSECUTIVE_FAILURES = 20
# A call's allowance is this multiple of the highest cost of a call in its lane.
_ALLOWANCE_FACTOR = 2
_UNLIMITED = Decimal("Infinity")
_UNKNOWN_QUOTE = Quote(None, None, None, "unknown")


@dataclass
class _LaneQueue:
    """One lane's pending trials."""

    model: Model
    limits: ConcurrencyLimits
    cost_tracker: CostTracker
    breaker: CircuitBreaker
    trials: deque[Trial]
    # The cost of a reply that fills the lane's own output cap. Zero if it has none.
    capped_reply_usd: Decimal
    max_call_usd: Decimal = Decimal(0)

    @property
    def allowance_usd(self) -> Decimal:
        """The unreserved budget that a call needs, so that sharing a limit does not truncate it."""
        if not self.max_call_usd:
            return self.capped_reply_usd
        return min(_ALLOWANCE_FACTOR * self.max_call_usd, max(self.capped_reply_usd or _UNLIMITED, self.max_call_usd))

    @property
    def priority(self) -> int:
        """The lowest runs first.

        Lanes advance together, so that a cancelled run is still comparable. A local server loads one model at a time,
        so its lanes run in sequence.
        """
        return 0 if self.model.connection.billing == "local" else self.trials[0].index


@dataclass(frozen=True)
class _RunningTrial:
    trial: Trial
    run: LaneRun


class ExperimentScheduler:
    def __init__(
        self,
        store: Store,
        connections: ConnectionService,
        budget: BudgetService,
        runner: Runner,
        limiter: ConcurrencyLimiter,
        experiment: Experiment,
        quotes: Mapping[tuple[str, int], Quote],
        job: Job[Any],
    ) -> None:
        """`quotes` has the quote of each call, by `Trial.key`."""
        self._store, self._connections, self._budget = store, connections, budget
        self._runner, self._limiter = runner, limiter
        self._experiment, self._quotes, self._job = experiment, quotes, job
        self._queues: dict[str, _LaneQueue] = {}
        self._running_trials: dict[Future[Reply], _RunningTrial] = {}
        self._remaining_usd = self._read_remaining_usd()

    def run(self, due_states: Sequence[TrialState], retry_reply_ids: Collection[str]) -> None:
        """Run `due_states`. `retry_reply_ids` has the failed replies that the user has agreed to pay for again."""
        for lane in self._experiment.lanes:
            lane_states = [state for state in due_states if state.trial.lane.id == lane.id]
            if lane_states and not self._would_truncate_again(lane_states):
                self._queues[lane.id] = self._build_queue(lane, [state.trial for state in lane_states])
        try:
            while not self._job.cancelled.is_set() and (self._running_trials or self._has_pending_trials):
                self._start_trials(retry_reply_ids)
                self._collect_finished_trials()
            for running_trial in self._running_trials.values():
                event_loop.get_background_loop().call_soon_threadsafe(running_trial.run.cancel_scope.drain)
            while self._running_trials and not self._job.stopped.is_set():
                self._collect_finished_trials()
        finally:
            stop_runs([running_trial.run for running_trial in self._running_trials.values()])
            wait(self._running_trials)
            self._job.in_flight_count = 0
            for running_trial in self._running_trials.values():
                self._limiter.release(self._queues[running_trial.trial.lane.id].limits)

    @property
    def _has_pending_trials(self) -> bool:
        return any(queue.trials for queue in self._queues.values())

    def _build_queue(self, lane: Lane, trials: Sequence[Trial]) -> _LaneQueue:
        model, cost_tracker = (
            self._connections.get_recorded_model(lane.model),
            CostTracker(map(self._get_quote, trials)),
        )
        trial_set = TrialSet(self._experiment, self._store.get_tree(self._experiment.notebook))
        max_tokens = trial_set.get_settings(trials[0]).max_tokens if model.connection.billing == "key" else None
        capped_usd = (
            max_tokens
            and compute_call_cost(model, Usage(input_tokens=0, output_tokens=max_tokens), Receipt(), get_utc_now()).usd
        )
        limits = get_experiment_limits(self._connections, self._experiment, model)
        return _LaneQueue(
            model,
            limits,
            cost_tracker,
            CircuitBreaker(MAX_CONSECUTIVE_FAILURES),
            deque(trials),
            capped_usd or Decimal(0),
        )

    def _read_remaining_usd(self) -> Decimal:
        remaining_budget = self._budget.get_remaining_budget(self._experiment.notebook)
        return remaining_budget.usd if remaining_budget else _UNLIMITED

    def _has_budget_for(self, queue: _LaneQueue, active_trials: Sequence[Trial]) -> bool:
        """Near a spending limit, reduce concurrency: each call would get a lower cap, and all could be truncated."""
        allocated_usd = sum(self._queues[trial.lane.id].allowance_usd for trial in active_trials)
        return not (allocated_usd and queue.allowance_usd) or allocated_usd + queue.allowance_usd <= self._remaining_usd

    def _get_quote(self, trial: Trial) -> Quote:
        return self._quotes.get(trial.key, _UNKNOWN_QUOTE)

    def _would_truncate_again(self, due_states: Sequence[TrialState]) -> bool:
        """Whether a limit truncated one of a lane's replies, and the remaining budget is at most that reply's cost."""
        replies = (state.reply for state in due_states if state.reply and state.reply.is_cut_by_budget)
        return any(self._remaining_usd <= reply.counted_usd for reply in replies)

    def _start_trials(self, retry_reply_ids: Collection[str]) -> None:
        if self._store.get_tree(self._experiment.notebook).notebook.deleted:
            self._job.stop()
            return
        acquired_trials = [] if self._job.paused else self._acquire_trials()
        is_idle = not acquired_trials and not self._running_trials
        self._job.note = WAITING_NOTE if is_idle and not self._job.paused else ""
        if is_idle:
            time.sleep(_POLL_SECONDS)
        if not acquired_trials:
            return
        replies: dict[int, Reply] = {}
        try:
            tree, replies = self._record_replies(acquired_trials, retry_reply_ids)
        finally:
            for index, trial in enumerate(acquired_trials):
                if index not in replies:
                    self._limiter.release(self._queues[trial.lane.id].limits)
                    self._queues[trial.lane.id].cost_tracker.record_call(self._get_quote(trial))
        self._job.total -= len(acquired_trials) - len(replies)
        for index, reply in replies.items():
            run = self._runner.start(acquired_trials[index].lane, tree, reply.id)
            self._running_trials[run.result] = _RunningTrial(acquired_trials[index], run)
        self._job.in_flight_count = len(self._running_trials)

    def _acquire_trials(self) -> list[Trial]:
        trial_set = TrialSet(self._experiment, self._store.get_tree(self._experiment.notebook))
        active_trials = [running_trial.trial for running_trial in self._running_trials.values()]
        running_count = len(active_trials)
        queues = list(self._queues.values())
        while queues := [queue for queue in queues if queue.trials]:
            queue = min(queues, key=lambda queue: queue.priority)
            is_blocked = trial_set.get_previous_trial(queue.trials[0]) in active_trials
            if (
                is_blocked
                or not self._has_budget_for(queue, active_trials)
                or not self._limiter.try_acquire(queue.limits)
            ):
                queues = [other for other in queues if other is not queue]
            else:
                active_trials.append(queue.trials.popleft())
        return active_trials[running_count:]

    def _record_replies(
        self, acquired_trials: Sequence[Trial], retry_reply_ids: Collection[str]
    ) -> tuple[Tree, dict[int, Reply]]:
        """Return the tree, and the new replies by index in `acquired_trials`.

        The status check and the insert share one transaction, so no call is made twice.
        """
        store, notebook, tags = self._store, self._experiment.notebook, self._experiment.tags
        replies = {}
        with store.transaction():
            trial_set = TrialSet(self._experiment, store.get_tree(notebook))
            for index, state in enumerate(map(trial_set.get_state, acquired_trials)):
                is_due = state.status == "waiting" or (state.reply and state.reply.id in retry_reply_ids)
                if is_due and (reply := trial_set.build_next_reply(state)):
                    replies[index] = reply
            added_replies = store.add_replies(notebook, list(replies.values()))
            if marks := [
                Mark(notebook=notebook, reply=reply.id, tags=tags[reply.cell])
                for reply in added_replies
                if reply.cell in tags
            ]:
                store.save_feedback(notebook, marks=marks)
            return store.get_tree(notebook), replies

    def _collect_finished_trials(self) -> None:
        finished_futures = wait(self._running_trials, _POLL_SECONDS, FIRST_COMPLETED).done
        if finished_futures:
            self._remaining_usd = self._read_remaining_usd()
        for future in sorted(finished_futures, key=lambda future: -self._running_trials[future].trial.index):
            running_trial = self._running_trials.pop(future)
            self._job.in_flight_count = len(self._running_trials)
            self._limiter.release(self._queues[running_trial.trial.lane.id].limits)
            self._record_result(running_trial, future.result())

    def _record_result(self, running_trial: _RunningTrial, reply: Reply) -> None:
        queue = self._queues[running_trial.trial.lane.id]
        spent_usd = CostTotal.from_costs(call.cost for call in running_trial.run.calls).usd
        queue.cost_tracker.record_call(self._get_quote(running_trial.trial), spent_usd)
        queue.max_call_usd = max(queue.max_call_usd, reply.counted_usd)
        if reply.is_cut_by_budget:
            # If the remaining budget exceeds this reply's cost, a later call can get a higher cap.
            queue.breaker.is_open |= self._remaining_usd <= reply.counted_usd
        elif reply.error and reply.error.kind == "limit":
            queue.breaker.is_open = True
        elif reply.was_sent or reply.error:
            self._job.done += 1
            self._job.failed += reply.status == "failed"
            queue.breaker.record_result(failed=reply.status == "failed")
        # The lane's remaining trials are left for a resume.
        while queue.breaker.is_open and queue.trials:
            queue.cost_tracker.record_call(self._get_quote(queue.trials.pop()))
        projection = CostProjection.from_trackers([other.cost_tracker for other in self._queues.values()])
        self._job.check_projection(projection, has_pending_calls=self._has_pending_trials)
