"""Ollama's own chat API."""

from branchbook.providers.protocols.registry import ProtocolSpec
from branchbook.providers.protocols.stream_parser import StreamParser

SPEC = ProtocolSpec(
    label="Ollama",
    accepts_reasoning=lambda reasoning, quirks: True,
    sends_context_window=True,
    request_suffixes=("/chat", "/api", "/v1"),
    version_prefix="/api",
    create_parser=lambda on_event, on_done: StreamParser(on_event, on_done, is_line_delimited=True),
    listing="ollama",
)
