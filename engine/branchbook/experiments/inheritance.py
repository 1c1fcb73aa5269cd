"""The request that a new lane inherits from an original reply, and how the two requests differ."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from branchbook.core.formatting import format_count, format_settings, truncate_line
from branchbook.core.notebook import Lane
from branchbook.core.reply import Reply
from branchbook.core.settings import Settings
from branchbook.core.tree import Tree
from branchbook.store.request_log import Revision

_SETTING_LABELS = {"max_tokens": "output cap", "system": "system prompt", "json_schema": "JSON schema"}
_EXCERPT_LENGTH = 48


@dataclass(frozen=True)
class OriginalRequests:
    """A notebook's past requests. `revisions` has its earlier system prompts and tools, oldest first."""

    tree: Tree
    revisions: Sequence[Revision]

    def get_settings(self, reply: Reply) -> Settings:
        """The settings that reproduce the request of `reply`'s first step."""
        first_step = self.tree.get_steps(reply)[0]
        settings, revision = first_step.settings, self._find_revision(first_step)
        if self.tree.cells[reply.cell].row_system_prompt is not None:
            # Every lane gets a row's system prompt from the cell.
            return settings.copy_with(system=None)
        if settings.system is None and revision and revision.system != self.tree.notebook.system:
            return settings.copy_with(system=revision.system)
        return settings

    def describe_differences(
        self, originals: Sequence[Reply], lanes: Sequence[Lane], *, inherit_settings: bool = True
    ) -> list[str]:
        """What `lanes` inherit from `originals`, and each way in which their requests differ from those."""
        notes = []
        original_settings = [self.get_settings(reply) for reply in originals]
        summaries = list(dict.fromkeys(filter(None, map(format_settings, original_settings))))
        if summaries and inherit_settings:
            notes.append(f"Settings inherited from the original: {'; '.join(summaries)}.")
        for lane in lanes:
            counts = Counter(
                difference
                for original in original_settings
                for difference in self._compare_settings(
                    original, merge_settings(original, lane.settings) if inherit_settings else lane.settings
                )
            )
            if differences := _qualify_counts(counts, len(originals)):
                notes.append(f"{lane.model} differs from the original: {'; '.join(differences)}.")
        tools = tuple(self.tree.notebook.toolbox.definitions)
        revisions = (self._find_revision(self.tree.get_steps(reply)[0]) for reply in originals)
        if changed_count := sum(revision is not None and revision.tools != tools for revision in revisions):
            names = ", ".join(tool.name for tool in tools) or "none"
            turns = format_count(changed_count, "original turn")
            notes.append(f"The notebook's tools changed after {turns}. New calls get the current tools: {names}.")
        return notes

    def _find_revision(self, reply: Reply) -> Revision | None:
        """None if the notebook's system prompt and tools have not changed since `reply` started."""
        return next((revision for revision in self.revisions if reply.serial < revision.end_serial), None)

    def _compare_settings(self, original: Settings, new: Settings) -> Iterator[str]:
        default = Settings(system=self.tree.notebook.system)
        original, new = merge_settings(default, original), merge_settings(default, new)
        for name, old_value in original:
            if (new_value := getattr(new, name)) != old_value:
                label = _SETTING_LABELS.get(name, name.replace("_", " "))
                yield f"{label} {_format_value(new_value)} in place of {_format_value(old_value)}"


def merge_settings(base: Settings, overrides: Settings) -> Settings:
    """`base`, with every field that `overrides` sets."""
    return base.copy_with(**overrides.model_dump(exclude_defaults=True))


def _qualify_counts(counts: Mapping[str, int], turn_count: int) -> list[str]:
    return [
        text + (f" ({format_count(count, 'turn')})" if count < turn_count else "") for text, count in counts.items()
    ]


def _format_value(value: object) -> str:
    if value in (None, (), ""):
        return "none"
    return (
        str(value).removesuffix(".0")
        if isinstance(value, int | float)
        else f"“{truncate_line(str(value), _EXCERPT_LENGTH)}”"
    )
