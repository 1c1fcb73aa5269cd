"""One experiment: its progress, its results, and the form that resumes it."""

import streamlit as st

from branchbook import BranchbookError
from branchbook.core.experiment import Experiment
from branchbook.core.formatting import format_count
from branchbook.experiments import formatting
from branchbook.experiments.results import ExperimentResults
from branchbook.render.charts.experiment_charts import (
    build_cumulative_cost_chart,
    build_distribution_chart,
    select_chart_measures,
)
from branchbook_app.components.advice import add_page_advice
from branchbook_app.components.charts import is_dark_theme, render_chart
from branchbook_app.components.job_progress import render_job_progress
from branchbook_app.components.widgets import display_errors, escape_markdown
from branchbook_app.pages.experiments.lineup import render_concurrency_field, render_unpriced_checkbox
from branchbook_app.pages.experiments.widgets import render_quote_and_start_button, show_report_table
from branchbook_app.pages.navigation import build_page, open_notebook
from branchbook_app.server.app_state import get_workspace

_REFRESH_SECONDS = 3


def render_experiment(experiment_id: str) -> None:
    experiments = get_workspace().experiments
    item = experiments.build_list_item(experiments.get(experiment_id))
    experiment, job = item.experiment, experiments.find_job(item.experiment.id)
    _render_heading(experiment)
    if job and not job.finished:
        render_job_progress(job)
    elif job and isinstance(error := job.outcome.exception(), Exception):
        cause = str(error) if isinstance(error, BranchbookError) else f"Branchbook failed ({type(error).__name__})."
        st.error(escape_markdown(f"It stopped early. {add_page_advice(cause)}"), icon=":material/error:")
    if item.state == "running":
        _render_running_results(experiment, is_in_this_process=bool(job and not job.finished))
        return
    results = experiments.get_results(experiment.id)
    st.markdown(f"**{item.state.capitalize()}:** {escape_markdown(formatting.format_progress(results.progress))}")
    for problem in formatting.list_problems(results):
        st.warning(escape_markdown(add_page_advice(problem)))
    if results.progress.waiting or results.progress.failed:
        with st.container(border=True), display_errors():
            _render_resume_form(results)
    _render_tables(results)
    _render_charts(results)


def _render_heading(experiment: Experiment) -> None:
    history = "its own answers" if experiment.history == "own" else "the original answers"
    description = {
        "repeat": f"Repeat · {format_count(experiment.times, 'time')} for each model",
        "replay": f"Replay · {format_count(len(experiment.cells), 'turn')}, each model on {history}",
        "batch": f"Batch · {format_count(len(experiment.cells), 'prompt')}",
    }[experiment.kind]
    with st.container(horizontal=True, vertical_alignment="center"):
        with st.container(gap=None):
            st.title(escape_markdown(experiment.title or "Untitled"), anchor=False)
            st.caption(escape_markdown(f"{description} · {experiment.created.astimezone():%d %b %Y, %H:%M}"))
        if st.button("Open the notebook", icon=":material/menu_book:"):
            open_notebook(experiment.notebook, cell=experiment.cells[0])
        can_compare = len(experiment.lanes) > 1 or bool(experiment.originals)
        if can_compare and st.button("Review the answers", icon=":material/how_to_vote:"):
            st.switch_page(build_page("review"), query_params={"notebook": experiment.notebook})


@st.fragment(run_every=_REFRESH_SECONDS)
@display_errors()
def _render_running_results(experiment: Experiment, *, is_in_this_process: bool) -> None:
    experiments = get_workspace().experiments
    results = experiments.get_results(experiment.id)
    if not is_in_this_process:
        if not experiments.is_running(experiment.id):
            st.rerun()
        label = f"Running in another process, where Ctrl-C cancels it: {formatting.format_progress(results.progress)}"
        st.progress(results.progress.done / experiment.trial_count, escape_markdown(label))
    show_report_table(formatting.build_totals_table(results))


def _render_resume_form(results: ExperimentResults) -> None:
    experiment, counts = results.experiment, results.progress
    label = f"{'Also try' if counts.waiting else 'Try'} {formatting.format_retry_label(results)}"
    retry_failed = bool(counts.failed) and st.checkbox(label, key=f"again-{experiment.id}-{counts.done}")
    if retry_failed or counts.waiting:
        with st.expander("Settings"):
            with st.container(width=200):
                concurrency = render_concurrency_field()
            allow_unpriced = render_unpriced_checkbox()
        experiments = get_workspace().experiments
        proposal = experiments.resume(
            experiment.id, again=retry_failed, concurrency=concurrency, allow_unpriced=allow_unpriced
        )
        render_quote_and_start_button(proposal, "Resume", f"resume-{experiment.id}")


def _render_tables(results: ExperimentResults) -> None:
    show_report_table(formatting.build_totals_table(results))
    if results.experiment.kind == "repeat" and results.progress.done:
        show_report_table(formatting.build_statistics_table(results))
    for note in formatting.list_notes(results):
        st.caption(escape_markdown(note))


def _render_charts(results: ExperimentResults) -> None:
    if not results.progress.done:
        return
    colours, dark = get_workspace().preferences.get_colours(), is_dark_theme()
    if results.experiment.kind == "replay":
        render_chart(build_cumulative_cost_chart(results, colours, dark=dark), "running-cost")
    with st.grid(2, min_column_width=380):
        for measure in select_chart_measures(results):
            render_chart(build_distribution_chart(results, measure, colours, dark=dark), f"spread-{measure}")
