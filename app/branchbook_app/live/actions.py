"""Handlers for socket messages. They need no Streamlit rerun, which only navigation requires."""

from contextlib import suppress
from dataclasses import dataclass

from branchbook import BranchbookError, InputError
from branchbook.render.blind_cards import is_blind_vote_pending
from branchbook.runs.prompt import Prompt
from branchbook_app.live import messages, unsaved_notebooks
from branchbook_app.live.dialog import Dialog
from branchbook_app.live.view import NotebookView
from branchbook_app.server.app_state import import_app_module

# Rendering is delayed after a send, or it would compete with the requests and skew their timing.
_RENDER_DELAY_SECONDS = 0.06


@dataclass
class TabSession:
    """The state of one browser tab that outlives its socket, so that a dropped connection loses no input."""

    # The latest dialog. It is kept once closed, so that a press repeated after a reconnection does nothing.
    dialog: Dialog | None = None


def handle_message(view: NotebookView, session: TabSession, message: messages.ViewMessage) -> None:
    if isinstance(message, messages.OpenDialog):
        if message.do == "share":
            # Exports read the notebook's default cursor.
            view.workspace.notebooks.save_cursor(view.notebook_id, view.cursor)
        view.dialog = session.dialog = Dialog(
            import_app_module("live.dialogs.registry").DIALOGS_BY_NAME[message.do], message.id
        )
    elif isinstance(message, messages.DialogInput):
        _handle_dialog_input(view, session.dialog, message)
    else:
        _handle_command(view, message)
        view.invalidate()


def _handle_command(view: NotebookView, message: messages.ViewMessage) -> None:
    workspace, notebook_id, cursor = view.workspace, view.notebook_id, view.cursor
    match message:
        case messages.TargetedCommand(do="stop", id=reply_id):
            workspace.prompts.stop(notebook_id, reply_id)
        case messages.NotebookCommand(do="stop_all"):
            workspace.prompts.stop(notebook_id)
        case messages.TargetedCommand(do="retry" | "allow_unpriced", id=reply_id):
            workspace.prompts.retry(
                notebook_id, reply_id, may_switch=True, allows_unpriced=message.do == "allow_unpriced", cursor=cursor
            )
        case messages.ChooseModel(id=switch_cell_id, model=model):
            workspace.composer.choose_model(notebook_id, switch_cell_id, model, cursor)
        case messages.TargetedCommand(do="switch_back", id=switch_cell_id):
            workspace.composer.revert_switch(notebook_id, switch_cell_id, cursor)
        case messages.RunSkippedLane(id=cell, lane=lane_id):
            workspace.prompts.run_skipped_lane(notebook_id, cell, lane_id, cursor)
        case messages.TargetedCommand(do="join", id=reply_id):
            workspace.notebooks.continue_from(notebook_id, reply_id, cursor)
        case messages.TargetedCommand(do="show" | "unjoin" | "visit", id=cell):
            workspace.notebooks.show_branch(notebook_id, cell, cursor)
            view.scroll_target_id = cell if message.do == "visit" else view.scroll_target_id
        case messages.TargetedCommand(do="follow_link", id=target):
            _follow_link(view, target)
        case messages.CastVote(id=cell, among=among, best=best):
            is_blind = (
                is_blind_vote_pending(view.create_renderer().tree, cell)
                and cell not in workspace.reviews.revealed_cells
            )
            workspace.opinions.vote(notebook_id, cell, best.split(), among=among.split(), blind=is_blind)
        case messages.TargetedCommand(do="unvote", id=cell):
            workspace.opinions.delete_vote(notebook_id, cell)
            workspace.reviews.revealed_cells.add(cell)
        case messages.NotebookCommand(do="blind" | "unblind"):
            tree = view.create_renderer().tree
            if message.do == "unblind":
                workspace.reviews.revealed_cells.update(
                    cell for cell in tree.cells if is_blind_vote_pending(tree, cell)
                )
            workspace.notebooks.set_blind(unsaved_notebooks.ensure_stored(tree.notebook), message.do == "blind")
        case messages.SelectDiffPair(id=cell, left=left, right=right):
            view.view_state.diff_pairs[cell] = left, right
        case messages.ComposerChanged(text=text):
            view.input_text = text
        case messages.CellsNearViewport(ids=cell_ids):
            view.nearby_cell_ids.update(cell_ids)
        case messages.TargetedCommand(do="attempt", id=reply_id):
            workspace.notebooks.select_attempt(notebook_id, reply_id, cursor)
        case messages.TogglePanel(id=panel_id, open=is_open):
            (view.view_state.expanded_ids.add if is_open else view.view_state.expanded_ids.discard)(panel_id)
        case _:
            raise NotImplementedError(f"No handler for the message type {message.do!r}.")


def _handle_dialog_input(view: NotebookView, dialog: Dialog | None, message: messages.DialogInput) -> None:
    if dialog is None or dialog.state.key != message.dialog:
        # An unknown dialog has nothing left to close.
        if message.do == "report":
            raise InputError("This dialog expired or Branchbook restarted. Copy what you typed, and open it again.")
    elif message.do == "report":
        view.dialog = dialog
        dialog.handle_input(view.create_renderer(), message.values, message.pressed)
    else:
        # A notebook that is gone has nothing left to save.
        with suppress(InputError):
            if not dialog.close(view.create_renderer(), message.values):
                view.dialog, view.should_reopen_dialog = dialog, True


def send_prompt(view: NotebookView, text: str, key: str) -> bool:
    """Submit `text` with the idempotency key `key`. Return False if the prompt was rejected."""
    try:
        turn = view.workspace.composer.submit(
            Prompt(text, view.create_renderer().tree.notebook, key=key, cursor=view.cursor)
        )
    except BranchbookError:
        return False
    if turn:
        turn.wait_for_first_tokens(_RENDER_DELAY_SECONDS)
    return True


def _follow_link(view: NotebookView, target_id: str) -> None:
    """Scroll to the cell or reply `target_id`, changing the active branch only if the target is on another."""
    tree = view.create_renderer().tree
    cell = tree.get_cell(tree.replies[target_id].cell if target_id in tree.replies else target_id)
    if cell not in tree.active_branch:
        view.workspace.notebooks.show_branch(view.notebook_id, cell.id, view.cursor)
    if target_id in tree.replies:
        tree = view.create_renderer().tree
        attempts = [attempt for column in tree.get_columns(cell.id) for attempt in column.attempts]
        if tree.replies[target_id] in attempts and not tree.is_visible(tree.replies[target_id]):
            view.workspace.notebooks.select_attempt(view.notebook_id, target_id, view.cursor)
        view.view_state.linked_reply_id = target_id
    view.scroll_target_id = cell.id
    view.nearby_cell_ids.add(cell.id)
