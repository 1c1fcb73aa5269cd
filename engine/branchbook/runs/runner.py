"""Starting, awaiting and stopping lanes. Each runs as its own task, so a slow one never blocks another."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self, Unpack

from branchbook.core.errors import StoreError
from branchbook.core.lane_state import LaneState
from branchbook.core.notebook import Lane
from branchbook.core.reply import Reply
from branchbook.core.system import event_loop
from branchbook.core.tree import Tree
from branchbook.runs.dependencies import RunDependencies
from branchbook.runs.lane_run import LaneRun, RunFlags

if TYPE_CHECKING:
    import pandas as pd

_FIRST_TOKEN_POLL_SECONDS = 0.01
# Another process can delete a notebook, and cannot notify this one.
_DELETION_POLL_SECONDS = 0.25


class Runner:
    def __init__(self, services: RunDependencies) -> None:
        self._services = services
        # Keyed by result: a callback that referenced the run would form a cycle, which keeps its request in memory.
        self._runs: dict[object, LaneRun] = {}
        self._deletion_watcher: asyncio.Task[None] | None = None

    def start(self, lane: Lane, tree: Tree, reply_id: str, **flags: Unpack[RunFlags]) -> LaneRun:
        """Run `reply_id` in `lane`. It must already be stored as running: a call is recorded before it is sent."""
        reply = tree.get_reply(reply_id)
        is_queued = reply.follows is not None and tree.get_reply(reply.follows).status == "running"
        run = LaneRun(self._services, lane, reply, is_queued=is_queued, **flags)
        # In this order, a Ctrl-C in between cannot leave `close` waiting for a run that never began.
        event_loop.submit(run.run())
        self._runs[run.result] = run
        run.result.add_done_callback(self._runs.pop)
        event_loop.get_background_loop().call_soon_threadsafe(self._start_deletion_watcher)
        return run

    def get_runs(self, notebook_id: str | None = None, reply_id: str | None = None) -> list[LaneRun]:
        return [
            run
            for run in list(self._runs.values())
            if notebook_id in (None, run.call.reply.notebook) and reply_id in (None, run.call.reply.id)
        ]

    def close(self) -> None:
        runs = self.get_runs()
        stop_runs(runs)
        wait([run.result for run in runs])
        self._services.recorder.retry_unsaved()

    def _start_deletion_watcher(self) -> None:
        if self._deletion_watcher is None or self._deletion_watcher.done():
            self._deletion_watcher = asyncio.create_task(self._watch_deletions())

    async def _watch_deletions(self) -> None:
        while self._runs:
            await asyncio.sleep(_DELETION_POLL_SECONDS)
            await asyncio.to_thread(self._stop_deleted_notebooks)

    def _stop_deleted_notebooks(self) -> None:
        for notebook_id in {run.call.reply.notebook for run in self.get_runs()}:
            with suppress(StoreError):
                if (tree := self._services.store.find_tree(notebook_id)) and tree.notebook.deleted:
                    stop_runs(self.get_runs(notebook_id))


@dataclass(frozen=True, repr=False)
class Turn:
    """A handle on the lanes that one prompt was sent to."""

    notebook: str
    cell: str
    # Empty when the same request had already been made, as after a double click.
    runs: Sequence[LaneRun] = ()
    # The state of each lane before the prompt. Those of kind "out" were not sent it.
    lane_states: Sequence[LaneState] = ()

    @property
    def done(self) -> bool:
        return all(run.result.done() for run in self.runs)

    @property
    def replies(self) -> list[Reply]:
        """Each lane's last reply, in lineup order, with the output received so far."""
        return [run.result.result() if run.result.done() else run.call.get_progress()[0] for run in self.runs]

    @property
    def blocked_lanes(self) -> list[LaneState]:
        return [lane_state for lane_state in self.lane_states if lane_state.kind == "out"]

    def wait(self, timeout: float | None = None) -> Self:
        """Wait up to `timeout` seconds.

        Ctrl-C, or interrupting a Jupyter kernel, stops the lanes and keeps their output.
        """
        results = [run.result for run in self.runs]
        try:
            wait(results, timeout)
        except KeyboardInterrupt:
            self.stop()
            wait(results)
            raise
        return self

    def wait_for_first_tokens(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline and not all(run.result.done() or run.call.version for run in self.runs):
            time.sleep(_FIRST_TOKEN_POLL_SECONDS)

    def stop(self) -> None:
        stop_runs(self.runs)

    def frame(self) -> pd.DataFrame:
        from branchbook.core.dataframes import build_reply_frame

        return build_reply_frame(self.replies)

    def __repr__(self) -> str:
        lanes = ", ".join(f"{reply.model}: {reply.status}" for reply in self.replies)
        return f"<Turn in notebook {self.notebook}: {lanes}>"


def stop_runs(runs: Sequence[LaneRun]) -> None:
    for run in runs:
        event_loop.get_background_loop().call_soon_threadsafe(run.cancel_scope.stop)
