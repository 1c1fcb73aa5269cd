"""Background jobs with progress reporting and cancellation."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from decimal import Decimal
from typing import Any, Self

from branchbook.core.formatting import format_count
from branchbook.core.overrun import CostProjection, is_overrun

# How long closing waits for the calls in flight of a job that nobody has cancelled.
_CLOSE_TIMEOUT_SECONDS = 5
_logger = logging.getLogger(__name__)


class Job[T]:
    """The job's function updates `total`, `done`, `failed` and `note`, and returns early once `cancelled` is set.

    A function that calls models also starts no call while `paused`, and stops its in-flight calls once `stopped` is
    set.
    """

    def __init__(self, title: str, *, pause_on_overrun: bool = False) -> None:
        self.title = title
        self.total = self.done = self.failed = self.in_flight_count = 0
        self.note = ""
        self.cancelled = threading.Event()
        self.stopped = threading.Event()
        self.outcome: Future[T] = Future()
        # The latest cost projection that substantially exceeded the quote.
        self.overrun: CostProjection | None = None
        self._pause_on_overrun = pause_on_overrun
        self._is_awaiting_resume = False
        self._accepted_usd = Decimal(0)
        self._overrun_lock = threading.Lock()

    @property
    def finished(self) -> bool:
        return self.outcome.done()

    @property
    def fraction(self) -> float:
        return min(1.0, self.done / self.total) if self.total else 0.0

    @property
    def paused(self) -> bool:
        """Whether it waits for `resume` or `cancel`, because of `overrun`."""
        return self._is_awaiting_resume and not self.cancelled.is_set() and not self.finished

    def start(self, work: Callable[[Self], T]) -> None:
        """Run `work` on a new thread. Its result or exception goes to `outcome`."""
        threading.Thread(target=_run_job, args=[self, work], name=self.title, daemon=True).start()

    def cancel(self) -> None:
        """Start nothing more. Calls in flight finish, since they are billed either way."""
        self.cancelled.set()

    def stop(self) -> None:
        """Cancel, and stop the calls in flight too."""
        self.stopped.set()
        self.cancel()

    def cancel_with_notice(self) -> None:
        """Cancel for a first Ctrl-C, and log what a second one does."""
        if not self.cancelled.is_set():
            self.cancel()
            if count := self.in_flight_count:
                _logger.warning("Cancelled. Waiting for %s in flight; Ctrl-C stops them.", format_count(count, "call"))

    def resume(self) -> None:
        """Accept the projected cost and continue. The job pauses again if it substantially exceeds that cost."""
        with self._overrun_lock:
            self._accepted_usd = self.overrun.projected_usd if self.overrun else Decimal(0)
            self._is_awaiting_resume = False

    def check_projection(self, projection: CostProjection, *, has_pending_calls: bool) -> None:
        """Check `projection` after each call.

        An overrun pauses the job if `pause_on_overrun` and `has_pending_calls` are true, and is otherwise logged.
        """
        with self._overrun_lock:
            if self._is_awaiting_resume:
                self.overrun = projection
            elif is_overrun(projection.projected_usd, max(projection.quoted_usd, self._accepted_usd)):
                self.overrun, self._accepted_usd = projection, projection.projected_usd
                self._is_awaiting_resume = self._pause_on_overrun and has_pending_calls
                if not self._is_awaiting_resume and not self.cancelled.is_set():
                    _logger.warning("%s", projection)

    def wait(self) -> T:
        """Block until the result. Ctrl-C cancels the job and lets in-flight calls finish; a second one stops them."""
        try:
            return self.outcome.result()
        except KeyboardInterrupt:
            self.cancel_with_notice()
            _drain_jobs([self])
            raise


class JobRegistry:
    """The workspace's jobs, by key. They outlive page reloads and navigation."""

    def __init__(self) -> None:
        self._latest_by_key: dict[str, Job[Any]] = {}
        self._start_lock = threading.Lock()

    def start[T](self, key: str, title: str, work: Callable[[Job[T]], T], *, pause_on_overrun: bool = False) -> Job[T]:
        """Run `work` as a new job. If a job with `key` is running, return that one, so a double click is harmless."""
        with self._start_lock:
            if (running_job := self._latest_by_key.get(key)) and not running_job.finished:
                return running_job
            job = self._latest_by_key[key] = Job[T](title, pause_on_overrun=pause_on_overrun)
        job.start(work)
        return job

    def find(self, key: str) -> Job[Any] | None:
        return self._latest_by_key.get(key)

    def close(self) -> None:
        """End every job. For one that was already cancelled, wait for its in-flight calls without a timeout."""
        jobs = list(self._latest_by_key.values())
        uncancelled = [job for job in jobs if not job.cancelled.is_set()]
        for job in uncancelled:
            job.cancel()
        _drain_jobs(uncancelled, _CLOSE_TIMEOUT_SECONDS)
        _drain_jobs(jobs)


def _drain_jobs(jobs: Sequence[Job[Any]], timeout: float | None = None) -> None:
    """Wait for cancelled jobs to end. After `timeout` seconds or a Ctrl-C, stop their calls in flight."""
    futures = [job.outcome for job in jobs]
    with suppress(KeyboardInterrupt):
        wait(futures, timeout)
    for job in jobs:
        if not job.finished:
            job.stop()
    wait(futures)


def _run_job[T](job: Job[T], work: Callable[[Job[T]], T]) -> None:
    try:
        job.outcome.set_result(work(job))
    except Exception as error:
        job.outcome.set_exception(error)
