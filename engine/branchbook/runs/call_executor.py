"""Executes one model call: budget admission, sending, retries and the final record."""

import asyncio
import random
import time
from collections.abc import Awaitable

from branchbook.core.call import Request
from branchbook.core.errors import BranchbookError, log_unexpected_error
from branchbook.core.failure import Failure
from branchbook.core.hints import get_hint
from branchbook.core.ids import generate_id
from branchbook.core.model import EndpointCredentials
from branchbook.core.reply import Attempt, Reply
from branchbook.providers.backends.base import CallAttempt
from branchbook.runs.active_call import ActiveCall
from branchbook.runs.admission import AdmissionTicket
from branchbook.runs.cancellation import CallCancelledError, CallFailedError, CancelScope
from branchbook.runs.dependencies import RunDependencies
from branchbook.runs.reservations import BudgetWait, Reservation

_MAX_RETRIES = 2
_INITIAL_BACKOFF_SECONDS = 0.5
_MAX_RETRY_AFTER_SECONDS = 120
# A call that waits for budget retries when any process writes. A raised limit or a killed process writes nothing.
_BUDGET_POLL_SECONDS, _BUDGET_RECHECK_SECONDS = 0.02, 1


class CallExecutor:
    def __init__(self, dependencies: RunDependencies, cancel_scope: CancelScope, timeout: float) -> None:
        self.dependencies = dependencies
        self.cancel_scope = cancel_scope
        # Every call that has ended, whatever its purpose.
        self.finished_calls: list[Reply] = []
        self._timeout = timeout

    async def send(self, call: ActiveCall, request: Request, adaptations: tuple[str, ...] = ()) -> None:
        """Send `request`, with retries. Afterwards `call` holds the last attempt, whether or not it succeeded."""
        connections = self.dependencies.connections
        backend = connections.get_backend(request.model)
        call.note = backend.startup_note or call.note
        credentials = await self.cancel_scope.wait(asyncio.to_thread(connections.get_credentials, request.model))
        await self.cancel_scope.wait(backend.start_model(request.model))
        deadline, remaining_seconds = time.monotonic() + self._timeout, self._timeout
        for retry_count in range(_MAX_RETRIES + 1):
            queued_at = time.monotonic()
            attempt, reservation = await self._wait_for_admission(call, request)
            deadline += time.monotonic() - queued_at
            call.reply = call.reply.copy_with(adaptations=adaptations + attempt.encoded.adaptations)
            await self.cancel_scope.wait(self._send_attempt(call, attempt, reservation, credentials, remaining_seconds))
            delay_seconds = _compute_retry_delay(attempt, retry_count) if backend.can_retry(attempt) else None
            if delay_seconds is None or delay_seconds >= min(
                deadline - time.monotonic(), self.cancel_scope.remaining_seconds
            ):
                return
            failure = await self.record_failed_attempt(call, delay_seconds)
            call.start_countdown(f"{failure.kind.replace('_', ' ').capitalize()}. Trying again", delay_seconds)
            await self.cancel_scope.sleep(delay_seconds)
            remaining_seconds = max(0.1, round(deadline - time.monotonic(), 1))

    async def record_failed_attempt(self, call: ActiveCall, delay_seconds: float = 0) -> Failure:
        """Record the failed attempt of `call` before a retry. One that may have been billed gets a ledger row."""
        return await asyncio.to_thread(self._store_failed_attempt, call, delay_seconds)

    async def run_auxiliary_call(self, reply: Reply, request: Request) -> Reply:
        """Run `request` as an auxiliary call, such as a summary, and record it in the ledger as `reply`."""
        [reply] = await asyncio.to_thread(self.dependencies.store.add_replies, reply.notebook, [reply])
        call = self.dependencies.recorder.track(reply)
        self.dependencies.recorder.start_checkpoints()
        reply = await finalize_call(call, self.send(call, request))
        if reply.is_cut_by_budget and reply.status == "complete":
            # Part of a summary, description or verdict must never be used as if it were complete.
            message = f"Your spending limit cut it off at {reply.budget_cap:,} tokens. Raise the limit."
            reply = reply.copy_with(
                status="failed", error=Failure(kind="limit", message=message, hint="spending_limit")
            )
        await self.dependencies.recorder.finish(call, reply)
        if reply.was_sent:
            self.finished_calls.append(reply)
        if reply.status == "stopped":
            raise CallCancelledError
        return reply

    async def _wait_for_admission(self, call: ActiveCall, request: Request) -> tuple[CallAttempt, Reservation | None]:
        """Wait until the spending limits admit `request`. Raises CallFailedError if they cannot."""
        while True:
            self.cancel_scope.raise_if_draining()
            ticket, attempt = await asyncio.to_thread(self._request_admission, call, request)
            if isinstance(decision := ticket.decision, Failure):
                raise CallFailedError(decision)
            if not isinstance(decision, BudgetWait):
                return attempt, decision
            call.show_waiting(f"Waiting for other calls to finish, to stay under the {decision.limit_name} limit")
            recheck_at = time.monotonic() + _BUDGET_RECHECK_SECONDS
            while self.dependencies.store.get_version() == ticket.store_version and time.monotonic() < recheck_at:
                await self.cancel_scope.sleep(_BUDGET_POLL_SECONDS, extends_deadline=True)

    def _request_admission(self, call: ActiveCall, request: Request) -> tuple[AdmissionTicket, CallAttempt]:
        admission, attempt = self.dependencies.admission, CallAttempt(request)
        ticket = admission.create_ticket(call, request, attempt.encoded)
        if isinstance(decision := admission.decide(ticket), Reservation):
            attempt = CallAttempt(decision.apply_to(request))
        return ticket, attempt

    def _store_failed_attempt(self, call: ActiveCall, delay_seconds: float) -> Failure:
        """Also releases the reservation: a call that waited for budget while holding some could deadlock."""
        store, failed_reply = self.dependencies.store, call.build_reply()
        assert failed_reply.error
        attempts = (*call.reply.attempts, Attempt(error=failed_reply.error, waited_s=delay_seconds))
        released_reply, retry_calls = call.reply.release_reservation().copy_with(attempts=attempts), []
        if failed_reply.cost.source not in ("unbilled", "free", "plan"):
            retry_calls.append(
                failed_reply.copy_without_content().copy_with(
                    id=generate_id(), purpose="retry", follows=None, subject=failed_reply.id
                )
            )
        with store.write_lock:
            with store.transaction():
                retry_calls = store.add_replies(failed_reply.notebook, retry_calls)
                store.update_replies([released_reply])
            # Only now, so that the reply keeps the cost if that row could not be written.
            call.attempt, call.reply = None, released_reply
        self.finished_calls += retry_calls
        return failed_reply.error

    async def _send_attempt(
        self,
        call: ActiveCall,
        attempt: CallAttempt,
        reservation: Reservation | None,
        credentials: EndpointCredentials,
        remaining_seconds: float,
    ) -> None:
        self.cancel_scope.raise_if_draining()
        call.begin_attempt(attempt, reservation)
        await self.dependencies.connections.get_backend(attempt.request.model).send(
            attempt, credentials, remaining_seconds
        )


async def finalize_call(call: ActiveCall, work: Awaitable[None]) -> Reply:
    """Await `work` and return the priced `Reply` for `call`.

    Cancellation gives status "stopped", and any other exception gives "failed".
    """
    try:
        await work
    except CallCancelledError:
        return await asyncio.to_thread(call.build_reply, "stopped")
    except CallFailedError as error:
        failure = error.failure
    except BranchbookError as error:
        failure = Failure(kind="bad_request", message=str(error), hint=get_hint(str(error)))
    except Exception as error:
        # An internal error must still end the reply, or its lane would wait indefinitely.
        failure = Failure(kind="bad_request", message=log_unexpected_error(error))
    else:
        return await asyncio.to_thread(call.build_reply)
    return await asyncio.to_thread(call.build_reply, "failed", failure)


def _compute_retry_delay(attempt: CallAttempt, retry_count: int) -> float | None:
    """Seconds until the next attempt, or None if there should be none."""
    failure = attempt.failure
    if failure is None or not failure.transient or retry_count == _MAX_RETRIES:
        return None
    if failure.retry_after is not None:
        return failure.retry_after if failure.retry_after <= _MAX_RETRY_AFTER_SECONDS else None
    return float(_INITIAL_BACKOFF_SECONDS * 2**retry_count * random.uniform(0.75, 1))
