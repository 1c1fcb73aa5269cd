"""The charts of an experiment: the distribution of each measure, and a replay's cumulative cost."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate, takewhile

from branchbook.core.base_model import Json
from branchbook.core.cost import CostTotal
from branchbook.core.formatting import format_usd
from branchbook.experiments.formatting import MEASURE_NAMES, format_measure
from branchbook.experiments.results import MEASURES, AnswerSet, ExperimentResults, SummaryStatistics
from branchbook.render.charts import theme as style

_UNITS = {"tokens_per_second": "tokens a second", "cost_usd": "US dollars a call"}
_ROW_HEIGHT = 46
_MARGIN = {"l": 12, "r": 16, "t": 32, "b": 44}
# Larger samples are subsampled evenly from the sorted values, keeping the minimum and the maximum.
_MAX_DOTS = 200


def select_chart_measures(results: ExperimentResults) -> list[str]:
    """Omit measures that are all zero, and the first answer token's latency where it equals the first token's."""
    values = {name: [value for lane in results.lanes for value in lane.answers.list_values(name)] for name in MEASURES}
    if values["first_answer_ms"] == values["ttft_ms"]:
        del values["first_answer_ms"]
    return [name for name, measure_values in values.items() if any(measure_values)]


def build_distribution_chart(
    results: ExperimentResults, measure: str, colours: Mapping[str, str], *, dark: bool
) -> Json:
    """A row for each lane, with a dot for each answer and a bar at the median."""
    theme, scale = style.get_theme(dark=dark), 1000 if measure.endswith("_ms") else 1
    labels = style.build_model_labels([lane.lane.model for lane in results.lanes], 24)
    data: list[Json] = []
    annotations: list[Json] = []
    max_value = 0.0
    for row, (lane, label) in enumerate(zip(results.lanes, labels, strict=True)):
        values = sorted(value for value in lane.answers.list_values(measure) if value is not None)
        spread, colour = SummaryStatistics.from_values(values), colours.get(lane.lane.model, theme.muted)
        summary = f"median {format_measure(measure, spread.median)}" if values else "unknown"
        summary += "" if spread.p95 is None else f" · p95 {format_measure(measure, spread.p95)}"
        label_position = {"xref": "paper", "y": row - 0.42, "showarrow": False, "borderpad": 0}
        name = f'<span style="color:{colour}">●</span> {style.escape_plotly_text(label)}'
        annotations += [
            label_position | {"x": 0, "text": name, "font": {"color": theme.text}},
            label_position | {"x": 1, "text": summary},
        ]
        if spread.median is not None:
            dots = [*values[: -1 : 1 + len(values) // _MAX_DOTS], values[-1]]
            median = {"symbol": "line-ns", "size": 12, "line": {"color": theme.text, "width": 2}}
            for plotted_values, marker in (
                (dots, {"color": style.to_rgba(colour, 0.6), "size": 8}),
                ([spread.median], median),
            ):
                points = {
                    "x": [value / scale for value in plotted_values],
                    "y": [row] * len(plotted_values),
                    "marker": marker,
                }
                hover = {"hoverinfo": "text", "hovertext": [format_measure(measure, value) for value in plotted_values]}
                data.append({"type": "scatter", "mode": "markers", "cliponaxis": False, **points, **hover})
            max_value = max(max_value, values[-1] / scale)
    height = _MARGIN["t"] + _MARGIN["b"] + _ROW_HEIGHT * len(labels)
    axis_options = {
        "range": [0, max_value * 1.04 or 1],
        "visible": max_value > 0,
        "tickformat": ",~r",
        "showgrid": False,
    }
    axis_options |= {
        "showline": True,
        "linecolor": theme.grid,
        "zeroline": False,
        "ticks": "outside",
        "tickcolor": theme.grid,
    }
    layout = style.build_layout(theme, MEASURE_NAMES[measure].capitalize(), height) | {
        "margin": dict(_MARGIN),
        "showlegend": False,
        "xaxis": style.build_axis(theme, _UNITS.get(measure, "seconds from sending")) | axis_options,
        "yaxis": {"range": [len(labels) - 0.65, -0.65], "visible": False, "fixedrange": True},
        "annotations": annotations,
    }
    return {"data": data, "layout": layout}


def build_cumulative_cost_chart(results: ExperimentResults, colours: Mapping[str, str], *, dark: bool) -> Json:
    """A line for the original and for each lane. It ends at the first turn whose cost is unknown."""
    theme, cells = style.get_theme(dark=dark), results.experiment.cells
    labels = style.build_model_labels([lane.lane.model for lane in results.lanes], 28)
    threads = [("Original", results.original, theme.muted, "dot")]
    threads += [
        (label, lane.answers, colours.get(lane.lane.model, theme.muted), "solid")
        for label, lane in zip(labels, results.lanes, strict=True)
    ]
    data = []
    for label, answers, colour, dash in threads:
        cumulative_costs = _compute_cumulative_cost(answers, cells)
        name = style.escape_plotly_text(label) + ("" if cumulative_costs else " (unknown)")
        hover = [
            f"{name}<br>{style.escape_plotly_text(format_usd(usd))} by turn {turn}"
            for turn, usd in enumerate(cumulative_costs, 1)
        ]
        line: Json = {
            "x": list(range(1, len(cumulative_costs) + 1)) or [None],
            "y": cumulative_costs or [None],
            "line": {"color": colour, "dash": dash},
        }
        mode = "lines+markers" if len(cumulative_costs) <= 40 else "lines"
        data.append({"type": "scatter", "mode": mode, "name": name, "hoverinfo": "text", "hovertext": hover, **line})
    turns = {"range": [0.7, len(cells) + 0.3], "dtick": 1 + len(cells) // 12, "tick0": 1, "showgrid": False}
    layout = style.build_layout(theme, "Cost of the conversation so far", 320) | {
        "margin": {"l": 64, "r": 16, "t": 36, "b": 44},
        "showlegend": True,
        "xaxis": style.build_axis(theme, "turn") | turns,
        "yaxis": style.build_axis(theme, "US dollars")
        | {"rangemode": "nonnegative", "autorangeoptions": {"include": 0}, "tickformat": ",~r"},
    }
    return {"data": data, "layout": layout}


def _compute_cumulative_cost(answers: AnswerSet, cells: Sequence[str]) -> list[float]:
    costs = defaultdict(list)
    for call in answers.calls:
        costs[call.cell].append(call.cost)
    # A turn that has no answer costs an unknown amount, not nothing.
    known_totals = takewhile(
        lambda total: total.calls and not total.unknown, (CostTotal.from_costs(costs[cell]) for cell in cells)
    )
    return list(accumulate(float(total.usd) for total in known_totals))
