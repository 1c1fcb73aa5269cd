"""One row per connection, with its URL, billing and status."""

from functools import partial

import streamlit as st

from branchbook.core.formatting import format_count
from branchbook.providers.connections.discovery import ResolvedConnection
from branchbook.providers.connections.service import ConnectionService
from branchbook_app.components.widgets import display_errors, escape_markdown
from branchbook_app.pages.models.connection_form import render_edit_connection_form
from branchbook_app.pages.models.dialogs import close_dialog, open_dialog
from branchbook_app.server.app_state import get_workspace


def render_connection_list(resolved_connections: list[ResolvedConnection]) -> None:
    connections = get_workspace().connections
    with st.container(gap="xsmall"):
        for resolved in resolved_connections:
            with st.container(border=True, key=f"connection-{resolved.name}", gap="xsmall"):
                _render_row(connections, resolved)
        for name, error_message in connections.get_errors().items():
            if all(resolved.name != name for resolved in resolved_connections):
                st.warning(escape_markdown(error_message))


def _render_row(connections: ConnectionService, resolved: ResolvedConnection) -> None:
    name, editor = resolved.name, get_workspace().connection_editor
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(f"**{escape_markdown(name)}**", width=130)
        status = st.container(width=125)
        st.caption(escape_markdown(_format_summary(connections, resolved)), width="stretch")
        is_test_clicked = False
        if resolved.provider.has_server:
            with st.container(horizontal=True, width="content"):
                is_test_clicked = st.button("Test", key=f"test-{name}", type="tertiary", icon=":material/sync:")
                if st.button("Edit", key=f"edit-{name}", type="tertiary", icon=":material/edit:"):
                    open_dialog("Edit connection", partial(render_edit_connection_form, resolved))
                if st.button("Remove", key=f"remove-{name}", type="tertiary", icon=":material/delete:"):
                    open_dialog("Remove this connection?", partial(_render_removal_confirmation, resolved), "small")
    if is_test_clicked:
        with display_errors(), st.spinner("Asking for its models…"):
            count_text = format_count(len(editor.test_connection(name)), "chat model")
            st.success(f"It works: the server lists {count_text}. This test is free.")
    error_message = connections.get_errors().get(name)
    if error_message and not is_test_clicked:
        st.warning(escape_markdown(error_message))
    if error_message:
        status.badge("Check it" if connections.has_key(resolved.connection) else "No key", color="orange")
    elif connections.model_lists.is_loading(resolved):
        status.badge("Asking…", color="gray")
    else:
        model_count = len(connections.list_models_for(resolved))
        status.badge(format_count(model_count, "model"), color="green" if model_count else "gray")
        if not model_count:
            st.caption("It lists no models. Add one by name below.")


def _format_summary(connections: ConnectionService, resolved: ResolvedConnection) -> str:
    connection, source = resolved.connection, connections.keys.get_source(resolved)
    billing_text = {"key": "paid by use", "plan": connection.plan or "in a plan", "local": "free"}[connection.billing]
    address = connection.base_url.partition("://")[2]
    return " · ".join(filter(None, (connection.label, address, billing_text, source and f"key in {source}")))


def _render_removal_confirmation(resolved: ResolvedConnection) -> None:
    st.markdown(
        f"**{escape_markdown(resolved.name)}**, its pasted key and your settings for its models will be removed. "
        "Its replies stay in your notebooks."
    )
    with st.container(horizontal=True, horizontal_alignment="right"):
        if st.button("Keep it"):
            close_dialog()
        is_confirmed = st.button("Remove connection", type="primary")
    if is_confirmed:
        with display_errors():
            get_workspace().connection_editor.remove(resolved.name)
            close_dialog()
