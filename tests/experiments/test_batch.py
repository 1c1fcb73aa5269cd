import threading
from unittest.mock import Mock

import pytest

from branchbook import InputError, Lane, Settings
from branchbook.core.usage import Usage
from branchbook.experiments import formatting, scheduler
from branchbook.render.charts.experiment_charts import select_chart_measures
from branchbook.runs.prompt import Prompt
from tests.support.billing import get_cap
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import get_sent_messages, wait_until, write_config

ROWS = [
    {"prompt": "One", "system": "Be brief", "expected": "1", "tags": "Maths, easy"},
    {"prompt": "Two"},
    {"prompt": "Three", "system": "Be kind"},
]


def build_prompts(count):
    return [f"Row {row}" for row in range(count)]


def get_sent_prompts(provider):
    return sorted(get_sent_messages(request)[-1][1] for request in provider.requests)


def test_batch_rows_are_sent_without_history(workspace, provider, echo):
    proposal = workspace.experiments.batch(ROWS, ["chat/oak", "chat/elm"], system="Usual")
    assert (proposal.quote.calls, provider.requests, workspace.notebooks.search()) == (6, [], [])
    results = proposal.run()
    assert [reply.text for reply in results.replies] == [
        f"{model}: {row['prompt']}" for row in ROWS for model in ("oak", "elm")
    ]
    assert sorted(get_sent_messages(request) for request in provider.requests if request.model == "oak") == [
        [("system", system), ("user", prompt)]
        for system, prompt in (("Be brief", "One"), ("Be kind", "Three"), ("Usual", "Two"))
    ]
    assert not any("tools" in request.body for request in provider.requests)
    workspace._store.invalidate_caches()
    tree = workspace.notebooks.get(results.notebook)
    assert [(cell.text, cell.expected) for cell in tree.active_branch] == [("One", "1"), ("Two", None), ("Three", None)]
    assert [mark.tags for mark in tree.marks.values()] == [("maths", "easy")] * 2
    assert workspace.inspect(results.replies[-1].id)["request"]["body"]["messages"][0]["content"] == "Be kind"
    assert proposal.run().replies == results.replies
    assert len(provider.requests) == 6


def test_retried_and_edited_rows_are_sent_without_history(workspace, provider):
    results = workspace.experiments.batch(ROWS, "chat/oak").run()
    last, expected_messages = results.replies[-1], [("system", "Be kind"), ("user", "Three")]
    workspace.retry(last.id)
    assert get_sent_messages(provider.requests[-1]) == expected_messages
    workspace.prompts.ask_another_model(last.notebook, last.id, Lane(model="chat/elm")).wait()
    assert get_sent_messages(provider.requests[-1]) == expected_messages
    workspace.ask("Why?", "chat/oak", notebook=last.notebook)
    assert [text for _, text in get_sent_messages(provider.requests[-1])] == ["Three", "Hello from oak", "Why?"]
    edit = workspace.prompts.send(Prompt("Four", results.tree.notebook, edited_cell_id=last.cell)).wait()
    assert get_sent_messages(provider.requests[-1]) == [("system", "Be kind"), ("user", "Four")]
    tree = workspace.notebooks.get(last.notebook)
    assert tree.get_cell(edit.cell).fresh
    assert {lane.settings.system for lane in tree.notebook.lineup} == {None}


def test_concurrency_is_bounded_for_each_connection(workspace, home, concurrency_probe):
    config = home / "config.toml"
    config.write_text(config.read_text().replace("[connections.chat]", "[connections.chat]\nconcurrency = 3"))
    first = workspace.experiments.batch(build_prompts(4), ["chat/oak", "chat/elm", "oll/oak"]).start()
    second = workspace.experiments.batch(build_prompts(3), ["chat/oak", "oll/elm"]).start()
    assert (first.wait().progress.done, second.wait().progress.done) == (12, 6)
    assert (concurrency_probe.peak_counts["openai-chat"] <= 3, concurrency_probe.peak_counts["ollama"]) == (True, 1)


def test_cancel_finishes_calls_in_flight_and_an_identical_batch_resumes(workspace, provider):
    resume_event = threading.Event()
    provider.set_responses("oak", MockResponse("Late", resume_event=resume_event))
    job = workspace.experiments.batch(build_prompts(6), "chat/oak", concurrency=2).start()
    wait_until(lambda: len(provider.requests) == 2)
    job.cancel()
    resume_event.set()
    partial_results = job.wait()
    assert (
        partial_results.progress.done,
        partial_results.progress.waiting,
        workspace.experiments.list_all()[0].state,
    ) == (2, 4, "unfinished")

    unsent_cell = partial_results.tree.active_branch[-1]
    workspace.prompts.run_skipped_lane(partial_results.notebook, unsent_cell.id, unsent_cell.lanes[0].id).wait()
    assert get_sent_messages(provider.requests[-1]) == [("user", "Row 5")]
    assert workspace.experiments.batch(build_prompts(6), "chat/oak", anew=True).quote.calls == 6
    resumed_proposal = workspace.experiments.batch(build_prompts(6), "chat/oak")
    assert (resumed_proposal.is_resume, resumed_proposal.quote.calls, resumed_proposal.run().notebook) == (
        True,
        3,
        partial_results.notebook,
    )
    assert (get_sent_prompts(provider), workspace.experiments.list_all()[0].state) == (build_prompts(6), "finished")


def test_resume_retries_only_unbilled_failures_by_default(workspace, provider):
    provider.set_responses(
        "oak",
        MockResponse(status=401),
        MockResponse("Half", ending="cut"),
        MockResponse("Half", ending="hang"),
        MockResponse("Hi"),
    )
    job = workspace.experiments.batch(build_prompts(4), "chat/oak", concurrency=1).start()
    wait_until(lambda: len(provider.requests) == 3 and provider.requests[2].last_token_at)
    job.stop()
    results = workspace.experiments.resume(job.wait().notebook).run()
    assert [reply.status for reply in results.replies] == ["complete", "failed", "stopped", "complete"]
    assert get_sent_prompts(provider) == ["Row 0", *build_prompts(4)]
    assert workspace.experiments.resume(results.notebook).quote.calls == 0
    assert workspace.experiments.resume(results.notebook, again=True).run().progress.done == 4


def test_a_limit_pauses_paid_models_only_when_actual_spend_reaches_it(workspace, home, provider):
    # Each call reserves about $0.10 and costs $0.05, so three fit at once and seven in all.
    write_config(home, provider, "[limits]\nnotebook_usd = 0.36")

    def build_response(request):
        max_tokens = get_cap(request)
        return MockResponse(
            "Hi", usage=Usage(input_tokens=0, output_tokens=min(max_tokens, 5000)), capped=max_tokens < 5000, delay=0.05
        )

    provider.set_responses("oak", build_response)
    provider.set_responses("elm", MockResponse("Hi"))
    proposal = workspace.experiments.batch(
        build_prompts(20), ["chat/oak", "oll/elm"], settings=Settings(max_tokens=10_000)
    )
    assert "left of the notebook limit" in proposal.quote.notes[-1]
    results = proposal.run()
    assert [lane.progress.done for lane in results.lanes] == [7, 20]
    assert "limit" in formatting.list_problems(results)[0]
    write_config(home, provider)
    assert workspace.experiments.resume(results.experiment.id).run().progress.done == 40
    assert len(provider.requests) == 40 + results.lanes[0].cut_by_budget_count
    assert set(get_sent_prompts(provider)) == set(build_prompts(20))


def test_consecutive_failures_open_the_lanes_circuit_breaker(workspace, provider, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_CONSECUTIVE_FAILURES", 2)
    provider.set_responses("oak", MockResponse(status=401))
    lanes = [Lane(model="chat/oak", fallbacks=("chat/yew",)), "chat/elm"]
    results = workspace.experiments.batch(build_prompts(4), lanes, concurrency=1).run()
    assert [(lane.progress.done, lane.failures.total()) for lane in results.lanes] == [(0, 2), (4, 0)]
    assert {request.model for request in provider.requests} == {"oak", "elm"}


def test_an_unpriced_model_under_a_limit_requires_allow_unpriced(workspace, home, provider):
    write_config(home, provider, "[limits]\nmonthly_usd = 5")
    proposal = workspace.experiments.batch(build_prompts(2), "chat/unheard-of")
    assert str(proposal.quote) == "2 calls, price unknown"
    with pytest.raises(InputError, match="no known price"):
        proposal.start()
    results = workspace.experiments.batch(build_prompts(2), "chat/unheard-of", allow_unpriced=True).run()
    assert formatting.serialize_results(results)["statistics"][0]["total"] == {
        "usd": None,
        "calls": 2,
        "estimated": 0,
        "unpriced": 2,
    }


def test_a_call_that_failed_before_it_was_sent_is_made_on_resuming(workspace, provider, monkeypatch):
    with monkeypatch.context() as patch:
        # It is called once before the start, and then for the request.
        patch.setattr(
            workspace.connections, "get_credentials", Mock(side_effect=[None, InputError("It could not be loaded.")])
        )
        results = workspace.experiments.batch(["One"], "chat/oak").run()
    assert (results.progress.waiting, results.progress.failed, provider.requests) == (1, 0, [])
    assert workspace.experiments.resume(results.experiment.id).run().progress.done == 1


def test_no_chart_repeats_another_or_shows_only_zeros(workspace):
    assert not {"first_answer_ms", "cost_usd"} & set(
        select_chart_measures(workspace.experiments.batch(ROWS, "oll/oak").run())
    )
    assert {"ttft_ms", "cost_usd"} <= set(select_chart_measures(workspace.experiments.batch(ROWS, "chat/oak").run()))


def test_an_unknown_model_is_noted_and_its_rejections_are_unbilled(workspace, provider):
    assert not workspace.experiments.batch(["One"], "chat/oak").quote.notes
    provider.set_responses("oka", MockResponse(status=404))
    proposal = workspace.experiments.batch(["One"], "chat/oka")
    assert "chat/oka is in no list" in proposal.quote.notes[0]
    results = proposal.run()
    assert (results.progress.failed, results.may_pay_twice) == (1, False)


def test_a_resume_does_not_move_to_another_connection_that_has_the_name_as_an_id(workspace, home, provider):
    write_config(home, provider, top="[limits]\nmonthly_usd = 0", bottom='[connections.oll.models."chat/oak"]')
    paused = workspace.experiments.batch(["Hi"], "chat/oak").run()
    workspace.connections.config_file.edit({("connections", "chat"): None})
    with pytest.raises(InputError, match='no connection "chat"'):
        workspace.experiments.resume(paused.experiment.id)


def test_an_unknown_cost_beside_an_unbilled_call_is_not_zero_in_json(workspace, provider):
    provider.set_responses(
        "fir",
        lambda request: MockResponse("Fir") if get_sent_messages(request)[-1][1] == "One" else MockResponse(status=400),
    )
    [lane] = formatting.serialize_results(workspace.experiments.batch(["One", "Two"], "chat/fir").run())["statistics"]
    assert lane["spent"] == {"usd": None, "calls": 2, "estimated": 0, "unpriced": 1}


def test_deleting_the_notebook_cancels_the_experiment(workspace, provider):
    provider.set_responses("oak", MockResponse("Hi", resume_event=(resume_event := threading.Event())))
    job = workspace.experiments.batch([f"Question {index}" for index in range(30)], "chat/oak").start()
    wait_until(lambda: provider.requests)
    workspace.notebooks.delete(workspace.notebooks.search()[0].id)
    resume_event.set()
    job.wait()
    assert job.cancelled.is_set() and len(provider.requests) < 30
