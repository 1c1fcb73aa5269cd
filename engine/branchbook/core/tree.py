"""One notebook in memory: its cells as a tree, and its replies as chains through them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from branchbook.core.cost import CostTotal
from branchbook.core.errors import InputError
from branchbook.core.feedback import Contender, Mark, Vote, exclude_replies
from branchbook.core.notebook import Cell, Lane, Notebook
from branchbook.core.persistent_map import merge_mapping
from branchbook.core.reply import Reply

# Keyed by cell id, then by reply id.
_CallsByCell = Mapping[str, Mapping[str, Reply]]


@dataclass(frozen=True)
class Column:
    """One lane's attempts in one cell."""

    lane: Lane
    # The last reply of each attempt, oldest first. Empty if the lane skipped the cell.
    attempts: tuple[Reply, ...]

    @property
    def latest(self) -> Reply | None:
        return self.attempts[-1] if self.attempts else None


@dataclass(frozen=True, eq=False)
class Tree:
    """An immutable snapshot of a notebook. `cells` and `replies` are keyed by id, oldest first."""

    notebook: Notebook
    cells: Mapping[str, Cell] = field(default_factory=dict)
    replies: Mapping[str, Reply] = field(default_factory=dict)
    votes: Mapping[tuple[str, str, str], Vote] = field(default_factory=dict)
    # Keyed by reply id.
    marks: Mapping[str, Mark] = field(default_factory=dict)

    def copy_with(
        self,
        notebook: Notebook | None = None,
        cells: Iterable[Cell] = (),
        replies: Iterable[Reply] = (),
        votes: Iterable[Vote] = (),
        marks: Iterable[Mark] = (),
    ) -> Tree:
        """A copy with the arguments added or replaced.

        It shares unchanged data, so its cost does not grow with the notebook.
        """
        new_replies = {reply.id: reply for reply in replies}
        tree = Tree(
            notebook or self.notebook,
            merge_mapping(self.cells, {cell.id: cell for cell in cells}),
            merge_mapping(self.replies, new_replies),
            merge_mapping(self.votes, {vote.key: vote for vote in votes}),
            merge_mapping(self.marks, {mark.reply: mark for mark in marks}),
        )
        if "_calls" in vars(self):
            vars(tree)["_calls"] = _index_by_cell(self._calls_by_cell, new_replies.values())
        return tree

    def get_cell(self, cell_id: str) -> Cell:
        if cell_id not in self.cells:
            raise InputError(f"This notebook has no cell {cell_id!r}. Check the id.", hint="show_notebook")
        return self.cells[cell_id]

    def get_reply(self, reply_id: str) -> Reply:
        if reply_id not in self.replies:
            raise InputError(f"This notebook has no reply {reply_id!r}. Check the id.", hint="show_notebook")
        return self.replies[reply_id]

    def get_children(self, cell_id: str | None) -> list[Cell]:
        return self._children_by_parent.get(cell_id, [])

    def get_branch(self, tip: str | None) -> list[Cell]:
        """The cells from the root down to `tip`."""
        cells = []
        while tip is not None:
            cells.append(self.cells[tip])
            tip = cells[-1].parent
        return cells[::-1]

    @cached_property
    def active_branch(self) -> list[Cell]:
        return self.get_branch(self.notebook.tip)

    @cached_property
    def open_switch_entry(self) -> Cell | None:
        """The switch entry that ends the active branch, ignoring notes. None once a prompt follows it."""
        last_cell = next((cell for cell in reversed(self.active_branch) if cell.kind != "note"), None)
        return last_cell if last_cell and last_cell.switch else None

    def find_newest_leaf(self, cell_id: str) -> str:
        while children := self.get_children(cell_id):
            cell_id = children[-1].id
        return cell_id

    def get_reply_chain(self, reply_id: str | None) -> list[Reply]:
        """The replies from the start of a thread down to `reply_id`."""
        replies = []
        while reply_id is not None:
            replies.append(self.replies[reply_id])
            reply_id = replies[-1].follows
        return replies[::-1]

    def get_steps(self, reply: Reply) -> list[Reply]:
        """The tool steps that led to `reply` within its cell, then `reply` itself."""
        steps = [reply]
        while (previous_step := self.replies.get(steps[-1].follows or "")) and previous_step.cell == reply.cell:
            steps.append(previous_step)
        return steps[::-1]

    def get_same_model_steps(self, reply: Reply) -> list[Reply]:
        """The steps of `reply` that its model made. Only their tokens, cost and time are attributed to that model."""
        return [step for step in self.get_steps(reply) if step.model == reply.model]

    def get_calls(self, cell_id: str) -> list[Reply]:
        """Every call made for the cell `cell_id`, whatever its purpose."""
        return list(self._calls_by_cell.get(cell_id, {}).values())

    def get_answers(self, cell_id: str) -> list[Reply]:
        return [reply for reply in self.get_calls(cell_id) if reply.purpose == "answer"]

    def get_columns(self, cell_id: str) -> list[Column]:
        answers = self.get_answers(cell_id)
        lanes = {lane.id: lane for lane in self.cells[cell_id].lanes}
        continued_keys = {(reply.follows, reply.lane) for reply in answers}
        attempts = defaultdict(list)
        for reply in answers:
            if reply.lane not in lanes:
                lanes[reply.lane] = reply.to_lane()
            if (reply.id, reply.lane) not in continued_keys:
                attempts[reply.lane].append(reply)
        return [Column(lane, tuple(attempts[lane.id])) for lane in lanes.values()]

    def get_predecessor_id(self, reply: Reply) -> str | None:
        """The id of the reply that precedes `reply` in its thread.

        This is `reply.follows`, unless `reply` is unfinished and a tool step, fallback or retry has superseded
        the unfinished reply that it follows.
        """
        if reply.status == "complete" or reply.imported or reply.follows is None:
            return reply.follows
        predecessor, cell = self.replies[reply.follows], self.cells[reply.cell]
        is_final = predecessor.status == "complete" and (reply.origin or not predecessor.tool_calls)
        if is_final or predecessor.cell == cell.id or cell.joined or cell.hand_off:
            return predecessor.id
        latest = next(
            (answer for answer in reversed(self.get_answers(predecessor.cell)) if answer.lane == predecessor.lane),
            predecessor,
        )
        return latest.id if latest.serial > reply.serial else predecessor.id

    def get_visible_reply(self, column: Column) -> Reply | None:
        """The reply that `column` shows and that its lane continues. Cards and requests both depend on this.

        It is the one that the rest of the active branch continues, or else the selected attempt, or else the latest.
        """
        latest = column.latest
        if latest is None or (len(column.attempts) == len(self.get_steps(latest)) == 1):
            return latest
        return self._continued_replies.get((latest.cell, latest.lane)) or self._get_selected_attempt(column)

    def is_visible(self, reply: Reply) -> bool:
        return any(reply.id == visible.id for visible in self.get_visible_replies(reply.cell))

    def get_visible_replies(self, cell_id: str) -> list[Reply]:
        """The visible reply of each column of the cell `cell_id`."""
        return [reply for column in self.get_columns(cell_id) if (reply := self.get_visible_reply(column))]

    def get_prompt_number(self, cell_id: str) -> int:
        """The 1-based index of the prompt `cell_id` among the prompts of its branch."""
        return sum(cell.kind == "prompt" for cell in self.get_branch(cell_id))

    def get_candidates(self, cell_id: str) -> list[Reply]:
        """The replies that a review of the cell `cell_id` compares: each lane's visible attempt, if it is complete."""
        return [reply for reply in self.get_visible_replies(cell_id) if reply.status == "complete"]

    def needs_vote(self, cell_id: str) -> bool:
        """Whether the cell `cell_id` has two or more candidates, one of which the user's vote does not cover."""
        vote, candidate_ids = self.get_user_vote(cell_id), {reply.id for reply in self.get_candidates(cell_id)}
        return len(candidate_ids) > 1 and not (vote and candidate_ids.issubset(vote.among))

    def get_contender(self, reply: Reply) -> Contender:
        return Contender.from_settings(reply.model, reply.settings, self.cells[reply.cell].row_system_prompt)

    def get_user_vote(self, cell_id: str) -> Vote | None:
        return self.votes.get((cell_id, "", ""))

    def get_cell_votes(self, cell_id: str) -> list[Vote]:
        return self._votes_by_cell.get(cell_id, [])

    def get_latest_verdict(self, cell_id: str, judge: str) -> Vote | None:
        """The latest vote of `judge` on the cell `cell_id`, whoever ran it: an imported one has a voter's name."""
        verdicts = (vote for vote in self.get_cell_votes(cell_id) if vote.judge == judge)
        return max(verdicts, key=lambda vote: vote.created, default=None)

    def is_current_vote(self, vote: Vote) -> bool:
        return not vote.judge or vote == self.get_latest_verdict(vote.cell, vote.judge)

    def get_lane(self, reply: Reply) -> Lane:
        """The lane of `reply`, with any changes that the user has made to it since."""
        cell = self.cells[reply.cell]
        lanes = (*self.notebook.lineup, *cell.lanes)
        return apply_cell_settings(cell, next((lane for lane in lanes if lane.id == reply.lane), reply.to_lane()))

    @cached_property
    def running_replies(self) -> list[Reply]:
        return [reply for reply in self.replies.values() if reply.status == "running"]

    @cached_property
    def total_cost(self) -> CostTotal:
        return _sum_costs(self.replies.values())

    @cached_property
    def active_branch_cost(self) -> CostTotal:
        return _sum_costs(reply for cell in self.active_branch for reply in self.get_calls(cell.id))

    def _get_selected_attempt(self, column: Column) -> Reply | None:
        return next((reply for reply in column.attempts if reply.id in self.notebook.selected_attempts), column.latest)

    @cached_property
    def _continued_replies(self) -> dict[tuple[str, str], Reply]:
        """The replies that later cells of the active branch continue, keyed by cell id and lane id."""
        continued: dict[tuple[str, str], Reply] = {}

        def add_reply(reply_id: str | None) -> None:
            if reply := self.replies.get(reply_id or ""):
                continued.setdefault((reply.cell, reply.lane), reply)

        add_reply(self.notebook.joined)
        for cell in reversed(self.active_branch):
            for column in () if cell.fresh else self.get_columns(cell.id):
                if reply := continued.get((cell.id, column.lane.id)) or self._get_selected_attempt(column):
                    add_reply(self.get_predecessor_id(self.get_steps(reply)[0]))
            add_reply(cell.joined)
        return continued

    @cached_property
    def _children_by_parent(self) -> dict[str | None, list[Cell]]:
        children = defaultdict(list)
        for cell in self.cells.values():
            children[cell.parent].append(cell)
        return children

    @cached_property
    def _calls_by_cell(self) -> _CallsByCell:
        return _index_by_cell({}, self.replies.values())

    @cached_property
    def _votes_by_cell(self) -> dict[str, list[Vote]]:
        votes = defaultdict(list)
        for vote in self.votes.values():
            votes[vote.cell].append(vote)
        return votes


def apply_cell_settings(cell: Cell, lane: Lane) -> Lane:
    return (
        lane
        if cell.row_system_prompt is None
        else lane.copy_with(settings=lane.settings.copy_with(system=cell.row_system_prompt))
    )


def _index_by_cell(index: _CallsByCell, replies: Iterable[Reply]) -> _CallsByCell:
    changed_cells: dict[str, dict[str, Reply]] = {}
    for reply in replies:
        if reply.cell not in changed_cells:
            changed_cells[reply.cell] = dict(index.get(reply.cell, {}))
        changed_cells[reply.cell][reply.id] = reply
    return merge_mapping(index, changed_cells)


def _sum_costs(replies: Iterable[Reply]) -> CostTotal:
    return CostTotal.from_costs(reply.cost for reply in replies if reply.status != "running" and not reply.imported)


def select_valid_votes(tree: Tree, votes: Iterable[Vote]) -> list[Vote]:
    """The current ones of `votes`, without the replies that a budget truncated."""
    valid_votes = []
    for vote in filter(tree.is_current_vote, votes):
        cut_ids = {reply.id for reply in tree.get_calls(vote.cell) if reply.is_cut_by_budget}
        if remaining := exclude_replies(vote, cut_ids):
            valid_votes.append(remaining)
    return valid_votes
