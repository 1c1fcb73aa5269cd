"""A batch's time against what its concurrency allows, and its growth with size. Run: python -m tests.bench.batch"""

import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

from tests.bench.figures import Measurement, report
from tests.support.mock_provider import MockProvider, MockResponse
from tests.support.workspace_fixtures import CommandRunner, write_config

# A short answer from a quick hosted model: half a second to the first token, then 100 tokens in a second and a half.
CALL_SECONDS = 2
ANSWER = MockResponse(["five tokens at a time "] * 21, delay=0.5, interval=0.075)
CALLS, CONCURRENCY = 1000, 20
SIZES = (1000, 3000, 10_000)


def run_batch(directory, rows, models, answer, top=""):
    """Wall and CPU seconds and peak megabytes of the whole command. The provider runs in this process."""
    home, prompts = Path(directory) / "home", Path(directory) / "prompts.csv"
    prompts.write_text("prompt\n" + "".join(f"Explain error {row} to a customer.\n" for row in range(rows)))
    with MockProvider() as provider:
        write_config(home, provider, top)
        for model in models:
            provider.set_responses(model, answer)
        lanes = [word for model in models for word in ("-m", f"chat/{model}")]
        start_time = time.perf_counter()
        command = CommandRunner(home).start("batch", prompts, *lanes, "--concurrency", CONCURRENCY)
        out, err = command.communicate()
        wall = time.perf_counter() - start_time
        assert command.returncode == 0 and len(provider.requests) == rows * len(models), (out, err)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, used.ru_utime + used.ru_stime, used.ru_maxrss / (1024**2 if sys.platform == "darwin" else 1024)


def run_isolated(*arguments):
    """In a process of its own, whose children's usage is then that of one command."""
    with tempfile.TemporaryDirectory() as directory, multiprocessing.Pool(1) as pool:
        return pool.apply(run_batch, (directory, *arguments))


def measure_throughput():
    allowed = CALLS * CALL_SECONDS / CONCURRENCY
    for label, top in (("", ""), (", under a spending limit", "[limits]\nmonthly_usd = 100")):
        wall, cpu, _ = run_isolated(CALLS // 2, ("oak", "elm"), ANSWER, top)
        work = f"A batch of {CALLS:,} calls of {CALL_SECONDS} s, {CONCURRENCY} at once{label}"
        remark = f"{wall:.0f} s with start-up, {cpu:.0f} s of CPU"
        yield Measurement(work, wall / allowed, f"times the {allowed:.0f} s allowed", 1.2, remark=remark)


def measure_scaling():
    for rows in SIZES:
        wall, cpu, megabytes = run_isolated(rows, ("oak",), MockResponse(["An answer of some length. " * 20]))
        remark = f"{wall:.0f} s in all, {megabytes:.0f} MB at most"
        yield Measurement(f"A batch of {rows:,} instant answers", cpu / rows * 1000, "ms of CPU a row", remark=remark)


def measure():
    yield from measure_throughput()
    yield from measure_scaling()


if __name__ == "__main__":
    report(measure())
