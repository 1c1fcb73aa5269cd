"""OpenAI Responses."""

from branchbook.providers.protocols.registry import ProtocolSpec

SPEC = ProtocolSpec(
    label="OpenAI Responses",
    accepts_reasoning=lambda reasoning, quirks: (
        not quirks.encrypted_reasoning or "encrypted_content" in (reasoning.native or ())
    ),
    request_suffixes=("/responses",),
)
