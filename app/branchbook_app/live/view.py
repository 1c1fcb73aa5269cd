"""The regions that one tab has been sent, and the smallest patch that updates them."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from branchbook import InputError, StoreError, Workspace
from branchbook.core.base_model import Json
from branchbook.core.notebook import Cell
from branchbook.core.tree import Tree
from branchbook.render.card import describe_history
from branchbook.render.cell import render_cell_blocks
from branchbook.runs.cursor_tracker import CursorTracker
from branchbook_app.live import unsaved_notebooks
from branchbook_app.live.dialog import Dialog
from branchbook_app.live.page_regions import (
    DryRunResult,
    compute_dry_run,
    render_dry_run_panel,
    render_hidden_cells_link,
    render_lane_status,
    render_lineup_bar,
    render_top_bar,
    render_welcome,
)
from branchbook_app.live.renderer import LiveRenderer, Region, ViewState, render_slot

_OUTLINE, _DIALOG = "outline", "dialog"
# A long notebook is rendered from its end, in time slices, so the part on screen never waits for the rest.
_RENDER_SLICE_SECONDS = 0.025
# Earlier cells are rendered only near the viewport: a page that holds them all responds slowly.
_ALWAYS_RENDERED_CELLS = 12

# Shared by a tab's Streamlit session and its WebSocket, either of which can send a prompt.
_cursors: WeakValueDictionary[str, CursorTracker] = WeakValueDictionary()


class NotebookMissingError(InputError):
    pass


@dataclass
class _RenderedRegions:
    """The regions of one cell, the dialog or the outline, and the cache key of their inputs."""

    cache_key: object
    regions: dict[str, Region] = field(default_factory=dict)


class NotebookView:
    def __init__(self, workspace: Workspace, notebook_id: str) -> None:
        self.workspace = workspace
        self.notebook_id = notebook_id
        self.cursor = CursorTracker()
        self.view_state = ViewState()
        self.dialog: Dialog | None = None
        self.should_reopen_dialog = False
        self.nearby_cell_ids: set[str] = set()
        # The cell that the browser should scroll to next.
        self.scroll_target_id: str | None = None
        # Whether replies are streaming, and whether cells remain to be rendered.
        self.is_streaming = self.has_pending_cells = False
        self.input_text = ""
        self._dry_run: DryRunResult | None = None
        self._tree: Tree | None = None
        self._is_stale = False
        self._rendered: dict[str, _RenderedRegions] = {}
        self._prompt_numbers: dict[str, int] = {}

    def attach_cursor(self, cursor_id: str) -> None:
        """Use the cursor of the tab's Streamlit session, which outlives this view. An empty `cursor_id` is ignored."""
        self.cursor = get_cursor(cursor_id) if cursor_id else self.cursor

    def invalidate(self) -> None:
        self._is_stale = True

    def reset(self) -> None:
        """Discard the render cache, after a patch that raised an exception and so was never sent."""
        self.dialog = None
        self._rendered.clear()
        self.invalidate()

    def refresh_dry_run(self) -> bool:
        """Update the composer's dry run, and return whether it changed.

        Safe to call concurrently with `build_patch`.
        """
        tree, input_text, previous = self._tree, self.input_text, self._dry_run
        if (
            tree is None
            or tree.running_replies
            or (previous and previous.tree is tree and previous.input_text == input_text)
        ):
            return False
        self._dry_run = compute_dry_run(self.workspace, tree, input_text, self.cursor)
        self.invalidate()
        return True

    def create_renderer(self) -> LiveRenderer:
        if (tree := unsaved_notebooks.find_tree(self.notebook_id)) is None:
            raise NotebookMissingError(
                "This notebook is gone: it was erased, or was still empty when Branchbook restarted."
            )
        preferences = self.workspace.preferences
        # A notebook in a read-only store can still be shown.
        with suppress(StoreError):
            preferences.assign_colours(lane.model for lane in tree.notebook.lineup)
        return LiveRenderer(self.workspace, tree, preferences.get_colours(), self.view_state, self.cursor)

    def build_patch(self) -> Json | None:
        renderer = self.create_renderer()
        tree = renderer.tree
        patch: Json = {"notebook": self.notebook_id, "regions": {}, "drop": []}
        running_cell_ids = {reply.cell for reply in tree.running_replies if self.workspace.prompts.is_live(reply)}
        self.is_streaming = bool(running_cell_ids)
        cells = [cell for cell in tree.active_branch if cell.id in running_cell_ids]
        if tree is not self._tree or self._is_stale:
            self._is_stale = False
            self._render_outline(renderer, patch)
            self._tree, self.has_pending_cells = tree, True
        if self.has_pending_cells:
            requested_ids = (
                self.nearby_cell_ids
                | self._rendered.keys()
                | {cell.id for cell in tree.active_branch[-_ALWAYS_RENDERED_CELLS:]}
            )
            cells, self.has_pending_cells = [cell for cell in tree.active_branch if cell.id in requested_ids], False
        self._render_dialog(renderer, patch)
        deadline = time.monotonic() + _RENDER_SLICE_SECONDS
        for cell in reversed(cells):
            cache_key = object() if cell.id in running_cell_ids else self._build_cache_key(tree, cell)
            if cell.id in self._rendered and self._rendered[cell.id].cache_key == cache_key:
                continue
            if cell.id not in running_cell_ids and time.monotonic() > deadline:
                self.has_pending_cells = True
                continue
            renderer.render_region(
                f"cell:{cell.id}", "bb-cell", render_cell_blocks(renderer, cell, self._prompt_numbers[cell.id])
            )
            self._replace_regions(cell.id, cache_key, renderer, patch)
        return patch if patch["regions"] or patch["drop"] or patch.keys() & {"reveal", "download"} else None

    def _render_outline(self, renderer: LiveRenderer, patch: Json) -> None:
        tree, prompt_count = renderer.tree, 0
        self._prompt_numbers = {
            cell.id: (prompt_count := prompt_count + (cell.kind == "prompt")) for cell in tree.active_branch
        }
        cells = [render_slot(f"cell:{cell.id}") for cell in tree.active_branch] or [render_welcome(renderer)]
        cells += render_hidden_cells_link(renderer)
        renderer.render_region(
            "notebook", "bb-notebook", [render_top_bar(renderer), renderer.render_region("cells", "bb-cells", cells)]
        )
        lane_checks = self._dry_run.lanes if self._dry_run and not tree.running_replies else []
        status = renderer.render_region("status", "bb-status", render_lane_status(renderer))
        dry_run_panel = renderer.render_region("checks", "bb-checks", render_dry_run_panel(renderer, lane_checks))
        renderer.render_region("composer", "bb-composer", [status, dry_run_panel, render_lineup_bar(renderer)])
        self._replace_regions(_OUTLINE, None, renderer, patch)
        for cell_id in self._rendered.keys() - self._prompt_numbers.keys() - {_OUTLINE, _DIALOG}:
            patch["drop"] += self._rendered.pop(cell_id).regions
        patch["frame"], patch["stored"] = compute_frame_version(tree), not unsaved_notebooks.is_unsaved(tree.notebook)
        is_new = self._tree is None or tree.notebook.tip not in self._tree.cells
        patch["reveal"], self.scroll_target_id = self.scroll_target_id or (tree.notebook.tip if is_new else None), None

    def _render_dialog(self, renderer: LiveRenderer, patch: Json) -> None:
        if (dialog := self.dialog) is None:
            return
        if dialog.state.is_closed:
            self.dialog = None
            self._replace_regions(_DIALOG, None, renderer, patch)
            # Dropped explicitly, since it may have been rendered over an earlier socket.
            patch["drop"].append(dialog.region_key)
        elif dialog.needs_render:
            dialog.render(renderer)
            self._replace_regions(_DIALOG, None, renderer, patch)
            patch["reopen"], self.should_reopen_dialog = self.should_reopen_dialog, False
            if dialog.state.download_url:
                patch["download"], dialog.state.download_url = dialog.state.download_url, ""

    def _build_cache_key(self, tree: Tree, cell: Cell) -> object:
        """Everything that a finished cell's HTML depends on."""
        calls, view_state = tree.get_calls(cell.id), self.view_state
        has_skipped_lanes = len({reply.lane for reply in calls}) < len(cell.lanes)
        return (
            (
                cell,
                calls,
                self._prompt_numbers[cell.id],
                len(tree.get_children(cell.parent)),
                tree.open_switch_entry is cell,
            ),
            [reply.id == tree.notebook.joined for reply in calls],
            [(tree.marks.get(reply.id), reply.id == view_state.linked_reply_id) for reply in calls],
            (tree.get_cell_votes(cell.id), tree.notebook.blind),
            [(reply.id, describe_history(tree, reply)) for reply in tree.get_visible_replies(cell.id)],
            cell.id in view_state.expanded_ids and (view_state.diff_pairs.get(cell.id), view_state.is_dark),
            # Whether a lane that skipped this cell can now be run depends on earlier cells.
            has_skipped_lanes and tree,
        )

    def _replace_regions(self, owner: str, cache_key: object, renderer: LiveRenderer, patch: Json) -> None:
        old_regions = self._rendered[owner].regions if owner in self._rendered else {}
        new_regions, renderer.regions = renderer.regions, {}
        for key, region in new_regions.items():
            if region != (old := old_regions.get(key)):
                css_class, blocks = region
                patch["regions"][key] = [css_class, len(blocks), _diff_blocks(old[1] if old else (), blocks)]
        patch["drop"] += old_regions.keys() - new_regions.keys()
        self._rendered[owner] = _RenderedRegions(cache_key, new_regions)


def get_cursor(cursor_id: str) -> CursorTracker:
    return _cursors.setdefault(cursor_id, CursorTracker())


def compute_frame_version(tree: Tree) -> str:
    """A hash of what Streamlit renders from `tree` around the live regions, such as the title in the sidebar."""
    notebook = tree.notebook
    return str(hash((notebook.title, notebook.deleted, bool(tree.cells), unsaved_notebooks.is_unsaved(notebook))))


def _diff_blocks(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, str]]:
    return [(index, str(block)) for index, block in enumerate(new) if index >= len(old) or block != old[index]]
