"""A notebook's tool configuration, which applies to every model."""

from typing import Literal

from pydantic import Field

from branchbook.core.base_model import FrozenModel
from branchbook.core.settings import Tool

ToolMode = Literal["ask", "auto"]


class NotebookTool(FrozenModel):
    """With neither a canned result nor a server, the user types each result."""

    definition: Tool
    canned: str | None = None
    # An MCP server in the user's settings, and the tool's name there.
    server: str | None = None
    server_name: str | None = None
    # Such a call runs once for a prompt, however many lanes, retries and fallbacks ask for it.
    side_effects: bool = True

    @property
    def is_manual(self) -> bool:
        return self.canned is None and self.server is None


class Toolbox(FrozenModel):
    tools: tuple[NotebookTool, ...] = ()
    # Only the user changes this: no switch, fallback or import does.
    mode: ToolMode = "ask"
    # How many rounds of calls "auto" answers for one prompt before it asks.
    step_limit: int = Field(default=8, ge=1, le=100)

    @property
    def definitions(self) -> list[Tool]:
        return [tool.definition for tool in self.tools]

    def find_tool(self, name: str) -> NotebookTool | None:
        return next((tool for tool in self.tools if tool.definition.name == name), None)
