"""Uploading or typing a prompt set, choosing its columns and encoding, and previewing how it was read."""

from collections.abc import Sequence
from dataclasses import replace

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from branchbook.core.errors import InputError
from branchbook.core.formatting import format_count, truncate_line
from branchbook.core.text_decoding import SUGGESTED_ENCODINGS
from branchbook.experiments.datasets.parsers import SUFFIXES, read_table
from branchbook.experiments.datasets.prompts import MissingColumnError, PromptRow, PromptSet, read_prompt_set
from branchbook.experiments.datasets.table import MAX_BYTES, ROLE_KEYS
from branchbook_app.components.file_uploader import render_drop_zone
from branchbook_app.components.tables import show_table
from branchbook_app.components.widgets import display_errors, escape_markdown

_PREVIEW_ROW_COUNT = 3
_TITLE_LENGTH = 60


def render_prompt_set_input() -> PromptSet | None:
    with render_drop_zone("prompts"):
        upload = st.file_uploader("Prompt set", SUFFIXES, max_upload_size=MAX_BYTES // 1024**2)
    if upload is None:
        st.caption(
            "A table with a `prompt` column, and optionally `system`, `expected` and `tags`; "
            "or text with a prompt on each line."
        )
    with display_errors():
        if prompts := _read_with_options(upload) if upload else _read_prompt_text_area():
            _show_preview(prompts)
            # The preview has shown the notes, so the quote does not repeat them.
            return replace(prompts, notes=())
    return None


def _read_prompt_text_area() -> PromptSet | None:
    hint = "One on each line. Divide longer ones with a line of ---"
    if not (text := st.text_area("Or type the prompts", placeholder=hint)).strip():
        return None
    # The suffix keeps a prompt with commas from being read as a table.
    prompts = read_prompt_set("Typed prompts.txt", text.encode(errors="replace"), encoding="utf-8")
    return replace(prompts, name=truncate_line(prompts.rows[0].prompt, _TITLE_LENGTH))


def _read_with_options(upload: UploadedFile) -> PromptSet | None:
    file_id = upload.file_id
    column_slot, expected_slot, encoding_slot = st.columns(3)
    encoding = encoding_slot.selectbox(
        "Encoding",
        SUGGESTED_ENCODINGS,
        None,
        key=f"encoding-{file_id}",
        placeholder="Automatic",
        accept_new_options=True,
        disabled=upload.name.lower().endswith((".xlsx", ".xlsm")),
    )
    columns, needs_column = _read_columns(file_id, upload, encoding)
    hint = "Which column has the prompts?" if needs_column else "prompt"
    column = column_slot.selectbox("Column", columns, None, key=f"column-{file_id}", placeholder=hint)
    expected_column = expected_slot.selectbox(
        "Expected answers",
        [*columns, ""],
        None,
        format_func=lambda heading: heading or "(none)",
        key=f"expected-{file_id}",
        placeholder="Automatic",
    )
    template = st.text_area("Or a template", height="content", placeholder=f"Summarise: {{{{{columns[0]}}}}}").strip()
    if needs_column and not (column or template):
        return None
    try:
        return _read_upload(file_id, upload, None if template else column, template or None, expected_column, encoding)
    except MissingColumnError as error:
        st.error(escape_markdown(f"{error.cause} Use one of those in the template."), icon=":material/error:")
        return None


@st.cache_resource(max_entries=4, ttl=600, show_spinner=False)
def _read_columns(file_id: str, _upload: UploadedFile, encoding: str | None) -> tuple[Sequence[str], bool]:
    """Return the file's headings, and whether the user has to choose the prompt column."""
    try:
        return _read_upload(file_id, _upload, None, None, None, encoding).columns, False
    except MissingColumnError as error:
        return error.columns, True
    except InputError:
        # A template or another column may avoid a row's error, which is reported below the options.
        if columns := read_table(_upload.name, _upload.getvalue(), ROLE_KEYS["prompt"], encoding).columns:
            return columns, False
        raise


@st.cache_resource(max_entries=4, ttl=600, show_spinner="Reading the file")
def _read_upload(
    file_id: str,
    _upload: UploadedFile,
    column: str | None,
    template: str | None,
    expected_column: str | None,
    encoding: str | None,
) -> PromptSet:
    data = _upload.getvalue()
    return read_prompt_set(_upload.name, data, column, template, expected_column=expected_column, encoding=encoding)


def _show_preview(prompts: PromptSet) -> None:
    rows = list(map(_format_row, prompts.rows[:_PREVIEW_ROW_COUNT]))
    fields = [name for name in rows[0] if any(getattr(row, name) for row in prompts.rows)]
    show_table(fields, [[truncate_line(row[name], 110) for name in fields] for row in rows], wrap_text=True)
    suffix = f", of which these are the first {len(rows)}" if len(prompts.rows) > len(rows) else ""
    count = format_count(len(prompts.rows), "prompt") + suffix
    st.caption(escape_markdown(". ".join(filter(None, (count, " ".join(prompts.notes))))))


def _format_row(row: PromptRow) -> dict[str, str]:
    return {
        "prompt": row.prompt,
        "system": row.system,
        "expected": " or ".join((row.expected, *row.alternatives)),
        "checks": ", ".join(f"{'not ' * check.negated}{check.kind} {check.value}" for check in row.checks),
        "tags": ", ".join(row.tags),
    }
