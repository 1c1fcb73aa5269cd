"""Looks up models on the Hugging Face hub, and downloads them in the background."""

import os
import re
import shutil
from collections.abc import Sequence
from concurrent.futures import wait
from contextlib import closing, suppress
from importlib.util import find_spec
from math import ceil
from typing import Literal

from filelock import FileLock, Timeout

from branchbook.core.base_model import FrozenModel, Json
from branchbook.core.errors import InputError
from branchbook.core.system.files import restrict_permissions
from branchbook.core.system.jobs import Job
from branchbook.core.system.workers import WorkerExitedError, WorkerProcess
from branchbook.providers.backends.local.model_registry import LocalModel, ModelRegistry, check_required_files

_REPO_PATTERN = re.compile(r"(?:(?:https?://)?(?:huggingface|hf)\.co/)?(\w[\w.-]*/\w[\w.-]*)(?:[/?#].*)?", re.ASCII)
_TIMEOUT_VARIABLES = ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")
_DEFAULT_TIMEOUT_SECONDS, _MAX_TIMEOUT_SECONDS = 10, 86_400


class HubModel(FrozenModel):
    repo: str
    # Bytes to download.
    size: int


# Small enough for any laptop, and only of demo quality. Their sizes are known so that showing them
# needs no request.
STARTER_MODELS = (
    HubModel(repo="HuggingFaceTB/SmolLM2-135M-Instruct", size=271_971_182),
    HubModel(repo="HuggingFaceTB/SmolLM2-360M-Instruct", size=726_585_527),
)


def fetch_hub_model(name: str) -> HubModel:
    """Fetch the size of `name`, which is OWNER/NAME or the URL of a model's page, without downloading the model."""
    match = _REPO_PATTERN.fullmatch(name.strip())
    if not match:
        raise InputError(f"A hub model is named OWNER/NAME, such as {STARTER_MODELS[0].repo}. Check the name.")
    with closing(_start_hub_worker()) as worker:
        sizes = _call_hub_worker(worker, {"repo": match[1]})["sizes"]
    check_required_files(list(sizes), match[1])
    return HubModel(repo=match[1], size=sum(sizes.values()))


def check_runtime() -> None:
    if not (find_spec("mistralrs") and find_spec("huggingface_hub")):
        raise InputError(
            "The runtime for local models is not installed. Install Branchbook again with the extra [local], "
            "or start it from a clone with: python3 run.py"
        )


def _start_hub_worker() -> WorkerProcess:
    check_runtime()
    timeouts = {name: str(_read_timeout(name)) for name in _TIMEOUT_VARIABLES}
    # Without Xet, bytes are written as they arrive, so that progress can be read from the disk.
    switches = {f"HF_HUB_DISABLE_{feature}": "1" for feature in ("XET", "PROGRESS_BARS", "TELEMETRY")}
    return WorkerProcess(f"{__package__}.workers.download", switches | timeouts)


def _read_timeout(variable: str) -> int:
    """Return the timeout in `variable` as an integer. huggingface-hub fails on a fractional, negative or huge value."""
    try:
        seconds = float(os.environ[variable])
    except KeyError, ValueError:
        return _DEFAULT_TIMEOUT_SECONDS
    return ceil(min(seconds, _MAX_TIMEOUT_SECONDS)) if seconds > 0 else _DEFAULT_TIMEOUT_SECONDS


def _call_hub_worker(worker: WorkerProcess, message: Json) -> Json:
    try:
        response: Json = worker.call(message)
    except WorkerExitedError as error:
        response = {"error": str(error)}
    if "error" in response:
        remedy = response.get("remedy", "Check your network and free disk space, then try again.")
        raise InputError(f"{message['repo']} cannot be downloaded: {response['error'].rstrip('.')}. {remedy}")
    return response


class Download(Job[list[LocalModel]]):
    """Downloads some models, and installs them together once all are complete. `total` and `done` are bytes.

    `wait` returns the installed models in the requested order, or an empty list if the download was cancelled.
    """

    def __init__(self, registry: ModelRegistry, requested: Sequence[HubModel]) -> None:
        super().__init__("Downloading")
        self.requested = tuple(requested)
        self._missing_models = [model for model in requested if not registry.find_by_repo(model.repo)]
        self.total = sum(model.size for model in self._missing_models)
        self.models: list[LocalModel] = []
        self._registry = registry
        self._partial_directory = registry.root / ".partial"
        self._worker = _start_hub_worker()
        self.start(Download._run_download)

    @property
    def state(self) -> Literal["running", "done", "failed", "cancelled"]:
        if not self.finished:
            return "running"
        return (
            "failed" if self.outcome.exception() else "done" if len(self.models) == len(self.requested) else "cancelled"
        )

    @property
    def received_bytes(self) -> int:
        """Bytes on disk so far."""
        # Files are renamed as they finish, so one may be gone by the time that it is measured.
        with suppress(OSError):
            bytes_on_disk = sum(path.stat().st_size for path in self._partial_directory.rglob("*") if path.is_file())
            self.done = min(max(self.done, bytes_on_disk), self.total)
        return self.total if self.state == "done" else self.done

    def cancel(self) -> None:
        """Kill the worker, and wait until the partial files are deleted."""
        super().cancel()
        self._worker.kill()
        wait([self.outcome])

    def _run_download(self) -> list[LocalModel]:
        try:
            with closing(self._worker), FileLock(self._registry.root / ".download.lock", timeout=0, mode=0o600):
                restrict_permissions(self._registry.root)
                self._install_models()
                self.models = [
                    model for requested in self.requested if (model := self._registry.find_by_repo(requested.repo))
                ]
        except Timeout:
            raise InputError("Another Branchbook is downloading a model. Try again when it has finished.") from None
        except InputError:
            if not self.cancelled.is_set():
                raise
        except OSError as error:
            raise InputError(f"{self._registry.root} cannot be written: {error.strerror}. Check the disk.") from None
        return self.models

    def _install_models(self) -> None:
        # Delete any partial files of a process that was killed.
        shutil.rmtree(self._partial_directory, ignore_errors=True)
        if (free_bytes := shutil.disk_usage(self._registry.root).free) < self.total:
            raise InputError(
                f"The download needs {format_download_size(self.total)}, and {self._registry.root} has "
                f"{format_download_size(free_bytes)} free. Free disk space there, then try again."
            )
        directories = {
            model.repo: self._partial_directory / str(index) for index, model in enumerate(self._missing_models)
        }
        try:
            for repo, directory in directories.items():
                _call_hub_worker(self._worker, {"repo": repo, "directory": str(directory)})
            for repo, directory in directories.items():
                self._registry.add_model(directory, repo)
        finally:
            shutil.rmtree(self._partial_directory, ignore_errors=True)


def format_download_size(size: int) -> str:
    return f"{size / 1e6:.0f} MB" if size < 999.5e6 else f"{size / 1e9:,.1f} GB"
