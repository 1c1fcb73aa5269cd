"""The Replies tab and dialog: the calls that match a report, each linked to its notebook."""

from dataclasses import asdict
from typing import Any, Literal

import streamlit as st
from markupsafe import Markup

from branchbook.core.cost import Cost
from branchbook.core.formatting import UNKNOWN, format_cost, format_duration, format_number, truncate_line
from branchbook.core.queries import SORT_COLUMNS, CallRow
from branchbook.costs.filters import SOURCES, STATUSES
from branchbook.costs.report import CostReport, format_title
from branchbook_app.components.tables import show_table
from branchbook_app.components.widgets import display_errors, escape_markdown
from branchbook_app.pages.costs.widgets import render_empty_state
from branchbook_app.pages.navigation import build_notebook_url
from branchbook_app.server.app_state import get_workspace

_MAX_VISIBLE_ROWS = 200
_METRIC_HEADINGS = ">Cost", ">Tokens in", ">Tokens out", ">Time"
_HEADINGS = "Reply", "When", "Model", *_METRIC_HEADINGS, "Outcome", "Purpose", "Prompt", "Notebook"


def filter_report(report: CostReport, **filters: Any) -> CostReport:
    return get_workspace().costs.get_report(**asdict(report.call_filter) | filters)


def render_replies_tab(report: CostReport) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        order = _select_order("costs-order", "dearest", bind="query-params")
        statuses = st.pills(
            "Outcome",
            STATUSES,
            selection_mode="multi",
            key="costs-statuses",
            bind="query-params",
            label_visibility="collapsed",
        )
        sources = st.multiselect(
            "Cost",
            SOURCES,
            key="costs-sources",
            bind="query-params",
            placeholder="Any kind of cost",
            label_visibility="collapsed",
            width=260,
        )
    _render_reply_table(filter_report(report, statuses=statuses, sources=sources), order)


@st.dialog("Replies", width="large")
def open_replies_dialog(report: CostReport, title: str, order: str = "dearest") -> None:
    with display_errors():
        with st.container(horizontal=True, vertical_alignment="center", horizontal_alignment="distribute"):
            st.markdown(f"**{escape_markdown(truncate_line(title, 80))}**")
            order = _select_order("costs-dialog-order", order)
        _render_reply_table(report, order)


def _select_order(key: str, default: str, bind: Literal["query-params"] | None = None) -> str:
    return st.segmented_control(
        "Order",
        list(SORT_COLUMNS),
        default=default,
        required=True,
        format_func=str.capitalize,
        key=key,
        bind=bind,
        label_visibility="collapsed",
    )


def _render_reply_table(report: CostReport, order: str) -> None:
    entries = report.list_calls(order, _MAX_VISIBLE_ROWS + 1)
    if not entries:
        render_empty_state(report)
        return
    show_table(_HEADINGS, map(_format_row, entries[:_MAX_VISIBLE_ROWS]))
    if len(entries) > _MAX_VISIBLE_ROWS:
        st.caption(f"These are the {_MAX_VISIBLE_ROWS} {order}. The SQL tab gives them all.")


def _format_row(entry: CallRow) -> list[str]:
    link = Markup('<a href="{}">Open</a>').format(build_notebook_url(entry.notebook, reply=entry.id))
    return [
        UNKNOWN if entry.title is None else link,
        f"{entry.created.astimezone():%Y-%m-%d %H:%M}",
        entry.model,
        format_cost(Cost(usd=entry.cost_usd, source=entry.cost_source)),
        *(format_number(entry.input_tokens), format_number(entry.output_tokens), format_duration(entry.total_ms)),
        ": ".join(filter(None, (entry.status, entry.error_kind))),
        entry.purpose,
        truncate_line(entry.prompt or "", 48),
        truncate_line(format_title(entry.title), 32),
    ]
