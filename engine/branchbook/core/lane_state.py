"""Which reply each lane continues.

It is derived from the visible replies (`Tree.get_visible_reply`) and never stored, so a request's history is the
cards on the page after any retry, edit or change of branch.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from branchbook.core.notebook import Cell, Lane, Notebook
from branchbook.core.reply import Reply
from branchbook.core.tree import Tree


@dataclass(frozen=True)
class LaneState:
    """The state of a lane before the next prompt: which reply it continues, and why.

    fresh: nothing came before. own: it continues its own reply. joined: the user moved it onto a reply,
    handed its reply off, or merged the replies.
    borrowed: it is new here, and continues another lane's thread. out: blocked, as its last reply did not finish.
    skipping: it omits an unfinished reply, since no lane's finished or another model wrote it.
    """

    lane: Lane
    kind: Literal["fresh", "own", "joined", "borrowed", "out", "skipping"]
    reply: Reply | None = None

    @property
    def follows(self) -> str | None:
        return self.reply.id if self.reply else None

    @property
    def is_waiting(self) -> bool:
        return self.reply is not None and self.reply.status == "running"


def get_lane_states(tree: Tree, lanes: Sequence[Lane], tip: str | None, joined: str | None) -> list[LaneState]:
    if joined:
        return [LaneState(lane, "joined", tree.replies[joined]) for lane in lanes]
    prompts = list(_iter_prompts(tree, tip))
    states = [_find_own_state(tree, lane, prompts) or _borrow_state(tree, lane, prompts) for lane in lanes]
    if states and all(state.kind == "out" for state in states):
        latest = next(cell for cell in prompts if not cell.hand_off or _get_usable_replies(tree, cell))
        if not _get_usable_replies(tree, latest):
            return [replace(state, kind="skipping") for state in states]
    return states


def get_lane_state(tree: Tree, cell: Cell, lane: Lane) -> LaneState:
    """The state of `lane` for `cell`, a prompt that is already in `tree`."""
    if cell.fresh:
        return LaneState(lane, "fresh")
    if cell.hand_off:
        follows = cell.hand_off.follows
        return LaneState(lane, "joined", tree.replies[follows]) if follows else LaneState(lane, "fresh")
    if all(cell.id != visible_cell.id for visible_cell in reversed(tree.active_branch)):
        tree = tree.copy_with(tree.notebook.copy_with(tip=cell.id, joined=None))
    other_lanes = [other for other in cell.lanes if other.id != lane.id]
    return get_lane_states(tree, [lane, *other_lanes], cell.parent, cell.joined)[0]


def resume_lanes(
    tree: Tree, requested_lanes: Sequence[Lane], tip: str | None, reserved_lanes: Sequence[Lane] = ()
) -> list[Lane]:
    """`requested_lanes`, each with the id of its model's latest lane before `tip`, so that it resumes that thread.

    The ids of `reserved_lanes` are not reused.
    """
    earlier_columns = [column for cell in reversed(tree.get_branch(tip)) for column in tree.get_columns(cell.id)]
    known_lanes = [*tree.notebook.lineup, *(column.lane for column in earlier_columns)]
    # A model that answered as a fallback may also resume that lane, if it has no lane itself.
    model_lane_ids = [(lane.model, lane.id) for lane in known_lanes]
    model_lane_ids += [(column.latest.model, column.lane.id) for column in earlier_columns if column.latest]
    used_ids = {lane.id for lane in reserved_lanes}
    lanes = []
    for lane in requested_lanes:
        lane_id = next(
            (
                candidate_id
                for model, candidate_id in model_lane_ids
                if model == lane.model and candidate_id not in used_ids
            ),
            lane.id,
        )
        used_ids.add(lane_id)
        lanes.append(lane.copy_with(id=lane_id))
    return lanes


def move_tip(tree: Tree, tip: str | None) -> Notebook:
    """The notebook with its active branch ending at `tip`. Cells that stay visible keep their visible attempts."""
    selected_ids = set(tree.notebook.selected_attempts)
    for cell in tree.active_branch:
        for column in tree.get_columns(cell.id):
            selected_ids.difference_update(attempt.id for attempt in column.attempts)
            if (visible := tree.get_visible_reply(column)) and visible is not column.latest:
                selected_ids.add(visible.id)
    return tree.notebook.copy_with(tip=tip, joined=None, selected_attempts=tuple(sorted(selected_ids)))


def select_attempt(tree: Tree, reply: Reply) -> Notebook:
    """The notebook with `reply` visible, and so in its lane's thread.

    Later cells that continue another attempt leave the active branch, and those that continue `reply` return to it.
    """
    column = next(column for column in tree.get_columns(reply.cell) if column.lane.id == reply.lane)
    attempt_ids = {attempt.id for attempt in column.attempts}

    def apply_selection(notebook: Notebook) -> Notebook:
        other_ids = [other for other in notebook.selected_attempts if other not in attempt_ids]
        return notebook.copy_with(
            selected_attempts=(*other_ids, *([] if reply.id == column.attempts[-1].id else [reply.id]))
        )

    expected = [reply if visible.lane == reply.lane else visible for visible in tree.get_visible_replies(reply.cell)]

    def has_expected_replies(notebook: Notebook) -> bool:
        return tree.copy_with(notebook).get_visible_replies(reply.cell) == expected

    current = apply_selection(tree.notebook)
    if all(cell.id != reply.cell for cell in reversed(tree.active_branch)):
        return current
    if has_expected_replies(current) and (current.joined or not tree.get_children(current.tip)):
        return current
    truncated = apply_selection(move_tip(tree, reply.cell))
    continuing_cells = [other.cell for other in tree.replies.values() if other.follows == reply.id]
    branches = [
        truncated.copy_with(tip=tree.find_newest_leaf(cell)) for cell in dict.fromkeys(reversed(continuing_cells))
    ]
    return next(filter(has_expected_replies, [*branches, current, current.copy_with(joined=None)]), truncated)


def _iter_prompts(tree: Tree, tip: str | None) -> Iterator[Cell]:
    """The prompts of the branch that ends at `tip`, latest first, back to one that was sent with no history."""
    for cell in reversed(tree.get_branch(tip)):
        if cell.kind == "prompt":
            yield cell
        if cell.fresh:
            return


def _find_own_state(tree: Tree, lane: Lane, prompts: Sequence[Cell]) -> LaneState | None:
    """None if `lane` has no reply in `prompts`."""
    # The latest reply that the lane has been moved onto since its own, and hand-off answers by their source's id.
    target: Reply | None = None
    hand_off_answers: dict[str | None, Reply] = {}
    for cell in prompts:
        # A hand-off with no usable reply changes no thread.
        replies = _get_usable_replies(tree, cell) if cell.hand_off else tree.get_visible_replies(cell.id)
        if own_reply := next((reply for reply in replies if reply.lane == lane.id), None):
            head = target or own_reply
            while head.id in hand_off_answers:
                head = hand_off_answers[head.id]
            if target or head is not own_reply:
                return LaneState(lane, "joined", head)
            if own_reply.status in ("complete", "running"):
                return LaneState(lane, "own", own_reply)
            return LaneState(lane, "out" if own_reply.model in lane.models else "skipping", own_reply)
        if target is None and cell.hand_off and replies:
            if _get_source_lane_id(tree, cell) in (lane.id, None):
                target = replies[0]
            else:
                hand_off_answers.setdefault(cell.hand_off.source, replies[0])
        target = target or tree.replies.get(cell.joined or "")
    return None


def _get_source_lane_id(tree: Tree, cell: Cell) -> str | None:
    """The lane whose reply began the chain of hand-offs that ends in `cell`. None if a merge began it."""
    lane_id = None
    while cell.hand_off:
        if cell.hand_off.source is None:
            return None
        source = tree.replies[cell.hand_off.source]
        cell, lane_id = tree.cells[source.cell], source.lane
    return lane_id


def _borrow_state(tree: Tree, lane: Lane, prompts: Sequence[Cell]) -> LaneState:
    for cell in prompts:
        if usable_replies := _get_usable_replies(tree, cell):
            best_reply = min(usable_replies, key=lambda reply: (reply.model != lane.model, reply.status != "complete"))
            return LaneState(lane, "borrowed", best_reply)
        if not cell.hand_off and (unfinished := tree.get_visible_replies(cell.id)):
            return LaneState(lane, "skipping", unfinished[-1])
        if cell.joined:
            return LaneState(lane, "borrowed", tree.replies[cell.joined])
    return LaneState(lane, "fresh")


def _get_usable_replies(tree: Tree, cell: Cell) -> list[Reply]:
    return [reply for reply in tree.get_visible_replies(cell.id) if reply.status in ("complete", "running")]
