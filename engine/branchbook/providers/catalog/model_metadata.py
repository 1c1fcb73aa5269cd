"""Model metadata, and the catalog of it that ships with Branchbook."""

import json
import re
from datetime import date
from functools import cache
from importlib.resources import files

from branchbook.core.base_model import FrozenModel
from branchbook.core.cost import Rates
from branchbook.core.settings import Effort
from branchbook.providers.catalog.providers import Provider

_SNAPSHOT_SUFFIX = re.compile(r"[-@](20\d\d-?\d\d-?\d\d|\d\d-20\d\d|\d\d-\d\d|\d{3,4}|latest)$")
_GATEWAY_PREFIX = re.compile(r"^(.*/)?([a-z]+\.)*(?=[a-z])")


class ModelMetadata(FrozenModel):
    """One source's metadata for a model. A field that is None defers to the next source."""

    name: str | None = None
    released: date | None = None
    context_window: int | None = None
    max_output: int | None = None
    images: bool | None = None
    pdfs: bool | None = None
    tools: bool | None = None
    reasoning: bool | None = None
    efforts: tuple[Effort, ...] | None = None
    rates: Rates | None = None
    # A local server forwards this model's calls to a hosted service, so they are not free.
    hosted: bool | None = None
    # The versioned ids of the model that this alias serves.
    versions: tuple[str, ...] | None = None
    # A catalogue entry that describes a retired model or a variant, and is not offered.
    unlisted: bool | None = None


# By model id.
MetadataById = dict[str, ModelMetadata]


def strip_snapshot_suffix(model_id: str) -> str:
    """Remove the snapshot suffix of `model_id`: `claude-haiku-4-5-20251001` becomes `claude-haiku-4-5`."""
    return _SNAPSHOT_SUFFIX.sub("", model_id)


def strip_gateway_prefix(model_id: str) -> str:
    """Remove the prefix of `model_id`: `openai/gpt-5.5` and `us.openai.gpt-5.5` become `gpt-5.5`."""
    return _GATEWAY_PREFIX.sub("", model_id)


@cache
def get_catalog(provider_id: str) -> MetadataById:
    """Return the current chat models of `provider_id`."""
    return {model_id: metadata for model_id, metadata in _load_catalog(provider_id).items() if not metadata.unlisted}


@cache
def _load_catalog(provider_id: str) -> MetadataById:
    file = files("branchbook_data").joinpath("models", f"{provider_id}.json")
    entries = json.loads(file.read_bytes()) if file.is_file() else {}
    return {model_id: ModelMetadata(**entry) for model_id, entry in entries.items()}


def get_default_models(provider: Provider) -> MetadataById:
    """Return the catalog models to list for `provider` when its live model list is unavailable."""
    if not provider.urls[provider.protocol]:
        return {}
    return get_catalog(provider.catalogues[0] if provider.catalogues else provider.id)


def find_metadata(provider: Provider, model_id: str) -> ModelMetadata | None:
    for source in (provider.id, *provider.catalogues):
        if metadata := _load_catalog(source).get(model_id):
            return metadata
        if metadata := _load_catalog(source).get(strip_snapshot_suffix(model_id)):
            return metadata.copy_with(name=None)
    return None
