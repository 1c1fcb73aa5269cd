"""The app's pages. Each is imported when it is first opened, which keeps start-up short."""

from urllib.parse import urlencode

import streamlit as st

from branchbook_app.server.app_state import import_app_module

# By URL path: the page's package, title and sidebar icon.
PAGES = {
    "experiments": ("experiments", "Experiments", "science"),
    "review": ("review", "Review", "how_to_vote"),
    "costs": ("costs", "Costs", "payments"),
    "import": ("imports", "Import", "upload_file"),
    "models": ("models", "Models", "hub"),
    "settings": ("settings", "Settings", "settings"),
}
# The session state key of the open dialog, which persists across reruns until the page changes.
OPEN_DIALOG = "open-dialog"


def build_notebook_page() -> st.Page:
    return _create_page("notebook", "Branchbook", None)


def build_page(url_path: str) -> st.Page:
    package, title, _ = PAGES[url_path]
    return _create_page(package, title, url_path)


def build_notebook_url(notebook_id: str, *, cell: str | None = None, reply: str | None = None) -> str:
    """The root-relative URL of the notebook `notebook_id`, or of `cell` or `reply` in it."""
    return "/?" + urlencode(_build_query_params(notebook_id, cell, reply))


def open_notebook(notebook_id: str | None = None, *, cell: str | None = None, reply: str | None = None) -> None:
    """Navigate to the notebook `notebook_id`, or to a new notebook if it is None."""
    st.session_state.pop("draft", None)
    st.switch_page(build_notebook_page(), query_params=_build_query_params(notebook_id, cell, reply))


def _build_query_params(notebook_id: str | None, cell: str | None, reply: str | None) -> dict[str, str]:
    return {name: value for name, value in {"notebook": notebook_id, "cell": cell, "reply": reply}.items() if value}


def _create_page(package: str, title: str, url_path: str | None) -> st.Page:
    def render() -> None:
        import_app_module(f"pages.{package}.page").render_page()

    # It has no icon: Streamlit would fetch that from Google, to show in the browser's tab.
    return st.Page(render, title=title, url_path=url_path, default=url_path is None)
