"""The Share dialog: export options, preview and download."""

import re
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

from markupsafe import Markup

from branchbook import Workspace
from branchbook.core.formatting import truncate_line
from branchbook.core.tree import Tree
from branchbook.formats.exporting import FORMATS, Export, Format
from branchbook.formats.selection import Selection
from branchbook.render.markdown.code_blocks import render_code_block
from branchbook.render.renderer import EMPTY_HTML, render_element
from branchbook.render.standalone.branches import list_branches
from branchbook_app.components.tables import render_table
from branchbook_app.live.dialog import Form
from branchbook_app.live.download_cache import PendingDownload, register_download

_FORMAT_DESCRIPTIONS: dict[Format, str] = {
    "html": "One file that opens offline, with nothing installed.",
    "json": "Everything but your keys, to import later or elsewhere.",
    "markdown": "For a wiki or a pull request. Attachments are only named.",
    "csv": "A row for each call. Text that looks like a formula stays text.",
    "parquet": "A row for each call, with typed columns.",
    "pairs": "A line for each chosen and rejected reply, for preference training.",
    "messages": "A line for each lane of the branch, as Chat Completions takes it.",
}
_BLIND_HINT = (
    "Prompts and lettered replies, with no names or figures. Your colleague saves a votes file for you to import."
)
_TREE_SCOPE, _BRANCH_SCOPE, _CELLS_SCOPE = "Whole tree", "One branch", "Chosen cells"
# One worker, so that a superseded export is cancelled before it starts.
_export_executor = ThreadPoolExecutor(1)


def render_share_dialog(form: Form) -> None:
    form.set_title("Share", "wide")
    with form.add_container("sidebar"):
        with form.add_container("stack"):
            export, notebook_id = _add_export_fields(form)
            is_empty = export.selection.cells == ()
            if form.add_button("download", "Download", "primary", disabled=is_empty):
                form.variables["requested_export"] = export
        with form.add_container("stack"):
            if is_empty:
                form.add_caption("Choose the cells to share, and the preview appears here.")
                return
            with form.catch_errors():
                _render_export_result(form, export, notebook_id)


def _render_export_result(form: Form, export: Export, notebook_id: str | None) -> None:
    # A tree is the same object until its notebook changes, which it does constantly while replies stream.
    version = form.notebook.verdict if form.tree.running_replies else form.tree
    result = form.poll_job(
        (export, notebook_id, version),
        lambda: _export_executor.submit(_build_export, form.workspace, notebook_id, export),
        "Making the file…",
    )
    if result:
        download, preview_html = result
        if not export.blind and any(map(form.renderer.is_blind, form.tree.cells.values())):
            form.add_caption(
                "Blind mode is on, so there is no preview until you have voted. The file names the models."
            )
        else:
            form.add_html(preview_html)
        form.add_caption(f"{download.name} · {_format_size(download.content)}")
        if form.variables.pop("requested_export", None) == export:
            form.start_download(download)


def _build_export(workspace: Workspace, notebook_id: str | None, export: Export) -> tuple[PendingDownload, Markup]:
    name = workspace.exports.build_file_name(notebook_id, export) if notebook_id else "preference-pairs.jsonl"
    download = PendingDownload(name, FORMATS[export.format].media_type, workspace.exports.content(notebook_id, export))
    return download, _render_preview(export.format, download)


def _add_export_fields(form: Form) -> tuple[Export, str | None]:
    """Return the export options and the notebook id, which is None to export every notebook."""
    notebook = form.notebook
    kind: Format = form.add_select("format", "Format", {name: kind.label for name, kind in FORMATS.items()}, "html")
    form.add_caption(_FORMAT_DESCRIPTIONS[kind])
    blind = kind == "html" and form.add_checkbox("blind", "Blind ballot", notebook.blind, hint=_BLIND_HINT)
    selection = _add_selection_fields(form, blind)
    judges = kind == "pairs" and form.add_checkbox(
        "judges", "Judges' votes, not people's", False, hint="These are model-labelled."
    )
    can_export_all = kind == "pairs" and not selection.branch and selection.cells is None
    exports_all = can_export_all and form.add_checkbox("all_notebooks", "From every notebook", False)
    if kind in ("html", "markdown") and not blind:
        form.add_text_area(
            "verdict",
            "Your verdict",
            notebook.verdict,
            placeholder="Which model, and why. The file opens on this.",
            on_change=lambda verdict: form.workspace.notebooks.set_verdict(notebook.id, verdict),
        )
    return Export(kind, selection, blind, judges=judges), None if exports_all else notebook.id


def _add_selection_fields(form: Form, blind: bool) -> Selection:
    tree = form.tree
    scope = form.add_radio_group(
        "scope", "Cells", {name: name for name in (_TREE_SCOPE, _BRANCH_SCOPE, _CELLS_SCOPE)}, _TREE_SCOPE
    )
    labels = _label_cells(tree)
    branch = cells = None
    if scope == _BRANCH_SCOPE:
        leaf_ids = [cell for cell in tree.cells if cell == tree.notebook.tip or not tree.get_children(cell)]
        leaf_ids.sort(key=lambda cell: cell != tree.notebook.tip)
        branch = form.add_select(
            "branch", "The branch that ends in", {leaf_id: labels[leaf_id] for leaf_id in leaf_ids}, leaf_ids[0]
        )
    elif scope == _CELLS_SCOPE:
        cells = tuple(form.add_checklist("cells", "Cells to share", labels))
    with form.add_container("split"):
        system = form.add_checkbox("system", "System prompts", True)
        reasoning = not blind and form.add_checkbox("reasoning", "Reasoning", True)
        attachments = form.add_checkbox("attachments", "Attachments", True)
        costs = not blind and form.add_checkbox("costs", "Costs", True)
    return Selection(branch, cells, system, reasoning, attachments, costs)


def _label_cells(tree: Tree) -> dict[str, str]:
    """Number the cells as the notebook does, which counts only the prompts along each branch."""
    labels = {}
    for branch_number, branch in enumerate(list_branches(tree), 1):
        for prompt_number, cell in branch.cells:
            prefix = {"prompt": f"{prompt_number}.", "note": "Note:", "switch": "Switch:"}[cell.kind]
            text = truncate_line(cell.switch.line if cell.switch else cell.text, 60) or "(attachment)"
            labels[cell.id] = f"{prefix} {text}" + (f" (branch {branch_number})" if branch_number > 1 else "")
    return labels


def _format_size(content: bytes) -> str:
    return f"{len(content) / 1e6:.1f} MB" if len(content) >= 1e6 else f"{max(1, round(len(content) / 1000))} KB"


_MAX_PREVIEW_BYTES = 20_000
_MAX_PREVIEW_ROWS = 40
_BASE64_PATTERN = re.compile(rb"(?<=;base64,)[\w+/=]+")


def _render_preview(kind: Format, download: PendingDownload) -> Markup:
    if kind == "html":
        return Markup('<iframe class="bb-preview" title="Preview" src="{}"></iframe>').format(
            register_download(download)
        )
    head_html, is_complete = (
        _render_table_preview(kind, download.content)
        if kind in ("csv", "parquet")
        else _render_text_preview(kind, download.content)
    )
    truncation_note = EMPTY_HTML if is_complete else render_element("p", "bb-quiet", "This is the start of the file.")
    return render_element("div", "bb-preview", head_html, truncation_note)


def _render_text_preview(kind: Format, content: bytes) -> tuple[Markup, bool]:
    content = _BASE64_PATTERN.sub("…".encode(), content)
    head_text = content[:_MAX_PREVIEW_BYTES].decode(errors="ignore")
    block = Markup(render_code_block(head_text, "markdown" if kind == "markdown" else "json", highlight=True))
    return render_element("div", "bb-prose", block), len(content) <= _MAX_PREVIEW_BYTES


def _render_table_preview(kind: Format, content: bytes) -> tuple[Markup, bool]:
    import pandas as pd

    file = BytesIO(content)
    rows = pd.read_csv(file, dtype=str, keep_default_na=False) if kind == "csv" else pd.read_parquet(file)
    head_rows = rows.head(_MAX_PREVIEW_ROWS).astype("string").fillna("")
    cells = ([truncate_line(value, 60) for value in row] for row in head_rows.itertuples(index=False))
    return render_table(list(rows.columns), cells), len(rows) <= _MAX_PREVIEW_ROWS
