"""The Decision tab: the cheapest model that meets the quality and latency thresholds."""

from collections.abc import Sequence
from decimal import Decimal

import streamlit as st
from markupsafe import Markup

from branchbook import InputError
from branchbook.core.feedback import Scope
from branchbook.core.formatting import format_duration, format_usd
from branchbook.core.statistics.estimates import format_confidence
from branchbook.render.charts.pareto_chart import build_pareto_chart
from branchbook.render.renderer import render_element
from branchbook.reviewing.ranking.recommendation import (
    QUALITY_DESCRIPTIONS,
    Decision,
    DecisionOption,
    QualitySource,
    Thresholds,
    describe_source,
    recommend_model,
)
from branchbook.reviewing.ranking.service import DEFAULT_MIN_QUALITY
from branchbook_app.components.advice import add_page_advice
from branchbook_app.components.charts import is_dark_theme, render_chart
from branchbook_app.components.number_fields import render_decimal_input
from branchbook_app.components.review_widgets import (
    add_review_styles,
    render_contender_name,
    render_estimate,
    render_finding,
    select_scope,
    show_html,
)
from branchbook_app.components.tables import render_table
from branchbook_app.components.widgets import display_errors, escape_markdown
from branchbook_app.server.app_state import get_workspace


@display_errors()
def render_decision_panel(scope: Scope | None = None) -> None:
    """If `scope` is None, render a selector for it."""
    if scope is None:
        add_review_styles()
        # The select box resets when the selected notebook's label changes, as on a rename.
        url_scope = Scope(notebook=st.query_params.get("notebook", ""))
        state_key = f"decision for {url_scope}"
        scope = st.session_state[state_key] = select_scope("decision-scope", st.session_state.get(state_key, url_scope))
    if not (sources := get_workspace().deciding.list_sources(scope)):
        st.info("Nothing has a score yet. Under Review, vote on some replies, run a judge or add a check.")
        return
    with st.container(width=1180):
        decision = _render_controls(scope, sources)
    if decision is None:
        st.info("Choose the models to compare.")
        return
    show_html(render_finding(decision.line, decision.certainty, is_conclusive=decision.is_sure))
    if decision.options:
        _render_details(decision)


def _render_controls(scope: Scope, sources: Sequence[tuple[QualitySource, str]]) -> Decision | None:
    """Render the controls and return their decision, or None if no model is selected."""
    with st.grid(2, min_column_width=340):
        source, judge = st.selectbox("Quality from", sources, format_func=_format_source)
        with st.grid(2, min_column_width=150):
            default_percent = round(DEFAULT_MIN_QUALITY[source] * 100)
            quality = render_decimal_input("Quality of at least, in %", Decimal(default_percent), key=f"bar-{source}")
            seconds = render_decimal_input("Median latency within, in s", placeholder="No bar")
    if quality is None or quality > 100:
        raise InputError(f"The quality bar must be a percentage from 0 to 100, got {quality or 'nothing'}.")
    thresholds = Thresholds.from_seconds(float(quality / 100), None if seconds is None else float(seconds))
    with st.spinner("Reading the replies"):
        samples = get_workspace().deciding.collect_samples(scope, source, judge)
    selected = st.multiselect(
        "Models",
        samples.contenders,
        samples.select_default_contenders(),
        lambda contender: contender.name,
        select_all=False,
        wrap=True,
    )
    if not selected and samples.contenders:
        return None
    return recommend_model(samples, selected, source, judge, thresholds)


def _render_details(decision: Decision) -> None:
    figure = build_pareto_chart(
        {option.contender: option.metrics for option in decision.options},
        decision.choice.contender if decision.choice else None,
        decision.thresholds.quality,
        QUALITY_DESCRIPTIONS[decision.source],
        get_workspace().preferences.get_colours(),
        dark=is_dark_theme(),
    )
    with st.container(width=1180):
        render_chart(figure, "decision-chart")
    headings = (
        "Model",
        "Quality (95% interval)",
        ">Cost of a reply",
        ">Of 1,000",
        ">Median",
        ">p95",
        ">Meets the bars in",
        "",
    )
    rows = (_format_row(option, decision) for option in decision.options)
    show_html(
        render_table(headings, rows, stack_on_mobile=True),
        *(render_element("p", "bb-warning", add_page_advice(caveat)) for caveat in decision.caveats),
    )
    st.caption(escape_markdown(f"{decision.basis} Cost and latency include tool steps. A hollow dot misses a bar."))


def _format_row(option: DecisionOption, decision: Decision) -> list[str]:
    metrics, usd = option.metrics, option.metrics.usd
    frontier_note = "on the frontier" if metrics.efficient else "another is as good, for no more" if usd else ""
    return [
        render_contender_name(option.contender),
        render_estimate(metrics.quality),
        format_usd(usd.value) if usd else "unknown",
        format_usd(usd.value * 1000) if usd else "unknown",
        format_duration(metrics.median_ms),
        format_duration(metrics.p95_ms),
        Markup("{} <small>of resamples</small>").format(format_confidence(metrics.meets_share)),
        render_element("span", "bb-chosen", "the choice")
        if option is decision.choice
        else render_element("small", "", frontier_note),
    ]


def _format_source(source_and_judge: tuple[QualitySource, str]) -> str:
    name = describe_source(*source_and_judge)
    return name[0].upper() + name[1:]
