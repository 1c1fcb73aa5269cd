import json
from decimal import Decimal

import pytest

from branchbook import InputError, Reply, Workspace
from branchbook.core.usage import Usage
from branchbook.render.charts.trend_charts import build_trend_charts
from branchbook.render.reply_comparison import compute_thread_cost, find_thread_ends
from branchbook.reviewing.lane_trends import compute_lane_trends
from branchbook_app.cli import branchbook
from tests.support.factories.reviews import build_outcome, create_prompt_set
from tests.support.mock_provider import MockResponse

USAGE = Usage(input_tokens=1000, output_tokens=100)


@pytest.fixture
def turns(workspace, provider):
    provider.set_responses("oak", MockResponse("Take a backup first", usage=USAGE))
    provider.set_responses("elm", MockResponse("Take a snapshot first", usage=USAGE), MockResponse("Done", usage=None))
    first = workspace.ask("One", ["chat/oak", "chat/elm"])
    return first, workspace.ask("Two", notebook=first.notebook)


def test_cumulative_cost_includes_retries_and_flags_unpriced_calls(workspace, turns):
    workspace.retry(turns[1].replies[0].id)
    oak, elm = compute_lane_trends(workspace.notebooks.get(turns[0].notebook))
    assert [point.cumulative_cost.usd for point in oak.points] == [Decimal("0.003"), Decimal("0.009")]
    assert [(point.cumulative_cost.usd, point.cumulative_cost.unknown) for point in elm.points] == [
        (Decimal("0.003"), 0),
        (Decimal("0.003"), 1),
    ]
    cost, context, *_ = build_trend_charts([oak, elm], {}, {"chat/oak": 100_000}, dark=False)
    assert [line["name"] for line in cost["data"]] == ["oak", "elm (incomplete)"]
    assert [line["y"] for line in context["data"]] == [[1000, 1000], [1000, None], [100_000] * 4, [None] * 4]


def test_threads_are_compared_turn_by_turn(workspace, turns):
    ends = find_thread_ends(workspace.notebooks.get(turns[0].notebook))
    assert [end.id for end in ends] == [reply.id for reply in turns[1].replies]
    assert [item.similarity for item in workspace.compare(ends[0].id, ends[1].id, threads=True)] == [0.75, 0]
    shorter = workspace.compare(ends[0].id, turns[0].replies[1].id, threads=True)
    assert shorter[1].right is None


def test_votes_notes_and_tags_are_kept_and_replaced(workspace, home, turns):
    turn = turns[0]
    oak, elm = (reply.id for reply in turn.replies)
    workspace.opinions.vote(turn.notebook, turn.cell, [oak])
    workspace.opinions.vote(turn.notebook, turn.cell, [elm], blind=True)
    workspace.opinions.save_mark(turn.notebook, oak, "old", "x")
    workspace.opinions.save_mark(turn.notebook, oak, " Wordy ", "SQL, #sql; too  long,")
    with pytest.raises(InputError, match="not among those compared"):
        workspace.opinions.vote(turn.notebook, turn.cell, [turns[1].replies[0].id])
    with Workspace(home) as other:
        tree = other.notebooks.get(turn.notebook)
    assert [(vote.best, vote.blind) for vote in tree.votes.values()] == [((elm,), True)]
    assert [(mark.note, mark.tags) for mark in tree.marks.values()] == [("Wordy", ("sql", "too long"))]


def test_the_command_line_compares_and_notes(cli, turns):
    oak, elm = (reply.id for reply in turns[0].replies)
    assert "Take a [-backup-] {+snapshot+} first" in cli.run("compare", oak, elm)[0]
    assert [item["cost_so_far_usd"] for item in cli.run_json("compare", turns[0].notebook)] == [
        0.003,
        0.006,
        0.003,
        0.003,
    ]
    cli.run("note", oak, "Fine")
    assert cli.run_json("note", oak, "--tags", "A,b") == {
        "notebook": turns[0].notebook,
        "reply": oak,
        "note": "Fine",
        "tags": ["a", "b"],
    }


def add_call(workspace, sibling, **fields):
    location = sibling.model_dump(include={"notebook", "cell", "lane", "model"})
    return workspace._store.add_replies(sibling.notebook, [Reply(**location, **build_outcome(**fields))])[0]


def test_a_lanes_time_includes_tool_steps_and_leaves_out_failures(workspace, home, monkeypatch, capsys):
    notebook = create_prompt_set(
        workspace, [{"chat/oak": build_outcome(), "chat/elm": build_outcome(ms=5, error="network")}]
    ).notebook
    step, _ = workspace.notebooks.get(notebook).replies.values()
    add_call(workspace, step, ms=700, follows=step.id)
    *_, total_latency = build_trend_charts(compute_lane_trends(workspace.notebooks.get(notebook)), {}, {}, dark=False)
    assert [line["y"] for line in total_latency["data"]] == [[1.7]]
    monkeypatch.setenv("BRANCHBOOK_HOME", str(home))
    branchbook.main(["compare", notebook, "--json"], standalone_mode=False)
    assert [item["total_ms"] for item in json.loads(capsys.readouterr().out)] == [1700, None]


def test_thread_cost_excludes_billed_retries_of_another_attempt(workspace):
    [first] = workspace.notebooks.get(
        create_prompt_set(workspace, [{"chat/oak": build_outcome(usd=1)}]).notebook
    ).replies.values()
    add_call(workspace, first, usd=2, purpose="retry", subject=first.id)
    second = add_call(workspace, first, usd=4, replaces=first.id)
    assert [compute_thread_cost(workspace.notebooks.get(first.notebook), reply).usd for reply in (first, second)] == [
        3,
        4,
    ]
