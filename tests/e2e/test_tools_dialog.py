import json
import shlex
import sys

from playwright.sync_api import expect

from branchbook import Workspace
from tests.support import mcp_server
from tests.support.app import get_button, open_lineup
from tests.support.workspace_fixtures import wait_until


def open_tools(page, app):
    open_lineup(page, app, "chat/oak")
    get_button(page, "Tools").click()
    return page.get_by_role("dialog")


def get_field(dialog, name):
    return dialog.get_by_role("textbox", name=name, exact=True)


def get_row(dialog, name):
    return dialog.locator(f".bb-row:has(> p > b:text-is('{name}'))")


def read_toolbox(page, app):
    page.wait_for_url("**/?notebook=*")
    with Workspace(app.home) as workspace:
        return workspace.notebooks.get(page.url.rpartition("=")[2]).notebook.toolbox


def test_define_import_edit_and_remove(app, page):
    dialog = open_tools(page, app)
    get_button(dialog, "New tool").click()
    get_field(dialog, "Name").fill("weather")
    get_field(dialog, "Description").fill("The **weather** in a city")
    get_field(dialog, "Parameters, as JSON Schema").fill('{"type": "object",}')
    get_button(dialog, "Save").click()
    expect(dialog.get_by_role("alert")).to_contain_text("not valid JSON at line 1")
    expect(get_field(dialog, "Description")).to_have_value("The **weather** in a city")
    get_field(dialog, "Parameters, as JSON Schema").fill('{"properties": {"city": {"type": "string"}}}')
    get_button(dialog, "Save").click()
    expect(get_row(dialog, "weather")).to_contain_text("The **weather** in a city")

    get_button(dialog, "Import JSON").click()
    get_field(dialog, "Paste JSON").fill('{"name": "weather"}')
    saved = json.dumps({"mode": "auto", "tools": [{"name": "clock", "result": {"hour": 9}}]}).encode("utf-16")
    dialog.locator("input[type=file]").set_input_files({"name": "t.json", "mimeType": "text/plain", "buffer": saved})
    get_button(dialog, "Import").click()
    expect(dialog.get_by_role("alert")).to_contain_text("already has a tool named weather")
    get_field(dialog, "Paste JSON").fill('{"name": "spare"}')
    get_button(dialog, "Import").click()
    expect(get_row(dialog, "clock")).to_contain_text("canned result")
    expect(get_row(dialog, "clock").get_by_role("checkbox")).to_have_count(0)
    assert read_toolbox(page, app).mode == "ask"

    get_button(get_row(dialog, "spare"), "Remove").click()
    expect(get_row(dialog, "spare")).to_have_count(0)
    get_button(get_row(dialog, "clock"), "Edit").click()
    get_field(dialog, "Name").fill("abandoned")
    get_button(dialog, "Cancel").click()
    get_button(get_row(dialog, "weather"), "Edit").click()
    expect(get_field(dialog, "Name")).to_have_value("weather")
    get_field(dialog, "Canned result").fill("18 °C")
    get_button(dialog, "Save").click()
    expect(get_row(dialog, "weather")).to_contain_text("canned result")
    dialog.get_by_label("Auto", exact=True).click()
    dialog.get_by_role("spinbutton").fill("3")
    dialog.get_by_role("spinbutton").press("Enter")
    wait_until(lambda: read_toolbox(page, app).step_limit == 3)
    toolbox = read_toolbox(page, app)
    assert toolbox.mode == "auto"
    assert {tool.definition.name: tool.canned for tool in toolbox.tools} == {"weather": "18 °C", "clock": '{"hour":9}'}


def test_add_a_server_and_enable_its_tools(app, page, tmp_path):
    dialog = open_tools(page, app)
    dialog.get_by_label("MCP servers").click()
    command = shlex.join([sys.executable, "-P", mcp_server.__file__, str(tmp_path / "my notes.log")])
    get_field(dialog, "Server name").fill("my notes")
    get_field(dialog, "Command").fill(command)
    get_button(dialog, "Add server").click()
    expect(dialog.get_by_role("alert")).to_contain_text("must be named with")
    get_field(dialog, "Server name").fill("notes")
    get_button(dialog, "Add server").click()
    get_button(dialog, "List tools").click()
    dialog.get_by_label("add (read-only)").click()
    expect(get_row(dialog, "add")).to_have_count(1)
    dialog.get_by_label("send_note").click()
    expect(get_row(dialog, "send_note")).to_have_count(1)

    dialog.get_by_label("In this notebook").click()
    expect(get_row(dialog, "send_note").get_by_role("checkbox")).to_be_checked()
    expect(get_row(dialog, "add").get_by_role("checkbox")).not_to_be_checked()
    get_row(dialog, "add").get_by_text("Has side effects").click()

    dialog.get_by_label("MCP servers").click()
    get_button(get_row(dialog, "notes"), "Remove").click()
    expect(get_row(dialog, "add")).to_contain_text("notes is not set up")
    assert "mcp_servers.notes" not in (app.home / "config.toml").read_text()
    tools = [(tool.server, tool.server_name, tool.side_effects) for tool in read_toolbox(page, app).tools]
    assert tools == [("notes", "add", True), ("notes", "send_note", True)]
