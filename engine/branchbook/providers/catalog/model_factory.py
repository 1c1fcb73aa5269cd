"""Builds a `Model` from its metadata. Precedence: config.toml, the live model list, the catalog, then defaults."""

from typing import Any

from branchbook.core.cost import Rates
from branchbook.core.errors import InputError
from branchbook.core.formatting import find_close_matches, truncate_line
from branchbook.core.model import Connection, MetadataSource, Model
from branchbook.core.quirks import Quirks
from branchbook.core.settings import EFFORTS
from branchbook.providers.catalog.config import ModelConfig
from branchbook.providers.catalog.model_metadata import ModelMetadata, find_metadata, get_catalog, strip_gateway_prefix
from branchbook.providers.catalog.pricing import is_known_model, merge_rates
from branchbook.providers.catalog.providers import GATEWAY, Provider, get_providers
from branchbook.providers.catalog.quirks import get_quirks
from branchbook.providers.protocols.registry import get_protocol_spec

CAPABILITIES = ("images", "pdfs", "tools", "reasoning")
CONFIG_RATE_SOURCE = "your settings"

_ASSUMED_HOSTED = ModelMetadata(context_window=128_000, images=False, pdfs=False, tools=True, reasoning=False)
_ASSUMED_LOCAL = _ASSUMED_HOSTED.copy_with(context_window=8192)
# Only Ollama's native protocol can request a context window. Over the others, this is Ollama's minimum.
_ASSUMED_OLLAMA_COMPATIBILITY_API = _ASSUMED_HOSTED.copy_with(context_window=4096)
_FIELDS = ("name", "released", "context_window", "max_output", "efforts", *CAPABILITIES)


def build_model(
    connection: Connection, model_id: str, model_config: ModelConfig | None, live_metadata: ModelMetadata | None
) -> Model:
    if live_metadata and live_metadata.hosted and connection.billing == "local":
        connection = connection.copy_with(billing="key")
    provider = get_providers()[connection.provider]
    base_model = (model_config.base_model if model_config else None) or _resolve_alias(provider, live_metadata)
    if base_model and not find_metadata(provider, base_model):
        base_model = strip_gateway_prefix(base_model)
    catalog_id = base_model or (strip_gateway_prefix(model_id) if provider.id == GATEWAY else model_id)
    catalog_metadata = find_metadata(provider, catalog_id)
    if base_model:
        # The base model may be another vendor's. The display name stays the connection's.
        catalog_metadata = catalog_metadata or find_metadata(get_providers()[GATEWAY], base_model)
        catalog_metadata = catalog_metadata and catalog_metadata.copy_with(name=None)
    quirks = _resolve_quirks(connection, catalog_id, model_config)
    assumed = _get_assumed_metadata(connection)
    if catalog_metadata and get_protocol_spec(connection.protocol).sends_context_window:
        # Ollama reserves memory for the window that it is sent, so a hosted model's would exhaust it.
        catalog_metadata = catalog_metadata.copy_with(context_window=None)
    metadata_by_source: dict[MetadataSource, ModelMetadata | ModelConfig | None] = {
        "assumed": assumed.copy_with(images=True, pdfs=True) if quirks.multimodal else assumed,
        "catalogue": catalog_metadata,
        "live": live_metadata,
        "settings": model_config,
    }
    values: dict[str, Any] = {"name": model_id}
    sources: dict[str, MetadataSource] = {}
    for source, metadata in metadata_by_source.items():
        for field, value in vars(metadata).items() if metadata else ():
            if value is not None and field in _FIELDS:
                values[field], sources[field] = value, source
    # If no source says whether the model reasons, a requested effort is sent rather than dropped.
    is_reasoning_assumed = sources["reasoning"] == "assumed"
    levels = (quirks.efforts or values.get("efforts") or EFFORTS) if values["reasoning"] or is_reasoning_assumed else ()
    best_source = max((sources[field] for field in CAPABILITIES), key=list(metadata_by_source).index)
    values["efforts"] = tuple(level for level in levels if level not in quirks.rejected_efforts)
    return Model(
        **values,
        connection=connection,
        id=model_id,
        base_model=base_model,
        known=any((model_config, live_metadata, catalog_metadata)),
        window_source=sources["context_window"],
        capability_source="assumed" if is_reasoning_assumed else best_source,
        assumed_capabilities=tuple(field for field in CAPABILITIES if sources[field] == "assumed"),
        rates=_resolve_rates(model_config, live_metadata),
        quirks=quirks,
    )


def check_base_model(model_ref: str, base_model: str) -> None:
    """Raise InputError, naming `model_ref`, if no catalog or price list has `base_model`."""
    if is_known_model(base_model):
        return
    catalog_ids = [
        model_id for provider_id in get_providers()[GATEWAY].catalogues for model_id in get_catalog(provider_id)
    ]
    close_matches = find_close_matches(strip_gateway_prefix(base_model), catalog_ids, limit=1)
    remedy = (
        f"Did you mean {close_matches[0]}?"
        if close_matches
        else "Use the maker's id, or remove it and set the model's prices."
    )
    raise InputError(f"The base_model of {model_ref}, {truncate_line(base_model, 80)}, is not a known model. {remedy}")


def _resolve_alias(provider: Provider, live_metadata: ModelMetadata | None) -> str | None:
    """Return the model id that an alias serves according to `live_metadata`, preferring one in the catalog."""
    if not (live_metadata and live_metadata.versions and provider.pricing.ids):
        return None
    return next(
        (version for version in live_metadata.versions if version in get_catalog(provider.id)),
        live_metadata.versions[0],
    )


def _resolve_quirks(connection: Connection, model_id: str, model_config: ModelConfig | None) -> Quirks:
    quirks = get_quirks(connection.provider, connection.protocol, model_id)
    if model_config and model_config.quirks:
        quirks = quirks.copy_with(**model_config.quirks.model_dump(exclude_none=True))
    if model_config and model_config.think_tags is not None:
        quirks = quirks.copy_with(think_tags=model_config.think_tags)
    return (
        quirks.copy_with(efforts=model_config.efforts, rejected_efforts=())
        if model_config and model_config.efforts
        else quirks
    )


def _get_assumed_metadata(connection: Connection) -> ModelMetadata:
    if get_protocol_spec(connection.protocol).sends_context_window:
        return _ASSUMED_LOCAL
    if connection.provider == "ollama":
        return _ASSUMED_OLLAMA_COMPATIBILITY_API
    return _ASSUMED_LOCAL if connection.billing == "local" else _ASSUMED_HOSTED


def _resolve_rates(model_config: ModelConfig | None, live_metadata: ModelMetadata | None) -> Rates | None:
    live_rates = live_metadata.rates if live_metadata else None
    configured_prices = (
        model_config.prices.model_dump(exclude_none=True) if model_config and model_config.prices else None
    )
    return (
        merge_rates(Rates(**configured_prices, source=CONFIG_RATE_SOURCE), live_rates)
        if configured_prices
        else live_rates
    )
