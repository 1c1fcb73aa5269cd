"""One lane answering one prompt: a call, and then any fallbacks and tool steps that follow from it."""

import asyncio
import json
import logging
from concurrent.futures import Future
from functools import partial
from hashlib import sha256
from typing import TypedDict, Unpack

from branchbook.core.errors import BranchbookError
from branchbook.core.lane_state import get_lane_state
from branchbook.core.messages import ToolCall, ToolResult
from branchbook.core.model import Model
from branchbook.core.notebook import Lane
from branchbook.core.reply import Reply
from branchbook.core.tool_config import NotebookTool, Toolbox
from branchbook.core.tree import Tree
from branchbook.runs.active_call import ActiveCall
from branchbook.runs.call_executor import CallExecutor, finalize_call
from branchbook.runs.cancellation import CallCancelledError, CancelScope
from branchbook.runs.cursor_tracker import CursorTracker, load_tree
from branchbook.runs.dependencies import RunDependencies
from branchbook.runs.model_switch import (
    ModelSwitcher,
    NextStep,
    SwitchEvent,
    build_continuation_reply,
    build_switch_tool,
    plan_switch_rollback,
    plan_switch_step,
    was_switched_since,
)
from branchbook.runs.request_builder import AuxiliaryCallRunner, RequestAdditions
from branchbook.runs.routing_rules import route_by_rule
from branchbook.runs.tools.argument_validation import find_call_error
from branchbook.runs.tools.mcp_conversion import is_not_run_result

# The reply that a lane waits for may belong to another process, which cannot notify this one.
_PREDECESSOR_POLL_SECONDS = 0.05
# After a context overflow, the request is truncated to this fraction of the rejected size.
_OVERFLOW_TRUNCATION_RATIO = 0.6
_TOOL_CLAIM_POLL_SECONDS = 0.1
_LOST_RESULT_MESSAGE = (
    "This call was started earlier and its result was lost. It may have taken effect, so it was not run again."
)

# The event loop holds only weak references to tasks, and these must outlive a lane that is stopped.
_tool_tasks: set[asyncio.Task[ToolResult]] = set()


class RunFlags(TypedDict, total=False):
    # The sender's cursor, at which a switch entry is added and a queued prompt finds its history.
    cursor: CursorTracker | None
    # Whether the model may be offered the switch tool.
    may_switch: bool
    # Whether a queued prompt goes to the model that its lane switches to in the meantime.
    follows_lineup: bool
    # Whether a failure undoes the switch entry that precedes the prompt.
    came_with_switch: bool


class LaneRun:
    def __init__(
        self, services: RunDependencies, lane: Lane, reply: Reply, *, is_queued: bool, **flags: Unpack[RunFlags]
    ) -> None:
        self.lane = lane
        self.call = services.recorder.track(reply)
        self.cancel_scope = CancelScope(lane.turn_timeout)
        # The lane's last reply.
        self.result: Future[Reply] = Future()
        self._services = services
        self._executor = CallExecutor(services, self.cancel_scope, lane.timeout)
        self.calls = self._executor.finished_calls
        self._fallbacks = list(lane.fallbacks)
        self._is_queued = is_queued
        self._flags = flags
        self._rule = lane.rule
        self._switch_tool: RequestAdditions | None = None

    @property
    def is_unsaved(self) -> bool:
        """Whether its last reply has ended, and could not be written to the store."""
        return self.call.reply.id in self._services.recorder.unsaved

    async def run(self) -> None:
        recorder = self._services.recorder
        recorder.start_checkpoints()
        try:
            while True:
                step = await asyncio.to_thread(self._plan_next_step, await finalize_call(self.call, self._run_call()))
                self.calls.append(reply := step.ended_reply)
                write_entry = partial(self._write_entry, step.entry) if step.entry else None
                if (successor := await recorder.finish(self.call, reply, step.successor, write_entry)) is None:
                    break
                self.call = recorder.track(successor)
            self.result.set_result(unsaved.reply if (unsaved := recorder.active_calls.get(reply.id)) else reply)
        except Exception as error:
            self.result.set_exception(error)

    async def _run_call(self) -> None:
        call = self.call
        if self._is_queued:
            await self._wait_for_predecessor()
        if call.reply.approved:
            await run_approved_tools(
                self._services, self.cancel_scope, call, await asyncio.to_thread(self._load_committed_tree)
            )
        model = await self.cancel_scope.wait(asyncio.to_thread(self._resolve_model))
        auxiliary_runner = AuxiliaryCallRunner(self._executor, call, model, self._switch_tool)
        prepared = await auxiliary_runner.prepare_request()
        await self._executor.send(call, prepared.request, prepared.adaptations)
        attempt = call.attempt
        if attempt and attempt.failure and attempt.failure.kind == "overflow" and not attempt.has_output:
            max_input_tokens = int(prepared.tokens * _OVERFLOW_TRUNCATION_RATIO)
            if await auxiliary_runner.can_truncate(prepared, max_input_tokens):
                await self._executor.record_failed_attempt(call)
                prepared = await auxiliary_runner.prepare_request(max_input_tokens)
                await self._executor.send(call, prepared.request, prepared.adaptations)

    async def _wait_for_predecessor(self) -> None:
        """Wait until the lane's previous reply, which was running when this prompt was queued, has ended."""
        reply, tree, self._is_queued = self.call.reply, await asyncio.to_thread(self._load_committed_tree), False
        cell, lane = tree.get_cell(reply.cell), self.lane
        if all(lane.id != cell_lane.id for cell_lane in cell.lanes):
            # This lane was added beside a queued lane, and continues that lane's thread.
            lane = lane.copy_with(id=tree.get_reply(reply.follows or "").lane)
        while (lane_state := get_lane_state(tree, cell, lane)).is_waiting:
            self.call.note = "Waiting for its previous reply"
            self.cancel_scope.reset_deadline()
            await self.cancel_scope.wait(asyncio.sleep(_PREDECESSOR_POLL_SECONDS))
            tree = await asyncio.to_thread(self._load_committed_tree)
        if lane_state.kind == "out":
            self.call.reply = reply.copy_with(notices=("Not sent: its previous reply did not finish.",))
            raise CallCancelledError
        self.call.reply = reply.copy_with(follows=lane_state.follows)
        if self._flags.get("follows_lineup") and was_switched_since(tree, reply):
            # The user requested that switch before sending this prompt.
            self.call.reply = self.call.reply.copy_with(model=tree.get_lane(reply).model)

    def _resolve_model(self) -> Model:
        services, reply = self._services, self.call.reply
        tree = services.store.get_tree(reply.notebook)
        if tree.notebook.deleted:
            raise CallCancelledError
        if self._rule:
            rule, self._rule = self._rule, None
            routing = route_by_rule(services, tree, reply, rule)
            reply = self.call.reply = reply.copy_with(model=routing.model.ref, why=routing.reason)
            services.store.preferences.assign_colours([reply.model])
        model = services.connections.get_recorded_model(reply.model)
        # A model that was just switched to would call the switch tool again.
        can_switch = self._flags.get("may_switch") and not reply.briefing
        self._switch_tool = build_switch_tool(services, tree, reply.cell, self.lane, model) if can_switch else None
        return model

    def _plan_next_step(self, reply: Reply) -> NextStep:
        has_output = bool(reply.text or reply.reasoning or reply.tool_calls)
        if reply.error and not has_output and self._fallbacks and self.cancel_scope.remaining_seconds > 0:
            notice = f"Fallback: {reply.model} failed ({reply.error.kind.replace('_', ' ')})."
            model = self._fallbacks.pop(0)
            # A briefing names its model, so the fallback needs a new one.
            fallback_reply = (
                build_continuation_reply(reply, model) if reply.briefing else reply.build_next_attempt(model)
            )
            return NextStep(reply, fallback_reply.copy_with(notices=(notice,)))
        # The reply is paid for and must be recorded, even if planning the next step fails.
        try:
            if reply.error and (reply.briefing or self._flags.get("came_with_switch")):
                return plan_switch_rollback(self._load_tree(), reply)
            if reply.pending_calls:
                tree = self._load_tree()
                switch_step = plan_switch_step(self._services, tree, reply) if self._switch_tool else None
                return switch_step or plan_tool_step(tree, reply)
        except BranchbookError:
            pass
        except Exception:
            logging.getLogger(__name__).exception("Planning the step after reply %s failed", reply.id)
        return NextStep(reply)

    def _write_entry(self, entry: SwitchEvent) -> None:
        ModelSwitcher(self._services).save_entry(self.call.reply.notebook, entry, self._flags.get("cursor"))

    def _load_tree(self) -> Tree:
        return load_tree(self._services.store, self.call.reply.notebook, self._flags.get("cursor"))

    def _load_committed_tree(self) -> Tree:
        # The lock excludes a transaction that has ended a reply but not yet added its fallback, tool step or switch.
        with self._services.store.write_lock:
            return self._load_tree()


def plan_tool_step(tree: Tree, reply: Reply) -> NextStep:
    """The step after `reply`. It has a successor only if the tool calls can be answered without the user."""
    toolbox = tree.notebook.toolbox
    if toolbox.mode != "auto":
        return NextStep(reply)
    tools = (toolbox.find_tool(call.name) for call in reply.tool_calls if not find_call_error(call, toolbox))
    if any(tool and tool.is_manual for tool in tools):
        return NextStep(reply)
    if len(tree.get_steps(reply)) > toolbox.step_limit:
        notice = f"Paused at the limit of {toolbox.step_limit} tool steps. Answer the calls to go on."
        return NextStep(reply.copy_with(notices=(*reply.notices, notice)))
    approved = tuple(call.id for call in reply.tool_calls)
    successor = reply.build_next_attempt(reply.model).copy_with(
        replaces=None, follows=reply.id, tool_results=(), approved=approved
    )
    return NextStep(reply, successor)


async def run_approved_tools(
    services: RunDependencies, cancel_scope: CancelScope, call: ActiveCall, tree: Tree
) -> None:
    """Run the approved tool calls in order, and add their results to `call.reply`."""
    calling_reply = tree.get_reply(call.reply.follows or "")
    for tool_call in calling_reply.tool_calls:
        reply = call.reply
        if tool_call.id in reply.approved and all(result.call_id != tool_call.id for result in reply.tool_results):
            call.note = f"Running {tool_call.name}"
            result = await _get_tool_result(services, cancel_scope, calling_reply, tool_call, tree.notebook.toolbox)
            call.reply = reply.copy_with(tool_results=(*reply.tool_results, result))


async def _get_tool_result(
    services: RunDependencies, cancel_scope: CancelScope, calling_reply: Reply, call: ToolCall, toolbox: Toolbox
) -> ToolResult:
    tool, error_message = toolbox.find_tool(call.name), await asyncio.to_thread(find_call_error, call, toolbox)
    if error_message or tool is None or tool.is_manual:
        return ToolResult(call_id=call.id, name=call.name, text=error_message or "No result was given.", is_error=True)
    if tool.server is None:
        return ToolResult(call_id=call.id, name=call.name, text=tool.canned or "")
    if not tool.side_effects:
        return await cancel_scope.wait(_run_tool(services, calling_reply, tool, call))
    key = _compute_idempotency_key(calling_reply, tool, call)
    await cancel_scope.wait(asyncio.sleep(0))
    while True:
        claim = await asyncio.to_thread(services.store.tool_runs.claim, calling_reply.notebook, key)
        if claim == "running":
            await cancel_scope.wait(asyncio.sleep(_TOOL_CLAIM_POLL_SECONDS))
        elif isinstance(claim, ToolResult) and is_not_run_result(claim):
            # That attempt never reached its server. Every lane and process derives the same key for the next one.
            key = sha256(key.encode()).hexdigest()
        else:
            break
    if isinstance(claim, ToolResult):
        return claim.copy_with(call_id=call.id)
    if claim == "lost":
        return ToolResult(call_id=call.id, name=call.name, text=_LOST_RESULT_MESSAGE, is_error=True)
    task = asyncio.create_task(_run_claimed_tool(services, calling_reply, tool, call, key))
    _tool_tasks.add(task)
    task.add_done_callback(_tool_tasks.discard)
    return await cancel_scope.wait(asyncio.shield(task))


async def _run_tool(services: RunDependencies, calling_reply: Reply, tool: NotebookTool, call: ToolCall) -> ToolResult:
    output = await services.tool_servers.call(tool, call)
    if output.blobs:
        await asyncio.to_thread(services.store.blobs.put, calling_reply.notebook, output.blobs)
    return output.result


async def _run_claimed_tool(
    services: RunDependencies, calling_reply: Reply, tool: NotebookTool, call: ToolCall, key: str
) -> ToolResult:
    try:
        result = await _run_tool(services, calling_reply, tool, call)
        await asyncio.to_thread(services.store.tool_runs.save_result, key, result)
    except Exception:
        services.store.tool_runs.mark_abandoned(key)
        raise
    return result


def _compute_idempotency_key(calling_reply: Reply, tool: NotebookTool, call: ToolCall) -> str:
    """Equal for the same tool, arguments and prompt. It omits the call id, which differs by provider and by attempt."""
    identity = [calling_reply.cell, tool.server, tool.server_name or call.name, call.arguments]
    return sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
