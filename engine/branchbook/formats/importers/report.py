"""The contents of an import source, and the report of an import."""

from dataclasses import dataclass, field
from datetime import datetime

from branchbook.core.formatting import format_count
from branchbook.core.queries import NotebookStatus

# The `source` of an item that is a votes file.
VOTES_SOURCE = "Branchbook votes"


@dataclass(frozen=True)
class SkippedEntry:
    reason: str
    title: str = ""
    # False for a conversation that is merely empty.
    broken: bool = True


@dataclass(frozen=True)
class ImportItem:
    """One conversation in a file."""

    # The id that `pick` accepts.
    id: str
    title: str
    source: str
    opening: str
    prompts: int
    models: tuple[str, ...]
    updated: datetime | None
    presence: NotebookStatus

    @property
    def is_votes(self) -> bool:
        return self.source == VOTES_SOURCE

    def matches_query(self, query: str) -> bool:
        return has_all_words(" ".join((self.title, self.opening, *self.models)), query)


@dataclass
class ImportContents:
    entries: list[ImportItem] = field(default_factory=list)
    skipped: list[SkippedEntry] = field(default_factory=list)
    # Names each detected encoding that is not Unicode.
    notices: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ImportedNotebook:
    """The counts cover only this import. A reply with tool steps counts once."""

    notebook: str
    title: str
    # False if the import extended an existing notebook.
    is_new: bool
    prompts: int
    replies: int
    votes: int

    @property
    def counts_text(self) -> str:
        return _format_counts([self])


@dataclass(frozen=True)
class UnchangedNotebook:
    notebook: str
    title: str
    presence: NotebookStatus


@dataclass
class ImportReport:
    imported: list[ImportedNotebook] = field(default_factory=list)
    unchanged: list[UnchangedNotebook] = field(default_factory=list)
    skipped: list[SkippedEntry] = field(default_factory=list)
    cancelled: bool = False
    # Warnings, such as for the votes of two people with the same name.
    notices: list[str] = field(default_factory=list)

    @property
    def summary(self) -> str:
        existing_count = sum(item.presence == "here" for item in self.unchanged)
        other_counts = {
            "Already here": existing_count,
            "Left out, as you had deleted them": len(self.unchanged) - existing_count,
        }
        other_counts["Skipped"] = len(self.skipped)
        sentence = " ".join(
            [
                _describe_additions(self.imported),
                *(f"{label}: {count:,}." for label, count in other_counts.items() if count),
            ]
        )
        return f"Cancelled. {sentence}" if self.cancelled else sentence


def _describe_additions(imported: list[ImportedNotebook]) -> str:
    if not imported:
        return "Nothing was added."
    actions = []
    if new_count := sum(item.is_new for item in imported):
        actions.append(f"imported {format_count(new_count, 'conversation')}")
    if extended_count := len(imported) - new_count:
        actions.append(f"added to {format_count(extended_count, 'notebook')}")
    sentence, counts_text = " and ".join(actions).capitalize(), _format_counts(imported)
    return f"{sentence}: {counts_text}." if counts_text else f"{sentence}."


def _format_counts(imported: list[ImportedNotebook]) -> str:
    nouns = {"prompts": "prompt", "replies": "reply", "votes": "vote"}
    sums = {plural: sum(getattr(item, plural) for item in imported) for plural in nouns}
    return ", ".join(format_count(count, nouns[plural], plural) for plural, count in sums.items() if count)


def has_all_words(text: str, query: str) -> bool:
    text = text.casefold()
    return all(word in text for word in query.casefold().split())
