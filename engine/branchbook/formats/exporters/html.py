"""HTML exports: a shared page with the notebook embedded for import, or a blind ballot with model names masked."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from branchbook.core.messages import Attachment, Text, ToolCall, ToolResult
from branchbook.core.notebook import Cell, Notebook
from branchbook.core.notebook_archive import NotebookArchive
from branchbook.core.settings import Settings
from branchbook.core.tree import Tree
from branchbook.formats.attachment_references import iter_attachments
from branchbook.formats.exporters.summary import build_summary
from branchbook.formats.exporters.tree_transform import transform_tree, transform_value
from branchbook.formats.notebook_file import encode_notebook
from branchbook.render.model_names import build_name_masker
from branchbook.render.standalone.page import render_ballot_page, render_shared_page


def export_html(
    archive: NotebookArchive, colours: Mapping[str, str], omissions: Sequence[str] = (), *, include_costs: bool = True
) -> bytes:
    files = {file.digest: file for file in iter_attachments(archive.tree) if file.digest in archive.blobs}
    # The page already embeds these, and `read_native_file` reads them from there.
    unrendered_blobs = {digest: data for digest, data in archive.blobs.items() if digest not in files}
    notebook = encode_notebook(replace(archive, blobs=unrendered_blobs))
    summary = build_summary(archive.tree, costs=include_costs)
    page = render_shared_page(
        archive, summary, colours, list(files.values()), notebook, omissions=omissions, include_costs=include_costs
    )
    return page.encode()


def build_ballot(archive: NotebookArchive, *, include_system: bool) -> bytes:
    masked = replace(archive, tree=mask_model_names(archive.tree))
    return render_ballot_page(masked, include_system=include_system).encode()


def mask_model_names(tree: Tree) -> Tree:
    mask_text = build_name_masker(tree.replies.values())

    def mask_fields(value: Any) -> Any:
        match value:
            case Text() | ToolResult():
                return value.copy_with(text=mask_text(value.text))
            case ToolCall():
                arguments = transform_value(value.arguments, mask_text)
                return value.copy_with(arguments=arguments, malformed=value.malformed and mask_text(value.malformed))
            case Attachment():
                return value.copy_with(name=mask_text(value.name))
            case Settings(system=str(system)) | Notebook(system=system):
                return value.copy_with(system=mask_text(system))
            case Cell(expected=str(expected)):
                return value.copy_with(
                    expected=mask_text(expected), alternatives=tuple(map(mask_text, value.alternatives))
                )
        return value

    return transform_tree(tree, mask_fields)
