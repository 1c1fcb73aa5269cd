"""Changing a notebook's model. Each change, or offer of one, is an entry in the notebook."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import dropwhile

from branchbook.core.cost_estimate import Quote
from branchbook.core.errors import InputError
from branchbook.core.formatting import format_count
from branchbook.core.ids import generate_id, get_utc_now
from branchbook.core.lane_state import get_lane_states
from branchbook.core.messages import UserPart
from branchbook.core.model import Model
from branchbook.core.notebook import Cell, Lane, Notebook, Switch
from branchbook.core.reply import SWITCH_TOOL, Reply
from branchbook.core.settings import Settings, Tool
from branchbook.core.tree import Tree
from branchbook.providers.history.builder import HistorySizeCache, get_reply_chain
from branchbook.providers.history.token_estimation import estimate_text_tokens, estimate_tokens_without_reasoning
from branchbook.providers.resolver.messages import format_choice_prompt, format_switch_message
from branchbook.providers.resolver.resolver import Resolution
from branchbook.runs.cursor_tracker import CursorTracker, edit_tree
from branchbook.runs.dependencies import RunDependencies
from branchbook.runs.request_builder import RequestAdditions


@dataclass(frozen=True)
class SwitchEvent:
    switch: Switch
    # The new lineup, if it changes.
    lineup: tuple[Lane, ...] | None = None
    # The prompt to send once the user has selected a model.
    pending_parts: tuple[UserPart, ...] = ()


@dataclass(frozen=True)
class NextStep:
    # The reply that has ended, with any final notice added.
    ended_reply: Reply
    # The lane's next call in the same turn: a fallback, a tool step, or the model that was switched to.
    successor: Reply | None = None
    entry: SwitchEvent | None = None


class ModelSwitcher:
    def __init__(self, services: RunDependencies) -> None:
        self._services = services

    def resolve(self, tree: Tree, query: str, lane: Lane | None = None) -> Resolution:
        current = lane.model if lane else None
        resolve = partial(
            self._services.resolver.resolve,
            query,
            current=current,
            previous=_find_previous_model(
                tree, [current] if current else [lineup_lane.model for lineup_lane in tree.notebook.lineup]
            ),
            needs_tools=bool(tree.notebook.toolbox.tools),
        )
        resolution = resolve()
        find_over_budget = partial(
            self._services.budget.find_over_budget_models, tree.notebook.id, self._build_estimator(tree, lane)
        )
        # Estimating every model's cost is slow, and is needed only if a limit excludes a match.
        return (
            resolve(over_budget_refs=find_over_budget())
            if resolution.models and find_over_budget(resolution.models)
            else resolution
        )

    def build_offer(self, tree: Tree, resolution: Resolution, *, adds_lane: bool = False) -> Switch:
        """An offer of the models of `resolution`, each with its price, since a click is consent to pay it."""
        estimate_cost = self._build_estimator(tree, None, is_added=adds_lane)
        line = format_choice_prompt(
            resolution.why, resolution.models, estimate_cost, "Ask" if adds_lane else "Switch to"
        )
        return Switch(line=line, choices=tuple(model.ref for model in resolution.models), adds_lane=adds_lane)

    def build_switch(self, tree: Tree, model: Model, lane: Lane | None = None) -> SwitchEvent:
        """The event that sets `model` in `lane`. If `lane` is None, `model` becomes the whole lineup."""
        notebook, lineup = tree.notebook, tree.notebook.lineup
        lane_states = get_lane_states(tree, lineup, notebook.tip, notebook.joined)
        blocked_ids = {lane_state.lane.id for lane_state in lane_states if lane_state.kind == "out"}
        replaced_lane = lane or min(
            lineup,
            key=lambda lineup_lane: (lineup_lane.model != model.ref, lineup_lane.id in blocked_ids),
            default=None,
        )
        new_lane = replaced_lane.copy_with(model=model.ref, rule=None) if replaced_lane else Lane(model=model.ref)
        if lane is None and new_lane.id in blocked_ids:
            # A blocked lane could never be sent as the only one. With a new id, it borrows a complete thread.
            new_lane = new_lane.copy_with(id=generate_id())
        new_lineup = (
            tuple(new_lane if lineup_lane.id == new_lane.id else lineup_lane for lineup_lane in lineup)
            if lane
            else (new_lane,)
        )
        return SwitchEvent(
            Switch(line=self._format_switch_message(tree, model, replaced_lane), before=lineup), new_lineup
        )

    def build_lane_addition(self, tree: Tree, lineup: tuple[Lane, ...]) -> SwitchEvent | None:
        """The entry for the lanes that `lineup` adds to the notebook's. None if it adds none."""
        old_lineup = tree.notebook.lineup
        if not (added_models := [lane.model for lane in lineup if lane not in old_lineup]):
            return None
        line = (
            f"Added {', '.join(added_models)} to the lineup. "
            f"The next prompt goes to {format_count(len(lineup), 'lane')}"
        )
        return SwitchEvent(Switch(line=line, before=old_lineup), lineup)

    def build_revert(self, tree: Tree, lineup: Sequence[Lane]) -> SwitchEvent:
        changed_lanes = [lane for lane in lineup if lane not in tree.notebook.lineup]
        lines = [
            self._format_switch_message(tree, self._services.connections.get_recorded_model(lane.model), lane)
            for lane in changed_lanes
        ]
        is_one_model = len(changed_lanes) == 1 and not changed_lanes[0].rule
        line = lines[0] if is_one_model else "Switched back to " + ", ".join(lane.label for lane in lineup)
        return SwitchEvent(Switch(line=line, before=tree.notebook.lineup), tuple(lineup))

    def save_entry(
        self, notebook: str | Notebook, entry: SwitchEvent, cursor: CursorTracker | None, key: str | None = None
    ) -> None:
        """Add `entry` at the tip of `cursor`. The same `key` adds it once."""
        store = self._services.store
        with edit_tree(store, notebook, cursor) as tree:
            if key in tree.cells:
                return
            notebook = tree.notebook
            cell = Cell(
                id=key or generate_id(),
                notebook=notebook.id,
                parent=notebook.tip,
                kind="switch",
                parts=entry.pending_parts,
                switch=entry.switch,
            )
            lineup = notebook.lineup if entry.lineup is None else entry.lineup
            store.save_notebook(notebook.copy_with(tip=cell.id, lineup=lineup, updated=get_utc_now()), [cell])

    def _format_switch_message(self, tree: Tree, model: Model, lane: Lane | None) -> str:
        """Raises InputError if `model` is unusable or over a spending limit."""
        services, estimate_cost = self._services, self._build_estimator(tree, lane)
        services.connections.validate_model(model)
        if services.budget.find_over_budget_models(tree.notebook.id, estimate_cost, [model]):
            raise InputError(
                f"A reply from {model.ref} would pass a spending limit. Raise it first.", hint="spending_limit"
            )
        return format_switch_message(model, estimate_cost(model), needs_tools=bool(tree.notebook.toolbox.tools))

    def _build_estimator(self, tree: Tree, lane: Lane | None, *, is_added: bool = False) -> Callable[[Model], Quote]:
        """A function that estimates the cost of the next reply in `lane` (default: the first) for a given model."""
        notebook, output_stats = tree.notebook, self._services.store.ledger.query_output_token_stats()
        lanes = [lane] if lane else notebook.lineup[:1]
        settings = lanes[0].settings if lanes and not is_added else Settings()
        lane_states = get_lane_states(tree, lanes, notebook.tip, notebook.joined)
        history_tokens = HistorySizeCache(tree, estimate_tokens_without_reasoning).get_thread_size(
            lane_states[0].follows if lane_states else None
        )

        def estimate_cost(model: Model) -> Quote:
            tokens = min(
                estimate_text_tokens(notebook.system) + history_tokens,
                notebook.context.get_token_budget(model, settings),
            )
            return self._services.budget.estimate_cost(
                model, tokens, settings.max_tokens, output_stats, cache=settings.cache
            )

        return estimate_cost


def find_previous_lineup(tree: Tree) -> tuple[Lane, ...]:
    """The lineup before the latest switch on the active branch of `tree` that had other models.

    Empty if there is none.
    """
    models = [lane.label for lane in tree.notebook.lineup]
    lineups = (cell.switch.before for cell in reversed(tree.active_branch) if cell.switch and cell.switch.before)
    return next((lineup for lineup in lineups if [lane.label for lane in lineup] != models), ())


def _find_previous_model(tree: Tree, current_models: Sequence[str]) -> str | None:
    for cell in reversed(tree.active_branch):
        lanes = cell.switch.before if cell.switch else ()
        models = [lane.model for lane in lanes] + [reply.model for reply in reversed(tree.get_answers(cell.id))]
        if previous := next((model for model in models if model not in current_models), None):
            return previous
    return None


_UNTRUSTED_SWITCH_MESSAGE = "The model asks to switch, but an attachment, import or tool result could have told it to."
_SWITCH_TOOL_DEFINITION = Tool(
    name=SWITCH_TOOL,
    description="Switch this conversation to another model. Call it only when the person asks for that.",
    parameters={
        "type": "object",
        "properties": {
            "to": {
                "type": "string",
                "description": 'The person\'s own words for it, such as "Opus", "a local model", "cheaper" or '
                '"go back". Never an id, and never a choice of your own.',
            },
            "carry_on": {
                "type": "boolean",
                "description": "True if their message also asks for something that the new model should do now.",
            },
        },
        "required": ["to", "carry_on"],
    },
)


def build_switch_tool(
    services: RunDependencies, tree: Tree, cell_id: str, lane: Lane, model: Model
) -> RequestAdditions | None:
    """The switch tool and its system text. None unless `lane` is the only lane and `model` may call the tool."""
    notebook, cell = tree.notebook, tree.get_cell(cell_id)
    is_only_lane = (
        [lineup_lane.id for lineup_lane in notebook.lineup]
        == [column.lane.id for column in tree.get_columns(cell_id)]
        == [lane.id]
    )
    is_constrained = cell.hand_off or lane.rule or lane.settings.json_schema or lane.settings.tool_choice
    if not (is_only_lane and model.tools and services.connections.config.switch_tool):
        return None
    if is_constrained or notebook.toolbox.find_tool(SWITCH_TOOL):
        return None
    return RequestAdditions(services.resolver.build_model_list_prompt(model.ref), (_SWITCH_TOOL_DEFINITION,))


def plan_switch_step(services: RunDependencies, tree: Tree, reply: Reply) -> NextStep | None:
    if (call := next((call for call in reply.tool_calls if call.name == SWITCH_TOOL), None)) is None:
        return None

    def build_step(entry: SwitchEvent, next_model: str | None = None) -> NextStep:
        successor = build_continuation_reply(reply, next_model) if next_model and should_continue else None
        return NextStep(reply.copy_with(switched=entry.switch.line), successor, entry)

    switcher, should_continue = ModelSwitcher(services), str(call.arguments.get("carry_on")).lower() == "true"
    lane = tree.get_lane(reply)
    resolution = switcher.resolve(tree, str(call.arguments.get("to") or ""), lane.copy_with(model=reply.model))
    if resolution.outcome in ("none", "already"):
        return build_step(
            SwitchEvent(Switch(line=resolution.line)), reply.model if resolution.outcome == "already" else None
        )
    if _has_untrusted_content(tree, reply):
        resolution = replace(resolution, outcome="choose", why=_UNTRUSTED_SWITCH_MESSAGE)
    if resolution.outcome == "choose":
        return build_step(
            SwitchEvent(switcher.build_offer(tree, resolution).copy_with(answers=reply.id if should_continue else None))
        )
    try:
        return build_step(switcher.build_switch(tree, resolution.models[0], lane), resolution.models[0].ref)
    except InputError as error:
        return build_step(SwitchEvent(Switch(line=str(error))))


def plan_switch_rollback(tree: Tree, reply: Reply) -> NextStep:
    """The step after the failed `reply`: it reverts the preceding switch, unless the notebook has changed since."""
    cell = tree.get_cell(reply.cell)
    if reply.briefing:
        entry, switched_to = (
            tree.open_switch_entry,
            {other.model for other in tree.get_answers(cell.id) if other.briefing},
        )
    else:
        is_latest = cell is next(other for other in reversed(tree.active_branch) if other.kind != "note")
        entry = tree.cells.get(cell.parent or "") if is_latest else None
        switched_to = {lane.model for lane in cell.lanes}
    switch = entry.switch if entry else None
    if switch is None or not switch.before or any(lane.model not in switched_to for lane in tree.notebook.lineup):
        return NextStep(reply)
    line = f"{reply.model} failed, so this notebook stays on {', '.join(lane.label for lane in switch.before)}"
    return NextStep(reply, entry=SwitchEvent(Switch(line=line), switch.before))


def build_continuation_reply(reply: Reply, model: str) -> Reply:
    """A pending reply that repeats the request of `reply` for `model`, which was switched to."""
    briefing = (
        f"The person's last message asks to switch models. That is done: you are {model}. "
        "Do what the rest of the message asks, without remarking on the switch."
    )
    return reply.build_next_attempt(model).copy_with(briefing=briefing)


def was_switched_since(tree: Tree, reply: Reply) -> bool:
    """Whether the switch tool has changed the model of the lane of `reply` since its prompt was written."""
    lines = {other.switched for other in tree.replies.values() if other.lane == reply.lane}
    later_cells = dropwhile(lambda cell: cell.id != reply.cell, tree.cells.values())
    return any(cell.switch and cell.switch.before and cell.switch.line in lines for cell in later_cells)


def _has_untrusted_content(tree: Tree, reply: Reply) -> bool:
    """Whether the switch request could have come from a file, an import or a tool result, and not from the user."""
    chain = get_reply_chain(tree, reply)
    cells = [*tree.get_branch(reply.cell), *(tree.cells[chain_reply.cell] for chain_reply in chain)]
    return any(chain_reply.tool_results or chain_reply.imported for chain_reply in chain) or any(
        cell.attachments or cell.imported for cell in cells
    )
