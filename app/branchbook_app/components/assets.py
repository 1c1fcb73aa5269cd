"""The scripts and style sheets that run in the browser."""

from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any

import streamlit as st


@cache
def load_component(name: str, *scripts: str) -> Callable[..., Any]:
    """`scripts` are files of this package. They are joined into one module, so there is no build step."""
    source = "\n".join((files("branchbook_app") / script).read_text("utf-8") for script in scripts)
    # Our styles and plotly's are in the document's head, where a shadow root would not see them.
    return st.components.v2.component(f"branchbook_{name}", js=source, isolate_styles=False)


_STYLE_SHEETS = [
    ("branchbook.render", "prose.css"),
    ("branchbook.render", "notebook.css"),
    ("branchbook_app.components", "page.css"),
    ("branchbook_app.live", "live.css"),
    ("branchbook_app.live", "dialog.css"),
]


def add_styles() -> None:
    st.html(load_styles(*_STYLE_SHEETS))


@cache
def load_styles(*sheets: tuple[str, str]) -> str:
    """Join `sheets`, each a package and a file name, into one <style> element."""
    return "<style>" + "".join((files(package) / name).read_text("utf-8") for package, name in sheets) + "</style>"
