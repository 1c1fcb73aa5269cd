"""The Experiments page's layout: the form beside the list of experiments, or one experiment's details."""

import streamlit as st

from branchbook.core.formatting import format_count, truncate_line
from branchbook.experiments.formatting import format_progress
from branchbook.experiments.service import ExperimentListItem
from branchbook_app.components.widgets import display_errors, escape_markdown, paginate
from branchbook_app.pages.experiments.detail import render_experiment
from branchbook_app.pages.experiments.forms import render_experiment_form
from branchbook_app.pages.experiments.widgets import navigate_to_experiment, open_started_experiment
from branchbook_app.server.app_state import get_workspace

_PAGE_SIZE = 12
_REFRESH_SECONDS = 2


def render_page() -> None:
    open_started_experiment()
    if experiment_id := st.query_params.get("experiment"):
        with st.container(width=1200):
            st.button(
                "All experiments",
                icon=":material/arrow_back:",
                type="tertiary",
                on_click=navigate_to_experiment,
                args=[None],
            )
            with display_errors():
                render_experiment(experiment_id)
        return
    st.title("Experiments", anchor=False)
    form_column, list_column = st.columns([3, 2], gap="large")
    with form_column, display_errors():
        render_experiment_form()
    with list_column:
        has_running = any(item.state == "running" for item in get_workspace().experiments.list_all())
        st.fragment(_render_experiment_list, run_every=_REFRESH_SECONDS if has_running else None)()


def _render_experiment_list() -> None:
    items = get_workspace().experiments.list_all()
    if not items:
        st.caption("Experiments that you start here or from the command line are listed here, with their results.")
    for state in ("running", "unfinished", "finished"):
        if group := [item for item in items if item.state == state]:
            st.markdown(f"**{state.capitalize()}**")
            rows, page_items = st.container(gap=None, key=f"rows-{state}"), paginate(group, _PAGE_SIZE, f"page-{state}")
            with rows:
                for item in page_items:
                    _render_row(item)


def _render_row(item: ExperimentListItem) -> None:
    experiment = item.experiment
    created_text = f"{experiment.created.astimezone():%d %b, %H:%M}"
    details = (
        experiment.kind.capitalize(),
        format_count(len(experiment.lanes), "model"),
        format_progress(item.progress),
        created_text,
    )
    job = get_workspace().experiments.find_job(experiment.id)
    status = ":orange[Paused: past its quote] " if job and job.paused else ""
    title = escape_markdown(truncate_line(experiment.title, 56) or "Untitled")
    label = f"{title}  \n:small[{status}:gray[{escape_markdown(' · '.join(details))}]]"
    if st.button(label, key=f"open-{experiment.id}", type="tertiary", width="stretch", wrap=True):
        navigate_to_experiment(experiment.id)
        st.rerun()
