"""The Review page's layout: the scope selector and the open tab."""

import streamlit as st

from branchbook.core.feedback import Scope
from branchbook_app.components.review_widgets import add_review_styles, select_scope
from branchbook_app.components.widgets import display_errors
from branchbook_app.pages.review.checks_tab import render_checks_tab
from branchbook_app.pages.review.judge_tab import render_judge_tab
from branchbook_app.pages.review.leaderboard_tab import render_leaderboard_tab
from branchbook_app.pages.review.vote_tab import render_vote_tab


def _render_decision_tab(scope: Scope) -> None:
    from branchbook_app.components.decision_panel import render_decision_panel

    render_decision_panel(scope)


_TABS = {
    "Vote": render_vote_tab,
    "Judge": render_judge_tab,
    "Checks": render_checks_tab,
    "Leaderboard": render_leaderboard_tab,
    "Decision": _render_decision_tab,
}


def render_page() -> None:
    add_review_styles()
    query_params = st.query_params
    url_scope = Scope(notebook=query_params.get("notebook", ""), tag=query_params.get("tag", ""))
    with st.container(horizontal=True, vertical_alignment="center"):
        st.title("Review", anchor=False)
        scope = select_scope("review-scope", url_scope)
    for name, value in scope:
        if value and query_params.get(name) != value:
            query_params[name] = value
        elif not value:
            query_params.pop(name, None)
    for tab, render in zip(st.tabs(list(_TABS), key="tab", bind="query-params"), _TABS.values(), strict=True):
        if tab.open:
            with tab, display_errors():
                render(scope)
