"""Retries, deadlines and fallbacks."""

import threading
import time

import pytest

from branchbook import InputError
from branchbook.core.errors import StoreError
from branchbook.core.usage import Usage
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import get_sent_messages, wait_until

IMMEDIATE_RETRY_HEADERS = {"retry-after-ms": "1"}


def test_a_transient_failure_is_retried_after_the_wait_that_was_asked_for(workspace, provider):
    provider.set_responses("oak", MockResponse(status=429, headers={"retry-after": "1"}), MockResponse("Here"))
    start_time = time.monotonic()
    turn = workspace.ask("Hi", "chat/oak", wait=False)
    wait_until(lambda: turn.runs[0].call.get_progress()[1].note == "Rate limit. Trying again in 1 s")
    [reply] = turn.wait().replies
    assert time.monotonic() - start_time >= 1
    assert (reply.text, [(attempt.error.kind, attempt.waited_s) for attempt in reply.attempts]) == (
        "Here",
        [("rate_limit", 1)],
    )
    assert len(workspace.frame(turn.notebook)) == 1


def test_retries_back_off_and_are_limited(workspace, provider):
    provider.set_responses("oak", MockResponse(status=503))
    [reply] = workspace.ask("Hi", "chat/oak").replies
    first, second = (attempt.waited_s for attempt in reply.attempts)
    assert (reply.error.kind, len(provider.requests)) == ("overloaded", 3)
    assert 0.375 <= first <= 0.5 < 0.75 <= second <= 1


@pytest.mark.parametrize(
    "answer",
    [
        MockResponse(status=401, headers={"x-should-retry": "true"}),
        MockResponse(status=429, error={"error": {"message": "No credit", "code": "insufficient_quota"}}),
        MockResponse(status=429, headers={"retry-after": "3600"}),
        MockResponse(status=429, headers={"retry-after": "30"}),
        MockResponse("Boil the", ending="cut"),
        MockResponse(reasoning="Hmm", ending="error"),
    ],
)
def test_what_is_never_retried(workspace, provider, answer):
    provider.set_responses("oak", answer, MockResponse("Boil the water first."))
    [reply] = workspace.ask("Hi", "chat/oak", timeout=20).replies
    assert (reply.status, len(provider.requests)) == ("failed", 1)


def test_an_attempt_that_was_billed_is_in_the_ledger(workspace, provider):
    provider.set_responses(
        "oak", MockResponse(usage=Usage(input_tokens=4000, output_tokens=0), ending="cut"), MockResponse("Here")
    )
    turn = workspace.ask("Hi", "ant/oak")
    calls = workspace.frame(turn.notebook).set_index("purpose")
    assert calls.status.to_dict() == {"answer": "complete", "retry": "failed"}
    assert calls.cost_usd["retry"] >= 0.008


def test_stopping_during_a_wait_sends_nothing_more(workspace, provider):
    provider.set_responses("oak", MockResponse(status=429, headers={"retry-after": "60"}))
    turn = workspace.ask("Hi", "chat/oak", wait=False)
    wait_until(lambda: turn.replies[0].attempts)
    turn.stop()
    assert (turn.wait().replies[0].status, len(provider.requests)) == ("stopped", 1)


def test_a_fallback_gets_the_original_history_and_says_why(workspace, provider):
    provider.set_responses(
        "oak", MockResponse("Thyme", reasoning="Hardy"), MockResponse(status=529, headers=IMMEDIATE_RETRY_HEADERS)
    )
    provider.set_responses("elm", MockResponse(status=402))
    notebook = workspace.ask("Name a herb", "ant/oak").notebook
    turn = workspace.ask("Why?", "ant/oak", notebook=notebook, fallbacks=["oai/elm", "chat/yew"])
    [reply] = turn.replies
    assert (reply.model, reply.notices) == ("chat/yew", ("Fallback: oai/elm failed (billing).",))
    assert get_sent_messages(provider.requests[-1]) == [
        ("user", "Name a herb"),
        ("assistant", "Thyme"),
        ("user", "Why?"),
    ]
    tree = workspace.notebooks.get(notebook)
    assert [attempt.status for attempt in tree.get_answers(turn.cell)] == ["failed", "failed", "complete"]

    provider.set_responses("oak", MockResponse("Back"))
    assert workspace.ask("And?", notebook=notebook).replies[0].model == "ant/oak"
    assert "Hello from yew" in str(provider.requests[-1].body)


def test_no_fallback_once_output_has_been_shown(workspace, provider):
    provider.set_responses("oak", MockResponse("Half", ending="cut"))
    [reply] = workspace.ask("Hi", "chat/oak", fallbacks=["chat/elm"]).replies
    assert (reply.model, len(provider.requests)) == ("chat/oak", 1)


def test_a_call_that_times_out_falls_back_until_the_turn_times_out(workspace, provider):
    provider.set_responses("oak", MockResponse(ending="hang"))
    [reply] = workspace.ask("Hi", "chat/oak", fallbacks=["ant/oak", "chat/elm"], timeout=1.5, turn_timeout=2.7).replies
    assert (reply.model, reply.error.kind) == ("ant/oak", "timeout")
    assert "The turn took over 2.7 s" in reply.error.message


def test_an_unknown_fallback_is_rejected_before_anything_is_sent(workspace, provider):
    with pytest.raises(InputError, match="no connection"):
        workspace.ask("Hi", "chat/oak", fallbacks=["nowhere/x"])
    assert provider.requests == []


def test_a_prompt_that_no_provider_saw_stays_in_the_history(workspace, provider, monkeypatch):
    def fail_to_load(_):
        raise InputError("It cannot be loaded.")

    with monkeypatch.context() as patch:
        patch.setattr(workspace.local, "check_installed", lambda _: None)
        patch.setattr(workspace.local, "load_model", fail_to_load)
        notebook = workspace.ask("My locker is 318", "local/small").notebook
    [reply] = workspace.ask("Which locker?", "chat/oak", notebook=notebook).replies
    assert "My locker is 318" in get_sent_messages(provider.requests[0])[0][1]
    assert "turned down" not in str(reply.adaptations)


def test_a_paid_reply_is_recorded_even_if_its_next_step_cannot_be_planned(workspace, provider, monkeypatch, caplog):
    monkeypatch.setattr("branchbook.runs.lane_run.plan_tool_step", lambda *_: 1 / 0)
    provider.set_responses("oak", MockResponse("Looking", tool_calls=[("look", {})]))
    turn = workspace.ask("Hi", "chat/oak", tools=[{"name": "look", "result": "Rain"}], tool_mode="auto")
    [reply] = workspace.notebooks.get(turn.notebook).get_answers(turn.cell)
    assert (reply.status, reply.text, reply.cost.source) == ("complete", "Looking", "computed")
    assert "ZeroDivisionError" in caplog.text


def test_a_billed_attempt_keeps_its_cost_if_its_ledger_row_cannot_be_written(workspace, provider):
    def add_replies(notebook, replies, add=workspace._store.add_replies):
        if replies[0].purpose == "retry":
            raise StoreError("The disk is full.")
        return add(notebook, replies)

    provider.set_responses("oak", MockResponse(usage=Usage(input_tokens=4000, output_tokens=0), ending="cut"))
    workspace._store.add_replies = add_replies
    assert workspace.ask("Hi", "ant/oak").replies[0].counted_usd >= 0.008


def test_a_queued_prompt_waits_for_a_fallback_that_is_still_being_stored(workspace, provider, monkeypatch):
    resume_event, add_replies = threading.Event(), workspace._store.add_replies
    provider.set_responses("oak", lambda _: resume_event.wait(20) and MockResponse(status=402), MockResponse("Back"))
    first = workspace.ask("One", "chat/oak", fallbacks=["chat/elm"], wait=False)
    second = workspace.ask("Two", notebook=first.notebook, wait=False)
    monkeypatch.setattr(workspace._store, "add_replies", lambda *arguments: time.sleep(0.15) or add_replies(*arguments))
    resume_event.set()
    assert second.wait().replies[0].follows == first.wait().replies[0].id
