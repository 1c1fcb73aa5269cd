"""Small helpers that every page uses."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import ceil

import streamlit as st
from markupsafe import Markup

from branchbook import BranchbookError
from branchbook.core.formatting import truncate_line
from branchbook_app.components.advice import add_page_advice

_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
# Streamlit turns these into arrows, dashes, emoji and icons even when they are escaped.
_LIGATURE = re.compile(r"(?<=[<>=-])(?=[<>=-])|(?<=:)(?=[\w+-]+[:/])")
_WORD_JOINER = "\u2060"


def escape_markdown(text: str) -> str:
    """Escape `text` for a label, caption or alert, which Streamlit parses as Markdown."""
    return _PUNCTUATION.sub(r"\\\g<0>", _LIGATURE.sub(_WORD_JOINER, text))


@contextmanager
def display_errors() -> Iterator[None]:
    """Catch a BranchbookError, show its message, and continue rendering the page."""
    try:
        yield
    except BranchbookError as error:
        st.error(escape_markdown(add_page_advice(str(error))), icon=":material/error:")


def render_icon_label(name: str, label: str) -> Markup:
    """HTML for a button or link: the icon `name`, from Streamlit's Material Symbols font, and `label`."""
    return Markup('<i class="bb-icon" aria-hidden="true" translate="no">{}</i><span>{}</span>').format(name, label)


def paginate[T](items: Sequence[T], page_size: int, key: str) -> Sequence[T]:
    """Return the selected page of `items`, and render a pager if there are more than `page_size`."""
    page_count = ceil(len(items) / page_size)
    start = (st.pagination(page_count, key=f"{key}-{page_count}") - 1) * page_size if page_count > 1 else 0
    return items[start : start + page_size]


def format_notebook_label(notebook_id: str, title: str) -> str:
    """Streamlit identifies an option by its label, so each label must be unique and stable."""
    return f"{truncate_line(title, 48) or 'Untitled'} · {notebook_id[-4:]}"


def sync_option_labels(key: str, labels: Mapping[str, str]) -> None:
    """Call before rendering the widget `key`. The browser stores a selection by label, so resend it on a rename."""
    state = st.session_state
    if key in state and state.get(f"labels of {key}") != labels:
        state[key] = state[key]
    state[f"labels of {key}"] = labels
