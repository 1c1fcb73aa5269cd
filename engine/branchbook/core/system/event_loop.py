"""The one background event loop.

Model calls run here, apart from Streamlit's script runs and from any loop of the caller's, such as Jupyter's.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

# Executor threads block on the store, or on a local model that is loading. Every lane may do so at once.
_MAX_EXECUTOR_THREADS = 64

_start_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None


class _ShutdownSafeExecutor(ThreadPoolExecutor):
    """Python shuts down executors before it runs exit handlers, which must still be able to save replies."""

    def submit[**P, T](self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        try:
            return super().submit(function, *args, **kwargs)
        except RuntimeError:
            future: Future[T] = Future()
            threading.Thread(
                target=_resolve_future, args=[future, lambda: function(*args, **kwargs)], daemon=True
            ).start()
            return future


def _resolve_future[T](future: Future[T], function: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)


def get_background_loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _start_lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            _loop.set_default_executor(_ShutdownSafeExecutor(_MAX_EXECUTOR_THREADS, "branchbook-wait"))
            threading.Thread(target=_loop.run_forever, name="branchbook-loop", daemon=True).start()
        return _loop


def submit[T](coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(coroutine, get_background_loop())


def run[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Block until `coroutine` finishes. Calling this from the loop's own thread deadlocks."""
    return submit(coroutine).result()
