"""Long lists of cells, a page at a time."""

from collections.abc import Callable, Sequence

import streamlit as st
from markupsafe import Markup

from branchbook.core.feedback import Scope
from branchbook.core.formatting import format_count, truncate_line
from branchbook.core.notebook import Cell
from branchbook.render.renderer import render_element
from branchbook_app.components.review_widgets import show_html
from branchbook_app.components.widgets import paginate
from branchbook_app.pages.navigation import build_notebook_url
from branchbook_app.server.app_state import get_workspace

_PAGE_SIZE = 20


def get_revealed_cells() -> set[str]:
    return get_workspace().reviews.revealed_cells


def render_paginated_cells[T](
    items: Sequence[tuple[str, T]], render_item: Callable[[T], Markup], scope: Scope, key: str
) -> None:
    """`items` are (cell id, item) pairs. They name models, so unvoted cells are hidden to keep voting blind."""
    unvoted_ids = {cell for cell, _ in items} & {
        cell_ref.cell for cell_ref in get_workspace().reviews.list_unvoted_cells(scope)
    }
    label = f"Show the {format_count(len(unvoted_ids), 'cell')} that I have not voted on, with their names"
    if unvoted_ids and not st.toggle(label, key=f"unvoted-{key}-{scope}"):
        items = [(cell, item) for cell, item in items if cell not in unvoted_ids]
    list_container, page_items = st.container(), paginate(items, _PAGE_SIZE, key)
    get_revealed_cells().update(cell for cell, _ in page_items)
    with list_container:
        show_html(*(render_item(item) for _, item in page_items))


def render_cell_item(cell: Cell, *content: str) -> Markup:
    link = Markup('<a href="{}">{}</a>').format(
        build_notebook_url(cell.notebook, cell=cell.id), truncate_line(cell.text, 140) or "Prompt"
    )
    return render_element("div", "bb-listed", link, *content)
