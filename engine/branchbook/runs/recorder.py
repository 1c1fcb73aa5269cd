"""Recording running calls: periodic checkpoints, and batched commits when they end."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from branchbook.core.base_model import Json
from branchbook.core.errors import StoreError
from branchbook.core.reply import Reply
from branchbook.runs.active_call import ActiveCall
from branchbook.store.store import Store

# At most this much of a reply is lost if the process is killed.
_CHECKPOINT_SECONDS = 2


class Recorder:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.active_calls: dict[str, ActiveCall] = {}
        # Ended replies that could not be saved, as on a full disk. They were paid for, so they
        # stay readable here, and saving them is retried.
        self.unsaved: dict[str, tuple[Reply, Json | None]] = {}
        # Ended replies that wait for the store, each with its request as sent.
        self._pending: dict[str, tuple[Reply, Json | None]] = {}
        self._checkpoint_task: asyncio.Task[None] | None = None

    def track(self, reply: Reply) -> ActiveCall:
        call = self.active_calls[reply.id] = ActiveCall(reply)
        return call

    def start_checkpoints(self) -> None:
        if self._checkpoint_task is None or self._checkpoint_task.done():
            self._checkpoint_task = asyncio.create_task(self._run_checkpoints())

    async def finish(
        self,
        call: ActiveCall,
        reply: Reply,
        successor: Reply | None = None,
        on_commit: Callable[[], None] | None = None,
    ) -> Reply | None:
        """Store the ended `reply` and its `successor`, and run `on_commit`, all in one transaction.

        Return `successor` once it is stored, and so may be sent.
        """
        try:
            successor = await asyncio.to_thread(self._commit, call, reply, successor, on_commit)
        except StoreError as error:
            self.unsaved[reply.id] = reply, call.get_sent_request()
            self.active_calls[reply.id] = ActiveCall(
                reply.copy_with(notices=(*reply.notices, f"Not saved yet, so copy it. {error}"))
            )
            self._store.notify_listeners()
            return None
        del self.active_calls[reply.id]
        return successor

    def retry_unsaved(self) -> None:
        with suppress(StoreError):
            for reply, request in list(self.unsaved.values()):
                self._write_replies([(reply, request)])
                self.unsaved.pop(reply.id, None)
                self.active_calls.pop(reply.id, None)

    def _commit(
        self, call: ActiveCall, reply: Reply, successor: Reply | None, on_commit: Callable[[], None] | None
    ) -> Reply | None:
        """Replies that end while the store is busy are written together, by the first thread to get its lock."""
        entry = {reply.id: (reply, call.get_sent_request())}
        can_batch = successor is None and on_commit is None
        if can_batch:
            self._pending.update(entry)
        with self._store.write_lock:
            if can_batch and self._pending.pop(reply.id, None) is None:
                return None
            batch = self._pending | entry
            with self._store.transaction():
                self._write_replies(list(batch.values()))
                if on_commit:
                    on_commit()
                stored = self._store.add_replies(reply.notebook, [successor])[0] if successor else None
            # Only after the commit, so that after a failure each of the other threads retries its own reply.
            for reply_id in batch:
                self._pending.pop(reply_id, None)
        return stored

    def _write_replies(self, ended: list[tuple[Reply, Json | None]]) -> None:
        with self._store.transaction():
            self._store.update_replies([reply for reply, _ in ended])
            self._store.requests.put([(reply, request) for reply, request in ended if request])

    async def _run_checkpoints(self) -> None:
        saved_versions: dict[ActiveCall, int | None] = {}
        while self.active_calls:
            await asyncio.sleep(_CHECKPOINT_SECONDS)
            versions = {call: call.version for call in list(self.active_calls.values())}
            # Between attempts a call is unbilled. Saving that would lose the next attempt's cost after a kill.
            changed_calls = [
                call for call, version in versions.items() if version not in (None, saved_versions.get(call))
            ]
            saved_versions = versions
            if changed_calls or self.unsaved:
                await asyncio.to_thread(self._save_checkpoint, changed_calls)

    def _save_checkpoint(self, calls: list[ActiveCall]) -> None:
        self.retry_unsaved()
        if calls:
            # Under the lock, so that an attempt that has just ended cannot overwrite the next one's reservation.
            with suppress(StoreError), self._store.write_lock:
                self._store.update_replies([call.build_reply("running") for call in calls if call.attempt])
