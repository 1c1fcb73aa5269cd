"""Widgets and navigation that the form and the detail view share."""

import re

import streamlit as st

from branchbook.experiments.cost_estimate import ExperimentQuote
from branchbook.experiments.formatting import FormattedTable, build_quote_table
from branchbook.experiments.service import ExperimentProposal
from branchbook_app.components.advice import add_page_advice
from branchbook_app.components.quoted_button import render_quoted_button
from branchbook_app.components.tables import show_table
from branchbook_app.components.widgets import escape_markdown


def show_report_table(table: FormattedTable) -> None:
    # The engine's headings are in lower case, for the terminal.
    headings = [re.sub(r"^>?[a-z](?!\d)", lambda match: match[0].upper(), heading) for heading in table.headings]
    show_table(headings, table.rows, wrap_text=True, stack_on_mobile=headings[0] == "Model")


def navigate_to_experiment(experiment_id: str | None) -> None:
    st.query_params.from_dict({"experiment": experiment_id} if experiment_id else {})


def render_quote_and_start_button(proposal: ExperimentProposal | None, label: str, key: str) -> None:
    """Render the quote and the button that starts `proposal`. `proposal` is None while the form is incomplete."""
    quote = proposal.quote if proposal else ExperimentQuote([])
    with st.container():
        if quote.lanes:
            show_report_table(build_quote_table(quote))
        for note in quote.notes:
            st.caption(escape_markdown(add_page_advice(note)))
        for problem in quote.problems:
            st.error(escape_markdown(add_page_advice(problem)), icon=":material/error:")
        if proposal is None:
            st.caption("The quote appears here once the prompts and the models are chosen.")
    caption = escape_markdown(str(quote)) if quote.calls else "There is nothing left to ask." if proposal else ""
    if not render_quoted_button("Resume" if proposal and proposal.is_resume else label, key, quote.quotes, caption):
        return
    if proposal is None or quote.problems or not quote.calls:
        st.warning("Nothing was started. Complete or correct the form above.")
        return
    # A second click can abort this script run at any Streamlit call, so there is none between the next steps.
    started_ids = _get_started_ids()
    proposal.start(pause_on_overrun=True)
    started_ids.append(proposal.experiment.id)
    st.rerun()


def open_started_experiment() -> None:
    if started_ids := _get_started_ids():
        navigate_to_experiment(started_ids[-1])
        started_ids.clear()


def _get_started_ids() -> list[str]:
    started_ids: list[str] = st.session_state.setdefault("started-experiments", [])
    return started_ids
