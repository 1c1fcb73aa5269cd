"""The page's open dialog. It is in session state, so that a background rerun does not close it and lose input."""

from collections.abc import Callable
from typing import Literal, NoReturn

import streamlit as st

from branchbook_app.pages.navigation import OPEN_DIALOG


def open_dialog(title: str, render: Callable[[], None], width: Literal["small", "medium"] = "medium") -> NoReturn:
    st.session_state[OPEN_DIALOG] = title, render, width
    st.rerun()


def show_dialog() -> None:
    if OPEN_DIALOG in st.session_state:
        title, render, width = st.session_state[OPEN_DIALOG]
        st.dialog(title, width=width, on_dismiss=_clear_dialog)(render)()


def close_dialog() -> NoReturn:
    _clear_dialog()
    st.rerun()


def _clear_dialog() -> None:
    st.session_state.pop(OPEN_DIALOG, None)
