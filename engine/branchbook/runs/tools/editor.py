"""Changes to a notebook's tools, and to the servers in config.toml."""

from collections.abc import Iterable, Mapping

from branchbook.core.errors import InputError
from branchbook.core.tool_config import NotebookTool, Toolbox
from branchbook.providers.catalog.config import parse_mcp_server
from branchbook.providers.catalog.config_file import ConfigFile
from branchbook.runs.tools.definitions import MAX_TOOLS
from branchbook.runs.tools.mcp_conversion import sanitize_tool_name


def add_tools(toolbox: Toolbox, new_tools: Iterable[NotebookTool]) -> Toolbox:
    """Return `toolbox` with `new_tools`. A server's tool is prefixed with the server's name if its own is in use."""
    tools = list(toolbox.tools)
    for tool in new_tools:
        name = tool.definition.name
        if tool.server and any(other.definition.name == name for other in tools):
            tool = tool.copy_with(
                definition=tool.definition.copy_with(name=sanitize_tool_name(f"{tool.server}_{name}"))
            )
        tools.append(tool)
    return _replace_tool_list(toolbox, tools)


def replace_tool(toolbox: Toolbox, name: str, *replacements: NotebookTool) -> Toolbox:
    """Return `toolbox` with the tool `name` replaced by `replacements`, or removed if there are none."""
    if replacements and toolbox.find_tool(name) is None:
        return add_tools(toolbox, replacements)
    return _replace_tool_list(
        toolbox,
        [
            tool
            for existing in toolbox.tools
            for tool in (replacements if existing.definition.name == name else [existing])
        ],
    )


def toggle_server_tool(toolbox: Toolbox, tool: NotebookTool, is_enabled: bool) -> Toolbox:
    """Return `toolbox` with a server's `tool` if `is_enabled`, and else without it, even if it was renamed."""
    origin = tool.server, tool.server_name
    remaining = toolbox.copy_with(
        tools=tuple(other for other in toolbox.tools if (other.server, other.server_name) != origin)
    )
    if not is_enabled:
        return remaining
    # A tool that is already present keeps its name and settings.
    return add_tools(remaining, [tool]) if remaining == toolbox else toolbox


def add_server(config_file: ConfigFile, name: str, fields: Mapping[str, object]) -> None:
    """Add the server `name` to `config_file`. `fields` are its settings in config.toml; empty ones are omitted."""
    settings = {field: value for field, value in fields.items() if value}
    parse_mcp_server(name, settings)
    if name in config_file.read().mcp_servers:
        raise InputError(f"There is already an MCP server named {name}. Remove it, or choose another name.")
    config_file.edit({("mcp_servers", name, field): value for field, value in settings.items()})


def remove_server(config_file: ConfigFile, name: str) -> None:
    config_file.edit({("mcp_servers", name): None})


def _replace_tool_list(toolbox: Toolbox, tools: list[NotebookTool]) -> Toolbox:
    if len(tools) > MAX_TOOLS:
        raise InputError(f"A notebook holds at most {MAX_TOOLS} tools, and that would make {len(tools)}. Remove some.")
    names = [tool.definition.name for tool in tools]
    if duplicate_name := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"This notebook already has a tool named {duplicate_name}. Remove it, or choose another name.")
    return toolbox.copy_with(tools=tuple(tools))
