"""CPU time to resolve and search among 2,000 models. The target is 10 ms. Run: python -m tests.bench.resolving"""

import os
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import process_time

from branchbook import Workspace
from tests.bench.figures import Measurement, report
from tests.providers.resolver.config_fixtures import ALL, GPT, OPUS, format_all_catalogs, format_config

PHRASES = {
    "exact": OPUS,
    "name": "swap to Opus 5.5, please",
    "family": "try this with GPT",
    "plan": "use my Claude plan",
    "cheaper": "cheaper",
    "strongest": "the strongest model",
    "faster": "faster and cheaper",
    "back": "go back",
    "typo": "gemeni flahs",
    "no fit": "zorblax 9",
    "nothing": "",
    "refusal": "anything but Claude",
    "long, unknown words": " ".join(f"zorbl{letter}x" for letter in "abcdefghijklmnopqrstuvwxyz"),
    "long, known words": "claude gpt not mini or " * 13,
    "one long word": "a" * 300,
}


def measure_milliseconds(work, *arguments, repeats=15, **options):
    times = []
    for _ in range(repeats):
        start = process_time()
        work(*arguments, **options)
        times.append((process_time() - start) * 1000)
    return median(times)


def measure():
    os.environ.update(TEST_KEY="test-key", PYTHON_KEYRING_BACKEND="keyring.backends.fail.Keyring")
    with TemporaryDirectory() as home, Workspace(Path(home)) as workspace:
        Path(home, "config.toml").write_text(format_config(ALL) + "".join(map(format_all_catalogs, ("", "-b", "-c"))))
        count, chooser = len(workspace.connections.models()), workspace.chooser
        indexing = measure_milliseconds(chooser.resolve, "cheapest", repeats=1)
        times = [measure_milliseconds(chooser.resolve, words, current=OPUS, previous=GPT) for words in PHRASES.values()]
        searches = [measure_milliseconds(chooser.search, words) for words in PHRASES.values()]
    among = f"among {count:,} models, the slowest of {len(PHRASES)} phrases"
    yield Measurement(
        f"Resolving {among}", max(times), "ms", 10, remark=f"after {indexing:.0f} ms once, to index and price"
    )
    yield Measurement(f"The picker's search {among}", max(searches), "ms")


if __name__ == "__main__":
    report(measure())
