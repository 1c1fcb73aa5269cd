"""Parses the entries of a provider's model list. A field of an unexpected type is treated as absent."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

from branchbook.core.cost import Rates
from branchbook.core.json_codec import get_dotted_path
from branchbook.core.settings import EFFORTS, Effort
from branchbook.providers.catalog.model_metadata import MetadataById, ModelMetadata

# Most lists omit a model's type, so it is inferred from the id.
_NON_CHAT_PATTERN = re.compile(
    r"(?<![a-z])(embed\w*|rerank\w*|moderation|whisper|tts|asr|transcribe|realtime|audio|live|ocr|dall-e|image"
    r"|imagen|imagine|sora|veo|lyria|flux|orpheus|babbage|davinci|turbo-instruct|prompt-guard|aqa)(?![a-z])",
    re.IGNORECASE,
)
_MODEL_ID_PATTERN = re.compile(r"[\w.:/@-]+", re.ASCII)
_CHAT_TYPES = ("chat", "llm", "vlm", "model", "base", "fine-tuned")
_OPENROUTER_RATES = {
    "input": "prompt",
    "output": "completion",
    "cache_read": "input_cache_read",
    "cache_write": "input_cache_write",
    "cache_write_long": "input_cache_write_1h",
}
# Ollama reserves memory for the whole window when it loads a model, and several may be loaded at once.
_MAX_KV_CACHE_BYTES = 2 * 1024**3
_WINDOW_SIZES = (32_768, 16_384, 8192, 4096)
_DEFAULT_WINDOW_SIZE = 8192


def read_positive_int(entry: Any, *paths: str) -> int | None:
    return next(
        (value for path in paths if type(value := get_dotted_path(entry, path)) is int and 0 < value <= 10**9), None
    )


def _has_list_item(entry: Any, path: str, item: str) -> bool | None:
    """Whether the list at `path` in `entry` contains `item`. None if there is no list."""
    items = get_dotted_path(entry, path)
    return item in items if isinstance(items, list) else None


def is_chat_model(model_id: str, entry: Any) -> bool:
    if get_dotted_path(entry, "active") is False or get_dotted_path(entry, "lifecycle") == "retired":
        return False
    if (shutdown_date := _read_date(entry, "shutdown_date")) and shutdown_date <= datetime.now(UTC).date():
        return False
    if isinstance(kind := get_dotted_path(entry, "type"), str) and kind not in _CHAT_TYPES:
        return False
    if _has_list_item(entry, "supportedGenerationMethods", "generateContent") is False:
        return False
    is_chat = _read_flag(
        entry,
        "capabilities.completion_chat",
        "supports_chat",
        _has_list_item(entry, "architecture.output_modalities", "text"),
    )
    return not _NON_CHAT_PATTERN.search(model_id) if is_chat is None else is_chat


def parse_model_entry(entry: Any) -> ModelMetadata:
    """Parse `entry` from any host. One parser suffices, because hosts rarely give a field name different meanings."""
    names = (get_dotted_path(entry, path) for path in ("display_name", "displayName", "name"))
    reasoning = get_dotted_path(entry, "reasoning")
    return ModelMetadata(
        name=next((name for name in names if isinstance(name, str) and name and "/" not in name), None),
        released=_read_date(entry, "created_at") or _read_date(entry, "created"),
        context_window=read_positive_int(
            entry,
            "loaded_context_length",  # LM Studio
            "meta.n_ctx",  # llama.cpp
            "max_model_len",  # vLLM
            "max_input_tokens",  # Anthropic
            "inputTokenLimit",  # Gemini
            "max_context_length",  # Mistral
            "context_window",  # Groq
            "context_length",
        ),
        max_output=read_positive_int(
            entry,
            "max_tokens",
            "outputTokenLimit",
            "top_provider.max_completion_tokens",
            "max_completion_tokens",
        ),
        images=_read_flag(
            entry,
            "capabilities.image_input.supported",
            "capabilities.vision",
            "supports_image_input",
            "supports_image_in",
            _has_list_item(entry, "architecture.input_modalities", "image"),
            {"vlm": True, "llm": False}.get(str(get_dotted_path(entry, "type"))),
        ),
        pdfs=_read_flag(
            entry, "capabilities.pdf_input.supported", _has_list_item(entry, "architecture.input_modalities", "file")
        ),
        tools=_read_flag(
            entry,
            "capabilities.function_calling",
            "supports_tools",
            _has_list_item(entry, "supported_parameters", "tools"),
        ),
        reasoning=_read_flag(
            entry,
            "capabilities.thinking.supported",
            "capabilities.reasoning",
            "supports_reasoning",
            "thinking",
            True if isinstance(reasoning, dict) else _has_list_item(entry, "supported_parameters", "reasoning"),
        ),
        efforts=_read_efforts(entry),
        rates=_parse_rates(get_dotted_path(entry, "pricing")),
    )


def parse_aliases(model_id: str, entry: Any) -> MetadataById:
    """Return the metadata of each alias in `entry`, with its model's versioned ids. Mistral lists `aliases`."""
    aliases = get_dotted_path(entry, "aliases")
    if not isinstance(aliases, list):
        return {}
    names = (get_dotted_path(entry, "name"), model_id, *aliases)
    ids = dict.fromkeys(name for name in names if isinstance(name, str) and _MODEL_ID_PATTERN.fullmatch(name))
    versions = tuple(name for name in ids if re.search(r"\d", name) and not name.endswith("-latest"))
    metadata = parse_model_entry(entry).copy_with(versions=versions or None)
    return {name: metadata for name in ids if name not in versions and (name == model_id or name.endswith("-latest"))}


def _read_flag(entry: Any, *candidates: str | bool | None) -> bool | None:
    """Return the first of `candidates` that is a bool. A string is a path to look up in `entry`."""
    values = (
        get_dotted_path(entry, candidate) if isinstance(candidate, str) else candidate for candidate in candidates
    )
    return next((candidate for candidate in values if isinstance(candidate, bool)), None)


def _read_date(entry: Any, path: str) -> date | None:
    timestamp = get_dotted_path(entry, path)
    with suppress(TypeError, ValueError, OverflowError, OSError):
        parsed_date = (
            datetime.fromisoformat(timestamp) if isinstance(timestamp, str) else datetime.fromtimestamp(timestamp, UTC)
        ).date()
        return parsed_date if parsed_date.year > 2000 else None
    return None


def _read_efforts(entry: Any) -> tuple[Effort, ...] | None:
    listed_efforts = get_dotted_path(entry, "reasoning.supported_efforts") or get_dotted_path(
        entry, "reasoning_efforts"
    )
    if isinstance(listed_efforts, list):
        return _sort_efforts(listed_efforts, can_disable=get_dotted_path(entry, "reasoning.mandatory") is False)
    levels = [level for level in EFFORTS if get_dotted_path(entry, f"capabilities.effort.{level}.supported")]
    can_disable = get_dotted_path(entry, "capabilities.thinking.types.disabled.supported")
    # If the entry does not say whether thinking can be disabled, defer to the catalog.
    return _sort_efforts(levels, can_disable=can_disable) if levels and isinstance(can_disable, bool) else None


def _sort_efforts(levels: Sequence[object], *, can_disable: bool) -> tuple[Effort, ...] | None:
    all_levels = [*levels, "none"] if can_disable else levels
    return tuple(level for level in EFFORTS if level in all_levels) or None


def _parse_rates(pricing: Any) -> Rates | None:
    """OpenRouter's prices are per token, and negative for a router whose price varies."""
    rates = {}
    for name, field in _OPENROUTER_RATES.items():
        with suppress(ArithmeticError):
            rate = Decimal(str(get_dotted_path(pricing, field))).scaleb(6)
            if 0 <= rate < 10**9:
                rates[name] = rate
    return Rates(**rates, source="the provider's list") if {"input", "output"} <= set(rates) else None


def parse_ollama_model(tag: Any, details: Any, sends_context_window: bool) -> ModelMetadata | None:
    """Parse a model's `tag` from /api/tags and `details` from /api/show. None if it is not a chat model."""
    if _has_list_item(details, "capabilities", "completion") is False:
        return None
    info = get_dotted_path(details, "model_info")
    prefix = f"{info.get('general.architecture')}." if isinstance(info, dict) else None
    architecture = (
        {name.removeprefix(prefix).replace(".", "_"): value for name, value in info.items()} if prefix else {}
    )
    is_hosted = bool(get_dotted_path(tag, "remote_host") or get_dotted_path(details, "remote_host"))
    trained_window = read_positive_int(architecture, "context_length")
    num_ctx_match = re.search(
        r"^num_ctx\s+([1-9]\d{0,8})\s*$", str(get_dotted_path(details, "parameters")), re.MULTILINE
    )
    if is_hosted:
        window = trained_window
    elif num_ctx_match:
        window = min(int(num_ctx_match[1]), trained_window or int(num_ctx_match[1]))
    else:
        window = (
            min(trained_window, _choose_context_window(architecture))
            if trained_window and sends_context_window
            else None
        )
    return ModelMetadata(
        context_window=window,
        images=_has_list_item(details, "capabilities", "vision"),
        tools=_has_list_item(details, "capabilities", "tools"),
        reasoning=(can_reason := _has_list_item(details, "capabilities", "thinking")),
        efforts=("none", "low", "medium", "high") if can_reason else None,
        hosted=is_hosted or None,
    )


def _choose_context_window(architecture: dict[str, Any]) -> int:
    layers, width = read_positive_int(architecture, "block_count"), read_positive_int(architecture, "embedding_length")
    heads = read_positive_int(architecture, "attention_head_count")
    if not (layers and width and heads):
        return _DEFAULT_WINDOW_SIZE
    head_width = read_positive_int(architecture, "attention_key_length") or width // heads
    # A key and a value, of two-byte numbers, for each cached head in each layer.
    token_bytes = 2 * 2 * layers * (read_positive_int(architecture, "attention_head_count_kv") or heads) * head_width
    return next((window for window in _WINDOW_SIZES if window * token_bytes <= _MAX_KV_CACHE_BYTES), _WINDOW_SIZES[-1])
