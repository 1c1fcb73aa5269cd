"""Proposing, starting, listing and resuming experiments."""

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, TypedDict, Unpack, cast, get_args

from filelock import Timeout

from branchbook.core.errors import InputError
from branchbook.core.experiment import Experiment, ProgressCounts, ReplayHistory
from branchbook.core.hints import HintedText
from branchbook.core.ids import get_utc_now
from branchbook.core.notebook import Lane
from branchbook.core.settings import Settings
from branchbook.core.system.jobs import Job, JobRegistry
from branchbook.core.tree import Tree
from branchbook.core.validation import validate_lineup
from branchbook.experiments import plans
from branchbook.experiments.cost_estimate import ExperimentQuote, quote_experiment
from branchbook.experiments.datasets.prompts import PromptSet, load_prompt_set
from branchbook.experiments.inheritance import OriginalRequests
from branchbook.experiments.plans import ExperimentPlan
from branchbook.experiments.results import ExperimentResults
from branchbook.experiments.scheduler import ExperimentScheduler
from branchbook.experiments.trials import TrialSet, count_progress
from branchbook.providers.catalog.config import MAX_CONCURRENCY
from branchbook.providers.connections.service import ConnectionService
from branchbook.providers.resolver.service import ModelResolverService
from branchbook.runs.ask_options import AskOptions, Models, build_lanes, build_prompt
from branchbook.runs.budget import BudgetService
from branchbook.runs.concurrency_limiter import ConcurrencyLimiter
from branchbook.runs.prompt_plan import allow_unpriced_models, get_complete_answer, resolve_lane_models
from branchbook.runs.prompt_service import PromptService
from branchbook.runs.runner import Runner
from branchbook.store.store import Store

MAX_REPEATS = 1000
MAX_CALLS = 100_000
_POLL_SECONDS = 0.2


class LaneOptions(TypedDict, total=False):
    settings: Settings | None
    timeout: float | None
    turn_timeout: float | None
    allow_unpriced: bool


@dataclass(frozen=True)
class ExperimentListItem:
    experiment: Experiment
    progress: ProgressCounts
    # "finished" means that no trial is waiting, though some may have failed.
    state: Literal["running", "unfinished", "finished"]


@dataclass(frozen=True)
class ExperimentProposal:
    experiment: Experiment
    quote: ExperimentQuote
    # Whether it resumes an existing experiment.
    is_resume: bool
    _start: Callable[[bool], Job[ExperimentResults]] = field(repr=False)

    def start(self, *, pause_on_overrun: bool = False) -> Job[ExperimentResults]:
        """Run the experiment in the background. A second start continues it, and repeats no call.

        If the projected cost overruns the quote, it logs a warning, or with `pause_on_overrun` waits for `Job.resume`.
        """
        return self._start(pause_on_overrun)

    def run(self) -> ExperimentResults:
        """Start it and wait. Ctrl-C cancels it, and it can be resumed."""
        return self.start().wait()

    def __repr__(self) -> str:
        return f"<Proposed {self.experiment.kind}: {self.quote}>"


class ExperimentService:
    """Each kind returns a proposal, which has a quote and sends nothing until it is started."""

    def __init__(
        self,
        store: Store,
        connections: ConnectionService,
        resolver: ModelResolverService,
        budget: BudgetService,
        prompt_service: PromptService,
        runner: Runner,
        jobs: JobRegistry,
        limiter: ConcurrencyLimiter,
    ) -> None:
        self._store, self._connections, self._resolver, self._budget = store, connections, resolver, budget
        self._prompts, self._jobs = prompt_service, jobs
        self._create_scheduler = partial(ExperimentScheduler, store, connections, budget, runner, limiter)

    def repeat(
        self, prompt: str, models: Models, times: int, *, concurrency: int | None = None, **options: Unpack[AskOptions]
    ) -> ExperimentProposal:
        """Propose sending `prompt` to each of `models`, `times` times. `options` are those of `Workspace.ask`."""
        _validate_range(times, "The number of repeats", MAX_REPEATS)
        if options.get("fallbacks"):
            raise InputError("A repeat measures the models that it is given, so it takes no fallback. Leave that out.")
        parsed_prompt = build_prompt(self._store, prompt, models, options)
        tree = self._prompts.get_prompt_tree(parsed_prompt)
        plan = plans.plan_prompt_repeat(tree, parsed_prompt, self._resolve_lanes(parsed_prompt.get_lanes(tree)), times)
        return self._propose_experiment(plan, concurrency, allow_unpriced=parsed_prompt.allows_unpriced)

    def repeat_reply(
        self,
        reply: str,
        times: int,
        models: Models = (),
        *,
        concurrency: int | None = None,
        allow_unpriced: bool = False,
    ) -> ExperimentProposal:
        """Propose `times` more answers in the cell of `reply`, from `models` or else from the cell's lanes."""
        _validate_range(times, "The number of repeats", MAX_REPEATS)
        reply = reply.strip().lower()
        tree = self._store.get_tree(self._store.catalog.get_notebook_id(reply))
        original_reply = tree.get_reply(reply)
        if original_reply.purpose != "answer":
            raise InputError(
                f"Reply {original_reply.id} is a {original_reply.purpose}, and only an answer can be repeated."
            )
        lanes = sibling_lanes = plans.get_sibling_lanes(tree, original_reply)
        if models:
            requested_lanes = self._resolve_lanes(build_lanes(models, {}))
            lane_groups = (
                [lane for lane in sibling_lanes if lane.model == requested_lane.model] or [requested_lane]
                for requested_lane in requested_lanes
            )
            lanes = list({lane.id: lane for lane_group in lane_groups for lane in lane_group}.values())
        plan = plans.plan_cell_repeat(self._load_requests(tree), original_reply, self._resolve_lanes(lanes), times)
        return self._propose_experiment(plan, concurrency, allow_unpriced=allow_unpriced)

    def replay(
        self,
        notebook: str,
        models: Models,
        *,
        history: ReplayHistory = "own",
        through: str | None = None,
        inherit_settings: bool = True,
        concurrency: int | None = None,
        anew: bool = False,
        **options: Unpack[LaneOptions],
    ) -> ExperimentProposal:
        """Propose rerunning, on `models`, the active branch of `notebook` or the thread that ends in reply `through`.

        Each turn gets the original's settings, which `settings` overrides, unless `inherit_settings` is false.
        `history` selects whose answers later turns see. An identical unfinished replay is resumed unless `anew` is
        true.
        """
        if history not in get_args(ReplayHistory):
            raise InputError(f"history must be 'own' or 'original', got {history!r}.")
        tree = self._store.get_tree(notebook.strip().lower())
        last_reply = get_complete_answer(tree, through.strip().lower()) if through else None
        earlier_replays = [
            candidate for candidate in self._store.experiments.list_all(tree.notebook.id) if candidate.kind == "replay"
        ]
        replay_lane_ids = {lane.id for candidate in earlier_replays for lane in candidate.lanes}
        requests, lanes = self._load_requests(tree), self._build_lanes(models, options)
        plan = plans.plan_replay(
            requests, lanes, history, last_reply, replay_lane_ids, inherit_settings=inherit_settings
        )
        return self._propose_experiment(
            plan, concurrency, anew=anew, allow_unpriced=options.get("allow_unpriced", False)
        )

    def batch(
        self,
        prompts: str | os.PathLike[str] | Sequence[object] | PromptSet,
        models: Models,
        *,
        column: str | None = None,
        template: str | None = None,
        expected_column: str | None = None,
        encoding: str | None = None,
        system: str | None = None,
        concurrency: int | None = None,
        anew: bool = False,
        **options: Unpack[LaneOptions],
    ) -> ExperimentProposal:
        """Propose sending each of `prompts`, a file or a list of strings or dicts, to all `models` in a new notebook.

        `column`, `template`, `expected_column` and `encoding` are those of `read_prompt_set`. An identical unfinished
        batch is resumed unless `anew` is true.
        """
        loaded_prompts = load_prompt_set(prompts, column, template, expected_column=expected_column, encoding=encoding)
        lanes = self._build_lanes(models, options)
        _validate_call_count(len(loaded_prompts.rows) * len(lanes))
        plan = plans.plan_batch(loaded_prompts, lanes, system or "")
        return self._propose_experiment(
            plan, concurrency, anew=anew, allow_unpriced=options.get("allow_unpriced", False)
        )

    def resume(
        self, experiment: str, *, again: bool = False, concurrency: int | None = None, allow_unpriced: bool = False
    ) -> ExperimentProposal:
        """Propose the missing calls of `experiment`. `again` also retries failures that may have been billed."""
        stored_experiment = self.get(experiment)
        tree = self._store.get_tree(stored_experiment.notebook)
        stored_experiment = stored_experiment.copy_with(
            concurrency=_validate_concurrency(concurrency) or stored_experiment.concurrency
        )
        return self._build_proposal(
            ExperimentPlan(stored_experiment, tree, tree), again=again, allow_unpriced=allow_unpriced
        )

    def get(self, experiment: str) -> Experiment:
        """`experiment` is an experiment id, or a notebook id, which selects its newest incomplete experiment."""
        key = experiment.strip().lower()
        if stored_experiment := self._store.experiments.find(key):
            return stored_experiment
        if notebook_experiments := self._store.experiments.list_all(key):
            return min(notebook_experiments, key=lambda candidate: candidate.complete)
        raise InputError(f"There is no experiment {experiment!r}. Check the id.", hint="list_experiments")

    def get_results(self, experiment: str) -> ExperimentResults:
        stored_experiment = self.get(experiment)
        return ExperimentResults(stored_experiment, self._store.get_tree(stored_experiment.notebook))

    def find_job(self, experiment: str) -> Job[ExperimentResults] | None:
        """Return the latest job in this process for the id `experiment`, if any."""
        return self._jobs.find(f"experiment-{experiment}")

    def is_running(self, experiment_id: str) -> bool:
        """Whether any process holds the lock of the experiment `experiment_id`."""
        return self._store.experiments.is_running(experiment_id)

    def list_all(self) -> list[ExperimentListItem]:
        """Return all experiments, newest first."""
        return [self.build_list_item(experiment) for experiment in self._store.experiments.list_all()]

    def build_list_item(self, experiment: Experiment) -> ExperimentListItem:
        if experiment.complete:
            return ExperimentListItem(experiment, ProgressCounts(done=experiment.trial_count), "finished")
        job = self.find_job(experiment.id)
        is_running = (job and not job.finished) or self.is_running(experiment.id)
        progress = count_progress(TrialSet(experiment, self._store.get_tree(experiment.notebook)).list_states())
        return ExperimentListItem(
            experiment, progress, "running" if is_running else "unfinished" if progress.waiting else "finished"
        )

    def _propose_experiment(
        self, plan: ExperimentPlan, concurrency: int | None, *, allow_unpriced: bool, anew: bool = True
    ) -> ExperimentProposal:
        experiment = plan.experiment
        _validate_call_count(experiment.trial_count)
        if not anew and (duplicate := self._find_unfinished_duplicate(experiment)):
            note = HintedText(f"The same {duplicate.kind} is unfinished, so this resumes it. Or start anew.", "anew")
            proposal = self.resume(duplicate.id, concurrency=concurrency, allow_unpriced=allow_unpriced)
            return replace(proposal, quote=replace(proposal.quote, notes=[note, *proposal.quote.notes]))
        models = [self._connections.get_model(lane.model) for lane in experiment.lanes]
        unpaid_models = tuple(model.ref for model in models if model.connection.billing != "key")
        experiment = experiment.copy_with(unpaid=unpaid_models, concurrency=_validate_concurrency(concurrency))
        return self._build_proposal(replace(plan, experiment=experiment), allow_unpriced=allow_unpriced)

    def _build_proposal(self, plan: ExperimentPlan, *, allow_unpriced: bool, again: bool = False) -> ExperimentProposal:
        experiment, tree = plan.experiment, plan.planned_tree
        due_states = TrialSet(experiment, tree).list_due_states(include_failed=again)
        quoted_tree = tree.copy_with(allow_unpriced_models(tree.notebook, experiment.lanes)) if allow_unpriced else tree
        notes = [*experiment.request_notes, *plan.notes]
        quote = quote_experiment(self._connections, self._budget, experiment, quoted_tree, due_states, notes)
        # Only quoted failures are retried, so one that another process has since retried is not billed again.
        retry_reply_ids = frozenset(
            trial_state.reply.id for trial_state in due_states if trial_state.reply and trial_state.status == "failed"
        )
        is_resume = self._store.experiments.find(experiment.id) is not None
        return ExperimentProposal(
            experiment, quote, is_resume, partial(self._start_experiment, plan, quote, retry_reply_ids, allow_unpriced)
        )

    def _start_experiment(
        self,
        plan: ExperimentPlan,
        quote: ExperimentQuote,
        retry_reply_ids: Collection[str],
        allow_unpriced: bool,
        pause_on_overrun: bool,
    ) -> Job[ExperimentResults]:
        if quote.problems:
            raise InputError(quote.problems[0])
        for lane in quote.lanes:
            self._prompts.resolve_model(lane.lane.model)
        experiment = plan.experiment
        with self._store.transaction():
            is_new = self._store.experiments.find(experiment.id) is None
            self._save_plan(plan if is_new else replace(plan, planned_tree=plan.original_tree), allow_unpriced)
            if is_new:
                self._store.experiments.put(experiment)
        run_job, title = partial(self._run_experiment, experiment, quote, retry_reply_ids), experiment.kind.capitalize()
        return self._jobs.start(f"experiment-{experiment.id}", title, run_job, pause_on_overrun=pause_on_overrun)

    def _save_plan(self, plan: ExperimentPlan, allow_unpriced: bool) -> None:
        stored_tree = self._store.find_tree(plan.experiment.notebook)
        if plan.planned_tree is plan.original_tree:
            notebook, cells = self._store.get_tree(plan.experiment.notebook).notebook, []
        elif stored_tree and stored_tree.notebook != plan.original_tree.notebook:
            raise InputError("The notebook has changed since the quote was made. Ask for the experiment again.")
        else:
            notebook, cells = plan.planned_tree.notebook, plan.new_cells
            self._store.blobs.put(notebook.id, plan.blobs)
        if allow_unpriced:
            notebook = allow_unpriced_models(notebook, plan.experiment.lanes)
        self._store.save_notebook(notebook.copy_with(updated=get_utc_now(), deleted=False), cells)

    def _run_experiment(
        self,
        experiment: Experiment,
        quote: ExperimentQuote,
        retry_reply_ids: Collection[str],
        job: Job[ExperimentResults],
    ) -> ExperimentResults:
        """Holds the experiment's lock. A second process waits for it, and then makes the calls that remain."""
        lock = self._store.experiments.create_lock(experiment.id)
        while not job.cancelled.is_set():
            with suppress(Timeout), lock.acquire(_POLL_SECONDS):
                due_states = TrialSet(experiment, self._store.get_tree(experiment.notebook)).list_due_states(
                    include_failed=bool(retry_reply_ids)
                )
                job.total, job.done = experiment.trial_count, experiment.trial_count - len(due_states)
                self._create_scheduler(experiment, quote.call_quotes, job).run(due_states, retry_reply_ids)
                results = ExperimentResults(experiment, self._store.get_tree(experiment.notebook))
                self._store.experiments.put(
                    experiment.copy_with(complete=results.progress.done == experiment.trial_count)
                )
                return results
            job.note = "Another process is running it. Waiting for that"
        return ExperimentResults(experiment, self._store.get_tree(experiment.notebook))

    def _find_unfinished_duplicate(self, experiment: Experiment) -> Experiment | None:
        """Rerunning an interrupted command must not pay again for its completed calls."""
        duplicates = (
            candidate
            for candidate in self._store.experiments.list_all()
            if candidate.fingerprint == experiment.fingerprint
        )
        return (
            duplicate
            if (duplicate := next(duplicates, None)) and self.build_list_item(duplicate).state != "finished"
            else None
        )

    def _build_lanes(self, models: Models, options: LaneOptions) -> list[Lane]:
        if unknown_options := sorted(options.keys() - LaneOptions.__annotations__.keys()):
            raise InputError(f"An experiment has no option {unknown_options[0]!r}. Leave it out.")
        return [
            lane.copy_with(fallbacks=()) for lane in self._resolve_lanes(build_lanes(models, cast(AskOptions, options)))
        ]

    def _resolve_lanes(self, lanes: Sequence[Lane]) -> list[Lane]:
        if not lanes:
            raise InputError("No model is chosen. Choose one.", hint="choose_model")
        if any(lane.rule for lane in lanes):
            raise InputError("An experiment keeps the models that it is given, so it takes no rule. Name each model.")
        validate_lineup(lanes)
        return [resolve_lane_models(lane, lambda query: self._resolver.resolve_model(query).ref) for lane in lanes]

    def _load_requests(self, tree: Tree) -> OriginalRequests:
        return OriginalRequests(tree, self._store.requests.get_revisions(tree.notebook.id))


def _validate_range(count: int, label: str, maximum: int) -> None:
    if not isinstance(count, int) or not 1 <= count <= maximum:
        raise InputError(f"{label} must be a whole number from 1 to {maximum:,}, got {count!r}.")


def _validate_concurrency(concurrency: int | None) -> int | None:
    if concurrency is not None:
        _validate_range(concurrency, "The concurrency", MAX_CONCURRENCY)
    return concurrency


def _validate_call_count(call_count: int) -> None:
    if call_count > MAX_CALLS:
        raise InputError(
            f"That is {call_count:,} calls, and an experiment makes at most {MAX_CALLS:,}. Run it in parts."
        )
