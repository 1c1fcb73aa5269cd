"""The options of `branchbook ask`, and how they become those of `Workspace.ask`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast, get_args

import click

from branchbook import InputError, Settings, Workspace
from branchbook.core.context_policy import WhenFull
from branchbook.core.formatting import truncate_line
from branchbook.core.notebook import RuleKind
from branchbook.core.settings import EFFORTS
from branchbook.core.system import event_loop
from branchbook.core.text_decoding import decode_text
from branchbook.core.tool_config import NotebookTool
from branchbook.core.validation import copy_validated
from branchbook.runs.ask_options import AskOptions
from branchbook.runs.attachments import read_attachment
from branchbook.runs.tools.definitions import MAX_FILE_BYTES, parse_schema, read_tools_file
from branchbook_app.cli.options import build_choice_type
from branchbook_app.cli.stdin import InputFile, read_stdin

_TIMEOUT_TYPE = click.FloatRange(0, 86_400, min_open=True)


def _combine_options[F: Callable[..., Any]](*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply_options(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return apply_options


allow_unpriced_option = click.option(
    "--allow-unpriced", is_flag=True, help="Under a limit, use paid models whose price is unknown."
)
model_options = _combine_options(
    click.option("-m", "--model", "models", multiple=True, metavar="MODEL", help="A lane, by name or in words."),
    allow_unpriced_option,
    click.option("--max-tokens", type=click.IntRange(min=1), metavar="N", help="The output cap."),
    click.option("--temperature", type=click.FloatRange(0, 2), metavar="T", help="By default, the provider's own."),
    click.option("--effort", type=build_choice_type(EFFORTS), help="How hard to reason."),
    click.option("--stop", multiple=True, metavar="TEXT", help="End the reply before this text."),
    click.option("--seed", type=int, metavar="N", help="For providers that take one."),
    click.option("--schema", type=InputFile(), metavar="FILE", help="A JSON Schema that replies must follow."),
    click.option("--cache", type=build_choice_type(["off", "short", "long"]), help="Prompt caching."),
    click.option(
        "--timeout", type=_TIMEOUT_TYPE, metavar="SECONDS", help="For a call with its retries; 600 by default."
    ),
    click.option("--turn-timeout", type=_TIMEOUT_TYPE, metavar="SECONDS", help="For a whole turn; 1800 by default."),
)
lane_options = _combine_options(
    model_options,
    click.option(
        "--rule", type=build_choice_type(get_args(RuleKind)), help="Make the models one lane that chooses among them."
    ),
    click.option("--fallback", "fallbacks", multiple=True, metavar="MODEL", help="Tried if a lane's model fails."),
)
experiment_options = _combine_options(
    click.option("--concurrency", type=int, metavar="N", help="An experiment's calls at once on each connection."),
    click.option("--yes", is_flag=True, help="Do not ask if an experiment may cost over $1 or passes its quote."),
)
notebook_options = _combine_options(
    click.option("--notebook", metavar="NOTEBOOK", help="Each model continues its own lane there."),
    click.option("--from", "from_reply", metavar="REPLY", help="Every model continues from that reply."),
    click.option("--system", metavar="TEXT", help="The notebook's system prompt."),
    click.option("--attach", multiple=True, metavar="FILE", help="An image, PDF or text file; - is standard input."),
    click.option(
        "--tools",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="A JSON list of OpenAI-style function definitions.",
    ),
    click.option("--mcp", multiple=True, metavar="SERVER", help="Offer the tools of a server in config.toml."),
    click.option("--tool-choice", metavar="CHOICE", help="auto, none, required, or a tool's name."),
    click.option(
        "--tool-mode", type=build_choice_type(["ask", "auto"]), help="auto runs canned and MCP tools unasked."
    ),
    click.option("--step-limit", type=int, metavar="N", help="Rounds of tool calls that auto answers."),
    click.option("--tool-result", multiple=True, metavar="CALL_ID=TEXT", help="Answer a call of the --from reply."),
    click.option("--run-tool", "run_tools", multiple=True, metavar="CALL_ID", help="Let a call of that reply run."),
    click.option(
        "--when-full", type=build_choice_type(get_args(WhenFull)), help="What to do when history does not fit."
    ),
    click.option("--full-at", type=float, metavar="N", help="A fraction of the window, or tokens; 0.85 by default."),
    click.option("--summariser", metavar="MODEL", help="Writes summaries; by default each lane's own model."),
    click.option("--describer", metavar="MODEL", help="Describes images for models that cannot see them."),
)


def read_model_options(option_values: dict[str, Any]) -> dict[str, Any]:
    """Return the entries of `option_values` that are set, with the model settings grouped under `settings`."""
    options = {name: value for name, value in option_values.items() if value is not None and value != ()}
    settings = {name: options.pop(name) for name in list(options) if name in Settings.model_fields and name != "system"}
    if schema := options.pop("schema", None):
        settings["json_schema"] = parse_schema(decode_text(schema.read(MAX_FILE_BYTES + 1), schema.name), schema.name)
    return {**options, "settings": copy_validated(Settings(), **settings)}


def read_ask_options(workspace: Workspace, option_values: dict[str, Any]) -> AskOptions:
    options = read_model_options(option_values)
    options["attach"] = [
        read_attachment("piped", read_stdin()) if path == "-" else path for path in options.get("attach", ())
    ]
    options["tool_results"] = dict(map(_parse_tool_result, options.pop("tool_result", ())))
    if "tools" in options or "mcp" in options:
        options["tools"] = _load_tools(workspace, options.get("tools"), options.pop("mcp", ()))
    return cast(AskOptions, options)


def _parse_tool_result(argument: str) -> tuple[str, str]:
    call_id, separator, text = argument.partition("=")
    if not separator:
        raise InputError(
            f"--tool-result takes CALL_ID=TEXT, got {truncate_line(argument, 40)!r}. See the reply's tool_calls."
        )
    return call_id.strip(), text


def _load_tools(workspace: Workspace, file: Path | None, servers: tuple[str, ...]) -> list[NotebookTool]:
    server_tools = [tool for server in servers for tool in event_loop.run(workspace.tool_servers.list_tools(server))]
    return [*(read_tools_file(file) if file else ()), *server_tools]
