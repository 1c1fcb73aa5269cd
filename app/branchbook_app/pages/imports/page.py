"""The import workflow: selecting files, selecting their conversations, and showing the results."""

from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from branchbook.core.hosts import is_loopback_host
from branchbook.core.ids import generate_id
from branchbook.core.system.jobs import Job
from branchbook.core.text_decoding import SUGGESTED_ENCODINGS
from branchbook.formats.importers.report import ImportContents, ImportItem, ImportReport
from branchbook_app.components.file_uploader import render_drop_zone
from branchbook_app.components.job_progress import render_job_progress
from branchbook_app.components.widgets import display_errors, escape_markdown
from branchbook_app.pages.imports import tables
from branchbook_app.server.app_state import get_workspace

# Jobs on small files finish within this time, and need no progress bar.
_SYNC_WAIT_SECONDS = 0.4
_MAX_FILE_NAME_BYTES = 200
_SOURCES_HELP = """
| From | The file |
|---|---|
| ChatGPT | The zip from *Settings › Data controls › Export data*, or its `conversations.json` |
| Claude.ai | The conversations zip from *Settings › Privacy › Export data* |
| Gemini | The zip from Google Takeout, with *My Activity › Gemini Apps* in JSON format |
| Open WebUI, LibreChat | A JSON export of one chat or of all |
| Google AI Studio | Files, or a zip, from the *Google AI Studio* folder in Drive |
| `llm` | The output of `llm logs -n 0 --json --expand` |
| Your own code | OpenAI-style or LangChain messages, Anthropic requests, or the Context of ktsoator/or |
| Branchbook | A shared page, a notebook's JSON, or a colleague's votes |
"""


@dataclass
class _SelectedFiles:
    paths: list[Path]
    scan_job: Job[ImportContents]
    # Holds uploaded files, and is deleted when it is garbage collected.
    upload_directory: TemporaryDirectory[str] | None = None
    encoding: str | None = None
    id: str = field(default_factory=generate_id)

    @property
    def may_have_more_conversations(self) -> bool:
        """False for a file of one conversation."""
        is_scan_complete = self.scan_job.finished and not self.scan_job.cancelled.is_set()
        return not is_scan_complete or len(self.scan_job.wait().entries) > 1


def render_page() -> None:
    imports = get_workspace().imports
    with st.container(width=1000), display_errors():
        st.title("Import", anchor=False)
        st.caption("Carry on any conversation with any model. Nothing in a file is fetched or run.")
        if imports.latest_job and not imports.latest_job.finished:
            st.session_state.importing = imports.latest_job
        import_job: Job[ImportReport] | None = st.session_state.get("importing")
        if import_job and not import_job.finished:
            render_job_progress(import_job)
            st.caption("You can use the rest of Branchbook meanwhile. Cancelling keeps what has arrived.")
            return
        _render_file_inputs()
        selected_files: _SelectedFiles | None = st.session_state.get("import_chosen")
        if import_job:
            tables.render_results(import_job.wait())
            if selected_files and selected_files.may_have_more_conversations:
                st.button("Pick more from the same file", icon=":material/checklist:", on_click=_restart_scan)
        elif selected_files:
            _render_picker(selected_files)
        else:
            st.markdown(_SOURCES_HELP)


def try_stage_import(files: Sequence[UploadedFile]) -> bool:
    """If all `files` are exports, stage them on the Import page and return True. The caller then opens the page."""
    upload_directory, paths = _save_uploads(files)
    if are_exports := bool(paths) and all(map(get_workspace().imports.can_import, paths)):
        _start_scan(paths, upload_directory)
    else:
        upload_directory.cleanup()
    return are_exports


def _render_file_inputs() -> None:
    # A new key resets the uploader, which frees its files' memory.
    key = f"import-files-{st.session_state.setdefault('import_round', 0)}"
    with render_drop_zone("exports"):
        st.file_uploader("Drop exports here", None, True, key, on_change=_handle_uploads, args=[key])
    if is_loopback_host(st.get_option("server.address") or ""):
        st.text_input(
            "Or the path of a file or folder on this computer",
            key="import_path",
            placeholder="~/Downloads/export.zip",
            help="Best for a very large export: it is read where it is, and not copied into memory.",
            on_change=_handle_path,
        )


def _handle_uploads(key: str) -> None:
    if files := st.session_state.get(key):
        upload_directory, paths = _save_uploads(files)
        st.session_state.import_round += 1
        st.session_state.import_path = ""
        _start_scan(paths, upload_directory)


def _handle_path() -> None:
    # Windows copies a path with quotes around it.
    if path_text := st.session_state.import_path.strip().strip("\"'"):
        _start_scan([Path.home() / path_text[2:] if path_text[:2] in ("~/", "~\\") else Path(path_text)])


def _save_uploads(files: Sequence[UploadedFile]) -> tuple[TemporaryDirectory[str], list[Path]]:
    """Write `files` to a temporary directory under their own names, since some formats have no other title."""
    upload_directory, paths = TemporaryDirectory(prefix="branchbook-import-"), []
    for index, file in enumerate(files):
        name = "".join(
            character if character.isprintable() and character not in '\\/:*?"<>|' else " " for character in file.name
        )
        name = name.encode()[:_MAX_FILE_NAME_BYTES].decode(errors="ignore").strip(". ")
        paths.append(Path(upload_directory.name, str(index), name or "file"))
        paths[-1].parent.mkdir()
        paths[-1].write_bytes(file.getvalue())
    return upload_directory, paths


def _start_scan(
    paths: list[Path], upload_directory: TemporaryDirectory[str] | None = None, encoding: str | None = None
) -> None:
    if (previous := st.session_state.get("import_chosen")) and previous.paths != paths:
        previous.scan_job.cancel()
    st.session_state.pop("importing", None)
    st.session_state.import_chosen = _SelectedFiles(
        paths, scan_job := get_workspace().imports.look(paths, encoding=encoding), upload_directory, encoding
    )
    wait([scan_job.outcome], _SYNC_WAIT_SECONDS)


def _restart_scan() -> None:
    selected_files: _SelectedFiles = st.session_state.import_chosen
    _start_scan(selected_files.paths, selected_files.upload_directory, selected_files.encoding)


def _select_encoding(selected_files: _SelectedFiles) -> None:
    def apply_encoding() -> None:
        _start_scan(selected_files.paths, selected_files.upload_directory, st.session_state[key])

    key = f"import-encoding-{selected_files.id}"
    options = list(dict.fromkeys(filter(None, (selected_files.encoding, *SUGGESTED_ENCODINGS))))
    index = 0 if selected_files.encoding else None
    st.selectbox(
        "Encoding",
        options,
        index,
        key=key,
        on_change=apply_encoding,
        placeholder="Automatic",
        accept_new_options=True,
        width=240,
    )


def _render_picker(selected_files: _SelectedFiles) -> None:
    if not selected_files.scan_job.finished:
        render_job_progress(selected_files.scan_job)
        st.button("Import all without waiting for the list", on_click=_start_import, args=[selected_files, None])
        return
    # Rendered before `wait`, which raises if the selected encoding cannot decode the file.
    if selected_files.encoding or selected_files.scan_job.wait().notices:
        _select_encoding(selected_files)
    contents = selected_files.scan_job.wait()
    for notice in contents.notices:
        st.caption(escape_markdown(notice))
    if selected_files.scan_job.cancelled.is_set():
        st.info("Reading was cancelled, so this is only the start of the list.", icon=":material/info:")
    if contents.entries:
        selection = tables.select_entries(contents.entries, key=f"import-picks-{selected_files.id}")
        is_all = selection.includes_all and not selected_files.scan_job.cancelled.is_set()
        entries = None if is_all else selection.entries
        arguments = selected_files, entries, selection.is_explicit
        st.button(
            selection.label,
            "import-start",
            type="primary",
            disabled=not selection.entries,
            on_click=_start_import,
            args=arguments,
        )
    else:
        st.info("There is no conversation here to import.", icon=":material/info:")
    tables.render_skipped(contents.skipped)


def _start_import(selected_files: _SelectedFiles, entries: Sequence[ImportItem] | None, revive: bool = False) -> None:
    if not selected_files.scan_job.finished:
        selected_files.scan_job.cancel()
    entry_ids = [entry.id for entry in entries or ()]
    job = get_workspace().imports.start(
        selected_files.paths, pick=entry_ids, revive=revive, encoding=selected_files.encoding
    )
    # Keep a reference to the uploads until the job ends, even if the session ends first.
    references = [selected_files]
    job.outcome.add_done_callback(lambda _: references.clear())
    st.session_state.importing = job
    wait([job.outcome], _SYNC_WAIT_SECONDS)
