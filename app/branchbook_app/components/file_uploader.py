"""File uploaders that a screen reader can name."""

from collections.abc import Iterator
from contextlib import contextmanager

import streamlit as st

from branchbook_app.components.assets import load_component


@contextmanager
def render_drop_zone(key: str) -> Iterator[None]:
    """Wrap an `st.file_uploader`. `key` must be unique on the page."""
    with st.container(gap=None):
        yield
        load_component("drop_zone", "components/file_uploader.js")(key=f"drop-zone-{key}")
