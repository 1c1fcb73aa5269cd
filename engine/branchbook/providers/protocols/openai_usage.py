"""Converts the usage objects of OpenAI's two protocols, and of compatible hosts and gateways."""

from branchbook.core.base_model import Json
from branchbook.core.json_codec import read_count
from branchbook.core.usage import Usage
from branchbook.providers.protocols.usage_fields import UsageReport, find_unknown_counts, read_counts

# Mistral has used the singular.
_INPUT_DETAILS = ("prompt_tokens_details", "input_tokens_details", "prompt_token_details")
_OUTPUT_DETAILS = ("completion_tokens_details", "output_tokens_details")


def _join_paths(parents: tuple[str, ...], *names: str) -> tuple[str, ...]:
    return tuple(f"{parent}.{name}".lstrip(".") for parent in parents for name in names)


# Each tuple lists the synonyms of one count.
_INPUT_PATHS = ("prompt_tokens", "input_tokens")
_OUTPUT_PATHS = ("completion_tokens", "output_tokens")
# OpenAI defines these as part of the input count. Gateways that copy another name may copy its meaning too.
_INCLUDED_READ_PATHS = (*_join_paths(("", *_INPUT_DETAILS), "cached_tokens"), "prompt_cache_hit_tokens")
_READ_PATHS = _INCLUDED_READ_PATHS + _join_paths(
    ("", *_INPUT_DETAILS),
    *("cache_read_input_tokens", "cache_read_tokens", "num_cached_tokens", "cached_prompt_tokens"),
    *("cached_input_tokens", "cacheReadInputTokens", "cachedContentTokenCount"),
)
_WRITE_PATHS = _join_paths(
    ("", *_INPUT_DETAILS),
    *("cache_write_tokens", "cache_write_input_tokens", "cache_creation_input_tokens", "cache_creation_tokens"),
    *("cached_creation_tokens", "caching_tokens", "cacheWriteInputTokens"),
)
_WRITE_DETAILS = _join_paths(
    ("", *_INPUT_DETAILS), "cache_write_tokens_details", "cache_creation", "cache_creation_token_details"
)
_SHORT_WRITE_PATHS = _join_paths(_WRITE_DETAILS, "ttl_30m_tokens", "ephemeral_5m_input_tokens")
_LONG_WRITE_PATHS = _join_paths(_WRITE_DETAILS, "ttl_12h_tokens", "ephemeral_1h_input_tokens")
_REASONING_PATHS = _join_paths(("", *_OUTPUT_DETAILS), "reasoning_tokens", "thinking_tokens")
_SEARCH_PATHS = (
    *_join_paths(("server_tool_use", "server_tool_use_details", *_INPUT_DETAILS), "web_search_requests"),
    "num_search_queries",
)
_SYNONYMS = (
    _INPUT_PATHS,
    _OUTPUT_PATHS,
    _READ_PATHS,
    _WRITE_PATHS,
    _SHORT_WRITE_PATHS,
    _LONG_WRITE_PATHS,
    _REASONING_PATHS,
    _SEARCH_PATHS,
)
# Breakdowns of the input or output count that are billed at its rate. Audio and generated images are not.
_BREAKDOWN_PATHS = (
    *("total_tokens", "prompt_cache_miss_tokens"),
    *_join_paths(_INPUT_DETAILS, "text_tokens", "image_tokens"),
    *_join_paths(_OUTPUT_DETAILS, "text_tokens", "accepted_prediction_tokens", "rejected_prediction_tokens"),
)
_GROUP_BY_PATH = {path: synonyms for synonyms in _SYNONYMS for path in synonyms}
_KNOWN_PATHS = frozenset((*_GROUP_BY_PATH, *_BREAKDOWN_PATHS))
# OpenRouter approximates reasoning tokens, and may report slightly more of them than the output that holds them.
_REASONING_TOLERANCE = 1.25


def read_openai_usage(raw: Json) -> UsageReport:
    """Converts the usage object of Chat Completions or Responses."""
    counts_by_path = read_counts(raw, tuple(path for path in _GROUP_BY_PATH if path.partition(".")[0] in raw))
    unpriced = list(find_unknown_counts(raw, _KNOWN_PATHS))

    def get_count(synonyms: tuple[str, ...]) -> int | None:
        counts = {path: tokens for path, tokens in counts_by_path.items() if _GROUP_BY_PATH[path] is synonyms}
        if len(set(counts.values()) - {0}) > 1:
            unpriced.extend(path for path, tokens in counts.items() if tokens)
        return max(counts.values(), default=None)

    long_writes = get_count(_LONG_WRITE_PATHS)
    usage = Usage(
        input_tokens=get_count(_INPUT_PATHS),
        cache_read_tokens=get_count(_READ_PATHS),
        cache_write_tokens=(get_count(_SHORT_WRITE_PATHS) or 0) + (long_writes or 0) or None,
        cache_write_long_tokens=long_writes,
        output_tokens=get_count(_OUTPUT_PATHS),
        reasoning_tokens=get_count(_REASONING_PATHS),
        web_searches=get_count(_SEARCH_PATHS),
    )
    if (writes := get_count(_WRITE_PATHS)) is not None:
        usage = usage.copy_with(cache_write_tokens=max(writes, usage.cache_write_tokens or 0))
    includes_reads = any(counts_by_path.get(path) for path in _INCLUDED_READ_PATHS)
    usage, ambiguous = _include_separate_counts(usage, read_count(raw, "total_tokens"), includes_reads)
    if raw.get("search_context_size"):
        # Perplexity charges a fee for each request by this setting.
        unpriced.append("search_context_size")
    return UsageReport(usage, (*unpriced, *ambiguous))


def _include_separate_counts(usage: Usage, total: int | None, includes_reads: bool) -> tuple[Usage, list[str]]:
    """Adds the cache and reasoning tokens that a host omitted from its input and output counts.

    Also returns the name of each count whose meaning the other counts do not determine.
    """
    input_tokens, output_tokens, reasoning = usage.input_tokens, usage.output_tokens, usage.reasoning_tokens
    if input_tokens is None or output_tokens is None:
        return usage, []
    reads, writes, ambiguous = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0, []
    # Tokens that only the total includes.
    unattributed = max(0, (total or 0) - input_tokens - output_tokens)
    separate_cache = [reads + writes, writes, reads]

    if reasoning and unattributed - reasoning in (0, *separate_cache):
        # xAI omits reasoning from the output count.
        output_tokens, unattributed = output_tokens + reasoning, unattributed - reasoning
    elif reasoning and reasoning > output_tokens * _REASONING_TOLERANCE:
        # Perplexity omits it from the total too, and has a separate rate for it.
        output_tokens += reasoning
        ambiguous.append("reasoning_tokens")

    if unattributed and unattributed in separate_cache:
        input_tokens += unattributed
    elif unattributed and not reasoning:
        # Gemini reports reasoning only in the total.
        output_tokens, reasoning = output_tokens + unattributed, unattributed
    elif unattributed:
        output_tokens += unattributed
        ambiguous.append("total_tokens")

    if reads + writes > input_tokens:
        # A gateway passed on Anthropic's input count, which excludes writes, and may exclude reads.
        may_include_reads = 0 < reads <= input_tokens
        if may_include_reads and not includes_reads:
            ambiguous.append("cache_read_input_tokens")
        input_tokens += writes if may_include_reads and includes_reads else reads + writes
    return usage.copy_with(
        input_tokens=input_tokens, output_tokens=output_tokens, reasoning_tokens=reasoning
    ), ambiguous
