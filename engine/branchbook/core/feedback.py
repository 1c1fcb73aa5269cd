"""Votes, notes, tags and checks. They refer to replies, which are immutable."""

from collections.abc import Container
from datetime import datetime
from hashlib import sha256
from typing import Literal, NamedTuple, Self

from pydantic import Field, field_validator

from branchbook.core.base_model import FrozenModel, InputModel
from branchbook.core.formatting import format_settings
from branchbook.core.ids import get_utc_now
from branchbook.core.settings import Settings

CheckKind = Literal["contains", "pattern", "json", "schema", "expected", "equals"]


class Vote(FrozenModel):
    """One verdict on a cell. A later one from the same voter or judge takes its place."""

    notebook: str
    cell: str
    # The replies that were compared.
    among: tuple[str, ...]
    # One is a win, several are a tie, and none is "all bad".
    best: tuple[str, ...]
    # Empty for this user; otherwise the name on an imported vote.
    voter: str = ""
    # A random id from the browser that saved an imported vote. It distinguishes two voters with one name.
    voter_id: str = ""
    # The model that gave it, which makes it model-labelled. Such votes are never mixed with people's.
    judge: str = ""
    blind: bool = False
    # A judge is asked twice. It knows the replies as A, B… in the order of `among`, and then in reverse.
    reason: str = ""
    reason_reversed: str = ""
    flipped: bool = False
    # A judge's score for each reply, from 1 to 10, and the calls that it took.
    scores: dict[str, float] = Field(default_factory=dict)
    calls: tuple[str, ...] = ()
    created: datetime = Field(default_factory=get_utc_now)

    @property
    def key(self) -> tuple[str, str, str]:
        return self.cell, self.voter, self.judge


class Mark(FrozenModel):
    """A person's note and tags on one reply."""

    notebook: str
    reply: str
    note: str = ""
    tags: tuple[str, ...] = ()


class Check(InputModel):
    kind: CheckKind
    # The text, the pattern or the schema. "expected" uses each cell's own answer, and takes "" or "exact".
    value: str = ""
    # Whether a reply passes only if the test fails.
    negated: bool = False


class Scope(InputModel):
    """Selects cells for review by `notebook`, by the `tag` of a reply, by both, or by neither for all."""

    notebook: str = ""
    tag: str = ""

    @field_validator("notebook", "tag")
    @classmethod
    def _normalize_name(cls, name: str) -> str:
        return " ".join(name.strip().lstrip("#").split()).casefold()


class Contender(NamedTuple):
    """The unit of ranking: a model with its settings. Different settings make a different contender."""

    model: str
    settings: str = ""

    @classmethod
    def from_settings(cls, model: str, settings: Settings, row_system: str | None = None) -> Self:
        """Identify `model` with `settings`, ignoring `row_system`, which belongs to the cell and not to the model."""
        if row_system is not None and settings.system == row_system:
            settings = settings.copy_with(system=None)
        summary = format_settings(settings)
        # The summary omits the values of the system prompt, schema and stop sequences, so add their hash.
        if settings.system is not None or settings.json_schema is not None or settings.stop:
            distinguishing_json = settings.model_dump_json(include={"system", "json_schema", "stop"})
            summary += " #" + sha256(distinguishing_json.encode()).hexdigest()[:6]
        return cls(model, summary)

    @property
    def name(self) -> str:
        return f"{self.model} ({self.settings})" if self.settings else self.model


def exclude_replies(vote: Vote, excluded_ids: Container[str]) -> Vote | None:
    """Return `vote` without the replies in `excluded_ids`.

    Return None if it then expresses no comparison: one reply remains, or a person chose only excluded ones.
    """
    among = tuple(reply for reply in vote.among if reply not in excluded_ids)
    if among == vote.among:
        return vote
    best = tuple(reply for reply in vote.best if reply in among)
    scores = {reply: score for reply, score in vote.scores.items() if reply in among}
    if vote.best and not best:
        best = tuple(reply for reply, score in scores.items() if score == max(scores.values()))
    if len(among) < 2 or (vote.best and not best):
        return None
    return vote.copy_with(among=among, best=best, scores=scores)
