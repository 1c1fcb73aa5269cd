"""One conversation, carried through every provider by the public API, under each host's rules."""

from itertools import count

import orjson
import pytest

from branchbook import Workspace
from branchbook.core.settings import Settings
from branchbook.providers.catalog.providers import get_providers
from branchbook.runs.attachments import read_attachment
from tests.providers.history.histories import make_image_bytes
from tests.runs.test_attachments import build_pdf
from tests.support.mock_provider import MockResponse, create_signature
from tests.support.request_validators import HOSTS, MODELS, create_validator, get_url_provider, write_strict_config
from tests.support.request_validators.sdks import check_with_sdk

TOOLS = [{"name": "tide", "description": "Tides", "parameters": {"type": "object", "properties": {"pier": {}}}}]
REASONING = Settings(effort="low")


@pytest.fixture
def workspace(home, provider):
    write_strict_config(home, provider)
    provider.validator = create_validator()
    serial = count()

    def build_answer(request):
        calls = [("tide", {"pier": "North"}), ("tide", {"pier": "South"})] if "tools" in request.body else []
        return MockResponse("Let me look.", f"secret {next(serial)} of {get_model_key(request)};", calls)

    for host in HOSTS:
        provider.set_responses(host.model, build_answer)
    with Workspace(home) as workspace:
        yield workspace


def get_model_key(request):
    return f"{get_url_provider(request)} {request.model}"


def test_every_preset_has_a_connection():
    assert {host.provider for host in HOSTS} == get_providers().keys() - {"builtin"}


def test_a_conversation_that_has_used_every_provider_passes_through_every_other(workspace, provider):
    def ask(prompt, models, **options):
        replies = workspace.ask(prompt, models, settings=REASONING, **options).replies
        assert provider.validator.refusals == []
        assert [(reply.status, reply.error) for reply in replies] == [("complete", None)] * len(models)
        return replies

    def ask_all(prompt, **options):
        start = len(provider.requests)
        for first in range(0, len(MODELS), 7):
            ask(prompt, MODELS[first : first + 7], **options)
        return provider.requests[start:]

    files = [read_attachment(f"leaf.{kind}", make_image_bytes(kind)) for kind in ("png", "gif", "webp")]
    files += [
        read_attachment("wide.jpg", make_image_bytes("jpeg", (8100, 4))),
        read_attachment("tides.pdf", build_pdf()),
    ]
    [last] = ask("When is low tide?", MODELS[:1], attach=files, tools=TOOLS)
    # Each takes over in turn: in mid-loop, with one call unanswered, or with both abandoned.
    for number, model in enumerate([*MODELS[1:], MODELS[0]]):
        answered = {call.id: "Low at noon" for call in last.tool_calls[: 2 - number % 3]}
        prompt = "" if len(answered) == 2 else "Never mind. And tomorrow?"
        [last] = ask(prompt, [model], from_reply=last.id, tool_results=answered)
    earlier_requests = list(provider.requests)

    mid_loop = ask_all("", from_reply=last.id, tool_results={call.id: "High" for call in last.tool_calls})
    abandoned = ask_all("Forget that.", from_reply=last.id)
    without_tools = ask_all("Sum up.", from_reply=last.id, tools=[])

    for requests in (mid_loop, abandoned, without_tools):
        assert len({get_model_key(request) for request in requests}) == len(HOSTS)
    for request in mid_loop:
        check_with_sdk(request.protocol, get_url_provider(request), request.body, request.headers)
    for request in (*mid_loop, *abandoned):
        body = orjson.dumps(request.body).decode()
        assert body.count("Let me look.") == len(earlier_requests)
        for earlier in earlier_requests:
            reasoning = earlier.response.reasoning
            signed = create_signature(earlier.model, reasoning)
            if get_model_key(earlier) != get_model_key(request):
                assert reasoning not in body and signed not in body
            elif request.protocol in ("anthropic", "gemini", "openai-responses"):
                assert signed in body
            elif get_url_provider(request) in ("deepseek", "moonshot", "mistral", "zai", "openrouter", "ollama"):
                assert reasoning in body


def test_claude_accepts_history_after_system_prompt_and_tools_change(workspace, provider):
    [first] = workspace.ask("Tides?", "anthropic/claude-opus-5-6", tools=TOOLS).replies
    more_tools = [*TOOLS, {"name": "moon", "description": "Phases"}]
    [second] = workspace.ask("And now?", first.model, from_reply=first.id, system="Be brief.", tools=more_tools).replies
    assert (second.status, provider.validator.refusals) == ("complete", [])

    unbound_request = provider.requests[-1]
    del unbound_request.body["thinking"]["block_binding"]
    assert "bound to a different conversation" in provider.validator(unbound_request)


def test_an_unchanged_history_keeps_claudes_signatures_valid(workspace, provider):
    gif = read_attachment("wide.gif", make_image_bytes("gif", (2100, 4)))
    [last] = workspace.ask("Tides?", "moonshot/kimi-k3", tools=TOOLS, attach=[gif]).replies
    for model in ("anthropic/claude-opus-5-6", "mistral/mistral-large-4") * 2 + ("anthropic/claude-opus-5-6",):
        [last] = workspace.ask("Again", model, from_reply=last.id, settings=Settings(cache="short")).replies

    unbound_request = provider.requests[-1]
    del unbound_request.body["thinking"]["block_binding"]
    assert orjson.dumps(unbound_request.body).count(b'"signature"') == 2
    assert provider.validator(unbound_request) is None
