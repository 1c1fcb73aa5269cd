"""Reading notebooks, and the changes to them that call no model."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from branchbook.core.base_model import Json
from branchbook.core.context_policy import ContextPolicy
from branchbook.core.errors import InputError
from branchbook.core.feedback import Check
from branchbook.core.formatting import truncate_line
from branchbook.core.ids import get_utc_now
from branchbook.core.json_output import serialize_reply
from branchbook.core.lane_state import move_tip, resume_lanes, select_attempt
from branchbook.core.messages import Text
from branchbook.core.notebook import Cell, Lane, Notebook
from branchbook.core.queries import NotebookListItem, SearchResult
from branchbook.core.reply import Reply
from branchbook.core.tool_config import Toolbox
from branchbook.core.tree import Tree
from branchbook.core.validation import validate_lineup, validate_name, validate_text
from branchbook.runs.cursor_tracker import CursorTracker, edit_tree
from branchbook.runs.prompt_plan import MAX_DERIVED_TITLE_LENGTH, find_parent_after, get_complete_answer
from branchbook.store.store import Store

_MAX_SEARCH_CHARACTERS = 1000


class NotebookService:
    def __init__(self, store: Store) -> None:
        self._store = store

    def search(self, words: str = "", *, deleted: bool = False, limit: int | None = None) -> list[NotebookListItem]:
        """The notebooks whose title, prompts, notes or replies match `words`, most recently used first."""
        if not words.strip():
            return self._store.catalog.list_notebooks(deleted=deleted, limit=limit)
        [result] = deque(self.search_incrementally(words), maxlen=1)
        return [item for item in result.notebooks if item.deleted == deleted][:limit]

    def search_incrementally(self, query: str) -> Iterator[SearchResult]:
        """Like `search`, but yields partial results for `query`, so that the first can be shown at once."""
        if len(query) > _MAX_SEARCH_CHARACTERS:
            raise InputError(
                f"A search takes at most {_MAX_SEARCH_CHARACTERS:,} characters, got {len(query):,}. Use fewer words."
            )
        return self._store.catalog.search(validate_text(query, "The search").strip())

    def get(self, notebook_id: str) -> Tree:
        return self._store.get_tree(notebook_id.strip().lower())

    def find(self, notebook_id: str) -> Tree | None:
        return self._store.find_tree(notebook_id)

    def find_blob(self, digest: str) -> bytes | None:
        return self._store.blobs.get([digest]).get(digest)

    def get_latest_lineup(self) -> tuple[Lane, ...]:
        return self._store.catalog.query_latest_lineup()

    def inspect_reply(self, reply: Reply) -> Json:
        """Everything recorded about `reply`. "request" is None if it was never sent, or its process exited first."""
        recorded = reply.model_dump(mode="json", include={"receipt", "cost", "attempts", "tool_results"})
        return {
            **serialize_reply(reply),
            "protocol": reply.origin and reply.origin.protocol,
            **recorded["receipt"],
            "rates": recorded["cost"]["rates"],
            "attempts": recorded["attempts"],
            "replaces": reply.replaces,
            "tool_results": recorded["tool_results"],
            "request": self._store.requests.get(reply),
        }

    def subscribe(self, on_change: Callable[[], None]) -> AbstractContextManager[None]:
        """Inside the context, `on_change` is called, from any thread, after each change that this process makes."""
        return self._store.subscribe(on_change)

    def ensure_stored(self, notebook: Notebook) -> str:
        """Store `notebook` unless it is stored already, and return its id."""
        with self._store.transaction():
            return (self._store.find_tree(notebook.id) or self._store.save_notebook(notebook)).notebook.id

    def rename(self, notebook_id: str, title: str) -> None:
        self._update_fields(notebook_id, title=validate_name(title, "A title"))

    def set_system(self, notebook_id: str, system: str) -> None:
        self._update_fields(notebook_id, system=validate_text(system, "The system prompt"))

    def set_toolbox(self, notebook_id: str, toolbox: Toolbox) -> None:
        self._update_fields(notebook_id, toolbox=toolbox)

    def set_context(self, notebook_id: str, context: ContextPolicy) -> None:
        self._update_fields(notebook_id, context=context)

    def set_blind(self, notebook_id: str, blind: bool) -> None:
        self._update_fields(notebook_id, blind=blind)

    def set_checks(self, notebook_id: str, checks: Sequence[Check]) -> None:
        self._update_fields(notebook_id, checks=tuple(checks))

    def set_rubric(self, notebook_id: str, rubric: str) -> None:
        self._update_fields(notebook_id, rubric=validate_text(rubric, "The rubric"))

    def set_verdict(self, notebook_id: str, verdict: str) -> None:
        self._update_fields(notebook_id, verdict=validate_text(verdict, "The verdict"))

    def delete(self, notebook_id: str) -> None:
        self._update_fields(notebook_id, deleted=True)

    def restore(self, notebook_id: str) -> None:
        self._update_fields(notebook_id, deleted=False)

    def erase(self, notebook_id: str) -> None:
        self._store.erase_notebook(notebook_id)

    def change_lineup(
        self, notebook_id: str, change: Callable[[Tree], Sequence[Lane]], cursor: CursorTracker | None = None
    ) -> None:
        with edit_tree(self._store, notebook_id, cursor) as tree:
            self._store.save_notebook(replace_lineup(tree, change(tree)))

    def save_cursor(self, notebook_id: str, cursor: CursorTracker) -> None:
        """Make `cursor` the default, which exports and replays read."""
        if (stored := self.find(notebook_id)) and cursor.apply(stored) is not stored:
            self._update_fields(notebook_id, cursor)

    def show_branch(self, notebook_id: str, cell_id: str, cursor: CursorTracker | None = None) -> None:
        """Move `cursor` to a branch through `cell_id`: the active branch if it has that cell, or else the newest."""
        with edit_tree(self._store, notebook_id, cursor) as tree:
            start = tree.notebook.tip if tree.get_cell(cell_id) in tree.active_branch else cell_id
            self._store.save_notebook(tree.notebook.copy_with(tip=tree.find_newest_leaf(start or cell_id), joined=None))

    def select_attempt(self, notebook_id: str, reply_id: str, cursor: CursorTracker | None = None) -> None:
        """Make the attempt `reply_id` visible at `cursor`, and so part of the next prompt's history."""
        with edit_tree(self._store, notebook_id, cursor) as tree:
            if (reply := tree.get_reply(reply_id)).purpose != "answer":
                raise InputError(f"Reply {reply_id} is a {reply.purpose} call, not an attempt. Choose an answer.")
            self._store.save_notebook(select_attempt(tree, reply))

    def continue_from(self, notebook_id: str, reply_id: str, cursor: CursorTracker | None = None) -> None:
        """Move every lane onto `reply_id`. If prompts follow it, the next prompt starts a sibling branch."""
        with edit_tree(self._store, notebook_id, cursor) as tree:
            self._store.save_notebook(
                move_tip(tree, find_parent_after(tree, get_complete_answer(tree, reply_id).cell)).copy_with(
                    joined=reply_id
                )
            )

    def add_note(self, notebook_id: str, text: str, cursor: CursorTracker | None = None) -> Cell:
        with edit_tree(self._store, notebook_id, cursor) as tree:
            note = Cell(notebook=notebook_id, parent=tree.notebook.tip, kind="note", parts=_build_note_parts(text))
            title = tree.notebook.title or _derive_title(text)
            self._store.save_notebook(tree.notebook.copy_with(tip=note.id, title=title, updated=get_utc_now()), [note])
        return note

    def edit_note(self, notebook_id: str, cell_id: str, text: str) -> None:
        """Replace the text of the note `cell_id`. Notes are never sent to a model, so this creates no branch."""
        with edit_tree(self._store, notebook_id) as tree:
            if (note := tree.get_cell(cell_id)).kind != "note":
                raise InputError(
                    f"Cell {cell_id} is a {note.kind}, not a note. Editing a prompt sends it again, as a new branch."
                )
            self._store.save_notebook(
                tree.notebook.copy_with(updated=get_utc_now()), [note.copy_with(parts=_build_note_parts(text))]
            )

    def remove_note(self, notebook_id: str, cell_id: str, cursor: CursorTracker | None = None) -> None:
        """Delete the note `cell_id`. Its children become children of its parent."""
        with edit_tree(self._store, notebook_id, cursor) as tree:
            if (note := tree.get_cell(cell_id)).kind != "note":
                raise InputError(f"Cell {cell_id} is a {note.kind}, and only a note can be removed.")
            tip = note.parent if tree.notebook.tip == note.id else tree.notebook.tip
            title = tree.notebook.title
            if title == _derive_title(note.text):
                title = _derive_title(
                    next((cell.text for cell in tree.active_branch if cell.text and cell is not note), "")
                )
            children = [child.copy_with(parent=note.parent) for child in tree.get_children(note.id)]
            self._store.save_notebook(tree.notebook.copy_with(tip=tip, title=title, updated=get_utc_now()), children)
            self._store.delete_cell(note)

    def _update_fields(self, notebook_id: str, cursor: CursorTracker | None = None, **fields: Any) -> None:
        with edit_tree(self._store, notebook_id, cursor) as tree:
            self._store.save_notebook(tree.notebook.copy_with(**fields))


def replace_lineup(tree: Tree, lanes: Sequence[Lane]) -> Notebook:
    """The notebook with `lanes` as its lineup. A model that is added again resumes its previous thread."""
    validate_lineup(lanes)
    existing_ids = {lane.id for lane in tree.notebook.lineup}
    retained_lanes = [lane for lane in lanes if lane.id in existing_ids]
    added_lanes = iter(
        resume_lanes(tree, [lane for lane in lanes if lane.id not in existing_ids], tree.notebook.tip, retained_lanes)
    )
    return tree.notebook.copy_with(
        lineup=tuple(lane if lane.id in existing_ids else next(added_lanes) for lane in lanes)
    )


def _derive_title(text: str) -> str:
    return truncate_line(text.lstrip("# "), MAX_DERIVED_TITLE_LENGTH)


def _build_note_parts(text: str) -> tuple[Text]:
    if not text.strip():
        raise InputError("The note is empty. Type something first.")
    return (Text(text=validate_text(text, "The note")),)
