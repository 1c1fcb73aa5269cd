import os
import pty
import threading
from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from branchbook.core.cost_estimate import Quote
from branchbook.core.overrun import CostTracker, is_overrun
from branchbook.core.usage import Usage
from tests.support.factories.reviews import build_outcome, create_judge, create_prompt_set
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import wait_until

ROWS = [f"Row {index}" for index in range(20)]
# $0.50 a call.
LONG_USAGE = Usage(input_tokens=0, output_tokens=50_000)


@pytest.fixture
def batch_arguments(provider, tmp_path):
    provider.set_responses("oak", MockResponse("Long", usage=LONG_USAGE))
    (path := tmp_path / "rows.txt").write_text("\n".join(ROWS[:8]))
    return "batch", path, "-m", "chat/oak", "--concurrency", 1


def read_terminal(descriptor, screen):
    # Linux raises EIO once the other end is closed.
    with suppress(OSError), os.fdopen(descriptor, "rb", 0) as terminal:
        while data := terminal.read(65536):
            screen += data


@given(st.lists(st.tuples(st.decimals("0.001", 100, places=3), st.decimals(0, 1, places=2)), min_size=1))
def test_calls_within_their_quotes_are_never_an_overrun(calls):
    quotes = [Quote(Decimal(0), high / 2, high, "assumed length") for high, _ in calls]
    tracker = CostTracker(quotes)
    for quote, (high, share) in zip(quotes, calls, strict=True):
        tracker.record_call(quote, high * share)
        assert not is_overrun(tracker.projected_usd, tracker.quoted_usd)
    assert tracker.projected_usd == sum(high * share for high, share in calls)


def test_a_batch_pauses_and_continues_at_the_accepted_cost(workspace, provider):
    provider.set_responses("oak", MockResponse("Long", usage=LONG_USAGE))
    job = workspace.experiments.batch(ROWS, "chat/oak", concurrency=1).start(pause_on_overrun=True)
    wait_until(lambda: job.paused)
    assert not job.cancelled.wait(0.3) and len(provider.requests) <= 3
    job.resume()
    wait_until(lambda: job.finished)
    assert (job.wait().progress.done, len(provider.requests)) == (20, 20)
    assert float(job.overrun.projected_usd) == pytest.approx(10, rel=0.01)


def test_an_overrun_without_pause_on_overrun_logs_one_warning(workspace, provider, caplog):
    provider.set_responses("oak", MockResponse("Long", usage=Usage(input_tokens=0, output_tokens=20_000)))
    assert workspace.experiments.batch(ROWS, "chat/oak", concurrency=1).run().progress.done == 20
    [message] = caplog.messages
    assert "heading for about $4.00, past its quote" in message


def test_long_prompts_at_the_start_are_not_an_overrun(workspace, provider):
    job = workspace.experiments.batch(["word " * 50_000] * 3 + ROWS * 2, "chat/oak", concurrency=1).start()
    assert (job.wait().progress.done, job.overrun) == (43, None)


def test_a_judge_pauses_on_overrun(workspace, provider):
    provider.set_responses("ash", create_judge(lambda *_: 5, usage=LONG_USAGE))
    scope = create_prompt_set(workspace, [{"ant/oak": build_outcome("Right"), "goo/elm": build_outcome("Wrong")}] * 20)
    job = workspace.reviews.judge("chat/ash", scope, pause_on_overrun=True)
    wait_until(lambda: job.paused and not job.in_flight_count)
    job.cancel()
    assert job.wait().cost.calls == len(provider.requests) <= 8


def test_without_a_terminal_the_command_warns_and_finishes(cli, batch_arguments):
    output, error = cli.run(*batch_arguments)
    assert "past its quote" in error and "8 of 8 answered" in output


@pytest.mark.parametrize(("answer", "status"), [(b"n\n", 1), (b"y\n", 0)])
def test_an_overrun_prompts_for_confirmation_in_a_terminal(cli, provider, batch_arguments, answer, status):
    controller, terminal = pty.openpty()
    with cli.start(*batch_arguments, stdin=terminal, stderr=terminal) as process:
        os.close(terminal)
        screen = bytearray()
        threading.Thread(target=read_terminal, args=(controller, screen), daemon=True).start()
        try:
            wait_until(lambda: b"Continue?" in screen, 60)
            assert b"past its quote" in screen and len(provider.requests) <= 3
            os.write(controller, answer)
            process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, len(provider.requests) == 8) == (status, status == 0)
