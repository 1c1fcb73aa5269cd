"""Dialogs for notebook settings: the title, the system prompt and the context policy."""

from collections.abc import Sequence

from branchbook.core.context_policy import ContextPolicy, WhenFull
from branchbook.core.errors import InputError
from branchbook.core.model import Model
from branchbook.core.validation import copy_validated
from branchbook_app.live import unsaved_notebooks
from branchbook_app.live.dialog import Form, parse_float

_WHEN_FULL_LABELS: dict[WhenFull, str] = {
    "summarise": "Summarise the oldest turns",
    "drop": "Drop the oldest turns",
    "stop": "Stop, and send nothing",
}
_PERCENT_UNIT, _TOKENS_UNIT = "% of the window", "tokens"


def render_rename_dialog(form: Form) -> None:
    form.set_title("Rename", "narrow")
    title = form.add_text_input("title", "Title", form.notebook.title)
    if form.add_button("save", "Save", "primary"):
        form.workspace.notebooks.rename(unsaved_notebooks.ensure_stored(form.notebook), title)
        form.close()


def render_context_dialog(form: Form) -> None:
    form.set_title("System prompt and context")
    form.save_only_edits()
    notebook, policy, models = form.notebook, form.notebook.context, form.workspace.connections.models()
    system = form.add_text_area(
        "system", "System prompt", notebook.system, 7, placeholder="Sent to every lane that has none of its own"
    )
    with form.add_container("split"):
        when_full = form.add_select("when_full", "When history does not fit", _WHEN_FULL_LABELS, policy.when_full)
        with form.add_container("split"):
            is_token_count = policy.full_at > 1
            threshold = policy.full_at if is_token_count else round(policy.full_at * 100, 6)
            amount_text = form.add_decimal_input("full_at", "History is full at", threshold, required=True)
            unit = form.add_select(
                "unit",
                "Unit",
                {_PERCENT_UNIT: _PERCENT_UNIT, _TOKENS_UNIT: _TOKENS_UNIT},
                _TOKENS_UNIT if is_token_count else _PERCENT_UNIT,
            )
        summariser = _add_model_select(
            form, "summariser", "Summaries are written by", "Each lane's own model", policy.summariser, models
        )
        vision_models = [model for model in models if model.images]
        label = "For text-only models, images are described by"
        describer = _add_model_select(
            form, "describer", label, "Nobody: send a marker", policy.describer, vision_models
        )
    form.add_caption("A summary or description is one paid call. It is kept, shown in its cell, and used again.")
    if form.add_button("save", "Save", "primary"):
        amount = parse_float(amount_text, "History is full at")
        full_at = _convert_threshold(amount or 0, unit)
        policy = copy_validated(
            ContextPolicy(), when_full=when_full, full_at=full_at, summariser=summariser, describer=describer
        )
        form.workspace.notebooks.set_system(unsaved_notebooks.ensure_stored(notebook), system)
        form.workspace.notebooks.set_context(notebook.id, policy)
        form.close()


def _convert_threshold(amount: float, unit: str) -> float:
    if unit == _PERCENT_UNIT and not 0 < amount <= 100:
        raise InputError(f"History cannot be full at {amount:g}% of the window. Give 1 to 100, or choose tokens.")
    if unit == _TOKENS_UNIT and amount <= 100:
        raise InputError(f"Hardly any history fits in {amount:g} tokens. Give over 100, or choose {_PERCENT_UNIT}.")
    return amount / 100 if unit == _PERCENT_UNIT else amount


def _add_model_select(
    form: Form, key: str, label: str, empty_label: str, selected: str | None, models: Sequence[Model]
) -> str | None:
    refs = [None, selected, *(model.ref for model in models)]
    return form.add_select(key, label, {ref: ref or empty_label for ref in refs}, selected)
