"""The stored definition of an experiment. Its progress is derived from its notebook."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from branchbook.core.base_model import FrozenModel
from branchbook.core.ids import generate_id, get_utc_now
from branchbook.core.messages import ToolResult
from branchbook.core.notebook import Lane
from branchbook.core.settings import Settings

ExperimentKind = Literal["repeat", "replay", "batch"]
ReplayHistory = Literal["own", "original"]


class ConversationPrefix(FrozenModel):
    """The context of a prompt: the reply that it continues, and the results of that reply's tool calls."""

    follows: str | None = None
    tool_results: tuple[ToolResult, ...] = ()
    approved: tuple[str, ...] = ()


class ProgressCounts(FrozenModel):
    """The number of an experiment's trials in each status."""

    done: int = 0
    running: int = 0
    # Not sent yet, rejected at no charge for a transient reason, or truncated by a spending limit.
    waiting: int = 0
    # A retry would be billed twice, or would fail in the same way.
    failed: int = 0
    # Later turns of a replay whose earlier turn failed.
    blocked: int = 0

    @property
    def total(self) -> int:
        return self.done + self.running + self.waiting + self.failed + self.blocked


class Experiment(FrozenModel):
    id: str = Field(default_factory=generate_id)
    notebook: str
    kind: ExperimentKind
    title: str
    lanes: tuple[Lane, ...]
    cells: tuple[str, ...]
    # Plan and local models, whose incomplete calls cost nothing to retry.
    unpaid: tuple[str, ...] = ()
    # Overrides the `concurrency` setting of each connection.
    concurrency: int | None = None
    # Equal for two experiments with the same prompts, models and settings.
    fingerprint: str = ""
    created: datetime = Field(default_factory=get_utc_now)
    # Set when every trial is done, so that listing experiments need not load their notebooks.
    complete: bool = False

    # A repeat: the number of trials for each lane, and each lane's prefix by lane id.
    times: int = 1
    openings: dict[str, ConversationPrefix] = Field(default_factory=dict)
    # A replay: whose answers are the history, and the original's last reply by the id of its cell.
    history: ReplayHistory | None = None
    originals: dict[str, str] = Field(default_factory=dict)
    # A replay: the original's settings by the id of its cell, where it had any. A lane's own settings override them.
    inherited_settings: dict[str, Settings] = Field(default_factory=dict)
    # What new lanes inherit from the original's request, and how their requests differ from it.
    request_notes: tuple[str, ...] = ()
    # A batch: the tags for each reply, by the id of its cell.
    tags: dict[str, tuple[str, ...]] = Field(default_factory=dict)

    @property
    def trial_count(self) -> int:
        return len(self.cells) * self.times * len(self.lanes)
