"""Dialogs for tools: a notebook's definitions, tool mode and MCP servers, and the results of pending tool calls.

The Tools dialog saves every change immediately. No MCP server starts until its tools are listed.
"""

import json
import os
import shlex
from collections.abc import Callable

from markupsafe import Markup

from branchbook.core.errors import InputError
from branchbook.core.formatting import truncate_line
from branchbook.core.ids import generate_id
from branchbook.core.messages import ToolCall, ToolResult
from branchbook.core.system import event_loop
from branchbook.core.tool_config import NotebookTool, Toolbox, ToolMode
from branchbook.core.validation import copy_validated, validate_text
from branchbook.providers.catalog.config import McpServerConfig
from branchbook.render.renderer import render_element
from branchbook.runs.prompt import Prompt
from branchbook.runs.tools.argument_validation import find_call_error
from branchbook.runs.tools.definitions import MAX_FILE_BYTES, parse_json, parse_tools, validate_definition
from branchbook.runs.tools.editor import add_server, add_tools, remove_server, replace_tool, toggle_server_tool
from branchbook_app.live import unsaved_notebooks
from branchbook_app.live.dialog import Form
from branchbook_app.live.dialogs.picker import add_model_suggestions

_NOTEBOOK_TAB, _SERVERS_TAB = "In this notebook", "MCP servers"
_MODE_LABELS: dict[ToolMode, str] = {"ask": "Ask first", "auto": "Auto"}
_MODE_DESCRIPTIONS = {
    "ask": "Each call waits for you on its card.",
    "auto": "Canned results and MCP tools answer without asking, even those with side effects, "
    "for as many rounds of calls as the step limit allows.",
}
_PARAMETERS_PLACEHOLDER = '{"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}'
_DEFINITIONS_PLACEHOLDER = '[{"name": "get_weather", "description": "…", "parameters": {…}, "result": "18 °C"}]'

_RUN_OPTION, _RESULT_OPTION, _DECLINE_OPTION = "Run it", "Give a result", "Decline"


def render_tools_dialog(form: Form) -> None:
    form.set_title("Tools")
    _add_mode_fields(form)
    tab = form.add_tabs(_NOTEBOOK_TAB, _SERVERS_TAB)
    with form.show_if(tab == _NOTEBOOK_TAB, key="tools"):
        match form.variables.get("form"):
            case ("define", name):
                _render_tool_form(form, form.notebook.toolbox.find_tool(name))
            case "import":
                _render_import_form(form)
            case _:
                _render_tool_list(form)
    with form.show_if(tab == _SERVERS_TAB, key="servers"), form.catch_errors():
        _render_servers_tab(form)


def _add_mode_fields(form: Form) -> None:
    toolbox = form.notebook.toolbox

    def save(**settings: object) -> None:
        _update_toolbox(form, lambda toolbox: copy_validated(toolbox, **settings))

    with form.add_container("grid"):
        form.add_radio_group("mode", "Mode", _MODE_LABELS, toolbox.mode, on_change=lambda mode: save(mode=mode))
        if toolbox.mode == "auto":
            form.add_number_input(
                "step_limit",
                "Step limit",
                toolbox.step_limit,
                min=1,
                max=100,
                step=1,
                on_change=lambda step_limit: save(step_limit=step_limit),
            )
    form.add_caption(_MODE_DESCRIPTIONS[toolbox.mode])


def _render_tool_list(form: Form) -> None:
    if not form.notebook.toolbox.tools:
        form.add_caption(
            "No tools yet. Define one, import some, or tick an MCP server's. Every lane gets the same tools."
        )
    for tool in form.notebook.toolbox.tools:
        with form.add_container("row", key=tool.definition.name):
            _render_tool_row(form, tool)
    with form.add_container("row"):
        if form.add_button("new", "New tool"):
            form.variables["form"] = "define", ""
        if form.add_button("import", "Import JSON"):
            form.variables["form"] = "import"


def _render_tool_row(form: Form, tool: NotebookTool) -> None:
    name = tool.definition.name

    def save_side_effects(is_checked: bool) -> None:
        _update_toolbox(
            form,
            lambda toolbox: replace_tool(
                toolbox, name, (toolbox.find_tool(name) or tool).copy_with(side_effects=is_checked)
            ),
        )

    description = render_element("span", "bb-quiet bb-line", truncate_line(tool.definition.description, 90))
    form.add_html(
        render_element("p", "", render_element("b", "", name), " ", _render_source_tag(form, tool), description)
    )
    # Typed and canned results run nothing.
    if tool.server:
        hint = "If so, it runs once for a prompt, whichever lanes ask."
        form.add_checkbox("side_effects", "Has side effects", tool.side_effects, hint=hint, on_change=save_side_effects)
    if form.add_button("edit", "Edit", "plain"):
        form.variables["form"] = "define", name
    if form.add_button("remove", "Remove", "plain"):
        _update_toolbox(form, lambda toolbox: replace_tool(toolbox, name))


def _render_source_tag(form: Form, tool: NotebookTool) -> Markup:
    if tool.server is None:
        return render_element("span", "bb-tag", "you type the result" if tool.is_manual else "canned result")
    if tool.server in form.workspace.connections.config.mcp_servers:
        return render_element("span", "bb-tag", tool.server)
    return render_element("span", "bb-warning", f"{tool.server} is not set up")


def _update_toolbox(form: Form, update: Callable[[Toolbox], Toolbox]) -> None:
    """Apply `update` to the toolbox as currently stored, since one input message can contain several changes."""
    notebook = (unsaved_notebooks.find_tree(form.notebook.id) or form.tree).notebook
    toolbox = update(notebook.toolbox)
    form.workspace.notebooks.set_toolbox(unsaved_notebooks.ensure_stored(notebook), toolbox)


def _render_tool_form(form: Form, old_tool: NotebookTool | None) -> None:
    old_definition = old_tool.definition if old_tool else None
    is_mcp_tool = bool(old_tool and old_tool.server)
    name = form.add_text_input(
        "name", "Name", old_definition.name if old_definition else "", placeholder="get_weather", autofocus=True
    )
    description = form.add_text_area(
        "description",
        "Description",
        old_definition.description if old_definition else "",
        2,
        placeholder="What it does, and when to call it",
    )
    schema_text = json.dumps(old_definition.parameters, indent=2, ensure_ascii=False) if old_definition else ""
    schema = form.add_text_area(
        "parameters",
        "Parameters, as JSON Schema",
        schema_text,
        7,
        placeholder=_PARAMETERS_PLACEHOLDER,
        disabled=is_mcp_tool,
    )
    placeholder = "The server answers each call" if is_mcp_tool else "Leave empty to type each result yourself"
    canned = form.add_text_area(
        "canned",
        "Canned result",
        (old_tool and old_tool.canned) or "",
        2,
        placeholder=placeholder,
        disabled=is_mcp_tool,
    )
    if not _add_submit_buttons(form, "Save"):
        return
    parameters = parse_json(schema, "The parameters' schema") if schema.strip() and not is_mcp_tool else None
    definition = validate_definition(name, validate_text(description, "The description"), parameters, "The tool")
    result = validate_text(canned, "The result") or None
    if old_tool is None:
        _update_toolbox(form, lambda toolbox: add_tools(toolbox, [NotebookTool(definition=definition, canned=result)]))
    else:
        if is_mcp_tool:
            definition = definition.copy_with(parameters=old_tool.definition.parameters)
        # An imported result may be empty on purpose.
        tool = old_tool.copy_with(
            definition=definition, canned=old_tool.canned if canned == (old_tool.canned or "") else result
        )
        _update_toolbox(form, lambda toolbox: replace_tool(toolbox, old_tool.definition.name, tool))
    del form.variables["form"]


def _render_import_form(form: Form) -> None:
    form.add_caption('Definitions as OpenAI, Anthropic or MCP write them. A "result" becomes a canned result.')
    pasted = form.add_text_area("json", "Paste JSON", rows=8, placeholder=_DEFINITIONS_PLACEHOLDER, autofocus=True)
    file = form.add_file_input("file", "Or choose a file", MAX_FILE_BYTES)
    if not _add_submit_buttons(form, "Import"):
        return
    sources = [(validate_text(pasted, "The pasted text").encode(), "The pasted text")] if pasted.strip() else []
    sources += [file] if file else []
    if not sources:
        raise InputError("There is nothing to import. Paste definitions, or choose a file.")
    imported_tools = [tool for source in sources for tool in parse_tools(*source)]
    _update_toolbox(form, lambda toolbox: add_tools(toolbox, imported_tools))
    del form.variables["form"]


def _add_submit_buttons(form: Form, label: str) -> bool:
    with form.add_container("row"):
        is_submitted = form.add_button("submit", label, "primary")
        if form.add_button("cancel", "Cancel", "plain"):
            del form.variables["form"]
    return is_submitted


def _render_servers_tab(form: Form) -> None:
    server_configs = form.workspace.connections.config.mcp_servers
    for name, settings in server_configs.items():
        with form.add_container("panel", key=name), form.catch_errors():
            _render_server(form, name, settings)
    # Changing the key resets the form once its server has been added.
    with (
        form.add_expander("Add a server", is_open=not server_configs),
        form.add_container("stack", key=form.variables.get("added", "new")),
    ):
        _render_new_server_form(form)


def _render_server(form: Form, name: str, settings: McpServerConfig) -> None:
    workspace, requests = form.workspace, form.variables.setdefault("listing_requests", {})
    with form.add_container("row"):
        address = truncate_line(settings.url or shlex.join([settings.command or "", *settings.args]), 70)
        form.add_html(
            render_element("p", "", render_element("b", "", name), render_element("span", "bb-quiet bb-line", address))
        )
        if form.add_button("list_tools", "List tools"):
            requests[name] = generate_id()
        if form.add_button("remove", "Remove", "plain"):
            remove_server(workspace.connections.config_file, name)
            event_loop.submit(workspace.tool_servers.stop(name))
            requests.pop(name, None)
    if name not in requests:
        return
    server_tools = form.poll_job(
        requests[name], lambda: event_loop.submit(workspace.tool_servers.list_tools(name)), "Asking the server…"
    )
    if server_tools == ():
        form.add_caption("This server has no tools.")
    for tool in server_tools or ():
        _add_tool_checkbox(form, tool)


def _add_tool_checkbox(form: Form, tool: NotebookTool) -> None:
    enabled_tools = ((other.server, other.server_name) for other in form.notebook.toolbox.tools)
    form.add_checkbox(
        f"tool_{tool.server_name}",
        (tool.server_name or "") + ("" if tool.side_effects else " (read-only)"),
        (tool.server, tool.server_name) in enabled_tools,
        hint=truncate_line(tool.definition.description, 90),
        on_change=lambda is_checked: _update_toolbox(
            form, lambda toolbox: toggle_server_tool(toolbox, tool, is_checked)
        ),
    )


def _render_new_server_form(form: Form) -> None:
    is_program = form.add_radio_group("kind", "Kind", {True: "Program", False: "Address"}, True)
    name = form.add_text_input("name", "Server name", placeholder="files")
    if is_program:
        command_line = form.add_text_input(
            "command", "Command", placeholder="uvx mcp-server-time", hint="It runs on this computer, as you."
        )
        variable_names = form.add_text_input(
            "pass_env", "Variables to pass on", placeholder="Names only. It gets none of your keys otherwise"
        )
    else:
        url = form.add_text_input("url", "URL", placeholder="https://example.com/mcp")
        token_variable = form.add_text_input("token_env", "Variable that holds its token", placeholder="Optional")
    if not form.add_button("add", "Add server", "primary"):
        return
    fields: dict[str, object]
    if is_program:
        command, *arguments = _split_command(command_line) or [""]
        fields = {"command": command, "args": arguments, "pass_env": variable_names.replace(",", " ").split()}
    else:
        fields = {"url": url.strip(), "token_env": token_variable.strip()}
    add_server(form.workspace.connections.config_file, name.strip(), fields)
    form.variables["added"] = generate_id()


def _split_command(command_line: str) -> list[str]:
    try:
        # On Windows a backslash is part of a path.
        return shlex.split(command_line.replace("\\", "\\\\") if os.name == "nt" else command_line)
    except ValueError:
        raise InputError("The command has an unclosed quote, or ends in a backslash. Complete it.") from None


def render_tool_results_dialog(form: Form) -> None:
    form.set_title("Answer tool calls")
    reply, results = form.tree.get_reply(form.target_id), {}
    for call in reply.pending_calls:
        with form.add_container("panel", key=call.id):
            results[call.id] = _add_result_fields(form, call)
    lane = form.tree.get_lane(reply)
    default_model = "The same model" if form.renderer.is_blind(form.tree.get_cell(reply.cell)) else lane.model
    model = form.add_text_input(
        "model", "Model that reads the results", list="readers", placeholder=default_model
    ).strip()
    add_model_suggestions(form, "readers", form.workspace.connections.models())
    if not form.add_button("send", "Send", "primary"):
        return
    if any(step.follows == reply.id for step in form.tree.get_answers(reply.cell)):
        raise InputError("These calls have been answered already, perhaps in another tab. Close this to see the reply.")
    for call in reply.pending_calls:
        _validate_result(call, results[call.id], form.notebook.toolbox)
    prompt = Prompt(
        "",
        form.notebook,
        may_switch=True,
        from_reply=reply.id,
        tool_results={call_id: result for call_id, result in results.items() if result is not None},
        approved=[call_id for call_id, result in results.items() if result is None],
        key=form.key,
        cursor=form.renderer.cursor,
    )
    form.workspace.composer.submit_tool_results(prompt, model)
    form.close()


def _validate_result(call: ToolCall, result: str | ToolResult | None, toolbox: Toolbox) -> None:
    tool = toolbox.find_tool(call.name)
    if tool and isinstance(result, str) and not result.strip() and result != tool.canned:
        raise InputError(f"The call of {call.name} has no result yet. Type one, or decline the call.")


def _add_result_fields(form: Form, call: ToolCall) -> str | ToolResult | None:
    """Return the result for `call`, or None to let the tool run."""
    toolbox, arguments = form.notebook.toolbox, call.malformed or json.dumps(call.arguments, ensure_ascii=False)
    form.add_html(render_element("div", "bb-tool", render_element("pre", "", f"{call.name}({arguments})")))
    tool = toolbox.find_tool(call.name)
    if (error_message := find_call_error(call, toolbox)) or tool is None:
        form.add_html(
            render_element(
                "p", "bb-warning bb-reason", f"This call cannot be run. The model will be told:\n{error_message}"
            )
        )
        return None
    choices = [_RUN_OPTION, _RESULT_OPTION, _DECLINE_OPTION] if tool.server else [_RESULT_OPTION, _DECLINE_OPTION]
    choice = form.add_radio_group("answer", "Answer", {choice: choice for choice in choices}, choices[0])
    with form.show_if(choice == _RESULT_OPTION):
        result_text = form.add_text_area(
            "result", f"Result of {call.name}", tool.canned or "", 2, autofocus=not tool.server
        )
    if choice == _RUN_OPTION:
        effects = "It may change things." if tool.side_effects else "It only reads."
        form.add_caption(f"Runs on the server {tool.server}. {effects}")
        return None
    if choice == _DECLINE_OPTION:
        return ToolResult(call_id=call.id, name=call.name, text="The user declined this call.", is_error=True)
    return result_text
