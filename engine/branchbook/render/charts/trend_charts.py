"""The charts along a branch, with a line for each lane."""

from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from math import ceil

from branchbook.core.base_model import Json
from branchbook.core.formatting import format_compact_count, format_duration, format_number, format_total
from branchbook.core.statistics.estimates import format_percent
from branchbook.render.charts import theme as style
from branchbook.reviewing.lane_trends import LaneTrend, TrendPoint

# Returns a point's value and its label. None leaves a gap, since unknown is not zero.
type PointMetric = Callable[[TrendPoint], tuple[float | None, str]]

_HEIGHT = 250
_LEGEND_ROW_HEIGHT = 20
_MAX_MARKERS = 40


def build_trend_charts(
    lanes: Sequence[LaneTrend], colours: Mapping[str, str], windows: Mapping[str, int], *, dark: bool
) -> list[Json]:
    theme = style.get_theme(dark=dark)

    def get_context_point(point: TrendPoint) -> tuple[float | None, str]:
        tokens, window = point.reply.usage and point.reply.usage.input_tokens, windows.get(point.reply.model)
        window_text = (
            f", {format_percent(tokens / window, 1)} of {format_compact_count(window)}" if tokens and window else ""
        )
        return tokens or None, f"{format_number(tokens or None)} tokens{window_text}"

    cost = _build_figure(theme, "Cost so far", "US dollars", lanes, colours, _get_cost_point)
    # Only a log scale has room for both a short history and a window of a million.
    titles = (
        ("Context, under each window (dashed)", "input tokens, log scale") if windows else ("Context", "input tokens")
    )
    context_chart = _build_figure(theme, *titles, lanes, colours, get_context_point)
    if context_chart["data"] and windows:
        context_chart["data"] += [
            _build_window_line(lane, colours.get(lane.model, theme.muted), windows) for lane in lanes
        ]
        context_chart["layout"]["yaxis"] |= {"type": "log", "tickformat": "~s", "dtick": 1, "rangemode": "normal"}
    return [
        cost,
        context_chart,
        _build_figure(theme, "First token", "seconds", lanes, colours, lambda point: _get_seconds_point(point.ttft_ms)),
        _build_figure(
            theme, "Whole reply", "seconds", lanes, colours, lambda point: _get_seconds_point(point.total_ms)
        ),
    ]


def _get_cost_point(point: TrendPoint) -> tuple[float | None, str]:
    return point.cumulative_usd, format_total(point.cumulative_cost)


def _get_seconds_point(ms: float | None) -> tuple[float | None, str]:
    return None if ms is None else ms / 1000, format_duration(ms)


def _build_figure(
    theme: style.ChartTheme,
    title: str,
    unit: str,
    lanes: Sequence[LaneTrend],
    colours: Mapping[str, str],
    get_point: PointMetric,
) -> Json:
    names = style.build_model_labels([lane.model for lane in lanes], 24)
    symbols = cycle(("circle", "square", "diamond", "triangle-up"))
    data = []
    for lane, name, symbol in zip(lanes, names, symbols, strict=False):
        values, labels = zip(*map(get_point, lane.points), strict=True)
        if all(value is None for value in values):
            continue
        is_partial = get_point is _get_cost_point and lane.points[-1].cumulative_cost.unknown
        data.append(
            {
                "type": "scatter",
                # Hundreds of markers are slow to draw, but a point between two gaps has no line.
                "mode": "lines+markers" if len(values) <= _MAX_MARKERS or None in values else "lines",
                "name": style.escape_plotly_text(f"{name} (incomplete)" if is_partial else name),
                "x": [point.turn for point in lane.points],
                "y": list(values),
                "line": {"color": colours.get(lane.model, theme.muted), "width": 1.6},
                "marker": {"symbol": symbol, "size": 6 if len(values) <= _MAX_MARKERS else 2},
                "hoverinfo": "text",
                "hovertext": [
                    style.escape_plotly_text(style.truncate_middle(point.reply.model, 44))
                    + f"<br>prompt {point.turn}: {label}"
                    for point, label in zip(lane.points, labels, strict=True)
                ],
            }
        )
    last_turn = max((lane.points[-1].turn for lane in lanes), default=1)
    legend_height = _LEGEND_ROW_HEIGHT * ceil(len(lanes) / 2)
    visibility = {"visible": bool(data)}
    layout = style.build_layout(theme, title, _HEIGHT + legend_height) | {
        "margin": {"l": 8, "r": 12, "t": 34, "b": 56 + legend_height},
        "showlegend": True,
        "legend": {"orientation": "h", "x": 0, "xref": "container", "y": 0, "yref": "container", "yanchor": "bottom"},
        "xaxis": style.build_axis(theme, "prompt")
        | visibility
        | {"range": [0.5, last_turn + 0.5], "dtick": ceil(last_turn / 8), "showgrid": False},
        "yaxis": style.build_axis(theme, unit)
        | visibility
        | {"rangemode": "tozero", "automargin": True, "tickformat": ",~r"},
        "annotations": []
        if data
        else [{"text": "Not known for any lane", "showarrow": False, "xref": "paper", "yref": "paper"}],
    }
    return {"data": data, "layout": layout}


def _build_window_line(lane: LaneTrend, colour: str, windows: Mapping[str, int]) -> Json:
    steps = [(point.turn + edge, windows.get(point.reply.model)) for point in lane.points for edge in (-0.5, 0.5)]
    return {
        "type": "scatter",
        "mode": "lines",
        "x": [turn for turn, _ in steps],
        "y": [window for _, window in steps],
        "line": {"color": colour, "width": 1, "dash": "dash"},
        "showlegend": False,
        "hoverinfo": "skip",
    }
