"""Whether any call of the Python API grows faster than its job: `python -m tests.bench.scaling [CELLS]`.

Each is timed in CPU seconds, with any child process, on a notebook of the usual size and on one ten times as long.
It starts from a store that has just been opened, as a command does.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

from branchbook import Workspace
from branchbook.core.feedback import Check, Vote
from branchbook.core.json_output import serialize_notebook
from branchbook.reviewing.ranking.leaderboard import build_leaderboard
from tests.bench.exporting import generate_reply
from tests.bench.figures import Measurement, report
from tests.support.factories.notebooks import create_long_notebook
from tests.support.mock_provider import MockProvider
from tests.support.workspace_fixtures import KEY, write_config

TYPICAL_CELL_COUNT, TIMES = 30, 10
MODELS = ["chat/oak", "chat/elm", "ant/oak", "goo/oak"]
# Ten times the work may take a little over ten times as long, since small timings are noisy.
MAX_RATIO = 15


def fill(workspace, cells):
    """One conversation with a check, and a vote on all but its last five cells."""
    tree = workspace.notebooks.get(create_long_notebook(workspace, cells, MODELS, generate_reply))
    notebook, votes = tree.notebook.id, []
    for number, cell in enumerate(list(tree.cells)[:-5]):
        among = tuple(item.id for item in tree.get_candidates(cell))
        votes.append(Vote(notebook=notebook, cell=cell, among=among, best=(among[number % 7 % len(among)],)))
    workspace._store.save_feedback(notebook, votes)
    workspace.reviews.add_checks(notebook, [Check(kind="contains", value="the")])
    return notebook, [item.id for item in tree.get_candidates(tree.notebook.tip)]


def list_operations(directory, notebook, last):
    def vote(workspace):
        session = workspace.reviews.start_voting_session()
        session.vote(session.get_next_candidates(), [0])
        session.get_next_candidates()

    def rank(workspace):
        build_leaderboard.cache_clear()
        workspace.deciding.leaderboard()

    def import_into_new_home(_):
        with Workspace(directory / "other") as other:
            assert not other.imports.run(directory / "out.html").skipped

    return {
        "compare two threads": lambda workspace: [
            turn.as_json() for turn in workspace.compare(*last[:2], threads=True)
        ],
        "show": lambda workspace: serialize_notebook(workspace.notebooks.get(notebook)),
        "vote": vote,
        "check": lambda workspace: workspace.reviews.check().rates,
        "a judge's quote": lambda workspace: workspace.reviews.quote("chat/yew"),
        "rank": rank,
        "decide": lambda workspace: workspace.deciding.decide(),
        "a replay's quote": lambda workspace: workspace.experiments.replay(notebook, "chat/yew"),
        "a replay's quote, original history": lambda workspace: workspace.experiments.replay(
            notebook, "chat/yew", history="original"
        ),
        "export JSON": lambda workspace: workspace.exports.save(notebook, directory / "out.json"),
        "export a page": lambda workspace: workspace.exports.save(notebook, directory / "out.html"),
        "import that page": import_into_new_home,
        "backup": lambda workspace: workspace.backups.save(directory / "out.zip"),
        "costs": lambda workspace: (workspace.costs.spend("day"), workspace.costs.latency()),
        "sql": lambda workspace: workspace.costs.sql("SELECT model, sum(cost_usd) FROM replies GROUP BY 1"),
    }


def get_cpu_seconds():
    times = os.times()
    return process_time() + times.children_user + times.children_system


def measure_timings(provider, cells):
    with TemporaryDirectory() as name:
        write_config(home := Path(name, "home"), provider)
        with Workspace(home) as workspace:
            made = fill(workspace, cells)
        seconds = {}
        for work, call in list_operations(Path(name), *made).items():
            with Workspace(home) as workspace:
                start_time = get_cpu_seconds()
                call(workspace)
                seconds[work] = get_cpu_seconds() - start_time
        return seconds


def compute_ratios(typical, large, unit, cells):
    for work in typical:
        remark = f"{typical[work]:.3f} {unit} at {cells} cells by {len(MODELS)}, {large[work]:.3f} at {cells * TIMES}"
        yield Measurement(f"Growth of {work}", large[work] / typical[work], "times", MAX_RATIO, remark=remark)


def measure(cells=TYPICAL_CELL_COUNT):
    os.environ["TEST_KEY"] = KEY
    with MockProvider() as provider:
        # The first round pays for imports.
        _, typical, large = (measure_timings(provider, size) for size in (8, cells, cells * TIMES))
    yield from compute_ratios(typical, large, "s of CPU", cells)


if __name__ == "__main__":
    report(measure(*map(int, sys.argv[1:])))
