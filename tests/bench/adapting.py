"""CPU time to adapt and encode a long history, down to its bytes."""

import gc
import random
from time import process_time

from branchbook.core.json_codec import dumps
from branchbook.core.messages import Reasoning, Text
from tests.bench.figures import Measurement, report
from tests.providers.history.histories import (
    TOOLS,
    build_request,
    get_model,
    make_call,
    make_prompt,
    make_reply,
    make_results,
)

WORDS = ["table", "index", "backup", "the", "a", "before", "lock", "rows", "migrate", "verify", "of", "and"]
TARGETS = ("openai", "anthropic", "google", "ollama", "deepseek", "mistral")
TYPICAL, LARGE = 2_000, 20_000


def build_history(length, name, with_tools):
    """With tools, every other turn is another model's, whose reasoning must go. Mistral needs every id changed."""
    rng, messages = random.Random(length), []
    signed = {"signature": "s" * 400, "encrypted_content": "s" * 400} if name in TARGETS[:3] else None

    def words(count):
        return " ".join(rng.choices(WORDS, k=count))

    while len(messages) < length:
        author = name if len(messages) % 8 else "minimax"
        messages.append(make_prompt(words(30)))
        if with_tools:
            call_id = f"call_{rng.getrandbits(96):x}"
            messages.append(make_reply(Reasoning(text=words(80), native=signed), make_call(call_id), author=author))
            messages.append(make_results(call_id, text=words(40)))
        thoughts = [Reasoning(text=words(80), native=signed)] if with_tools else []
        messages.append(make_reply(*thoughts, Text(text=words(150)), author=author))
    return [*messages[: length - 1], make_prompt("Go on")]


def measure_milliseconds(messages, name, tools):
    """The mean over the same number of messages at every size. A best run would leave out garbage collection."""
    runs = 5 * LARGE // len(messages) or 1
    start = process_time()
    for _ in range(runs):
        dumps(build_request(messages, get_model(name), tools).body)
    return (process_time() - start) * 1000 / runs


def measure():
    # As the command line and the app set it. At Python's default, full collections double the largest figures.
    gc.set_threshold(50_000, 5, 5)
    for label, tools in (("plain", ()), ("with tools and reasoning", TOOLS)):
        typical, large = (
            max(measure_milliseconds(build_history(size, name, bool(tools)), name, tools) for name in TARGETS)
            for size in (TYPICAL, LARGE)
        )
        remark = f"the slowest of {len(TARGETS)} providers; {large:.0f} ms for {LARGE:,}"
        yield Measurement(f"Adapt and encode {TYPICAL:,} messages, {label}", typical, "ms", 30, remark=remark)


if __name__ == "__main__":
    report(measure())
