import json
import socket
import subprocess
import sys

import psutil
import pytest

from branchbook.core.errors import InputError
from branchbook.core.messages import ToolCall
from branchbook.core.settings import Tool
from branchbook.core.system import event_loop
from branchbook.core.tool_config import NotebookTool
from branchbook.providers.catalog.config import parse_config
from branchbook.runs.tools import mcp_servers as servers_module
from branchbook.runs.tools.mcp_servers import McpServerPool
from tests.support import mcp_server
from tests.support.mcp_server import TOKEN, build_config_section, read_notes
from tests.support.workspace_fixtures import wait_until


class McpHarness:
    def __init__(self, log):
        self.log = log
        self.settings = build_config_section("notes", log)
        self.servers = McpServerPool(lambda: parse_config(self.settings, "config.toml"))

    def start_call(self, name, **arguments):
        tool = NotebookTool(definition=Tool(name="alias"), server="notes", server_name=name)
        return event_loop.submit(self.servers.call(tool, ToolCall(id="c1", name="alias", arguments=arguments)))

    def call(self, name, **arguments):
        return self.start_call(name, **arguments).result().result

    def get_process_info(self):
        return json.loads(self.call("process.info").text)

    def list_tools(self):
        return {tool.server_name: tool for tool in event_loop.run(self.servers.list_tools("notes"))}


@pytest.fixture
def harness(tmp_path):
    harness = McpHarness(tmp_path / "notes.log")
    yield harness
    event_loop.run(harness.servers.aclose())


def format_script_config(code):
    return f"[mcp_servers.notes]\ncommand = {json.dumps(sys.executable)}\nargs = {json.dumps(['-c', code])}\n"


def test_one_child_serves_every_call_with_only_the_named_variables(harness, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-children")
    monkeypatch.setenv("NOTES_TOKEN", "for-the-child")
    harness.settings += 'pass_env = ["NOTES_TOKEN"]'
    futures = [harness.start_call("process.info") for _ in range(4)]
    (pid,) = {json.loads(call.result().result.text)["pid"] for call in futures}
    assert {"NOTES_TOKEN", "OPENAI_API_KEY"} & set(harness.get_process_info()["variables"]) == {"NOTES_TOKEN"}

    tools = harness.list_tools()
    assert {name for name, tool in tools.items() if not tool.side_effects} == {"add", "picture", "process.info"}
    assert tools["process.info"].definition.name.startswith("process_info_")
    assert tools["add"].definition.parameters["required"] == ["a", "b"]

    result = harness.call("add", a=2, b=3)
    assert (result.call_id, result.name, result.text, result.is_error) == ("c1", "alias", "5", False)
    assert harness.call("send_note", text="café").text == "Sent: café"
    assert harness.call("fail").is_error and "on fire" in harness.call("fail").text
    assert "not run" in harness.call("gone").text
    output = harness.start_call("picture").result()
    (image,) = output.result.images
    assert (image.width, image.height) == (8, 6) and output.blobs[image.digest].startswith(b"\x89PNG")

    assert harness.get_process_info()["pid"] == pid
    event_loop.run(harness.servers.aclose())
    assert not psutil.pid_exists(pid)


def test_a_lost_call_is_not_retried_and_the_server_restarts(harness):
    result = harness.call("crash")
    assert result.is_error and "may have run" in result.text
    pid = harness.get_process_info()["pid"]
    psutil.Process(pid).kill()
    wait_until(lambda: not psutil.pid_exists(pid))
    assert not harness.call("send_note", text="after").is_error
    assert read_notes(harness.log) == ["crash", "after"]


def test_slow_and_cancelled_calls_leave_the_session_usable(harness):
    harness.settings += "timeout = 1"
    pid = harness.get_process_info()["pid"]
    cancelled = harness.start_call("slow", seconds=60)
    wait_until(lambda: read_notes(harness.log))
    cancelled.cancel()
    assert (
        harness.call("slow", seconds=60).text
        == "The call may have run. The MCP server notes gave no result within 1 s."
    )
    assert harness.get_process_info()["pid"] == pid and read_notes(harness.log) == ["slow", "slow"]

    harness.settings = ""
    assert "no MCP server named notes" in harness.call("add", a=1, b=1).text
    assert not psutil.pid_exists(pid)


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ("", "no MCP server named notes"),
        ("broken = ", "not valid TOML"),
        ('[mcp_servers.notes]\ncommand = "/no/such/program"', "Check its command"),
        (format_script_config("pass") + 'pass_env = ["NOT_SET_ANYWHERE"]', "needs NOT_SET_ANYWHERE"),
        (format_script_config("print('hello')"), "cannot be reached"),
    ],
)
def test_a_server_that_cannot_start_runs_nothing(harness, settings, expected_message):
    harness.settings = settings
    result = harness.call("add", a=1, b=1)
    assert result.is_error and result.text.startswith("The call was not run.") and expected_message in result.text
    with pytest.raises(InputError, match=expected_message):
        harness.list_tools()


def test_server_stderr_is_redacted_and_shown_only_to_the_user(harness, monkeypatch):
    monkeypatch.setenv("NOTES_TOKEN", TOKEN)
    harness.settings = (
        format_script_config("import os; exit('Bad token ' + os.environ['NOTES_TOKEN'])") + 'pass_env = ["NOTES_TOKEN"]'
    )
    with pytest.raises(InputError, match=r"Bad token \$NOTES_TOKEN"):
        harness.list_tools()
    assert "Bad token" not in harness.call("add").text


def test_an_unresponsive_server_is_killed(harness, monkeypatch):
    import mcp  # noqa: F401 (so that importing it takes none of the time allowed)

    monkeypatch.setattr(servers_module, "START_TIMEOUT_SECONDS", 1)
    harness.settings = format_script_config(
        f"import os, time; open({str(harness.log)!r}, 'w').write(str(os.getpid())); time.sleep(60)"
    )
    assert "did not answer in time" in harness.call("add").text
    assert not psutil.pid_exists(int(harness.log.read_text()))


def test_the_missing_extra_is_named(harness, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    assert "extra [mcp]" in harness.call("add").text


def test_an_unclosed_server_is_stopped_at_exit(harness):
    program = """
import sys, psutil
from branchbook.core.system import event_loop
from branchbook.providers.catalog.config import parse_config
from branchbook.runs.tools import argument_validation, definitions, mcp_servers
assert not {"mcp", "jsonschema"} & set(sys.modules)
event_loop.run(mcp_servers.McpServerPool(lambda: parse_config(sys.argv[1], "")).list_tools("notes"))
print(psutil.Process().children()[0].pid)
"""
    completed = subprocess.run(
        [sys.executable, "-c", program, harness.settings], capture_output=True, text=True, timeout=90
    )
    assert (completed.returncode, completed.stderr) == (0, "")
    assert not psutil.pid_exists(int(completed.stdout))


def test_http_with_a_token(harness, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    harness.settings = f'[mcp_servers.notes]\nurl = "http://127.0.0.1:{port}/mcp"\ntoken_env = "NOTES_TOKEN"'
    monkeypatch.setenv("NOTES_TOKEN", TOKEN)
    # A server on this computer is reached directly, so a proxy that refuses connections makes no difference.
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", "")
    with subprocess.Popen([sys.executable, "-P", mcp_server.__file__, harness.log, str(port)]) as server:
        try:
            wait_until(lambda: harness.call("add", a=2, b=2).text == "4", 60)
            event_loop.run(harness.servers.stop("notes"))
            monkeypatch.setenv("NOTES_TOKEN", "a-wrong-token")
            error_text = harness.call("send_note", text="no").text
            assert "not run" in error_text and "a-wrong-token" not in error_text
            monkeypatch.setenv("NOTES_TOKEN", TOKEN)
            assert "may have run" in harness.call("crash").text
        finally:
            server.kill()
    assert "not run" in harness.call("add", a=2, b=2).text
    assert read_notes(harness.log) == ["crash"]
