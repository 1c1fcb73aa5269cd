"""Charts of the ledger: spend over time, token buckets, latency, error rates and projected costs."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from branchbook.core.base_model import Json
from branchbook.core.formatting import format_count, format_duration, format_number, format_usd
from branchbook.core.queries import CostAggregate, CostBreakdown, ModelPerformance
from branchbook.core.statistics.estimates import format_percent
from branchbook.costs.formatting import TOKEN_LABELS
from branchbook.render.charts import theme as style

MAX_CHART_ROWS = 16
_ROW_HEIGHT, _NAME_LENGTH = 28, 26
# Each bucket's opacity and pattern, as in the cell charts.
_BUCKET_STYLES = ((0.4, ""), (0.16, ""), (0.16, "|"), (0.16, "/"), (1, ""))
_TIMINGS: dict[str, tuple[str, str, float, Callable[[float], str]]] = {
    "ttft_ms": ("First token", "seconds", 1000, format_duration),
    "total_ms": ("Whole call", "seconds", 1000, format_duration),
    "tokens_per_second": ("Speed", "tokens a second", 1, format_number),
}
_MAX_STACKED_MODELS = 8
_MIN_DAYS = 7
# For each period: the maximum date range in days, the function that gives its first day, and its date format.
_PERIODS: dict[str, tuple[float, Callable[[date], date], str]] = {
    "day": (93, lambda day: day, "%a %d %b %Y"),
    "week": (550, lambda day: day - timedelta(days=day.weekday()), "week of %d %b %Y"),
    "month": (float("inf"), lambda day: day.replace(day=1), "%B %Y"),
}


@dataclass(frozen=True)
class ProjectionRow:
    model: str
    low: float
    expected: float
    high: float
    is_estimate: bool
    label: str


def build_token_chart(by_model: Mapping[str, CostAggregate], colours: Mapping[str, str], *, dark: bool) -> Json:
    theme = style.get_theme(dark=dark)
    counts = {model: [getattr(aggregate, name) or 0 for name in TOKEN_LABELS] for model, aggregate in by_model.items()}
    models = sorted((model for model in counts if any(counts[model])), key=lambda model: -sum(counts[model]))
    visible, data = models[:MAX_CHART_ROWS], []
    for index, (name, (opacity, pattern)) in enumerate(zip(TOKEN_LABELS.values(), _BUCKET_STYLES, strict=True)):
        values = [counts[model][index] for model in visible]
        if not any(values):
            continue
        hover_texts = [
            f"{name}: {value:,} ({format_percent(value / sum(counts[model]))})"
            for model, value in zip(visible, values, strict=True)
        ]
        marker = style.build_bar_marker([colours.get(model, theme.muted) for model in visible], opacity, pattern)
        bar = {"type": "bar", "orientation": "h", "name": name}
        data.append(bar | _build_hover(visible, hover_texts) | {"x": values, "marker": marker, "showlegend": False})
        data.append(bar | {"x": [None], "y": [0], "marker": style.build_bar_marker([theme.muted], opacity, pattern)})
    figure = _build_figure(theme, "Tokens by bucket", "tokens", models, data, legend=True)
    figure["layout"]["xaxis"]["tickformat"] = "~s"
    return figure


def build_percentile_chart(
    stats: Sequence[ModelPerformance], timing: str, colours: Mapping[str, str], *, dark: bool
) -> Json:
    """A box from the 25th to the 75th percentile, with whiskers to the 5th and the 95th."""
    theme, (title, unit, scale, format_value) = style.get_theme(dark=dark), _TIMINGS[timing]
    percentiles_by_model = {item.model: item.timings[timing] for item in stats if timing in item.timings}
    data: list[Json] = []
    for index, (model, percentiles) in enumerate(list(percentiles_by_model.items())[:MAX_CHART_ROWS]):
        colour, (low, lower, middle, upper, high) = (
            colours.get(model, theme.muted),
            [value / scale for value in percentiles.values()],
        )
        hover_text = (
            f"median {format_value(percentiles[50])}<br>"
            f"9 in 10 from {format_value(percentiles[5])} to {format_value(percentiles[95])}"
        )
        data += [
            _build_line(index, low, high, colour, 1.5),
            _build_line(index, lower, upper, style.to_rgba(colour, 0.45), 12),
            _build_dot(middle, colour, "circle") | _build_hover([model], [hover_text]) | {"y": [index]},
        ]
    return _build_figure(theme, title, unit, list(percentiles_by_model), data)


def build_error_chart(stats: Sequence[ModelPerformance], colours: Mapping[str, str], *, dark: bool) -> Json:
    theme, visible = style.get_theme(dark=dark), stats[:MAX_CHART_ROWS]
    models = [item.model for item in visible]
    hover_texts = [
        f"{format_percent(item.error_rate, 1)}: {item.failed:,} of {item.failed + item.complete:,}" for item in visible
    ]
    bar = _build_hover(models, hover_texts) | {
        "type": "bar",
        "orientation": "h",
        "x": [item.error_rate for item in visible],
        "text": [style.escape_plotly_text(format_percent(item.error_rate, 1)) for item in visible],
        "textposition": "outside",
        "textfont": {"color": theme.muted, "size": 11},
        "cliponaxis": False,
        "marker": {"color": [colours.get(model, theme.muted) for model in models]},
    }
    figure = _build_figure(theme, "Error rate", "share of calls that failed", [item.model for item in stats], [bar])
    highest = max((item.error_rate for item in visible), default=0)
    figure["layout"]["xaxis"] |= {"tickformat": ".1~%", "range": [0, max(highest * 1.15, 0.01)]}
    return figure


def build_projection_chart(cost_ranges: Sequence[ProjectionRow], colours: Mapping[str, str], *, dark: bool) -> Json:
    theme, data = style.get_theme(dark=dark), []
    for index, cost_range in enumerate(cost_ranges[:MAX_CHART_ROWS]):
        colour = colours.get(cost_range.model, theme.muted)
        dot = _build_dot(cost_range.expected, colour, "circle-open" if cost_range.is_estimate else "circle")
        data.append(_build_line(index, cost_range.low, cost_range.high, style.to_rgba(colour, 0.35), 8))
        data.append(
            dot | _build_hover([cost_range.model], [style.escape_plotly_text(cost_range.label)]) | {"y": [index]}
        )
    for name, symbol in {"measured": "circle", "estimate": "circle-open"}.items():
        data.append(_build_dot(None, theme.muted, symbol) | {"name": name, "y": [0], "showlegend": True})
    models = [cost_range.model for cost_range in cost_ranges]
    figure = _build_figure(theme, "Cost a month, with its range", "US dollars", models, data, legend=True)
    highest = max((cost_range.high for cost_range in cost_ranges[:MAX_CHART_ROWS]), default=0) or 1
    figure["layout"]["xaxis"] |= {"tickformat": "$,~r", "range": [-highest * 0.015, highest * 1.03]}
    return figure


def build_empty_chart(theme: style.ChartTheme, title: str, message: str) -> Json:
    note = {"text": message, "showarrow": False, "xref": "paper", "yref": "paper", "x": 0.5, "y": 0.5}
    hidden = {"xaxis": {"visible": False}, "yaxis": {"visible": False}, "margin": {"l": 8, "r": 8, "t": 30, "b": 8}}
    return {"data": [], "layout": style.build_layout(theme, title, 110) | hidden | {"annotations": [note]}}


def _build_figure(
    theme: style.ChartTheme, title: str, unit: str, models: Sequence[str], data: list[Json], *, legend: bool = False
) -> Json:
    if not models:
        return build_empty_chart(theme, title, "Nothing was measured.")
    visible = models[:MAX_CHART_ROWS]
    if len(models) > MAX_CHART_ROWS:
        title += f" (the first {MAX_CHART_ROWS} of {len(models)} models)"
    top = 56 if legend else 32
    layout = style.build_layout(theme, title, top + 46 + _ROW_HEIGHT * len(visible)) | {
        "margin": {"l": 8, "r": 24, "t": top, "b": 46},
        "barmode": "stack",
        "bargap": 0.45,
        "showlegend": legend,
        "legend": {"orientation": "h", "traceorder": "normal", "x": 0, "y": 1, "yanchor": "bottom"}
        | {"itemclick": False, "itemdoubleclick": False},
        "xaxis": style.build_axis(theme, unit) | {"rangemode": "tozero", "nticks": 7},
        "yaxis": {
            "tickvals": list(range(len(visible))),
            "ticktext": list(map(style.escape_plotly_text, style.build_model_labels(visible, _NAME_LENGTH))),
            "tickfont": {"color": theme.text},
            "ticklabelstandoff": 8,
            "range": [len(visible) - 0.5, -0.5],
            **dict.fromkeys(("automargin", "fixedrange"), True),
            **dict.fromkeys(("showgrid", "zeroline"), False),
        },
    }
    return {"data": data, "layout": layout}


def _build_hover(models: Sequence[str], hover_texts: Sequence[str]) -> Json:
    names = (style.escape_plotly_text(style.truncate_middle(model, 60)) for model in models)
    texts = [f"{name}<br>{text}" for name, text in zip(names, hover_texts, strict=True)]
    return {"y": list(range(len(models))), "hoverinfo": "text", "hovertext": texts}


def _build_line(index: int, start: float, end: float, colour: str, width: float) -> Json:
    line = {"x": [start, end], "y": [index, index], "line": {"color": colour, "width": width}}
    return line | {"type": "scatter", "mode": "lines", "hoverinfo": "skip", "showlegend": False}


def _build_dot(value: float | None, colour: str, symbol: str) -> Json:
    marker = {"color": colour, "size": 9, "symbol": symbol, "line": {"color": colour, "width": 1.5}}
    return {"type": "scatter", "mode": "markers", "x": [value], "marker": marker, "showlegend": False}


def build_spend_chart(aggregates: CostBreakdown, colours: Mapping[str, str], *, dark: bool) -> Json:
    theme = style.get_theme(dark=dark)
    if not aggregates.daily:
        return build_empty_chart(theme, "Cost by day", "None of these calls has a known charge.")
    days = [date.fromisoformat(day) for day in aggregates.by["day"]]
    day_count = max((days[-1] - days[0]).days + 1, _MIN_DAYS)
    period, (_, get_period_start, date_format) = next(item for item in _PERIODS.items() if day_count <= item[1][0])
    starts = sorted({get_period_start(days[-1] - timedelta(days=days_ago)) for days_ago in range(day_count)})
    indexes = {start: index for index, start in enumerate(starts)}

    top_models = list(aggregates.daily)[:_MAX_STACKED_MODELS]
    labels = dict(zip(top_models, style.build_model_labels(top_models, 28), strict=True))
    stacks: dict[str | None, dict[date, float]] = {}
    for model, daily in aggregates.daily.items():
        stack = stacks.setdefault(model if model in labels else None, {})
        for day, usd in daily.items():
            stack[get_period_start(day)] = stack.get(get_period_start(day), 0) + usd
    data: list[Json] = []
    for stack_model, stack in stacks.items():
        name = style.escape_plotly_text(
            labels[stack_model] if stack_model else format_count(len(aggregates.daily) - len(top_models), "other model")
        )
        hover_texts = [
            f"{start:{date_format}}<br>{name}: {style.escape_plotly_text(format_usd(usd))}"
            for start, usd in stack.items()
        ]
        bars = {"type": "bar", "name": name, "x": [indexes[start] for start in stack], "y": list(stack.values())}
        colour = colours.get(stack_model or "", theme.muted)
        data.append(
            bars | {"marker": {"color": colour, "line": {"width": 0}}, "hoverinfo": "text", "hovertext": hover_texts}
        )

    unknown = Counter[date]()
    for day, aggregate in zip(days, aggregates.by["day"].values(), strict=True):
        unknown[get_period_start(day)] += aggregate.unknown
    if unpriced_counts := +unknown:
        data.append(
            {
                "type": "scatter",
                "mode": "markers",
                "name": "plus unpriced calls",
                "x": [indexes[start] for start in unpriced_counts],
                "y": [sum(stack.get(start, 0) for stack in stacks.values()) for start in unpriced_counts],
                "marker": {"symbol": "triangle-up-open", "size": 6, "color": theme.text},
                "cliponaxis": False,
                "hoverinfo": "text",
                "hovertext": [
                    f"{start:{date_format}}<br>{format_count(count, 'unpriced call')}"
                    for start, count in unpriced_counts.items()
                ],
            }
        )
    ticks = starts[:: -(-len(starts) // 8)]
    tick_format = "%b %Y" if period == "month" else "%d %b" if period == "day" else "%d %b %Y"
    layout = style.build_layout(theme, f"Cost by {period}", 290) | {
        "margin": {"l": 8, "r": 8, "t": 36, "b": 8},
        "barmode": "stack",
        "bargap": 0.25,
        "showlegend": True,
        "legend": {"orientation": "h", "traceorder": "normal", "x": 0, "y": -0.14, "yanchor": "top"},
        "xaxis": style.build_axis(theme, "")
        | {"tickvals": [indexes[tick] for tick in ticks], "ticktext": [f"{tick:{tick_format}}" for tick in ticks]}
        | {"range": [-0.6, len(starts) - 0.4], "showgrid": False, "zeroline": False, "automargin": True}
        | {"ticklabelstandoff": 8},
        "yaxis": style.build_axis(theme, "US dollars")
        | {"tickformat": "$,~r", "automargin": True, "rangemode": "tozero"},
    }
    return {"data": data, "layout": layout}
