"""Looks up a protocol by name.

Each name in `core.messages.ProtocolName` is a package here, imported on first use. Its `__init__` declares `SPEC`,
its `encode` module defines `encode(request)`, and its `decode` module defines `StreamDecoder`. If that sets
`continuation`, the `encode` module also defines `encode_continuation(body, continuation)`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from typing import Any, Literal

from branchbook.core.call import Request
from branchbook.core.messages import ProtocolName, Reasoning
from branchbook.core.quirks import Quirks
from branchbook.providers.protocols.decoder import Decoder
from branchbook.providers.protocols.encoded_request import EncodedRequest
from branchbook.providers.protocols.endpoint import add_version_prefix
from branchbook.providers.protocols.stream_parser import ParserFactory, StreamParser


@dataclass(frozen=True, kw_only=True)
class ProtocolSpec:
    """All that code outside a protocol's package may know about it."""

    label: str
    # Whether the model's own earlier reasoning can be sent back to it.
    accepts_reasoning: Callable[[Reasoning, Quirks], bool]
    # Requests set the size of the context window, and the server allocates memory for all of it.
    sends_context_window: bool = False
    # Requests mark cache breakpoints for every model, whatever `Quirks.cache` says.
    has_cache_control: bool = False
    has_long_cache: bool = True

    # Endpoint. Users paste base URLs that end with `request_suffixes`, which requests would then repeat.
    request_suffixes: tuple[str, ...]
    # Precedes each path. Empty if the version is part of the base URL, as it is for OpenAI.
    version_prefix: str = ""

    # Authentication: templates with `{key}`. None uses `Provider.key_headers`.
    key_headers: Mapping[str, str] | None = None

    # Stream framing.
    create_parser: ParserFactory = StreamParser

    # The model list: a style that overrides `Provider.listing`, and the headers and query of its first page.
    listing: Literal["ollama"] | None = None
    listing_headers: Mapping[str, str] = field(default_factory=dict)
    listing_query: Mapping[str, int] = field(default_factory=dict)


def get_protocol_spec(protocol: ProtocolName) -> ProtocolSpec:
    spec: ProtocolSpec = import_protocol_module(protocol).SPEC
    return spec


def encode_request(request: Request) -> EncodedRequest:
    connection = request.model.connection
    encoded: EncodedRequest = import_protocol_module(connection.protocol, ".encode").encode(request)
    version_prefix = get_protocol_spec(connection.protocol).version_prefix
    return replace(encoded, path=add_version_prefix(encoded.path, version_prefix, connection.base_url))


def create_decoder(request: Request) -> Decoder:
    protocol = request.model.connection.protocol
    decoder_class: type[Decoder] = import_protocol_module(protocol, ".decode").StreamDecoder
    return decoder_class(request, get_protocol_spec(protocol).create_parser)


@cache
def import_protocol_module(protocol: ProtocolName, submodule: str = "") -> Any:
    return import_module(f"{__package__}.{protocol.replace('-', '_')}{submodule}")
