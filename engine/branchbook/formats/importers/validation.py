"""Validation and sanitization of Branchbook's own files, which are untrusted input."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from graphlib import CycleError, TopologicalSorter
from hashlib import sha256

from branchbook.core.base_model import FrozenModel
from branchbook.core.feedback import Vote
from branchbook.core.formatting import truncate_line
from branchbook.core.messages import Image, Pdf
from branchbook.core.notebook import MAX_LANES, Cell, Lane
from branchbook.core.notebook_archive import NotebookArchive
from branchbook.core.reply import Reply
from branchbook.core.tree import Tree
from branchbook.core.validation import MAX_TITLE_CHARACTERS
from branchbook.formats.attachment_references import collect_tree_digests, iter_attachments
from branchbook.formats.notebook_file import build_corrupt_file_error
from branchbook.runs.attachments import MAX_ATTACHMENT_BYTES

_ID = re.compile(r"[0-9a-z_-]{1,64}")
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MAX_METRIC_VALUE = 10**12


def sanitize_archive(archive: NotebookArchive, file_name: str) -> NotebookArchive:
    """Validate and sanitize `archive`. Cells and votes are marked later, when merged with the stored notebook."""
    if error := next(_iter_errors(archive), None):
        raise build_corrupt_file_error(file_name, error)
    tree, notebook = archive.tree, archive.tree.notebook
    # Nothing may be run or called that the user cannot see in the lineup.
    tools = tuple(tool.copy_with(server=None, server_name=None) for tool in notebook.toolbox.tools)
    notebook = notebook.copy_with(
        title=truncate_line(notebook.title, MAX_TITLE_CHARACTERS)
        if len(notebook.title) > MAX_TITLE_CHARACTERS
        else notebook.title,
        toolbox=notebook.toolbox.copy_with(tools=tools, mode="ask"),
        context=notebook.context.copy_with(summariser=None, describer=None),
        unpriced_allowed=(),
        lineup=_remove_fallbacks(notebook.lineup),
        deleted=False,
    )
    replies = [
        reply.copy_with(
            imported=True,
            approved=(),
            serial=serial,
            status="interrupted" if reply.status == "running" else reply.status,
        )
        for serial, reply in enumerate(sorted(tree.replies.values(), key=lambda reply: reply.serial))
    ]
    tree = Tree(notebook).copy_with(
        None, map(_remove_cell_fallbacks, tree.cells.values()), replies, tree.votes.values(), tree.marks.values()
    )
    return NotebookArchive(tree, {digest: archive.blobs[digest] for digest in collect_tree_digests(tree)})


def find_vote_error(tree: Tree, vote: Vote) -> str | None:
    answers = {reply.id for reply in tree.get_answers(vote.cell)}
    if vote.notebook != tree.notebook.id or vote.cell not in tree.cells:
        return "is on a cell that the notebook does not have"
    if not answers >= {*vote.among, *vote.scores} or not tree.replies.keys() >= set(vote.calls):
        return "names a reply that its cell does not have"
    if not set(vote.among) >= set(vote.best) or any(len(set(ids)) < len(ids) for ids in (vote.among, vote.best)):
        return "chooses a reply that it did not compare, or names one twice"
    return None if _is_valid_time(vote.created) else f"has the invalid timestamp {vote.created.isoformat()}"


def _remove_fallbacks(lanes: Iterable[Lane]) -> tuple[Lane, ...]:
    return tuple(lane.copy_with(fallbacks=()) for lane in lanes)


def _remove_cell_fallbacks(cell: Cell) -> Cell:
    return cell.copy_with(
        lanes=_remove_fallbacks(cell.lanes),
        switch=cell.switch and cell.switch.copy_with(before=_remove_fallbacks(cell.switch.before)),
    )


def _iter_errors(archive: NotebookArchive) -> Iterator[str]:
    tree, notebook = archive.tree, archive.tree.notebook
    cells, replies = tree.cells.values(), tree.replies.values()
    lanes = [
        *notebook.lineup,
        *(lane for cell in cells for lane in (*cell.lanes, *(cell.switch.before if cell.switch else ()))),
    ]
    ids = notebook.id, *tree.cells, *tree.replies, *(lane.id for lane in lanes), *(reply.lane for reply in replies)
    yield from (f"{id_!r} cannot be an id" for id_ in ids if not _ID.fullmatch(id_))
    if len({lane.id for lane in notebook.lineup}) < len(notebook.lineup) or len(notebook.lineup) > MAX_LANES:
        yield f"its lineup repeats a lane, or has over {MAX_LANES}"
    notebook_ids = {value.notebook for values in (cells, replies, tree.marks.values()) for value in values}
    if notebook_ids - {notebook.id}:
        yield "it holds parts of another notebook"
    cell_references = notebook.tip, *(cell.parent for cell in cells), *(reply.cell for reply in replies)
    yield from (
        f"it names a cell {id_!r} that it does not hold" for id_ in _iter_missing_ids(cell_references, tree.cells)
    )
    yield from (
        f"it names a reply {id_!r} that it does not hold"
        for id_ in _iter_missing_ids(_iter_reply_references(tree), tree.replies)
    )
    for links in ({cell.id: cell.parent for cell in cells}, {reply.id: reply.follows for reply in replies}):
        if has_cycle(links):
            yield "the links between its cells or replies form a cycle"
    yield from (f"a vote {error}" for vote in tree.votes.values() if (error := find_vote_error(tree, vote)))
    times = [item.created for values in (cells, replies) for item in values]
    if not all(map(_is_valid_time, (notebook.created, notebook.updated, *times))):
        yield "a timestamp in it has no zone, or is out of range"
    yield from (
        f"reply {reply.id} has a cost, token count or duration that is out of range"
        for reply in replies
        if not _has_valid_metrics(reply)
    )
    if not all(map(_can_be_stored, (notebook, *cells, *replies, *tree.votes.values(), *tree.marks.values()))):
        yield "it holds text that is not valid Unicode, or is nested too deeply"
    yield from _iter_attachment_errors(archive)


def _iter_reply_references(tree: Tree) -> Iterator[str | None]:
    yield from (tree.notebook.joined, *tree.marks)
    for cell in tree.cells.values():
        yield cell.joined
        yield from (cell.hand_off.source, cell.hand_off.follows) if cell.hand_off else ()
        yield cell.switch.answers if cell.switch else None
    for reply in tree.replies.values():
        yield from (reply.follows, reply.replaces)


def _iter_missing_ids(ids: Iterable[str | None], existing: Mapping[str, object]) -> Iterator[str]:
    return (id_ for id_ in ids if id_ is not None and id_ not in existing)


def has_cycle(parents: Mapping[str, str | None]) -> bool:
    try:
        TopologicalSorter({id_: [parent] for id_, parent in parents.items()}).prepare()
    except CycleError:
        return True
    return False


def _can_be_stored(value: FrozenModel) -> bool:
    try:
        value.model_dump_json()
    except ValueError:
        return False
    return True


def _is_valid_time(time: datetime) -> bool:
    return time.tzinfo is not None and 1970 <= time.year < 3000


def _has_valid_metrics(reply: Reply) -> bool:
    rates = [rate for field, rate in reply.cost.rates or () if field != "source"]
    metrics = (
        reply.cost.usd,
        reply.expected_usd,
        *rates,
        *(value for _, value in reply.usage or ()),
        *(value for _, value in reply.timing),
    )
    return all(metric is None or 0 <= metric < _MAX_METRIC_VALUE for metric in metrics)


def _iter_attachment_errors(archive: NotebookArchive) -> Iterator[str]:
    for digest in collect_tree_digests(archive.tree):
        if (data := archive.blobs.get(digest)) is None or sha256(data).hexdigest() != digest:
            yield f"the attachment with digest {digest} is missing or does not match it"
        elif len(data) > MAX_ATTACHMENT_BYTES:
            yield f"an attachment is over the limit of {MAX_ATTACHMENT_BYTES // 1024**2} MB"
    for file in iter_attachments(archive.tree):
        if isinstance(file, Image):
            is_valid = file.media_type in _IMAGE_TYPES and file.width > 0 and file.height > 0
        else:
            data = archive.blobs[file.text_digest if isinstance(file, Pdf) else file.digest]
            is_valid = data.decode(errors="ignore").encode() == data
        if not is_valid or file.size != len(archive.blobs[file.digest]):
            yield f"the attachment {file.name!r} does not match its declared type or size"
