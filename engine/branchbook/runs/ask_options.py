"""The keyword arguments of `Workspace.ask`, and the prompt that they describe."""

import json
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

from branchbook.core.base_model import Json
from branchbook.core.context_policy import WhenFull
from branchbook.core.errors import InputError
from branchbook.core.notebook import Lane, Notebook, RuleKind
from branchbook.core.settings import Settings
from branchbook.core.tool_config import NotebookTool, Toolbox, ToolMode
from branchbook.core.validation import copy_validated, validate_text
from branchbook.runs.attachments import LoadedAttachment, read_attachment_file
from branchbook.runs.prompt import Prompt
from branchbook.runs.tools.definitions import parse_tools
from branchbook.runs.tools.editor import add_tools
from branchbook.store.store import Store

type Models = str | Lane | Sequence[str | Lane]


class AskOptions(TypedDict, total=False):
    # Each model continues its own thread in `notebook`; with `from_reply`, all continue that reply.
    notebook: str | None
    from_reply: str | None
    attach: Sequence[str | os.PathLike[str] | LoadedAttachment]
    # For the tool calls of `from_reply`, by id: results, and calls to run.
    tool_results: Mapping[str, str]
    run_tools: Collection[str]

    # Combines the models into one lane, which selects one of them for each turn.
    rule: RuleKind | None
    # Under a spending limit, lets paid models with no known price be used in this notebook.
    allow_unpriced: bool

    # For every lane.
    settings: Settings | None
    fallbacks: Sequence[str] | None
    timeout: float | None
    turn_timeout: float | None

    # Stored in the notebook, so they apply to later prompts too.
    system: str | None
    tools: Sequence[Json | NotebookTool] | None
    tool_mode: ToolMode | None
    step_limit: int | None
    when_full: WhenFull | None
    full_at: float | None
    summariser: str | None
    describer: str | None


# The options that no pydantic model validates.
_OPTION_TYPES: dict[str, type] = {
    "tool_results": Mapping,
    **dict.fromkeys(("attach", "run_tools", "tools"), Collection),
}


def build_prompt(store: Store, text: str, models: Models, options: AskOptions) -> Prompt:
    """The prompt that sends `text` to `models`, in the notebook that `options` names or implies, or else a new one."""
    validate_text(text, "The prompt")
    _validate_option_types(options)
    notebook_id = options.get("notebook")
    if from_reply := _normalize_id(options.get("from_reply") or ""):
        reply_notebook_id = store.catalog.get_notebook_id(from_reply)
        notebook_id, options = notebook_id or reply_notebook_id, {**options, "from_reply": from_reply}
    notebook = Notebook() if notebook_id is None else store.get_tree(_normalize_id(notebook_id)).notebook
    return _build_notebook_prompt(text, _to_model_list(models or ()), notebook, options)


def build_lanes(models: Models, options: AskOptions) -> list[Lane]:
    return [_build_lane(model, options) for model in _to_model_list(models)]


def _validate_option_types(options: Mapping[str, Any]) -> None:
    if unknown_names := sorted(options.keys() - AskOptions.__annotations__.keys()):
        raise InputError(
            f"There is no option {unknown_names[0]!r}. Use one of: {', '.join(AskOptions.__annotations__)}."
        )
    for name, value in options.items():
        expected_type = _OPTION_TYPES.get(name, object)
        # A string would be iterated by character, and a tool definition by key.
        if expected_type is Collection and isinstance(value, str | os.PathLike | Mapping):
            raise InputError(f"The option {name} takes a list. Put square brackets around it.")
        if value is not None and not isinstance(value, expected_type):
            raise InputError(
                f"The option {name} must be a {expected_type.__name__.lower()}, got {type(value).__name__}."
            )
    if any(not isinstance(file, str | os.PathLike | LoadedAttachment) for file in options.get("attach") or ()):
        raise InputError("The option attach takes a list of paths.")
    for result in (options.get("tool_results") or {}).values():
        validate_text(result, "A tool result")


def _normalize_id(raw_id: str) -> str:
    return validate_text(raw_id, "The id").strip().lower()


def _build_notebook_prompt(text: str, models: Sequence[str | Lane], notebook: Notebook, options: AskOptions) -> Prompt:
    raw_options: Mapping[str, Any] = options
    files = options.get("attach") or ()
    prompt = Prompt(
        text,
        notebook,
        attachments=[
            file if isinstance(file, LoadedAttachment) else read_attachment_file(Path(file)) for file in files
        ],
        resumes_by_model=bool(models),
        allows_unpriced=options.get("allow_unpriced", False),
        system=options.get("system"),
        toolbox=copy_validated(
            notebook.toolbox,
            tools=_parse_tools(options.get("tools")),
            mode=options.get("tool_mode"),
            step_limit=options.get("step_limit"),
        ),
        context=copy_validated(
            notebook.context, **{name: raw_options.get(name) for name in type(notebook.context).model_fields}
        ),
        from_reply=options.get("from_reply"),
        tool_results=options.get("tool_results") or {},
        approved=options.get("run_tools") or (),
    )
    lanes = build_lanes(models or (() if prompt.is_tool_step else notebook.lineup), options)
    if lanes and (kind := options.get("rule")):
        model_refs = tuple(lane.model for lane in lanes)
        lanes = [copy_validated(lanes[0], rule={"kind": kind, "among": model_refs})]
    return replace(prompt, lanes=lanes)


def _to_model_list(models: Models) -> Sequence[str | Lane]:
    return list(models) if isinstance(models, Iterable) and not isinstance(models, str | Lane) else [models]


def _build_lane(model: str | Lane, options: AskOptions) -> Lane:
    if not isinstance(model, str | Lane):
        raise InputError(f"A model is named by text such as 'openai/gpt-5.2', not by {type(model).__name__}.")
    lane = Lane(model=model) if isinstance(model, str) else model
    if not isinstance(settings := options.get("settings") or Settings(), Settings):
        raise InputError(f"Give settings as Settings(temperature=0), not as {type(settings).__name__}.")
    return copy_validated(
        lane,
        settings=lane.settings.copy_with(**settings.model_dump(exclude_defaults=True)),
        fallbacks=options.get("fallbacks"),
        timeout=options.get("timeout"),
        turn_timeout=options.get("turn_timeout"),
    )


def _parse_tools(raw_tools: Sequence[Json | NotebookTool] | None) -> tuple[NotebookTool, ...] | None:
    if raw_tools is None:
        return None
    definitions = [tool for tool in raw_tools if not isinstance(tool, NotebookTool)]
    try:
        text = json.dumps(definitions)
    except TypeError as error:
        raise InputError(f"The list of tools cannot be used: {error}. Give each tool as a JSON definition.") from None
    tools = (
        *(parse_tools(text.encode(), "The list of tools") if definitions else ()),
        *(tool for tool in raw_tools if isinstance(tool, NotebookTool)),
    )
    return add_tools(Toolbox(), tools).tools
