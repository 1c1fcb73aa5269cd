"""Cost quotes for the remaining calls of an experiment."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from branchbook.core.cost_estimate import Quote, format_total_quote, sum_quotes
from branchbook.core.experiment import Experiment
from branchbook.core.formatting import format_count, format_usd
from branchbook.core.model import Model
from branchbook.core.notebook import Lane
from branchbook.core.settings import Settings
from branchbook.core.tree import Tree, apply_cell_settings
from branchbook.experiments.trials import Trial, TrialSet, TrialState
from branchbook.providers.connections.service import ConnectionService
from branchbook.providers.history.builder import HistorySizeCache
from branchbook.providers.history.token_estimation import (
    estimate_message_tokens,
    estimate_part_tokens,
    estimate_text_tokens,
)
from branchbook.runs.budget import BudgetService, check_budget
from branchbook.runs.concurrency_limiter import get_experiment_limits


@dataclass(frozen=True)
class LaneQuote:
    lane: Lane
    call_count: int
    # An estimate, which excludes answers that are not generated yet.
    input_tokens: int
    quote: Quote
    concurrency: int
    # Why the experiment cannot start.
    problem: str | None = None


@dataclass(frozen=True)
class ExperimentQuote:
    lanes: Sequence[LaneQuote]
    notes: Sequence[str] = ()
    # The quote of each call that is due, by `Trial.key`.
    call_quotes: Mapping[tuple[str, int], Quote] = field(default_factory=dict, repr=False)

    @property
    def calls(self) -> int:
        return sum(lane.call_count for lane in self.lanes)

    @property
    def quotes(self) -> list[Quote]:
        return [lane.quote for lane in self.lanes]

    @property
    def problems(self) -> list[str]:
        return list(dict.fromkeys(lane.problem for lane in self.lanes if lane.problem))

    def __str__(self) -> str:
        return f"{format_count(self.calls, 'call')}, {format_total_quote(self.quotes)}"


class _CallShape(NamedTuple):
    """The inputs that determine one call's quote."""

    input_tokens: int
    # The number of answers in its history that are not generated yet.
    pending_answer_count: int
    max_tokens: int | None
    cache: str | None


def quote_experiment(
    connections: ConnectionService,
    budget: BudgetService,
    experiment: Experiment,
    tree: Tree,
    due_states: Sequence[TrialState],
    notes: Sequence[str],
) -> ExperimentQuote:
    trial_set, remaining_budget = TrialSet(experiment, tree), budget.get_remaining_budget(tree.notebook.id)
    lanes, notes, call_quotes = [], list(notes), dict[tuple[str, int], Quote]()
    for lane in experiment.lanes:
        if not (lane_states := [trial_state for trial_state in due_states if trial_state.trial.lane.id == lane.id]):
            continue
        model = connections.get_recorded_model(lane.model)
        if not model.known:
            notes.append(f"{model.ref} is in no list of models, and is asked as it is spelled.")
        trials_by_cell = {trial_state.trial.cell: trial_state.trial for trial_state in trial_set.list_lane_states(lane)}
        settings_by_prompt = {
            tree.cells[cell].text: _get_settings(trial_set, tree, trial) for cell, trial in trials_by_cell.items()
        }
        output_token_stats = budget.query_output_stats(model, tree.notebook.system, settings_by_prompt)
        shapes = list(_list_call_shapes(trial_set, tree, lane_states, model))
        quotes = {
            shape: budget.estimate_cost(
                model, shape.input_tokens, shape.max_tokens, output_token_stats, shape.pending_answer_count, shape.cache
            )
            for shape in set(shapes)
        }
        quote = _sum_quotes([(quotes[shape], count) for shape, count in Counter(shapes).items()])
        # A known price above a limit does not prevent a start: the experiment pauses at the limit.
        failure = check_budget(tree.notebook, model, quote, remaining_budget) if quote.high is None else None
        problem: str | None = failure.hinted_message if failure else None
        if not connections.has_key(model.connection):
            problem = connections.get_errors()[model.connection.name]
        concurrency = min(get_experiment_limits(connections, experiment, model).values())
        is_sequential = all(trial_set.get_previous_trial(trial_state.trial) for trial_state in lane_states[1:])
        call_quotes |= {
            trial_state.trial.key: quotes[shape] for trial_state, shape in zip(lane_states, shapes, strict=True)
        }
        concurrency = 1 if is_sequential else min(concurrency, len(lane_states))
        lanes.append(
            LaneQuote(lane, len(lane_states), sum(shape.input_tokens for shape in shapes), quote, concurrency, problem)
        )
    if tree.notebook.toolbox.tools and tree.notebook.toolbox.mode == "auto":
        notes.append("This notebook runs tools without asking. Each tool step is another call, and is not quoted.")
    if remaining_budget and sum_quotes(lane.quote for lane in lanes)[1] > (
        remaining_usd := max(remaining_budget.usd, Decimal(0))
    ):
        notes.append(
            f"{format_usd(remaining_usd)} is left of the {remaining_budget.name} limit. "
            "If that is reached, paid models pause there."
        )
    return ExperimentQuote(lanes, list(dict.fromkeys(notes)), call_quotes)


def _get_settings(trial_set: TrialSet, tree: Tree, trial: Trial) -> Settings:
    return apply_cell_settings(
        tree.cells[trial.cell], trial.lane.copy_with(settings=trial_set.get_settings(trial))
    ).settings


def _list_call_shapes(
    trial_set: TrialSet, tree: Tree, due_states: Sequence[TrialState], model: Model
) -> Iterator[_CallShape]:
    notebook, history_sizes = tree.notebook, HistorySizeCache(tree, estimate_message_tokens)
    tool_tokens = sum(estimate_text_tokens(tool.model_dump_json()) for tool in notebook.toolbox.definitions)
    tokens = pending_answer_count = 0
    for trial_state in due_states:
        if reply := trial_set.build_next_reply(trial_state):
            system = notebook.system if reply.settings.system is None else reply.settings.system
            tokens = tool_tokens + estimate_text_tokens(system) + history_sizes.get_history_size(reply)
            pending_answer_count = 0
        else:
            tokens, pending_answer_count = (
                tokens + estimate_part_tokens(tree.cells[trial_state.trial.cell].parts),
                pending_answer_count + 1,
            )
        # Rounded to two significant digits, so that thousands of rows need only a few price calculations.
        input_tokens = min(round(tokens, 2 - len(str(tokens))), model.context_window)
        settings = reply.settings if reply else trial_set.get_settings(trial_state.trial)
        yield _CallShape(input_tokens, pending_answer_count, settings.max_tokens, settings.cache)


def _sum_quotes(quote_counts: Sequence[tuple[Quote, int]]) -> Quote:
    if unpriced_quote := next((quote for quote, _ in quote_counts if quote.high is None), None):
        return unpriced_quote
    low, median, high = (
        sum((getattr(quote, field_name) * count for quote, count in quote_counts), Decimal(0))
        for field_name in ("low", "usual", "high")
    )
    return Quote(low, median, high, quote_counts[0][0].basis)
