"""The renderer for a shared file: links replace buttons, and each attachment is embedded once."""

import re
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence

from markupsafe import Markup

from branchbook.core.base_model import Json
from branchbook.core.messages import Attachment, Blobs, Image, Pdf, TextFile
from branchbook.core.notebook import Cell
from branchbook.core.notebook_archive import NotebookArchive
from branchbook.core.reply import Reply
from branchbook.render.comparison import (
    build_comparison_charts,
    filter_replies_with_text,
    render_diff,
    render_structure_table,
)
from branchbook.render.renderer import EMPTY_HTML, Renderer, render_element, render_file_label

_IMAGE_TYPE = re.compile(r"image/(png|jpeg|gif|webp)")
_IMAGE_TEMPLATE = Markup(
    '<svg class="bb-picture" role="img" aria-label="{0.name}" '
    'viewBox="0 0 {0.width} {0.height}" width="{0.width}">{1}</svg>'
)


class StandaloneRenderer(Renderer):
    user_label = "Author"

    def __init__(self, archive: NotebookArchive, colours: Mapping[str, str], *, include_costs: bool) -> None:
        super().__init__(archive.tree, colours)
        self.shows_costs = include_costs
        # Charts and diffs, compressed and rendered on scroll. Uncompressed, they would be larger than the replies.
        self.deferred: list[Json] = []
        self._blobs = archive.blobs

    def render_button(
        self, label: str, action: str, *, hint: str = "", css_class: str = "", **arguments: str
    ) -> Markup:
        if action != "show":
            return EMPTY_HTML
        return Markup('<a href="#cell-{0}" title="{1}" aria-label="{1}">{2}</a>').format(arguments["id"], hint, label)

    def render_attachment(self, file: Image | Pdf | TextFile) -> Markup:
        if file.digest not in self._blobs:
            return super().render_attachment(file)
        image_html = render_image_reference(file) if isinstance(file, Image) else EMPTY_HTML
        return Markup('<a class="bb-file" href="#{}">{}{}</a>').format(
            get_file_anchor(file), image_html, render_file_label(file)
        )

    def render_comparison(self, cell: Cell, replies: Sequence[Reply]) -> Sequence[Markup]:
        text_comparison = (
            self._render_text_comparison(cell, text_replies)
            if len(text_replies := filter_replies_with_text(replies)) > 1
            else []
        )
        return [
            self.render_deferred_charts(
                lambda dark: build_comparison_charts(self, replies, dark=dark), *text_comparison
            )
        ]

    def _render_text_comparison(self, cell: Cell, text_replies: Sequence[Reply]) -> list[Markup]:
        """Compare each reply with the author's choice, or else the first. All pairs would be too many."""
        vote = self.tree.get_user_vote(cell.id)
        base = next((reply for reply in text_replies if vote and reply.id in vote.best), text_replies[0])
        differences = (render_diff(self, base, other) for other in text_replies if other is not base)
        return [render_structure_table(self, text_replies), *differences]

    def render_deferred_charts(self, build_figures: Callable[[bool], list[Json]], *extra_blocks: Markup) -> Markup:
        """`build_figures` is called once for each theme, with True for the dark one."""
        self.deferred.append(
            {"light": build_figures(False), "dark": build_figures(True), "below": "".join(extra_blocks)}
        )
        fallback = render_element("noscript", "bb-quiet", "Charts and differences need JavaScript.")
        return Markup('<div class="bb-charts" data-deferred="{}">{}</div>').format(len(self.deferred) - 1, fallback)


def get_file_anchor(file: Attachment) -> str:
    return f"file-{file.digest}"


def render_image_reference(image: Image) -> Markup:
    """SVG, because only it can show an image that is held elsewhere on the page without a script."""
    return _IMAGE_TEMPLATE.format(image, Markup('<use href="#image-{}"/>').format(image.digest))


def render_attachment_list(files: Sequence[Image | Pdf | TextFile], blobs: Blobs) -> Markup:
    if not files:
        return EMPTY_HTML
    figures = (
        Markup('<figure id="{}">{}</figure>').format(get_file_anchor(file), _render_embedded_file(file, blobs))
        for file in files
    )
    return render_element("section", "bb-attachments", render_element("h2", "", "Attachments"), *figures)


def _render_embedded_file(file: Image | Pdf | TextFile, blobs: Blobs) -> Markup:
    content = Markup(b64encode(blobs[file.digest]).decode())
    if not isinstance(file, Image):
        link = Markup('<a class="bb-file" href="data:application/octet-stream;base64,{}" download="{}">{}</a>')
        return link.format(content, file.name, render_file_label(file))
    media_type = file.media_type if _IMAGE_TYPE.fullmatch(file.media_type) else "image/png"
    image = Markup('<image id="image-{0.digest}" width="{0.width}" height="{0.height}" href="data:{1};base64,{2}"/>')
    return _IMAGE_TEMPLATE.format(file, image.format(file, media_type, content)) + render_element(
        "figcaption", "", render_file_label(file)
    )
