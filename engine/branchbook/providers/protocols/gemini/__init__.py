"""Gemini's generateContent."""

from branchbook.providers.protocols.registry import ProtocolSpec

SPEC = ProtocolSpec(
    label="Gemini",
    accepts_reasoning=lambda reasoning, quirks: bool(reasoning.native),
    request_suffixes=("/v1beta",),
    version_prefix="/v1beta",
    key_headers={"x-goog-api-key": "{key}"},
    listing_query={"pageSize": 1000},
)
