"""The Spend tab: totals, daily chart, breakdown, and the action that prices unpriced calls."""

from dataclasses import asdict

import streamlit as st

from branchbook.core.formatting import format_count, format_number, format_usd, truncate_line
from branchbook.core.statistics.estimates import format_percent
from branchbook.costs.formatting import format_amount, format_cache_saving, format_cost_sources, format_saving_note
from branchbook.costs.report import GROUPINGS, CostGroup, CostReport
from branchbook.costs.service import PRICING_JOB
from branchbook.render.charts.cost_charts import build_spend_chart
from branchbook_app.components.advice import add_page_advice
from branchbook_app.components.charts import is_dark_theme, render_chart
from branchbook_app.components.job_progress import render_job_progress
from branchbook_app.components.tables import select_row
from branchbook_app.components.widgets import escape_markdown
from branchbook_app.pages.costs.replies import filter_report, open_replies_dialog
from branchbook_app.pages.costs.widgets import get_model_colours, render_empty_state, render_stat
from branchbook_app.server.app_state import get_workspace

_MAX_GROUPS = 200
_GROUPING_LABELS = {"status": "Outcome", "source": "Kind of cost"}
_MAX_LISTED_MODELS = 3


def render_spend_tab(report: CostReport) -> None:
    aggregates = report.breakdown
    if not aggregates.total.calls:
        render_empty_state(report)
        return
    _render_totals(report)
    if not report.call_filter.imported:
        _render_unpriced_notice(report)
    render_chart(build_spend_chart(aggregates, get_model_colours(), dark=is_dark_theme()), "costs-daily")
    _render_breakdown(report)
    if aggregates.excluded.calls and not report.call_filter.imported:
        count = format_count(aggregates.excluded.calls, "imported reply", "imported replies")
        st.caption(
            escape_markdown(f"Left out, as not your spending: {count} (cost {format_amount(aggregates.excluded)}).")
        )


def _render_totals(report: CostReport) -> None:
    total, unfinished = report.breakdown.total, report.unfinished
    with st.grid(4, min_column_width=150):
        calls = ", of which ".join(filter(None, (format_count(total.calls, "call"), format_cost_sources(total))))
        render_stat(
            "Imported, not your spending" if report.call_filter.imported else "Spent", format_amount(total), calls
        )
        _render_month_total()
        cache_hit_text = (
            f"{format_percent(total.cache_hit_rate, 1)} of input was read from a cache" if total.cache_hit_rate else ""
        )
        render_stat(
            "Caching saved",
            format_cache_saving(total),
            ". ".join(filter(None, (cache_hit_text, format_saving_note(total)))),
            "What cache reads saved against the full input rate, less the extra that cache writes cost.",
        )
        calls = ", of which ".join(
            filter(None, (format_count(unfinished.calls, "call"), format_cost_sources(unfinished)))
        )
        render_stat("Failed and stopped", format_amount(unfinished), calls)


def _render_month_total() -> None:
    month = get_workspace().costs.get_monthly_spend()
    spend_text = ("≥ " if month.unknown else "") + format_usd(month.counted_usd)
    with st.container(gap=None):
        render_stat(
            "This month",
            "unknown" if month.unknown and not month.counted_usd else spend_text,
            "No limit is set" if month.limit_usd is None else "",
            "What counts against the monthly limit, whatever the filters. It includes running calls' reservations.",
        )
        if month.limit_usd is not None:
            st.caption(
                escape_markdown(f"{format_percent(month.used_fraction, 1)} of the {format_usd(month.limit_usd)} limit")
            )
            st.progress(min(1.0, month.used_fraction))


def _render_breakdown(report: CostReport) -> None:
    by = st.segmented_control(
        "Add up by",
        GROUPINGS,
        default="model",
        required=True,
        format_func=_format_grouping,
        key="costs-by",
        bind="query-params",
        persist_state="session",
        label_visibility="collapsed",
    )
    groups = {group.key: group for group in report.list_groups(by, _MAX_GROUPS)[:: -1 if by == "day" else 1]}
    total_usd = float(report.breakdown.total.cost_usd or 0)
    headings = _format_grouping(by), ">Cost", ">Share of cost", ">Calls", "Of which"
    rows = {key: _format_row(group, total_usd) for key, group in groups.items()}
    if selected_key := select_row(headings, rows, "Replies", "costs-groups"):
        _open_group_replies(report, by, groups[selected_key])
    if len(groups) == _MAX_GROUPS:
        st.caption(f"These are the {_MAX_GROUPS} {'latest' if by == 'day' else 'dearest'}.")


def _format_grouping(by: str) -> str:
    return _GROUPING_LABELS.get(by, by.capitalize())


def _format_row(group: CostGroup, total_usd: float) -> list[str]:
    aggregate, usd = group.aggregate, float(group.aggregate.cost_usd or 0)
    share = format_percent(usd / total_usd if usd else None, 1)
    return [
        truncate_line(group.label, 70),
        format_amount(aggregate),
        share,
        format_number(aggregate.calls),
        format_cost_sources(aggregate),
    ]


def _open_group_replies(report: CostReport, by: str, group: CostGroup) -> None:
    filter_name = "statuses" if by == "status" else f"{by}s"
    filters = {"since": group.key, "until": group.key} if by == "day" else {filter_name: [group.key]}
    open_replies_dialog(filter_report(report, **filters), f"{group.label}: {format_amount(group.aggregate)}")


def _render_unpriced_notice(report: CostReport) -> None:
    job = get_workspace().jobs.find(PRICING_JOB)
    if job and not job.finished:
        render_job_progress(job)
        return
    if job and st.session_state.pop("costs-pricing", False):
        # The job may have finished after this run queried its totals, so rerun to refresh them.
        st.session_state["costs-priced"] = job.wait()
        st.rerun()
    if (result := st.session_state.pop("costs-priced", None)) is not None:
        lines = [
            str(result),
            *(f"{model}, {count:,} left: {add_page_advice(reason)}" for model, (count, reason) in result.left.items()),
        ]
        (st.success if result.priced else st.warning)("  \n".join(map(escape_markdown, lines)))
    if not (count := report.breakdown.total.unknown):
        return
    models = [
        truncate_line(model, 60) for model, aggregate in report.breakdown.by["model"].items() if aggregate.unknown
    ]
    model_list = ", ".join(models[:_MAX_LISTED_MODELS]) + (
        f" and {len(models) - _MAX_LISTED_MODELS} more" if len(models) > _MAX_LISTED_MODELS else ""
    )
    with st.container(border=True, horizontal=True, wrap=False, vertical_alignment="center"):
        message = (
            f"from {model_list}. The amounts here leave such calls out. Set a price under Models, then price them."
        )
        st.container().markdown(f"**{format_count(count, 'unpriced call')}** {escape_markdown(message)}")
        if st.button("Show them"):
            open_replies_dialog(filter_report(report, sources="unknown"), "Unpriced calls", "newest")
        tooltip = "Gives a cost to those that now have a price. Every recorded cost stays as it is."
        st.button("Price them", help=tooltip, on_click=_start_pricing, args=[report])


def _start_pricing(report: CostReport) -> None:
    get_workspace().costs.price_unpriced(**asdict(report.call_filter))
    st.session_state["costs-pricing"] = True
