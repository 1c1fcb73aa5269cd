"""The Latency and errors tab: percentiles and error rates by model."""

import streamlit as st

from branchbook.core.formatting import format_duration, format_number
from branchbook.core.queries import TIMING_COLUMNS, ModelPerformance
from branchbook.core.statistics.estimates import format_percent
from branchbook.costs.report import CostReport
from branchbook.render.charts.cost_charts import build_error_chart, build_percentile_chart
from branchbook_app.components.charts import is_dark_theme, render_chart
from branchbook_app.components.tables import select_row
from branchbook_app.pages.costs.replies import filter_report, open_replies_dialog
from branchbook_app.pages.costs.widgets import get_model_colours, render_empty_state

_HEADINGS = "Model", ">Complete", ">First token", ">p95", ">Whole call", ">p95", ">Tok/s", ">Errors", "Kinds of error"


def render_latency_tab(report: CostReport) -> None:
    if not (model_stats := report.performance):
        render_empty_state(report)
        return
    with st.grid(2, min_column_width=420):
        for timing in TIMING_COLUMNS:
            render_chart(
                build_percentile_chart(model_stats, timing, get_model_colours(), dark=is_dark_theme()),
                f"costs-{timing}",
            )
        render_chart(build_error_chart(model_stats, get_model_colours(), dark=is_dark_theme()), "costs-errors")
    st.caption(
        "Times are of complete calls, and each tool step is a call. A dot is the median, a box holds the middle half, "
        "and a line 9 in 10. Calls that you stopped, or that a limit held back or cut short, are left out."
    )
    if model := select_row(
        _HEADINGS, {stats.model: _format_row(stats) for stats in model_stats}, "Replies", "costs-latency"
    ):
        open_replies_dialog(filter_report(report, models=model), model, "slowest")


def _format_row(stats: ModelPerformance) -> list[str]:
    return [
        stats.model,
        format_number(stats.complete),
        *(
            format_duration(stats.timings.get(name, {}).get(percentile))
            for name in ("ttft_ms", "total_ms")
            for percentile in (50, 95)
        ),
        format_number(stats.timings.get("tokens_per_second", {}).get(50)),
        format_percent(stats.error_rate, 1),
        ", ".join(f"{count:,} {kind}" for kind, count in stats.errors.items()),
    ]
