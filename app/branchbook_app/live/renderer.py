"""Rendering for a browser that is sent each region separately."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched

from markupsafe import Markup

from branchbook import Reply, Workspace
from branchbook.core.messages import Attachment
from branchbook.core.notebook import Cell
from branchbook.core.reply import ReplyProgress
from branchbook.core.tree import Tree
from branchbook.render.blind_cards import is_blind_vote_pending
from branchbook.render.charts.theme import build_model_labels
from branchbook.render.renderer import Renderer, render_element, render_swatch
from branchbook.runs.cursor_tracker import CursorTracker
from branchbook_app.components.advice import add_page_advice

# A region's CSS class and its blocks.
type Region = tuple[str, Sequence[str]]

_BLOCKS_PER_CHUNK = 12


@dataclass
class ViewState:
    """One tab's display state, which is not stored."""

    # The cells whose comparison is open, and "map".
    expanded_ids: set[str] = field(default_factory=set)
    # The two replies whose diff is shown, keyed by cell id.
    diff_pairs: dict[str, tuple[str, str]] = field(default_factory=dict)
    # The target of the link that opened the notebook.
    linked_reply_id: str = ""
    is_dark: bool = False


class LiveRenderer(Renderer):
    def __init__(
        self, workspace: Workspace, tree: Tree, colours: Mapping[str, str], view_state: ViewState, cursor: CursorTracker
    ) -> None:
        super().__init__(cursor.apply(tree), colours)
        self.cursor = cursor
        self.workspace = workspace
        self.regions: dict[str, Region] = {}
        self.view_state = view_state

    def render_region(self, key: str, css_class: str, blocks: Sequence[str]) -> Markup:
        self.regions[key] = css_class, blocks
        return render_slot(key)

    def render_prose(self, key: str, blocks: Sequence[str]) -> Markup:
        """Group `blocks` in chunks that the browser skips while off screen; otherwise each token repaints them all."""
        chunks = enumerate(batched(blocks, _BLOCKS_PER_CHUNK, strict=False))
        return super().render_prose(
            key, [self.render_region(f"{key}:{index}", "bb-stretch", chunk) for index, chunk in chunks]
        )

    def render_button(
        self, label: str, action: str, *, hint: str = "", css_class: str = "", **arguments: str
    ) -> Markup:
        attributes = {f"data-{name}": value for name, value in {"do": action, **arguments}.items()}
        attributes |= {"class": css_class, "title": hint, "aria-label": hint if len(label) == 1 else ""}
        attributes_html = Markup().join(Markup(' {}="{}"').format(*pair) for pair in attributes.items() if pair[1])
        return Markup("<button{}>{}</button>").format(attributes_html, label)

    def format_message(self, message: str) -> str:
        return add_page_advice(message)

    def get_progress(self, reply: Reply) -> tuple[Reply, ReplyProgress | None]:
        return self.workspace.prompts.get_progress(reply)

    def get_attachment_url(self, attachment: Attachment) -> str:
        return f"/live/attachment/{self.tree.notebook.id}/{attachment.digest}"

    def is_highlighted(self, reply: Reply) -> bool:
        return reply.id in (self.tree.notebook.joined, self.view_state.linked_reply_id)

    def is_blind(self, cell: Cell) -> bool:
        return is_blind_vote_pending(self.tree, cell.id)

    def render_comparison(self, cell: Cell, replies: Sequence[Reply]) -> Sequence[Markup]:
        if cell.id not in self.view_state.expanded_ids:
            return ()
        from branchbook.render.comparison import filter_replies_with_text, render_comparison_panel, render_diff

        blocks = render_comparison_panel(self, replies, dark=self.view_state.is_dark)
        text_replies = {reply.id: reply for reply in filter_replies_with_text(replies)}
        if len(text_replies) < 2:
            return blocks
        selected = self.view_state.diff_pairs.get(cell.id, ())
        left, right = selected if selected and text_replies.keys() >= set(selected) else list(text_replies)[:2]
        if len(text_replies) > 2:
            blocks.append(self._render_pair_selector(cell, list(text_replies.values()), left, right))
        return [*blocks, render_diff(self, text_replies[left], text_replies[right])]

    def _render_pair_selector(self, cell: Cell, replies: Sequence[Reply], left: str, right: str) -> Markup:
        names = build_model_labels([reply.model for reply in replies], 22)

        def render_side(side_name: str, selected: str) -> Markup:
            buttons = [
                self.render_button(
                    render_swatch(self.get_colour(reply.model)) + " " + name,
                    "pair",
                    css_class="bb-choice" + (" bb-chosen" if reply.id == selected else ""),
                    id=cell.id,
                    **{"left": left, "right": right, side_name: reply.id},
                )
                for name, reply in zip(names, replies, strict=True)
            ]
            return render_element("div", "bb-ballot", *buttons)

        return render_element("div", "bb-difference", render_side("left", left), render_side("right", right))


def render_slot(key: str) -> Markup:
    return Markup('<div data-slot="{}"></div>').format(key)
