"""OpenAI Chat Completions, and the dialects of the hosts that copy it."""

from branchbook.providers.protocols.registry import ProtocolSpec

SPEC = ProtocolSpec(
    label="OpenAI Chat Completions",
    accepts_reasoning=lambda reasoning, quirks: bool(reasoning.native or quirks.replay),
    has_long_cache=False,
    request_suffixes=("/chat/completions",),
)
