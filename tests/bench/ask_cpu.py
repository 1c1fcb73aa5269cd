"""CPU of whole commands, from start to exit: `ask` beside a LangChain script, and the commands that only read.

The model's price is not in the settings, so Branchbook pays for loading its price list. Texts and costs are
checked. The two take turns on databases that exist already, and the best run of each counts.
"""

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.bench.figures import Measurement, report
from tests.bench.peers.environments import build_variables, get_program_path
from tests.support.mock_provider import MockProvider, MockResponse
from tests.support.workspace_fixtures import build_environment, write_config

LANES, TOKENS, RUNS = 8, 2_000, 5
DELTAS = [f" word{number}" for number in range(TOKENS)]
MODEL = "gpt-5.2"
CONNECTION = """
[connections.openai]
provider = "openai"
protocol = "openai-chat"
base_url = "{url}"
api_key_env = "TEST_KEY"
discover = false
models."{model}" = {{}}
"""


def _get_children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _run(command, env):
    """CPU seconds, and what was printed."""
    before = _get_children_cpu()
    done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=True)
    return _get_children_cpu() - before, done.stdout


def _measure_ask(run):
    seconds, printed = run
    replies = json.loads(printed)["replies"]
    assert [reply["text"] for reply in replies] == ["".join(DELTAS)] * LANES
    assert all(0.028 < reply["cost_usd"] < 0.029 for reply in replies)
    return seconds


def measure():
    with tempfile.TemporaryDirectory() as directory, MockProvider() as provider:
        home, url = Path(directory), provider.get_base_url("openai-chat")
        write_config(home, provider, bottom=CONNECTION.format(url=url, model=MODEL))
        provider.set_responses(MODEL, MockResponse(DELTAS))
        script = [
            get_program_path("libraries"),
            "-m",
            "tests.bench.peers.langchain_ask",
            url,
            MODEL,
            str(LANES),
            home / "peer",
        ]

        def branchbook(*arguments):
            return _run([sys.executable, "-m", "branchbook_app", *arguments], build_environment(home))

        ask = ("ask", "Hi", "--json", *("-m", f"openai/{MODEL}") * LANES)
        notebook = json.loads(branchbook(*ask)[1])["notebook"]
        rounds = [(_measure_ask(branchbook(*ask)), _measure_ask(_run(script, build_variables()))) for _ in range(RUNS)]
        ours, theirs = map(min, zip(*rounds, strict=True))
        work = f"CPU of a whole `ask`, {LANES} lanes of {TOKENS:,} tokens"
        yield Measurement(work, ours, "s", theirs / 3, {"a LangChain script": theirs})
        for command in (["list"], ["show", notebook], ["models"], ["resolve", "gpt"], ["--help"]):
            yield Measurement(f"CPU of `{command[0]}`", min(branchbook(*command)[0] for _ in range(RUNS)), "s")


if __name__ == "__main__":
    report(measure())
