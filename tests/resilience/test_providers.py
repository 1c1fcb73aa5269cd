"""Faulty providers, called concurrently with a healthy one."""

import asyncio
import itertools
import json
import random

import pytest

from branchbook.providers.backends.http.client import FetchError, HttpBackend
from tests.resilience.fault_injection import linux_only, load_replies, run_script
from tests.support.mock_provider import MockProvider, MockResponse
from tests.support.workspace_fixtures import CONNECTIONS, KEY

ASK_SCRIPT = """
import json, sys
from branchbook import Lane, Workspace
from tests.resilience.fault_injection import limit_resources

with Workspace() as workspace:
    workspace.ask("Warm up", "chat/ash")
    limit_resources(megabytes=500, cpu_seconds=60)
    lanes = [Lane(model=model, timeout=seconds) for model, seconds in json.loads(sys.argv[1]).items()]
    workspace.ask("Hi", lanes)
"""


def encode_delta(text):
    return b'data: {"choices":[{"delta":{"content":"%s"}}]}\n\n' % text


@linux_only
def test_faulty_providers_fail_in_bounded_time_and_memory_without_affecting_others(home, provider):
    rng = random.Random(0)
    # Each model's response, its timeout, and part of the expected error message.
    faults = {
        "stalls": (MockResponse("Begun", ending="hang"), 1, "did not finish"),
        "drips": (MockResponse(raw=itertools.repeat(encode_delta(b"x")), interval=0.05), 1, "did not finish"),
        "pings": (MockResponse(raw=itertools.repeat(b": ping\n\n"), interval=0.001), 1, "did not finish"),
        "never-ends": (MockResponse(raw=itertools.repeat(encode_delta(b"word " * 4000))), 60, "8,000,000 characters"),
        "garbage": (MockResponse(raw=iter(lambda: rng.randbytes(4096), None)), 60, "not in this protocol"),
        "endless-event": (MockResponse(raw=itertools.repeat(b"data: " * 10_000)), 60, "32 MiB"),
        # Small enough to arrive, but a gigabyte once parsed.
        "dense-event": (MockResponse(raw=[b'data: {"x":[' + b"[]," * 10**7 + b"0]}\n\n"]), 60, "values"),
        "dense-document": (MockResponse(raw=[b"[" + (b"{}," * 1000 + b"\n") * 8000 + b"0]"]), 60, "values"),
    }
    for model, (answer, _, _) in faults.items():
        provider.set_responses(model, answer)
    provider.set_responses("oak", MockResponse("All is well " * 50, interval=0.005))
    timeouts = {"chat/oak": 60} | {f"chat/{model}": seconds for model, (_, seconds, _) in faults.items()}
    with (home / "config.toml").open("a") as config:
        config.writelines(f"\n[connections.chat.models.{model}]" for model in faults)
    with run_script(home, ASK_SCRIPT, json.dumps(timeouts)) as child:
        assert (child.communicate(), child.returncode) == (("", ""), 0)
    replies = {reply.model.removeprefix("chat/"): reply for _, reply in load_replies(home) if reply.purpose == "answer"}
    assert (replies["oak"].status, replies["oak"].text) == ("complete", "All is well " * 50)
    for model, (_, _, message) in faults.items():
        assert message in replies[model].error.message, model


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_carries_no_key_on_any_protocol(workspace, provider, status):
    async def fetch():
        client = HttpBackend()
        with pytest.raises(FetchError, match="redirects"):
            await client.get_json(f"{provider.url}/v1/messages", {"x-api-key": KEY}, {"model": "oak"})
        await client.aclose()

    with MockProvider() as redirect_target:
        provider.set_responses(
            "oak", lambda request: MockResponse(status=status, headers={"location": redirect_target.url + request.path})
        )
        replies = workspace.ask("Hi", [f"{connection}/oak" for connection in CONNECTIONS]).replies
        asyncio.run(fetch())
    assert all("redirects" in reply.error.message for reply in replies)
    assert [KEY in str(request.headers) for request in provider.requests] == [True] * 6
    assert redirect_target.requests + redirect_target.lookups == []
