from decimal import Decimal

from branchbook import Settings
from branchbook.core.call import Receipt
from branchbook.core.usage import Usage
from branchbook.experiments import formatting
from tests.support.billing import BillingServer
from tests.support.factories.reviews import build_outcome, create_judge, create_prompt_set, get_judged_replies
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import get_sent_messages, write_config

ROWS = [f"Row {index}" for index in range(30)]


def test_a_batch_at_a_limit_has_no_unsent_or_truncated_results(workspace, home, provider):
    write_config(home, provider, "[limits]\nnotebook_usd = 0.079")
    server = BillingServer(provider)
    results = workspace.experiments.batch(ROWS, "chat/oak", settings=Settings(max_tokens=1000)).run()
    [lane], [statistics] = results.lanes, formatting.serialize_results(results)["statistics"]
    assert server.billed_usd <= Decimal("0.079")
    assert (lane.progress.done, lane.progress.failed, lane.progress.waiting, statistics["failed"]) == (7, 0, 23, 0)
    assert (len(results.replies), statistics["cut_by_budget"], lane.spent.calls) == (7, 1, len(provider.requests))
    assert any("limit truncated 1 call" in problem for problem in formatting.list_problems(results))

    assert (workspace.experiments.resume(results.notebook).run().progress.done, len(provider.requests)) == (7, 8)
    write_config(home, provider)
    assert (workspace.experiments.resume(results.notebook).run().progress.done, len(provider.requests)) == (30, 31)


def test_one_truncated_reply_does_not_pause_a_lane_that_has_budget_left(workspace, home, provider):
    write_config(home, provider, "[limits]\nnotebook_usd = 1")
    short = {"capped": False, "usage": Usage(input_tokens=10, output_tokens=10)}
    BillingServer(provider, customize=lambda request: {} if get_sent_messages(request)[-1][1] == "Row 2" else short)
    results = workspace.experiments.batch(ROWS, "chat/oak").run()
    assert (results.progress.done, results.progress.waiting, results.lanes[0].cut_by_budget_count) == (29, 1, 1)


def test_a_truncated_turn_is_not_the_history_of_a_replay(workspace, home, provider):
    notebook = workspace.ask("One", "oll/oak").notebook
    workspace.ask("Two", notebook=notebook)
    write_config(home, provider, "[limits]\nnotebook_usd = 0.008")
    BillingServer(provider, ["elm"])
    results = workspace.experiments.replay(notebook, "chat/elm", settings=Settings(max_tokens=1000)).run()
    assert (results.progress.waiting, results.lanes[0].cut_by_budget_count, len(provider.requests)) == (2, 1, 3)
    write_config(home, provider)
    provider.set_responses("elm", MockResponse("Whole"))
    assert workspace.experiments.resume(notebook).run().progress.done == 2
    assert "On and on" not in str(provider.requests[-1].body)


def test_a_judge_is_not_shown_a_truncated_reply(workspace, provider):
    provider.set_responses("ash", create_judge(lambda *_: 5))
    truncated = build_outcome("Half", budget_cap=10, receipt=Receipt(capped=True))
    rows = [{"ant/oak": build_outcome("A"), "goo/elm": build_outcome("B"), "oai/yew": truncated}]
    scope = create_prompt_set(workspace, [*rows, {"ant/oak": build_outcome("A"), "oai/yew": truncated}])
    assert workspace.reviews.judge("chat/ash", scope).wait().verdicts == 1
    assert [sorted(get_judged_replies(request).values()) for request in provider.requests] == [["A", "B"]] * 2


def test_a_judge_call_truncated_by_a_limit_is_not_a_failure(workspace, home, provider):
    scope = create_prompt_set(
        workspace, [{"ant/oak": build_outcome("A", usd=0), "goo/elm": build_outcome("B", usd=0)}] * 6
    )
    write_config(home, provider, "[limits]\nnotebook_usd = 0.02")
    BillingServer(provider, ["ash"])
    job = workspace.reviews.judge("chat/ash", scope)
    [problem] = job.wait().problems
    assert provider.requests and "limit" in problem.message and "unreadable" not in problem.message
    assert (job.failed, job.wait().verdicts, job.wait().not_reached) == (0, 0, 5)
    write_config(home, provider)
    provider.set_responses("ash", create_judge(lambda *_: 5))
    assert workspace.reviews.judge("chat/ash", scope).wait().verdicts == 6
