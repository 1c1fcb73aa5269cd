"""Scanning of paths for importable conversations, notebooks and votes."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from branchbook.core.errors import InputError
from branchbook.core.feedback import Vote
from branchbook.core.formatting import format_count, truncate_line
from branchbook.core.notebook_archive import NotebookArchive
from branchbook.core.queries import NotebookStatus
from branchbook.core.system.jobs import Job
from branchbook.core.text_decoding import validate_encoding
from branchbook.formats.importers.batch_writer import ImportWriter
from branchbook.formats.importers.format_detection import DecodingState, build_skipped_entry, find_conversations
from branchbook.formats.importers.native_formats import read_native_file, read_native_stream
from branchbook.formats.importers.notebook_builder import build_notebook, derive_title
from branchbook.formats.importers.readers.conversation import (
    Conversation,
    ImportedToolResult,
    InvalidConversationError,
    has_content,
)
from branchbook.formats.importers.report import VOTES_SOURCE, ImportItem, SkippedEntry
from branchbook.formats.importers.sources import READ_ERRORS, ImportSource, SourceFile, open_source
from branchbook.formats.importers.stable_ids import derive_notebook_ids, derive_stable_id
from branchbook.formats.importers.validation import sanitize_archive
from branchbook.store.store import Store

_PREVIEW_LENGTH = 200


@dataclass(frozen=True)
class ExternalCandidate:
    id: str
    status: NotebookStatus
    conversation: Conversation
    source: ImportSource
    # Differs from `id` if the conversation extends a shorter copy that is already stored.
    notebook_id: str

    @property
    def ids(self) -> set[str]:
        return {self.id, self.conversation.key.lower() or self.id}

    @property
    def text(self) -> str:
        return " ".join((self.conversation.title, *(message.text for message in self.conversation.messages)))

    def build_item(self) -> ImportItem:
        conversation = self.conversation
        messages = conversation.visible_messages
        prompts = [
            message
            for message in messages
            if message.role == "user"
            and any(has_content(part) and type(part) is not ImportedToolResult for part in message.parts)
        ]
        return ImportItem(
            self.id,
            derive_title(conversation),
            conversation.source,
            truncate_line(prompts[0].text, _PREVIEW_LENGTH) if prompts else "",
            len(prompts),
            tuple(dict.fromkeys(truncate_line(message.model, 120) for message in messages if message.model)),
            max((message.time for message in messages if message.time), default=conversation.created),
            self.status,
        )

    def write_to(self, writer: ImportWriter) -> SkippedEntry | None:
        try:
            archive = build_notebook(self.conversation, self.notebook_id, self.source)
        except (InvalidConversationError, RecursionError) as error:
            cause = str(error) if isinstance(error, InvalidConversationError) else "it is nested too deeply"
            return build_skipped_entry(self.conversation.title, self.conversation.location, cause)
        writer.add(archive, is_new=self.status == "new")
        return None


@dataclass(frozen=True)
class NativeCandidate:
    """A notebook, or a colleague's votes."""

    id: str
    status: NotebookStatus
    content: NotebookArchive | list[Vote]
    file_name: str

    @property
    def ids(self) -> set[str]:
        return {self.id}

    @property
    def text(self) -> str:
        tree = self.content.tree if isinstance(self.content, NotebookArchive) else None
        texts = [item.text for group in (tree.cells, tree.replies) for item in group.values()] if tree else []
        return " ".join((self.build_item().title, *texts))

    def build_item(self) -> ImportItem:
        if not isinstance(self.content, NotebookArchive):
            voters = ", ".join(dict.fromkeys(vote.voter for vote in self.content))
            title = f"{format_count(len(self.content), 'vote')} by {voters or 'nobody'}"
            return ImportItem(self.id, title, VOTES_SOURCE, "", 0, (), None, self.status)
        tree = self.content.tree
        prompts = [cell.text for cell in tree.cells.values() if cell.kind == "prompt"]
        preview, models = (
            truncate_line("".join(prompts[:1]), _PREVIEW_LENGTH),
            (item.model for item in tree.replies.values()),
        )
        title, updated = tree.notebook.title, tree.notebook.updated
        return ImportItem(
            self.id, title, "Branchbook", preview, len(prompts), (*dict.fromkeys(models),), updated, self.status
        )

    def write_to(self, writer: ImportWriter) -> None:
        if isinstance(self.content, NotebookArchive):
            writer.add_native(self.content, self.file_name)
        else:
            writer.add_votes(self.content, self.file_name)


type ImportCandidate = ExternalCandidate | NativeCandidate


class _ScanCancelledError(Exception):
    pass


class ImportScanner:
    """Iterates over import candidates. It updates the job's progress, and stops if the job is cancelled."""

    def __init__(self, store: Store, paths: list[Path], job: Job[Any], encoding: str | None = None) -> None:
        self.decoding = DecodingState(encoding and validate_encoding(encoding))
        self._paths, self._job = paths, job
        self._statuses = store.catalog.get_statuses()
        self._extended_ids: set[str] = set()

    @property
    def is_cancelled(self) -> bool:
        return self._job.cancelled.is_set()

    def __iter__(self) -> Iterator[ImportCandidate | SkippedEntry]:
        if not self._paths:
            raise InputError("No file was given. Name an export to import.")
        errors, votes, candidate_count = [], [], 0
        with suppress(_ScanCancelledError):
            for index, path in enumerate(self._paths):
                try:
                    for candidate in self._scan_path(path, len(self._paths) - index):
                        if isinstance(candidate, NativeCandidate) and isinstance(candidate.content, list):
                            # Last, since their notebook may be in a later file.
                            votes.append(candidate)
                            continue
                        candidate_count += 1
                        self._job.note = f"{format_count(candidate_count, 'conversation')} so far"
                        yield candidate
                except InputError as error:
                    errors.append(error)
                    if len(self._paths) == 1 and not candidate_count:
                        raise
                    yield SkippedEntry(str(error))
            if len(errors) == len(self._paths) and not candidate_count:
                raise errors[0]
            yield from votes

    def _scan_path(self, path: Path, remaining_path_count: int) -> Iterator[ImportCandidate | SkippedEntry]:
        self._report_progress(0)
        with open_source(path) as source:
            self._job.total = self._job.done + source.size * remaining_path_count
            if path.is_file() and (content := read_native_file(path)) is not None:
                yield self._build_native_candidate(content, path.name)
                return
            native_members = set()
            for member in source.native_candidates:
                self._report_progress(0)
                if native := self._read_native_member(member):
                    native_members.add(member)
                    yield native
            for candidate in find_conversations(source, self._report_progress, native_members, self.decoding):
                yield (
                    candidate
                    if isinstance(candidate, SkippedEntry)
                    else self._build_external_candidate(candidate, source)
                )

    def _read_native_member(self, member: SourceFile) -> NativeCandidate | SkippedEntry | None:
        try:
            content = read_native_stream(member.name, member.size, member.open)
            return None if content is None else self._build_native_candidate(content, member.name)
        except InputError as error:
            return SkippedEntry(str(error))
        except (*READ_ERRORS, ValueError):
            # An unreadable member may be unrelated to the import, so it is ignored.
            return None

    def _build_native_candidate(self, content: NotebookArchive | list[Vote], name: str) -> NativeCandidate:
        if isinstance(content, list):
            return NativeCandidate(
                derive_stable_id(None, *(vote.model_dump_json() for vote in content)), "new", content, name
            )
        notebook_id = content.tree.notebook.id
        return NativeCandidate(
            notebook_id, self._statuses.get(notebook_id, "new"), sanitize_archive(content, name), name
        )

    def _build_external_candidate(self, conversation: Conversation, source: ImportSource) -> ExternalCandidate:
        full_id, *prefix_ids = derive_notebook_ids(conversation)
        notebook_id = full_id
        if full_id not in self._statuses:
            # Extend each notebook only once, or all conversations with the same prefix would merge into it.
            notebook_id = next(
                (id_ for id_ in prefix_ids if id_ in self._statuses and id_ not in self._extended_ids), full_id
            )
            self._extended_ids.add(notebook_id)
        return ExternalCandidate(full_id, self._statuses.get(notebook_id, "new"), conversation, source, notebook_id)

    def _report_progress(self, byte_count: int) -> None:
        self._job.done += byte_count
        if self.is_cancelled:
            raise _ScanCancelledError
