"""Whether any command grows faster than its job: `python -m tests.bench.scaling_commands [CELLS]`.

Each is timed in CPU seconds, start-up included, on the two notebooks of `scaling`. A batch has a row for each cell.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from branchbook import Workspace
from tests.bench.figures import report
from tests.bench.scaling import TIMES, TYPICAL_CELL_COUNT, compute_ratios, fill
from tests.support.mock_provider import MockProvider
from tests.support.workspace_fixtures import KEY, CommandRunner, write_config


def list_commands(directory, notebook, last):
    """Commands that write to the store come last."""
    return {
        "list": ["the"],
        "show": [notebook],
        "inspect": [last[0]],
        "models": [],
        "resolve": ["oak on chat"],
        "compare": [*last[:2], "--threads"],
        "check": [notebook],
        "rank": [],
        "decide": [],
        "costs": [],
        "sql": ["SELECT model, sum(cost_usd) FROM replies GROUP BY 1"],
        "export": [notebook, "-o", directory / "out.html"],
        "import": [directory / "out.html"],
        "backup": [directory / "out.zip"],
        "restore": [directory / "out.zip", "--replace"],
        "note": [last[0], "Terse"],
        "vote": ["--best", last[0]],
        "judge": [notebook, "-m", "chat/yew", "--dry-run"],
        "replay": [notebook, "-m", "chat/yew", "--yes"],
        "retry": [last[0]],
        "handoff": [last[1], "review", "-m", "chat/yew"],
        "ask": ["And then?", "--notebook", notebook],
        "batch": [directory / "prompts.txt", "-m", "chat/yew", "--yes"],
        "resume": ["--all"],
    }


def measure_timings(provider, cells):
    with TemporaryDirectory() as name:
        write_config(home := Path(name, "home"), provider)
        Path(name, "prompts.txt").write_text("\n".join(f"Question {number}" for number in range(cells)))
        with Workspace(home) as workspace:
            made = fill(workspace, cells)
        seconds = {}
        for command, arguments in list_commands(Path(name), *made).items():
            start_time = sum(os.times()[2:4])
            CommandRunner(home).run(command, *arguments)
            seconds[f"`{command}`"] = sum(os.times()[2:4]) - start_time
        return seconds


def measure(cells=TYPICAL_CELL_COUNT):
    os.environ["TEST_KEY"] = KEY
    with MockProvider() as provider:
        yield from compute_ratios(
            measure_timings(provider, cells), measure_timings(provider, cells * TIMES), "s of CPU", cells
        )


if __name__ == "__main__":
    report(measure(*map(int, sys.argv[1:])))
