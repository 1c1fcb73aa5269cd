"""Quality against cost, with latency and the efficient frontier."""

from collections.abc import Mapping
from math import floor, log10, sqrt

from branchbook.core.base_model import Json
from branchbook.core.feedback import Contender
from branchbook.core.formatting import format_duration, format_usd
from branchbook.core.statistics.estimates import IntervalEstimate
from branchbook.render.charts.theme import (
    ChartTheme,
    build_axis,
    build_layout,
    build_model_labels,
    escape_plotly_text,
    get_theme,
    to_rgba,
    truncate_middle,
)
from branchbook.reviewing.statistics.pareto import CandidateMetrics

_HEIGHT = 430
_GREY = "#8a90a0"
# The axis is logarithmic if the highest price is at least this multiple of the lowest.
_LOG_SCALE_RATIO = 8
# Labels closer than this, as shares of the plot's width and height, would overlap.
_MIN_LABEL_DISTANCE = (0.2, 0.045)


def build_pareto_chart(
    options: Mapping[Contender, CandidateMetrics],
    choice: Contender | None,
    min_quality: float,
    quality_label: str,
    colours: Mapping[str, str],
    *,
    dark: bool,
) -> Json:
    """Plot quality against cost for `options`, highlighting `choice`. Contenders with an unknown cost are omitted."""
    theme = get_theme(dark=dark)
    priced = {contender: (metrics, metrics.usd) for contender, metrics in options.items() if metrics.usd}
    scale = _PriceScale([usd.value for _, usd in priced.values()])
    models = list(dict.fromkeys(contender.model for contender in priced))
    names = dict(zip(models, build_model_labels(models, 26), strict=True))
    max_median_ms = max((metrics.median_ms or 0 for metrics, _ in priced.values()), default=0) or 1
    frontier = sorted(
        (scale.to_position(usd.value), metrics.quality.value) for metrics, usd in priced.values() if metrics.efficient
    )
    traces, labels, label_positions = [_build_frontier(theme, frontier)], [], list[tuple[float, float]]()
    for contender, (metrics, usd) in sorted(priced.items(), key=lambda item: -item[1][0].quality.value):
        x, size = scale.to_position(usd.value), 9 + 15 * sqrt((metrics.median_ms or 0) / max_median_ms)
        traces.append(_build_point(theme, contender, metrics, usd, x, size, colours.get(contender.model, _GREY)))
        name = names[contender.model]
        if contender.settings:
            name += f" ({truncate_middle(contender.settings, 24)})"
        name = f"<b>{escape_plotly_text(name)}</b>" if contender == choice else escape_plotly_text(name)
        y = metrics.quality.value
        while any(
            abs(x - other_x) < _MIN_LABEL_DISTANCE[0] and abs(y - other_y) < _MIN_LABEL_DISTANCE[1]
            for other_x, other_y in label_positions
        ):
            y -= _MIN_LABEL_DISTANCE[1] / 2
        label_positions.append((x, y))
        labels.append(
            _build_label(theme, f"{name} · {format_duration(metrics.median_ms)}", x, metrics.quality.value, y, size)
        )
    threshold_label = {
        "xref": "paper",
        "x": 1,
        "y": min_quality,
        "xanchor": "right",
        "yanchor": "bottom",
        "showarrow": False,
    }
    empty = {"xref": "paper", "yref": "paper", "x": 0.5, "y": 0.6, "showarrow": False, "text": "No cost is known"}
    dashes = {"color": theme.muted, "width": 1, "dash": "dash"}
    ticks, unit = scale.get_ticks(), "USD, logarithmic" if scale.is_log else "USD"
    return {
        "data": traces,
        "layout": build_layout(theme, "Quality against cost", _HEIGHT)
        | {
            "margin": {"l": 60, "r": 16, "t": 36, "b": 46},
            "legend": {"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yanchor": "bottom", "itemclick": False},
            "showlegend": True,
            "xaxis": build_axis(theme, f"Cost of a reply in {unit}. Larger dots are slower")
            | {"range": [-0.06, 1.06], "zeroline": False, "tickvals": list(map(scale.to_position, ticks))}
            | {"ticktext": [escape_plotly_text(format_usd(usd)) for usd in ticks]},
            "yaxis": build_axis(theme, escape_plotly_text(quality_label))
            | {"range": [-0.06, 1.08], "tickformat": ".0%", "dtick": 0.25},
            "shapes": [
                {
                    "type": "line",
                    "xref": "paper",
                    "x0": 0,
                    "x1": 1,
                    "y0": min_quality,
                    "y1": min_quality,
                    "line": dashes,
                }
            ],
            "annotations": [*labels, threshold_label | {"text": "Quality bar"}] if priced else [empty],
        },
    }


class _PriceScale:
    """Maps prices to positions from 0 to 1. Plotly's logarithmic axis cannot show a price of zero."""

    def __init__(self, prices: list[float]) -> None:
        paid = [price for price in prices if price] or [0.01]
        self._min_price, self._max_price, self._has_free = min(paid) / 1.5, max(paid) * 1.2, 0 in prices
        self.is_log = max(paid) >= _LOG_SCALE_RATIO * min(paid)

    def to_position(self, usd: float) -> float:
        if not (usd and self.is_log):
            return usd / self._max_price
        start = 0.12 if self._has_free else 0
        return start + (1 - start) * log10(usd / self._min_price) / log10(self._max_price / self._min_price)

    def get_ticks(self) -> list[float]:
        top = floor(log10(self._max_price))
        powers = range(floor(log10(self._min_price)) if self.is_log else top - 1, top + 1)
        round_prices = [float(f"{digit}e{power}") for power in powers for digit in (1, 2, 5)]
        if not self.is_log:
            step = next(price for price in round_prices if self._max_price / price <= 6)
            return [round(step * count, 15) for count in range(int(self._max_price / step) + 1)]
        spaced = round_prices[::3] if len(powers) > 4 else round_prices
        visible_ticks = [price for price in spaced if self._min_price <= price <= self._max_price]
        return [0.0, *visible_ticks] if self._has_free else visible_ticks


def _build_frontier(theme: ChartTheme, points: list[tuple[float, float]]) -> Json:
    """A step line, since no model exists between two points."""
    points = [*points, (1.06, points[-1][1])] if points else []
    return {
        "type": "scatter",
        "mode": "lines",
        "name": "Efficient frontier",
        "x": [x for x, _ in points],
        "y": [y for _, y in points],
        "line": {"color": to_rgba(theme.muted, 0.45), "width": 2, "shape": "hv"},
        "hoverinfo": "skip",
    }


def _build_point(
    theme: ChartTheme,
    contender: Contender,
    metrics: CandidateMetrics,
    usd: IntervalEstimate,
    x: float,
    size: float,
    colour: str,
) -> Json:
    quality = metrics.quality
    hover_lines = [
        f"<b>{escape_plotly_text(truncate_middle(contender.name, 90))}</b>",
        escape_plotly_text(f"Quality {quality.as_percent}"),
        escape_plotly_text(f"{format_usd(usd.value)} a reply ({format_usd(usd.low)} to {format_usd(usd.high)})"),
        f"Median {format_duration(metrics.median_ms)}, p95 {format_duration(metrics.p95_ms)}",
    ]
    whiskers = {"array": [quality.high - quality.value], "arrayminus": [quality.value - quality.low]}
    return {
        "type": "scatter",
        "mode": "markers",
        "showlegend": False,
        "x": [x],
        "y": [quality.value],
        "error_y": whiskers | {"color": to_rgba(colour, 0.6), "thickness": 1.5, "width": 3},
        "marker": {
            "size": size,
            "color": colour if metrics.meets else theme.background,
            "opacity": 1,
            "line": {"color": colour, "width": 2},
        },
        "hovertemplate": "<br>".join(hover_lines) + "<extra></extra>",
    }


def _build_label(theme: ChartTheme, text: str, x: float, point_y: float, y: float, size: float) -> Json:
    side = -1 if x > 0.7 else 1
    return {
        "text": text,
        "x": x,
        "y": point_y,
        "ax": side * (size / 2 + 8),
        "ay": y,
        "ayref": "y",
        "xanchor": "left" if side > 0 else "right",
        "arrowhead": 0,
        "arrowwidth": 1,
        "arrowcolor": to_rgba(theme.muted, 0.5),
        "standoff": size / 2,
        "bgcolor": theme.background,
        "font": {"size": 12, "color": theme.text},
    }
