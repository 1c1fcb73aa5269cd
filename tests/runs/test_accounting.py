"""What a reply is recorded as having cost, however it ended."""

import asyncio
import io
from decimal import Decimal

import pandas as pd
import pytest
from PIL import Image

from branchbook import Workspace
from branchbook.core.call import Request
from branchbook.core.formatting import format_total
from branchbook.core.notebook import Notebook
from branchbook.core.reply import Reply
from branchbook.core.system import event_loop
from branchbook.core.usage import Usage
from branchbook.providers.backends.http.connection_pools import ConnectionPools
from branchbook.runs.attachments import read_attachment
from branchbook.runs.call_executor import CallExecutor
from branchbook.runs.cancellation import CallCancelledError, CancelScope
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import KEY, wait_until


def ask_and_stop(workspace, model):
    turn = workspace.ask("Describe a lighthouse", model, wait=False)
    wait_until(lambda: turn.replies[0].text == "Tall and white")
    turn.stop()
    return turn.wait().replies[0]


@pytest.mark.parametrize(
    ("model", "usage", "usd"),
    [
        ("ant/oak", Usage(input_tokens=10_100, cache_write_tokens=10_000, output_tokens=500), "0.0302"),
        ("oai/oak", Usage(input_tokens=10_100, cache_read_tokens=10_000, output_tokens=500), "0.0072"),
    ],
)
def test_cached_tokens_are_charged_once(workspace, provider, model, usage, usd):
    provider.set_responses("oak", MockResponse("Fine", usage=usage))
    [reply] = workspace.ask("Hi", model).replies
    assert (reply.usage.input_tokens, reply.cost.usd, reply.cost.source) == (10_100, Decimal(usd), "computed")


def test_a_reply_keeps_its_rates_when_prices_change(workspace, home):
    turn = workspace.ask("Hi", "chat/oak")
    config = home / "config.toml"
    config.write_text(config.read_text().replace("input = 2,", "input = 200,"))
    with Workspace(home) as reopened:
        assert reopened.notebooks.get(turn.notebook).get_reply(turn.replies[0].id) == turn.replies[0]
    assert turn.replies[0].cost.rates.input == 2


def test_a_stopped_reply_costs_at_least_the_input_that_was_reported(workspace, provider):
    provider.set_responses(
        "oak", MockResponse("Tall and white", usage=Usage(input_tokens=4000, output_tokens=9), ending="hang")
    )
    reply = ask_and_stop(workspace, "ant/oak")
    assert reply.cost.source == "estimated"
    assert reply.cost.usd >= Decimal("0.008")
    wait_until(lambda: provider.requests[0].disconnected)


def test_a_stopped_reply_without_usage_is_a_labelled_estimate(workspace, provider):
    provider.set_responses("oak", MockResponse("Tall and white", ending="hang"))
    reply = ask_and_stop(workspace, "chat/oak")
    assert (reply.usage, reply.cost.source) == (None, "estimated")
    assert reply.cost.usd > 0
    assert "incomplete" in format_total(workspace.notebooks.get(reply.notebook).total_cost)


def test_unknown_is_never_zero(workspace, provider):
    provider.set_responses("elm", MockResponse("No counts", usage=None))
    turn = workspace.ask("Hi", ["chat/oak", "chat/elm", "chat/unlisted", "oll/oak"])
    assert [reply.cost.source for reply in turn.replies] == ["computed", "unknown", "unknown", "free"]
    assert [reply.cost.usd for reply in turn.replies[1:]] == [None, None, 0]
    assert format_total(workspace.notebooks.get(turn.notebook).total_cost).startswith("at least")
    frame = turn.frame()
    assert pd.isna(frame.cost_usd[1])
    assert pd.isna(frame.input_tokens[1])
    assert len(workspace.frame(turn.notebook)) == 4


def test_a_rejected_request_is_not_billed_and_never_stores_the_key(workspace, provider, home):
    provider.set_responses("oak", MockResponse(status=401, error=f"Incorrect API key provided: {KEY}"))
    [reply] = workspace.ask("Hi", "chat/oak").replies
    assert (reply.error.kind, reply.cost.usd, reply.cost.source) == ("auth", None, "unbilled")
    assert KEY not in reply.model_dump_json()


def test_a_timeout_fails_only_the_hung_lane(workspace, provider):
    provider.set_responses("elm", MockResponse(ending="hang"))
    fast_reply, hung_reply = workspace.ask("Say hello", ["chat/oak", "chat/elm"], timeout=1).replies
    assert (fast_reply.status, hung_reply.error.kind) == ("complete", "timeout")


def test_speed_excludes_the_time_to_first_token(workspace, provider):
    provider.set_responses("oak", MockResponse(["word "] * 21, delay=0.3, interval=0.01))
    [reply] = workspace.ask("Hi", "chat/oak").replies
    assert reply.timing.ttft_ms >= 300
    assert reply.tokens_per_second == pytest.approx(20_000 / (reply.timing.last_token_ms - reply.timing.ttft_ms))


def test_a_count_far_below_the_prompt_is_flagged(workspace, provider):
    provider.set_responses("oak", MockResponse("Which?", usage=Usage(input_tokens=2048, output_tokens=1)))
    [reply] = workspace.ask("My locker is 318. " + "Some filler here. " * 1500, "oll/oak").replies
    assert "Possibly truncated" in reply.notices[0]


def test_an_image_reaches_only_the_model_that_reads_it(workspace, provider):
    png = io.BytesIO()
    Image.new("RGB", (4, 4), "green").save(png, "PNG")
    first = workspace.ask("What colour?", "chat/oak", attach=[read_attachment("dot.png", png.getvalue())])
    text_only_reply, vision_reply = workspace.ask(
        "Name a fruit", ["chat/elm", "chat/oak"], from_reply=first.replies[0].id
    ).replies
    assert {request.model: "image_url" in str(request.body) for request in provider.requests[1:]} == {
        "elm": False,
        "oak": True,
    }
    assert any("image" in adaptation for adaptation in text_only_reply.adaptations)
    assert vision_reply.adaptations == ()


def test_the_api_works_inside_a_running_event_loop_as_in_jupyter(workspace):
    async def run_cell():
        return workspace.ask("Hi", "chat/oak").frame()

    assert asyncio.run(run_cell()).text.tolist() == ["Hello from oak"]


@pytest.mark.parametrize("limit", [None, "timeout"])
def test_a_call_that_ends_while_connecting_is_not_billed(workspace, provider, monkeypatch, limit):
    monkeypatch.setattr(ConnectionPools, "get_pool", lambda *_: asyncio.sleep(60))
    turn = workspace.ask("Hi", "chat/oak", wait=False, **({limit: 0.01} if limit else {}))
    if not limit:
        wait_until(lambda: turn.runs[0].call.attempt)
        turn.stop()
    [reply] = turn.wait().replies
    assert (reply.cost.source, reply.counted_usd, provider.requests) == ("unbilled", 0, [])


def test_a_reply_cut_inside_a_tool_call_is_charged_for_what_it_wrote(workspace, provider):
    provider.set_responses("oak", MockResponse(tool_calls=[("save", {"text": "x" * 3700})], usage=None, ending="cut"))
    [reply] = workspace.ask("Save it", "chat/oak").replies
    assert (reply.cost.source, round(reply.cost.usd, 3)) == ("estimated", Decimal("0.010"))


def test_tool_arguments_are_estimated_as_they_are_sent(workspace, provider):
    provider.set_responses("oak", MockResponse(tool_calls=[("save", {"text": "灯" * 370}), ("save", "{" * 3700)]))
    notebook = workspace.ask("Save it", "chat/oak", tools=[{"name": "save"}]).notebook
    assert 300 < workspace.check("Thanks", notebook=notebook)[0].input_tokens < 400


def test_earlier_reasoning_that_a_server_drops_is_not_taken_for_truncation(workspace, provider):
    provider.set_responses(
        "oak", MockResponse("42", reasoning=["Hmm. " * 2000], usage=Usage(input_tokens=20, output_tokens=1))
    )
    [reply] = workspace.ask("Why?", notebook=workspace.ask("Six times seven?", "oll/oak").notebook).replies
    assert ("Hmm" in str(provider.requests[-1].body), reply.notices) == (True, ())


def test_a_call_outside_any_lane_is_saved_as_it_runs(workspace, provider, monkeypatch):
    monkeypatch.setattr("branchbook.runs.recorder._CHECKPOINT_SECONDS", 0.02)
    provider.set_responses("oak", MockResponse("Half", ending="hang"))
    notebook, cancel_scope = workspace._store.save_notebook(Notebook()).notebook, CancelScope(20)
    judge = Reply(notebook=notebook.id, cell="cell", lane="judge", purpose="judge", model="chat/oak")
    future = event_loop.submit(
        CallExecutor(workspace._dependencies, cancel_scope, 20).run_auxiliary_call(
            judge, Request(workspace.connections.get_model("chat/oak"), ())
        )
    )
    wait_until(lambda: any(saved.counted_usd for saved in workspace._store.get_tree(notebook.id).running_replies))
    event_loop.get_background_loop().call_soon_threadsafe(cancel_scope.stop)
    assert isinstance(future.exception(20), CallCancelledError)
