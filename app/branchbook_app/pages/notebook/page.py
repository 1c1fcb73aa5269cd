"""The notebook page's Streamlit part: the notebook in the URL, the empty states and the prompt box."""

import time

import streamlit as st

from branchbook import BranchbookError, Lane
from branchbook.core.base_model import Json
from branchbook.core.ids import generate_id
from branchbook.core.notebook import Notebook
from branchbook.core.tree import Tree
from branchbook.runs.attachments import MAX_ATTACHMENT_BYTES, LoadedAttachment, read_attachment
from branchbook.runs.cursor_tracker import CursorTracker
from branchbook.runs.notebook_service import replace_lineup
from branchbook.runs.prompt import Prompt
from branchbook_app.components.advice import add_page_advice
from branchbook_app.components.widgets import display_errors, escape_markdown
from branchbook_app.live import unsaved_notebooks
from branchbook_app.live.component import render_live_region
from branchbook_app.pages.navigation import build_page, open_notebook
from branchbook_app.server.app_state import get_workspace

# The rerun that follows a send is delayed, or it would compete with the requests and skew their timing.
_FIRST_TOKEN_TIMEOUT_SECONDS = 0.15
_FRAME_SECONDS = 0.05


def render_page() -> None:
    if redirect := st.session_state.pop("redirect", None):
        page_name, query = redirect
        st.switch_page(build_page(page_name), query_params=query)
    tree = get_current_tree()
    notebook = tree.notebook
    if notebook.deleted:
        _render_deleted_notebook(notebook)
        return
    if not tree.cells and not get_workspace().connections.list_connections():
        render_first_run(notebook)
        return
    # live.js removes these from the URL. Doing so here would add a history entry that Back could never pass.
    link_target = st.query_params.get("reply") or st.query_params.get("cell")
    render_live_region("notebook", tree, lambda click: _handle_click(notebook, click), link_target)
    with st.container():
        if not tree.cells:
            with display_errors():
                render_empty_notebook()
    with st.bottom:
        render_composer(tree)


def _handle_click(notebook: Notebook, click: Json) -> None:
    """A callback cannot switch pages, so it stores the redirect for the next run."""
    with display_errors():
        match click:
            case {"do": "go", "page": page}:
                st.session_state.redirect = page, {"notebook": notebook.id}
                get_workspace().notebooks.save_cursor(notebook.id, st.session_state.cursor)
            case {"do": "repeat", "id": reply}:
                st.session_state.redirect = "experiments", {"notebook": notebook.id, "reply": reply}
            case {"do": "delete"}:
                get_workspace().notebooks.delete(notebook.id)


def _render_deleted_notebook(notebook: Notebook) -> None:
    notebooks = get_workspace().notebooks
    st.subheader(f"“{escape_markdown(notebook.title or 'Untitled')}” is deleted", anchor=False)
    st.caption("It stays under Deleted in the sidebar until you erase it. What it cost still counts as spending.")
    with st.container(horizontal=True):
        st.button(
            "Undo",
            icon=":material/undo:",
            type="primary",
            on_click=display_errors()(notebooks.restore),
            args=[notebook.id],
        )
        with st.popover("Erase for good"), display_errors():
            st.write("Its prompts, replies and attachments cannot be brought back.")
            if st.button("Erase"):
                with st.spinner("Writing the database again without it…"):
                    notebooks.erase(notebook.id)
                st.query_params.clear()
                st.rerun()


def get_current_tree() -> Tree:
    if notebook_id := st.query_params.get("notebook"):
        if (tree := unsaved_notebooks.find_tree(notebook_id)) is None or not unsaved_notebooks.is_unsaved(
            tree.notebook
        ):
            st.session_state.pop("draft", None)
            return get_workspace().notebooks.get(notebook_id)
        # live.js puts a draft's id in the URL when its first prompt is submitted, which may be before it is stored.
        st.session_state.draft = st.query_params.pop("notebook")
    model_names = st.query_params.pop("models", None)
    # A reload starts a new session, so live.js keeps the draft's id in the URL too.
    tree = unsaved_notebooks.find_tree(st.session_state.get("draft") or st.query_params.get("draft", ""))
    if model_names or tree is None:
        lineup = _resolve_lineup(model_names) if model_names else get_workspace().notebooks.get_latest_lineup()
        tree = unsaved_notebooks.add_unsaved(Notebook(lineup=lineup))
    st.session_state.draft = tree.notebook.id
    if not unsaved_notebooks.is_unsaved(tree.notebook):
        st.query_params.from_dict({"notebook": tree.notebook.id})
    return tree


def _resolve_lineup(names: str) -> tuple[Lane, ...]:
    lanes, error_messages = [], []
    for name in filter(None, map(str.strip, names.split(","))):
        try:
            lanes.append(Lane(model=get_workspace().chooser.resolve_model(name).ref))
        except BranchbookError as error:
            error_messages.append(add_page_advice(str(error)))
    st.session_state.problem = " ".join(error_messages)
    return replace_lineup(Tree(Notebook()), lanes).lineup


def render_first_run(notebook: Notebook) -> None:
    # Only a first run needs these, and they are slow to import.
    from branchbook_app.pages.models.key_form import render_key_form
    from branchbook_app.pages.models.local_models import render_starter_download

    def set_lineup(models: list[str]) -> None:
        unsaved_notebooks.change_lineup(notebook, lambda _: [Lane(model=model) for model in models])

    with st.container(horizontal_alignment="center"), st.container(width=860):
        st.space("large")
        st.title("Which model should you use, and what will it cost?", anchor=False)
        st.write("Ask once, watch several models answer side by side, and carry any answer on with any other.")
        with st.grid(2, min_column_width=300):
            with st.card("Paste a key", icon=":material/key:", caption="For OpenAI, Anthropic, Google and others."):
                render_key_form()
            with st.card("Run on this computer", icon=":material/computer:", caption="No account, and no cost."):
                render_starter_download(set_lineup)
        st.caption("Keys in the environment, and a running Ollama or LM Studio, are found without any set-up.")
        _render_sample_button()


def render_empty_notebook() -> None:
    """Rendered below the live region's welcome text."""
    with st.container(horizontal_alignment="center"), st.container(width=560):
        if not get_workspace().notebooks.search(limit=1):
            _render_sample_button()
        for name, error_message in get_workspace().connections.get_errors().items():
            st.warning(escape_markdown(f"{name}: {add_page_advice(error_message)}"))


def _render_sample_button() -> None:
    if st.button("Or look around a sample notebook first", icon=":material/menu_book:", type="tertiary"):
        sample = get_workspace().notebooks.get(get_workspace().imports.sample())
        # Its first cell describes the sample and what to try.
        open_notebook(sample.notebook.id, cell=sample.active_branch[0].id)


def render_composer(tree: Tree) -> None:
    """Plain text sent with Enter bypasses this prompt box's callback: see live.js."""
    is_unconnected = False
    try:
        is_unconnected = not get_workspace().connections.list_connections(wait=0)
    except BranchbookError as error:
        # The prompt box is still rendered, or its text would be lost.
        st.session_state.problem = add_page_advice(str(error))
    with st.container(gap="xsmall"):
        with st.container(gap="xsmall", key="unsent"):
            if error_message := st.session_state.pop("problem", None):
                st.error(escape_markdown(error_message), icon=":material/error:")
            if pending_attachments := _get_pending_attachments(tree.notebook.id):
                names = escape_markdown(", ".join(attachment.part.name for attachment in pending_attachments))
                st.button(
                    f"Still attached: {names}",
                    icon=":material/close:",
                    size="small",
                    on_click=pending_attachments.clear,
                )
        with st.container():
            if is_unconnected and st.button("Connect a model to send", type="primary"):
                st.switch_page(build_page("models"))
        render_live_region("composer", tree)
        st.chat_input(
            "Ask, or start with /model or @name",
            key="prompt",
            accept_file="multiple",
            max_upload_size=-(-MAX_ATTACHMENT_BYTES // 2**20),
            on_submit=_submit_prompt,
            # Bound when the box is rendered, so a callback that fires twice sends once.
            args=[st.session_state.setdefault("prompt_key", generate_id()), tree.notebook.id, st.session_state.cursor],
        )


def _get_pending_attachments(notebook_id: str) -> list[LoadedAttachment]:
    """The attachments of the last rejected prompt in `notebook_id`. The prompt box's files cannot be restored."""
    pending_attachments: dict[str, list[LoadedAttachment]] = st.session_state.setdefault("pending_attachments", {})
    return pending_attachments.setdefault(notebook_id, [])


def _submit_prompt(key: str, notebook_id: str, cursor: CursorTracker) -> None:
    if (submission := st.session_state.prompt) is None:
        return
    if submission.files and not submission.text.strip():
        from branchbook_app.pages.imports.page import try_stage_import

        if try_stage_import(submission.files):
            st.session_state.redirect = "import", {}
            return
    error_messages, pending_attachments = [], _get_pending_attachments(notebook_id)
    for file in submission.files:
        try:
            pending_attachments.append(read_attachment(file.name, file.getvalue()))
        except BranchbookError as error:
            error_messages.append(add_page_advice(str(error)))
    try:
        if not error_messages:
            prompt = Prompt(
                submission.text,
                get_current_tree().notebook,
                attachments=list(pending_attachments),
                key=key,
                cursor=cursor,
            )
            if turn := get_workspace().composer.submit(prompt):
                turn.wait_for_first_tokens(_FIRST_TOKEN_TIMEOUT_SECONDS)
                time.sleep(_FRAME_SECONDS)
    except BranchbookError as error:
        error_messages.append(add_page_advice(str(error)))
    if error_messages:
        st.session_state.problem = " ".join(error_messages)
        _restore_input(submission.text)
    else:
        pending_attachments.clear()
        st.session_state.prompt_key = generate_id()


def _restore_input(text: str) -> None:
    """The prompt box ignores a value equal to the last one set, so a second rejection toggles a trailing space."""
    if text == st.session_state.get("restored_input"):
        text = text[:-1] if text.endswith(" ") else text + " "
    st.session_state.prompt = st.session_state.restored_input = text
