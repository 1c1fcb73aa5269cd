"""Spending limits, whether a model may switch to another, and backups."""

from io import BytesIO

import streamlit as st

from branchbook.core.ids import get_utc_now
from branchbook.providers.catalog.config import Config
from branchbook_app.components.file_uploader import render_drop_zone
from branchbook_app.components.number_fields import format_decimal, parse_decimal
from branchbook_app.components.widgets import display_errors, escape_markdown
from branchbook_app.server.app_state import get_workspace

_LIMIT_LABELS = {"notebook_usd": "For each notebook, in USD", "monthly_usd": "For each calendar month, in USD"}


def render_page() -> None:
    with st.container(width=720):
        st.title("Settings", anchor=False)
        # A backup can be restored even when the settings or the database cannot be read.
        with display_errors():
            _render_settings_form()
        _render_backup_panel()


def _render_settings_form() -> None:
    workspace = get_workspace()
    _sync_fields(workspace.connections.config)
    with st.form("settings", border=False), display_errors():
        st.header("Spending limits", anchor=False)
        st.caption(
            "Each paid call reserves the most that it can cost. Near a limit, a call waits for others or gets a lower "
            "output cap. Retries, summaries, judges and batches all count. Plans and local models never do."
        )
        with st.grid(2):
            limit_texts = {
                name: st.text_input(label, key=name, placeholder="No limit") for name, label in _LIMIT_LABELS.items()
            }
        # Filled last, so that it shows a limit that has just been saved.
        spend_container = st.container()
        st.header("Switching", anchor=False)
        switch_tool = st.toggle("Let a model switch to another when you ask it to", key="switch_tool")
        st.caption("In a one-lane notebook, this adds a tool and a short list of your models to each request.")
        if st.form_submit_button("Save", type="primary"):
            changes: dict[tuple[str, ...], object] = {("switch_tool",): None if switch_tool else False}
            for name, text in limit_texts.items():
                usd = parse_decimal(text, _LIMIT_LABELS[name])
                changes["limits", name] = None if usd is None else float(usd)
            workspace.connections.config_file.edit(changes)
            st.session_state["settings-in-file"] = {**limit_texts, "switch_tool": switch_tool}
            st.success("Saved.")
    with spend_container:
        _render_month_spend()


def _get_field_values(config: Config) -> dict[str, object]:
    limits = {name: format_decimal(usd) for name, usd in config.limits}
    return {**limits, "switch_tool": config.switch_tool}


def _sync_fields(config: Config) -> None:
    """Update unedited fields from `config`, so that Save does not revert a concurrent change."""
    state, current_values = st.session_state, _get_field_values(config)
    previous_values = state.get("settings-in-file", current_values)
    for name, value in current_values.items():
        if name not in state or state[name] == previous_values[name] != value:
            state[name] = value
    state["settings-in-file"] = current_values


def _render_month_spend() -> None:
    month = get_workspace().costs.get_monthly_spend()
    label = escape_markdown(f"This month: {month}")
    if month.limit_usd is None:
        st.caption(label)
    else:
        st.progress(min(1.0, month.used_fraction), label)


def _render_backup_panel() -> None:
    st.header("Backup", anchor=False)
    st.caption("One zip with every notebook, the ledger and these settings. Keys and downloaded models are left out.")
    with st.container(horizontal=True):
        name = f"branchbook-{get_utc_now().astimezone():%Y-%m-%d}.zip"
        st.download_button(
            "Save a backup", _create_backup, name, "application/zip", icon=":material/download:", on_click="ignore"
        )
        if st.button("Restore…", icon=":material/history:"):
            _open_restore_dialog()


def _create_backup() -> BytesIO:
    get_workspace().backups.write(file := BytesIO())
    return file


@st.dialog("Restore a backup", on_dismiss="rerun")
def _open_restore_dialog() -> None:
    form = st.empty()
    with form.container():
        st.caption("Use only a backup of your own: its settings can start programs, and say where your keys are sent.")
        with render_drop_zone("backup"):
            file = st.file_uploader("Backup", type="zip", label_visibility="collapsed")
        st.write(
            "The notebooks and settings that are here now are moved to a folder beside the new ones. What you have "
            "spent since the backup still counts against your limits."
        )
        is_clicked = st.button("Restore", type="primary", disabled=file is None)
    if is_clicked and file:
        with display_errors(), st.spinner("Checking the backup"):
            restored = get_workspace().backups.restore(file, replace=True)
            # Replace the form, so that its button cannot restore the backup twice.
            form.success(escape_markdown(str(restored)))
