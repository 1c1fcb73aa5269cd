import numpy as np
import pytest

from branchbook import InputError
from branchbook.core.call import Receipt
from branchbook.core.cost import Rates
from branchbook.core.ids import get_utc_now
from branchbook.core.messages import Text
from branchbook.core.usage import Usage
from branchbook.costs.projection_model import Volume, Workload
from branchbook.providers.catalog.pricing import compute_call_cost
from branchbook.store.cost_queries import UsageSample


def build_call(input_tokens, output_tokens, model="chat/oak", **usage_fields):
    return {"model": model, "usage": Usage(input_tokens=input_tokens, output_tokens=output_tokens, **usage_fields)}


def project_by_model(workspace, **options):
    return {projection.model: projection for projection in workspace.costs.get_report().project_costs(**options)}


@pytest.mark.parametrize(
    ("hit_rate", "usd"),
    [
        (None, 500 * 2 + 400 * 0.2 + 100 * 2.5 + 100 * 10),
        (0, 1000 * 2 + 100 * 10),
        (0.8, 800 * 0.2 + 200 * 2.5 + 100 * 10),
        (1, 1000 * 0.2 + 100 * 10),
    ],
)
def test_cache_reads_and_writes_have_their_own_rates(workspace, record_calls, hit_rate, usd):
    record_calls(build_call(1000, 100, cache_read_tokens=400, cache_write_tokens=100))
    [row] = workspace.costs.project(requests=10**6, cache_hit_rate=hit_rate).itertuples()
    assert (row.low_usd, row.monthly_usd, row.high_usd) == pytest.approx((usd / 2, usd, usd * 2))
    assert (row.estimate, row.note) == (False, "Rough: only 1 conversation to go on.")


def test_each_request_is_priced_in_its_own_tier(workspace, record_calls):
    model = workspace.connections.get_model("goo/gemini-3.1-pro-preview")
    calls = [build_call(input_tokens, 500, model.ref) for input_tokens in (1000, 200_000, 200_001, 300_000, 5)]
    costs = [compute_call_cost(model, call["usage"], Receipt(), get_utc_now()) for call in calls]
    assert costs[1].rates.input < costs[2].rates.input
    record_calls(*calls)
    assert project_by_model(workspace, requests=5)[model.ref].monthly_usd == pytest.approx(
        float(sum(cost.usd for cost in costs))
    )


def test_models_without_samples_use_other_models_token_counts(workspace, record_calls):
    record_calls(build_call(1000, 100), build_call(3000, 100), thread=True)
    record_calls(
        build_call(1000, 900, "chat/elm"),
        build_call(9, 9, "oll/ash"),
        build_call(9, 9, "chat/fir"),
        build_call(9, 9, "gone/fir"),
    )
    record_calls(build_call(10**6, 1) | {"purpose": "judge"}, build_call(10**6, 1) | {"status": "stopped"})
    before = workspace.costs.get_report().breakdown
    projections = project_by_model(workspace, conversations=1000, add="ant/yew")
    assert [projections[name].amount_text for name in ("chat/oak", "chat/elm", "oll/ash", "chat/fir", "gone/fir")] == [
        *("$10.00", "$11.00", "free", "unknown", "unknown")
    ]
    estimate = projections["ant/yew"]
    assert (estimate.estimate, estimate.basis, estimate.sampled_requests) == (True, "other models", 6)
    assert estimate.low_usd < estimate.monthly_usd / 2
    assert project_by_model(workspace, requests=1000)["chat/oak"].monthly_usd == pytest.approx(5)
    assert workspace.costs.get_report().breakdown == before


def test_imported_history_is_resent_on_every_turn(workspace, record_calls):
    answer = {"model": "chatgpt/gpt-4o", "imported": True, "parts": (Text(text="a" * 740),)}
    record_calls(answer, answer, answer, thread=True, prompt="q" * 370)
    [projection] = project_by_model(workspace, conversations=10**6, add="ant/oak", history=True).values()
    assert projection.monthly_usd == pytest.approx((100 + 400 + 700) * 2 + 600 * 10)
    assert (projection.estimate, projection.basis_text) == (True, "Estimate from 3 imported replies")


def test_requests_that_exceed_the_context_window_are_reported(workspace, record_calls):
    record_calls(build_call(150_000, 10), build_call(10, 10))
    assert "50% of the requests would not fit" in project_by_model(workspace, requests=1, add="ant/elm")["ant/elm"].note


@pytest.mark.parametrize(("sample_size", "unit"), [(8, "requests"), (40, "requests"), (40, "conversations")])
def test_the_interval_has_about_90_percent_coverage(sample_size, unit):
    rng, rates, covered_count = np.random.default_rng(sample_size), Rates(input=2, output=10), 0

    def generate_conversations(count):
        sizes, turns = rng.lognormal(6.5, 0.8, count), rng.integers(1, 7, count)
        return [
            UsageSample(str(number), int(size * (turn + 1)), int(size / 3))
            for number, size in enumerate(sizes)
            for turn in range(turns[number])
        ]

    for _ in range(300):
        month = generate_conversations(100)
        volume = Volume(len(month) if unit == "requests" else 100, unit, None)
        expected = Workload(generate_conversations(sample_size)).project_monthly_cost(lambda _: rates, volume)
        covered_count += (
            expected.low
            <= sum(projection.input * 2 + projection.output * 10 for projection in month) / 1e6
            <= expected.high
        )
    assert 0.8 <= covered_count / 300 <= 0.96


@pytest.mark.parametrize(
    "options",
    [{}, {"requests": 1, "conversations": 1}, {"requests": float("nan")}, {"requests": 1, "cache_hit_rate": 60}],
)
def test_an_invalid_volume_is_rejected(workspace, record_calls, options):
    record_calls(build_call(1, 1))
    with pytest.raises(InputError):
        workspace.costs.project(**options)
