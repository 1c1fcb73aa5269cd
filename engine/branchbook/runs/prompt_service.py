"""The operations that start calls. Each records its replies in one transaction, and only then sends them."""

from collections.abc import Sequence
from dataclasses import replace

from branchbook.core.errors import InputError
from branchbook.core.ids import get_utc_now
from branchbook.core.lane_state import get_lane_state, select_attempt
from branchbook.core.notebook import MAX_LANES, Cell, Lane, Notebook
from branchbook.core.reply import Reply, ReplyProgress
from branchbook.core.tree import Tree
from branchbook.providers.catalog.pricing import get_rates
from branchbook.runs.cursor_tracker import CursorTracker, edit_tree, load_tree
from branchbook.runs.dependencies import RunDependencies
from branchbook.runs.dry_run import LaneCheck, dry_run_prompt
from branchbook.runs.prompt import Prompt
from branchbook.runs.prompt_plan import (
    allow_unpriced_models,
    build_reply,
    find_parent_after,
    plan_prompt,
    resolve_lane_models,
    validate_lanes,
)
from branchbook.runs.runner import Runner, Turn, stop_runs


class PromptService:
    def __init__(self, services: RunDependencies, runner: Runner) -> None:
        self._services = services
        self._store = services.store
        self._connections = services.connections
        self._resolver = services.resolver
        self._runner = runner

    def send(self, prompt: Prompt) -> Turn:
        notebook_id = prompt.notebook.id
        # Resolving models may contact a provider, so it is done before the transaction begins.
        lanes = self.resolve_lanes(prompt.get_lanes(self.get_prompt_tree(prompt)))
        prompt = self._resolve_auxiliary_models(prompt)
        with edit_tree(self._store, prompt.notebook, prompt.cursor) as tree:
            if cell_id := _find_duplicate_cell(tree, prompt):
                return Turn(notebook_id, cell_id)
            plan = plan_prompt(tree, prompt, lanes)
            plan.require_active_lane()
            for attachment in prompt.attachments:
                self._store.blobs.put(notebook_id, attachment.blobs)
            if plan.cell.id in tree.cells:
                tree = self._save_attempts(tree, plan.notebook, plan.replies)
            else:
                tree = self._store.save_notebook(plan.notebook, [plan.cell], plan.replies)
        runs = [
            self._runner.start(
                lane_state.lane,
                tree,
                reply.id,
                cursor=prompt.cursor,
                may_switch=prompt.may_switch,
                follows_lineup=not prompt.lanes,
                came_with_switch=prompt.follows_switch,
            )
            for lane_state, reply in zip(plan.active_lanes, plan.replies, strict=True)
        ]
        return Turn(notebook_id, plan.cell.id, runs, plan.lane_states)

    def dry_run(self, prompt: Prompt) -> list[LaneCheck]:
        """What `send` would send each lane for `prompt`. Nothing is sent or stored."""
        return dry_run_prompt(self._services, self.get_prompt_tree(prompt), prompt)

    def retry(
        self,
        notebook_id: str,
        reply_id: str,
        cursor: CursorTracker | None = None,
        *,
        may_switch: bool = False,
        allows_unpriced: bool = False,
    ) -> Turn:
        """Start a new attempt of `reply_id`. Each reply is retried at most once; after that, retry its retry."""
        tree = self._store.get_tree(notebook_id)
        [lane] = self.resolve_lanes([_get_retry_lane(tree, tree.get_reply(reply_id))])
        with edit_tree(self._store, notebook_id, cursor) as tree:
            original = tree.get_reply(reply_id)
            if original.status == "running" or original.purpose != "answer":
                raise InputError("Only an answer that has ended can be retried. Stop it first, or choose another.")
            if any(reply.replaces == original.id for reply in tree.get_answers(original.cell)):
                return Turn(notebook_id, original.cell)
            reply = _build_replacement_reply(tree, original, lane).copy_with(replaces=original.id)
            notebook = allow_unpriced_models(tree.notebook, [lane]) if allows_unpriced else tree.notebook
            tree = self._save_attempts(tree, notebook, [reply])
        run = self._runner.start(lane, tree, reply.id, cursor=cursor, may_switch=may_switch)
        return Turn(notebook_id, reply.cell, [run])

    def continue_after_switch(self, reply: Reply, cursor: CursorTracker | None = None) -> Turn:
        """Start `reply`, which replaces one that requested a switch, unless that has been replaced already."""
        with edit_tree(self._store, reply.notebook, cursor) as tree:
            if any(other.replaces == reply.replaces for other in tree.get_answers(reply.cell)):
                return Turn(reply.notebook, reply.cell)
            tree = self._save_attempts(tree, tree.notebook, [reply])
        run = self._runner.start(tree.get_lane(reply), tree, reply.id, cursor=cursor)
        return Turn(reply.notebook, reply.cell, [run])

    def ask_another_model(
        self, notebook_id: str, reply_id: str, lane: Lane, cursor: CursorTracker | None = None
    ) -> Turn:
        """Send the prompt and history of `reply_id` to `lane`, as a new column of its cell."""
        [lane] = self.resolve_lanes([lane])
        with edit_tree(self._store, notebook_id, cursor) as tree:
            first_step = tree.get_steps(tree.get_reply(reply_id))[0]
            if any(reply.lane == lane.id for reply in tree.get_answers(first_step.cell)):
                return Turn(notebook_id, first_step.cell)
            notebook, reply = tree.notebook, _build_replacement_reply(tree, first_step, lane)
            is_last_turn = (
                find_parent_after(tree, first_step.cell) == notebook.tip and not tree.get_cell(first_step.cell).hand_off
            )
            if is_last_turn and len(notebook.lineup) < MAX_LANES:
                notebook = notebook.copy_with(lineup=(*notebook.lineup, lane))
            tree = self._save_attempts(tree, notebook, [reply])
        return Turn(notebook_id, reply.cell, [self._runner.start(lane, tree, reply.id, cursor=cursor)])

    def run_skipped_lane(
        self, notebook_id: str, cell_id: str, lane_id: str, cursor: CursorTracker | None = None
    ) -> Turn:
        """Send the prompt `cell_id` to the lane `lane_id`, which skipped it."""
        cell = self._store.get_tree(notebook_id).get_cell(cell_id)
        [lane] = self.resolve_lanes([lane for lane in cell.lanes if lane.id == lane_id])
        with edit_tree(self._store, notebook_id, cursor) as tree:
            if any(reply.lane == lane.id for reply in tree.get_answers(cell_id)):
                return Turn(notebook_id, cell_id)
            reply = build_reply(cell, lane, _find_predecessor_id(tree, cell, lane))
            tree = self._save_attempts(tree, tree.notebook, [reply])
        return Turn(notebook_id, cell_id, [self._runner.start(lane, tree, reply.id, cursor=cursor)])

    def stop(self, notebook_id: str, reply_id: str | None = None) -> None:
        """Stop the lane that is running `reply_id`, or with None every running lane of the notebook."""
        stop_runs(self._runner.get_runs(notebook_id, reply_id))

    def get_progress(self, reply: Reply) -> tuple[Reply, ReplyProgress | None]:
        """The stored `reply` with the output received since. Progress is None unless this process is running it."""
        call = self._services.recorder.active_calls.get(reply.id) if reply.status == "running" else None
        if call and call.reply.status != "running":
            # The call has ended, but could not be written to the store.
            return call.reply, None
        return call.get_progress() if call else (reply, None)

    def is_live(self, reply: Reply) -> bool:
        return reply.id in self._services.recorder.active_calls

    def _save_attempts(self, tree: Tree, notebook: Notebook, replies: Sequence[Reply]) -> Tree:
        """Add `replies` to a stored cell and make them visible. Call this inside a transaction."""
        numbered_replies = [reply.copy_with(serial=serial) for serial, reply in enumerate(replies, len(tree.replies))]
        notebook = select_attempt(tree.copy_with(notebook, replies=numbered_replies), numbered_replies[0])
        return self._store.save_notebook(notebook.copy_with(updated=get_utc_now(), deleted=False), replies=replies)

    def resolve_lanes(self, lanes: Sequence[Lane]) -> list[Lane]:
        """`lanes` with fully qualified models. Raises InputError, before any call is paid, if one is unusable."""
        validate_lanes(lanes)
        return [resolve_lane_models(lane, self.resolve_model) for lane in lanes]

    def _resolve_auxiliary_models(self, prompt: Prompt) -> Prompt:
        """Validate a new summariser or describer now, and not when a history first needs it."""
        if (policy := prompt.context) is None:
            return prompt
        old_policy = prompt.notebook.context
        if policy.summariser and policy.summariser != old_policy.summariser:
            policy = policy.copy_with(summariser=self.resolve_model(policy.summariser))
        if policy.describer and policy.describer != old_policy.describer:
            policy = policy.copy_with(describer=self.resolve_model(policy.describer))
        return replace(prompt, context=policy)

    def resolve_model(self, query: str) -> str:
        model = self._resolver.resolve_model(query)
        self._connections.get_credentials(model)
        # Loading the price list is slow, and would otherwise happen while other lanes are being timed.
        get_rates(model)
        return model.ref

    def get_prompt_tree(self, prompt: Prompt) -> Tree:
        return load_tree(self._store, prompt.notebook, prompt.cursor)


def _find_duplicate_cell(tree: Tree, prompt: Prompt) -> str | None:
    if step := tree.replies.get(prompt.key or ""):
        return step.cell
    cell = tree.cells.get(prompt.key or "")
    return cell.id if cell and cell.text.strip() == prompt.text.strip() else None


def _build_replacement_reply(tree: Tree, original: Reply, lane: Lane) -> Reply:
    cell, follows = tree.get_cell(original.cell), tree.get_predecessor_id(original)
    if follows and tree.get_reply(follows).status != "complete":
        follows = _find_predecessor_id(tree, cell, lane.copy_with(id=original.lane))
    briefing = original.briefing if lane.model == original.model else ""
    return build_reply(cell, lane, follows).copy_with(
        tool_results=original.tool_results, approved=original.approved, briefing=briefing
    )


def _find_predecessor_id(tree: Tree, cell: Cell, lane: Lane) -> str | None:
    lane_state = get_lane_state(tree, cell, lane)
    if lane_state.kind == "out":
        raise InputError(f"The previous reply of {lane.model} did not finish. Retry that one first.")
    return lane_state.follows


def _get_retry_lane(tree: Tree, reply: Reply) -> Lane:
    """After a failure, users change the lane's settings or its model, and expect a retry to use them."""
    lane = tree.get_lane(reply)
    return lane if lane.rule or lane.model == reply.model or reply.status != "complete" else reply.to_lane()
