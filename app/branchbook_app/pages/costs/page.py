"""The Costs page's layout. Only the open tab is rendered, so only its queries run."""

from collections.abc import Callable

import streamlit as st

from branchbook.costs.report import CostReport
from branchbook_app.components.widgets import display_errors
from branchbook_app.pages.costs.filter_bar import render_filter_bar
from branchbook_app.pages.costs.latency_tab import render_latency_tab
from branchbook_app.pages.costs.projection_tab import render_projection_tab
from branchbook_app.pages.costs.replies import render_replies_tab
from branchbook_app.pages.costs.spend_tab import render_spend_tab
from branchbook_app.pages.costs.tokens_tab import render_tokens_tab
from branchbook_app.server.app_state import get_workspace, import_app_module


def render_page() -> None:
    st.title("Costs", anchor=False)
    renderers = {
        "Spend": _add_filter_bar(render_spend_tab),
        "Tokens": _add_filter_bar(render_tokens_tab),
        "Latency and errors": _add_filter_bar(render_latency_tab),
        "Replies": _add_filter_bar(render_replies_tab),
        "Projection": _add_filter_bar(render_projection_tab),
        "Decision": _render_decision_tab,
        "SQL": _render_sql_tab,
    }
    tabs = st.tabs(list(renderers), key="tab", on_change="rerun", bind="query-params")
    for tab, render in zip(tabs, renderers.values(), strict=True):
        if tab.open:
            with tab, display_errors():
                render()


def _add_filter_bar(render: Callable[[CostReport], None]) -> Callable[[], None]:
    def render_with_filters() -> None:
        costs = get_workspace().costs
        if models := costs.list_models():
            render(costs.get_report(**render_filter_bar(models)))
        else:
            st.info("Nothing has been spent yet. Ask a model, and its cost, tokens and latency appear here.")

    return render_with_filters


def _render_sql_tab() -> None:
    """Imported lazily: Arrow and NumPy take longer to import than the other tabs take to render."""
    import_app_module("pages.costs.sql_tab").render_sql_tab()


def _render_decision_tab() -> None:
    from branchbook_app.components.decision_panel import render_decision_panel

    render_decision_panel()
