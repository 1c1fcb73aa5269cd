"""The Projection tab: the projected monthly cost of each model."""

from collections import defaultdict
from typing import TYPE_CHECKING

import streamlit as st

from branchbook import InputError
from branchbook.core.formatting import format_number
from branchbook.core.statistics.estimates import format_percent
from branchbook.costs.report import CostReport
from branchbook.render.charts.cost_charts import ProjectionRow, build_projection_chart
from branchbook_app.components.advice import add_page_advice
from branchbook_app.components.charts import is_dark_theme, render_chart
from branchbook_app.components.number_fields import parse_decimal
from branchbook_app.components.tables import show_table
from branchbook_app.components.widgets import escape_markdown
from branchbook_app.pages.costs.widgets import get_model_colours
from branchbook_app.server.app_state import get_workspace

if TYPE_CHECKING:
    from branchbook.costs.projection import MonthlyProjection

_BASIS_OPTIONS = ("Each model's own replies", "Imported history")
_HEADINGS = "Model", ">A month", ">Range", "Basis", ">Tokens in", ">Tokens out", ">Turns", ">Cache hits"


def render_projection_tab(report: CostReport) -> None:
    model_refs = [model.ref for model in get_workspace().connections.models(wait=0)]
    with st.container(border=True, horizontal=True, vertical_alignment="bottom"):
        volume = st.number_input(
            "Volume a month",
            1,
            10**12,
            10_000,
            1000,
            key="costs-volume",
            bind="query-params",
            persist_state="session",
            width=160,
        )
        unit = st.selectbox(
            "Counted in",
            ("requests", "conversations"),
            key="costs-unit",
            bind="query-params",
            persist_state="session",
            width=150,
        )
        hit_rate_text = st.text_input(
            "Cache-hit rate, %",
            key="costs-hits",
            placeholder="As measured",
            bind="query-params",
            persist_state="session",
            help="The share of input that is read from a cache. Above zero, the rest is charged as cache writes.",
            width=190,
        )
        basis = st.selectbox(
            "Tokens from", _BASIS_OPTIONS, key="costs-basis", bind="query-params", persist_state="session", width=220
        )
        added_models = st.multiselect(
            "Add models",
            model_refs,
            key="costs-added",
            placeholder="Models that you have not run",
            accept_new_options=True,
            bind="query-params",
            persist_state="session",
        )
    try:
        hit_percentage = parse_decimal(hit_rate_text, "Cache-hit rate")
        projections = report.project_costs(
            requests=volume if unit == "requests" else None,
            conversations=volume if unit == "conversations" else None,
            cache_hit_rate=None if hit_percentage is None else float(hit_percentage / 100),
            add=added_models,
            history=basis == _BASIS_OPTIONS[1],
        )
    except InputError as error:
        # Usually there are no calls to project from yet, so this is not shown as an error.
        st.info(escape_markdown(add_page_advice(str(error))), icon=":material/info:")
        return
    spans = [
        ProjectionRow(
            projection.model,
            projection.low_usd or 0,
            projection.monthly_usd,
            projection.high_usd or 0,
            projection.estimate,
            _format_amount_and_range(projection),
        )
        for projection in projections
        if projection.monthly_usd
    ]
    if spans:
        render_chart(build_projection_chart(spans, get_model_colours(), dark=is_dark_theme()), "costs-projection")
    show_table(_HEADINGS, map(_format_row, projections))
    notes = defaultdict(list)
    for projection in projections:
        notes[add_page_advice(projection.note)].append(projection.model)
    if lines := [escape_markdown(f"{', '.join(models)}: {note}") for note, models in notes.items() if note]:
        st.info("  \n".join(lines))
    st.caption(
        "At today's rates, each request in its own price tier. A measured range holds 9 months in 10, "
        "if your work stays the same. An estimate's range also allows for a model that counts and writes differently. "
        "Tokens are the mean for a request, and turns are the requests in a conversation."
    )


def _format_amount_and_range(projection: MonthlyProjection) -> str:
    return f"{projection.amount_text} ({projection.range_text})"


def _format_row(projection: MonthlyProjection) -> list[str]:
    return [
        *(projection.model, projection.amount_text, projection.range_text, projection.basis_text),
        *(format_number(projection.mean_input_tokens), format_number(projection.mean_output_tokens)),
        f"{projection.sampled_requests / projection.sampled_conversations:.1f}",
        format_percent(projection.cache_hit_rate, 1),
    ]
