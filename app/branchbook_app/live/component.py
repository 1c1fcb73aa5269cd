"""Mounting a live region on a Streamlit page."""

from collections.abc import Callable
from typing import Literal

import streamlit as st

from branchbook.core.base_model import Json
from branchbook.core.ids import generate_id
from branchbook.core.tree import Tree
from branchbook_app.components.assets import load_component
from branchbook_app.live.view import compute_frame_version, get_cursor

_SCRIPTS = ("live/live.js", "live/dialog.js", "live/focus.js", "live/following.js", "components/plotting.js")


def render_live_region(
    name: Literal["notebook", "composer"],
    tree: Tree,
    on_click: Callable[[Json], None] | None = None,
    link_target: str | None = None,
) -> None:
    """`on_click` receives the clicks that need Streamlit. `link_target` is a cell or reply id to scroll to."""
    key = f"live-{name}"

    def handle_click() -> None:
        # Streamlit drops the state of a component that the previous run did not render, and may still call this.
        if on_click and (click := st.session_state.get(key, {}).get("click")):
            on_click(click)

    # The page takes the first idempotency key for a prompt from here, and each later one from the socket.
    first_key = st.session_state.setdefault("first_key", generate_id())
    cursor_id = f"{first_key}/{tree.notebook.id}"
    st.session_state.cursor = get_cursor(cursor_id)
    data = {
        "region": name,
        "notebook": tree.notebook.id,
        "frame": compute_frame_version(tree),
        "linked": link_target,
        "key": first_key,
        "cursor": cursor_id,
    }
    load_component("live", *_SCRIPTS)(key=key, data=data, on_click_change=handle_click)
