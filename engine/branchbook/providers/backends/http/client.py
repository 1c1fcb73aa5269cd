"""The HTTP back end, which also fetches JSON documents such as model lists."""

import asyncio
import ssl
import zlib
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from time import perf_counter
from typing import Any, cast

import httpx

from branchbook.core.base_model import Json
from branchbook.core.errors import InputError
from branchbook.core.failure import Failure
from branchbook.core.json_codec import dumps, loads, sanitize_json
from branchbook.core.model import EndpointCredentials
from branchbook.providers.backends.base import Backend, CallAttempt
from branchbook.providers.backends.http.auth import ApiKeyAuth
from branchbook.providers.backends.http.connection_pools import CONNECT_TIMEOUT_SECONDS, ConnectionPools
from branchbook.providers.protocols.endpoint import build_url
from branchbook.providers.protocols.errors import (
    CHECK_URL_REMEDY,
    ProviderError,
    build_size_limit_error,
    build_unreadable_response_error,
    classify_response,
)
from branchbook.providers.protocols.registry import import_protocol_module

MAX_STREAM_BYTES = 256 * 2**20
MAX_DOCUMENT_BYTES = 32 * 2**20
MAX_ERROR_BYTES = 64 * 2**10
# Timeouts after the end marker: for the final usage, and then for the end of the body, which frees the connection for
# reuse.
USAGE_TIMEOUT_SECONDS, DRAIN_TIMEOUT_SECONDS = 5, 0.1
# The maximum time for which one stream runs without yielding to the event loop.
_TIME_SLICE_SECONDS = 0.005

type TraceCallback = Callable[[str, Json], Awaitable[None]]
_MAX_CHUNK_BYTES = 2**16
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class FetchError(InputError):
    """A JSON document could not be fetched. `cause` is the message without its remedy."""

    def __init__(self, failure: Failure, cause: str) -> None:
        super().__init__(failure.message)
        self.kind, self.cause = failure.kind, cause


class HttpBackend(Backend):
    """Sends calls over pooled connections. An instance must be used on only one event loop."""

    def __init__(self) -> None:
        self._pools = ConnectionPools()

    async def get_json(
        self,
        url: str,
        headers: Mapping[str, str],
        body: Json | None = None,
        auth: ApiKeyAuth | None = None,
        timeout: float = 10,  # noqa: ASYNC109
    ) -> Any:
        """GET the JSON document at `url`, or POST any `body`. Raises FetchError, with `auth.key` redacted."""
        try:
            async with asyncio.timeout(timeout), self._open_request(url, headers, body, auth) as response:
                if not response.is_success:
                    raise await _read_error_response(response)
                data = await read_body(response, MAX_DOCUMENT_BYTES)
            if len(data) > MAX_DOCUMENT_BYTES:
                cause = f"The response exceeded the limit of {MAX_DOCUMENT_BYTES // 2**20} MiB"
                raise ProviderError("network", cause)
            try:
                return sanitize_json(loads(data))
            except ValueError:
                raise build_unreadable_response_error(data) from None
        except Exception as error:
            key = auth.key if auth else None
            provider_error = _convert_exception(error, url, timeout)
            if provider_error.status in (404, 405):
                # No model was named, so only the address can be wrong.
                provider_error.remedy = CHECK_URL_REMEDY
            raise FetchError(provider_error.to_failure(key), provider_error.get_redacted_cause(key)) from None

    async def aclose(self) -> None:
        await self._pools.aclose()

    async def _run_attempt(self, attempt: CallAttempt, credentials: EndpointCredentials, timeout: float) -> None:  # noqa: ASYNC109
        decoder, body = attempt.decoder, attempt.encoded.body
        expires_at = asyncio.get_running_loop().time() + timeout
        try:
            await self._send_once(attempt, credentials, body, expires_at)
            while continuation := decoder.continuation:
                decoder.resume()
                attempt.ended_at = None
                encoder = import_protocol_module(attempt.request.model.connection.protocol, ".encode")
                await self._send_once(attempt, credentials, encoder.encode_continuation(body, continuation), expires_at)
        except Exception as error:
            raise _convert_exception(error, credentials.base_url, timeout, attempt.has_output) from None

    async def _send_once(
        self, attempt: CallAttempt, credentials: EndpointCredentials, body: Json, expires_at: float
    ) -> None:
        """Sends one HTTP request and decodes its response. `expires_at` is a time of the event loop's clock."""
        decoder = attempt.decoder
        try:
            async with asyncio.timeout_at(expires_at) as deadline:
                await self._stream_response(attempt, credentials, body, deadline)
        except TimeoutError, httpx.TransportError:
            # After the end marker, a broken or idle connection does not affect the reply.
            if not (decoder.is_complete or decoder.is_finished):
                raise
            attempt.ended_at = attempt.ended_at or decoder.accumulator.arrival_time
        decoder.finish()

    async def _stream_response(
        self, attempt: CallAttempt, credentials: EndpointCredentials, body: Json, deadline: asyncio.Timeout
    ) -> None:
        model, encoded = attempt.request.model, attempt.encoded
        url, auth = build_url(credentials.base_url, encoded.path), ApiKeyAuth(model.connection, credentials.key)
        # A continuation request keeps the first request's start time, and the call stays billed if it is refused.
        is_continuation = attempt.accepted
        trace = None if is_continuation else _create_trace_callback(attempt)
        async with self._open_request(url, encoded.headers, body, auth, trace) as response:
            attempt.accepted = is_continuation or response.is_success
            if not response.is_success:
                raise await _read_error_response(response, model.quirks.silent_overflow)
            attempt.decoder.read_headers(response.headers)
            await _decode_response(attempt, response, deadline)

    @asynccontextmanager
    async def _open_request(
        self,
        url: str,
        headers: Mapping[str, str],
        body: Json | None,
        auth: httpx.Auth | None,
        trace: TraceCallback | None = None,
    ) -> AsyncIterator[httpx.Response]:
        parsed_url = httpx.URL(url)
        pool = await self._pools.get_pool(parsed_url)
        async with pool.stream(
            "GET" if body is None else "POST",
            parsed_url,
            headers=headers if body is None else {**headers, "content-type": "application/json"},
            content=None if body is None else dumps(body),
            auth=auth,
            extensions={"trace": trace} if trace else None,
        ) as response:
            try:
                yield response
            finally:
                await response.aclose()
                # httpx creates a reference cycle here, which would retain the request's body until garbage collection.
                response.stream = httpx.ByteStream(b"")


async def _decode_response(attempt: CallAttempt, response: httpx.Response, deadline: asyncio.Timeout) -> None:
    decoder, byte_count, next_yield_at = attempt.decoder, 0, 0.0
    async for chunk in iter_chunks(response):
        now = perf_counter()
        byte_count += len(chunk)
        if byte_count > MAX_STREAM_BYTES:
            raise build_size_limit_error("The stream", f"{MAX_STREAM_BYTES // 2**20} MiB")
        decoder.feed(chunk, now)
        if decoder.is_complete or decoder.is_finished:
            if decoder.is_finished or decoder.usage_is_final:
                attempt.ended_at = attempt.ended_at or now
            grace_seconds = DRAIN_TIMEOUT_SECONDS if attempt.ended_at else USAGE_TIMEOUT_SECONDS
            grace_deadline = asyncio.get_running_loop().time() + grace_seconds
            if not deadline.expired() and grace_deadline < (deadline.when() or grace_deadline + 1):
                deadline.reschedule(grace_deadline)
        if len(chunk) > 4096 and now > next_yield_at:
            # Decompression never awaits, so without this a large compressed stream could not be cancelled.
            await asyncio.sleep(0)
            next_yield_at = perf_counter() + _TIME_SLICE_SECONDS


def _create_trace_callback(attempt: CallAttempt) -> TraceCallback:
    """Set `attempt.sent_at` when the body is sent. An earlier time would include connecting and other lanes' tasks."""

    async def trace(event_name: str, details: Json) -> None:
        # A proxy's tunnel is opened by a request of its own.
        if event_name.endswith("send_request_body.started") and details["request"].method == b"POST":
            attempt.sent_at = perf_counter()
        elif event_name.endswith("send_request_body.complete") and attempt.sent_at is not None:
            attempt.accepted = True

    return trace


async def _read_error_response(response: httpx.Response, silent_overflow: bool = False) -> ProviderError:
    # The status suffices for classification, even if the body never arrives.
    body = b"<"
    with suppress(TimeoutError, httpx.TransportError, zlib.error, ProviderError):
        async with asyncio.timeout(USAGE_TIMEOUT_SECONDS):
            body = await read_body(response, MAX_ERROR_BYTES)
    return classify_response(response.status_code, body, response.headers, silent_overflow)


def _convert_exception(error: Exception, url: str, timeout: float, has_output: bool = False) -> ProviderError:
    # Only the host is quoted, because the rest of `url` may contain a password or a token.
    host = url.partition("://")[2].partition("/")[0].partition("?")[0].rpartition("@")[2] or "the server"
    detail = str(error) or type(error).__name__
    match error:
        case ProviderError():
            return error
        case TimeoutError():
            return ProviderError("timeout", f"{host} did not finish answering within {timeout:g} s", transient=True)
        case httpx.ConnectTimeout():
            return ProviderError(
                "network", f"Could not connect to {host} within {CONNECT_TIMEOUT_SECONDS} s", transient=True
            )
        case httpx.InvalidURL() | httpx.UnsupportedProtocol():
            remedy = "Give it as http://HOST:PORT or https://HOST, with any path after that."
            return ProviderError("bad_request", "The connection's base URL is not valid", remedy)
        case httpx.ConnectError() | ssl.SSLError() if "SSL" in detail:
            remedy = "Check whether the URL should start with http://, or name your CA file in SSL_CERT_FILE."
            return ProviderError("network", f"Could not connect securely to {host}: {detail}", remedy)
        case httpx.ConnectError():
            return ProviderError("network", f"Could not connect to {host}", transient=True)
        case httpx.TransportError() | zlib.error() if has_output:
            return ProviderError(
                "cut_short", f"The connection to {host} broke before the reply was complete", transient=True
            )
        case _:
            transient = isinstance(error, httpx.TransportError)
            return ProviderError("network", f"The request to {host} failed: {detail}", transient=transient)


def iter_chunks(response: httpx.Response) -> AsyncIterable[bytes]:
    """The decompressed body in bounded chunks. httpx would inflate a compressed chunk at once, whatever its size."""
    # Read the transport's stream directly: each of httpx's wrapping iterators costs as much as decoding an event.
    raw = cast(httpx.AsyncByteStream, response.stream)
    encoding = response.headers.get("content-encoding", "").lower()
    if encoding in ("", "identity"):
        return raw
    if encoding in ("gzip", "deflate"):
        return _decompress_chunks(raw)
    raise ProviderError("bad_request", f"The server used the unsupported content encoding {encoding}", CHECK_URL_REMEDY)


async def read_body(response: httpx.Response, limit: int) -> bytes:
    """Return the body of `response`, or a prefix of it that is longer than `limit` bytes."""
    body = bytearray()
    async for chunk in iter_chunks(response):
        body += chunk
        if len(body) > limit:
            break
    return bytes(body)


async def _decompress_chunks(raw: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)
    async for chunk in raw:
        while decompressed := decompressor.decompress(chunk, _MAX_CHUNK_BYTES):
            yield decompressed
            chunk = decompressor.unconsumed_tail
        if decompressor.eof:
            return
