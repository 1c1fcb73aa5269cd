"""The base renderer and HTML helpers.

`Renderer` produces static HTML. The live page subclasses it to add buttons, to show replies as they stream, and to
send the browser only the regions that changed.
"""

import json
from collections.abc import Mapping, Sequence

from markupsafe import Markup, escape

from branchbook.core.base_model import Json
from branchbook.core.messages import Attachment, Image, Pdf, TextFile
from branchbook.core.notebook import Cell
from branchbook.core.reply import Reply, ReplyProgress
from branchbook.core.tree import Column, Tree

EMPTY_HTML = Markup()
_GREY = "#8a90a0"


class Renderer:
    # The label of this user's votes.
    user_label = "You"
    shows_costs = True

    def __init__(self, tree: Tree, colours: Mapping[str, str]) -> None:
        self.tree = tree
        self.colours = colours

    def get_colour(self, model: str) -> str:
        return self.colours.get(model, _GREY)

    def render_region(self, key: str, css_class: str, blocks: Sequence[str]) -> Markup:
        """An element whose children can change one by one. Each block is one element of safe HTML."""
        # A card's body scrolls, which in Safari the keyboard can do only if it takes the focus.
        focus = Markup(' tabindex="0"') if key.endswith(":body") else EMPTY_HTML
        return Markup('<div class="{}"{}>{}</div>').format(css_class, focus, Markup("".join(blocks)))

    def render_prose(self, key: str, blocks: Sequence[str]) -> Markup:
        return self.render_region(key, "bb-prose", blocks)

    def render_button(
        self, label: str, action: str, *, hint: str = "", css_class: str = "", **arguments: str
    ) -> Markup:
        return EMPTY_HTML

    def render_menu(self, key: str, label: str, buttons: Sequence[Markup]) -> Markup:
        """A popover, because a cell clips whatever else is drawn past its edge."""
        if not any(buttons):
            return EMPTY_HTML
        menu = Markup(
            '<button popovertarget="menu-{0}">{1}</button><div class="bb-menu" id="menu-{0}" popover>{2}</div>'
        )
        return menu.format(key, label, EMPTY_HTML.join(buttons))

    def format_message(self, message: str) -> str:
        """The app overrides this to add the advice for the hint of `message`."""
        return message

    def get_progress(self, reply: Reply) -> tuple[Reply, ReplyProgress | None]:
        return reply, None

    def get_visible_attempt(self, column: Column) -> Reply | None:
        """Return the visible attempt of `column`."""
        return self.tree.get_visible_reply(column)

    def get_attachment_url(self, attachment: Attachment) -> str | None:
        return None

    def render_attachment(self, file: Image | Pdf | TextFile) -> Markup:
        url, label = self.get_attachment_url(file), render_file_label(file)
        if url is None:
            return render_element("span", "bb-file", label)
        if isinstance(file, Image):
            label = Markup('<img src="{}" alt="" loading="lazy">').format(url) + label
        return Markup('<a class="bb-file" href="{}" download="{}">{}</a>').format(url, file.name, label)

    def is_highlighted(self, reply: Reply) -> bool:
        return False

    def is_blind(self, cell: Cell) -> bool:
        return False

    def render_comparison(self, cell: Cell, replies: Sequence[Reply]) -> Sequence[Markup]:
        """Return the blocks of the comparison panel under `cell`."""
        return ()


def render_element(tag: str, css_class: str, *content: str) -> Markup:
    """Content that is not already Markup is escaped."""
    return Markup(f'<{tag} class="{escape(css_class)}">{"".join(map(escape, content))}</{tag}>')


def render_details(css_class: str, summary: str, *content: str) -> Markup:
    return render_element("details", f"bb-fold {css_class}", render_element("summary", "", summary), *content)


def render_charts(figures: Sequence[Json]) -> Markup:
    containers = (
        Markup('<div class="bb-chart" data-figure="{}"></div>').format(json.dumps(figure)) for figure in figures
    )
    return render_element("div", "bb-charts", *containers)


def render_file_label(file: Attachment) -> Markup:
    return Markup("{} <small>{:,} KB</small>").format(file.name, max(1, round(file.size / 1000)))


def render_swatch(colour: str) -> Markup:
    return Markup('<i class="bb-swatch" style="background:{}"></i>').format(colour)


def render_pager(renderer: Renderer, noun: str, action: str, ids: Sequence[str], current_id: str) -> Markup:
    # A tool step is on view in place of its attempt where a later prompt continues it with its calls unanswered.
    ids = ids if current_id in ids else [current_id, *ids]
    if len(ids) < 2:
        return EMPTY_HTML
    index = ids.index(current_id)
    return render_element(
        "span",
        "bb-pager",
        renderer.render_button("‹", action, hint=f"Previous {noun}", id=ids[index - 1]),
        render_element("span", "", f"{index + 1}/{len(ids)}"),
        renderer.render_button("›", action, hint=f"Next {noun}", id=ids[(index + 1) % len(ids)]),
    )


_SHORT_CHARACTERS, _SHORT_LINES = 300, 6


def render_scroll_container(css_class: str, *content: str) -> Markup:
    """The container is focusable, because Safari cannot otherwise scroll it by keyboard."""
    return Markup('<div class="{}" tabindex="0">{}</div>').format(css_class, EMPTY_HTML.join(content))


def render_text_box(tag: str, css_class: str, *content: str, alert: bool = False) -> Markup:
    """Render `content` in a box of limited height. Short text never scrolls, so it gets no tab stop."""
    text = "".join(content)
    is_short = len(text) < _SHORT_CHARACTERS and text.count("\n") < _SHORT_LINES
    attributes = Markup((' role="alert"' if alert else "") + ("" if is_short else ' tabindex="0"'))
    return Markup('<{0} class="{1}"{2}>{3}</{0}>').format(tag, css_class, attributes, EMPTY_HTML.join(content))
