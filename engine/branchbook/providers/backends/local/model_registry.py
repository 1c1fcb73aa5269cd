"""The installed models. Each has a directory that holds its record and, if it was downloaded, its files."""

import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from pydantic import ValidationError

from branchbook.core.base_model import FrozenModel
from branchbook.core.errors import InputError
from branchbook.core.system.files import restrict_permissions

_RECORD_FILENAME = "branchbook.json"
_REQUIRED_FILES = ("config.json", "tokenizer.json", "*.safetensors")


class LocalModel(FrozenModel):
    id: str
    name: str
    context_window: int
    # Bytes of weights on disk.
    size: int
    # The source: a hub repository, or a user's directory, which is read in place and never modified.
    repo: str | None = None
    folder: Path | None = None

    @property
    def ref(self) -> str:
        """The name that users type. It reaches this model even if config.toml has another connection `local`."""
        return f"local/{self.id}"


class ModelRegistry:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()

    def list_models(self) -> list[LocalModel]:
        models = []
        for record_path in sorted(self.root.glob(f"*/{_RECORD_FILENAME}")):
            # A corrupt record must not hide the other models. Adding its model again replaces it.
            with suppress(OSError, ValidationError):
                model = LocalModel.model_validate_json(record_path.read_bytes())
                models.append(model.copy_with(id=record_path.parent.name))
        return models

    def get_model(self, model_id: str) -> LocalModel:
        models = {model.id: model for model in self.list_models()}
        if model_id not in models:
            remedy = f"Choose one of {', '.join(models)}, or add" if models else "Add"
            raise InputError(f"The local model {model_id} is not installed. {remedy} it.", hint="local_models")
        return models[model_id]

    def find_by_repo(self, repo: str) -> LocalModel | None:
        """Return the model that was downloaded from `repo`. Repository names are case-insensitive."""
        return next((model for model in self.list_models() if (model.repo or "").lower() == repo.lower()), None)

    def get_files_directory(self, model: LocalModel) -> Path:
        return model.folder or self.root / model.id / "files"

    def add_model(self, source_directory: Path, repo: str | None = None) -> LocalModel:
        """Register the model in `source_directory`. If `repo` is given, the directory is moved under `root`."""
        check_required_files([path.name for path in source_directory.iterdir()], repo or str(source_directory))
        name = repo.rpartition("/")[2] if repo else _derive_model_name(source_directory)
        context_window = _read_context_window(source_directory, repo or str(source_directory))
        with FileLock(self.root / ".lock", mode=0o600):
            models = self.list_models()
            for model in models:
                if self.get_files_directory(model) == source_directory:
                    return model
            # A model whose record is corrupt is replaced.
            preferred = self.root / _create_id(name, set())
            if (preferred / _RECORD_FILENAME).exists() and all(model.id != preferred.name for model in models):
                _delete_model(preferred)
            model = LocalModel(
                id=_create_id(name, {path.name.lower() for path in self.root.iterdir()}),
                name=name,
                context_window=context_window,
                size=sum(path.stat().st_size for path in source_directory.glob("*.safetensors")),
                repo=repo,
                folder=None if repo else source_directory,
            )
            directory = self.root / model.id
            directory.mkdir()
            if repo:
                source_directory.rename(self.get_files_directory(model))
            (directory / _RECORD_FILENAME).write_text(model.model_dump_json(indent=2), encoding="utf-8")
            restrict_permissions(self.root, recursive=True)
        return model

    def remove_model(self, model_id: str) -> None:
        _delete_model(self.root / self.get_model(model_id).id)


def _delete_model(directory: Path) -> None:
    """Delete the record and the downloaded files. Anything else in `directory` is the user's, and stays."""
    files_directory = directory / "files"
    # huggingface-hub writes NAME.metadata there for each file that it downloads.
    hub_cache = files_directory / ".cache" / "huggingface"
    for metadata in hub_cache.glob("download/*.metadata"):
        (files_directory / metadata.stem).unlink(missing_ok=True)
    shutil.rmtree(hub_cache, ignore_errors=True)
    (directory / _RECORD_FILENAME).unlink()
    for parent in (hub_cache.parent, files_directory, directory):
        with suppress(OSError):
            parent.rmdir()


def check_required_files(names: list[str], source: str) -> None:
    if missing := [pattern for pattern in _REQUIRED_FILES if not any(Path(name).match(pattern) for name in names)]:
        raise InputError(
            f"{source} has no {' and no '.join(missing)}. Choose a chat model in Hugging Face's "
            "safetensors format, or serve a GGUF file with Ollama or llama.cpp."
        )


def _read_context_window(source_directory: Path, source: str) -> int:
    with suppress(ValueError, KeyError, TypeError, OverflowError):
        if (
            context_window := int(
                json.loads((source_directory / "config.json").read_bytes())["max_position_embeddings"]
            )
        ) > 0:
            return context_window
    raise InputError(
        f"The config.json of {source} does not give a context window (max_position_embeddings). "
        "Choose a text-only chat model, such as one of the Llama, Qwen or SmolLM families."
    )


def _derive_model_name(source_directory: Path) -> str:
    # The hub's cache keeps a model in models--OWNER--NAME/snapshots/COMMIT.
    if source_directory.parent.name == "snapshots":
        return source_directory.parent.parent.name.rpartition("--")[2]
    return source_directory.name


def _create_id(name: str, existing_ids: set[str]) -> str:
    stem = re.sub(r"[^a-z0-9._]+", "-", name.lower()).strip("-.") or "model"
    candidates = [stem, *(f"{stem}-{suffix}" for suffix in range(2, len(existing_ids) + 2))]
    return next(candidate for candidate in candidates if candidate not in existing_ids)
