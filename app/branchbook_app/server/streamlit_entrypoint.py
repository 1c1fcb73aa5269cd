"""The script that Streamlit runs: the layout shared by all pages."""

import streamlit as st

from branchbook_app.components.assets import add_styles, load_component
from branchbook_app.components.widgets import display_errors
from branchbook_app.pages.navigation import OPEN_DIALOG, PAGES, build_notebook_page, build_page
from branchbook_app.server.app_state import import_app_module

st.set_page_config(layout="wide", initial_sidebar_state=260)
add_styles()
load_component("input_focus", "components/input_focus.js")(key="input-focus")
page = st.navigation([build_notebook_page(), *map(build_page, PAGES)], position="hidden")
if st.session_state.get("address") != page.url_path:
    # The browser's Back button leaves a page without dismissing its dialog.
    st.session_state.pop(OPEN_DIALOG, None)
    st.session_state.address = page.url_path
with display_errors():
    page.run()
# Last, so that the page itself never waits for a search.
with st.sidebar:
    import_app_module("pages.sidebar").render_sidebar(page.url_path)
