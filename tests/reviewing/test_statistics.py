"""Rankings, pass rates, decisions, exports and the ledger report the same value for the same metric."""

import pytest

from branchbook import Lane, Reply
from branchbook.core.call import Receipt
from branchbook.core.feedback import Check, Scope, Vote
from branchbook.core.messages import Text
from branchbook.core.notebook import Cell, Notebook
from branchbook.core.usage import Usage
from branchbook.formats.exporters.summary import build_summary
from branchbook.reviewing.notebook_summary import summarize_notebook
from tests.support.factories.reviews import build_outcome, create_judge, create_prompt_set
from tests.support.mock_provider import MockResponse

OAK, ELM, YEW = "chat/oak", "chat/elm", "chat/yew"
CUT_BY_BUDGET = {"budget_cap": 5, "receipt": Receipt(capped=True)}


def save_conversation(workspace, first_prompt, winners):
    """A turn for each of `winners`, who gives the expected answer and gets the person's vote. The judge picks OAK."""
    notebook, cells, replies, votes = Notebook(), [], [], []
    lanes = Lane(model=OAK), Lane(model=ELM)
    for winner in winners:
        parts, parent = (Text(text="Go on" if cells else first_prompt),), cells[-1].id if cells else None
        cells.append(cell := Cell(notebook=notebook.id, parent=parent, parts=parts, lanes=lanes, expected="42"))
        location = {"notebook": notebook.id, "cell": cell.id}
        by_model = {
            lane.model: Reply(
                **location, lane=lane.id, model=lane.model, **build_outcome("42" if lane.model == winner else "7")
            )
            for lane in lanes
        }
        replies += by_model.values()
        among = tuple(reply.id for reply in by_model.values())
        votes.append(Vote(**location, among=among, best=(by_model[winner].id,)))
        votes.append(Vote(**location, among=among, best=among[:1], judge=YEW))
    workspace._store.save_notebook(notebook.copy_with(tip=cells[-1].id), cells, replies)
    workspace._store.save_feedback(notebook.id, votes)


def get_bounds(estimate):
    return estimate.low, estimate.high


def get_options(decision):
    return {option.contender.model: option.metrics for option in decision.options}


def get_column(scores, heading):
    return {row.model: row.values[scores.headings.index(heading)] for row in scores.rows}


def test_every_interval_treats_a_conversation_as_a_cluster(workspace):
    for index, win_count in enumerate([10, 9, 9, 8, 3, 2]):
        save_conversation(workspace, f"Topic {index}", [OAK] * win_count + [ELM] * (10 - win_count))
    [group] = workspace.deciding.leaderboard().groups
    # 41 of 60 independent votes would give a leader, and an interval from 56 to 79%.
    assert group.leader is None
    expected = get_bounds(group.rows[0].rating.win_chance)
    assert expected[0] < 0.4 and expected[1] > 0.85
    decisions = [workspace.deciding.decide(source=source) for source in ("people", "checks")]
    for estimate in (
        workspace.reviews.compute_agreement(YEW).rate,
        workspace.reviews.check().rates[0].overall,
        *(get_options(decision)[OAK].quality for decision in decisions),
    ):
        assert get_bounds(estimate) == pytest.approx(expected, abs=0.001)
    assert "in 6 clusters" in workspace.deciding.leaderboard().basis
    assert "60 prompts in 6 clusters" in decisions[0].basis


def test_one_conversation_or_one_repeated_prompt_gives_no_leader_and_no_sure_decision(workspace):
    for _ in range(8):
        save_conversation(workspace, "The same question", [OAK] * 4)
    assert "only 1 conversation or prompt (32 cells)" in workspace.deciding.leaderboard().line
    assert workspace.deciding.decide(min_quality=0.1).certainty.startswith("Too few conversations")
    for index in range(8):
        save_conversation(workspace, f"Question {index}", [OAK])
    assert workspace.deciding.leaderboard().line.startswith(f"{OAK} leads")


def test_a_judges_leaderboard_orders_the_models_that_never_come_first(workspace, provider):
    rows = [
        {YEW: build_outcome("10"), OAK: build_outcome("8" if index < 17 else "5"), ELM: build_outcome("6")}
        for index in range(20)
    ]
    provider.set_responses("ash", create_judge(lambda _, text: int(text)))
    workspace.reviews.judge("chat/ash", create_prompt_set(workspace, rows)).wait()
    [group] = workspace.deciding.leaderboard(judge="ash").groups
    assert [(item.contender.model, item.rank_range) for item in group.rows] == [(YEW, "1"), (OAK, "2"), (ELM, "3")]
    _, second, third = (item.rating.win_chance for item in group.rows)
    assert (second.value, third.value) == pytest.approx((17 / 40, 3 / 40), abs=0.04)
    assert second.low > third.high


def test_a_decision_an_export_and_the_ledger_share_one_median(workspace):
    scope = create_prompt_set(workspace, [{OAK: build_outcome("42", ms=ms)} for ms in (100, 3000)], expected="42")
    decision = workspace.deciding.decide(scope, max_seconds=1)
    [latency] = workspace.costs.latency().itertuples()
    metrics = get_options(decision)[OAK]
    assert (metrics.median_ms, metrics.p95_ms) == pytest.approx((latency.total_ms_p50, latency.total_ms_p95))
    assert (metrics.median_ms, decision.choice) == (1550, None)
    assert get_column(summarize_notebook(workspace.notebooks.get(scope.notebook)), "Whole reply") == {OAK: "1.6 s"}
    assert workspace.deciding.decide(scope, max_seconds=1.55).choice


def test_the_median_of_repeats_is_not_their_mean(workspace, provider):
    delays = iter([0, 0, 0.3])
    provider.set_responses("oak", lambda _: MockResponse("42", delay=next(delays)))
    results = workspace.experiments.repeat("Well?", OAK, 3, concurrency=1).start().wait()
    workspace.reviews.add_checks(results.notebook, [Check(kind="contains", value="42")])
    expected = sorted(reply.timing.total_ms for reply in results.replies)[1]
    assert get_options(workspace.deciding.decide())[OAK].median_ms == expected


def test_a_decision_an_export_and_the_checks_share_one_pass_rate_despite_failures(workspace):
    rows = [
        {
            OAK: build_outcome("42" if index % 4 else "7"),
            ELM: build_outcome("", error="timeout") if index < 5 else build_outcome("42"),
        }
        for index in range(12)
    ]
    scope = create_prompt_set(workspace, rows, expected="42")
    expected = {rate.contender.model: rate.overall.as_percent for rate in workspace.reviews.check(scope).rates}
    assert {
        model: item.quality.as_percent for model, item in get_options(workspace.deciding.decide(scope)).items()
    } == expected
    assert get_column(build_summary(workspace.notebooks.get(scope.notebook), costs=True), "Passes checks") == expected


@pytest.mark.parametrize(("vote_count", "expected_source"), [(5, "checks"), (100, "people")])
def test_the_default_source_covers_the_most_prompts_and_is_named(workspace, cli, vote_count, expected_source):
    rows = [{OAK: build_outcome("42"), ELM: build_outcome("7")}] * 100
    scope = create_prompt_set(workspace, rows, expected="42", best=lambda index: [ELM] if index < vote_count else None)
    assert workspace.deciding.list_sources(scope)[0] == (expected_source, "")
    document = cli.run_json("decide")
    assert (document["by"], document["prompts"]) == (expected_source, 100)
    assert document["basis"].startswith(f"Quality is from {expected_source}")


def test_the_default_source_can_be_the_judge_with_more_verdicts(workspace):
    scope = create_prompt_set(
        workspace, [{OAK: build_outcome(), ELM: build_outcome()}] * 4, best=lambda index: [OAK] if index == 0 else None
    )
    tree = workspace.notebooks.get(scope.notebook)
    for judge, cell_count in (("chat/ash", 2), (YEW, 4)):
        for cell_id in list(tree.cells)[:cell_count]:
            among = tuple(reply.id for reply in tree.get_candidates(cell_id))
            verdict = Vote(notebook=scope.notebook, cell=cell_id, among=among, best=among[:1], judge=judge)
            workspace._store.save_feedback(scope.notebook, [verdict])
    decision = workspace.deciding.decide(Scope())
    assert (decision.source, decision.judge, decision.shared_prompt_count) == ("judge", YEW, 4)


def test_a_reply_cut_by_a_budget_loses_no_vote_and_sets_no_typical_length(workspace):
    full = build_outcome("42", ms=2000, usage=Usage(input_tokens=10, output_tokens=500))
    truncated = build_outcome("4", ms=20, usage=Usage(input_tokens=10, output_tokens=5), **CUT_BY_BUDGET)
    rows = [{OAK: full if index < 2 else truncated, ELM: full, YEW: full} for index in range(10)]
    scope = create_prompt_set(workspace, rows, expected="42", best=lambda index: [OAK if index < 2 else ELM])
    [group] = workspace.deciding.leaderboard(scope).groups
    assert {item.contender.model: item.vote_counts[:3] for item in group.rows} == {
        OAK: (2, 0, 0),
        ELM: (8, 0, 2),
        YEW: (0, 0, 10),
    }
    scores = summarize_notebook(workspace.notebooks.get(scope.notebook))
    assert (get_column(scores, "Votes won")[OAK], get_column(scores, "Whole reply")[OAK]) == ("2 of 2", "2.0 s")
    for source in ("people", "checks"):
        metrics = get_options(workspace.deciding.decide(scope, source=source, models=[OAK]))[OAK]
        assert (metrics.quality.value, metrics.median_ms) == (1, 2000)
    assert workspace.costs.latency(models=OAK).total_ms_p5[0] == 2000
    assert workspace.costs.project(requests=1, models=OAK).mean_output_tokens[0] == 500


def test_a_projection_counts_the_repeats_of_a_prompt_once(workspace):
    rows = [{OAK: build_outcome(usage=Usage(input_tokens=10, output_tokens=100 * 2**index))} for index in range(6)]
    create_prompt_set(workspace, rows)
    once = workspace.costs.project(requests=10**9).iloc[0]
    for _ in range(4):
        create_prompt_set(workspace, rows)
    repeated = workspace.costs.project(requests=10**9).iloc[0]
    assert repeated.sampled_requests == 30
    assert (repeated.low_usd, repeated.high_usd) == pytest.approx((once.low_usd, once.high_usd), rel=0.01)


def test_a_projection_marks_a_model_that_answered_other_prompts(workspace):
    reply = build_outcome(usage=Usage(input_tokens=10, output_tokens=100))
    create_prompt_set(workspace, [{OAK: reply, ELM: reply}] * 12 + [{OAK: reply, YEW: reply}] * 5)
    notes = {row.model: row.note for row in workspace.costs.project(requests=1000).itertuples()}
    assert [model for model, note in notes.items() if "not comparable" in note] == [YEW]
