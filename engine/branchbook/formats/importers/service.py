"""The import service. docs/importing.md describes what is imported."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from branchbook.core.errors import InputError
from branchbook.core.formatting import format_count
from branchbook.core.hints import HintedText
from branchbook.core.system.jobs import Job, JobRegistry
from branchbook.formats.importers.batch_writer import ImportWriter
from branchbook.formats.importers.report import ImportContents, ImportReport, SkippedEntry, has_all_words
from branchbook.formats.importers.scanner import ImportCandidate, ImportScanner
from branchbook.store.store import Store

type Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

SAMPLE_PATH = Path(str(files("branchbook_data") / "sample.json"))


class ImportService:
    """Each path is a file, a zip or a folder. If none can be read, the job ends in an InputError.

    `encoding` is that of other programs' exports. It is detected if None.
    """

    def __init__(self, store: Store, jobs: JobRegistry) -> None:
        self._store, self._jobs = store, jobs
        # The most recent import job, so that a reopened page can show it.
        self.latest_job: Job[ImportReport] | None = None

    def look(self, paths: Paths, *, words: str = "", encoding: str | None = None) -> Job[ImportContents]:
        """List the conversations, or those with all the `words` in their title or text. Nothing is stored."""
        return self._start_job("Reading", paths, self._list_contents, words, encoding)

    def start(
        self,
        paths: Paths,
        *,
        pick: Collection[str] = (),
        words: str = "",
        revive: bool = False,
        encoding: str | None = None,
    ) -> Job[ImportReport]:
        """Import everything, or the entries picked by id or by words. `revive` brings back what was deleted."""
        selected_ids = frozenset(id_.strip().lower() for id_ in ([pick] if isinstance(pick, str) else pick))
        self.latest_job = self._start_job("Importing", paths, self._import_paths, selected_ids, words, revive, encoding)
        return self.latest_job

    def run(
        self,
        paths: Paths,
        *,
        pick: Collection[str] = (),
        words: str = "",
        revive: bool = False,
        encoding: str | None = None,
    ) -> ImportReport:
        return self.start(paths, pick=pick, words=words, revive=revive, encoding=encoding).wait()

    def sample(self) -> str:
        """Return the id of the sample notebook, importing or restoring it if necessary."""
        report = self._import_paths([SAMPLE_PATH], frozenset(), "", True, None, Job(""))
        return (report.imported or report.unchanged)[0].notebook

    def can_import(self, path: Path) -> bool:
        """Return whether `path` has importable content. Reading stops at the first conversation."""
        with suppress(InputError):
            return any(
                not isinstance(candidate, SkippedEntry) for candidate in ImportScanner(self._store, [path], Job(""))
            )
        return False

    def _start_job[T](self, verb: str, paths: Paths, work: Callable[..., T], *options: Any) -> Job[T]:
        path_list = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
        label = path_list[0].name if len(path_list) == 1 else format_count(len(path_list), "file")
        return self._jobs.start(f"{verb} {path_list} {options}", f"{verb} {label}", partial(work, path_list, *options))

    def _list_contents(
        self, paths: list[Path], words: str, encoding: str | None, job: Job[ImportContents]
    ) -> ImportContents:
        scanner = ImportScanner(self._store, paths, job, encoding)
        contents, entries = ImportContents(notices=scanner.decoding.notices), {}
        for candidate in _iter_selected(scanner, frozenset(), words):
            if isinstance(candidate, SkippedEntry):
                contents.skipped.append(candidate)
            else:
                entries[candidate.id] = candidate.build_item()
        contents.entries += entries.values()
        return contents

    def _import_paths(
        self,
        paths: list[Path],
        pick: frozenset[str],
        words: str,
        revive: bool,
        encoding: str | None,
        job: Job[ImportReport],
    ) -> ImportReport:
        scanner, writer = ImportScanner(self._store, paths, job, encoding), ImportWriter(self._store, revive)
        errors = []
        for candidate in _iter_selected(scanner, pick, words):
            try:
                skipped = candidate if isinstance(candidate, SkippedEntry) else candidate.write_to(writer)
            except InputError as error:
                errors.append(error)
                skipped = SkippedEntry(str(error))
            if skipped:
                writer.report.skipped.append(skipped)
        writer.flush()
        if len(errors) >= len(paths) and not (writer.report.imported or writer.report.unchanged):
            raise errors[0]
        writer.report.notices += scanner.decoding.notices
        writer.report.cancelled = job.cancelled.is_set()
        return writer.report


def _iter_selected(
    scanner: ImportScanner, pick: frozenset[str], words: str
) -> Iterator[ImportCandidate | SkippedEntry]:
    """Filter by `pick` and `words`. An invalid entry is reported only if it might have matched."""
    matched_ids: set[str] = set()
    for candidate in scanner:
        if isinstance(candidate, SkippedEntry):
            if not pick and (not candidate.title or has_all_words(candidate.title, words)):
                yield candidate
        elif (not pick or candidate.ids & pick) and (not words.strip() or has_all_words(candidate.text, words)):
            matched_ids |= candidate.ids
            yield candidate
    if scanner.is_cancelled:
        return
    if words.strip() and not matched_ids:
        raise InputError(f"No conversation has the words {words!r}. Try fewer, or list them all first.")
    missing_id_errors = [
        HintedText(f"No conversation has the id {id_!r}. Check the id.", "list_conversations")
        for id_ in pick - matched_ids
    ]
    if missing_id_errors and not matched_ids:
        raise InputError(min(missing_id_errors))
    yield from map(SkippedEntry, sorted(missing_id_errors) if not words.strip() else ())
