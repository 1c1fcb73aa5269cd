import json
import signal
import subprocess
import sys
import threading
from collections import Counter

import pytest

from tests.support.factories.reviews import build_outcome, create_judge, create_prompt_set
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import build_environment, get_sent_messages, wait_until

ROWS = [f"Row {index}" for index in range(60)]


@pytest.fixture
def resume_event(provider):
    """Blocks elm's replies until it is set."""
    resume_event = threading.Event()
    provider.set_responses("elm", MockResponse("A slow reply", resume_event=resume_event, pause_after=1))
    yield resume_event
    resume_event.set()


def count_requests(provider):
    return sum(request.model == "elm" for request in provider.requests)


def propose_experiment(workspace, kind):
    if kind == "batch":
        return workspace.experiments.batch(ROWS, "chat/elm")
    if kind == "repeat":
        return workspace.experiments.repeat("Hi", "chat/elm", 3)
    notebook = workspace.ask("One", "chat/oak").notebook
    workspace.ask("Two", notebook=notebook)
    return workspace.experiments.replay(notebook, "chat/elm")


@pytest.mark.parametrize(("kind", "in_flight_count", "size"), [("batch", 8, 60), ("repeat", 1, 3), ("replay", 1, 2)])
def test_cancel_then_resume_makes_one_call_for_each_answer(
    workspace, provider, resume_event, kind, in_flight_count, size
):
    job = propose_experiment(workspace, kind).start()
    wait_until(lambda: count_requests(provider) == in_flight_count)
    job.cancel()
    job.cancel()
    # A cancellation has no timeout: this wait exceeds the 5 s that closing a workspace allows.
    assert not resume_event.wait(5.5 if kind == "batch" else 0.2) and not job.finished
    resume_event.set()
    assert job.wait().progress.done == in_flight_count
    results = workspace.experiments.resume(job.wait().experiment.id).run()
    assert (results.progress.done, count_requests(provider), results.lanes[0].spent.calls) == (size, size, size)


def test_stop_after_cancel_ends_calls_in_flight(workspace, provider, resume_event):
    job = propose_experiment(workspace, "batch").start()
    wait_until(lambda: count_requests(provider) == job.in_flight_count == 8)
    job.cancel()
    job.stop()
    assert Counter(reply.status for reply in job.wait().replies) == {"stopped": 8}


def test_cancel_does_not_wait_for_or_send_a_retry(workspace, provider):
    provider.set_responses("elm", MockResponse(status=429, headers={"retry-after": "100"}))
    job = workspace.experiments.batch(ROWS, "chat/elm", concurrency=1).start()
    wait_until(lambda: provider.requests)
    job.cancel()
    wait_until(lambda: job.finished)
    assert (job.wait().progress.waiting, len(provider.requests)) == (60, 1)


def test_closing_the_workspace_waits_for_a_cancelled_job(workspace, provider, resume_event, monkeypatch):
    monkeypatch.setattr("branchbook.core.system.jobs._CLOSE_TIMEOUT_SECONDS", 0)
    job = propose_experiment(workspace, "repeat").start()
    wait_until(lambda: count_requests(provider))
    job.cancel()
    threading.Timer(0.3, resume_event.set).start()
    workspace.jobs.close()
    assert job.wait().progress.done == 1


def test_a_cancelled_judge_pays_for_no_call_twice(workspace, provider):
    provider.set_responses("ash", create_judge(lambda *_: 5, resume_event=(resume_event := threading.Event())))
    scope = create_prompt_set(workspace, [{"ant/oak": build_outcome("Right"), "goo/elm": build_outcome("Wrong")}] * 6)
    job = workspace.reviews.judge("chat/ash", scope)
    wait_until(lambda: len(provider.requests) == 4)
    job.cancel()
    assert not resume_event.wait(0.2) and not job.finished
    resume_event.set()
    assert job.wait().cost.calls == 4
    assert (workspace.reviews.judge("chat/ash", scope).wait().verdicts, len(provider.requests)) == (6, 12)


@pytest.mark.parametrize("press_count", [1, 2])
@pytest.mark.parametrize("arguments", [("batch", "-", "--concurrency", 1), ("ask", "--repeat", 2)])
def test_ctrl_c_cancels_and_a_second_press_stops(cli, provider, resume_event, tmp_path, arguments, press_count):
    (path := tmp_path / "rows.txt").write_text("One\nTwo\n")
    with path.open() as stdin, cli.start(*arguments, "-m", "chat/elm", "--json", stdin=stdin) as process:
        wait_until(lambda: count_requests(provider), 60)
        process.send_signal(signal.SIGINT)
        assert any(b"Waiting for 1 call in flight" in line for line in process.stderr)
        resume_event.set() if press_count == 1 else process.send_signal(signal.SIGINT)
        output, _ = process.communicate(timeout=60)
    statuses = [reply["status"] for reply in json.loads(output)["replies"]]
    assert (process.returncode, statuses) == (1, ["complete" if press_count == 1 else "stopped"])


@pytest.mark.parametrize("press_count", [1, 2])
def test_keyboard_interrupt_in_python_cancels_and_a_second_one_stops(
    workspace, home, provider, resume_event, press_count
):
    script = (
        "import branchbook\nwith branchbook.Workspace() as book: book.experiments.repeat('Hi', 'chat/elm', 2).run()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], env=build_environment(home), stderr=subprocess.PIPE
    ) as process:
        wait_until(lambda: count_requests(provider), 60)
        process.send_signal(signal.SIGINT)
        assert b"Waiting for 1 call in flight" in process.stderr.readline()
        resume_event.set() if press_count == 1 else process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    [reply] = workspace.experiments.get_results(workspace.experiments.list_all()[0].experiment.id).replies
    assert (reply.status, get_sent_messages(provider.requests[-1])) == (
        "complete" if press_count == 1 else "stopped",
        [("user", "Hi")],
    )
