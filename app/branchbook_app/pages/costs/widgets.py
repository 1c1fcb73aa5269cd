"""Widgets that the Costs tabs share."""

import streamlit as st
from markupsafe import Markup

from branchbook.costs.report import CostReport
from branchbook_app.components.widgets import escape_markdown
from branchbook_app.server.app_state import get_workspace

_STAT_TEMPLATE = Markup('<div class="bb-stat" style="font-size: 1.5rem">{}</div>')


def get_model_colours() -> dict[str, str]:
    return get_workspace().preferences.get_colours()


def render_stat(label: str, value: str, note: str = "", tooltip: str | None = None) -> None:
    with st.container(gap=None):
        # Not `st.metric`, whose script is fetched on first use, and shows 0.3 s after the rest of the page.
        st.markdown(f":small[{label}]", help=tooltip, width="content")
        st.html(_STAT_TEMPLATE.format(value))
        if note:
            st.caption(escape_markdown(note))


def render_empty_state(report: CostReport) -> None:
    hint = "Widen the period, or clear a filter."
    if not report.call_filter.imported and report.breakdown.excluded.calls:
        hint = "Switch on Imported to see the imported replies."
    st.info(f"No {'imported replies' if report.call_filter.imported else 'calls of yours'} match. {hint}")
