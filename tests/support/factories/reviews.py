"""Prompt sets with known results, written straight to the store, and votes drawn from known strengths."""

import json
import re
from decimal import Decimal

import numpy as np

from branchbook import Lane, Reply
from branchbook.core.call import Timing
from branchbook.core.cost import Cost
from branchbook.core.failure import Failure
from branchbook.core.feedback import Scope, Vote
from branchbook.core.messages import Text
from branchbook.core.notebook import Cell, Notebook
from branchbook.reviewing.statistics.bradley_terry import VoteComparison
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import get_sent_messages


def build_outcome(text="An answer", usd=0.001, ms=1000, error=None, **fields):
    cost = Cost() if usd is None else Cost(usd=Decimal(str(usd)), source="computed")
    ending = (
        {"status": "failed", "error": Failure(kind=error, message="It failed.")} if error else {"status": "complete"}
    )
    return {"parts": (Text(text=text),), "cost": cost, "timing": Timing(total_ms=ms), **ending, **fields}


def create_prompt_set(workspace, rows, expected=None, best=None, title="A prompt set"):
    """Each row maps a model or lane to its `build_outcome`. `best(n)` lists the winners of row n, or is None."""
    notebook, cells, replies, votes = Notebook(title=title), [], [], []
    for n, row in enumerate(rows):
        lanes = tuple(Lane(model=contender) if isinstance(contender, str) else contender for contender in row)
        position = {"notebook": notebook.id, "parent": cells[-1].id if cells else None, "fresh": True}
        cells.append(cell := Cell(**position, parts=(Text(text=f"Question {n}"),), lanes=lanes, expected=expected))
        row_replies = [
            Reply(notebook=notebook.id, cell=cell.id, lane=lane.id, model=lane.model, settings=lane.settings, **fields)
            for lane, fields in zip(lanes, row.values(), strict=True)
        ]
        replies += row_replies
        if best and (winners := best(n)) is not None:
            finished = {
                reply.id: contender
                for reply, contender in zip(row_replies, row, strict=True)
                if reply.status == "complete"
            }
            best_ids = tuple(reply for reply, contender in finished.items() if contender in winners)
            votes.append(Vote(notebook=notebook.id, cell=cell.id, among=tuple(finished), best=best_ids, blind=True))
    workspace._store.save_notebook(notebook.copy_with(tip=cells[-1].id), cells, replies)
    workspace._store.save_feedback(notebook.id, votes)
    return Scope(notebook=notebook.id)


def simulate_votes(strengths, cells, lanes, random, voters=1):
    """Each cell's winner is drawn by Luce's rule. Its voters all agree, as if one had voted several times."""
    contests = []
    for cell in range(cells):
        among = random.choice(len(strengths), lanes, replace=False)
        best = int(np.argmax(strengths[among] + random.gumbel(size=lanes)))
        contests += [VoteComparison(str(cell), among.tolist(), [best])] * voters
    return contests


def get_judged_replies(request):
    return dict(
        re.findall(
            r"<reply-([A-P])-(?:\w{16})>\n(.*?)\n</reply-\1-\w{16}>", get_sent_messages(request)[-1][1], re.DOTALL
        )
    )


def create_judge(score, **options):
    """A scripted judge. `score` takes a reply's letter and its text."""

    def respond(request):
        scores = {letter: score(letter, text) for letter, text in get_judged_replies(request).items()}
        return MockResponse([json.dumps({"reason": "One of them is more exact.", "scores": scores})], **options)

    return respond
