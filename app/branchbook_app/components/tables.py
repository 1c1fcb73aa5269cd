"""HTML tables for every page. Streamlit's native tables use a canvas, and cannot align a heading."""

from collections.abc import Iterable, Mapping, Sequence

import streamlit as st
from markupsafe import Markup

from branchbook.render.renderer import render_element, render_scroll_container
from branchbook_app.components.clickable_html import render_clickable_html

_CELL = Markup('<{0} class="{1}" data-heading="{2}">{3}</{0}>')


def render_table(headings: Sequence[str], rows: Iterable[Sequence[str]], *, stack_on_mobile: bool = False) -> Markup:
    """A column is right-aligned if its entry in `headings` starts with ">".

    With `stack_on_mobile`, a narrow screen shows each row as a block, so that no value overflows.
    """
    names = [heading.removeprefix(">") for heading in headings]
    classes = ["bb-right" if heading.startswith(">") else "" for heading in headings]

    def render_row(tag: str, cells: Iterable[str]) -> Markup:
        # The heading of a column of buttons or remarks is an ordinary cell, since it names nothing.
        columns = zip(classes, names, cells, strict=True)
        return render_element(
            "tr",
            "",
            *(_CELL.format(tag if cell else "td", cell_class, name, cell) for cell_class, name, cell in columns),
        )

    head = render_element("thead", "", render_row("th", names))
    css_class = "bb-scores bb-stacks" if stack_on_mobile else "bb-scores"
    return render_scroll_container(
        "bb-scrolls", render_element("table", css_class, head, *(render_row("td", cells) for cells in rows))
    )


def show_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], *, wrap_text: bool = False, stack_on_mobile: bool = False
) -> None:
    st.html(
        render_element(
            "div", "bb bb-wraps" if wrap_text else "bb", render_table(headings, rows, stack_on_mobile=stack_on_mobile)
        )
    )


def select_row(headings: Sequence[str], rows: Mapping[str, Sequence[str]], label: str, key: str) -> str | None:
    """Add a `label` button to each of `rows`. Return the clicked row's key, since its index may have changed."""
    button = Markup('<button class="bb-main" data-value="{0}" aria-label="{1}: {2}">{1}</button>')
    rows_with_buttons = [[*cells, button.format(name, label, cells[0])] for name, cells in rows.items()]
    clicked_key = render_clickable_html(render_table([*headings, ">"], rows_with_buttons), key)
    return clicked_key if clicked_key in rows else None
