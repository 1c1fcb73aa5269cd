"""CPU time and size of each export of a long notebook: python -m tests.bench.exporting [CELLS ...]"""

import random
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

from branchbook import Workspace
from tests.bench.figures import Measurement, report
from tests.support import ROOT
from tests.support.factories.notebooks import create_long_notebook

MODELS = ["a/oak", "b/elm", "c/yew", "d/ash"]
WORDS = (ROOT / "docs" / "protocols.md").read_text("utf-8").split()


def generate_reply(seed):
    draw = random.Random(seed)
    return "\n\n".join(" ".join(draw.choices(WORDS, k=60)) for _ in range(5))


def measure(sizes=(20, 200)):
    with TemporaryDirectory() as directory, Workspace(Path(directory, "home")) as workspace:
        for cells in sizes:
            notebook = create_long_notebook(workspace, cells, MODELS, generate_reply)
            text = sum(len(item.text) for item in workspace.notebooks.get(notebook).replies.values())
            times, sizes = {}, {}
            for suffix in ("html", "json", "md", "csv", "parquet"):
                start = process_time()
                sizes[suffix] = workspace.exports.save(notebook, Path(directory, f"out.{suffix}"))
                times[suffix] = process_time() - start
            work, shared = f"A shared file of {cells} cells by {len(MODELS)} lanes", times.pop("html")
            yield Measurement(f"{work}: CPU", shared, "s", remark=f"other formats at most {max(times.values()):.2f}")
            yield Measurement(f"{work}: size", sizes["html"] / 1e6, "MB", 5 + text / 1e6)


if __name__ == "__main__":
    report(measure([*map(int, sys.argv[1:])] or (20, 200)))
