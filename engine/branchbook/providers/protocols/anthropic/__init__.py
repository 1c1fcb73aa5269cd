"""Anthropic Messages."""

from branchbook.providers.protocols.registry import ProtocolSpec

SPEC = ProtocolSpec(
    label="Anthropic Messages",
    accepts_reasoning=lambda reasoning, quirks: bool(reasoning.native),
    has_cache_control=True,
    request_suffixes=("/messages", "/v1"),
    version_prefix="/v1",
    # Anthropic's SDK sends the first and its documentation the second. Compatible hosts read either.
    key_headers={"authorization": "Bearer {key}", "x-api-key": "{key}"},
    listing_headers={"anthropic-version": "2023-06-01"},
    listing_query={"limit": 1000},
)
