"""Experiments, reviews, decisions, exports and the ledger, where they meet."""

import re
from decimal import Decimal

import pytest

from branchbook import Lane, Settings, Workspace
from branchbook.core.feedback import Check, Scope
from branchbook.core.formatting import format_usd
from branchbook.core.usage import Usage
from branchbook.formats.exporting import Export
from branchbook.formats.selection import Selection, apply_selection
from branchbook.reviewing.notebook_summary import summarize_notebook
from tests.support.factories.exports import build_marked_notebook, store_archive
from tests.support.factories.reviews import build_outcome, create_judge, create_prompt_set
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import get_sent_messages

MODELS = ["chat/oak", "chat/elm"]


def get_summary_rows(tree):
    scores = summarize_notebook(tree)
    return {(row.model, row.settings): dict(zip(scores.headings, row.values, strict=True)) for row in scores.rows}


def test_a_rows_own_system_prompt_is_part_of_the_row_and_not_of_the_model(workspace, provider):
    for model in ("oak", "elm"):
        provider.set_responses(model, MockResponse(model))
    provider.set_responses("yew", create_judge(lambda _, text: 9 if text == "oak" else 2))
    rows = [{"prompt": "Which tree?", "system": f"You are in wood {n}.", "expected": "oak"} for n in range(3)]
    results = workspace.experiments.batch(rows, MODELS).start().wait()
    workspace.reviews.judge("chat/yew").wait()
    [group] = workspace.deciding.leaderboard(judge="yew").groups
    assert [(row.contender.name, row.vote_counts.wins) for row in group.rows] == [("chat/oak", 3), ("chat/elm", 0)]
    assert [(rate.contender.name, rate.prompt_count) for rate in workspace.reviews.check().rates] == [
        (m, 3) for m in MODELS
    ]
    assert workspace.deciding.decide().shared_prompt_count == 3
    assert sum("You are in wood 1." in get_sent_messages(request)[-1][1] for request in provider.requests) == 2
    assert list(get_summary_rows(workspace.notebooks.get(results.notebook))) == [(model, "") for model in MODELS]


def test_two_system_prompts_for_one_model_are_two_rows_of_a_shared_summary(workspace):
    kind, curt = (Lane(model="chat/oak", settings=Settings(system=system)) for system in ("Be kind", "Be curt"))
    scope = create_prompt_set(
        workspace, [{kind: build_outcome(usd=1), curt: build_outcome(usd=2)}], best=lambda _: [kind]
    )
    rows = get_summary_rows(workspace.notebooks.get(scope.notebook))
    assert [(row["Votes won"], row["Cost"]) for row in rows.values()] == [("1 of 1", "$1.00"), ("0 of 1", "$2.00")]
    [group] = workspace.deciding.leaderboard().groups
    assert {row.contender for row in group.rows} == rows.keys()
    without = get_summary_rows(apply_selection(workspace.notebooks.get(scope.notebook), Selection(system=False)))
    assert list(without.values()) == list(rows.values())


def test_every_repeat_counts_towards_pass_rates_and_cost(workspace, provider):
    answers = iter(
        [MockResponse("yes"), MockResponse("yes"), MockResponse("no " * 50), MockResponse(status=400, error="No")]
    )
    provider.set_responses("oak", lambda _: next(answers))
    results = workspace.experiments.repeat("Well?", "chat/oak", 4, concurrency=1).start().wait()
    workspace.reviews.add_checks(results.notebook, [Check(kind="contains", value="yes")])
    [rate] = workspace.reviews.check().rates
    assert (rate.prompt_count, rate.failed_count, rate.overall.value) == (1, 1, 0.5)
    [option] = workspace.deciding.decide().options
    assert option.metrics.usd.value == pytest.approx(float(results.lanes[0].spent.usd) / 3)


def test_a_tool_loop_takes_as_long_in_a_shared_summary_as_in_a_decision():
    archive = build_marked_notebook()
    first = next(iter(archive.tree.cells))
    tree = archive.tree.copy_with(
        replies=[r.copy_with(purpose="summary") for r in archive.tree.replies.values() if r.cell != first]
    )
    assert get_summary_rows(tree)["ant/oak", ""]["Whole reply"] == "1.9 s"


def test_erasing_leaves_no_content_in_any_table(workspace):
    notebook = store_archive(workspace, build_marked_notebook()).notebook.id
    workspace.notebooks.erase(notebook)
    with workspace._store._db.read() as db:
        rows = str([db.execute(f"FROM {name}").fetchall() for (name,) in db.execute("SHOW TABLES").fetchall()])
    # The ledger keeps a model's name, and what it takes to price a call.
    assert set(re.findall(r"Q([A-Z_]+?)Q", rows)) == {"MODEL", "RATES", "RAW_USAGE"}


@pytest.mark.parametrize("kind", ["repeat", "replay", "batch"])
def test_experiment_metrics_survive_judging_export_erasure_and_reimport(workspace, provider, tmp_path, kind):
    for model in ("oak", "elm"):
        provider.set_responses(model, MockResponse(model))
    provider.set_responses("yew", create_judge(lambda _, text: 9 if text == "oak" else 2))
    proposal = {
        "repeat": lambda: workspace.experiments.repeat("Which?", MODELS, 2),
        "replay": lambda: workspace.experiments.replay(
            workspace.ask("Which?", MODELS[0]).replies[0].notebook, MODELS[1]
        ),
        "batch": lambda: workspace.experiments.batch(["Which?", "What?"], MODELS),
    }[kind]()
    notebook = proposal.start().wait().notebook
    workspace.reviews.judge("chat/yew").wait()

    def get_metrics(workspace):
        [one] = workspace.notebooks.search()
        options = workspace.deciding.decide(Scope(notebook=one.id)).options
        return (
            get_summary_rows(workspace.notebooks.get(one.id)),
            options,
            workspace.deciding.leaderboard(judge="yew").groups,
        )

    def get_spent_usd(workspace):
        return workspace.costs.query("SELECT sum(cost_usd) FROM replies WHERE NOT imported")[0][0].as_py() or Decimal(0)

    before, paid = get_metrics(workspace), workspace.notebooks.get(notebook).total_cost.usd
    workspace.exports.save(notebook, path := tmp_path / "own.json", Export("json"))
    with Workspace(tmp_path / "other") as other:
        other.imports.run(path)
        assert (get_metrics(other), other.costs.get_monthly_spend().counted_usd) == (before, 0)
    workspace.notebooks.erase(notebook)
    assert (
        workspace.experiments.list_all(),
        workspace.reviews.count_verdicts_by_judge(),
        workspace.notebooks.search("Which"),
    ) == ([], {}, [])
    workspace.imports.run(path, revive=True)
    assert (get_metrics(workspace), get_spent_usd(workspace)) == (before, paid)


def test_a_billed_retry_costs_the_same_in_an_experiment_a_decision_a_summary_and_the_ledger(workspace, provider):
    cut = MockResponse(usage=Usage(input_tokens=4000, output_tokens=0), ending="cut")
    provider.set_responses("oak", cut, MockResponse("oak", usage=Usage(input_tokens=4000, output_tokens=100)))
    results = workspace.experiments.batch([{"prompt": "Which?", "expected": "oak"}], "ant/oak").start().wait()
    paid = results.lanes[0].spent.usd
    assert paid >= Decimal("0.017")
    assert workspace.deciding.decide().options[0].metrics.usd.value == pytest.approx(float(paid))
    assert workspace.costs.spend().cost_usd[0] == pytest.approx(float(paid))
    assert format_usd(paid) in get_summary_rows(workspace.notebooks.get(results.notebook))["ant/oak", ""]["Cost"]
