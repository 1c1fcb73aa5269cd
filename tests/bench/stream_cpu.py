"""CPU per streamed event, beside the official SDKs and three frameworks.

Eight streams arrive at once, each event in an HTTP chunk of its own. Every reader has its own process and collects
the text, which is checked. Readers take turns, and each one's best round counts, so imports and warming up do not.
The target is set by an SDK as it comes. Its optional aiohttp transport is measured too.
"""

import json
import subprocess
import sys
from contextlib import ExitStack

from tests.bench.figures import Measurement, report
from tests.bench.peers.environments import build_variables, get_program_path
from tests.bench.peers.streams import STREAMS
from tests.support.mock_provider import MockProvider, MockResponse

EVENTS, ROUNDS = 2_000, 5
DELTAS = [f" word{number}" for number in range(EVENTS)]
OPENAI = {"OpenAI SDK": "openai", "with aiohttp": "openai+aiohttp"}
FRAMEWORKS = {"LangChain": "langchain", "Pydantic AI": "pydantic_ai", "LiteLLM": "litellm"}
# The protocol's own SDK comes first.
PEERS = {
    "openai-chat": {**OPENAI, **FRAMEWORKS, "httpx and a JSON parse": "floor"},
    "openai-responses": OPENAI,
    "anthropic": {"Anthropic SDK": "anthropic", "with aiohttp": "anthropic+aiohttp"},
    "gemini": {"Gemini SDK": "gemini", "with aiohttp": "gemini+aiohttp"},
    "ollama": {"Ollama SDK": "ollama"},
}


def _start(example_runner, protocol, url):
    python = sys.executable if example_runner == "branchbook" else get_program_path("libraries")
    command = [python, "-m", "tests.bench.peers.streams", example_runner, protocol, url]
    return subprocess.Popen(command, env=build_variables(), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _measure_event_microseconds(process):
    print(file=process.stdin, flush=True)
    seconds, texts = json.loads(process.stdout.readline())
    assert texts == ["".join(DELTAS)] * STREAMS, f"{process.args} read another text"
    return seconds / (STREAMS * EVENTS) * 1e6


def _measure_best_times(readers, protocol, url):
    with ExitStack() as stack:
        processes = [stack.enter_context(_start(example_runner, protocol, url)) for example_runner in readers]
        rounds = [list(map(_measure_event_microseconds, processes)) for _ in range(ROUNDS)]
    return list(map(min, zip(*rounds, strict=True)))


def measure():
    with MockProvider() as provider:
        provider.set_responses("oak", MockResponse(DELTAS))
        for protocol, peers in PEERS.items():
            ours, *theirs = _measure_best_times(
                ["branchbook", *peers.values()], protocol, provider.get_base_url(protocol)
            )
            target = None if protocol == "ollama" else theirs[0] / 2
            yield Measurement(
                f"CPU per streamed event, {protocol}", ours, "µs", target, dict(zip(peers, theirs, strict=True))
            )


if __name__ == "__main__":
    report(measure())
