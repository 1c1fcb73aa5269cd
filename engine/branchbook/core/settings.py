"""Generation settings and tool definitions."""

from typing import Literal, get_args

from pydantic import Field

from branchbook.core.base_model import FrozenModel, InputModel, Json

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
EFFORTS: tuple[Effort, ...] = get_args(Effort)


class Settings(InputModel):
    """Whatever is unset is left out of the request, so that the provider's default applies."""

    max_tokens: int | None = Field(default=None, gt=0, le=10_000_000)
    temperature: float | None = Field(default=None, ge=0, le=2)
    effort: Effort | None = None
    # Replaces the notebook's system prompt for one lane.
    system: str | None = None
    stop: tuple[str, ...] = ()
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**63)
    json_schema: Json | None = None
    # "auto", "none", "required", or the name of the tool to call.
    tool_choice: str | None = None
    cache: Literal["off", "short", "long"] | None = None


class Tool(FrozenModel):
    """A function as a model is told of it."""

    name: str = Field(pattern=r"^[A-Za-z_][A-Za-z0-9_-]{0,63}$")
    description: str = ""
    parameters: Json = Field(default_factory=lambda: {"type": "object", "properties": {}})
