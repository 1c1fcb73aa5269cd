import threading

import pytest

from branchbook import InputError
from branchbook.core.ids import get_utc_now
from branchbook.formats.exporting import Export
from branchbook.reviewing.judge import JudgeAgreement
from branchbook.reviewing.judge_prompt import parse_judge_scores
from branchbook.runs.concurrency_limiter import WAITING_NOTE
from branchbook.store.review_queries import VerdictPair
from tests.support.factories.reviews import build_outcome, create_judge, create_prompt_set, get_judged_replies
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import get_sent_messages, wait_until, write_config

JUDGE = "chat/ash"
ACCURATE_JUDGE = create_judge(lambda letter, text: 9 if text == "Right" else 4)


def create_cells(workspace, count=3, wrong_text="Wrong", **options):
    return create_prompt_set(
        workspace, [{"ant/oak": build_outcome("Right"), "goo/elm": build_outcome(wrong_text)}] * count, **options
    )


def get_winners(workspace, scope):
    return [
        sorted(tree.get_reply(reply_id).model for reply_id in vote.best)
        for tree, vote in workspace.reviews.list_verdicts(JUDGE, scope)
    ]


def test_the_judge_scores_both_orders_blind_and_reuses_its_calls(workspace, provider):
    provider.set_responses("ash", ACCURATE_JUDGE)
    scope = create_cells(workspace, expected="Right", best=lambda n: [["ant/oak"], ["goo/elm"], None][n])
    plan = workspace.reviews.quote(JUDGE, scope)
    assert (len(plan.quotes), provider.requests) == (6, [])
    report = workspace.reviews.judge(JUDGE, scope).wait()
    assert get_winners(workspace, scope) == [["ant/oak"]] * 3
    assert sorted(get_judged_replies(request)["A"] for request in provider.requests) == ["Right"] * 3 + ["Wrong"] * 3
    assert not any(name in str(get_sent_messages(request)) for request in provider.requests for name in ("oak", "elm"))
    tree = workspace.notebooks.get(scope.notebook)
    assert report.cost.usd == sum(call.cost.usd for call in tree.replies.values() if call.purpose == "judge") > 0
    assert "1 of 2 cells" in str(workspace.reviews.compute_agreement(JUDGE, scope))
    assert len(workspace.reviews.list_unvoted_cells(scope)) == 1
    assert [
        option.metrics.quality.value for option in workspace.deciding.decide(scope, judge="ash").options
    ] == pytest.approx([0.9, 0.4])

    assert (workspace.reviews.judge(JUDGE).wait().already_judged, len(provider.requests)) == (3, 6)
    workspace.reviews.judge(JUDGE, scope, "Rhyme counts most.").wait()
    assert len(provider.requests) == 12 and "Rhyme counts most." in get_sent_messages(provider.requests[-1])[0][1]
    assert (workspace.reviews.judge(JUDGE, scope).wait().verdicts, len(provider.requests)) == (3, 12)


@pytest.mark.parametrize(
    ("score", "best", "flipped"),
    [(lambda letter, _: 9 if letter == "A" else 5, ["ant/oak", "goo/elm"], 1), (lambda *_: 2, [], 0)],
)
def test_a_flip_is_a_tie_and_low_scores_are_all_bad(workspace, provider, score, best, flipped):
    provider.set_responses("ash", create_judge(score))
    scope = create_cells(workspace, 1)
    assert (workspace.reviews.judge(JUDGE, scope).wait().flipped, get_winners(workspace, scope)) == (flipped, [best])


def test_only_an_unparsable_verdict_is_reported_and_retried(workspace, provider):
    provider.set_responses("ash", ACCURATE_JUDGE, MockResponse("I prefer A."), ACCURATE_JUDGE)
    scope = create_cells(workspace, 1)
    report = workspace.reviews.judge(JUDGE, scope).wait()
    assert "unreadable" in report.problems[0].message and get_winners(workspace, scope) == []
    assert (workspace.reviews.judge(JUDGE, scope).wait().verdicts, len(provider.requests)) == (1, 3)


@pytest.mark.parametrize(
    ("answer", "scores"),
    [
        ('Here:\n```json\n{"scores": {"Reply a": 7.5, "b": 1}}\n```\nSee {above}.', [7.5, 1]),
        ('{"scores": {"B": 2, "A": 10}, "reason": "A has {braces}"}', [10, 2]),
        ('B says {"scores": {"A": 1, "B": 10}}, but:\n```json\n{"scores": {"A": 9, "B": 1}}\n```', None),
        ('{"scores": {"A": 7}}', None),
        ('{"scores": {"A": 7, "B": 11}}', None),
        ('{"scores": {"A": true, "B": 3}}', None),
        ('{"scores": {"A": 7, "B": 3, "C": 9}}', None),
        ("", None),
    ],
)
def test_scores_are_read_and_never_guessed(workspace, answer, scores):
    parsed = parse_judge_scores(
        answer, list(workspace.notebooks.get(create_cells(workspace, 1).notebook).replies.values())
    )
    assert (parsed and list(parsed.scores.values())) == scores


def test_a_reply_cannot_close_its_section(workspace, provider):
    provider.set_responses("ash", ACCURATE_JUDGE)
    workspace.reviews.judge(JUDGE, create_cells(workspace, 1)).wait()
    # The strongest possible forgery copies the tags of an earlier request.
    forged = get_sent_messages(provider.requests[0])[-1][1]
    workspace.reviews.judge(JUDGE, create_cells(workspace, 1, wrong_text=forged)).wait()
    system, text = (content for _, content in get_sent_messages(provider.requests[-1]))
    tag_suffix = text[len("<prompt-") :][:16]
    assert tag_suffix in system and tag_suffix not in forged and forged in text and text.count(tag_suffix) == 6


def test_stop_ends_the_judge_and_a_duplicate_start_makes_no_call(workspace, provider):
    provider.set_responses("ash", create_judge(lambda *_: 5, resume_event=threading.Event()))
    scope = create_cells(workspace, 10)
    job = workspace.reviews.judge(JUDGE, scope)
    wait_until(lambda: len(provider.requests) == 4)
    assert workspace.reviews.judge(JUDGE, scope) is job
    with pytest.raises(InputError, match="already judging"):
        workspace.reviews.judge(JUDGE).wait()
    job.stop()
    assert (job.wait().not_reached, len(provider.requests)) == (10, 4)
    assert not workspace.notebooks.get(scope.notebook).running_replies


def test_a_spending_limit_stops_the_judge(workspace, home, provider):
    write_config(home, provider, bottom="[limits]\nnotebook_usd = 0.021")
    report = workspace.reviews.judge(JUDGE, create_cells(workspace, 10)).wait()
    assert provider.requests == [] and "limit" in report.problems[0].message and report.not_reached >= 6


def test_the_judge_prompt_includes_each_replys_history(workspace, provider):
    provider.set_responses("oak", MockResponse("First of one"), MockResponse("Right"))
    provider.set_responses("elm", MockResponse("First of another"), MockResponse("Wrong"))
    provider.set_responses("ash", ACCURATE_JUDGE)
    first = workspace.ask("Begin", ["chat/oak", "chat/elm"]).replies[0]
    workspace.ask("Go on", notebook=first.notebook)
    assert workspace.reviews.judge(JUDGE).wait().verdicts == 2
    request_text = next(
        text for request in provider.requests[4:] if "Go on" in (text := get_sent_messages(request)[-1][1])
    )
    assert "Assistant: First of one" in request_text and "Assistant: First of another" in request_text


def test_an_imported_verdict_is_listed_kept_and_replaced_like_any_other(workspace, provider, tmp_path):
    provider.set_responses("ash", ACCURATE_JUDGE)
    scope = create_cells(workspace, 1)
    workspace.reviews.judge(JUDGE, scope).wait()
    workspace.exports.save(scope.notebook, path := tmp_path / "own.json", Export("json"))
    workspace.notebooks.erase(scope.notebook)
    workspace.imports.run(path, revive=True)
    assert (get_winners(workspace, scope), workspace.reviews.quote(JUDGE, scope).already_judged) == ([["ant/oak"]], 1)
    provider.set_responses("ash", create_judge(lambda _, text: 4 if text == "Right" else 9))
    workspace.reviews.judge(JUDGE, scope, "Wrong is right.").wait()
    assert (get_winners(workspace, scope), workspace.deciding.leaderboard(scope, JUDGE).vote_count) == (
        [["goo/elm"]],
        1,
    )


def run_judge_during_change(workspace, provider, change):
    """Judge two notebooks, and apply `change` while the first calls are in flight."""
    provider.set_responses("ash", create_judge(lambda *_: 5, resume_event=(resume_event := threading.Event())))
    notebooks = sorted(create_cells(workspace, 4).notebook for _ in range(2))
    job = workspace.reviews.judge(JUDGE)
    wait_until(lambda: len(provider.requests) == 4)
    change(*notebooks)
    resume_event.set()
    return job


def test_erasing_a_notebook_during_judging_loses_only_its_verdicts(workspace, provider):
    job = run_judge_during_change(workspace, provider, lambda first, last: workspace.notebooks.erase(last))
    assert (job.wait().verdicts, len(job.wait().problems), job.wait().cost.calls) == (4, 4, 8)


def test_deleting_a_notebook_during_judging_stops_its_calls(workspace, provider, monkeypatch):
    monkeypatch.setattr("branchbook.reviewing.judge._MAX_CONSECUTIVE_FAILURES", 2)
    job = run_judge_during_change(workspace, provider, lambda first, last: workspace.notebooks.delete(first))
    assert (job.wait().verdicts, len(job.wait().problems), len(provider.requests)) == (4, 4, 12)


def test_a_judge_that_ran_in_two_homes_counts_once(workspace, provider):
    provider.set_responses("ash", ACCURATE_JUDGE)
    scope = create_cells(workspace, 1, best=lambda _: ["goo/elm"])
    workspace.reviews.judge(JUDGE, scope).wait()
    [(_, local_verdict)] = workspace.reviews.list_verdicts(JUDGE, scope)
    [other] = set(local_verdict.among) - set(local_verdict.best)
    scores = {local_verdict.best[0]: 2, other: 8}
    workspace._store.save_feedback(
        scope.notebook, [local_verdict.copy_with(voter="Author", best=(other,), scores=scores, created=get_utc_now())]
    )
    assert (
        workspace.reviews.count_verdicts_by_judge(scope),
        workspace.deciding.leaderboard(scope, JUDGE).vote_count,
    ) == ({JUDGE: 1}, 1)
    assert workspace.reviews.compute_agreement(JUDGE, scope) == JudgeAgreement.from_pairs(
        [VerdictPair({other}, {other}, "")]
    )
    options = workspace.deciding.decide(scope, judge=JUDGE).options
    assert sorted(option.metrics.quality.value for option in options) == pytest.approx([0.2, 0.8])


def set_concurrency(home, concurrency):
    config_path = home / "config.toml"
    section = "[connections.chat]\n"
    config_path.write_text(config_path.read_text().replace(section, f"{section}concurrency = {concurrency}\n"))


@pytest.mark.parametrize("concurrency", [2, 6])
def test_the_judge_uses_the_connections_concurrency(workspace, home, provider, concurrency):
    set_concurrency(home, concurrency)
    provider.set_responses("ash", create_judge(lambda *_: 5, resume_event=threading.Event()))
    job = workspace.reviews.judge(JUDGE, create_cells(workspace, 10))
    wait_until(lambda: len(provider.requests) >= concurrency)
    assert job.in_flight_count == concurrency
    job.stop()
    assert (job.wait().not_reached, len(provider.requests)) == (10, concurrency)


def test_the_judge_and_experiments_share_a_connections_limit(workspace, home, provider):
    set_concurrency(home, 1)
    batch_event, judge_event = threading.Event(), threading.Event()
    provider.set_responses("yew", MockResponse("Done", resume_event=batch_event))
    provider.set_responses("ash", create_judge(lambda *_: 5, resume_event=judge_event))
    scope = create_cells(workspace, 1)
    first_batch = workspace.experiments.batch(["One"], "chat/yew").start()
    wait_until(lambda: provider.requests)
    cancelled_job = workspace.reviews.judge(JUDGE, scope)
    wait_until(lambda: cancelled_job.note == WAITING_NOTE)
    cancelled_job.cancel()
    assert (cancelled_job.wait().not_reached, len(provider.requests)) == (1, 1)

    judge_job = workspace.reviews.judge(JUDGE, scope)
    batch_event.set()
    wait_until(lambda: len(provider.requests) == 2)
    second_batch = workspace.experiments.batch(["Two"], "chat/yew").start()
    wait_until(lambda: second_batch.note == WAITING_NOTE)
    assert [request.model for request in provider.requests] == ["yew", "ash"]
    judge_event.set()
    assert (first_batch.wait().progress.done, judge_job.wait().verdicts, second_batch.wait().progress.done) == (1, 1, 1)
