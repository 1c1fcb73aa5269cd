"""The Import page's lists: conversations found, imported and skipped."""

from collections.abc import Sequence
from dataclasses import dataclass

import streamlit as st

from branchbook.core.formatting import UNKNOWN, format_count
from branchbook.formats.importers.report import ImportItem, ImportReport, SkippedEntry
from branchbook_app.components.advice import add_page_advice
from branchbook_app.components.widgets import escape_markdown
from branchbook_app.pages.navigation import open_notebook

_STATUS_LABELS = {"new": "New", "here": "Already here", "deleted": "Deleted", "erased": "Erased"}
_MAX_VISIBLE_ROWS = 12
_MAX_VISIBLE_REASONS = 200


@dataclass(frozen=True)
class ImportSelection:
    entries: Sequence[ImportItem]
    is_explicit: bool
    includes_all: bool

    @property
    def label(self) -> str:
        if self.includes_all:
            return "Import" if len(self.entries) == 1 else f"Import all {len(self.entries):,}"
        return f"Import the {len(self.entries):,} {'ticked' if self.is_explicit else 'found'}"


def select_entries(entries: Sequence[ImportItem], key: str) -> ImportSelection:
    """The selection is stored by id under `key`, so that it persists when the search query changes."""
    if all(entry.is_votes for entry in entries):
        st.header(escape_markdown(", ".join(entry.title for entry in entries)), anchor=False)
        st.caption("Votes go onto the notebook that was shared, under the voter's name.")
        return ImportSelection(entries, False, True)
    sources = ", ".join(dict.fromkeys(entry.source for entry in entries))
    st.header(escape_markdown(f"{format_count(len(entries), 'conversation')} from {sources}"), anchor=False)
    query = ""
    if len(entries) > 1:
        hint = "Search titles, first prompts and models"
        query = st.text_input(
            hint, key=f"{key}-words", type="search", placeholder=hint, label_visibility="collapsed", live=True
        )
    matches = [entry for entry in entries if entry.matches_query(query)] if query else entries
    selected_ids: set[str] = st.session_state.setdefault(key, set())
    if matches:
        selected = _render_entry_table(matches, selected_ids, f"{key}-table-{query}")
        selected_ids.difference_update(entry.id for entry in matches)
        selected_ids.update(entry.id for entry in selected)
    else:
        st.caption("No title, first prompt or model has those words.")
    if any(entry.presence != "new" for entry in matches):
        st.caption("Those already here gain only what is new. Those that you deleted come back only if you tick them.")
    if selected_ids:
        return ImportSelection([entry for entry in entries if entry.id in selected_ids], True, False)
    return ImportSelection(matches, False, len(matches) == len(entries))


def _render_entry_table(entries: Sequence[ImportItem], selected_ids: set[str], key: str) -> list[ImportItem]:
    columns = {
        "Title": [entry.title or "Untitled" for entry in entries],
        "First prompt": [entry.opening for entry in entries],
        "Prompts": [entry.prompts for entry in entries],
        "Models": [", ".join(entry.models) or UNKNOWN for entry in entries],
        "Last used": [f"{entry.updated.astimezone():%Y-%m-%d}" if entry.updated else UNKNOWN for entry in entries],
        "State": [_STATUS_LABELS[entry.presence] for entry in entries],
    }
    widths = {"Title": 250, "First prompt": 270, "Prompts": 70, "Models": 150, "Last used": 95, "State": 100}
    state = st.dataframe(
        columns,
        hide_index=True,
        column_config={name: st.column_config.Column(width=width) for name, width in widths.items()},
        key=key,
        on_select="rerun",
        selection_default={
            "selection": {"rows": [index for index, entry in enumerate(entries) if entry.id in selected_ids]}
        },
        lazy=False,
        alt="The conversations in the file",
    )
    return [entries[index] for index in state["selection"]["rows"]]


def render_results(report: ImportReport) -> None:
    (st.success if report.imported else st.info)(escape_markdown(report.summary))
    for notice in report.notices:
        st.warning(escape_markdown(notice))
    rows = [
        (item.notebook, item.title, ("" if item.is_new else "added ") + item.counts_text) for item in report.imported
    ]
    rows += [(item.notebook, item.title, "nothing new") for item in report.unchanged if item.presence == "here"]
    with st.container(gap=None, key="rows-imported"):
        for index, (notebook_id, title, summary) in enumerate(rows[:_MAX_VISIBLE_ROWS]):
            label = f"{escape_markdown(title or 'Untitled')} &ensp; :gray[{summary}]"
            if st.button(
                label, f"imported-{index}", icon=":material/forum:", type="tertiary", width="stretch", wrap=False
            ):
                open_notebook(notebook_id)
    if len(rows) > _MAX_VISIBLE_ROWS:
        st.caption(
            f"And {len(rows) - _MAX_VISIBLE_ROWS:,} more. The search in the sidebar finds any of them by its words."
        )
    render_skipped(report.skipped)


def render_skipped(entries: Sequence[SkippedEntry]) -> None:
    if not entries:
        return
    reasons = [add_page_advice(entry.reason) for entry in sorted(entries, key=lambda entry: not entry.broken)]
    with st.expander(f"{len(reasons):,} that cannot be imported", len(reasons) <= 5, icon=":material/warning:"):
        overflow_note = (
            [f"And {len(reasons) - _MAX_VISIBLE_REASONS:,} more."] if len(reasons) > _MAX_VISIBLE_REASONS else []
        )
        st.text("\n".join(reasons[:_MAX_VISIBLE_REASONS] + overflow_note))
