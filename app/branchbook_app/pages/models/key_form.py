"""The form that creates a first connection from an API key."""

import streamlit as st

from branchbook.core.errors import InputError
from branchbook.providers.catalog.providers import Provider, get_providers
from branchbook.providers.catalog.urls import get_origin, get_url_override
from branchbook_app.components.widgets import display_errors
from branchbook_app.server.app_state import get_workspace

KEY_HELP = "Kept in the system keyring, or in a file that only you can read. Sent only to this connection."


def render_key_form() -> None:
    """Render the provider and key fields. Once the key is saved, the page reruns with that provider's models."""
    labels = {
        name: _format_provider_label(provider)
        for name, provider in get_providers().items()
        if provider.needs_key and provider.urls[provider.protocol]
    }
    # A new form after each success, so that the key leaves the browser and the session.
    form_version = st.session_state.setdefault("key_form_round", 0)
    with st.form(f"paste_key_{form_version}", border=False):
        with st.container(horizontal=True, vertical_alignment="bottom"):
            provider = st.selectbox("Provider", list(labels), format_func=labels.__getitem__, width=190)
            key = st.text_input("API key", type="password", autocomplete="off", help=KEY_HELP)
            is_submitted = st.form_submit_button("Connect", type="primary")
        if is_submitted:
            with display_errors(), st.spinner("Checking the key…"):
                get_workspace().connection_editor.connect(provider, key)
                st.session_state.key_form_round += 1
                st.rerun()


def get_default_url(provider: Provider) -> str:
    """The base URL of a connection to `provider` that configures none."""
    try:
        return get_url_override(provider, get_workspace().connections.environ) or provider.urls[provider.protocol]
    except InputError:
        return provider.urls[provider.protocol]


def _format_provider_label(provider: Provider) -> str:
    """Include the host if an environment variable overrides it, so that no key is sent to a gateway unknowingly."""
    host = get_origin(get_default_url(provider))
    is_overridden = host != get_origin(provider.urls[provider.protocol])
    return f"{provider.label} at {host.partition('://')[2]}" if is_overridden else provider.label
