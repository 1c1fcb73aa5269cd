import json

import pytest

from branchbook import InputError, Reply
from branchbook.render.charts.pareto_chart import build_pareto_chart
from tests.support.factories.reviews import build_outcome, create_prompt_set

BIG, MID, SMALL = "ant/oak", "chat/elm", "chat/yew"


def create_three_model_notebook(workspace, count=40, **overrides):
    """The three models are correct on 100%, 90% and 50% of the prompts."""
    defaults = {
        BIG: lambda index: build_outcome("42", 0.02, 4000),
        MID: lambda index: build_outcome("42" if index % 10 else "7", 0.004, 9000),
        SMALL: lambda index: build_outcome("42" if index % 2 else "7", 0.001, 500),
    }
    factories = defaults | {
        {"big": BIG, "mid": MID, "small": SMALL}[name]: factory for name, factory in overrides.items()
    }
    return create_prompt_set(
        workspace,
        [{model: factory(index) for model, factory in factories.items()} for index in range(count)],
        expected="42",
    )


def get_metrics(decision):
    return {option.contender.name: option.metrics for option in decision.options}


def test_the_cheapest_model_that_meets_both_thresholds_is_recommended(workspace):
    scope = create_three_model_notebook(workspace)
    decision = workspace.deciding.decide(scope, min_quality=0.7)
    assert (decision.choice.contender.name, decision.is_sure, decision.shared_prompt_count) == (MID, True, 40)
    assert [
        (metrics.quality.value, metrics.usd.value, metrics.median_ms) for metrics in get_metrics(decision).values()
    ] == [pytest.approx(expected) for expected in [(0.5, 0.001, 500), (0.9, 0.004, 9000), (1, 0.02, 4000)]]
    assert workspace.deciding.decide(scope, min_quality=0.7, max_seconds=5).choice.contender.name == BIG
    assert workspace.deciding.decide(scope, min_quality=0.7, max_seconds=1).line.startswith("No model has")
    marginal = workspace.deciding.decide(scope, min_quality=0.9)
    assert marginal.choice.contender.name == MID
    assert marginal.certainty.startswith("Not sure yet") and 0.3 < marginal.choice.metrics.chosen_share < 0.7


def test_a_few_perfect_answers_are_not_certain(workspace):
    decision = workspace.deciding.decide(create_three_model_notebook(workspace, 3), models=["oak"])
    assert decision.choice.metrics.chosen_share < 0.85
    assert decision.certainty.startswith("Too few prompts")


def test_one_unknown_cost_is_never_zero_or_cheapest(workspace):
    decision = workspace.deciding.decide(
        create_three_model_notebook(workspace, mid=lambda index: build_outcome("42", 0.0001 if index else None))
    )
    assert decision.choice.contender.name == BIG
    assert (get_metrics(decision)[MID].usd, get_metrics(decision)[MID].efficient) == (None, False)
    assert "with a known cost" in decision.line and "cost is unknown" in decision.caveats[0]


def test_failures_count_against_a_model_but_limits_do_not(workspace):
    def build_flaky_factory(kind):
        return lambda index: build_outcome("42", 0.001, 500) if index % 2 else build_outcome("", 0.001, 5, error=kind)

    decision = workspace.deciding.decide(create_three_model_notebook(workspace, small=build_flaky_factory("timeout")))
    small = get_metrics(decision)[SMALL]
    assert (decision.shared_prompt_count, decision.choice.contender.name) == (20, MID)
    assert (small.quality.value, small.usd.value, small.median_ms) == pytest.approx((0.5, 0.002, 500))
    assert "failed on 20 of 40" in decision.caveats[0]
    assert (
        workspace.deciding.decide(
            create_three_model_notebook(workspace, small=build_flaky_factory("limit"))
        ).choice.contender.name
        == SMALL
    )


def test_a_model_that_always_fails_does_not_block_the_decision(workspace):
    decision = workspace.deciding.decide(
        create_three_model_notebook(workspace, small=lambda index: build_outcome("", error="refused"))
    )
    assert (decision.choice.contender.name, decision.shared_prompt_count) == (MID, 40)
    assert decision.caveats == [f"Not compared: {SMALL}."]


def test_cost_and_latency_include_tool_steps(workspace):
    scope = create_three_model_notebook(workspace, 1)
    step = next(reply for reply in workspace.notebooks.get(scope.notebook).replies.values() if reply.model == SMALL)
    last = Reply(
        **step.model_dump(include={"notebook", "cell", "lane", "model"}),
        follows=step.id,
        **build_outcome("42", 0.03, 700),
    )
    workspace._store.add_replies(scope.notebook, [last])
    small = get_metrics(workspace.deciding.decide(scope))[SMALL]
    assert (small.quality.value, small.usd.value, small.median_ms, small.efficient) == (
        1,
        pytest.approx(0.031),
        1200,
        False,
    )


def test_only_shared_prompts_count(workspace):
    shared_row, other_row = (
        {BIG: build_outcome(usd=0.02), SMALL: build_outcome(usd=0.01)},
        {SMALL: build_outcome(usd=0), MID: build_outcome()},
    )
    scope = create_prompt_set(
        workspace,
        [shared_row] * 6 + [other_row] * 3,
        best=lambda index: [] if index == 0 else [BIG] if index < 5 else [SMALL],
    )
    decision = workspace.deciding.decide(scope)
    assert (decision.source, decision.shared_prompt_count, decision.caveats) == ("people", 6, [f"Not compared: {MID}."])
    assert {name: metrics.quality.value for name, metrics in get_metrics(decision).items()} == {
        SMALL: 1 / 6,
        BIG: 4 / 6,
    }
    assert get_metrics(decision)[SMALL].usd.value == pytest.approx(0.01)
    assert "no scored prompt in common" in workspace.deciding.decide(scope, models=[BIG, MID]).line
    with pytest.raises(InputError, match="latency"):
        workspace.deciding.decide(scope, max_seconds=1e308)
    for invalid_options in (
        {"models": ["chat"]},
        {"min_quality": 80},
        {"max_seconds": float("nan")},
        {"source": "judge"},
    ):
        with pytest.raises(InputError):
            workspace.deciding.decide(scope, **invalid_options)


@pytest.mark.parametrize("prices", [[0, 0.0001, 3], [0, 0, 0], [0.002, 0.003, None], [None] * 3, [1e-7, 1e-7, 1e-7]])
def test_every_known_price_is_within_the_charts_axis(workspace, prices):
    row = {f"chat/<b>{index}": build_outcome("42", usd) for index, usd in enumerate(prices)}
    options = {
        option.contender: option.metrics
        for option in workspace.deciding.decide(create_prompt_set(workspace, [row], expected="42")).options
    }
    figure = build_pareto_chart(options, None, 0.8, "Quality", {}, dark=False)
    x_positions = [trace["x"][0] for trace in figure["data"][1:]]
    assert len(x_positions) == sum(price is not None for price in prices)
    assert all(0 <= x <= 1 for x in x_positions + figure["layout"]["xaxis"]["tickvals"])
    assert "chat/<b>" not in json.dumps(figure, allow_nan=False)
