"""Merging an imported notebook into the stored one, keeping the user's changes.

Content that a partial share omitted is restored only into gaps: an empty field, a placeholder, or a link that skips a
cell. So files can be imported in any order, and none of them can change text that is already stored.
"""

import re
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from datetime import datetime
from itertools import chain, count
from typing import Any

from branchbook.core.base_model import FrozenModel
from branchbook.core.cost import Cost
from branchbook.core.feedback import Vote
from branchbook.core.formatting import truncate_line
from branchbook.core.messages import Text, Unknown
from branchbook.core.notebook import Cell, Notebook
from branchbook.core.reply import Reply
from branchbook.core.tree import Tree
from branchbook.formats.importers.validation import has_cycle
from branchbook.formats.importers.votes_file import disambiguate_voters

AUTHOR = "Author"
# The id of each cell's parent, or of the reply that each reply follows.
type Links = Mapping[str, str | None]

# What an export, or an import without its attachments, writes in place of omitted content.
_PLACEHOLDER = re.compile(
    r"\[(?:cost|address|path|[^\[\]\n]{1,60} left out)\]|\((?:left out|not in the export)\)|left out of this copy\."
)


def compute_additions(stored_tree: Tree, incoming: Tree) -> Tree:
    """Return the merged notebook, with only the cells, replies, votes and marks that are new or changed."""
    cells, replies = _merge_cells(stored_tree, incoming), _merge_replies(stored_tree, incoming)
    votes = [
        *filter_new_votes(stored_tree, disambiguate_voters(stored_tree, _assign_voter_names(stored_tree, incoming))),
        *_restore_judge_votes(stored_tree, incoming),
    ]
    marks = [mark for mark in incoming.marks.values() if mark.reply not in stored_tree.marks]
    return Tree(_merge_notebook(stored_tree, incoming, cells)).copy_with(None, cells, replies, votes, marks)


def filter_new_votes(stored_tree: Tree, votes: Iterable[Vote]) -> list[Vote]:
    """Return the `votes` that are neither in `stored_tree` nor superseded by a later vote there."""
    return [
        vote
        for vote in votes
        if vote.key not in stored_tree.votes or stored_tree.votes[vote.key].created < vote.created
    ]


def _merge_cells(stored_tree: Tree, incoming: Tree) -> list[Cell]:
    cells = {cell.id: cell.copy_with(imported=True) for cell in incoming.cells.values()} | dict(stored_tree.cells)
    parents = merge_links(
        {cell.id: cell.parent for cell in stored_tree.cells.values()},
        {cell.id: cell.parent for cell in incoming.cells.values()},
        {cell.id: cell.created for cell in cells.values()},
        frozen_ids={cell.id for cell in cells.values() if not cell.imported},
    )
    merged = []
    for cell in (cell for cell in cells.values() if cell.imported):
        other = incoming.cells.get(cell.id, cell)
        # A partial share points a hand-off at the nearest reply that it holds.
        if other.hand_off and other.hand_off.follows and other.hand_off.follows not in stored_tree.replies:
            cell = cell.copy_with(hand_off=other.hand_off)
        merged.append(fill_gaps(cell, other).copy_with(parent=parents[cell.id]))
    return [cell for cell in merged if cell != stored_tree.cells.get(cell.id)]


def _merge_replies(stored_tree: Tree, incoming: Tree) -> list[Reply]:
    new = [reply for reply in incoming.replies.values() if reply.id not in stored_tree.replies]
    replies = [
        *stored_tree.replies.values(),
        *(reply.copy_with(serial=serial) for serial, reply in enumerate(new, len(stored_tree.replies))),
    ]
    follows = merge_links(
        {reply.id: reply.follows for reply in stored_tree.replies.values()},
        {reply.id: reply.follows for reply in incoming.replies.values()},
        {reply.id: reply.created for reply in replies},
        frozen_ids={reply.id for reply in stored_tree.replies.values() if not reply.imported},
    )
    if all(reply.imported and reply.id in incoming.replies for reply in stored_tree.replies.values()):
        replies = [reply.copy_with(serial=incoming.replies[reply.id].serial) for reply in replies]
    merged = [
        _restore_reply(reply, incoming.replies.get(reply.id, reply)).copy_with(follows=follows[reply.id])
        for reply in replies
        if reply.imported
    ]
    return sorted(
        (reply for reply in merged if reply != stored_tree.replies.get(reply.id)), key=lambda reply: reply.serial
    )


def _restore_reply(stored: Reply, incoming: Reply) -> Reply:
    # A reply that was still running when it was shared has since finished.
    if stored.status == "interrupted" != incoming.status and incoming.text.startswith(stored.text):
        return incoming.copy_with(serial=stored.serial)
    restored = fill_gaps(stored, incoming)
    # An origin makes signed reasoning eligible for replay, which is valid only for the exact parts.
    return restored if restored.parts == incoming.parts else restored.copy_with(origin=stored.origin)


def _restore_judge_votes(stored_tree: Tree, incoming: Tree) -> list[Vote]:
    """A partial share has a judge's scores without its reasons."""
    sources = {_get_vote_identity(vote): vote for vote in incoming.votes.values() if vote.judge and vote.reason}
    return [
        vote.copy_with(reason=source.reason, reason_reversed=source.reason_reversed)
        for vote in stored_tree.votes.values()
        if vote.voter and not vote.reason and (source := sources.get(_get_vote_identity(vote)))
    ]


def _merge_notebook(stored_tree: Tree, incoming: Tree, changed_cells: list[Cell]) -> Notebook:
    notebook, other = stored_tree.notebook, incoming.notebook
    has_new_links = any(
        cell.id not in stored_tree.cells or cell.parent != stored_tree.cells[cell.id].parent for cell in changed_cells
    )
    if has_new_links or incoming.replies.keys() - stored_tree.replies.keys():
        notebook = notebook.copy_with(updated=max(notebook.updated, other.updated))
        if all(item.imported for items in (stored_tree.cells, stored_tree.replies) for item in items.values()):
            is_lineup_unedited = notebook.lineup in ((), *(cell.lanes for cell in stored_tree.cells.values()))
            lineup = other.lineup if is_lineup_unedited and other.lineup else notebook.lineup
            notebook = notebook.copy_with(tip=other.tip, joined=other.joined, lineup=lineup)
    # In a notebook that this user started, nothing was left out.
    if not stored_tree.cells or not min(stored_tree.cells.values(), key=lambda cell: cell.created).imported:
        return notebook
    systems = {
        lane.id: system for lane in (*other.lineup, *stored_tree.notebook.lineup) if (system := lane.settings.system)
    }
    lineup = tuple(
        lane.copy_with(settings=lane.settings.copy_with(system=fill_gaps(lane.settings.system, systems.get(lane.id))))
        for lane in notebook.lineup
    )
    return notebook.copy_with(
        title=_merge_title(stored_tree, incoming),
        system=notebook.system or other.system,
        verdict=notebook.verdict or other.verdict,
        lineup=lineup,
    )


def _merge_title(stored_tree: Tree, incoming: Tree) -> str:
    """A share without the first prompt is titled after the first one that it holds. Any other title stays."""
    title = stored_tree.notebook.title
    stem = title.removesuffix("…")
    source = next((cell for cell in stored_tree.cells.values() if truncate_line(cell.text, 200).startswith(stem)), None)
    if source and any(
        cell.created < source.created and cell.id not in stored_tree.cells for cell in incoming.cells.values()
    ):
        return incoming.notebook.title
    return fill_gaps(title, incoming.notebook.title)


def _assign_voter_names(stored_tree: Tree, incoming: Tree) -> list[Vote]:
    """Give the file author's votes an unused voter name. Omit votes that are already stored under another name."""
    stored_voters = {_get_vote_identity(vote): vote.voter for vote in stored_tree.votes.values()}
    named_votes = [
        vote for vote in incoming.votes.values() if vote.voter and stored_voters.get(_get_vote_identity(vote)) != ""
    ]
    used_names = {vote.voter for vote in named_votes}
    author_name = next(
        name for name in chain([AUTHOR], (f"{AUTHOR} {number}" for number in count(2))) if name not in used_names
    )
    return named_votes + [
        vote.copy_with(voter=author_name)
        for vote in incoming.votes.values()
        if not (
            vote.voter or _get_vote_identity(vote) in stored_voters or _is_own_export(stored_tree, incoming, vote.cell)
        )
    ]


def _get_vote_identity(vote: Vote) -> Hashable:
    return vote.cell, vote.judge, vote.best, vote.created


def _is_own_export(stored_tree: Tree, incoming: Tree, cell_id: str) -> bool:
    """A cell is unmarked as imported in only one home, so a file with such a cell is this user's own export."""
    return (
        cell_id in stored_tree.cells
        and not stored_tree.cells[cell_id].imported
        and not incoming.cells[cell_id].imported
    )


def fill_gaps[T](stored: T, incoming: T) -> T:
    """Return `stored`, with its empty fields and placeholders taken from `incoming`."""
    if stored == incoming or _is_empty(incoming):
        return stored
    if _is_empty(stored):
        return incoming
    filled: Any = stored
    if isinstance(stored, Cost):
        filled = incoming if stored.source == "unknown" else stored
    elif isinstance(stored, str) and isinstance(incoming, str):
        filled = incoming if len(_PLACEHOLDER.findall(incoming)) < len(_PLACEHOLDER.findall(stored)) else stored
    elif isinstance(stored, FrozenModel) and type(stored) is type(incoming):
        filled = stored.copy_with(**{name: fill_gaps(field, getattr(incoming, name)) for name, field in stored})
    elif isinstance(stored, tuple) and isinstance(incoming, tuple):
        if list(map(type, stored)) == list(map(type, incoming)):
            filled = tuple(map(fill_gaps, stored, incoming, strict=True))
        elif _has_more_parts(incoming, stored):
            filled = incoming
    result: T = filled
    return result


def merge_links(stored: Links, incoming: Links, created: Mapping[str, datetime], frozen_ids: Container[str]) -> Links:
    """Return the link of every id in either tree. The links of `frozen_ids` do not change.

    A partial share links each node to its nearest shared ancestor. So where the trees disagree, both candidates are
    ancestors: the later one is the parent, and the other is an ancestor of that.
    """
    links = {**incoming, **stored}
    conflicts = [(node, parent) for node, parent in incoming.items() if parent and links[node] != parent]
    if not conflicts:
        return links
    merged = dict(links)
    for node, ancestor in conflicts:
        # Each step moves up one link, so only a cycle could exhaust the range.
        for _ in range(len(merged)):
            if (parent := merged[node]) == ancestor or node in frozen_ids:
                break
            if parent is None:
                merged[node] = ancestor
            elif created[ancestor] >= created[parent]:
                merged[node], node, ancestor = ancestor, ancestor, parent
            else:
                node = parent
    # A cycle means that the files contradict each other, so the stored links stay.
    return links if has_cycle(merged) else merged


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, str | tuple | dict) and not value)


def _has_more_parts(incoming: Sequence[object], stored: Sequence[object]) -> bool:
    """Whether `incoming` has each real part of `stored`, in order, and at least one more."""
    incoming_keys, stored_keys = _get_part_keys(incoming), _get_part_keys(stored)
    remaining_keys = iter(incoming_keys)
    return len(incoming_keys) > len(stored_keys) and all(key in remaining_keys for key in stored_keys)


def _get_part_keys(parts: Sequence[object]) -> list[object]:
    """Return a key for each part that is not a placeholder. Signatures are ignored, because a share may omit them."""
    return [
        (type(part), getattr(part, "text", None)) if isinstance(part, FrozenModel) else part
        for part in parts
        if not (isinstance(part, Text) and _PLACEHOLDER.fullmatch(part.text))
        and not (isinstance(part, Unknown) and _PLACEHOLDER.search(part.text))
    ]
