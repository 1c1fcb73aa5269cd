"""The filters that most tabs share. Their values are in the URL, so Back and a reload keep them."""

from collections.abc import Callable, Sequence
from datetime import date, timedelta

import streamlit as st

from branchbook.core.ids import get_utc_now
from branchbook.costs.filters import PURPOSES, Filters
from branchbook_app.components.widgets import format_notebook_label, sync_option_labels
from branchbook_app.server.app_state import get_workspace

_PERIODS = ("All time", "Today", "Last 7 days", "Last 30 days", "This month", "Last month", "Choose days")
_MAX_NOTEBOOK_OPTIONS = 1000


def render_filter_bar(models: Sequence[str]) -> Filters:
    notebooks = get_workspace().notebooks.search(limit=_MAX_NOTEBOOK_OPTIONS)
    titles = {item.id: format_notebook_label(item.id, item.title) for item in notebooks}
    sync_option_labels("costs-notebooks", titles)
    with st.container(horizontal=True, vertical_alignment="center"):
        since, until = _select_period()
        return {
            "since": since,
            "until": until,
            "models": _select_filter_values("models", models),
            "connections": _select_filter_values("connections", sorted({model.partition("/")[0] for model in models})),
            "notebooks": _select_filter_values(
                "notebooks", list(titles), lambda notebook: titles.get(notebook, notebook)
            ),
            "purposes": _select_filter_values("purposes", PURPOSES),
            "imported": st.toggle(
                "Imported",
                key="costs-imported",
                bind="query-params",
                persist_state="session",
                help="Show imported replies instead of your own. They are never your spending.",
            ),
        }


def _select_period() -> tuple[date | None, date | None]:
    period = st.selectbox(
        "Period",
        _PERIODS,
        key="costs-period",
        bind="query-params",
        persist_state="session",
        label_visibility="collapsed",
        width=150,
    )
    today, one_day = get_utc_now().astimezone().date(), timedelta(days=1)
    month_start = today.replace(day=1)
    if period == "Choose days":
        date_range = st.date_input(
            "Days",
            (month_start, today),
            date(2015, 1, 1),
            key="costs-days",
            format="YYYY-MM-DD",
            bind="query-params",
            persist_state="session",
            label_visibility="collapsed",
            width=230,
        )
        return (date_range[0], date_range[-1]) if date_range else (None, None)
    if period == "Last month":
        return (month_start - one_day).replace(day=1), month_start - one_day
    start_dates = {
        "Today": today,
        "Last 7 days": today - 6 * one_day,
        "Last 30 days": today - 29 * one_day,
        "This month": month_start,
    }
    return start_dates.get(period), None


def _select_filter_values(name: str, options: Sequence[str], format_option: Callable[[str], str] = str) -> list[str]:
    return st.multiselect(
        name.capitalize(),
        options,
        format_func=format_option,
        key=f"costs-{name}",
        placeholder=f"All {name}",
        bind="query-params",
        persist_state="session",
        label_visibility="collapsed",
    )
