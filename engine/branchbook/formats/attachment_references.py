"""The attachments that a notebook references."""

from collections.abc import Iterator

from branchbook.core.messages import Image, Pdf, TextFile
from branchbook.core.tree import Tree
from branchbook.providers.history.builder import collect_digests


def iter_attachments(tree: Tree) -> Iterator[Image | Pdf | TextFile]:
    for cell in tree.cells.values():
        yield from cell.attachments
    for reply in tree.replies.values():
        yield from (image for result in reply.tool_results for image in result.images)


def collect_tree_digests(tree: Tree) -> set[str]:
    return collect_digests(iter_attachments(tree))
