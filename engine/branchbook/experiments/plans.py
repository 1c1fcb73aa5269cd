"""Planning the cells and lanes of each kind of experiment. This module performs no I/O."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from hashlib import blake2b

from branchbook.core.errors import InputError
from branchbook.core.experiment import ConversationPrefix, Experiment, ReplayHistory
from branchbook.core.feedback import Check
from branchbook.core.formatting import format_count, truncate_line
from branchbook.core.hints import HintedText
from branchbook.core.ids import generate_id, get_utc_now
from branchbook.core.messages import Blobs, Text
from branchbook.core.notebook import Cell, Lane, Notebook
from branchbook.core.reply import Reply
from branchbook.core.settings import Settings
from branchbook.core.tree import Tree
from branchbook.core.validation import validate_text
from branchbook.experiments.datasets.prompts import PromptSet
from branchbook.experiments.inheritance import OriginalRequests, merge_settings
from branchbook.runs.prompt import Prompt
from branchbook.runs.prompt_plan import plan_prompt

_TITLE_LENGTH = 60


@dataclass(frozen=True)
class ExperimentPlan:
    experiment: Experiment
    # The notebook without and with the experiment's new cells.
    original_tree: Tree
    planned_tree: Tree
    blobs: Blobs = field(default_factory=dict)
    notes: Sequence[str] = ()

    @property
    def new_cells(self) -> list[Cell]:
        return [self.planned_tree.cells[cell] for cell in self.experiment.cells if cell not in self.original_tree.cells]


def plan_prompt_repeat(tree: Tree, prompt: Prompt, lanes: Sequence[Lane], times: int) -> ExperimentPlan:
    plan = plan_prompt(tree, prompt, lanes)
    plan.require_active_lane()
    experiment = _build_repeat_experiment(
        plan.cell, [lane_state.lane for lane_state in plan.active_lanes], plan.replies, times
    )
    blobs = {digest: data for attachment in prompt.attachments for digest, data in attachment.blobs.items()}
    skipped_models = [lane_state.lane.model for lane_state in plan.lane_states if lane_state.kind == "out"]
    notes = [f"{model} sits out, because its last reply did not finish." for model in skipped_models]
    return ExperimentPlan(experiment, tree, tree.copy_with(plan.notebook, [plan.cell]), blobs, notes)


def plan_cell_repeat(requests: OriginalRequests, reply: Reply, lanes: Sequence[Lane], times: int) -> ExperimentPlan:
    """Plan `times` trials for each of `lanes` in the cell of `reply`.

    A lane that has answered in the cell repeats its own request. A new lane inherits the request of `reply`.
    """
    tree = requests.tree
    if not tree.cells[reply.cell].parts:
        raise InputError("That reply opened its conversation, so there is no prompt to repeat. Choose a later one.")
    visible_replies = {column.lane.id: tree.get_visible_reply(column) for column in tree.get_columns(reply.cell)}
    original_replies = [
        tree.get_steps(reply if lane.id == reply.lane else visible_replies.get(lane.id) or reply)[0] for lane in lanes
    ]
    new_lanes = [lane for lane in lanes if lane.id not in visible_replies]
    notes = requests.describe_differences([reply], new_lanes, inherit_settings=bool(new_lanes))
    lanes = [
        lane.copy_with(settings=merge_settings(requests.get_settings(original), lane.settings))
        for lane, original in zip(lanes, original_replies, strict=True)
    ]
    return ExperimentPlan(
        _build_repeat_experiment(tree.cells[reply.cell], lanes, original_replies, times).copy_with(
            request_notes=tuple(notes)
        ),
        tree,
        tree,
    )


def get_sibling_lanes(tree: Tree, reply: Reply) -> list[Lane]:
    """Return the lanes that answered in the cell of `reply`, each with the model and settings of its answer."""
    answers = (
        reply if column.lane.id == reply.lane else tree.get_visible_reply(column)
        for column in tree.get_columns(reply.cell)
    )
    return [
        tree.get_lane(answer).copy_with(model=answer.model, settings=answer.settings, rule=None, fallbacks=())
        for answer in answers
        if answer
    ]


def plan_replay(
    requests: OriginalRequests,
    lanes: Sequence[Lane],
    history: ReplayHistory,
    last_reply: Reply | None,
    replay_lane_ids: Collection[str],
    *,
    inherit_settings: bool,
) -> ExperimentPlan:
    """Plan a replay on `lanes` of the branch that ends in `last_reply`, or of the active branch if that is None.

    `replay_lane_ids` has the lanes of earlier replays, which are never selected as the original.
    """
    tree = requests.tree
    prompts = [
        cell
        for cell in (tree.get_branch(last_reply.cell) if last_reply else tree.active_branch)
        if cell.kind == "prompt"
    ]
    originals = _find_original_replies(tree, prompts, last_reply, replay_lane_ids)
    if not (cells := [cell.id for cell in prompts if not cell.hand_off or cell.id in originals]):
        raise InputError("That notebook has no prompt to replay. Ask something in it first, or choose another.")
    replies = [tree.replies[reply_id] for reply_id in originals.values()]
    inherited = _collect_inherited_settings(requests, cells, originals) if inherit_settings else {}
    request_notes = requests.describe_differences(replies, lanes, inherit_settings=inherit_settings)
    request_notes += _describe_other_lanes(tree, replies, replay_lane_ids)
    experiment = Experiment(
        notebook=tree.notebook.id,
        kind="replay",
        title=tree.notebook.title,
        lanes=tuple(lane.copy_with(id=generate_id()) for lane in lanes),
        cells=tuple(cells),
        history=history,
        originals=originals,
        inherited_settings=inherited,
        request_notes=tuple(request_notes),
        fingerprint=_compute_fingerprint(lanes, cells, history, originals, *inherited.items()),
    )
    notes = []
    if unanswered_count := len(cells) - len(originals):
        notes.append(
            f"{format_count(unanswered_count, 'prompt')} had no finished reply, and will be asked like the others."
        )
    if any(step.tool_calls for reply in originals.values() for step in tree.get_steps(tree.replies[reply])):
        visibility_text = (
            "are in the history of later turns" if history == "original" else "are not shown to the new models"
        )
        notes.append(f"The original used tools. Its tool steps {visibility_text}.")
    return ExperimentPlan(experiment, tree, tree, notes=notes)


def plan_batch(prompts: PromptSet, lanes: Sequence[Lane], system: str) -> ExperimentPlan:
    lanes = tuple(lane.copy_with(id=generate_id()) for lane in lanes)
    notebook = Notebook(
        title=truncate_line(prompts.name, _TITLE_LENGTH),
        system=validate_text(system, "The system prompt"),
        lineup=lanes,
        checks=(Check(kind="expected"),) if any(row.expected for row in prompts.rows) else (),
    )
    lineups = {
        row_system: tuple(lane.copy_with(settings=lane.settings.copy_with(system=row_system)) for lane in lanes)
        if row_system
        else lanes
        for row_system in {row.system for row in prompts.rows}
    }
    cells: list[Cell] = []
    start_time = get_utc_now()
    for index, row in enumerate(prompts.rows):
        cell = Cell(
            notebook=notebook.id,
            parent=cells[-1].id if cells else None,
            parts=(Text(text=row.prompt),),
            lanes=lineups[row.system],
            fresh=True,
            expected=row.expected or None,
            alternatives=row.alternatives,
            checks=row.checks,
            # Cells are loaded in timestamp order, and the clock's resolution could give several the same one.
            created=start_time + timedelta(microseconds=index),
        )
        cells.append(cell)
    experiment = Experiment(
        notebook=notebook.id,
        kind="batch",
        title=notebook.title,
        lanes=lanes,
        cells=tuple(cell.id for cell in cells),
        tags={cell.id: row.tags for cell, row in zip(cells, prompts.rows, strict=True) if row.tags},
        fingerprint=_compute_fingerprint(lanes, prompts.rows, system),
    )
    empty_tree = Tree(notebook)
    return ExperimentPlan(
        experiment, empty_tree, empty_tree.copy_with(notebook.copy_with(tip=cells[-1].id), cells), notes=prompts.notes
    )


def _build_repeat_experiment(
    cell: Cell, lanes: Sequence[Lane], original_replies: Sequence[Reply], times: int
) -> Experiment:
    name = cell.text or next((file.name for file in cell.attachments), "Untitled")
    return Experiment(
        notebook=cell.notebook,
        kind="repeat",
        title=truncate_line(name, _TITLE_LENGTH),
        lanes=tuple(lane.copy_with(fallbacks=()) for lane in lanes),
        cells=(cell.id,),
        times=times,
        openings={
            lane.id: ConversationPrefix(follows=reply.follows, tool_results=reply.tool_results, approved=reply.approved)
            for lane, reply in zip(lanes, original_replies, strict=True)
        },
    )


def _find_original_replies(
    tree: Tree, prompts: Sequence[Cell], last_reply: Reply | None, replay_lane_ids: Collection[str]
) -> dict[str, str]:
    """Map cell ids to the replies of one thread, from its end. In a gap, use the cell's first complete reply."""
    thread = {
        chain_reply.cell: chain_reply for chain_reply in tree.get_reply_chain(last_reply.id if last_reply else None)
    }
    lane = last_reply.lane if last_reply else None
    for cell in reversed(prompts):
        if cell.id not in thread and not cell.hand_off:
            visible_replies = tree.get_visible_replies(cell.id)
            complete_replies = [
                reply for reply in visible_replies if reply.status == "complete" and reply.lane not in replay_lane_ids
            ]
            if selected_reply := next(
                (reply for reply in complete_replies if reply.lane == lane), next(iter(complete_replies), None)
            ):
                lane = lane or selected_reply.lane
                for chain_reply in reversed(tree.get_reply_chain(selected_reply.id)):
                    thread.setdefault(chain_reply.cell, chain_reply)
    final_replies = (final_reply for cell in prompts if (final_reply := thread.get(cell.id)))
    return {
        final_reply.cell: final_reply.id
        for final_reply in final_replies
        if final_reply.status == "complete" and not final_reply.is_cut_by_budget
    }


def _collect_inherited_settings(
    requests: OriginalRequests, cells: Sequence[str], originals: Mapping[str, str]
) -> dict[str, Settings]:
    """A cell with no original inherits from the turn before it, or else from its own first lane."""
    tree, inherited, previous_settings = requests.tree, {}, None
    for cell in map(tree.get_cell, cells):
        if cell.id in originals:
            previous_settings = requests.get_settings(tree.replies[originals[cell.id]])
        settings = previous_settings or next((lane.settings for lane in cell.lanes), Settings())
        if settings.model_dump(exclude_defaults=True):
            inherited[cell.id] = settings
    return inherited


def _describe_other_lanes(tree: Tree, originals: Sequence[Reply], replay_lane_ids: Collection[str]) -> list[str]:
    """A note on the lanes that are ranked with a replay, and whose settings differ from the original's."""
    models = dict.fromkeys(
        other.model
        for original in originals
        for other in tree.get_candidates(original.cell)
        if other.lane not in replay_lane_ids and other.settings != original.settings
    )
    if not models:
        return []
    return [
        HintedText(
            f"The original is the lane of {originals[-1].model}. Other lanes had different settings: "
            f"{', '.join(models)}. To replay one of those, make it the original.",
            "replay_original",
        )
    ]


def _compute_fingerprint(lanes: Sequence[Lane], *inputs: object) -> str:
    models = [(lane.model, lane.settings.model_dump_json()) for lane in lanes]
    return blake2b(repr((models, inputs)).encode(), digest_size=16).hexdigest()
