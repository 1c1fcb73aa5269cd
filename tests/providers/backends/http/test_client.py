"""The HTTP back end, against the tests' own loopback servers."""

import asyncio
import gzip
import itertools
import socket
import threading
import time

import pytest

from branchbook.core.errors import InputError
from branchbook.core.model import EndpointCredentials
from branchbook.core.usage import Usage
from branchbook.providers.backends.base import CallAttempt
from branchbook.providers.backends.http import client as sending
from branchbook.providers.backends.http.auth import ApiKeyAuth
from branchbook.providers.backends.http.client import FetchError, HttpBackend
from tests.providers.protocols.request_fixtures import (
    build_chat_stream,
    build_model,
    build_request,
    build_user_message,
    get_text,
    send_request,
)
from tests.support.mock_provider import PROTOCOLS, MockProvider, MockResponse

KEY = "sk-test-0123456789"
every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


@pytest.fixture
def provider():
    with MockProvider() as provider:
        yield provider


@pytest.fixture
def closed_port_url():
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}"


def send_scripted(provider, answer, protocol="openai-chat", **options):
    provider.set_responses("oak", answer)
    return send_request(provider, build_request(build_model(protocol)), **options)


async def wait_until_async(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.005)


@every_protocol
def test_a_reply_with_its_counts_and_timing(provider, protocol):
    usage = Usage(input_tokens=30, output_tokens=9)
    outcome = send_scripted(provider, MockResponse("a b", "Hmm", usage=usage, delay=0.05, interval=0.01), protocol)
    assert (get_text(outcome), get_text(outcome, "reasoning"), outcome.failure) == ("a b", "Hmm", None)
    assert (outcome.usage.input_tokens, outcome.usage.output_tokens) == (30, 9)
    assert outcome.usage_is_final and outcome.accepted
    timing = outcome.timing
    assert 50 <= timing.ttft_ms <= timing.first_answer_ms <= timing.last_token_ms <= timing.total_ms
    assert KEY in str(provider.requests[0].headers)


@every_protocol
@pytest.mark.parametrize(("ending", "kind"), [("error", "overloaded"), ("cut", "cut_short")])
def test_a_failure_after_200_keeps_the_text(provider, protocol, ending, kind):
    outcome = send_scripted(provider, MockResponse("Step one is", ending=ending, error=f"Broke for {KEY}"), protocol)
    # Ollama's errors have no type that would mark them as transient.
    expected = "cut_short" if protocol == "ollama" else kind
    assert (get_text(outcome), outcome.failure.kind, outcome.accepted) == ("Step one is", expected, True)
    assert ending == "cut" or outcome.failure.message.startswith("Broke for [key].")
    assert not outcome.usage_is_final


@every_protocol
def test_an_error_status(provider, protocol):
    outcome = send_scripted(
        provider, MockResponse(status=429, error=f"Slow, {KEY}", headers={"Retry-After": "3"}), protocol
    )
    failure = outcome.failure
    assert (failure.kind, failure.status, failure.retry_after, outcome.accepted) == ("rate_limit", 429, 3, False)
    assert failure.message.startswith("Slow, [key].")
    assert len(provider.requests) == 1


@every_protocol
def test_one_document_and_a_web_page(provider, protocol):
    assert get_text(send_scripted(provider, MockResponse("All at once", is_buffered=True), protocol)) == "All at once"
    failure = send_scripted(provider, MockResponse(raw=[b"<!doctype html>\n<p>Sign in</p>"]), protocol).failure
    assert "web page" in failure.message and "base URL" in failure.message and not failure.transient


@pytest.mark.parametrize(("protocol", "input_tokens"), [("anthropic", 4000), ("gemini", 4000), ("ollama", None)])
def test_cancelling_disconnects_and_keeps_partial_output(provider, protocol, input_tokens):
    usage = Usage(input_tokens=4000, output_tokens=9)
    provider.set_responses(
        "oak", MockResponse("A tall white tower", usage=usage, resume_event=threading.Event(), pause_after=3)
    )
    attempt = CallAttempt(build_request(build_model(protocol)))

    async def cancel_attempt():
        task = asyncio.create_task(
            HttpBackend().send(attempt, EndpointCredentials(provider.get_base_url(protocol)), 30)
        )
        await wait_until_async(lambda: [part.text for part in attempt.get_outcome().parts] == ["A tall white"])
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await wait_until_async(lambda: provider.requests[0].disconnected)

    asyncio.run(cancel_attempt())
    outcome = attempt.get_outcome()
    assert (outcome.usage and outcome.usage.input_tokens) == input_tokens
    assert (outcome.usage_is_final, outcome.failure, outcome.accepted) == (False, None, True)
    assert attempt.get_outcome().timing == outcome.timing


def test_no_lane_waits_for_a_connection(provider):
    resume_event, lane_count = threading.Event(), 110
    provider.set_responses("oak", MockResponse("a b", resume_event=resume_event, pause_after=1))
    attempts = [CallAttempt(build_request(build_model())) for _ in range(lane_count)]

    async def send_concurrently():
        client, credentials = HttpBackend(), EndpointCredentials(provider.get_base_url("openai-chat"))
        pending = asyncio.gather(*(client.send(attempt, credentials, 60) for attempt in attempts))
        await wait_until_async(lambda: all(attempt.has_output for attempt in attempts))
        resume_event.set()
        await pending
        await client.aclose()

    asyncio.run(send_concurrently())
    assert [part.text for attempt in attempts for part in attempt.get_outcome().parts] == ["a b"] * len(attempts)


def test_the_timeout_covers_slow_and_unresponsive_servers(provider):
    for answer in (MockResponse(["x"] * 10_000, interval=0.01), MockResponse(is_buffered=True, delay=60)):
        outcome = send_scripted(provider, answer, timeout=0.7)
        assert (outcome.failure.kind, outcome.accepted) == ("timeout", True)


def test_a_server_that_idles_after_its_end_marker(provider):
    outcome = send_scripted(provider, MockResponse(raw=[build_chat_stream("Hi")], ending="hang"), timeout=600)
    assert (get_text(outcome), outcome.failure) == ("Hi", None)


def test_a_refused_connection_is_a_transient_failure(provider, closed_port_url):
    outcome = send_request(
        provider, build_request(build_model()), base_url=closed_port_url.replace("//", "//me:hunter2@")
    )
    assert (outcome.failure.kind, outcome.failure.transient, outcome.accepted) == ("network", True, False)
    assert closed_port_url.removeprefix("http://") in outcome.failure.message
    assert "hunter2" not in outcome.failure.message
    assert outcome.timing.total_ms is None


@pytest.mark.parametrize("base_url", ["no-scheme", "http://127.0.0.1:port"])
def test_a_bad_url(provider, base_url):
    assert "not valid" in send_request(provider, build_request(build_model()), base_url=base_url).failure.message


@pytest.mark.parametrize("key", ["sk-first\nsecond-half", "sk-“curly”-second-half"])
def test_a_key_that_cannot_be_a_header(provider, key):
    failure = send_request(provider, build_request(build_model()), key=key).failure
    assert failure.kind == "auth" and "second-half" not in failure.message


def test_redirects_are_not_followed(provider):
    with MockProvider() as other_provider:
        redirect = MockResponse(status=307, headers={"location": f"{other_provider.url}/v1/chat/completions"})
        assert "redirects" in send_scripted(provider, redirect).failure.message
        assert not other_provider.requests


def test_loopback_needs_no_proxy_and_plain_http_no_certificates(provider, closed_port_url, monkeypatch):
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, closed_port_url)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setattr("ssl.SSLContext.load_verify_locations", lambda *_: pytest.fail("loaded certificates"))
    assert get_text(send_request(provider, build_request(build_model()))) == "Hello from oak"


def test_a_lone_surrogate_and_a_query_in_the_root_are_sent(provider):
    send_request(
        provider,
        build_request(build_model(), [build_user_message("a\ud83d")]),
        base_url=f"{provider.url}/v1/?api-version=1",
    )
    assert provider.requests[0].body["messages"][0]["content"] == "a\ufffd"
    assert provider.requests[0].path == "/v1/chat/completions?api-version=1"


def test_oversized_responses_are_rejected(provider, monkeypatch):
    gzip_headers = {"content-encoding": "gzip"}
    assert (
        get_text(
            send_scripted(provider, MockResponse(raw=[gzip.compress(build_chat_stream("Hi"))], headers=gzip_headers))
        )
        == "Hi"
    )
    bomb = MockResponse(raw=[gzip.compress(b"0" * 2**26, 1)], headers=gzip_headers)
    assert "32 MiB" in send_scripted(provider, bomb).failure.message
    assert (
        "not in this protocol"
        in send_scripted(provider, MockResponse(raw=itertools.repeat(b"junk\n" * 99))).failure.message
    )
    assert (
        send_scripted(provider, MockResponse(status=503, raw=itertools.repeat(b"x" * 999))).failure.kind == "overloaded"
    )
    monkeypatch.setattr(sending, "MAX_STREAM_BYTES", 2**20)
    assert "1 MiB" in send_scripted(provider, MockResponse(raw=itertools.repeat(b": ping\n" * 999))).failure.message


def get_json(url, **options):
    async def fetch():
        client = HttpBackend()
        try:
            return await client.get_json(url, {}, auth=ApiKeyAuth(build_model().connection, KEY), **options)
        finally:
            await client.aclose()

    return asyncio.run(fetch())


def test_get_json(provider):
    provider.models = ["oak"]
    assert get_json(f"{provider.url}/api/tags")["models"][0]["name"] == "oak"
    assert "completion" in get_json(f"{provider.url}/api/show", body={"model": "oak"})["capabilities"]


@pytest.mark.parametrize(
    ("answer", "pattern"),
    [
        (MockResponse(status=401, error=f"Wrong key {KEY}"), r"Wrong key \[key\]\. Check"),
        (MockResponse(raw=[b"<html>"]), "web page"),
        (MockResponse(raw=itertools.repeat(b" " * 2**20)), "32 MiB"),
    ],
)
def test_get_json_names_cause_and_remedy(provider, answer, pattern):
    provider.set_responses("oak", answer)
    with pytest.raises(InputError, match=pattern):
        get_json(f"{provider.url}/api/chat", body={"model": "oak"})


def test_a_failed_fetch_has_a_kind_and_a_404_suggests_checking_the_url(provider):
    provider.set_responses("oak", MockResponse(status=401, error=f"Wrong key {KEY}"))
    with pytest.raises(FetchError) as auth_error:
        get_json(f"{provider.url}/api/chat", body={"model": "oak"})
    assert (auth_error.value.kind, auth_error.value.cause) == ("auth", "Wrong key [key].")
    with pytest.raises(FetchError) as not_found_error:
        get_json(f"{provider.url}/elsewhere/models")
    assert str(not_found_error.value) == "not found. Check the connection's base URL and protocol."
