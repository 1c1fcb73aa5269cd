"""The Leaderboard tab: ranks and win probabilities with confidence intervals."""

import streamlit as st

from branchbook.core.feedback import Scope
from branchbook.render.renderer import render_element
from branchbook.reviewing.ranking.leaderboard import RankingGroup
from branchbook_app.components.review_widgets import render_contender_name, render_finding, render_interval, show_html
from branchbook_app.components.tables import render_table
from branchbook_app.components.widgets import escape_markdown
from branchbook_app.server.app_state import get_workspace

_HEADINGS = "Rank", "Model", "Win chance (95% interval)", ">Won", ">Tied", ">Lost", ">All bad"


def render_leaderboard_tab(scope: Scope) -> None:
    workspace, judge = get_workspace(), ""
    if judges := list(workspace.reviews.count_verdicts_by_judge(scope)):
        default_index = 0 if workspace.reviews.count_votes(scope) else 1
        judge = st.selectbox("Ranked by", ["", *judges], default_index, _format_source, width=380)
    with st.spinner("Ranking"):
        leaderboard = workspace.deciding.leaderboard(scope, judge or None)
    if not leaderboard.vote_count:
        st.info("No votes yet. Cast some under Vote, or run a judge.")
        return
    agreement = f" {workspace.reviews.compute_agreement(judge, scope)}" if judge else ""
    has_one_group = len(leaderboard.groups) == 1
    show_html(
        render_finding(
            leaderboard.line,
            f"From {leaderboard.basis}.{agreement}",
            is_conclusive=has_one_group and bool(leaderboard.groups[0].leader),
        )
    )
    for number, group in enumerate(leaderboard.groups, 1):
        if not has_one_group:
            show_html(render_element("p", "", render_element("b", "", f"Group {number}. "), group.line))
        _render_group_table(group)
    if leaderboard.unranked:
        names = ", ".join(contender.name for contender in leaderboard.unranked)
        st.caption(escape_markdown(f"Not ranked, since no vote sets them against another model: {names}."))
    if leaderboard.groups:
        st.caption(
            "Win chance is how often a model would be preferred to one of the others, picked at random, by a "
            "Bradley-Terry fit. A range of ranks means that the votes allow any of them."
        )
        st.button("Weigh quality against cost", icon=":material/scatter_plot:", on_click=_open_decision_tab)


def _render_group_table(group: RankingGroup) -> None:
    rows = (
        [
            row.rank_range,
            render_contender_name(row.contender),
            render_interval(row.rating.win_chance, row.contender),
            *(f"{count:,}" for count in row.vote_counts),
        ]
        for row in group.rows
    )
    show_html(render_table(_HEADINGS, rows, stack_on_mobile=True))


def _format_source(judge: str) -> str:
    return f"Judge {judge} (model-labelled)" if judge else "People's votes"


def _open_decision_tab() -> None:
    st.session_state.tab = "Decision"
