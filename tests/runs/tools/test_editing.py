import pytest

from branchbook.core.errors import InputError
from branchbook.core.settings import Tool
from branchbook.core.tool_config import NotebookTool, Toolbox
from branchbook.providers.catalog.config import parse_config
from branchbook.providers.catalog.config_file import ConfigFile
from branchbook.runs.tools.editor import add_server, add_tools, remove_server, replace_tool, toggle_server_tool


def make_tool(name, server=None):
    return NotebookTool(definition=Tool(name=name), server=server, server_name=server and name)


def test_names_stay_distinct():
    original = Toolbox(tools=(make_tool("add"), make_tool("clock")))
    both = toggle_server_tool(original, make_tool("add", "notes"), True)
    assert both.find_tool("notes_add").server_name == "add"
    assert toggle_server_tool(both, make_tool("add", "notes"), False) == original
    edited = both.copy_with(tools=tuple(tool.copy_with(side_effects=not tool.side_effects) for tool in both.tools))
    assert toggle_server_tool(edited, make_tool("add", "notes"), True) == edited
    with pytest.raises(InputError, match="already has a tool named add"):
        replace_tool(original, "clock", make_tool("add"))
    with pytest.raises(InputError, match="at most 128"):
        add_tools(original, [make_tool(f"t{number}") for number in range(127)])


def test_servers_are_added_and_removed_without_losing_comments(tmp_path):
    config_file = ConfigFile(tmp_path / "config.toml")
    config_file.path.write_text("discover = false # mine\n")
    add_server(config_file, "a.b", {"command": "uvx", "args": ['say "hi"', "C:\\x"], "pass_env": []})
    add_server(config_file, "far", {"url": "https://example.com/mcp/", "token_env": "FAR_TOKEN"})
    assert config_file.read().mcp_servers["a.b"].args == ('say "hi"', "C:\\x")
    assert config_file.read().mcp_servers["far"].url == "https://example.com/mcp/"
    with pytest.raises(InputError, match="already an MCP server"):
        add_server(config_file, "far", {"command": "x"})
    remove_server(config_file, "far")
    remove_server(config_file, "a.b")
    assert config_file.path.read_text().strip() == "discover = false # mine"


@pytest.mark.parametrize(
    ("lines", "expected_message"),
    [
        ("", "either a command or a url"),
        ('comand = "x"', "Did you mean command"),
        ('command = "x"\nargs = "y"', "must be a list"),
        ('command = "x"\nenv = { KEY = "sk-secret" }', "name those in pass_env"),
        ('command = "x"\npass_env = ["KEY=sk-secret"]', "must name variables"),
        ('command = "x"\ntoken_env = "KEY"', "mixes two kinds"),
        ('url = "https://example.com/mcp?key=sk-secret"', "no password or query"),
        ('url = "http://example.com/mcp"\ntoken_env = "KEY"', "unencrypted"),
    ],
)
def test_invalid_settings_are_reported_without_their_values(lines, expected_message):
    with pytest.raises(InputError, match=expected_message) as exc_info:
        parse_config(f"[mcp_servers.notes]\n{lines}", "config.toml")
    assert "sk-secret" not in str(exc_info.value)
