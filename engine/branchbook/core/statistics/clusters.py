"""Which cells are correlated. The turns of a conversation and the repeats of a prompt form one cluster."""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import NamedTuple

from branchbook.core.notebook import Cell


class CellOutline(NamedTuple):
    """The fields of a cell that determine its cluster. The store reads them without building a `Cell`."""

    id: str
    notebook: str
    parent: str | None
    kind: str
    fresh: bool
    text: str
    attachment_digests: Sequence[str]
    own_system: str | None


def assign_clusters(cells: Iterable[CellOutline]) -> dict[str, str]:
    """Map each prompt's cell id to its cluster: a hash of the first prompt of its conversation.

    A fresh cell starts a conversation. Any other cell belongs to that of its nearest fresh ancestor, or else to
    the notebook's main conversation, with every branch. `cells` must be ordered oldest first.
    """
    by_id = {cell.id: cell for cell in cells}
    fresh_ancestors = _find_fresh_ancestors(by_id)
    conversation_clusters: dict[str, str] = {}
    clusters = {}
    for cell in by_id.values():
        if cell.kind == "prompt":
            conversation = fresh_ancestors[cell.id] or cell.notebook
            if conversation not in conversation_clusters:
                conversation_clusters[conversation] = _hash_prompt(by_id.get(conversation, cell))
            clusters[cell.id] = conversation_clusters[conversation]
    return clusters


def assign_cell_clusters(cells: Iterable[Cell]) -> dict[str, str]:
    return assign_clusters(
        CellOutline(
            cell.id,
            cell.notebook,
            cell.parent,
            cell.kind,
            cell.fresh,
            cell.text,
            [attachment.digest for attachment in cell.attachments],
            cell.row_system_prompt,
        )
        for cell in cells
    )


def _find_fresh_ancestors(cells: dict[str, CellOutline]) -> dict[str, str | None]:
    """A fresh cell is its own ancestor. An imported cell can be older than its parent, so no order is assumed."""
    ancestors: dict[str, str | None] = {cell.id: cell.id for cell in cells.values() if cell.fresh}
    for cell in cells.values():
        path, current = [], cell.id
        while current in cells and current not in ancestors:
            path.append(current)
            current = cells[current].parent or ""
        ancestors |= dict.fromkeys(path, ancestors.get(current))
    return ancestors


def _hash_prompt(cell: CellOutline) -> str:
    fields = " ".join(cell.text.split()), cell.own_system or "", *cell.attachment_digests
    return sha256("\0".join(fields).encode(errors="replace")).hexdigest()
