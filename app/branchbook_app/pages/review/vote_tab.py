"""The Vote tab: voting on one cell at a time, with keyboard shortcuts."""

from collections.abc import Callable, Sequence
from functools import partial

import streamlit as st

from branchbook.core.feedback import Scope
from branchbook.core.formatting import format_count
from branchbook.reviewing.voting_session import VoteCandidates, VotingSession
from branchbook_app.components.review_widgets import show_html
from branchbook_app.components.widgets import display_errors
from branchbook_app.pages.review.pagination import get_revealed_cells
from branchbook_app.pages.review.vote_view import render_candidates, render_last_vote
from branchbook_app.server.app_state import get_workspace

_MAX_DIGIT_SHORTCUT = 9


@st.fragment
@display_errors()
def render_vote_tab(scope: Scope) -> None:
    reviews = get_workspace().reviews
    session: VotingSession = st.session_state.setdefault(
        f"walk {scope}", reviews.start_voting_session(scope, get_revealed_cells())
    )
    ballot, voted_count = session.get_next_candidates(), reviews.count_votes(scope)
    with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
        counts = f"{voted_count:,} voted, {session.remaining_count:,} to go" + (
            f", {len(session.skipped_cell_ids):,} skipped" if session.skipped_cell_ids else ""
        )
        st.progress(
            voted_count / ((voted_count + session.remaining_count + len(session.skipped_cell_ids)) or 1), counts
        )
        blind = st.toggle("Blind", True, "blind", persist_state="session")
        _render_button("Undo", "U", "undo", session.undo, disabled=not session.history)
    show_html(render_last_vote(session.history[-1] if session.history else None))
    if ballot is None:
        _render_finished_state(session, voted_count)
        return
    if not blind:
        session.revealed_cells.add(ballot.cell.id)
    # The replies marked for a partial tie, or None if one key press casts the vote.
    # They are indexes, so the key includes the reply ids: a retry reshuffles the replies.
    marked_key = f"marked {[reply.id for reply in ballot.replies]}"
    marked_indexes: set[int] | None = st.session_state.get(marked_key)
    with st.container(horizontal=True, gap="xsmall", vertical_alignment="center"):
        _render_vote_buttons(session, ballot, marked_key, marked_indexes)
    render_candidates(ballot, marked_indexes or (), blind=blind)


def _render_vote_buttons(
    session: VotingSession, ballot: VoteCandidates, marked_key: str, marked_indexes: set[int] | None
) -> None:
    def cast_vote(indexes: Sequence[int]) -> None:
        st.session_state.pop(marked_key, None)
        session.vote(ballot, indexes)

    def set_marked(indexes: set[int] | None) -> None:
        st.session_state[marked_key] = indexes

    # Widget keys include the cell id, so that a late click cannot apply to the next cell.
    cell_id, all_indexes = ballot.cell.id, range(len(ballot.replies))
    st.caption("Best:" if marked_indexes is None else "Tied:", width="content")
    for index in all_indexes:
        on_click = (
            partial(cast_vote, [index]) if marked_indexes is None else partial(set_marked, marked_indexes ^ {index})
        )
        label = (
            f"Reply {index + 1}"
            if marked_indexes is None
            else f"{'Unmark' if index in marked_indexes else 'Mark'} {index + 1}"
        )
        _render_button(label, str(index + 1) if index < _MAX_DIGIT_SHORTCUT else None, f"{index}-{cell_id}", on_click)
    st.space("small")
    if marked_indexes is not None:
        _render_button(
            f"Tie the {len(marked_indexes)} marked",
            "T",
            f"tie-{cell_id}",
            partial(cast_vote, sorted(marked_indexes)),
            disabled=len(marked_indexes) < 2,
        )
        _render_button("Stop marking", "M", f"some-{cell_id}", partial(set_marked, None))
        return
    _render_button("All tie", "T", f"tie-{cell_id}", partial(cast_vote, all_indexes))
    if len(all_indexes) > 2:
        _render_button("Some tie", "M", f"some-{cell_id}", partial(set_marked, set()))
    _render_button("All bad", "B", f"bad-{cell_id}", partial(cast_vote, ()))
    _render_button("Skip", "S", f"skip-{cell_id}", partial(session.skip, ballot))


def _render_button(
    label: str, shortcut: str | None, key: str, on_click: Callable[[], None], *, disabled: bool = False
) -> None:
    st.button(label, f"vote-{key}", on_click=display_errors()(on_click), shortcut=shortcut, disabled=disabled)


def _render_finished_state(session: VotingSession, voted_count: int) -> None:
    if not (voted_count or session.skipped_cell_ids):
        st.info(
            "Nothing to vote on yet. Ask two or more models the same prompt, or run a prompt set under Experiments."
        )
        return
    st.success("Only skipped cells are left." if session.skipped_cell_ids else "Every cell has your vote.")
    with st.container(horizontal=True):
        if voted_count and st.button(
            "See the leaderboard", type="primary", shortcut="L", on_click=_open_leaderboard_tab
        ):
            st.rerun()
        if session.skipped_cell_ids:
            st.button(
                f"Go back to {format_count(len(session.skipped_cell_ids), 'skipped cell')}",
                on_click=session.requeue_skipped,
            )


def _open_leaderboard_tab() -> None:
    st.session_state.tab = "Leaderboard"
