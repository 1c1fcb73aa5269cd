"""Converts the usage object of the Messages protocol."""

from branchbook.core.base_model import Json
from branchbook.core.json_codec import get_path, read_count, sum_counts
from branchbook.core.usage import Usage, sum_usages
from branchbook.providers.protocols.usage_fields import UsageReport, find_unknown_counts, read_counts

_SHORT_WRITES, _LONG_WRITES = "cache_creation.ephemeral_5m_input_tokens", "cache_creation.ephemeral_1h_input_tokens"
_KNOWN_PATHS = frozenset(
    (
        *("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", _SHORT_WRITES, _LONG_WRITES),
        *("output_tokens", "output_tokens_details", "iterations", "server_tool_use.web_search_requests"),
        # Fetching has no fee besides its tokens.
        "server_tool_use.web_fetch_requests",
    )
)


def read_anthropic_usage(raw: Json, served_model: str | None = None) -> UsageReport:
    """Converts a usage object. Compaction is billed, but is counted only in `iterations`."""
    usage = _convert_counts(raw)
    # Compatible hosts repeat the counts under OpenAI's names.
    repeated = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": sum_counts(usage.input_tokens, usage.output_tokens),
        "cached_tokens": usage.cache_read_tokens,
        "prompt_tokens_details.cached_tokens": usage.cache_read_tokens,
    }
    duplicates = {path for path, tokens in read_counts(raw, tuple(repeated)).items() if tokens == repeated[path]}
    unpriced, separate_usages = list(find_unknown_counts(raw, _KNOWN_PATHS | duplicates)), []
    for iteration in raw["iterations"] if isinstance(raw.get("iterations"), list) else ():
        kind = get_path(iteration, "type")
        unpriced += find_unknown_counts(iteration, _KNOWN_PATHS)
        if kind not in ("message", "fallback_message"):
            separate_usages.append(_convert_counts(iteration))
        # An advisor or a declined fallback attempt is another model, with other rates.
        if kind not in ("message", "compaction") or get_path(iteration, "model") not in (None, served_model):
            unpriced.append(f"iterations.{kind}")
    if not separate_usages:
        return UsageReport(usage, tuple(unpriced))
    return UsageReport(sum_usages([*separate_usages, usage]), tuple(unpriced), (*separate_usages, usage))


def _convert_counts(raw: Json) -> Usage:
    reads, writes_by_ttl = read_count(raw, "cache_read_input_tokens"), read_counts(raw, (_SHORT_WRITES, _LONG_WRITES))
    writes = sum(writes_by_ttl.values()) or None
    if (stated_writes := read_count(raw, "cache_creation_input_tokens")) is not None:
        writes = max(stated_writes, writes or 0)
    return Usage(
        input_tokens=sum_counts(read_count(raw, "input_tokens"), reads, writes),
        cache_read_tokens=reads,
        cache_write_tokens=writes,
        cache_write_long_tokens=writes_by_ttl.get(_LONG_WRITES),
        output_tokens=read_count(raw, "output_tokens"),
        reasoning_tokens=read_count(raw, "output_tokens_details", "thinking_tokens"),
        web_searches=read_count(raw, "server_tool_use", "web_search_requests"),
    )
