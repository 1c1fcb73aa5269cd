"""The Tokens tab: token counts by bucket and model, and cache savings."""

import streamlit as st

from branchbook.core.formatting import format_count, format_number
from branchbook.core.statistics.estimates import format_percent
from branchbook.costs.formatting import TOKEN_LABELS, format_cache_saving, format_saving_note
from branchbook.costs.report import CostReport
from branchbook.render.charts.cost_charts import build_token_chart
from branchbook_app.components.charts import is_dark_theme, render_chart
from branchbook_app.components.tables import select_row
from branchbook_app.components.widgets import escape_markdown
from branchbook_app.pages.costs.replies import filter_report, open_replies_dialog
from branchbook_app.pages.costs.widgets import get_model_colours, render_empty_state, render_stat


def render_tokens_tab(report: CostReport) -> None:
    total, by_model = report.breakdown.total, report.breakdown.by["model"]
    if not total.calls:
        render_empty_state(report)
        return
    with st.grid(len(TOKEN_LABELS), min_column_width=150):
        for name, label in TOKEN_LABELS.items():
            render_stat(label, format_number(getattr(total, name)))
    render_chart(build_token_chart(by_model, get_model_colours(), dark=is_dark_theme()), "costs-tokens")
    metric_headings = *TOKEN_LABELS.values(), "Cache hits", "Caching saved", "Calls without counts"
    rows = {
        model: [
            model,
            *(format_number(getattr(aggregate, name)) for name in TOKEN_LABELS),
            *(
                format_percent(aggregate.cache_hit_rate, 1),
                format_cache_saving(aggregate),
                format_number(aggregate.uncounted),
            ),
        ]
        for model, aggregate in by_model.items()
    }
    if selected_model := select_row(
        ["Model", *(f">{name}" for name in metric_headings)], rows, "Replies", "costs-buckets"
    ):
        open_replies_dialog(filter_report(report, models=selected_model), selected_model)
    notes = [
        "No token is in two buckets",
        f"Caching saved in all: {format_cache_saving(total)}",
        format_saving_note(total),
    ]
    if total.uncounted:
        notes.append(f"Token counts are missing for {format_count(total.uncounted, 'call')}")
    st.caption(escape_markdown(". ".join(filter(None, notes)) + "."))
