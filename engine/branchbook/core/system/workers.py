"""Worker processes, for work that must be interruptible or isolated: local models, user SQL, checks and SymPy.

Messages are JSON lines on the worker's standard input and output. A worker exits when its standard input
closes, which the operating system guarantees however the parent ends. Every worker imports this module, so it
imports only the standard library.
"""

import faulthandler
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any, cast

_LOG_TAIL_BYTES = 2000


class WorkerExitedError(Exception):
    """The message gives the worker's exit status and the last line of its standard error."""


class _Channel:
    """One end of the pipes between a parent and its worker."""

    def __init__(self, writer: IO[bytes]) -> None:
        self._writer = writer
        self._write_lock = threading.Lock()

    def send(self, message: object, payload: bytes = b"") -> None:
        """Write `message` as JSON, then `payload` as it is. Thread-safe. `receive` reports a closed pipe."""
        line = json.dumps(message).encode() + b"\n"
        with self._write_lock, suppress(OSError, ValueError):
            self._writer.writelines((line, payload))
            self._writer.flush()


class WorkerProcess(_Channel):
    """The parent's end. It runs `module` with `environment` added to the parent's variables."""

    def __init__(self, module: str, environment: Mapping[str, str] | None = None) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        self._process = subprocess.Popen(
            # -P keeps files in the working directory from shadowing libraries.
            [sys.executable, "-P", "-m", module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **(environment or {})},
            # Ctrl+C, or an interrupt in Jupyter, is meant only for the parent.
            start_new_session=True,
        )
        super().__init__(cast("IO[bytes]", self._process.stdin))
        self._reader = cast("IO[bytes]", self._process.stdout)

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def receive(self) -> Any:
        """Block until the next message. If the worker has exited, close it and raise WorkerExitedError."""
        try:
            return json.loads(self._reader.readline())
        except OSError, ValueError:
            raise self._close_with_error() from None

    def receive_payload(self, byte_count: int) -> bytes:
        """Read the payload that follows a message. The message must give its `byte_count`."""
        if len(payload := self._reader.read(byte_count)) < byte_count:
            raise self._close_with_error()
        return payload

    def call(self, request: object) -> Any:
        self.send(request)
        return self.receive()

    def kill(self) -> None:
        """End the process, which unblocks any other thread that is in `send` or `receive`."""
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self.kill()
        for stream in (self._writer, self._reader, self._log):
            with suppress(OSError):
                stream.close()

    def _close_with_error(self) -> WorkerExitedError:
        self.kill()
        last_line = "" if self._log.closed else read_log_tail(self._log).strip().rpartition("\n")[2]
        self.close()
        message = f"its process ended with status {self._process.returncode}"
        return WorkerExitedError(f"{message} ({last_line})" if last_line else message)


def read_log_tail(log: IO[bytes]) -> str:
    """Return the end of `log`, the file that holds a child process's standard error."""
    log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
    return log.read().decode(errors="replace")


class ParentChannel(_Channel):
    """The worker's end. A thread puts the parent's messages into `messages`."""

    def __init__(self) -> None:
        # Libraries log to standard output, so messages use a private duplicate of it.
        super().__init__(os.fdopen(os.dup(1), "wb"))
        os.dup2(2, 1)
        self.messages: SimpleQueue[Any] = SimpleQueue()
        threading.Thread(target=self._read_messages, daemon=True).start()

    def _read_messages(self) -> None:
        # A daemon thread that is blocked on `sys.stdin` would abort the interpreter's shutdown.
        for line in os.fdopen(os.dup(0), "rb"):
            with suppress(ValueError):  # The parent was killed in the middle of a line.
                self.messages.put(json.loads(line))
        os._exit(0)


class PredicateWorker:
    """Calls the predicate that `module` passes to `serve_predicate`. It starts on first use and after a timeout."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._worker: WorkerProcess | None = None
        self._lock = threading.Lock()

    def call(self, *arguments: object, timeout_seconds: float) -> bool | None:
        """Return the predicate's result for `arguments`, or None if it exceeded `timeout_seconds` or raised."""
        with self._lock, suppress(WorkerExitedError):
            if not (self._worker and self._worker.is_running):
                self.close()
                self._worker = WorkerProcess(self._module)
            try:
                return bool(self._worker.call([timeout_seconds, arguments]))
            except BaseException:
                # After an interrupt, the next call would otherwise read this call's response.
                self.close()
                raise
        return None

    def close(self) -> None:
        if self._worker:
            self._worker.close()


def serve_predicate(predicate: Callable[..., object]) -> None:
    """Answer a `PredicateWorker`. The process exits when a call exceeds its timeout, even one that holds the GIL."""
    parent = ParentChannel()
    while True:
        timeout_seconds, arguments = parent.messages.get()
        faulthandler.dump_traceback_later(timeout_seconds, exit=True)
        result = bool(predicate(*arguments))
        faulthandler.cancel_dump_traceback_later()
        parent.send(result)
