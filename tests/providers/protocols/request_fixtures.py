"""Request builders, and helpers that decode a response with and without HTTP."""

import asyncio

import orjson

from branchbook.core.call import Request
from branchbook.core.messages import Text, UserMessage
from branchbook.core.model import Connection, EndpointCredentials, Model
from branchbook.core.settings import Settings
from branchbook.providers.backends.base import CallAttempt
from branchbook.providers.backends.http.client import HttpBackend
from branchbook.providers.catalog.quirks import get_quirks
from branchbook.providers.protocols.errors import ProviderError


def build_model(protocol="openai-chat", provider="custom", id="oak", base_url="http://127.0.0.1", **metadata):
    connection = Connection(name="test", provider=provider, label="Test", protocol=protocol, base_url=base_url)
    defaults = {"context_window": 200_000, "reasoning": True, "quirks": get_quirks(provider, protocol, id)}
    return Model(connection=connection, id=id, name=id, **defaults | metadata)


def build_user_message(text):
    return UserMessage(parts=(Text(text=text),))


def build_request(model, messages=None, system="", tools=(), media=None, **settings):
    return Request(model, messages or [build_user_message("Hi")], system, tools, Settings(**settings), media or {})


def build_sse(*events):
    lines = (event if isinstance(event, bytes) else orjson.dumps(event) for event in events)
    return b"".join(b"data: %s\n\n" % line for line in lines)


def build_chat_stream(*deltas, finish="stop", usage=None):
    chunks = [{"choices": [{"delta": {"content": delta} if isinstance(delta, str) else delta}]} for delta in deltas]
    return build_sse(*chunks, {"choices": [{"delta": {}, "finish_reason": finish}], "usage": usage}, b"[DONE]")


def decode_chunks(model, *chunks):
    attempt = CallAttempt(build_request(model))
    attempt.sent_at = 0
    try:
        for second, chunk in enumerate(chunks, 1):
            attempt.decoder.feed(chunk, second)
        attempt.decoder.finish()
    except ProviderError as error:
        attempt.failure = error.to_failure()
        attempt.decoder.close()
    return attempt.get_outcome()


def send_request(provider, request, key="sk-test-0123456789", timeout=10, base_url=None):
    async def send():
        client, attempt = HttpBackend(), CallAttempt(request)
        credentials = EndpointCredentials(base_url or provider.get_base_url(request.model.connection.protocol), key)
        await client.send(attempt, credentials, timeout)
        await client.aclose()
        return attempt.get_outcome()

    return asyncio.run(send())


def get_text(outcome, kind="text"):
    return "".join(part.text for part in outcome.parts if part.type == kind)


def get_tool_calls(outcome):
    return [(part.name, part.arguments) for part in outcome.parts if part.type == "tool_call"]


def split_randomly(data, rng, cut_count=40):
    offsets = sorted(rng.randrange(len(data) + 1) for _ in range(cut_count))
    return [data[start:end] for start, end in zip([0, *offsets], [*offsets, len(data)], strict=True)]
