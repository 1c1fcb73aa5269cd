"""Token counts, with one meaning for every provider."""

from collections.abc import Sequence

from branchbook.core.base_model import FrozenModel


class Usage(FrozenModel):
    """Input includes cache reads and writes, and output includes reasoning. None is unknown, never zero."""

    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    # The part of the cache writes with the provider's longer, more expensive TTL (1 h or 12 h).
    cache_write_long_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    web_searches: int | None = None

    @property
    def uncached_tokens(self) -> int | None:
        """Input that was neither read from a cache nor written to one."""
        if self.input_tokens is None:
            return None
        return max(0, self.input_tokens - (self.cache_read_tokens or 0) - (self.cache_write_tokens or 0))

    @property
    def answer_tokens(self) -> int | None:
        if self.output_tokens is None:
            return None
        return max(0, self.output_tokens - (self.reasoning_tokens or 0))


def sum_usages(usages: Sequence[Usage]) -> Usage:
    """Input and output are None if any operand's are. Providers omit other counts when they are zero."""
    sums = {}
    for name in Usage.model_fields:
        counts = [count for usage in usages if (count := getattr(usage, name)) is not None]
        if len(counts) >= (len(usages) if name in ("input_tokens", "output_tokens") else 1):
            sums[name] = sum(counts)
    return Usage(**sums)
