"""The local back end: installs models, and runs each in a worker process."""

import asyncio
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from queue import SimpleQueue
from time import perf_counter

from branchbook.core.base_model import Json
from branchbook.core.errors import InputError
from branchbook.core.ids import generate_id
from branchbook.core.model import EndpointCredentials, Model
from branchbook.core.system.files import expand_path
from branchbook.core.system.workers import WorkerExitedError, WorkerProcess
from branchbook.providers.backends.base import Backend, CallAttempt
from branchbook.providers.backends.local.hub import Download, HubModel, check_runtime, fetch_hub_model
from branchbook.providers.backends.local.model_registry import LocalModel, ModelRegistry
from branchbook.providers.catalog.model_metadata import MetadataById, ModelMetadata
from branchbook.providers.protocols.errors import ProviderError, classify_error

_IDLE_TIMEOUT_SECONDS = 15 * 60
# A Rust backtrace would obscure the cause in every error message.
_WORKER_ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RUST_BACKTRACE": "0",
    "RUST_LOG": "error",
    "NO_COLOR": "1",
}
# The runtime takes only text, and no reasoning effort, whatever a model could do elsewhere.
_TEXT_ONLY = ModelMetadata(images=False, pdfs=False, tools=False, reasoning=False)


class LocalBackend(Backend):
    """The models under `home`. Any thread may call any method."""

    startup_note = "Loading the model"

    def __init__(self, home: Path, idle_seconds: float = _IDLE_TIMEOUT_SECONDS) -> None:
        self._registry = ModelRegistry(home / "models")
        self._idle_seconds = idle_seconds
        self._processes: dict[str, ModelProcess] = {}
        self._load_locks: dict[str, threading.Lock] = {}
        self._lock = threading.Lock()
        # The download in progress, or else the last one.
        self.last_download: Download | None = None

    def list_installed(self) -> list[LocalModel]:
        return self._registry.list_models()

    def list_models(self) -> MetadataById | None:
        return {
            model.id: _TEXT_ONLY.copy_with(name=model.name, context_window=model.context_window)
            for model in self.list_installed()
        } or None

    def validate_model(self, model: Model) -> None:
        self.check_installed(model.id)

    async def start_model(self, model: Model) -> None:
        await asyncio.to_thread(self.load_model, model.id)

    def check_installed(self, model_id: str) -> LocalModel:
        """Return the model `model_id`, without starting it. Raises InputError if anything it needs is missing."""
        model = self._registry.get_model(model_id)
        # The runtime would interpret a nonexistent path as the name of a hub model.
        if not (directory := self._registry.get_files_directory(model)).is_dir():
            raise InputError(
                f"The folder of {model.name} is missing: {directory}. Restore it, or remove the model.",
                hint="local_models",
            )
        check_runtime()
        return model

    def load_model(self, model_id: str) -> None:
        """Block until the model has loaded. Its process is started on first use, and again after it has exited."""
        model = self.check_installed(model_id)
        with self._load_locks.setdefault(model_id, threading.Lock()):
            if (process := self._processes.get(model_id)) and process.wait_until_loaded() is None:
                return
            setup = {
                "model": model.id,
                "directory": str(self._registry.get_files_directory(model)),
                "idle_seconds": self._idle_seconds,
            }
            process = self._processes[model_id] = ModelProcess(
                setup, self._build_thread_environment() | _WORKER_ENVIRONMENT
            )
            if reason := process.wait_until_loaded():
                raise InputError(
                    f"{model.name} cannot be loaded: {reason.rstrip('.')}. Check that it is a "
                    "complete text model that fits in memory, or serve it with Ollama instead."
                )

    def add_folder(self, folder: str | Path) -> LocalModel:
        """Install the model in the directory `folder`. Its files are not moved or copied."""
        input_path = str(folder).strip().strip("\"'")
        try:
            path = expand_path(input_path).resolve()
            if not input_path or not path.is_dir():
                raise InputError(f"There is no folder “{input_path}”. Name the one that holds config.json.")
            return self._registry.add_model(path)
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(f"“{input_path}” cannot be added: {error}. Check its path and permissions.") from None

    def look_up(self, name: str) -> HubModel:
        """Fetch the repository name and download size of the hub model `name`."""
        return fetch_hub_model(name)

    def download(self, models: Sequence[HubModel]) -> Download:
        """Start downloading `models`. Repeating the call while that runs returns the same job."""
        with self._lock:
            download = self.last_download
            if download is None or download.finished:
                download = self.last_download = Download(self._registry, models)
            elif download.requested != tuple(models):
                raise InputError("Another download is running. Wait for it to finish, or cancel it.")
            return download

    def remove(self, model_id: str) -> None:
        """Unload `model_id` and delete its downloaded files. A user's own directory is not deleted."""
        if process := self._processes.get(model_id):
            process.worker.kill()
        try:
            self._registry.remove_model(model_id)
        except OSError as error:
            raise InputError(f"{model_id} cannot be removed: {error}. Close any program that uses its files.") from None

    def close(self) -> None:
        if self.last_download:
            self.last_download.cancel()
        for process in list(self._processes.values()):
            process.worker.kill()

    async def _run_attempt(self, attempt: CallAttempt, credentials: EndpointCredentials, timeout: float) -> None:  # noqa: ASYNC109
        model = attempt.request.model
        try:
            await asyncio.wait_for(self._processes[model.id].stream_reply(attempt), timeout)
        except TimeoutError:
            cause = f"{model.name} did not finish answering within {timeout:g} s"
            raise ProviderError("timeout", cause, transient=True) from None

    def _build_thread_environment(self) -> dict[str, str]:
        # Idle threads busy-wait, so two models that each use every core are far slower than two that split them. The
        # split is equal, whichever starts first, because the models' speeds are compared.
        threads_per_model = max(1, (os.process_cpu_count() or 1) // (2 if len(self.list_installed()) > 1 else 1))
        thread_count = os.environ.get("RAYON_NUM_THREADS", str(threads_per_model))
        return {"RAYON_NUM_THREADS": thread_count, "CANDLE_NUM_THREADS": thread_count}


class ModelProcess:
    """The parent's end of one model's worker. `workers.server` describes the messages.

    Requests are multiplexed over the worker's pipes. Two threads do the I/O, so the event loop never blocks on it.
    """

    def __init__(self, setup: Json, environment: Mapping[str, str]) -> None:
        self.worker = WorkerProcess(f"{__package__}.workers.server", environment)
        self._listeners: dict[str, Callable[[Json], object]] = {}
        # None ends the writer thread.
        self._outbox: SimpleQueue[Json | None] = SimpleQueue()
        self._exit_message: Json | None = None
        self._outbox.put(setup)
        for target in (self._write_messages, self._dispatch_messages):
            threading.Thread(target=target, name="branchbook-local-model", daemon=True).start()

    def wait_until_loaded(self) -> str | None:
        """Block until the worker responds, which resets its idle timeout. If it has exited, return the reason."""
        responses = SimpleQueue[Json]()
        with self._open_request({}, responses.put):
            return responses.get().get("exit_reason")

    async def stream_reply(self, attempt: CallAttempt) -> None:
        """Send the request of `attempt` and decode the response into it. Raises ProviderError."""
        loop, responses, decoder = asyncio.get_running_loop(), asyncio.Queue[Json](), attempt.decoder
        request = {"body": attempt.encoded.body}
        attempt.sent_at, attempt.accepted = perf_counter(), True
        with self._open_request(request, lambda message: loop.call_soon_threadsafe(responses.put_nowait, message)):
            while "event" in (response := await responses.get()):
                decoder.accumulator.arrival_time = perf_counter()
                decoder.feed_event(response["event"])
        if reason := response.get("exit_reason"):
            cause, remedy = (
                f"{attempt.request.model.name} stopped: {reason}",
                "Check that it fits in memory, then retry.",
            )
            raise ProviderError("cut_short" if attempt.has_output else "network", cause, remedy, transient=True)
        if error := response.get("error"):
            # An invalid request, such as one that overflows the window, is rejected before the first chunk.
            attempt.accepted = attempt.has_output or not response["is_invalid"]
            raise (
                classify_error({"message": error, "type": "server_error"})
                if attempt.accepted
                else classify_error(error, 400)
            )
        decoder.handle_done_marker()
        decoder.finish()

    @contextmanager
    def _open_request(self, fields: Json, listener: Callable[[Json], object]) -> Iterator[None]:
        """Send `fields` and pass each response to `listener`, on another thread. Exiting stops the request."""
        request_id = generate_id()
        self._listeners[request_id] = listener
        self._outbox.put({"id": request_id, **fields})
        # Checked after registering, so that an exit at any moment reaches `listener`.
        if self._exit_message:
            listener(self._exit_message)
        try:
            yield
        finally:
            del self._listeners[request_id]
            self._outbox.put({"id": request_id})

    def _write_messages(self) -> None:
        for message in iter(self._outbox.get, None):
            self.worker.send(message)

    def _dispatch_messages(self) -> None:
        try:
            with closing(self.worker):
                while "id" in (message := self.worker.receive()):
                    if listener := self._listeners.get(message["id"]):
                        listener(message)
        except WorkerExitedError as error:
            message = {"exit_reason": str(error)}
        self._exit_message = message
        self._outbox.put(None)
        for listener in self._listeners.copy().values():
            listener(message)
