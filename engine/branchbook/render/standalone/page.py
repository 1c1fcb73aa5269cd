"""The document: its policy, styles, content, data and scripts, with nothing to fetch."""

import gzip
from base64 import b64encode
from collections.abc import Mapping, Sequence
from functools import cache
from hashlib import sha256
from importlib.resources import files

import orjson
from markupsafe import Markup

from branchbook.core.formatting import format_count
from branchbook.core.messages import Image, Pdf, TextFile
from branchbook.core.notebook_archive import NotebookArchive
from branchbook.render.charts.theme import find_plotly_script
from branchbook.render.renderer import EMPTY_HTML
from branchbook.render.standalone.branches import list_branches
from branchbook.render.standalone.renderer import StandaloneRenderer, render_attachment_list
from branchbook.render.standalone.report import render_report
from branchbook.render.standalone.vote_form import BallotForm
from branchbook.reviewing.notebook_summary import NotebookSummary

_PAGE = Markup("""<!DOCTYPE html>
<html lang="en" data-branchbook="{kind}">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta http-equiv="x-dns-prefetch-control" content="off">
<meta name="referrer" content="no-referrer">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<link rel="icon" href="data:,">
<style>{style}</style>
</head>
<body class="{css_class}">
<header class="bb-title"><h1>{title}</h1><p class="bb-quiet">{subtitle}</p></header>
<main>{content}</main>
<footer class="bb-quiet">Made with Branchbook. {footer}</footer>
{data}
<script type="module">{script}</script>
</body>
</html>
""")
_FOOTER = (
    "To carry on with other models, import this file there. "
    "Charts are drawn by plotly.js, © Plotly, Inc., under the MIT licence."
)
_DATA = Markup("""<script type="application/gzip" id="bb-notebook">{notebook}</script>
<script type="application/gzip" id="bb-deferred">{deferred}</script>
<script type="application/gzip" id="bb-plotly">{plotly}</script>""")


def render_shared_page(
    archive: NotebookArchive,
    summary: NotebookSummary,
    colours: Mapping[str, str],
    attachments: Sequence[Image | Pdf | TextFile],
    notebook_json: bytes,
    *,
    omissions: Sequence[str],
    include_costs: bool,
) -> str:
    tree, branches = archive.tree, list_branches(archive.tree)
    renderer = StandaloneRenderer(archive, colours, include_costs=include_costs)
    content = render_report(renderer, summary, branches) + render_attachment_list(attachments, archive.blobs)
    subtitle_parts = (
        format_count(sum(cell.kind == "prompt" for cell in tree.cells.values()), "prompt"),
        format_count(len(branches), "branch", "branches") if len(branches) > 1 else "",
        f"{tree.notebook.updated.day} {tree.notebook.updated:%B %Y}",
        f"Left out: {', '.join(omissions)}" if omissions else "",
    )
    data = _DATA.format(
        notebook=_compress_to_base64(notebook_json),
        deferred=_compress_to_base64(orjson.dumps(renderer.deferred)),
        plotly=_load_plotly()[0] if renderer.deferred else EMPTY_HTML,
    )
    return _render_document(
        kind="open",
        title=tree.notebook.title or "Untitled",
        css_class="bb" if include_costs else "bb bb-costless",
        subtitle=" · ".join(filter(None, subtitle_parts)),
        content=content,
        footer=_FOOTER,
        data=data,
    )


def render_ballot_page(archive: NotebookArchive, *, include_system: bool) -> str:
    """Unlike a shared page, it embeds no notebook, and has no title of the author's, which could name a model."""
    tree = archive.tree
    form = BallotForm(StandaloneRenderer(archive, {}, include_costs=False), include_system=include_system).render()
    prompts = [cell for cell in tree.cells.values() if cell.kind == "prompt"]
    attachments = {file.digest: file for cell in prompts for file in cell.attachments if file.digest in archive.blobs}
    return _render_document(
        kind="ballot",
        title="Blind ballot",
        css_class="bb",
        subtitle=format_count(len(prompts), "prompt"),
        content=form + render_attachment_list(list(attachments.values()), archive.blobs),
        footer="",
        data="",
    )


def _render_document(**fields: str) -> str:
    style, script = (
        _read_assets("prose.css", "notebook.css", "standalone/shared.css"),
        _read_assets("standalone/shared.js"),
    )
    return _PAGE.format(policy=Markup(build_content_policy()), style=Markup(style), script=Markup(script), **fields)


def build_content_policy() -> str:
    """No request of any kind, and no script but these two."""
    scripts = f"{_build_csp_hash(_read_assets('standalone/shared.js').encode())} {_load_plotly()[1]}"
    return (
        f"default-src 'none'; script-src {scripts}; style-src 'unsafe-inline'; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )


@cache
def _read_assets(*names: str) -> str:
    return "".join(files("branchbook.render").joinpath(name).read_text("utf-8") for name in names)


@cache
def _load_plotly() -> tuple[Markup, str]:
    """Return the compressed bundle and its CSP hash. It is a third of the size, and is unpacked only for a chart."""
    script = find_plotly_script().read_bytes()
    return _compress_to_base64(script), _build_csp_hash(script)


def _compress_to_base64(data: bytes) -> Markup:
    return Markup(b64encode(gzip.compress(data, 6, mtime=0)).decode())


def _build_csp_hash(script: bytes) -> str:
    return f"'sha256-{b64encode(sha256(script).digest()).decode()}'"
