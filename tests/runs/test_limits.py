"""Quotes, limits and rule lanes. Every paid model here costs $2 in and $10 out per million tokens."""

import io
import threading
from datetime import timedelta
from decimal import Decimal

import pytest
from PIL import Image

from branchbook import Settings, Workspace
from branchbook.core.usage import Usage
from branchbook.runs.attachments import read_attachment
from branchbook.store.ledger import get_month_start
from tests.support.factories.notebooks import create_long_notebook
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import wait_until, write_config

CAPPED = Settings(max_tokens=1000)
ONE_CENT = MockResponse("Paid", usage=Usage(input_tokens=0, output_tokens=1000))


@pytest.fixture
def set_limits(home, provider):
    return lambda line: write_config(home, provider, bottom=f"[limits]\n{line}")


def list_error_kinds(turn):
    return [reply.error and reply.error.kind for reply in turn.replies]


def test_a_quote_follows_enough_replies_to_the_same_prompt_and_the_cap(workspace, provider):
    prompt, lengths = "x" * 3685, [100] * 5 + [200] * 10 + [900] * 5
    provider.set_responses("oak", *(MockResponse("A", usage=Usage(input_tokens=1, output_tokens=n)) for n in lengths))
    workspace.ask(prompt, ["chat/oak"] * 16)
    assert workspace.check(prompt, "chat/oak")[0].quote.basis == "assumed length"
    workspace.ask(prompt, ["chat/oak"] * 4)
    paid, free, unpriced = (check.quote for check in workspace.check(prompt, ["chat/oak", "oll/oak", "chat/unlisted"]))
    assert (paid.low, paid.usual, paid.high) == (Decimal("0.0026"), Decimal("0.004"), Decimal("0.0115"))
    assert (paid.basis, str(free), str(unpriced)) == ("past replies", "free", "price unknown")
    assert workspace.check(prompt, "chat/oak", settings=Settings(max_tokens=150))[0].quote.high == Decimal("0.004")
    for text, options in (("Other", {}), (prompt, {"system": "Be thorough"}), (prompt, {"settings": CAPPED})):
        assert workspace.check(text, "chat/oak", **options)[0].quote.basis == "assumed length"


def test_long_replies_to_other_prompts_widen_a_quote(workspace, provider):
    provider.set_responses("oak", MockResponse("A", usage=Usage(input_tokens=1, output_tokens=9000)))
    workspace.ask("Write a novel", "chat/oak")
    quote = workspace.check("Hi", "chat/oak")[0].quote
    assert quote.low < Decimal("0.002") < Decimal("0.09") < quote.high


def test_a_notebook_limit_stops_paid_lanes_but_not_local_ones(workspace, provider, set_limits):
    set_limits("notebook_usd = 0.022")
    provider.set_responses("oak", ONE_CENT)
    notebook = workspace.ask("1", ["chat/oak", "oll/elm"], settings=CAPPED).notebook
    assert list_error_kinds(workspace.ask("2", notebook=notebook)) == [None, None]
    assert "limit of $0.022" in workspace.check("3", notebook=notebook)[0].problem
    turn = workspace.ask("3", notebook=notebook)
    assert (list_error_kinds(turn), turn.replies[0].cost.source, len(provider.requests)) == (
        ["limit", None],
        "unbilled",
        5,
    )
    assert list_error_kinds(workspace.ask("Elsewhere", "chat/oak")) == [None]


def test_lanes_and_another_process_wait_for_the_calls_in_flight(workspace, provider, set_limits, home):
    set_limits("monthly_usd = 0.035")
    provider.set_responses("oak", MockResponse("Paid", resume_event=(resume_event := threading.Event())))
    turn = workspace.ask("Hi", ["chat/oak"] * 16, settings=CAPPED, wait=False)
    wait_until(lambda: sum("monthly limit" in run.call.note for run in turn.runs) == 13)
    with Workspace(home) as other:
        other_turn = other.ask("Hi", "chat/oak", settings=CAPPED, wait=False)
        wait_until(lambda: other_turn.runs[0].call.note and len(provider.requests) == 3)
        resume_event.set()
        assert list_error_kinds(other_turn.wait()) + list_error_kinds(turn.wait()) == [None] * 17
    assert {request.body["max_tokens"] for request in provider.requests} == {1000}


def test_fallbacks_and_summaries_are_held_to_the_limit(workspace, provider, set_limits):
    notebook = workspace.ask("word " * 300, "oll/oak", full_at=200, summariser="chat/elm").notebook
    set_limits("notebook_usd = 0")
    assert list_error_kinds(workspace.ask("More", notebook=notebook)) == ["limit"]
    [reply] = workspace.ask("Hi", "chat/oak", fallbacks=["ant/oak", "oll/elm"]).replies
    assert (reply.model, {request.protocol for request in provider.requests}) == ("oll/elm", {"ollama"})


def test_a_call_without_usage_counts_at_an_estimate(workspace, provider, set_limits):
    set_limits("notebook_usd = 0.012")
    provider.set_responses("oak", MockResponse(["x" * 3700], usage=None))
    first = workspace.ask("Hi", "chat/oak", settings=CAPPED)
    assert first.replies[0].cost.usd is None
    assert list_error_kinds(workspace.ask("Again", notebook=first.notebook)) == ["limit"]


def test_last_months_spending_is_not_this_months(workspace, set_limits):
    notebook = create_long_notebook(workspace, 4, ["chat/oak"], created=get_month_start() - timedelta(seconds=1))
    committed = workspace._store.ledger.query_committed_spend(notebook, get_month_start())
    assert (committed.notebook_usd, committed.month_usd) == (Decimal("0.02"), 0)


def test_an_unpriced_model_needs_a_confirmation_under_a_limit(workspace, provider, set_limits):
    set_limits("monthly_usd = 5")
    [refused] = workspace.ask("Hi", "chat/unlisted").replies
    assert (refused.error.kind, provider.requests) == ("limit", [])
    assert list_error_kinds(workspace.retry(refused.id, allow_unpriced=True)) == [None]
    assert list_error_kinds(workspace.ask("More", notebook=refused.notebook)) == [None]
    assert list_error_kinds(workspace.ask("Another notebook", "chat/unlisted")) == ["limit"]


def test_a_rule_selects_each_turn_among_models_that_support_the_history(workspace):
    first = workspace.ask("Hi", ["chat/oak", "oll/elm"], rule="cheapest")
    assert [reply.model for reply in first.replies] == ["oll/elm"]
    Image.new("RGB", (4, 4)).save(png := io.BytesIO(), "PNG")
    [reply] = workspace.ask("This?", notebook=first.notebook, attach=[read_attachment("a.png", png.getvalue())]).replies
    assert (reply.model, reply.follows) == ("chat/oak", first.replies[0].id)
    assert "oll/elm (reads no images)" in reply.why


@pytest.mark.parametrize("by_retry", [False, True])
def test_a_confirmation_covers_an_unpriced_summariser(workspace, set_limits, by_retry):
    notebook = workspace.ask("word " * 300, "oll/oak", full_at=200, summariser="chat/unlisted").notebook
    set_limits("monthly_usd = 5")
    turn = workspace.ask("More", notebook=notebook, allow_unpriced=not by_retry)
    if by_retry:
        assert turn.replies[0].error.hint == "allow_unpriced"
        turn = workspace.retry(turn.replies[0].id, allow_unpriced=True)
    assert list_error_kinds(turn) == [None]


def test_a_rule_holds_a_long_history_to_the_limit_as_it_will_be_cut(workspace, set_limits):
    notebook = workspace.ask("word " * 20_000, "oll/oak").notebook
    set_limits("notebook_usd = 0.03")
    turn = workspace.ask(
        "So?", ["chat/oak", "chat/elm"], notebook=notebook, rule="cheapest", when_full="drop", full_at=500
    )
    assert list_error_kinds(turn) == [None]


def test_the_high_end_and_so_a_limit_count_writing_to_the_cache(workspace, home, set_limits):
    set_limits("notebook_usd = 0.013")
    config = home / "config.toml"
    config.write_text(config.read_text().replace("cache_write = 2.5", "cache_write = 2.5, cache_write_long = 4"))
    rates = {
        "ant/oak": {None: "2", "short": "2.5", "long": "4"},
        "goo/oak": {"long": "2"},
        "oai/gpt-6.2-sol": {None: "2.5", "off": "2", "long": "4"},
    }
    for model, by_cache in rates.items():
        for cache, rate in by_cache.items():
            [check] = workspace.check("x" * 3685, model, settings=CAPPED.copy_with(cache=cache))
            assert check.quote.high == (1250 * Decimal(rate) + 1000 * 10) / 10**6, (model, cache)
    assert list_error_kinds(workspace.ask("x" * 3685, "ant/oak", settings=CAPPED.copy_with(cache="long"))) == ["limit"]
    assert list_error_kinds(workspace.ask("x" * 3685, "ant/oak", settings=CAPPED.copy_with(cache="short"))) == [None]
