"""Notebooks as files, in every format. Each goes through the same selection first."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from branchbook.core.errors import InputError
from branchbook.core.formatting import format_count
from branchbook.core.notebook_archive import NotebookArchive
from branchbook.core.system.files import build_write_error, expand_path, replace_file
from branchbook.core.system.home_directory import MANAGED_NAME_PATTERN
from branchbook.core.tree import Tree
from branchbook.formats.attachment_references import collect_tree_digests
from branchbook.formats.exporters.openai_messages import encode_json_lines, export_threads, iter_preference_pairs
from branchbook.formats.exporters.redaction import (
    RedactionRules,
    load_redaction_rules,
    redact_attachments,
    redact_for_owner,
    redact_for_sharing,
    redact_table,
)
from branchbook.formats.notebook_file import encode_notebook
from branchbook.formats.selection import EVERYTHING, Selection, apply_selection
from branchbook.store.store import Store

if TYPE_CHECKING:
    import pyarrow as pa

Format = Literal["html", "json", "markdown", "csv", "parquet", "pairs", "messages"]


@dataclass(frozen=True)
class FormatInfo:
    label: str
    suffix: str
    media_type: str


# A suffix that two formats share selects the first.
FORMATS: dict[Format, FormatInfo] = {
    "html": FormatInfo("Web page", ".html", "text/html"),
    "json": FormatInfo("Notebook (JSON)", ".json", "application/json"),
    "markdown": FormatInfo("Markdown", ".md", "text/markdown"),
    "csv": FormatInfo("Replies (CSV)", ".csv", "text/csv"),
    "parquet": FormatInfo("Replies (Parquet)", ".parquet", "application/vnd.apache.parquet"),
    "pairs": FormatInfo("Preference pairs", ".jsonl", "application/jsonl"),
    "messages": FormatInfo("OpenAI messages", ".jsonl", "application/jsonl"),
}
_SUFFIX_ALIASES = {".htm": ".html", ".markdown": ".md", ".ndjson": ".jsonl"}


@dataclass(frozen=True)
class Export:
    format: Format = "html"
    selection: Selection = EVERYTHING
    # For a page: a ballot, which holds nothing that identifies a model.
    blind: bool = False
    # For messages: only the thread that ends in this reply.
    reply: str | None = None
    # For pairs: the judges' votes in place of people's.
    judges: bool = False

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise InputError(f"There is no format {self.format!r}. Choose one of: {', '.join(FORMATS)}.")
        for option, required_format in (("blind", "html"), ("reply", "messages"), ("judges", "pairs")):
            if getattr(self, option) and self.format != required_format:
                raise InputError(
                    f"The option {option!r} is only for the format {required_format}, and this is {self.format}."
                )


class ExportService:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._home = store.home

    def save(self, notebook_id: str | None, path: str | os.PathLike[str], export: Export | None = None) -> int:
        """Write the export to `path` atomically and return its size.

        If `export` is None, the suffix selects the format.
        """
        target = expand_path(path)
        try:
            self._check_target(target)
            content = self.content(notebook_id, export or Export(detect_format(target)))
            replace_file(target, content)
        except OSError as error:
            raise build_write_error(path, error) from None
        return len(content)

    def content(self, notebook_id: str | None, export: Export) -> bytes:
        """Return the bytes of `export`. For preference pairs, a `notebook_id` of None means all notebooks."""
        if export.format == "pairs":
            return self._export_pairs(notebook_id, export)
        if notebook_id is None:
            raise InputError("Name a notebook: only preference pairs can be taken from all of them at once.")
        selection, tree = export.selection, self._get_tree(notebook_id)
        archive = self._build_archive(tree, export, load_redaction_rules(self._home))
        match export.format:
            case "html" if export.blind:
                from branchbook.formats.exporters.html import build_ballot

                return build_ballot(archive, include_system=selection.system)
            case "html":
                from branchbook.formats.exporters.html import export_html

                omitted_cell_count = len(tree.cells) - len(archive.tree.cells)
                omissions = (
                    [format_count(omitted_cell_count, "other cell"), *selection.omissions]
                    if omitted_cell_count
                    else selection.omissions
                )
                colours = self._get_colours(tree, archive.tree)
                return export_html(archive, colours, omissions, include_costs=selection.costs)
            case "json":
                return encode_notebook(archive)
            case "markdown":
                from branchbook.formats.exporters.markdown import export_markdown

                return export_markdown(archive.tree, include_costs=selection.costs)
            case "csv" | "parquet":
                from branchbook.formats.exporters.reply_table import build_reply_table
                from branchbook.formats.exporters.table_writer import encode_table

                table = build_reply_table(
                    archive.tree, include_reasoning=selection.reasoning, include_costs=selection.costs
                )
                return encode_table(table, export.format)
            case "messages":
                return export_threads(archive, export.reply)

    def redact_table(self, table: pa.Table) -> pa.Table:
        """Return a query's result with keys replaced, for writing to a file."""
        return redact_table(table, load_redaction_rules(self._home).keys)

    def build_file_name(self, notebook_id: str, export: Export) -> str:
        """Derive the name from the exported title, since the original title may quote omitted content."""
        if export.blind:
            return f"ballot-{self._get_tree(notebook_id).notebook.id[-6:]}.html"
        tree = redact_for_sharing(
            apply_selection(self._get_tree(notebook_id), export.selection), load_redaction_rules(self._home)
        )
        stem = "-".join(re.findall(r"\w+", tree.notebook.title.lower()))[:48].strip("-") or "notebook"
        if export.format in ("pairs", "messages"):
            stem += f"-{export.format}"
        return stem + FORMATS[export.format].suffix

    def _get_tree(self, notebook_id: str) -> Tree:
        return self._store.get_tree(notebook_id.strip().lower())

    def _build_archive(self, full_tree: Tree, export: Export, rules: RedactionRules) -> NotebookArchive:
        is_for_owner = export.format == "json"
        tree = (redact_for_owner if is_for_owner else redact_for_sharing)(
            apply_selection(full_tree, export.selection), rules
        )
        if export.format in ("markdown", "csv", "parquet"):
            return NotebookArchive(tree)
        archive = NotebookArchive(tree, self._store.blobs.get(collect_tree_digests(tree)))
        return redact_attachments(archive, rules.keys, {} if is_for_owner else rules.locations)

    def _get_colours(self, full_tree: Tree, shared_tree: Tree) -> dict[str, str]:
        """Look colours up by reply id, since redaction renames a model whose name is a path."""
        colours = self._store.preferences.get_colours()
        model_names = ((reply.model, full_tree.replies[reply.id].model) for reply in shared_tree.replies.values())
        return colours | {name: colours[original] for name, original in model_names if original in colours}

    def _export_pairs(self, notebook_id: str | None, export: Export) -> bytes:
        if notebook_id is None and (export.selection.branch or export.selection.cells is not None):
            raise InputError("A branch or a cell belongs to one notebook. Name that notebook.")
        ids = [notebook_id] if notebook_id else self._store.reviews.list_notebooks_with_votes()
        rules = load_redaction_rules(self._home)
        bundles = (self._build_archive(self._get_tree(id_), export, rules) for id_ in ids)
        if lines := encode_json_lines(
            pair for archive in bundles for pair in iter_preference_pairs(archive, judges=export.judges)
        ):
            return lines
        voter_kind = "judge" if export.judges else "person"
        raise InputError(
            f"There are no pairs to export: no {voter_kind} has preferred one reply to another here. Vote first."
        )

    def _check_target(self, path: Path) -> None:
        target, home = path.resolve(), self._home.resolve()
        if target.exists() and not target.is_file():
            raise InputError(f"{path} is a directory or a device. Give the name of a file to write.")
        if target.is_relative_to(home) and MANAGED_NAME_PATTERN.fullmatch(target.relative_to(home).parts[0]):
            raise InputError(f"{path} is where Branchbook keeps its own data. Choose another name or directory.")


def detect_format(path: str | os.PathLike[str]) -> Format:
    suffix = Path(path).suffix.lower()
    for name, info in FORMATS.items():
        if info.suffix == _SUFFIX_ALIASES.get(suffix, suffix):
            return name
    suffixes = ", ".join(dict.fromkeys(info.suffix for info in FORMATS.values()))
    raise InputError(f"Cannot tell what to write to {path}. End its name with one of {suffixes}, or name a format.")
