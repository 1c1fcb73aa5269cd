"""The ledger's aggregates, compared with the same sums computed in Python from each stored reply."""

import json
from collections import Counter, defaultdict
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import pytest

from branchbook import InputError, Workspace
from branchbook.core.cost import Cost
from branchbook.core.failure import Failure
from branchbook.core.usage import Usage
from branchbook.costs.formatting import format_amount, format_cache_saving
from branchbook.render.charts import cost_charts
from branchbook.render.charts.cost_charts import build_spend_chart
from branchbook.store import row_mapping
from tests.support.factories.ledger import build_ledger
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import write_config

GROUP_KEYS = {
    "day": lambda reply: reply.created.astimezone().date().isoformat(),
    "model": lambda reply: reply.model,
    "connection": lambda reply: reply.model.partition("/")[0],
    "notebook": lambda reply: reply.notebook,
    "purpose": lambda reply: reply.purpose,
    "status": lambda reply: reply.status,
    "source": lambda reply: reply.cost.source,
}


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    home = tmp_path_factory.mktemp("ledger")
    (home / "config.toml").write_text("discover = false")
    build_ledger(home, 3000, end_time=datetime(2026, 12, 20, tzinfo=UTC))
    with Workspace(home) as workspace:
        with workspace._store._db.read() as db:
            rows = db.execute("SELECT text, reasoning, detail FROM calls").fetchall()
        yield workspace.costs, [row_mapping.parse_reply(*row) for row in rows]


def build_paid_call(usd, **fields):
    return {"cost": Cost(usd=Decimal(usd), source="reported"), **fields}


def assert_aggregate_matches(aggregate, replies):
    costs = [reply.cost.usd for reply in replies if reply.cost.usd is not None]
    assert (aggregate.calls, aggregate.cost_usd) == (len(replies), sum(costs) if costs else None)
    sources = Counter(reply.cost.source for reply in replies)
    for source in ("estimated", "unknown", "plan", "free", "unbilled"):
        assert getattr(aggregate, source) == sources[source]
    usages = [reply.usage for reply in replies if reply.usage]
    assert (aggregate.fresh_input_tokens or 0) == sum(usage.uncached_tokens for usage in usages)
    for name in ("cache_read_tokens", "cache_write_tokens", "reasoning_tokens", "answer_tokens"):
        assert (getattr(aggregate, name) or 0) == sum(getattr(usage, name) for usage in usages)
    saved = sum(
        (reply.usage.input_tokens * rates.input + reply.usage.output_tokens * rates.output) / 10**6 - reply.cost.usd
        for reply in replies
        if (rates := reply.cost.rates)
    )
    assert (aggregate.cache_saved_usd or 0) == pytest.approx(float(saved))


@pytest.mark.parametrize(
    ("filters", "predicate"),
    [
        ({}, lambda reply: True),
        ({"imported": True}, lambda reply: True),
        (
            {"since": "2026/3/8", "until": date(2026, 11, 1)},
            lambda r: "2026-03-08" <= GROUP_KEYS["day"](r) <= "2026-11-01",
        ),
        ({"models": "OAK", "purposes": "answer"}, lambda r: r.model.endswith("/oak") and r.purpose == "answer"),
        ({"connections": ["ant", "oll"], "statuses": "failed"}, lambda r: r.model[:3] in "ant oll" and r.error),
    ],
)
def test_totals_equal_independent_sums(ledger, set_time_zone, filters, predicate):
    set_time_zone("America/New_York")
    costs, replies = ledger
    report, imported = costs.get_report(**filters), filters.get("imported", False)
    matching = [reply for reply in replies if predicate(reply) and reply.imported == imported]
    assert matching
    assert_aggregate_matches(report.breakdown.total, matching)
    assert_aggregate_matches(report.breakdown.excluded, [r for r in replies if predicate(r) and r.imported != imported])
    assert_aggregate_matches(report.unfinished, [reply for reply in matching if reply.status != "complete"])
    for by, key in GROUP_KEYS.items():
        expected = defaultdict(list)
        for reply in matching:
            expected[key(reply)].append(reply)
        groups = report.list_groups(by)
        assert {group.key for group in groups} == expected.keys()
        for group in groups:
            assert_aggregate_matches(group.aggregate, expected[group.key])
    assert [group.key for group in report.list_groups("notebook", 2)] == [
        g.key for g in report.list_groups("notebook")[:2]
    ]
    traces = build_spend_chart(report.breakdown, {}, dark=False)["data"]
    bar_total = sum(sum(trace["y"]) for trace in traces if trace["type"] == "bar")
    assert bar_total == pytest.approx(float(report.breakdown.total.cost_usd))


def test_latency_and_errors_equal_numpys(ledger):
    costs, replies = ledger
    for row in costs.latency().itertuples():
        model_replies = [reply for reply in replies if reply.model == row.model and not reply.imported]
        ttfts = [reply.timing.ttft_ms for reply in model_replies if reply.status == "complete"]
        errors = Counter(reply.error.kind for reply in model_replies if reply.error)
        assert [row.ttft_ms_p50, row.ttft_ms_p95] == pytest.approx(np.percentile(ttfts, [50, 95]))
        assert (row.errors, row.error_rate) == (errors, errors.total() / (errors.total() + len(ttfts)))


def test_the_most_expensive_replies_include_their_prompts(ledger):
    costs, replies = ledger
    actual = costs.replies(limit=5)
    sorted_costs = sorted((float(reply.cost.usd or 0) for reply in replies if not reply.imported), reverse=True)
    assert list(actual.cost_usd) == sorted_costs[:5]
    assert actual.prompt.str.len().min() > 10


@pytest.mark.parametrize("filters", [{}, {"since": "2026-12-19"}, {"since": "2030-01-01"}, {"models": "oll/ash"}])
def test_plotly_accepts_every_figure(ledger, filters):
    report = ledger[0].get_report(**filters)
    for figure in (
        build_spend_chart(report.breakdown, {}, dark=True),
        cost_charts.build_token_chart(report.breakdown.by["model"], {}, dark=True),
        cost_charts.build_percentile_chart(report.performance, "ttft_ms", {}, dark=True),
        cost_charts.build_error_chart(report.performance, {}, dark=True),
    ):
        assert go.Figure(figure).layout.title.text
        assert "NaN" not in json.dumps(figure)


@pytest.mark.parametrize("name", ["Europe/London", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"])
def test_days_are_local_across_dst_transitions(workspace, record_calls, set_time_zone, name):
    set_time_zone(name)
    changes = [datetime(2026, *day, tzinfo=UTC) for day in ((3, 28), (4, 4), (9, 5), (10, 3), (10, 24))]
    timestamps = [start + timedelta(minutes=29 * step) for start in changes for step in range(110)]
    record_calls(*(build_paid_call(1, created=timestamp) for timestamp in timestamps))
    actual = {group.key: group.aggregate.calls for group in workspace.costs.get_report().list_groups("day")}
    assert actual == Counter(str(timestamp.astimezone(ZoneInfo(name)).date()) for timestamp in timestamps)


def test_unknown_plan_and_free_are_never_formatted_as_zero(workspace, record_calls):
    costs = {"a/x": Cost(), "b/x": Cost(usd=0, source="plan"), "c/x": Cost(usd=0, source="free")}
    record_calls(*({"model": model, "cost": cost} for model, cost in costs.items()), build_paid_call("0.5"))
    report = workspace.costs.get_report()
    assert {group.key: format_amount(group.aggregate) for group in report.list_groups("model")} == {
        "chat/oak": "$0.500",
        "a/x": "unknown",
        "b/x": "in plan",
        "c/x": "free",
    }
    assert format_amount(report.breakdown.total) == "≥ $0.500"
    unknown = workspace.costs.spend(models="a/x").iloc[0]
    assert (unknown.cost_usd, unknown.answer_tokens, unknown.unknown) == (pd.NA, pd.NA, 1)


def test_the_month_counts_erased_notebooks_but_not_imports(workspace, record_calls, home, provider):
    write_config(home, provider, top="[limits]\nmonthly_usd = 50")
    workspace._store.erase_notebook(erased := record_calls(build_paid_call(2), {}).notebook.id)
    record_calls(build_paid_call(7, imported=True), build_paid_call(11, created=datetime.now(UTC) - timedelta(days=32)))
    assert str(workspace.costs.get_monthly_spend()) == "at least $2.00 of the $50.00 limit (1 call unpriced)"
    [group] = workspace.costs.get_report(notebooks=erased).list_groups("notebook")
    assert (group.label, group.aggregate.cost_usd) == ("(erased notebook)", 2)


def test_cache_savings_are_net_of_writes(workspace, provider):
    provider.set_responses(
        "oak", MockResponse("A", usage=Usage(input_tokens=10_100, cache_write_tokens=10_000, output_tokens=5))
    )
    provider.set_responses(
        "elm", MockResponse("B", usage=Usage(input_tokens=10_100, cache_read_tokens=10_000, output_tokens=5))
    )
    workspace.ask("Hi", ["ant/oak", "ant/elm"])
    saved = {
        group.key: format_cache_saving(group.aggregate) for group in workspace.costs.get_report().list_groups("model")
    }
    assert saved == {"ant/oak": "−$0.0050", "ant/elm": "$0.018"}


def test_stops_and_limits_are_not_errors(workspace, record_calls):
    failures = ({"status": "failed", "error": Failure(kind=kind, message="")} for kind in ("limit", "timeout"))
    record_calls({}, {"status": "stopped"}, *failures)
    assert list(workspace.costs.latency().error_rate) == [0.5]


def test_an_empty_ledger_gives_empty_frames(workspace):
    frames = (
        workspace.costs.spend("day"),
        workspace.costs.spend("notebook"),
        workspace.costs.latency(),
        workspace.costs.replies(),
    )
    assert all(frame.empty and len(frame.columns) > 5 for frame in frames)


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"since": "03/04/2026"}, "year first"),
        ({"since": "3/4/26"}, "in full"),
        ({"since": "2026-05-02", "until": "2026-05-01"}, "Swap"),
        ({"models": "ant/oka"}, "Try ant/oak"),
        ({"notebooks": "nope"}, "no notebook"),
        ({"model": "ant/oak"}, "no filter"),
    ],
)
def test_an_invalid_filter_is_rejected_and_not_reported_as_zero(ledger, filters, message):
    with pytest.raises(InputError, match=message):
        ledger[0].get_report(**filters)


def test_a_report_is_reused_only_until_any_process_writes(workspace, home, record_calls):
    record_calls({})
    first = workspace.costs.get_report()
    assert (first.breakdown.total.calls, workspace.costs.get_report()) == (1, first)
    assert workspace.costs.get_report(imported=True).breakdown.total.calls == 0
    assert workspace.costs.get_report().breakdown.total.calls == 1
    record_calls({})
    assert workspace.costs.get_report().breakdown.total.calls == 2
    with Workspace(home) as other:
        other.ask("Hi", "chat/oak")
    assert workspace.costs.get_report().breakdown.total.calls == 3
