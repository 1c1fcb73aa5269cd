"""A notebook with its attachments, for import and export."""

from dataclasses import dataclass, field

from branchbook.core.messages import Blobs
from branchbook.core.tree import Tree


@dataclass(frozen=True)
class NotebookArchive:
    tree: Tree
    # The contents of the attachments that the tree references.
    blobs: Blobs = field(default_factory=dict)
