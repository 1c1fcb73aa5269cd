"""The content of an export. Omitted content is removed here, before any format receives the notebook."""

import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from branchbook.core.call import Receipt
from branchbook.core.cost import Cost
from branchbook.core.errors import InputError
from branchbook.core.failure import Failure
from branchbook.core.feedback import Vote
from branchbook.core.formatting import format_count, truncate_line
from branchbook.core.messages import Reasoning, Text, ToolCall, ToolResult, Unknown
from branchbook.core.notebook import Cell
from branchbook.core.reply import Reply
from branchbook.core.settings import Settings
from branchbook.core.tree import Tree
from branchbook.formats.attachment_references import collect_tree_digests
from branchbook.formats.exporters.redaction import redact_failure
from branchbook.formats.exporters.tree_transform import transform_tree

_AMOUNT = re.compile(r"\$\d+(?:[,.]\d+)*")
_TITLE_LENGTH = 60
# A title that contains this many leading characters of a text is assumed to derive from it.
_MIN_TITLE_MATCH_LENGTH = 16


@dataclass(frozen=True)
class Selection:
    # The last cell of the one branch to keep.
    branch: str | None = None
    cells: tuple[str, ...] | None = None
    system: bool = True
    reasoning: bool = True
    attachments: bool = True
    costs: bool = True

    @property
    def omissions(self) -> list[str]:
        kinds = {"system prompts": self.system, "reasoning": self.reasoning}
        kinds |= {"attachments": self.attachments, "costs": self.costs}
        return [name for name, is_included in kinds.items() if not is_included]


EVERYTHING = Selection()


def apply_selection(full_tree: Tree, selection: Selection) -> Tree:
    """Return the part of `full_tree` that `selection` includes, as a tree that can be imported and continued."""
    retained_ids = _get_selected_cell_ids(full_tree, selection)
    tree = filter_cells(full_tree, retained_ids, selection.branch) if selection.branch or selection.cells else full_tree
    has_gaps = any(full_tree.cells[cell].parent not in (None, tree.cells[cell].parent) for cell in retained_ids)
    if not selection.attachments:
        tree = transform_tree(tree, _remove_attachments)
    if has_gaps or not selection.attachments:
        tree = _remove_derived_text(tree)
    if has_gaps or _has_judge_input_omitted(full_tree, selection):
        tree = transform_tree(tree, _remove_judge_reasons)
    if not selection.system:
        tree = _remove_system_prompts(tree)
    if not selection.reasoning:
        tree = transform_tree(tree, _remove_reasoning)
    if not selection.costs:
        tree = transform_tree(tree, _remove_costs)
    if has_gaps or selection.omissions:
        tree = transform_tree(tree, _remove_error_messages)
    notebook = tree.notebook.copy_with(title=_choose_title(full_tree, tree), deleted=False)
    return tree.copy_with(notebook, replies=[reply.copy_with(status="interrupted") for reply in tree.running_replies])


def _get_selected_cell_ids(tree: Tree, selection: Selection) -> set[str]:
    if selection.cells is not None and selection.branch:
        raise InputError("Choose one branch or some cells, not both.")
    if selection.branch:
        return {cell.id for cell in tree.get_branch(tree.get_cell(selection.branch).id)}
    if selection.cells == ():
        raise InputError("No cell is chosen. Choose at least one.")
    return {tree.get_cell(cell).id for cell in selection.cells or tree.cells}


def _remove_attachments(value: Any) -> Any:
    """Replace attachments with a marker, so that a reader or a model can tell that they were omitted."""
    if isinstance(value, ToolResult) and value.images:
        return value.copy_with(images=(), text=f"{value.text}\n[{format_count(len(value.images), 'image')} left out]")
    if isinstance(value, Unknown):
        return value.copy_with(text="(left out)")
    if isinstance(value, Cell):
        text_parts = [part for part in value.parts if isinstance(part, Text)]
        if attachment_count := len(value.parts) - len(text_parts):
            return value.copy_with(
                parts=(*text_parts, Text(text=f"[{format_count(attachment_count, 'attachment')} left out]"))
            )
    return value


def _remove_derived_text(tree: Tree) -> Tree:
    """Remove summaries, descriptions and adaptations, which may repeat omitted content. Their calls' metrics stay."""
    digests = collect_tree_digests(tree)

    def strip_reply(reply: Reply) -> Reply:
        if reply.purpose == "summary" or (reply.purpose == "description" and reply.subject not in digests):
            return reply.copy_without_content().copy_with(subject=None)
        return reply.copy_with(adaptations=())

    return tree.copy_with(replies=map(strip_reply, tree.replies.values()))


def _has_judge_input_omitted(full_tree: Tree, selection: Selection) -> bool:
    has_system = full_tree.notebook.system or any(cell.row_system_prompt for cell in full_tree.cells.values())
    return bool(
        (has_system and not selection.system) or (not selection.attachments and collect_tree_digests(full_tree))
    )


def _remove_judge_reasons(value: Any) -> Any:
    """Remove a judge's reasons, which may quote system prompts, files and earlier turns. Its scores stay."""
    if isinstance(value, Vote) and value.judge:
        return value.copy_with(reason="", reason_reversed="")
    return value.copy_without_content() if isinstance(value, Reply) and value.purpose == "judge" else value


def _remove_system_prompts(tree: Tree) -> Tree:
    """A numbered marker stays on replies, or lanes that differ only in their system prompt would be summed as one."""
    stripped_tree, numbers, marked_replies = transform_tree(tree, _clear_system_prompt), dict[str, int](), []
    for reply in tree.replies.values():
        if (system := reply.settings.system) is not None and system != tree.cells[reply.cell].row_system_prompt:
            marker = f"[System prompt {numbers.setdefault(system, len(numbers) + 1)} left out]"
            marked_replies.append(
                stripped_tree.replies[reply.id].copy_with(settings=reply.settings.copy_with(system=marker))
            )
    return stripped_tree.copy_with(stripped_tree.notebook.copy_with(system=""), replies=marked_replies)


def _clear_system_prompt(value: Any) -> Any:
    if isinstance(value, Settings):
        return value.copy_with(system=None)
    return value.copy_with(briefing="") if isinstance(value, Reply) else value


def _remove_reasoning(value: Any) -> Any:
    """Also remove signatures: some are the encrypted reasoning, and none is valid without it."""
    if isinstance(value, Text | ToolCall):
        return value.copy_with(native=None)
    if isinstance(value, Reply):
        return value.copy_with(
            parts=tuple(part for part in value.parts if not isinstance(part, Reasoning)), origin=None
        )
    return value


def _remove_costs(value: Any) -> Any:
    def mask_amounts(text: str) -> str:
        return _AMOUNT.sub("[cost]", text)

    match value:
        case Cost(source=source):
            return Cost(source="unbilled" if source == "unbilled" else "unknown")
        case Receipt():
            return value.copy_with(raw_usage=None, reported_usd=None, service={})
        case Cell(switch=switch) if switch:
            return value.copy_with(switch=switch.copy_with(line=mask_amounts(switch.line)))
        case Reply(why=reason, notices=notices, briefing=briefing, switched=switched):
            masked_fields = {
                "why": mask_amounts(reason),
                "briefing": mask_amounts(briefing),
                "switched": switched and mask_amounts(switched),
            }
            return value.copy_with(**masked_fields, notices=tuple(map(mask_amounts, notices)), expected_usd=None)
    return value


def _remove_error_messages(value: Any) -> Any:
    """A provider's error message may quote any part of the request."""
    return redact_failure(value) if isinstance(value, Failure) else value


def _choose_title(full_tree: Tree, selected_tree: Tree) -> str:
    """Replace the title if it derives from an omitted prompt, note or file."""
    title = full_tree.notebook.title
    stem, texts = title.removesuffix("…"), set(_iter_title_sources(selected_tree))
    if any(text.startswith(stem) for text in texts):
        return title
    omitted_texts = set(_iter_title_sources(full_tree)) - texts
    if not any(
        text == stem or (len(text) >= _MIN_TITLE_MATCH_LENGTH and text[:_MIN_TITLE_MATCH_LENGTH] in title)
        for text in omitted_texts
    ):
        return title
    return truncate_line(next(_iter_title_sources(selected_tree), "Untitled"), _TITLE_LENGTH)


def _iter_title_sources(tree: Tree) -> Iterator[str]:
    for cell in tree.cells.values():
        for text in (cell.text, cell.text.lstrip("# "), *(file.name for file in cell.attachments)):
            if text.strip():
                yield truncate_line(text, 200)


def filter_cells(tree: Tree, retained_ids: Container[str], tip: str | None = None) -> Tree:
    """Keep the cells in `retained_ids`. The children of an omitted cell are linked to its nearest retained ancestor."""
    replies = {reply.id: reply for reply in tree.replies.values() if reply.cell in retained_ids}
    find_cell_ancestor = _AncestorFinder({cell.id: cell.parent for cell in tree.cells.values()}, retained_ids)
    find_reply_ancestor = _AncestorFinder({reply.id: reply.follows for reply in tree.replies.values()}, replies)
    omitted_prompts = [
        cell.parts for cell in tree.cells.values() if cell.id not in retained_ids and cell.kind == "prompt"
    ]

    def get_if_retained(reply_id: str | None) -> str | None:
        return reply_id if reply_id in replies else None

    def relink_cell(cell: Cell) -> Cell:
        cell = cell.copy_with(joined=get_if_retained(cell.joined))
        if cell.switch:
            # A switch stores a copy of its pending prompt.
            pending_parts = () if cell.parts in omitted_prompts else cell.parts
            cell = cell.copy_with(
                parts=pending_parts, switch=cell.switch.copy_with(answers=get_if_retained(cell.switch.answers))
            )
        if hand_off := cell.hand_off:
            is_orphaned = hand_off.source != get_if_retained(hand_off.source)
            cell = cell.copy_with(
                hand_off=None if is_orphaned else hand_off.copy_with(follows=find_reply_ancestor(hand_off.follows))
            )
            if hand_off.kind == "merge" and not all(
                cell_id in retained_ids for cell_id in _iter_merged_cell_ids(tree, cell)
            ):
                cell = cell.copy_with(parts=(Text(text="[A request to merge replies that are left out]"),))
        return cell.copy_with(parent=find_cell_ancestor(cell.parent))

    def relink_reply(reply: Reply) -> Reply:
        if reply.follows != get_if_retained(reply.follows):
            reply = reply.copy_with(follows=find_reply_ancestor(reply.follows), tool_results=(), approved=())
        subject = get_if_retained(reply.subject) if reply.subject in tree.replies else reply.subject
        return reply.copy_with(replaces=get_if_retained(reply.replaces), subject=subject)

    cells = [relink_cell(cell) for cell in tree.cells.values() if cell.id in retained_ids]
    selected_attempts = tuple(filter(get_if_retained, tree.notebook.selected_attempts))
    notebook = tree.notebook.copy_with(
        joined=get_if_retained(tree.notebook.joined), selected_attempts=selected_attempts
    )
    if (tip := tip or find_cell_ancestor(notebook.tip) or cells[-1].id) != notebook.tip:
        lineups = (
            cell.lanes for cell in reversed(tree.get_branch(tip)) if cell.id in retained_ids and not cell.hand_off
        )
        notebook = notebook.copy_with(tip=tip, joined=None, lineup=next(filter(None, lineups), ()))
    return Tree(notebook).copy_with(
        cells=cells,
        replies=map(relink_reply, replies.values()),
        votes=[vote for vote in tree.votes.values() if vote.cell in retained_ids],
        marks=[mark for mark in tree.marks.values() if mark.reply in replies],
    )


def _iter_merged_cell_ids(tree: Tree, merge: Cell) -> Iterator[str]:
    """Yield the cells that `merge` may quote: the lineup's last turn, and any later hand-off with several replies."""
    for cell in reversed(tree.get_branch(merge.parent)):
        if cell.kind == "prompt" and not cell.hand_off:
            yield cell.id
            return
        if len(tree.get_columns(cell.id)) > 1:
            yield cell.id


class _AncestorFinder:
    """Finds the nearest retained ancestor of an id. Paths are compressed, so each link is traversed once."""

    def __init__(self, parents: Mapping[str, str | None], retained_ids: Container[str]) -> None:
        self._parents, self._retained_ids = dict(parents), retained_ids

    def __call__(self, start: str | None) -> str | None:
        path = []
        while start is not None and start not in self._retained_ids:
            path.append(start)
            start = self._parents.get(start)
        self._parents.update(dict.fromkeys(path, start))
        return start
