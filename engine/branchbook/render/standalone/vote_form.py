"""The form of a blind ballot. It renders only prompts, system prompts, attachments and the content of replies."""

from collections.abc import Iterator
from itertools import zip_longest

from markupsafe import Markup

from branchbook.core.errors import InputError
from branchbook.core.formatting import format_count
from branchbook.core.ids import derive_ballot_id
from branchbook.core.notebook import Cell
from branchbook.core.reply import SWITCH_TOOL, Reply, shuffle_replies
from branchbook.core.tree import Tree
from branchbook.render.blind_cards import get_position_letter
from branchbook.render.markdown import incremental
from branchbook.render.renderer import EMPTY_HTML, Renderer, render_details, render_element, render_text_box
from branchbook.render.standalone.branches import list_branches
from branchbook.render.tool_steps import render_tool_call

_FORM = Markup("""
<form id="bb-voting" autocomplete="off" data-notebook="{notebook}">
<p class="bb-intro">Vote on each prompt, then save your votes and send that file to the author. Replies are shuffled
for each prompt, so a letter does not stand for one model. Only the author can match replies to models.</p>
{sections}
<div class="bb-voter">
<output class="bb-scripted" aria-live="polite"></output>
<input class="bb-scripted" name="voter" placeholder="Your name" aria-label="Your name" required maxlength="190"
 pattern=".*\\S.*">
<button class="bb-scripted bb-save" disabled>Save my votes</button>
<noscript>Saving votes needs JavaScript.</noscript>
</div>
</form>
""")
_CHOICE = Markup('<label class="bb-choice"><input type="radio" name="{}" value="{}" data-among="{}">{}</label>')


class BallotForm:
    def __init__(self, renderer: Renderer, *, include_system: bool) -> None:
        self._renderer, self._tree, self._include_system = renderer, renderer.tree, include_system
        self._branches = list_branches(self._tree)
        self._prompt_numbers = {cell.id: number for branch in self._branches for number, cell in branch.cells}
        self._candidates = {cell: shuffle_replies(cell, self._tree.get_candidates(cell)) for cell in self._tree.cells}
        if not any(len(replies) > 1 for replies in self._candidates.values()):
            raise InputError(
                "A blind vote needs a cell with two or more finished replies. Choose one, or share it openly."
            )
        self._replies = self._add_continued_attempts()

    def render(self) -> Markup:
        """Notes and switch entries are omitted, since they name models."""
        blocks = []
        for branch in self._branches:
            prompts = [cell for _, cell in branch.cells if cell.kind == "prompt"]
            if len(self._branches) > 1 and prompts:
                blocks.append(render_element("h2", "", branch.title))
            blocks += map(self._render_cell, prompts)
        return _FORM.format(notebook=self._tree.notebook.id, sections=render_element("section", "", *blocks))

    def _add_continued_attempts(self) -> dict[str, list[Reply]]:
        """Return the replies to show by cell id: the candidates, then other attempts that a shown reply continues."""
        attempts: dict[str, dict[str, Reply]] = {cell: {} for cell in self._tree.cells}
        pending = [reply for replies in self._candidates.values() for reply in replies]
        shown_ids = {reply.id for reply in pending}
        while pending:
            previous = _find_previous_reply(self._tree, pending.pop())
            if previous and previous.id not in shown_ids:
                shown_ids.add(previous.id)
                attempts[previous.cell][previous.id] = previous
                pending.append(previous)
        return {
            cell: [*self._candidates[cell], *shuffle_replies(cell, [*attempts[cell].values()])] for cell in attempts
        }

    def _render_cell(self, cell: Cell) -> Markup:
        prompt = render_element(
            "div",
            "bb-asked",
            render_text_box("div", "bb-typed", cell.text),
            render_element("div", "bb-files", *map(self._renderer.render_attachment, cell.attachments))
            if cell.attachments
            else "",
            render_text_box("p", "bb-quiet bb-reason", "Expected: ", cell.expected_text)
            if cell.expected_answers
            else "",
            *self._render_system_prompts(cell),
        )
        return render_element(
            "article",
            "bb-cell",
            render_element(
                "div", "bb-prompt", render_element("span", "bb-ordinal", str(self._prompt_numbers[cell.id])), prompt
            ),
            render_element("div", "bb-lanes", *map(self._render_card, self._replies[cell.id])),
            render_element("div", "bb-asides", self._render_choices(cell)),
        )

    def _render_system_prompts(self, cell: Cell) -> Iterator[Markup]:
        """Differing system prompts are sorted and not attributed, since each would identify its lane in every cell."""
        lane_prompts = {reply.settings.system for reply in self._replies[cell.id]}
        prompts = sorted({self._tree.notebook.system if prompt is None else prompt for prompt in lane_prompts})
        if self._include_system and any(prompts):
            label = "System prompt" if len(prompts) == 1 else "System prompts (each reply had one of these)"
            yield render_details(
                "", label, *(render_element("div", "bb-given", prompt or "(none)") for prompt in prompts)
            )

    def _render_card(self, reply: Reply) -> Markup:
        labels = [] if reply in self._candidates[reply.cell] else ["Not in the vote"]
        if previous := _find_previous_reply(self._tree, reply):
            number = self._prompt_numbers[previous.cell]
            labels.append(f"Continues reply {self._get_letter(previous)} of prompt {number}")
        title = render_element("b", "", f"Reply {self._get_letter(reply)}")
        header = render_element("header", "", title, render_element("small", "bb-quiet", " · ".join(labels)))
        return render_element(
            "div", "bb-card bb-blind", header, render_element("div", "bb-body", *self._render_content(reply))
        )

    def _render_content(self, reply: Reply) -> Iterator[Markup]:
        steps = self._tree.get_steps(reply)
        for step, next_step in zip_longest(steps, steps[1:]):
            results = next_step.tool_results if next_step else ()
            calls = [render_tool_call(call, results) for call in step.tool_calls if call.name != SWITCH_TOOL]
            yield incremental.render_prose(step.text) if step.text else EMPTY_HTML
            yield from (
                [render_details("bb-step", format_count(len(calls), "tool call"), *calls)]
                if calls and next_step
                else calls
            )
        if not (reply.text.strip() or reply.pending_calls):
            yield render_element("p", "bb-quiet", "The model gave no answer.")

    def _render_choices(self, cell: Cell) -> Markup:
        reply_ids = [derive_ballot_id(cell.id, reply.id) for reply in self._candidates[cell.id]]
        if len(reply_ids) < 2:
            return EMPTY_HTML
        among = " ".join(reply_ids)
        choices = [
            *((get_position_letter(index), id_) for index, id_ in enumerate(reply_ids)),
            ("Tie", among),
            ("All bad", ""),
        ]
        inputs = (_CHOICE.format(derive_ballot_id(cell.id), best, among, label) for label, best in choices)
        return render_element("div", "bb-ballot", render_element("span", "", "Which is best?"), *inputs)

    def _get_letter(self, reply: Reply) -> str:
        return get_position_letter([shown.id for shown in self._replies[reply.cell]].index(reply.id))


def _find_previous_reply(tree: Tree, reply: Reply) -> Reply | None:
    """Return the nearest complete reply of an earlier cell in `reply`'s history."""
    previous = tree.replies.get(tree.get_steps(reply)[0].follows or "")
    while previous and previous.status != "complete":
        previous = tree.replies.get(previous.follows or "")
    return previous
