"""A limit is a bound. Unless a test says otherwise, models cost $2 in and $10 out per million tokens."""

import io
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from PIL import Image

from branchbook import Settings, Workspace
from branchbook.core.call import Receipt
from branchbook.core.usage import Usage
from branchbook.providers.catalog.pricing import compute_call_cost
from branchbook.runs.attachments import read_attachment
from tests.support.billing import BillingServer, get_cap
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import CommandRunner, wait_until, write_config

OPUS = "claude-opus-5-6"
PAID_MODELS = ("chat/oak", "oai/elm", "ant/yew", "goo/ash")
PROMPTS = ("Hi", "3 1 4 1 5 9 " * 60, "灯台🗼" * 80, "word " * 400)


@pytest.fixture
def set_limit(home, provider):
    return lambda usd, name="monthly_usd": write_config(home, provider, bottom=f"[limits]\n{name} = {usd}")


def write_prompts(path, row_count):
    path.write_text("prompt\n" + "".join(f"Question {row}\n" for row in range(row_count)))
    return path


@pytest.mark.parametrize("seed", range(6))
def test_no_mix_of_calls_and_processes_is_billed_past_the_limit(
    workspace, home, provider, cli, set_limit, tmp_path, seed
):
    rng, server_rng = random.Random(seed), random.Random(seed)
    limit = Decimal(rng.choice(("0.1", "0.3", "0.6")))
    set_limit(limit)
    faults = (
        {"status": 429, "headers": {"retry-after": "0"}},
        {"status": 504, "headers": {"retry-after": "0"}},
        {"text": "", "ending": "cut"},
        {"ending": "cut"},
        {"usage": None},
        {"tool_calls": [("unknown_tool", {})]},
    )
    server = BillingServer(provider, customize=lambda _: server_rng.choice(({"delay": 0.02},) * 9 + faults))
    [long_reply] = workspace.ask("word " * 300, "oll/big", full_at=200, summariser="chat/elm").replies
    prompt_file = write_prompts(tmp_path / "prompts.csv", 6)

    def run_actions(workspace, action_rng):
        for action in action_rng.choices(("lanes", "summary", "retry", "judge"), k=3):
            settings = Settings(max_tokens=action_rng.choice((None, None, 5, 300, 50_000)))
            models = action_rng.choices(PAID_MODELS, k=action_rng.choice((1, 2, 5)))
            options = {"from_reply": long_reply.id} if action == "summary" else {"fallbacks": ["chat/elm"]}
            turn = workspace.ask(action_rng.choice(PROMPTS), models, settings=settings, **options)
            if action == "retry":
                workspace.retry(turn.replies[0].id)
            elif action == "judge":
                cli.run_to_completion(("judge", turn.notebook, "--model", "ant/oak", "--yes"), None, None)

    batch = CommandRunner(home).start(
        "batch", prompt_file, "-m", "chat/oak", "-m", "ant/elm", "--max-tokens", 400, "--yes"
    )
    wait_until(lambda: len(provider.requests) > 1, timeout=60)
    with Workspace(home) as other, ThreadPoolExecutor() as pool:
        list(pool.map(run_actions, (workspace, other), (random.Random(rng.random()), random.Random(rng.random()))))
    assert b"Traceback" not in batch.communicate(timeout=60)[1]
    assert server.billed_usd <= workspace.costs.get_monthly_spend().counted_usd <= limit
    # Whatever is left can be spent, to within one short reply.
    while workspace.ask("Hi", "chat/oak").replies[0].was_sent:
        pass
    assert server.billed_usd <= limit
    assert limit - Decimal("0.004") < workspace.costs.get_monthly_spend().counted_usd <= limit


@pytest.mark.parametrize("name", ["monthly_usd", "notebook_usd"])
def test_sixteen_uncapped_lanes_after_one_short_reply(workspace, provider, set_limit, name):
    set_limit("0.10", name)
    first = workspace.ask("Hi", f"ant/{OPUS}")
    server = BillingServer(provider, [OPUS], rates=(4, 20))
    replies = workspace.ask("Go on", [f"ant/{OPUS}"] * 16, notebook=first.notebook).replies
    assert Decimal("0.07") < server.billed_usd + first.replies[0].cost.usd <= Decimal("0.10")
    sent = [reply for reply in replies if reply.was_sent]
    assert sorted(reply.budget_cap for reply in sent) == sorted(map(get_cap, provider.requests[1:]))
    assert all(reply.is_cut_by_budget and "spending limit" in reply.notices[0] for reply in sent)
    assert {reply.settings.max_tokens for reply in replies} == {None}


def test_a_capped_batch_stays_within_the_budget_and_counts_only_sent_calls(
    workspace, provider, cli, set_limit, tmp_path
):
    workspace.ask("Hi", "chat/oak")
    set_limit(workspace.costs.get_monthly_spend().counted_usd + Decimal("0.079"))
    server = BillingServer(provider)
    prompt_file = write_prompts(tmp_path / "prompts.csv", 30)
    cli.run("batch", prompt_file, "-m", "chat/oak", "--max-tokens", 1000, "--yes", status=1)
    assert Decimal("0.07") < server.billed_usd <= Decimal("0.079")
    assert workspace.ask("Hi", "chat/oak").replies[0].error.kind == "limit"
    assert (
        workspace.costs.get_report().breakdown.total.calls == len(workspace.costs.replies()) == len(provider.requests)
    )
    assert workspace.costs.sql("SELECT status FROM replies").status.tolist() == ["complete"] * len(provider.requests)


def test_sixteen_lanes_run_at_once_under_one_dollar_with_equal_caps(workspace, provider, set_limit):
    set_limit(1)
    provider.set_responses(OPUS, MockResponse("Short", resume_event=(resume_event := threading.Event())))
    quoted = workspace.check("Hi", [f"ant/{OPUS}"] * 16)
    turn = workspace.ask("Hi", [f"ant/{OPUS}"] * 16, wait=False)
    wait_until(lambda: len(provider.requests) == 16)
    assert "lowered the output cap" in turn.replies[0].notices[0]
    resume_event.set()
    caps = [reply.budget_cap for reply in turn.wait().replies]
    assert 2750 < min(caps) <= max(caps) <= min(caps) + 2
    assert f"{min(caps):,} tokens" in quoted[0].adaptations[-1]
    assert not any(reply.is_cut_by_budget or reply.error for reply in turn.replies)


def test_cheap_and_local_lanes_do_not_shrink_an_expensive_lanes_cap(workspace, set_limit):
    set_limit(1)
    replies = workspace.ask("Hi", [f"ant/{OPUS}", *["ant/claude-haiku-4-5"] * 4, *["oll/oak"] * 11]).replies
    assert replies[0].budget_cap > 12_000


def test_one_call_leaves_budget_for_other_notebooks(workspace, provider, set_limit):
    set_limit(1)
    provider.set_responses(OPUS, MockResponse("Short", resume_event=(resume_event := threading.Event())))
    turns = []
    for count in range(1, 5):
        turns.append(workspace.ask("Hi", f"ant/{OPUS}", wait=False))
        wait_until(lambda count=count: len(provider.requests) == count)
    resume_event.set()
    assert all(turn.wait().replies[0].budget_cap >= 4096 for turn in turns)


def test_a_call_that_joins_calls_in_flight_takes_only_its_share(workspace, provider, set_limit):
    set_limit("0.08")
    provider.set_responses("oak", MockResponse("Short", resume_event=(resume_event := threading.Event())))
    turn = workspace.ask("Hi", ["chat/oak"] * 3, settings=Settings(max_tokens=100), wait=False)
    wait_until(lambda: len(provider.requests) == 3)
    assert 1800 < workspace.ask("Hi", "chat/elm").replies[0].budget_cap < 2000
    resume_event.set()
    turn.wait()


def test_an_ample_limit_sends_a_cap_and_shows_nothing(workspace, provider, set_limit):
    set_limit(100)
    replies = workspace.ask("Hi", [*PAID_MODELS, f"ant/{OPUS}"]).replies
    assert all(map(get_cap, provider.requests))
    assert {(reply.budget_cap, reply.notices) for reply in replies} == {(None, ())}


def test_a_reply_that_ends_at_the_lanes_own_cap_is_not_cut_by_the_budget(workspace, provider, set_limit):
    set_limit(1)
    BillingServer(provider)
    [reply] = workspace.ask("Hi", "chat/oak", settings=Settings(max_tokens=50)).replies
    assert (reply.is_cut_by_budget, reply.notices) == (False, ("Cut off at the output cap.",))


def test_a_waiting_call_outlasts_its_timeouts_and_can_be_stopped(workspace, provider, set_limit):
    set_limit("0.012")
    provider.set_responses("oak", MockResponse("Slow", resume_event=(resume_event := threading.Event())))
    options = {"settings": Settings(max_tokens=1000), "wait": False}
    workspace.ask("Hi", "chat/oak", **options)
    wait_until(lambda: provider.requests)
    stopped, waiting = (workspace.ask("Hi", "chat/elm", timeout=2, turn_timeout=2, **options) for _ in range(2))
    wait_until(lambda: "Waiting for other calls" in stopped.runs[0].call.get_progress()[1].note)
    stopped.stop()
    assert [(reply.status, reply.was_sent) for reply in stopped.wait().replies] == [("stopped", False)]
    assert not waiting.wait(2.2).done
    resume_event.set()
    assert waiting.wait().replies[0].status == "complete"


def test_a_summary_that_the_budget_cut_off_is_not_used(workspace, provider, set_limit):
    notebook = workspace.ask("word " * 4000, "oll/big", full_at=4000, summariser="chat/elm").notebook
    set_limit("0.058")
    BillingServer(provider)
    [reply] = workspace.ask("More", notebook=notebook).replies
    assert (reply.error.kind, "cut it off" in reply.error.message) == ("limit", True)
    set_limit(5)
    assert workspace.retry(reply.id).replies[0].status == "complete"
    assert [request.model for request in provider.requests] == ["big", "elm", "elm", "big"]


def test_a_thinking_budget_fits_under_the_lowered_cap(workspace, provider, set_limit):
    set_limit("0.03")
    workspace.ask("Hi", "ant/claude-haiku-4-5", settings=Settings(effort="high"))
    [body] = (request.body for request in provider.requests)
    assert 1024 <= body["thinking"]["budget_tokens"] < body["max_tokens"] < 6000


def test_a_priority_tier_is_covered(workspace, provider, set_limit):
    set_limit("0.20")
    [reply] = workspace.ask("Hi", "oai/gpt-5.2").replies
    usage, model = (
        Usage(input_tokens=10, output_tokens=reply.budget_cap),
        workspace.connections.get_model("oai/gpt-5.2"),
    )
    standard, priority = (
        compute_call_cost(model, usage, Receipt(service=service), reply.created).usd
        for service in ({}, {"service_tier": "priority"})
    )
    assert standard < priority <= Decimal("0.20")


def test_images_and_tools_are_reserved_for(workspace, provider, set_limit):
    set_limit("0.03")
    Image.new("RGB", (1024, 1024)).save(png := io.BytesIO(), "PNG")
    options = {"attach": [read_attachment("a.png", png.getvalue())], "tools": [{"name": "save"}]}
    [reply] = workspace.ask("What is it?", "ant/oak", **options).replies
    assert 5500 * 2 + reply.budget_cap * 10 <= 30_000


def test_a_provider_that_ignores_the_cap_is_reported_and_reserved_for(workspace, provider, set_limit):
    set_limit(1)
    server = BillingServer(provider, customize=lambda _: {"usage": Usage(input_tokens=0, output_tokens=30_000)})
    [first] = workspace.ask("Hi", "chat/oak", settings=Settings(max_tokens=100)).replies
    assert "billed more than was reserved" in first.notices[-1]
    workspace.ask("Hi", ["chat/oak"] * 16, settings=Settings(max_tokens=100))
    assert server.billed_usd == Decimal("0.9")


@pytest.mark.parametrize("limit", [None, "0.05"])
def test_a_timeout_before_any_output_is_a_labelled_estimate(workspace, provider, set_limit, limit):
    if limit:
        set_limit(limit)
    server = BillingServer(provider, customize=lambda _: {"delay": 60})
    [reply] = workspace.ask("Hi", "chat/oak", timeout=1).replies
    assert (reply.error.kind, reply.cost.source) == ("timeout", "estimated")
    assert "before the provider's final token counts" in reply.cost.reason
    assert (
        reply.cost.usd
        == workspace.costs.get_monthly_spend().counted_usd
        >= (server.billed_usd if limit else Decimal("0.005"))
    )


@pytest.mark.parametrize("limit", [None, "0.015"])
def test_a_killed_call_is_a_labelled_estimate_and_a_waiting_one_is_no_call(workspace, home, provider, set_limit, limit):
    if limit:
        set_limit(limit)
    server = BillingServer(provider, customize=lambda _: {"delay": 60})
    process = CommandRunner(home).start("ask", "Hi", "-m", "chat/oak", "-m", "chat/elm", "--max-tokens", 1000)
    wait_until(lambda: len(provider.requests) == (1 if limit else 2), timeout=60)
    process.kill()
    process.communicate()
    total = workspace.costs.get_report().breakdown.total
    assert (total.calls, total.estimated, total.unknown) == (len(provider.requests), len(provider.requests), 0)
    assert (
        total.cost_usd
        == workspace.costs.get_monthly_spend().counted_usd
        >= (server.billed_usd if limit else Decimal("0.01"))
    )


def test_stopping_a_reply_releases_most_of_its_reservation(workspace, provider, set_limit):
    set_limit(1)
    provider.set_responses("oak", MockResponse("Tall and white", ending="hang"))
    turn = workspace.ask("Describe a lighthouse", "chat/oak", wait=False)
    wait_until(lambda: turn.replies[0].text == "Tall and white")
    assert workspace.costs.get_monthly_spend().counted_usd > Decimal("0.3")
    turn.stop()
    [reply] = turn.wait().replies
    assert reply.cost.usd < reply.counted_usd == workspace.costs.get_monthly_spend().counted_usd < Decimal("0.01")


def test_short_replies_to_other_prompts_do_not_narrow_a_batchs_quote(workspace, provider, cli, tmp_path):
    for _ in range(2):
        workspace.ask("hi", ["chat/oak"] * 16)
    arguments = "batch", write_prompts(tmp_path / "all.csv", 300), "-m", "chat/oak", "--dry-run"
    assert cli.run_json(*arguments)["quote"]["high_usd"] > 300 * 0.015
    provider.set_responses("oak", MockResponse("A", usage=Usage(input_tokens=9, output_tokens=300)))
    cli.run("batch", write_prompts(tmp_path / "pilot.csv", 20), "-m", "chat/oak", "--yes")
    assert cli.run_json(*arguments)["quote"]["high_usd"] == pytest.approx(300 * 0.003, rel=0.05)
