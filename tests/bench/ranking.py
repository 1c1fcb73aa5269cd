"""How long the leaderboard, the decision and the queue take."""

import tempfile
import time
from pathlib import Path

import numpy as np

from branchbook import Workspace
from tests.support.factories.reviews import build_outcome, create_prompt_set, simulate_votes


def measure_time(label, work):
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    print(f"{label}: {time.perf_counter() - wall:.3f} s, {time.process_time() - cpu:.3f} s of CPU", flush=True)
    return result


def measure_speed(home):
    random = np.random.default_rng(3)
    contests = simulate_votes(random.normal(0, 0.7, 40), 11_000, 3, random)
    (home / "config.toml").write_text("discover = false")
    with Workspace(home) as workspace:
        for start in range(0, len(contests), 1100):
            part = contests[start : start + 1100]
            rows = [{f"chat/m{n}": build_outcome("word " * 200) for n in contest.among} for contest in part]
            winners = [[f"chat/m{contest.among[contest.best[0]]}"] for contest in part[:1000]] + [None] * 100
            create_prompt_set(workspace, rows, best=winners.__getitem__)
    with Workspace(home) as workspace:
        session = workspace.reviews.start_voting_session()
        vote_count, cell_count = workspace.reviews.count_votes(), len(workspace.reviews.list_unvoted_cells())
        print(f"{vote_count:,} votes on 50 models, and {cell_count:,} cells waiting")
        measure_time("The queue", workspace.reviews.list_unvoted_cells)
        ballot = measure_time("The first ballot, loading its notebook", session.get_next_candidates)
        measure_time("The leaderboard", workspace.deciding.leaderboard)
        measure_time("The leaderboard again", workspace.deciding.leaderboard)
        measure_time("A vote and the next ballot", lambda: (session.vote(ballot, [0]), session.get_next_candidates()))
        measure_time("A decision, loading every notebook", workspace.deciding.decide)
        measure_time("A decision again", workspace.deciding.decide)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        measure_speed(Path(directory))
