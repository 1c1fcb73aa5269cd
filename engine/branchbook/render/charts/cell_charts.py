"""The charts under a cell: latency, tokens, cost and text similarity, with one row for each reply."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from branchbook.core.base_model import Json
from branchbook.core.cost import Cost
from branchbook.core.formatting import format_cost, format_duration, format_number
from branchbook.core.reply import Reply
from branchbook.core.statistics.estimates import format_percent
from branchbook.core.usage import Usage
from branchbook.render.charts import theme as style
from branchbook.reviewing.text_diff import compute_similarity_matrix

_ROW_HEIGHT = 36
_MARGIN = {"l": 8, "r": 12, "t": 72, "b": 40, "autoexpand": False}
# Characters that a name and its figure share, in a chart 300 px wide.
_LINE_LENGTH = 40
_HEATMAP_COLOUR = "#5570e6"
# With more replies, a heatmap cell is too small for its label.
_MAX_LABELLED_REPLIES = 8


@dataclass(frozen=True)
class _Segment:
    """A part of a bar."""

    name: str
    opacity: float = 1
    pattern: str = ""


_REASONING = _Segment("reasoning", 0.16, "/")
_LATENCY = (_Segment("wait", 0.3), _REASONING, _Segment("writing"))
_TOKENS = (
    _Segment("fresh input", 0.4),
    _Segment("cache read", 0.16),
    _Segment("cache write", 0.16, "|"),
    _REASONING,
    _Segment("answer"),
)
_COST = (_Segment("cost"), _Segment("estimated", 0.16, "/"))


@dataclass(frozen=True)
class _Bar:
    """A value and a label for each segment, and a label for the total. None values are not drawn."""

    values: Sequence[float | None]
    labels: Sequence[str]
    summary: str


@dataclass(frozen=True)
class _ChartRow:
    label: str
    model: str
    colour: str
    status: str


def build_cell_charts(replies: Sequence[Reply], colours: Mapping[str, str], *, dark: bool) -> list[Json]:
    """Latency, tokens and cost, each ready for `Plotly.newPlot`. Their rows line up side by side."""
    theme = style.get_theme(dark=dark)
    charts = (
        ("Latency", "seconds from sending", _LATENCY, [_build_latency_bar(reply) for reply in replies]),
        ("Tokens", "tokens", _TOKENS, [_build_token_bar(reply.usage) for reply in replies]),
        ("Cost", "US dollars", _COST, [_build_cost_bar(reply.cost) for reply in replies]),
    )
    return [
        _build_figure(theme, title, unit, segments, _build_rows(replies, bars, colours, theme), bars)
        for title, unit, segments, bars in charts
    ]


def _build_rows(
    replies: Sequence[Reply], bars: Sequence[_Bar], colours: Mapping[str, str], theme: style.ChartTheme
) -> list[_ChartRow]:
    available_length = _LINE_LENGTH - max((len(bar.summary) for bar in bars if any(bar.values)), default=0)
    labels = style.build_model_labels([reply.model for reply in replies], max(11, available_length))
    return [
        _ChartRow(label, reply.model, colours.get(reply.model, theme.muted), reply.status)
        for label, reply in zip(labels, replies, strict=True)
    ]


def _build_latency_bar(reply: Reply) -> _Bar:
    timing = reply.timing
    ttft_ms, end_ms = timing.ttft_ms, timing.last_token_ms if timing.total_ms is None else timing.total_ms
    if ttft_ms is None:
        # The time to a failure is not a first-token latency, and its short bar would look like the best result.
        return _Bar((), (), "time unknown" if end_ms is None else f"no token in {format_duration(end_ms)}")
    first_answer_ms = timing.first_answer_ms
    if first_answer_ms is None:
        first_answer_ms = end_ms if reply.reasoning and not reply.text else ttft_ms
    spans = [ttft_ms, _get_interval(ttft_ms, first_answer_ms), _get_interval(first_answer_ms, end_ms)]
    summary = f"first token {format_duration(ttft_ms)}" if end_ms is None else format_duration(end_ms)
    return _Bar([ms and ms / 1000 for ms in spans], [format_duration(ms) for ms in spans], summary)


def _get_interval(start: float | None, end: float | None) -> float | None:
    return None if start is None or end is None else max(0, end - start)


def _build_token_bar(usage: Usage | None) -> _Bar:
    if usage is None or (usage.input_tokens is None and usage.output_tokens is None):
        return _Bar((), (), "tokens unknown")
    counts = (
        usage.uncached_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        usage.reasoning_tokens,
        usage.answer_tokens,
    )
    sides = (("in", usage.input_tokens), ("out", usage.output_tokens))
    summary = " · ".join(f"{'unknown' if count is None else format_number(count)} {side}" for side, count in sides)
    return _Bar(counts, [format_number(count) for count in counts], summary)


def _build_cost_bar(cost: Cost) -> _Bar:
    usd, text = None if cost.usd is None else float(cost.usd), format_cost(cost)
    if cost.source == "estimated":
        return _Bar((None, usd), (text, text), text)
    return _Bar((usd,), (text,), text)


def _build_figure(
    theme: style.ChartTheme,
    title: str,
    unit: str,
    segments: Sequence[_Segment],
    rows: Sequence[_ChartRow],
    bars: Sequence[_Bar],
) -> Json:
    data = []
    for index, segment in enumerate(segments):
        row_indexes = [row_index for row_index, bar in enumerate(bars) if index < len(bar.values) and bar.values[index]]
        if row_indexes:
            data += [_build_trace(segment, index, row_indexes, rows, bars), _build_legend_entry(theme, segment)]
    max_total = max((sum(value or 0 for value in bar.values) for bar in bars), default=0)
    height = _MARGIN["t"] + _MARGIN["b"] + _ROW_HEIGHT * max(1, len(rows))
    layout = style.build_layout(theme, title, height) | {
        "margin": dict(_MARGIN),
        "barmode": "stack",
        "showlegend": any(trace["name"] != _COST[0].name for trace in data),
        "legend": {
            "orientation": "h",
            "traceorder": "normal",
            "itemclick": False,
            "itemdoubleclick": False,
            "x": 0,
            "y": 1 - 22 / height,
            "yref": "container",
            "yanchor": "top",
            "maxheight": 60,
            "entrywidth": 0.33,
            "entrywidthmode": "fraction",
            "itemwidth": 30,
            "indentation": -12,
            "font": {"size": 10},
        },
        "xaxis": style.build_axis(theme, unit)
        | {"range": [0, max_total * 1.02 or 1], "visible": max_total > 0, "showgrid": False, "ticks": "outside"}
        | {"tickcolor": theme.grid, "showline": True, "linecolor": theme.grid, "zeroline": False}
        | {"tickformat": ",~r" if max_total < 10_000 else "~s"},
        # Each bar is drawn below its row's labels.
        "yaxis": {"range": [max(1, len(rows)) - 0.6, -0.6], "visible": False, "fixedrange": True},
        "annotations": [
            annotation
            for row_index, row in enumerate(rows)
            for annotation in _build_annotations(theme, row_index, row, bars[row_index])
        ],
    }
    return {"data": data, "layout": layout}


def _build_trace(
    segment: _Segment, index: int, row_indexes: Sequence[int], rows: Sequence[_ChartRow], bars: Sequence[_Bar]
) -> Json:
    return {
        "type": "bar",
        "orientation": "h",
        "name": segment.name,
        "showlegend": False,
        "y": list(row_indexes),
        "x": [bars[row_index].values[index] for row_index in row_indexes],
        "width": 0.32,
        "offset": -0.08,
        "marker": style.build_bar_marker(
            [rows[row_index].colour for row_index in row_indexes], segment.opacity, segment.pattern
        ),
        "hoverinfo": "text",
        "hovertext": [
            f"{style.escape_plotly_text(style.truncate_middle(rows[row_index].model, 44))}<br>"
            f"{segment.name}: {bars[row_index].labels[index]}"
            for row_index in row_indexes
        ],
    }


def _build_legend_entry(theme: style.ChartTheme, segment: _Segment) -> Json:
    """An empty grey bar, since the real one would put the first model's colour in the legend."""
    marker = style.build_bar_marker([theme.muted], segment.opacity, segment.pattern)
    return {"type": "bar", "orientation": "h", "name": segment.name, "x": [None], "y": [0], "marker": marker}


def _build_annotations(theme: style.ChartTheme, row_index: int, row: _ChartRow, bar: _Bar) -> list[Json]:
    """Return the model name and the total above `bar`. If the bar is empty, the total is drawn in its position."""
    common = {"xref": "paper", "showarrow": False, "borderpad": 0, "borderwidth": 0, "yanchor": "middle"}
    name = f'<span style="color:{row.colour}">●</span> {style.escape_plotly_text(row.label)}'
    left = common | {"x": 0, "xanchor": "left"}
    label_position = {"y": row_index - 0.32, "font": {"color": theme.text}}
    status = "" if row.status == "complete" else row.status
    annotations = [left | label_position | {"text": name}]
    if not any(bar.values):
        return [*annotations, left | {"y": row_index + 0.08, "text": " · ".join(filter(None, (status, bar.summary)))}]
    annotations.append(common | label_position | {"x": 1, "xanchor": "right", "text": bar.summary})
    if status:
        badge = {"text": f"\xa0{status}\xa0", "bgcolor": theme.background, "font": {"size": 10}}
        annotations.append(common | badge | {"x": 1, "xanchor": "right", "y": row_index + 0.08})
    return annotations


def build_similarity_heatmap(replies: Sequence[Reply], *, dark: bool) -> Json:
    theme = style.get_theme(dark=dark)
    names = [
        style.escape_plotly_text(name) for name in style.build_model_labels([reply.model for reply in replies], 17)
    ]
    matrix = compute_similarity_matrix([reply.text for reply in replies])
    indexes = range(len(replies))
    heatmap = {
        "type": "heatmap",
        "z": [[None if row == column else matrix[row][column] for column in indexes] for row in indexes],
        "zmin": 0,
        "zmax": 1,
        "colorscale": [[0, style.to_rgba(_HEATMAP_COLOUR, 0.06)], [1, style.to_rgba(_HEATMAP_COLOUR, 0.7)]],
        "showscale": False,
        "xgap": 2,
        "ygap": 2,
        "text": [
            ["" if row == column else format_percent(matrix[row][column]) for column in indexes] for row in indexes
        ],
        "texttemplate": "%{text}" if len(replies) <= _MAX_LABELLED_REPLIES else "",
        "textfont": {"color": theme.text, "size": 11},
        "hoverinfo": "text",
        "hoverongaps": False,
        "hovertext": [
            [f"{names[row]}<br>{names[other]}<br>{format_percent(matrix[row][other])}" for other in indexes]
            for row in indexes
        ],
    }
    axis_options = {"showgrid": False, "zeroline": False, "ticks": "", "tickvals": list(indexes), "automargin": True}
    layout = style.build_layout(theme, "Shared wording", 112 + _ROW_HEIGHT * len(replies)) | {
        "margin": {"l": 8, "r": 8, "t": 36, "b": 40},
        "xaxis": style.build_axis(theme, "words in common, in order")
        | axis_options
        | {"ticktext": [str(index + 1) for index in indexes]},
        "yaxis": style.build_axis(theme, "")
        | axis_options
        | {"ticktext": [f"{name}  {index}" for index, name in enumerate(names, 1)], "autorange": "reversed"},
    }
    return {"data": [heatmap], "layout": layout}
