"""Notebooks, their cells and their lanes."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal, NamedTuple, Self

from pydantic import Field

from branchbook.core.base_model import FrozenModel, InputModel
from branchbook.core.context_policy import ContextPolicy
from branchbook.core.feedback import Check
from branchbook.core.ids import generate_id, get_utc_now
from branchbook.core.messages import Image, Pdf, Text, TextFile, UserPart
from branchbook.core.settings import Settings
from branchbook.core.tool_config import Toolbox

MAX_LANES = 16
MAX_RULE_MODELS = 32

RuleKind = Literal["cheapest", "fastest", "strongest"]
HandOffKind = Literal["review", "compress", "continue", "merge"]


class Rule(FrozenModel):
    """Selects a lane's model for each turn."""

    kind: RuleKind
    among: tuple[str, ...] = Field(min_length=1, max_length=MAX_RULE_MODELS)

    @property
    def label(self) -> str:
        return f"{self.kind} of {len(self.among)}"


class Lane(InputModel):
    """One column. Its id outlives a change of model, so the new model continues the same thread."""

    id: str = Field(default_factory=generate_id)
    model: str
    # With a rule, `model` is a placeholder until the rule has selected one.
    rule: Rule | None = None
    settings: Settings = Field(default_factory=Settings)
    # Tried in order when the model fails before producing any output.
    fallbacks: tuple[str, ...] = Field(default=(), max_length=8)
    # Seconds for one call with its retries, and for a whole turn with its summaries, tools and fallbacks.
    timeout: float = Field(default=600.0, gt=0, le=86_400)
    turn_timeout: float = Field(default=1800.0, gt=0, le=86_400)

    @property
    def models(self) -> tuple[str, ...]:
        """Every model that may answer in this lane."""
        return (*(self.rule.among if self.rule else (self.model,)), *self.fallbacks)

    @property
    def label(self) -> str:
        return self.rule.label if self.rule else self.model


class Switch(FrozenModel):
    """A change of model, or an offer of one."""

    line: str
    # The lineup that "Switch back" restores. Empty if the lineup did not change.
    before: tuple[Lane, ...] = ()
    choices: tuple[str, ...] = ()
    # Whether the selected model is added to the lineup, instead of replacing it.
    adds_lane: bool = False
    # The reply that requested the switch, if the selected model is to answer instead of it.
    answers: str | None = None


class HandOff(FrozenModel):
    """Marks a prompt as a request to one model about other replies, and not a turn of the lineup."""

    kind: HandOffKind
    # The reply that was handed off. Its lane continues from the answer. None for a merge.
    source: str | None = None
    # The reply whose history the model is given.
    follows: str | None = None


class Cell(FrozenModel):
    id: str = Field(default_factory=generate_id)
    notebook: str
    parent: str | None = None
    kind: Literal["prompt", "note", "switch"] = "prompt"
    parts: tuple[UserPart, ...]
    # The lineup when the prompt was sent. A lane here with no reply skipped this cell.
    lanes: tuple[Lane, ...] = ()
    # Whether `lanes` were named with `@`, so that an edit of the prompt also goes to those lanes only.
    addressed: bool = False
    # The reply that every lane had been moved onto when this prompt was sent, if any.
    joined: str | None = None
    hand_off: HandOff | None = None
    switch: Switch | None = None
    # Whether it is sent with no history, as each row of a prompt set is.
    fresh: bool = False
    # The correct answer, for checks and judges. It is not sent to any lane.
    expected: str | None = None
    # Other answers that are also correct.
    alternatives: tuple[str, ...] = ()
    # Checks for this cell only, such as a dataset row's assertions. They apply in addition to the notebook's.
    checks: tuple[Check, ...] = ()
    imported: bool = False
    created: datetime = Field(default_factory=get_utc_now)

    @property
    def text(self) -> str:
        return "\n\n".join(part.text for part in self.parts if isinstance(part, Text) and part.text)

    @property
    def expected_answers(self) -> tuple[str, ...]:
        """`expected` and its `alternatives`, without blank ones. A reply may give any one of them."""
        return tuple(filter(None, (answer.strip() for answer in (self.expected or "", *self.alternatives))))

    @property
    def expected_text(self) -> str:
        """`expected_answers` for display."""
        return " or ".join(self.expected_answers)

    @property
    def attachments(self) -> list[Image | Pdf | TextFile]:
        return [part for part in self.parts if isinstance(part, Image | Pdf | TextFile)]

    @property
    def row_system_prompt(self) -> str | None:
        """The system prompt of a prompt set's row, which applies to any lane that answers it. None for other cells."""
        systems = {lane.settings.system for lane in self.lanes}
        return systems.pop() if self.fresh and len(systems) == 1 else None


class NotebookCursor(NamedTuple):
    """A viewer's position in a notebook. It determines the visible replies, and so the history of the next prompt."""

    # The last cell of the visible branch: the next prompt becomes its child.
    tip: str | None
    # The reply that every lane has been moved onto for the next prompt, if any.
    joined: str | None
    # The ids of the attempts that the viewer has paged to. Other columns default to their latest attempt.
    selected_attempts: tuple[str, ...]


class Notebook(FrozenModel):
    id: str = Field(default_factory=generate_id)
    title: str = ""
    system: str = ""
    toolbox: Toolbox = Field(default_factory=Toolbox)
    context: ContextPolicy = Field(default_factory=ContextPolicy)
    # Paid models that the user has agreed to use here under a limit, though their price is unknown.
    unpriced_allowed: tuple[str, ...] = ()
    # Whether a cell's names, colours, cost and timing are hidden until it has been voted on.
    blind: bool = False
    checks: tuple[Check, ...] = ()
    # The criteria that a judge scores against. Empty for the default rubric.
    rubric: str = ""
    # The author's conclusion, which a shared file opens with.
    verdict: str = ""
    lineup: tuple[Lane, ...] = ()
    # These three are the default `NotebookCursor`: the last one saved, from which commands and new tabs start.
    tip: str | None = None
    joined: str | None = None
    selected_attempts: tuple[str, ...] = ()
    created: datetime = Field(default_factory=get_utc_now)
    updated: datetime = Field(default_factory=get_utc_now)
    deleted: bool = False

    def with_unpriced_allowed(self, models: Iterable[str]) -> Self:
        return self.copy_with(unpriced_allowed=tuple(dict.fromkeys((*self.unpriced_allowed, *models))))
