"""Dialogs that change the lineup: adding lanes, saved lineups, and one lane's settings, model or routing rule."""

import json
from collections.abc import Sequence
from typing import get_args

from branchbook import InputError, Lane, Settings
from branchbook.core.notebook import MAX_RULE_MODELS, Rule, RuleKind
from branchbook.core.settings import EFFORTS
from branchbook.core.validation import copy_validated, validate_name
from branchbook.render.renderer import render_element
from branchbook.runs.tools.definitions import parse_schema
from branchbook_app.live import unsaved_notebooks
from branchbook_app.live.dialog import Form, parse_float
from branchbook_app.live.dialogs.picker import add_model_inputs, add_model_picker, format_model_summary

_SETTINGS_TAB, _MODEL_TAB, _RULE_TAB = "Settings", "Change model", "Rule"
_DEFAULT_LABEL = "Provider's default"
_CALL_TIMEOUT_HINT = "A call that takes longer fails."
_TURN_TIMEOUT_HINT = "With retries, fallbacks and tool steps."
_CACHE_LABELS = {"off": "Off", "short": "For minutes", "long": "For an hour or more"}


def render_add_models_dialog(form: Form) -> None:
    form.set_title("Add models")
    if unconnected := form.workspace.composer.find_unconnected_lanes(form.tree):
        form.add_caption(
            "The model that you add replaces the lanes that are not connected here: "
            f"{_format_lane_labels(unconnected)}."
        )
    if model := add_model_picker(form):
        new_lane = Lane(model=model)
        unsaved_notebooks.change_lineup(
            form.notebook,
            lambda lanes: [*(lane for lane in lanes if lane not in unconnected), new_lane],
            form.renderer.cursor,
        )
    with form.add_container("row"):
        form.add_caption(f"Lineup: {_format_lane_labels(form.notebook.lineup) or 'empty'}")
        if form.add_button("done", "Done", "primary"):
            form.close()


def render_saved_lineups_dialog(form: Form) -> None:
    form.set_title("Saved lineups")
    preferences = form.workspace.preferences
    for name, saved_lanes in preferences.list_lineups().items():
        with form.add_container("row", key=name):
            form.add_html(
                render_element(
                    "p",
                    "",
                    render_element("b", "", name),
                    " ",
                    render_element("small", "", _format_lane_labels(saved_lanes)),
                )
            )
            if form.add_button("use", "Use"):
                unsaved_notebooks.change_lineup(form.notebook, lambda _: saved_lanes, form.renderer.cursor)  # noqa: B023
                form.close()
            if form.add_button("remove", "Remove", "plain"):
                preferences.delete_lineup(name)
    name = form.add_text_input("name", "Save the current lineup, with its settings, as")
    if form.add_button("save", "Save", "primary", disabled=not form.notebook.lineup):
        preferences.save_lineup(validate_name(name, "A lineup's name"), form.notebook.lineup)
        form.close()


def _format_lane_labels(lanes: Sequence[Lane]) -> str:
    return ", ".join(lane.label for lane in lanes)


def render_lane_dialog(form: Form) -> None:
    form.set_title("Lane")
    if (lane := next((lane for lane in form.notebook.lineup if lane.id == form.target_id), None)) is None:
        raise InputError("This lane has left the lineup. Close this, and choose another.")
    form.set_title(lane.label)
    form.save_only_edits()
    with form.add_container("row"):
        tab = form.add_tabs(_SETTINGS_TAB, _MODEL_TAB, _RULE_TAB)
        if form.add_button("remove", "Remove lane", "plain"):
            _replace_lane(form, lane)
    with form.show_if(tab == _SETTINGS_TAB), form.catch_errors():
        if updated_lane := _render_settings_tab(form, lane):
            _replace_lane(form, lane, updated_lane)
    if tab == _MODEL_TAB:
        _render_model_tab(form, lane)
    with form.show_if(tab == _RULE_TAB), form.catch_errors():
        _render_rule_tab(form, lane)


def _render_model_tab(form: Form, lane: Lane) -> None:
    form.add_caption("The new model carries on this lane's thread.")
    if not (model_ref := add_model_picker(form)):
        return
    if unsaved_notebooks.is_unsaved(form.notebook):
        _replace_lane(form, lane, lane.copy_with(model=form.workspace.prompts.resolve_model(model_ref), rule=None))
    else:
        form.workspace.composer.change_model(form.notebook, lane, model_ref, form.renderer.cursor)
        form.close()


def _render_rule_tab(form: Form, lane: Lane) -> None:
    rule = lane.rule or Rule(kind="cheapest", among=(lane.model,))
    form.add_caption("Each turn goes to the best of these that can take the history: its length, images and tools.")
    kind = form.add_radio_group(
        "rule_kind", "Choose the", {kind: kind.capitalize() for kind in get_args(RuleKind)}, rule.kind
    )
    model_names = add_model_inputs(form, "rule_model", "Model", rule.among, min_count=2)
    if form.add_button("use_rule", "Use this rule", "primary"):
        model_refs = tuple(dict.fromkeys(map(form.workspace.prompts.resolve_model, model_names)))
        if not 2 <= len(model_refs) <= MAX_RULE_MODELS:
            raise InputError(
                f"A rule chooses among 2 to {MAX_RULE_MODELS} models, and this one names {len(model_refs)}."
            )
        _replace_lane(form, lane, lane.copy_with(model=model_refs[0], rule=Rule(kind=kind, among=model_refs)))


def _replace_lane(form: Form, lane: Lane, *replacements: Lane) -> None:
    def update_lanes(lanes: Sequence[Lane]) -> list[Lane]:
        return [new for old in lanes for new in (replacements if old.id == lane.id else [old])]

    unsaved_notebooks.change_lineup(form.notebook, update_lanes, form.renderer.cursor)
    form.close()


def _render_settings_tab(form: Form, lane: Lane) -> Lane | None:
    """Return the updated `lane` if Save was pressed, and otherwise None."""
    stored_settings, model = lane.settings, form.workspace.connections.get_recorded_model(lane.model)
    form.add_caption(format_model_summary(model))
    with form.add_container("grid"):
        max_tokens = form.add_number_input(
            "max_tokens",
            "Output cap, in tokens",
            stored_settings.max_tokens,
            min=1,
            max=10_000_000,
            step=1,
            placeholder=_DEFAULT_LABEL,
        )
        temperature = form.add_decimal_input(
            "temperature", "Temperature", stored_settings.temperature, placeholder=_DEFAULT_LABEL
        )
        efforts = model.efforts if model.known else EFFORTS
        effort = _add_optional_select(
            form, "effort", "Reasoning effort", {effort: effort for effort in efforts}, stored_settings.effort
        )
    system = form.add_text_area(
        "system", "System prompt for this lane", stored_settings.system or "", 2, placeholder="The notebook's"
    )
    fallbacks = add_model_inputs(form, "fallback", "Fallback", lane.fallbacks)
    form.add_caption(
        "Fallbacks are tried in order, with the same history, if this model fails before it says anything."
    )
    has_advanced_settings = stored_settings.seed is not None or any(
        (stored_settings.cache, stored_settings.tool_choice, stored_settings.stop, stored_settings.json_schema)
    )
    with form.add_expander("More settings", is_open=has_advanced_settings):
        with form.add_container("grid"):
            # A JavaScript number cannot represent a 64-bit seed.
            seed = form.add_text_input(
                "seed", "Seed", "" if stored_settings.seed is None else str(stored_settings.seed), placeholder="None"
            )
            cache = _add_optional_select(form, "cache", "Prompt caching", _CACHE_LABELS, stored_settings.cache)
            choices = ["auto", "none", "required", *(tool.name for tool in form.notebook.toolbox.definitions)]
            tool_choice = _add_optional_select(
                form, "tool_choice", "Tool choice", {choice: choice for choice in choices}, stored_settings.tool_choice
            )
            timeout = form.add_decimal_input(
                "timeout", "Seconds for a call", lane.timeout, hint=_CALL_TIMEOUT_HINT, required=True
            )
            turn_timeout = form.add_decimal_input(
                "turn_timeout", "Seconds for a turn", lane.turn_timeout, hint=_TURN_TIMEOUT_HINT, required=True
            )
        old_stops = "\n".join(stop.replace("\n", r"\n") for stop in stored_settings.stop)
        schema_text = json.dumps(stored_settings.json_schema, indent=2) if stored_settings.json_schema else ""
        with form.add_container("split"):
            stops = form.add_text_area(
                "stop", "Stop sequences", old_stops, placeholder=r"One on each line; \n is a line break"
            )
            schema = form.add_text_area(
                "json_schema", "JSON Schema for replies", schema_text, placeholder='{"type": "object", …}'
            )
    if not form.add_button("save", "Save", "primary"):
        return None
    settings = copy_validated(
        Settings(),
        max_tokens=max_tokens,
        temperature=parse_float(temperature, "Temperature"),
        effort=effort,
        # An empty string, which the Python API can set, overrides the notebook's system prompt.
        system=stored_settings.system if system == (stored_settings.system or "") else system or None,
        stop=stored_settings.stop
        if stops == old_stops
        else [stop.replace(r"\n", "\n") for stop in stops.split("\n") if stop],
        seed=seed.strip() or None,
        json_schema=parse_schema(schema, "The schema") if schema.strip() else None,
        tool_choice=tool_choice,
        cache=cache,
    )
    fallbacks = list(map(form.workspace.prompts.resolve_model, fallbacks))
    return copy_validated(
        lane,
        settings=settings,
        fallbacks=fallbacks,
        timeout=parse_float(timeout, "Seconds for a call"),
        turn_timeout=parse_float(turn_timeout, "Seconds for a turn"),
    )


def _add_optional_select(form: Form, key: str, label: str, labels: dict[str, str], selected: str | None) -> str | None:
    options: dict[str | None, str] = {None: _DEFAULT_LABEL} | labels
    return form.add_select(key, label, options | {selected: options.get(selected, selected or "")}, selected)
