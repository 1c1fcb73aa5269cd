"""Validates a tool call. The error message is sent to the model, so that it can correct the call."""

from itertools import islice

from branchbook.core.formatting import truncate_line
from branchbook.core.messages import ToolCall
from branchbook.core.tool_config import Toolbox
from branchbook.runs.tools.schemas import MAX_NESTING_DEPTH, exceeds_max_depth, iter_validation_errors

_MAX_REPORTED_ERRORS = 5


def find_call_error(call: ToolCall, toolbox: Toolbox) -> str | None:
    tool = toolbox.find_tool(call.name)
    if tool is None:
        names = ", ".join(definition.name for definition in toolbox.definitions)
        remedy = f"Call one of: {names}." if names else "No tools are available: answer without one."
        return f'There is no tool named "{truncate_line(call.name, 80)}". {remedy}'
    retry_prefix = f"Call {call.name} again with"
    if call.malformed is not None:
        return (
            f"The arguments are not a JSON object: {truncate_line(call.malformed, 200)}\n"
            f"{retry_prefix} one complete JSON object."
        )
    if exceeds_max_depth(call.arguments):
        return f"The arguments are nested more than {MAX_NESTING_DEPTH} levels deep. {retry_prefix} simpler ones."
    try:
        errors = list(islice(iter_validation_errors(call.arguments, tool.definition.parameters), _MAX_REPORTED_ERRORS))
    except Exception:  # A server's schema can be wrong in any way, and jsonschema then raises anything.
        return f"The schema of {call.name} is invalid, so no arguments can be checked against it. Do without this tool."
    if not errors:
        return None
    error_lines = "".join(f"- {error}\n" for error in errors)
    return f"The arguments do not fit the tool's schema:\n{error_lines}{retry_prefix} corrected arguments."
