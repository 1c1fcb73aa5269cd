"""The Models page's layout."""

import streamlit as st

from branchbook.providers.connections.service import ConnectionService
from branchbook_app.components.widgets import display_errors, escape_markdown
from branchbook_app.pages.models.connection_form import render_add_connection_form
from branchbook_app.pages.models.connection_list import render_connection_list
from branchbook_app.pages.models.dialogs import open_dialog, show_dialog
from branchbook_app.pages.models.key_form import render_key_form
from branchbook_app.pages.models.local_models import render_local_models
from branchbook_app.pages.models.model_table import render_model_table
from branchbook_app.pages.navigation import OPEN_DIALOG
from branchbook_app.server.app_state import get_workspace


def render_page() -> None:
    connections = get_workspace().connections
    with st.container(horizontal=True, vertical_alignment="center"):
        st.title("Models", anchor=False, width="stretch")
        if st.button("Add connection", icon=":material/add:", type="primary"):
            open_dialog("Add a connection", render_add_connection_form)
    show_dialog()
    with display_errors():
        with st.spinner("Asking your connections for their models…"):
            resolved_connections = connections.list_resolved()
        st.header("Connections", anchor=False)
        if resolved_connections or connections.get_errors():
            render_connection_list(resolved_connections)
        else:
            st.caption("None yet. Paste a key, start Ollama or LM Studio, or download a model below.")
            render_key_form()
        if any(map(connections.model_lists.is_loading, resolved_connections)):
            _poll_model_lists(connections)
        if resolved_connections:
            st.header("Windows, capabilities and prices", anchor=False)
            render_model_table()
    st.header("On this computer", anchor=False)
    render_local_models()
    st.caption(f"Settings are kept in {escape_markdown(str(connections.config_file.path))}")


@st.fragment(run_every=1)
def _poll_model_lists(connections: ConnectionService) -> None:
    # Rerendering a dialog can clear the focused field. Closing the dialog reruns the page anyway.
    if OPEN_DIALOG in st.session_state:
        return
    with display_errors():
        if not any(map(connections.model_lists.is_loading, connections.list_resolved(wait=0))):
            st.rerun()
