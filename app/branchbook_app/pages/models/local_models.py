"""Downloading, listing and removing the models that run on this computer."""

from collections.abc import Callable

import streamlit as st

from branchbook.core.formatting import format_compact_count
from branchbook.providers.backends.local.hub import STARTER_MODELS, Download, HubModel, format_download_size
from branchbook.providers.backends.local.model_registry import LocalModel
from branchbook_app.components.widgets import display_errors, escape_markdown
from branchbook_app.server.app_state import get_workspace

_POLL_SECONDS = 0.5
# The download that this session is showing, and whose result it has not reported yet.
_WATCHED_DOWNLOAD_KEY = "local_watched"
# The hub model whose download awaits confirmation.
_PENDING_MODEL_KEY = "local_offered"


def render_starter_download(on_ready: Callable[[list[str]], None]) -> None:
    """Render the button that downloads the starter models. `on_ready` is then called once with their refs."""

    def notify_ready(download: Download) -> None:
        if download.requested == STARTER_MODELS:
            on_ready([model.ref for model in download.models])

    st.caption("SmolLM2 135M and 360M are demo quality: enough to try Branchbook, too small to trust.")
    if not _render_download_status(notify_ready):
        _render_starter_button(is_primary=True)


def render_local_models() -> None:
    """The installed models, and the ways to add one."""
    is_downloading = _render_download_status(
        lambda download: st.toast(escape_markdown(f"Downloaded {_format_model_names(download)}."))
    )
    models = get_workspace().local.list_installed()
    if not models and not is_downloading:
        st.caption("No model is installed. Start with two small ones of demo quality, or add your own.")
        _render_starter_button(is_primary=False)
    for model in models:
        _render_model_row(model)
    hub_column, directory_column = st.columns(2)
    with hub_column:
        _render_hub_form(is_downloading)
    with directory_column:
        _render_directory_form()


def _format_model_names(download: Download) -> str:
    return " and ".join(model.repo.rpartition("/")[2] for model in download.requested)


def _start_download(*models: HubModel) -> None:
    with display_errors():
        st.session_state[_WATCHED_DOWNLOAD_KEY] = get_workspace().local.download(models)
        st.session_state.pop(_PENDING_MODEL_KEY, None)
        st.rerun()


def _render_starter_button(is_primary: bool) -> None:
    installed = {model.repo for model in get_workspace().local.list_installed()}
    size = sum(model.size for model in STARTER_MODELS if model.repo not in installed)
    if st.button(
        f"Download two small models ({format_download_size(size)})" if size else "Compare the two small models",
        key="local_starters",
        icon=":material/download:" if size else None,
        type="primary" if is_primary else "secondary",
        help="From huggingface.co. Running both takes about 2.5 GB of memory.",
    ):
        _start_download(*STARTER_MODELS)


def _render_download_status(on_done: Callable[[Download], object]) -> bool:
    """Show a download's progress, or why it failed. True while it is running."""
    last_download = get_workspace().local.last_download
    if last_download and last_download.state == "running":
        st.session_state[_WATCHED_DOWNLOAD_KEY] = last_download
        _render_progress(last_download, on_done)
        return True
    finished_download: Download | None = st.session_state.pop(_WATCHED_DOWNLOAD_KEY, None)
    if finished_download and finished_download.state == "failed":
        with display_errors():
            finished_download.wait()
    elif finished_download and finished_download.state == "done":
        on_done(finished_download)
        st.rerun()
    return False


@st.fragment(run_every=_POLL_SECONDS)
def _render_progress(download: Download, on_done: Callable[[Download], object]) -> None:
    # Success is reported from here: once there are models, the page may no longer render this fragment.
    if download.state == "done" and st.session_state.pop(_WATCHED_DOWNLOAD_KEY, None):
        on_done(download)
    if download.state != "running":
        st.rerun()
    received_bytes = download.received_bytes
    with st.container(horizontal=True, vertical_alignment="bottom"):
        text = f"Downloading: {format_download_size(received_bytes)} of {format_download_size(download.total)}"
        st.progress(received_bytes / max(download.total, 1), text)
        st.button(
            "Cancel", key="local_cancel", on_click=download.cancel, help=escape_markdown(_format_model_names(download))
        )


def _render_model_row(model: LocalModel) -> None:
    details = [model.ref, f"{format_compact_count(model.context_window)} tokens", format_download_size(model.size)]
    is_demo = any(model.repo == starter.repo for starter in STARTER_MODELS)
    with st.container(border=True, horizontal=True, vertical_alignment="center"):
        with st.container(gap=None):
            st.markdown(f"**{escape_markdown(model.name)}**" + (" :gray-badge[demo quality]" if is_demo else ""))
            st.caption(escape_markdown(" · ".join([*details, model.repo or str(model.folder)])))
        with st.popover("Remove", key=f"local_remove_{model.id}"):
            consequence = (
                f"Its {format_download_size(model.size)} are deleted." if model.repo else "Its folder is left alone."
            )
            st.caption(f"{consequence} Its replies stay in your notebooks.")
            if st.button(escape_markdown(f"Remove {model.name}"), key=f"local_confirm_{model.id}", type="primary"):
                with display_errors():
                    get_workspace().local.remove(model.id)
                    st.rerun()


def _render_inline_form(key: str, label: str, placeholder: str, button_label: str) -> str | None:
    """Return the entered text on the run that submits the form, and otherwise None."""
    with st.form(key, border=False), st.container(horizontal=True, vertical_alignment="bottom"):
        text = st.text_input(label, placeholder=placeholder, key=f"{key}_text")
        return text if st.form_submit_button(button_label) else None


def _render_hub_form(is_downloading: bool) -> None:
    name = _render_inline_form("local_hub", "Hugging Face model", "HuggingFaceTB/SmolLM2-1.7B-Instruct", "Look up")
    if name is not None:
        st.session_state.pop(_PENDING_MODEL_KEY, None)
        with display_errors(), st.spinner("Asking huggingface.co…"):
            st.session_state[_PENDING_MODEL_KEY] = get_workspace().local.look_up(name)
    if hub_model := st.session_state.get(_PENDING_MODEL_KEY):
        label = escape_markdown(f"Download {hub_model.repo} ({format_download_size(hub_model.size)})")
        if st.button(label, key="local_download", icon=":material/download:", disabled=is_downloading):
            _start_download(hub_model)


def _render_directory_form() -> None:
    directory = _render_inline_form("local_folder", "Folder on this computer", "~/models/my-model", "Add")
    if directory is not None:
        with display_errors():
            get_workspace().local.add_folder(directory)
            st.rerun()
