import json
from decimal import Decimal

import plotly.graph_objects as go
import pytest

from branchbook.core.call import Timing
from branchbook.core.cost import Cost
from branchbook.core.messages import Reasoning
from branchbook.core.reply import Reply
from branchbook.core.usage import Usage
from branchbook.render.charts.cell_charts import build_cell_charts
from branchbook.render.charts.theme import build_model_labels

UNMEASURED_REPLY = Reply(notebook="n", cell="c", lane="l", model="work/a", status="complete")
MEASURED_REPLY = UNMEASURED_REPLY.copy_with(
    timing=Timing(ttft_ms=500, first_answer_ms=2000, last_token_ms=2900, total_ms=3000),
    usage=Usage(
        input_tokens=1000,
        cache_read_tokens=600,
        cache_write_tokens=100,
        output_tokens=90,
        reasoning_tokens=50,
    ),
    cost=Cost(usd=Decimal("0.013"), source="computed"),
)


def build_charts(*replies, dark=False):
    return build_cell_charts(replies, {"work/a": "#ff0000", "work/b": "#0000ff"}, dark=dark)


def get_trace_values(figure):
    return {trace["name"]: trace["x"] for trace in figure["data"] if trace["x"] != [None]}


def get_annotation_text(figure):
    return " ".join(note["text"] for note in figure["layout"]["annotations"])


def test_segments_sum_to_the_totals():
    latency, tokens, cost = map(get_trace_values, build_charts(MEASURED_REPLY))
    assert latency == {"wait": [0.5], "reasoning": [1.5], "writing": [1.0]}
    assert tokens == {
        "fresh input": [300],
        "cache read": [600],
        "cache write": [100],
        "reasoning": [50],
        "answer": [40],
    }
    assert cost == {"cost": [0.013]}


@pytest.mark.parametrize(
    "replies", [[MEASURED_REPLY], [UNMEASURED_REPLY], [MEASURED_REPLY, UNMEASURED_REPLY.copy_with(status="failed")] * 8]
)
@pytest.mark.parametrize("dark", [False, True])
def test_plotly_accepts_the_figures(replies, dark):
    for figure in build_charts(*replies, dark=dark):
        assert go.Figure(json.loads(json.dumps(figure, allow_nan=False))).layout.height > 100


def test_unknown_is_labelled_and_not_drawn():
    for figure in build_charts(UNMEASURED_REPLY):
        assert get_trace_values(figure) == {}
        assert "unknown" in get_annotation_text(figure)
    assert "7 in · unknown out" in get_annotation_text(
        build_charts(UNMEASURED_REPLY.copy_with(usage=Usage(input_tokens=7)))[1]
    )


@pytest.mark.parametrize(
    ("usd", "source", "label"),
    [
        (0, "free", "free"),
        (0, "plan", "in plan"),
        (None, "unbilled", "not billed"),
        (2, "estimated", "≈$2.00"),
    ],
)
def test_cost_labels_name_the_source(usd, source, label):
    cost = build_charts(UNMEASURED_REPLY.copy_with(cost=Cost(usd=usd, source=source)))[2]
    assert label in get_annotation_text(cost)
    assert get_trace_values(cost) == ({"estimated": [2]} if usd else {})


@pytest.mark.parametrize("status", ["failed", "stopped"])
def test_unfinished_replies_are_labelled(status):
    for reply in (MEASURED_REPLY, UNMEASURED_REPLY):
        assert all(status in get_annotation_text(figure) for figure in build_charts(reply.copy_with(status=status)))


def test_a_reply_stopped_while_reasoning_wrote_nothing():
    reply = UNMEASURED_REPLY.copy_with(parts=(Reasoning(text="Hm"),), timing=Timing(ttft_ms=1000, total_ms=3000))
    assert get_trace_values(build_charts(reply)[0]) == {"wait": [1], "reasoning": [2]}


def test_a_model_keeps_its_colour_and_each_reply_its_row():
    trace = build_charts(MEASURED_REPLY, MEASURED_REPLY.copy_with(model="work/b"), MEASURED_REPLY)[2]["data"][0]
    assert trace["y"] == [0, 1, 2]
    assert trace["marker"]["line"]["color"] == ["#ff0000", "#0000ff", "#ff0000"]


def test_markup_in_a_name_stays_text():
    sent = json.dumps(build_charts(MEASURED_REPLY.copy_with(model="w/<a>%{x}")))
    assert "<a>" not in sent
    assert "&lt;a&gt;&#37;{x}" in sent


def test_labels_are_short_and_distinct():
    models = ["x/a", "x/a", "x/b", "y/b", "x/" + "long" * 50 + "-7b"]
    assert build_model_labels(models, 11) == ["a (1)", "a (2)", "x/b", "y/b", "longl…ng-7b"]
