"""The policy for a history that exceeds a model's context window."""

from typing import Literal

from pydantic import Field, field_validator

from branchbook.core.base_model import FrozenModel
from branchbook.core.model import Model
from branchbook.core.settings import Settings

WhenFull = Literal["summarise", "drop", "stop"]


class ContextPolicy(FrozenModel):
    when_full: WhenFull = "summarise"
    # Up to 1 it is a fraction of the window; above, a number of tokens.
    full_at: float = Field(default=0.85, gt=0, le=10**9)
    # The model that writes summaries. If None, each lane uses its own model.
    summariser: str | None = None
    # The model that describes images for text-only models. If None, images are replaced by a marker.
    describer: str | None = None

    @field_validator("full_at")
    @classmethod
    def _reject_percentage(cls, full_at: float) -> float:
        if 1 < full_at <= 100:
            raise ValueError(f"{full_at:g} would be tokens. For {full_at:g}% of the window, give {full_at / 100:g}")
        return full_at

    def get_token_budget(self, model: Model, settings: Settings) -> int:
        """Return the maximum number of input tokens in a request to `model` with `settings`."""
        window = model.context_window
        threshold = self.full_at * window if self.full_at <= 1 else self.full_at
        # Replies seldom reach `max_tokens`, so at most half of the window is reserved for it.
        return int(min(threshold, window - min(settings.max_tokens or 0, window // 2)))
