"""A background job's progress, on any page."""

from typing import Any

import streamlit as st

from branchbook.core.formatting import format_count
from branchbook.core.system.jobs import Job
from branchbook_app.components.widgets import escape_markdown


@st.fragment(run_every=0.5)
def render_job_progress(job: Job[Any]) -> None:
    """Poll `job` and render its progress. When it finishes, rerun the whole page."""
    if job.finished:
        st.rerun()
    count_text = job.note or (f"{job.done:,} of {job.total:,}" if job.total else "Starting")
    failed_text = f", {job.failed:,} failed" if job.failed else ""
    is_cancelled = job.cancelled.is_set()
    is_draining = is_cancelled and job.in_flight_count > 0 and not job.stopped.is_set()
    draining_text = f". Waiting for {format_count(job.in_flight_count, 'call')} in flight" if is_draining else ""
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.progress(job.fraction, escape_markdown(f"{job.title}: {count_text}{failed_text}{draining_text}"))
        # These go before Cancel, so that the second click of a double click on Cancel lands on neither.
        if job.paused:
            st.button("Continue", f"continue-{id(job)}", type="primary", on_click=job.resume)
        elif is_draining:
            hint = "Stop the calls in flight. They may be billed, and give no answer."
            st.button("Stop now", f"stop-{id(job)}", help=hint, on_click=job.stop)
        label = "Cancelling…" if is_cancelled else "Cancel"
        st.button(label, f"cancel-{id(job)}", on_click=job.cancel, disabled=is_cancelled, width=120)
    if job.paused:
        st.warning(escape_markdown(f"Paused. {job.overrun}"), icon=":material/pause_circle:")
