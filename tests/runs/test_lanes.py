"""Which history each lane is sent."""

import threading

import pytest

from branchbook import InputError, Lane, Settings
from branchbook.core.notebook import Notebook
from branchbook.runs.prompt import Prompt
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import CONNECTIONS, get_sent_messages, wait_until, write_config

MODELS = ["chat/oak", "chat/elm", "chat/yew"]


def get_last_messages(provider, model):
    return get_sent_messages([request for request in provider.requests if request.model == model][-1])


def test_one_prompt_reaches_every_protocol_once(workspace, provider):
    turn = workspace.ask("Pick a tree", [f"{name}/oak" for name in CONNECTIONS])
    assert [(reply.status, reply.text) for reply in turn.replies] == [("complete", "Hello from oak")] * 5
    assert sorted(request.protocol for request in provider.requests) == sorted(
        protocol for _, protocol in CONNECTIONS.values()
    )


def test_each_lane_continues_its_own_thread(workspace, provider):
    first = workspace.ask("Pick a tree", MODELS, system="Be brief")
    workspace.ask("Which did you pick?", MODELS[::-1], notebook=first.notebook)
    for tree in ("oak", "elm", "yew"):
        assert get_last_messages(provider, tree) == [
            ("system", "Be brief"),
            ("user", "Pick a tree"),
            ("assistant", f"Hello from {tree}"),
            ("user", "Which did you pick?"),
        ]


def test_the_same_model_twice_keeps_two_threads(workspace, provider):
    provider.set_responses("oak", lambda request: MockResponse(f"at {request.body['temperature']}", interval=0.005))
    lanes = [Lane(model="chat/oak", settings=Settings(temperature=temperature)) for temperature in (0.25, 0.75)]
    first = workspace.ask("Go", lanes)
    assert [reply.text for reply in first.replies] == ["at 0.25", "at 0.75"]
    workspace.ask("Again", notebook=first.notebook)
    assert {(request.body["temperature"], get_sent_messages(request)[1][1]) for request in provider.requests[2:]} == {
        (0.25, "at 0.25"),
        (0.75, "at 0.75"),
    }


def test_continuing_from_a_reply_moves_every_lane_onto_it_once(workspace, provider):
    first = workspace.ask("Pick a tree", MODELS)
    workspace.notebooks.continue_from(first.notebook, first.replies[1].id)
    workspace.ask("Why?", notebook=first.notebook)
    workspace.ask("Sure?", notebook=first.notebook)
    answers = [text for role, text in get_last_messages(provider, "yew") if role == "assistant"]
    assert answers == ["Hello from elm", "Hello from yew"]


def test_a_model_left_out_for_a_turn_resumes_its_own_thread(workspace, provider):
    notebook = workspace.ask("One", MODELS).notebook
    workspace.ask("Two", "chat/oak", notebook=notebook)
    workspace.ask("Three", "chat/elm", notebook=notebook)
    assert get_last_messages(provider, "elm") == [("user", "One"), ("assistant", "Hello from elm"), ("user", "Three")]


def test_a_new_model_borrows_a_finished_thread(workspace, provider):
    provider.set_responses("oak", MockResponse(status=400))
    notebook = workspace.ask("One", MODELS[:2]).notebook
    [lane_state] = workspace.ask("Two", "chat/ash", notebook=notebook).lane_states
    assert lane_state.kind == "borrowed"
    assert ("assistant", "Hello from elm") in get_last_messages(provider, "ash")


def test_a_failed_lane_sits_out_until_it_is_retried(workspace, provider):
    provider.set_responses("elm", MockResponse("Boil the", ending="cut"), MockResponse("Boil the water first."))
    first = workspace.ask("Tea?", MODELS[:2])
    failed = first.replies[1]
    assert (failed.status, failed.text, failed.error.kind) == ("failed", "Boil the", "cut_short")

    second = workspace.ask("Then?", notebook=first.notebook)
    assert [lane_state.lane.model for lane_state in second.blocked_lanes] == ["chat/elm"]
    assert [request.model for request in provider.requests].count("elm") == 1
    with pytest.raises(InputError, match="sits out"):
        workspace.ask("Then?", "chat/elm", notebook=first.notebook)
    with pytest.raises(InputError, match="only a complete"):
        workspace.ask("Then?", MODELS, from_reply=failed.id)

    [retried] = workspace.retry(failed.id).replies
    assert retried.text == "Boil the water first."
    workspace.prompts.run_skipped_lane(first.notebook, second.cell, failed.lane).wait()
    assert get_last_messages(provider, "elm") == [("user", "Tea?"), ("assistant", retried.text), ("user", "Then?")]
    assert workspace.notebooks.get(first.notebook).total_cost.calls == 5


@pytest.mark.parametrize("answer", [MockResponse(reasoning="Hmm", ending="hang"), MockResponse("Bring", ending="hang")])
def test_with_nothing_to_join_a_stopped_reply_is_skipped(workspace, provider, answer):
    provider.set_responses("oak", answer, MockResponse("Sandwiches"))
    first = workspace.ask("Plan a picnic", "chat/oak", wait=False)
    wait_until(lambda: first.replies[0].parts)
    first.stop()
    assert first.wait().replies[0].status == "stopped"
    [reply] = workspace.ask("Keep it short", notebook=first.notebook).replies
    assert {role for role, _ in get_last_messages(provider, "oak")} == {"user"}
    assert "Plan a picnic" in get_last_messages(provider, "oak")[0][1]
    assert "Left out 1 reply that did not finish" in reply.adaptations


def test_a_prompt_that_was_rejected_is_omitted_from_the_next_history(workspace, provider):
    provider.set_responses("oak", MockResponse(status=400, error="No."), MockResponse("Yes."))
    notebook = workspace.ask("Bad", "chat/oak").notebook
    workspace.ask("Good", notebook=notebook)
    assert get_last_messages(provider, "oak") == [("user", "Good")]


def test_a_slow_lane_blocks_no_other_and_runs_queued_prompts_in_order(workspace, provider):
    resume_event = threading.Event()
    provider.set_responses("elm", MockResponse("Late", resume_event=resume_event), MockResponse("Second"))
    first = workspace.ask("One", MODELS[:2], wait=False)
    first.runs[0].result.result(20)
    second = workspace.ask("Two", notebook=first.notebook, wait=False)
    assert second.runs[0].result.result(20).status == "complete"
    assert second.replies[1].status == "running"
    resume_event.set()
    assert second.wait().replies[1].text == "Second"
    assert get_last_messages(provider, "elm") == [("user", "One"), ("assistant", "Late"), ("user", "Two")]


def test_a_waiting_lane_is_not_sent_if_its_previous_reply_is_stopped(workspace, provider):
    provider.set_responses("elm", MockResponse(ending="hang"))
    first = workspace.ask("One", MODELS[:2], wait=False)
    wait_until(lambda: len(provider.requests) == 2 and first.runs[0].result.done())
    second = workspace.ask("Two", notebook=first.notebook, wait=False)
    first.stop()
    unsent = second.wait().replies[1]
    assert (unsent.status, unsent.cost.source) == ("stopped", "unbilled")
    assert [request.model for request in provider.requests].count("elm") == 1


def test_editing_makes_a_sibling_and_leaves_the_original(workspace, provider):
    notebook = workspace.ask("One", "chat/oak").notebook
    original = workspace.ask("Two", notebook=notebook).cell
    workspace.ask("Three", notebook=notebook)
    workspace.prompts.send(Prompt("Deux", Notebook(id=notebook), edited_cell_id=original)).wait()
    assert [text for role, text in get_last_messages(provider, "oak") if role == "user"] == ["One", "Deux"]
    tree = workspace.notebooks.get(notebook)
    assert [cell.text for cell in tree.active_branch] == ["One", "Deux"]
    assert (tree.total_cost.calls, tree.active_branch_cost.calls) == (4, 2)
    workspace.notebooks.show_branch(notebook, original)
    assert [cell.text for cell in workspace.notebooks.get(notebook).active_branch] == ["One", "Two", "Three"]


def test_notes_are_never_sent(workspace, provider):
    notebook = workspace.ask("One", "chat/oak").notebook
    workspace.notebooks.add_note(notebook, "private remark")
    workspace.ask("Two", notebook=notebook)
    assert [text for _, text in get_last_messages(provider, "oak")] == ["One", "Hello from oak", "Two"]


def test_asking_another_model_gives_it_the_same_question_and_a_lane(workspace, provider):
    notebook = workspace.ask("One", "chat/oak").notebook
    [reply] = workspace.ask("Two", notebook=notebook).replies
    lane = Lane(model="chat/elm")
    for _ in range(2):
        workspace.prompts.ask_another_model(notebook, reply.id, lane).wait()
    assert get_last_messages(provider, "elm") == get_last_messages(provider, "oak")
    assert len(provider.requests) == 3
    assert [lane.model for lane in workspace.notebooks.get(notebook).notebook.lineup] == ["chat/oak", "chat/elm"]


def test_a_paid_call_happens_once_however_many_threads_repeat_it(workspace, provider):
    prompt = Prompt("Once", Notebook(), lanes=[Lane(model="chat/oak")], key="same")
    turns = []

    def run_concurrently(action):
        threads = [threading.Thread(target=lambda: turns.append(action().wait())) for _ in range(8)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]

    run_concurrently(lambda: workspace.prompts.send(prompt))
    assert len(provider.requests) == 1
    [reply] = workspace.notebooks.get(prompt.notebook.id).replies
    run_concurrently(lambda: workspace.retry(reply))
    assert len(provider.requests) == 2


@pytest.mark.parametrize(
    ("prompt", "models", "message"),
    [
        (" \n", MODELS, "empty"),
        ("Hi", [], "No model"),
        ("Hi", MODELS * 6, "at most 16"),
        ("Hi", ["chat/oak", "chta/oak"], "no connection"),
        ("\ud800", MODELS, "Unicode"),
    ],
)
def test_bad_input_sends_and_stores_nothing(workspace, provider, prompt, models, message):
    with pytest.raises(InputError, match=message):
        workspace.ask(prompt, models)
    assert (provider.requests, workspace.notebooks.search()) == ([], [])


def test_a_missing_key_stops_every_lane_before_any_is_paid(workspace, provider, monkeypatch):
    monkeypatch.delenv("TEST_KEY")
    with pytest.raises(InputError, match="TEST_KEY"):
        workspace.ask("Hi", ["ant/oak", "oai/oak"])
    assert provider.requests == []


@pytest.mark.parametrize("by_retry", [False, True])
def test_a_queued_prompt_that_was_stopped_does_not_hide_how_the_turn_before_it_ended(workspace, provider, by_retry):
    resume_event = threading.Event()
    provider.set_responses(
        "oak", MockResponse(tool_calls=[("weather", {})], resume_event=resume_event), MockResponse("It is sunny")
    )
    first = workspace.ask("One", "chat/oak", tools=[{"name": "weather", "result": "Sun"}], tool_mode="auto", wait=False)
    queued = workspace.ask("Two", notebook=first.notebook, wait=False)
    queued.stop()
    [unsent] = queued.wait().replies
    resume_event.set()
    first.wait()
    workspace.retry(unsent.id) if by_retry else workspace.ask("Three", notebook=first.notebook)
    assert get_last_messages(provider, "oak")[2:4] == [("tool", "Sun"), ("assistant", "It is sunny")]


def test_another_model_asked_beside_a_waiting_lane_gets_that_lanes_thread(workspace, provider):
    resume_event = threading.Event()
    provider.set_responses("elm", MockResponse("Slow", resume_event=resume_event))
    first = workspace.ask("One", MODELS[:2], wait=False)
    waiting = workspace.ask("Two", notebook=first.notebook, wait=False).replies[1]
    added_turn = workspace.prompts.ask_another_model(first.notebook, waiting.id, Lane(model="chat/yew"))
    resume_event.set()
    added_turn.wait()
    assert [text for _, text in get_last_messages(provider, "yew")] == ["One", "Slow", "Two"]


def test_a_lane_never_moves_to_a_host_that_has_its_name_as_an_id(workspace, home, provider):
    router = '[connections.chat.models."openai/fir"]\n[connections.chat.models."acme/fir"]\n'
    vendor = f'[connections.openai]\nprovider = "custom"\nbase_url = "{provider.get_base_url("openai-chat")}"'
    write_config(home, provider, bottom=router + vendor)
    notebook = workspace.ask("Hi", "openai/fir").notebook
    write_config(home, provider, bottom=router)
    with pytest.raises(InputError, match=r'no connection "openai".*in full: chat/openai/fir'):
        workspace.ask("Private", notebook=notebook)
    assert [request.model for request in provider.requests] == ["fir"]
    assert workspace.ask("Hi", "acme/fir").replies[0].model == "chat/acme/fir"
