"""The dialog that overrides one model's metadata."""

import streamlit as st

from branchbook.core.model import Model
from branchbook.core.settings import EFFORTS
from branchbook.providers.catalog.config import ModelConfig, PriceConfig
from branchbook.providers.catalog.pricing import get_rates
from branchbook_app.components.number_fields import format_decimal, parse_decimal
from branchbook_app.components.widgets import display_errors, escape_markdown
from branchbook_app.pages.models.dialogs import close_dialog
from branchbook_app.server.app_state import get_workspace

_RATE_LABELS = {
    "input": "Input",
    "output": "Output",
    "cache_read": "Cache read",
    "cache_write": "Cache write",
    "cache_write_long": "Long cache write",
    "web_search": "1,000 web searches",
}


def render_model_form(model: Model) -> None:
    connections, name = get_workspace().connections, model.connection.name
    st.markdown(
        f"**{escape_markdown(model.ref)}**" + ("" if model.name == model.id else f" · {escape_markdown(model.name)}")
    )
    with display_errors():
        saved_config = connections.get_resolved(name).settings.models.get(model.id)
        overrides = saved_config or ModelConfig()
        with st.form(f"model-{model.ref}", border=False):
            st.caption("An empty field keeps the grey value, from the server, the catalogue or an assumption.")
            fields = (
                _render_base_model_field(model, overrides)
                | _render_limit_fields(model, overrides)
                | _render_capability_fields(model, overrides)
            )
            prices = (
                _render_price_fields(model, overrides.prices or PriceConfig())
                if model.connection.billing == "key"
                else {}
            )
            with st.container(horizontal=True):
                is_save_clicked = st.form_submit_button("Save", type="primary")
                is_reset_clicked = saved_config is not None and st.form_submit_button("Remove my settings")
        if is_save_clicked and prices:
            fields["prices"] = {field: parse_decimal(text, _RATE_LABELS[field]) for field, text in prices.items()}
        if is_save_clicked or is_reset_clicked:
            get_workspace().connection_editor.save_model(name, model.id, fields if is_save_clicked else None)
            close_dialog()


def _render_base_model_field(model: Model, overrides: ModelConfig) -> dict[str, object]:
    base_model = st.text_input(
        "Base model",
        overrides.base_model or "",
        key=_build_widget_key(model, "base_model"),
        placeholder=model.base_model or model.id,
        help="The model that a deployment, alias or gateway serves. Its prices, capabilities and quirks apply.",
    )
    return {"base_model": base_model.strip() or None}


def _render_limit_fields(model: Model, overrides: ModelConfig) -> dict[str, object]:
    left, right = st.columns(2)
    spec = get_workspace().connection_editor.get_protocol_spec(model.connection.protocol)
    tooltip = f"{spec.label} reserves memory for all of it." if spec.sends_context_window else None
    window_key = _initialize_number_field(model, "context_window", overrides.context_window)
    return {
        "context_window": left.number_input(
            "Context window", 1, value=None, key=window_key, placeholder=f"{model.context_window:,}", help=tooltip
        ),
        "max_output": right.number_input(
            "Longest output",
            1,
            value=None,
            key=_initialize_number_field(model, "max_output", overrides.max_output),
            placeholder=f"{model.max_output:,}" if model.max_output else "unknown",
        ),
    }


def _render_capability_fields(model: Model, overrides: ModelConfig) -> dict[str, object]:
    """Only a checkbox that the user changes becomes an override, so the others still track their source."""
    checkboxes = {
        "images": ("Images", model.images),
        "pdfs": ("PDFs", model.pdfs),
        "tools": ("Tools", model.tools),
        "reasoning": ("Reasoning", model.reasoning),
        "think_tags": ("Reasons in think tags", model.quirks.think_tags),
    }
    fields: dict[str, object] = {}
    with st.container(horizontal=True, gap="medium"):
        for field, (label, current_value) in checkboxes.items():
            is_checked = st.checkbox(label, current_value, _build_widget_key(model, field))
            fields[field] = getattr(overrides, field) if is_checked == current_value else is_checked
    efforts = st.pills(
        "Efforts that it takes, if it reasons",
        EFFORTS,
        selection_mode="multi",
        default=list(model.efforts),
        key=_build_widget_key(model, "efforts"),
    )
    if set(efforts) != set(model.efforts):
        fields["efforts"] = [level for level in EFFORTS if level in efforts]
    return fields


def _render_price_fields(model: Model, overrides: PriceConfig) -> dict[str, str]:
    rates = get_rates(model)
    st.caption(
        "Prices in US dollars per million tokens" + (f", now from {escape_markdown(rates.source)}" if rates else "")
    )
    columns = [*st.columns(3), *st.columns(3)]
    price_texts = {}
    for column, (field, label) in zip(columns, _RATE_LABELS.items(), strict=True):
        price_texts[field] = column.text_input(
            label,
            format_decimal(getattr(overrides, field)),
            key=_build_widget_key(model, field),
            placeholder=format_decimal(getattr(rates, field, None)) or "unknown",
        )
    return price_texts


def _build_widget_key(model: Model, field: str) -> str:
    return f"{field} of {model.ref}"


def _initialize_number_field(model: Model, field: str, initial_value: float | None) -> str:
    """Store `initial_value` in session state and return its key. A field given a `value` cannot be emptied."""
    st.session_state.setdefault(key := _build_widget_key(model, field), initial_value)
    return key
