"""One library reads eight streams at once: `python -m tests.bench.peers.streams READER PROTOCOL URL`.

For each line on standard input, it reads a burst and prints the CPU seconds and the texts as a line of JSON.
"""

import asyncio
import json
import logging
import sys
import time

STREAMS = 8
ASK = [{"role": "user", "content": "Hi"}]


def branchbook(protocol, url):
    from branchbook.core.model import EndpointCredentials
    from branchbook.providers.backends.base import CallAttempt
    from branchbook.providers.backends.http.client import HttpBackend
    from tests.providers.protocols.request_fixtures import build_model, build_request

    client = HttpBackend()

    async def read():
        exchange = CallAttempt(build_request(build_model(protocol)))
        await client.send(exchange, EndpointCredentials(url, "key"), 120)
        return exchange.get_outcome().parts[0].text

    return read


def floor(_, url):
    import httpx

    client = httpx.AsyncClient()

    async def read():
        body = {"model": "oak", "messages": ASK, "stream": True}
        async with client.stream("POST", f"{url}/chat/completions", json=body) as response:
            events = [json.loads(line[6:]) async for line in response.aiter_lines() if line.startswith("data: {")]
        return "".join(event["choices"][0]["delta"].get("content", "") for event in events if event["choices"])

    return read


def openai(protocol, url, aiohttp=False):
    from openai import AsyncOpenAI, DefaultAioHttpClient

    client = AsyncOpenAI(base_url=url, api_key="key", http_client=DefaultAioHttpClient() if aiohttp else None)

    async def chat():
        stream = await client.chat.completions.create(model="oak", messages=ASK, stream=True)
        return "".join([chunk.choices[0].delta.content or "" async for chunk in stream if chunk.choices])

    async def responses():
        stream = await client.responses.create(model="oak", input=ASK, stream=True)
        return "".join([event.delta async for event in stream if event.type == "response.output_text.delta"])

    return chat if protocol == "openai-chat" else responses


def anthropic(_, url, aiohttp=False):
    from anthropic import AsyncAnthropic, DefaultAioHttpClient

    client = AsyncAnthropic(base_url=url, api_key="key", http_client=DefaultAioHttpClient() if aiohttp else None)

    async def read():
        stream = await client.messages.create(model="oak", messages=ASK, max_tokens=4096, stream=True)
        return "".join([event.delta.text async for event in stream if event.type == "content_block_delta"])

    return read


def gemini(_, url, aiohttp=False):
    import httpx2
    from google import genai

    # This SDK takes aiohttp wherever that is installed, unless it is given a transport.
    transport = None if aiohttp else {"transport": httpx2.AsyncHTTPTransport()}
    client = genai.Client(api_key="key", http_options={"base_url": url, "async_client_args": transport})

    async def read():
        stream = await client.aio.models.generate_content_stream(model="oak", contents="Hi")
        return "".join([chunk.parts[0].text async for chunk in stream])

    return read


def ollama(_, url):
    from ollama import AsyncClient

    client = AsyncClient(url)

    async def read():
        return "".join([chunk.message.content async for chunk in await client.chat("oak", ASK, stream=True)])

    return read


def langchain(_, url):
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="oak", base_url=url, api_key="key", stream_usage=True)

    async def read():
        return "".join([chunk.content async for chunk in model.astream("Hi")])

    return read


def pydantic_ai(_, url):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    agent = Agent(OpenAIChatModel("oak", provider=OpenAIProvider(base_url=url, api_key="key")))

    async def read():
        async with agent.run_stream("Hi") as result:
            return "".join([text async for text in result.stream_text(delta=True, debounce_by=None)])

    return read


def litellm(_, url):
    from litellm import acompletion

    async def read():
        stream = await acompletion("openai/oak", ASK, api_base=url, api_key="key", stream=True)
        return "".join([chunk.choices[0].delta.content or "" async for chunk in stream])

    return read


async def serve(example_runner, protocol, url):
    name, *options = example_runner.split("+")
    read = globals()[name](protocol, url, **dict.fromkeys(options, True))
    for _ in sys.stdin:
        start = time.process_time()
        texts = await asyncio.gather(*(read() for _ in range(STREAMS)))
        print(json.dumps([time.process_time() - start, texts]), flush=True)


if __name__ == "__main__":
    # Clients are left open until the process ends, which aiohttp would complain of.
    logging.getLogger("asyncio").disabled = True
    asyncio.run(serve(*sys.argv[1:]))
