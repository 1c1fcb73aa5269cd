"""The dialogs that add and edit a connection."""

from itertools import count
from typing import get_args

import streamlit as st

from branchbook.core.messages import ProtocolName
from branchbook.core.model import Billing
from branchbook.providers.catalog.config import ConnectionConfig
from branchbook.providers.catalog.providers import Provider, get_providers
from branchbook.providers.connections.credentials import KEYRING_SOURCE, KEYS_FILENAME
from branchbook.providers.connections.discovery import ResolvedConnection
from branchbook_app.components.widgets import display_errors, escape_markdown
from branchbook_app.pages.models.dialogs import close_dialog
from branchbook_app.pages.models.key_form import KEY_HELP, get_default_url
from branchbook_app.server.app_state import get_workspace

_BILLING_LABELS = {"key": "By use", "plan": "A flat-rate plan", "local": "Free, on my own machine"}


def render_add_connection_form() -> None:
    connections = get_workspace().connections
    labels = {name: provider.label for name, provider in get_providers().items() if provider.has_server}
    provider_id = st.selectbox("Provider", list(labels), format_func=labels.__getitem__)
    with display_errors():
        used_names = {connection.name for connection in connections.list_resolved(wait=0)}
        names = (provider_id if number == 1 else f"{provider_id}-{number}" for number in count(1))
        with st.form(f"add-{provider_id}", border=False):
            unused_name = next(name for name in names if name not in used_names)
            name = st.text_input(
                "Name", unused_name, key=f"new-name-{provider_id}", help="Its models are NAME/MODEL_ID."
            )
            key = st.text_input("API key", type="password", autocomplete="off", help=KEY_HELP)
            provider = get_providers()[provider_id]
            fields = _render_fields(provider, ConnectionConfig.model_construct(provider=provider_id), provider.billing)
            is_submitted = st.form_submit_button("Add", type="primary")
        if is_submitted:
            get_workspace().connection_editor.add(name.strip(), fields, key)
            close_dialog()


def render_edit_connection_form(connection: ResolvedConnection) -> None:
    connections = get_workspace().connections
    st.markdown(f"**{escape_markdown(connection.name)}** · {escape_markdown(connection.provider.label)}")
    with display_errors():
        source = connections.keys.get_source(connection)
        with st.form(f"change-{connection.name}", border=False):
            key = st.text_input(
                "API key",
                type="password",
                autocomplete="off",
                placeholder=source and f"Leave empty to keep the key in {source}",
                help=f"{KEY_HELP} After a change of host, paste it again.",
            )
            fields = _render_fields(connection.provider, connection.settings, connection.connection.billing)
            with st.container(horizontal=True):
                is_submitted = st.form_submit_button("Save", type="primary")
                should_delete_key = source in (KEYS_FILENAME, KEYRING_SOURCE) and st.form_submit_button(
                    "Forget the pasted key"
                )
        if is_submitted:
            # The lookup raises if the connection was removed concurrently, so that saving cannot recreate it.
            get_workspace().connection_editor.save(connections.get_resolved(connection.name).name, fields, key)
        if should_delete_key:
            connections.keys.delete_key(connection.name)
        if is_submitted or should_delete_key:
            close_dialog()


def _render_fields(provider: Provider, config: ConnectionConfig, initial_billing: Billing) -> dict[str, object]:
    """Return the entered settings. Default values are None, so they are omitted from config.toml."""
    left, right = st.columns([3, 2])
    base_url = left.text_input("Base URL", config.base_url or "", placeholder=get_default_url(provider) or "https://…")
    protocols = get_args(ProtocolName)
    protocol = right.selectbox(
        "Protocol",
        protocols,
        protocols.index(config.protocol or provider.protocol),
        lambda name: get_workspace().connection_editor.get_protocol_spec(name).label,
    )
    with st.expander("Key variable, billing and listing", expanded=bool(config.api_key_env or config.plan)):
        key_variable = st.text_input(
            "Key variable",
            config.api_key_env or "",
            placeholder=next(iter(provider.key_variables), "WORK_KEY"),
            help="The name of an environment variable that holds the key. A pasted key comes first.",
        )
        left, right = st.columns(2)
        billing = left.selectbox(
            "Paid", list(_BILLING_LABELS), list(_BILLING_LABELS).index(initial_billing), _BILLING_LABELS.__getitem__
        )
        plan = right.text_input("Name of the plan", config.plan or "", placeholder="Team Max").strip()
        discover = st.checkbox("Ask the server for its list of models", config.discover)
    if plan and not config.plan and billing == initial_billing:
        # As in config.toml, a plan name implies plan billing.
        billing = "plan"
    return {
        "provider": provider.id,
        "base_url": base_url.strip() or None,
        "protocol": None if protocol == provider.protocol else protocol,
        "api_key_env": key_variable.strip() or None,
        "billing": None if billing == initial_billing and not (config.billing or config.plan) else billing,
        "plan": (plan or None) if billing == "plan" else None,
        "discover": None if discover else False,
    }
