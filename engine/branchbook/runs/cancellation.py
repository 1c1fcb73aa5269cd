"""Cancelling a run, on the user's request or at its deadline."""

import asyncio
import time
from collections.abc import Awaitable
from typing import Any

from branchbook.core.failure import Failure


class CallCancelledError(Exception):
    pass


class CallFailedError(Exception):
    """Ends a call with a failure that Branchbook detected, not one that the provider reported."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class CancelScope:
    """Only what is passed to `wait` is ever cancelled, so a stop cannot interrupt the recording of a call."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._is_stopped = self._is_draining = False
        self._awaited_tasks: set[asyncio.Future[Any]] = set()
        self._sleep_tasks: set[asyncio.Future[None]] = set()
        self.reset_deadline()

    def reset_deadline(self) -> None:
        self._deadline = time.monotonic() + self._timeout

    @property
    def remaining_seconds(self) -> float:
        return self._deadline - time.monotonic()

    def stop(self) -> None:
        """Call this on the background loop."""
        self._is_stopped = True
        for task in self._awaited_tasks:
            task.cancel()
        self.drain()

    def drain(self) -> None:
        """Let requests in flight finish, and send no further one. Call this on the background loop."""
        self._is_draining = True
        for task in self._sleep_tasks:
            task.cancel()

    def raise_if_draining(self) -> None:
        if self._is_draining:
            raise CallCancelledError

    async def sleep(self, seconds: float, *, extends_deadline: bool = False) -> None:
        """Sleep for `seconds` before a request, moving the deadline back if `extends_deadline`.

        Raises CallCancelledError as soon as `drain` or `stop` is called.
        """
        self.raise_if_draining()
        start_time, task = time.monotonic(), asyncio.ensure_future(asyncio.sleep(seconds))
        self._sleep_tasks.add(task)
        try:
            await asyncio.wait([task])
        finally:
            self._sleep_tasks.discard(task)
        if extends_deadline:
            self._deadline += time.monotonic() - start_time
        self.raise_if_draining()

    async def wait[T](self, awaitable: Awaitable[T]) -> T:
        task = asyncio.ensure_future(awaitable)
        self._awaited_tasks.add(task)
        if self._is_stopped or self.remaining_seconds <= 0:
            task.cancel()
        timer = asyncio.get_running_loop().call_later(self.remaining_seconds, task.cancel)
        try:
            return await task
        except asyncio.CancelledError:
            if self._is_stopped:
                raise CallCancelledError from None
            message = f"The turn took over {self._timeout:g} s. Retry, or allow it more time in the lane's settings."
            raise CallFailedError(Failure(kind="timeout", message=message)) from None
        finally:
            timer.cancel()
            self._awaited_tasks.discard(task)
