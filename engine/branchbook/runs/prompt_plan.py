"""What a prompt or a hand-off would add to its notebook. Nothing here stores or sends anything."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from branchbook.core.errors import InputError
from branchbook.core.formatting import truncate_line
from branchbook.core.ids import generate_id, get_utc_now
from branchbook.core.lane_state import LaneState, get_lane_state, get_lane_states, move_tip, resume_lanes
from branchbook.core.notebook import MAX_LANES, Cell, HandOff, HandOffKind, Lane, Notebook
from branchbook.core.reply import Reply
from branchbook.core.tree import Tree, apply_cell_settings
from branchbook.core.validation import validate_lineup, validate_text
from branchbook.providers.history.prompt_templates import HANDOFF_PROMPTS, build_merge_prompt
from branchbook.runs.prompt import Prompt

MAX_DERIVED_TITLE_LENGTH = 60


@dataclass(frozen=True)
class PromptPlan:
    notebook: Notebook
    cell: Cell
    lane_states: Sequence[LaneState]
    # One for each active lane.
    replies: Sequence[Reply] = ()

    @property
    def active_lanes(self) -> list[LaneState]:
        return [lane_state for lane_state in self.lane_states if lane_state.kind != "out"]

    def require_active_lane(self) -> None:
        if not self.replies:
            unfinished = ", ".join(lane_state.reply.model for lane_state in self.lane_states if lane_state.reply)
            raise InputError(
                f"Every lane sits out, because its last reply did not finish ({unfinished}). "
                "Retry that reply, or continue from one that finished."
            )


def validate_lanes(lanes: Sequence[Lane]) -> None:
    if not lanes:
        raise InputError("No model is chosen. Choose one.", hint="choose_model")
    validate_lineup(lanes)


def plan_prompt(tree: Tree, prompt: Prompt, lanes: Sequence[Lane]) -> PromptPlan:
    calling_reply = get_complete_answer(tree, prompt.from_reply) if prompt.from_reply else None
    results, approved = prompt.build_tool_results(calling_reply), tuple(prompt.approved)
    if prompt.edited_cell_id and (earlier_answers := tree.get_answers(prompt.edited_cell_id)):
        edited = tree.get_cell(prompt.edited_cell_id)
        results, approved = earlier_answers[0].tool_results if edited.joined and not edited.hand_off else (), ()
    plan = (
        _plan_tool_step(tree, prompt, lanes, calling_reply)
        if calling_reply and prompt.is_tool_step
        else _plan_new_cell(tree, prompt, lanes)
    )
    notebook = plan.notebook.copy_with(
        system=tree.notebook.system if prompt.system is None else validate_text(prompt.system, "The system prompt"),
        toolbox=prompt.toolbox or tree.notebook.toolbox,
        context=prompt.context or tree.notebook.context,
        updated=get_utc_now(),
        deleted=False,
    )
    if prompt.allows_unpriced:
        notebook = allow_unpriced_models(notebook, lanes)
    replies = [
        build_reply(plan.cell, lane_state.lane, lane_state.follows).copy_with(tool_results=results, approved=approved)
        for lane_state in plan.active_lanes
    ]
    if prompt.is_tool_step and prompt.key:
        replies[0] = replies[0].copy_with(id=prompt.key)
    return replace(plan, notebook=notebook, replies=replies)


def allow_unpriced_models(notebook: Notebook, lanes: Sequence[Lane]) -> Notebook:
    """`notebook` with every model that `lanes` may call allowed without a price, since any could block a reply."""
    auxiliary_models = filter(None, (notebook.context.summariser, notebook.context.describer))
    return notebook.with_unpriced_allowed([*(model for lane in lanes for model in lane.models), *auxiliary_models])


def get_complete_answer(tree: Tree, reply_id: str) -> Reply:
    reply = tree.get_reply(reply_id)
    if reply.status != "complete" or reply.purpose != "answer":
        state = reply.status if reply.purpose == "answer" else f"a {reply.purpose}"
        raise InputError(f"Reply {reply_id} is {state}, and only a complete answer can be continued. Choose another.")
    return reply


def build_reply(cell: Cell, lane: Lane, follows: str | None) -> Reply:
    settings = apply_cell_settings(cell, lane).settings
    return Reply(
        notebook=cell.notebook, cell=cell.id, lane=lane.id, follows=follows, model=lane.model, settings=settings
    )


def resolve_lane_models(lane: Lane, resolve_ref: Callable[[str], str]) -> Lane:
    rule = lane.rule and lane.rule.copy_with(among=tuple(map(resolve_ref, lane.rule.among)))
    return lane.copy_with(model=resolve_ref(lane.model), rule=rule, fallbacks=tuple(map(resolve_ref, lane.fallbacks)))


def find_parent_after(tree: Tree, cell_id: str) -> str | None:
    """The parent for a prompt about `cell_id`: the tip if no lineup prompt follows that cell, or else the cell."""
    for cell in reversed(tree.active_branch):
        if cell.id == cell_id:
            return tree.notebook.tip
        if cell.kind == "prompt" and not cell.hand_off:
            break
    return cell_id


def get_mergeable_replies(tree: Tree, cell_id: str) -> list[Reply]:
    """The complete replies of `cell_id` with text. One with pending tool calls is not a final answer."""
    candidates = tree.get_candidates(cell_id)
    return [reply for reply in candidates if reply.text.strip() and not reply.pending_calls]


def build_default_request(tree: Tree, reply_id: str, kind: HandOffKind) -> str:
    if kind != "merge":
        return HANDOFF_PROMPTS[kind]
    cell = tree.get_cell(tree.get_reply(reply_id).cell)
    if len(replies := get_mergeable_replies(tree, cell.id)) < 2:
        raise InputError("Merging needs two complete replies to the same prompt. Ask another model first.")
    return build_merge_prompt(cell.text, [reply.text for reply in replies])


def build_handoff_prompt(
    tree: Tree, reply_id: str, kind: HandOffKind, lane: Lane, request: str | None = None
) -> Prompt:
    """The prompt that hands `reply_id` off to `lane`, with `request` or else the default text for `kind`.

    A merge repeats the question, its files and every answer, so its model gets only the history before them.
    """
    reply = get_complete_answer(tree, reply_id)
    text = build_default_request(tree, reply_id, kind) if request is None else request
    prompt = Prompt(text, tree.notebook, lanes=[lane], from_reply=reply.id)
    if kind == "merge":
        hand_off = HandOff(kind=kind, follows=tree.get_steps(reply)[0].follows)
        return replace(prompt, stored_attachments=tree.get_cell(reply.cell).attachments, hand_off=hand_off)
    return replace(prompt, hand_off=HandOff(kind=kind, source=reply.id, follows=reply.id))


def _plan_new_cell(tree: Tree, prompt: Prompt, lanes: Sequence[Lane]) -> PromptPlan:
    notebook, hand_off = tree.notebook, prompt.hand_off
    parent, joined, edited = notebook.tip, notebook.joined, None
    if prompt.edited_cell_id:
        edited = tree.get_cell(prompt.edited_cell_id)
        parent, joined, hand_off = edited.parent, edited.joined, edited.hand_off
    elif prompt.from_reply:
        parent = find_parent_after(tree, tree.get_reply(prompt.from_reply).cell)
        # A hand-off records a pending "Continue from this", so that the joined lanes follow its answer.
        joined = (joined if parent == notebook.tip else None) if hand_off else prompt.from_reply
    if parent != notebook.tip:
        notebook = move_tip(tree, parent)
    if prompt.resumes_by_model:
        lanes = resume_lanes(tree, lanes, parent)
    cell = Cell(
        id=prompt.key if prompt.key and prompt.key not in tree.cells else generate_id(),
        notebook=notebook.id,
        parent=parent,
        parts=prompt.build_parts(edited.attachments if edited else ()),
        lanes=tuple(lanes),
        addressed=prompt.is_addressed,
        joined=joined,
        hand_off=hand_off,
    )
    if edited and edited.fresh:
        cell = cell.copy_with(expected=edited.expected, alternatives=edited.alternatives, checks=edited.checks)
        cell = cell.copy_with(fresh=True, lanes=tuple(apply_cell_settings(edited, lane) for lane in lanes))
    title = notebook.title or truncate_line(cell.text or cell.attachments[0].name, MAX_DERIVED_TITLE_LENGTH)
    if hand_off:
        notebook = notebook.copy_with(tip=cell.id, joined=None)
        return PromptPlan(notebook, cell, [get_lane_state(tree, cell, lane) for lane in lanes])
    notebook = notebook.copy_with(title=title, lineup=prompt.lineup or tuple(lanes), tip=cell.id, joined=None)
    if cell.fresh:
        return PromptPlan(notebook, cell, [get_lane_state(tree, cell, lane) for lane in cell.lanes])
    return PromptPlan(notebook, cell, get_lane_states(tree, lanes, parent, joined))


def _plan_tool_step(tree: Tree, prompt: Prompt, lanes: Sequence[Lane], calling_reply: Reply) -> PromptPlan:
    """The lane of `calling_reply` continues, with the model that made the calls or else the first of `lanes`."""
    calling_lane = next((lane for lane in lanes if lane.model == calling_reply.model), lanes[0])
    other_lanes = [lane for lane in lanes if lane is not calling_lane]
    resumed_lanes = iter(resume_lanes(tree, other_lanes, calling_reply.cell, [calling_reply.to_lane()]))
    lanes = [lane.copy_with(id=calling_reply.lane) if lane is calling_lane else next(resumed_lanes) for lane in lanes]
    cell, notebook = tree.get_cell(calling_reply.cell), tree.notebook
    tip = notebook.tip if cell in tree.active_branch else cell.id
    if not cell.hand_off:
        # A tool result does not restore a lane that was removed from the lineup, unless the prompt names its model.
        existing_ids = {lane.id for lane in notebook.lineup}
        lineup = {
            lane.id: lane
            for lane in (*notebook.lineup, *lanes)
            if lane.id in existing_ids or prompt.resumes_by_model or not existing_ids
        }
        notebook = notebook.copy_with(lineup=tuple(lineup.values())[:MAX_LANES])
    return PromptPlan(
        notebook.copy_with(tip=tip, joined=None), cell, [LaneState(lane, "joined", calling_reply) for lane in lanes]
    )
