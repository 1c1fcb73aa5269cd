"""The sidebar: the notebook list and search, and links to the other pages."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import streamlit as st
from markupsafe import Markup

from branchbook.core.queries import NotebookListItem, SearchResult
from branchbook.render.renderer import render_element
from branchbook_app.components.clickable_html import render_clickable_html
from branchbook_app.components.widgets import display_errors, render_icon_label
from branchbook_app.pages.navigation import PAGES, build_notebook_url, build_page, open_notebook
from branchbook_app.server.app_state import get_workspace

_PAGE_SIZE = 20
_SEARCH_STEP_SECONDS = 0.25
_NAV_TEMPLATE = Markup('<nav class="bb-links" aria-label="{}">{}</nav>')
_MORE_BUTTON_TEMPLATE = Markup('<button data-value="more">{}</button>')
_DELETED_SECTION_TEMPLATE = Markup("<details{}><summary>{}</summary>{}</details>")


def render_sidebar(current_path: str) -> None:
    _render_page_links(current_path)
    _render_notebook_list(None if current_path else st.query_params.get("notebook"))


@st.fragment
def _render_page_links(current_path: str) -> None:
    """A fragment, so that a click does not rerun the current page before navigating."""
    links = [_render_link("/", "new", render_icon_label("add", "New notebook"), False)]
    for path, (_, title, icon) in PAGES.items():
        links.append(_render_link(f"/{path}", path, render_icon_label(icon, title), path == current_path))
    clicked_value = render_clickable_html(_NAV_TEMPLATE.format("Pages", Markup().join(links)), "pages")
    if clicked_value in PAGES:
        st.switch_page(build_page(clicked_value))
    elif clicked_value:
        open_notebook()


@dataclass
class _IncrementalSearch:
    query: str
    steps: Iterator[SearchResult]
    result: SearchResult = field(default_factory=lambda: SearchResult((), 0))

    def needs_more(self, limit: int) -> bool:
        return self.result.progress < 1 and sum(not item.deleted for item in self.result.notebooks) <= limit

    def advance(self, limit: int) -> None:
        deadline = time.monotonic() + _SEARCH_STEP_SECONDS
        while self.needs_more(limit) and time.monotonic() < deadline:
            self.result = next(self.steps, SearchResult(self.result.notebooks, 1))


@st.fragment
@display_errors()
def _render_notebook_list(current_id: str | None) -> None:
    notebooks = get_workspace().notebooks
    query = st.text_input(
        "Search notebooks",
        type="search",
        placeholder="Search notebooks",
        label_visibility="collapsed",
        live=True,
        key="notebook_search",
        persist_state="session",
    )
    limit = st.session_state.setdefault("notebooks_listed", _PAGE_SIZE)
    search = st.session_state.pop("long_search", None)
    if not query.strip():
        items = notebooks.search(limit=limit + 1) + notebooks.search(deleted=True, limit=limit + 1)
        _render_results(items, limit, current_id, "Your notebooks will be listed here.")
        return
    if not (is_resumed := search and search.query == query):
        search = _IncrementalSearch(query, notebooks.search_incrementally(query))
        search.advance(limit)
    # A short search is repeated on each run, so that it includes the latest writes.
    if is_resumed or search.needs_more(limit):
        st.session_state.long_search = search
    if search.needs_more(limit):
        _render_search_progress(search, limit, current_id)
    else:
        _render_results(search.result.notebooks, limit, current_id, "No notebook has all of those words.")


@st.fragment(run_every=_SEARCH_STEP_SECONDS)
@display_errors()
def _render_search_progress(search: _IncrementalSearch, limit: int, current_id: str | None) -> None:
    _render_results(search.result.notebooks, limit, current_id, "")
    st.progress(search.result.progress, "Searching older notebooks")
    search.advance(limit)
    if not search.needs_more(limit):
        st.rerun()


def _render_results(items: Sequence[NotebookListItem], limit: int, current_id: str | None, empty_message: str) -> None:
    def render_links(notebooks: Sequence[NotebookListItem]) -> Markup:
        titles = ((item.id, render_element("span", "", item.title or "Untitled")) for item in notebooks[:limit])
        rows = Markup().join(
            _render_link(build_notebook_url(item), item, title, item == current_id) for item, title in titles
        )
        return (
            rows + _MORE_BUTTON_TEMPLATE.format(render_icon_label("expand_more", "Show more"))
            if len(notebooks) > limit
            else rows
        )

    active, deleted = [item for item in items if not item.deleted], [item for item in items if item.deleted]
    rows = render_links(active) or render_element("p", "bb-quiet", empty_message)
    if deleted:
        is_open = any(item.id == current_id for item in deleted) or min(limit, len(deleted)) > _PAGE_SIZE
        rows += _DELETED_SECTION_TEMPLATE.format(
            " open" if is_open else "", render_icon_label("delete", "Deleted"), render_links(deleted)
        )
    clicked_value = render_clickable_html(_NAV_TEMPLATE.format("Notebooks", rows), "notebooks")
    if clicked_value == "more":
        st.session_state.notebooks_listed += 2 * _PAGE_SIZE
        st.rerun()
    elif clicked_value:
        open_notebook(clicked_value)


def _render_link(path: str, value: str, label: Markup, is_current: bool) -> Markup:
    link = Markup('<a href="{}" data-value="{}" aria-current="{}">{}</a>')
    return link.format(path, value, "page" if is_current else "false", label)
