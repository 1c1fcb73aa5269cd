"""Every model in one searchable table."""

from decimal import Decimal
from functools import partial

import streamlit as st

from branchbook.core.formatting import UNKNOWN, format_count
from branchbook.core.model import MetadataSource, Model, list_capabilities, matches_query
from branchbook.providers.catalog.pricing import get_rates
from branchbook_app.components.widgets import display_errors
from branchbook_app.pages.models.dialogs import open_dialog
from branchbook_app.pages.models.model_form import render_model_form
from branchbook_app.server.app_state import get_workspace

_SOURCE_LABELS: dict[MetadataSource, str] = {
    "settings": "your settings",
    "live": "the server",
    "catalogue": "catalogue",
    "assumed": "assumed",
}
_UNPRICED_LABELS = {"key": "unknown", "plan": "in plan", "local": "free"}
_ROW_HEIGHT_PIXELS, _MAX_VISIBLE_ROWS = 32, 14


@st.fragment
def render_model_table() -> None:
    with display_errors():
        models = get_workspace().connections.models(wait=0)
        with st.grid(2, min_column_width=340):
            query = st.text_input(
                "Search models",
                placeholder="Search models",
                icon=":material/search:",
                label_visibility="collapsed",
                live=True,
            )
            matching_models = [model for model in models if matches_query(model, query)]
            st.selectbox(
                "Edit or add a model",
                [model.ref for model in matching_models],
                index=None,
                key="named_model",
                on_change=_handle_model_selected,
                placeholder="Edit a model, or add one as CONNECTION/MODEL_ID",
                accept_new_options=True,
                label_visibility="collapsed",
            )
        if matching_models:
            _render_dataframe(matching_models)
            st.caption(
                f"{format_count(len(matching_models), 'model')}. "
                "Prices are US dollars per million tokens of a short prompt."
            )
        elif models:
            st.caption("No model matches. One that no server lists can be added by its full name.")
        if ref := st.session_state.pop("model_to_edit", None):
            open_dialog("Edit model", partial(render_model_form, get_workspace().connections.get_model(ref)))


def _render_dataframe(models: list[Model]) -> None:
    def handle_edit_click() -> None:
        st.session_state.model_to_edit = models[st.session_state.clicked_model["row"]].ref

    config = st.column_config
    st.dataframe(
        [_build_row(model) for model in models],
        hide_index=True,
        alt="Each model's window, capabilities and prices",
        placeholder=UNKNOWN,
        row_height=_ROW_HEIGHT_PIXELS,
        height=min(len(models), _MAX_VISIBLE_ROWS) * _ROW_HEIGHT_PIXELS + 38,
        column_config={
            "Edit": config.ButtonColumn(
                type="tertiary", on_click=handle_edit_click, key="clicked_model", width=48, pinned=True
            ),
            # Streamlit always left-aligns headings, so the numbers are left-aligned too.
            "Window": config.NumberColumn(format="localized", alignment="left"),
            "Capabilities": config.ListColumn(),
            **{name: config.NumberColumn(format="$%.4g", alignment="left") for name in ("Input", "Cached", "Output")},
        },
    )


def _build_row(model: Model) -> dict[str, object]:
    rates = get_rates(model)
    return {
        "Edit": ":material/edit:",
        "Model": model.ref,
        "Window": model.context_window,
        "Capabilities": list_capabilities(model) or ["text only"],
        "Input": rates and _convert_to_float(rates.input),
        "Cached": rates and _convert_to_float(rates.cache_read),
        "Output": rates and _convert_to_float(rates.output),
        "Prices from": rates.source if rates else _UNPRICED_LABELS[model.connection.billing],
        "Window from": _SOURCE_LABELS[model.window_source],
        "Capabilities from": _SOURCE_LABELS[model.capability_source],
    }


def _convert_to_float(rate: Decimal | None) -> float | None:
    return None if rate is None else float(rate)


def _handle_model_selected() -> None:
    st.session_state.model_to_edit, st.session_state.named_model = st.session_state.named_model, None
