"""Choosing an experiment's models and their settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import streamlit as st

from branchbook import Lane, Settings
from branchbook.core.notebook import MAX_LANES
from branchbook.core.settings import EFFORTS
from branchbook.core.validation import copy_validated
from branchbook.providers.catalog.config import MAX_CONCURRENCY
from branchbook_app.components.number_fields import parse_decimal
from branchbook_app.server.app_state import get_workspace

_SAVED_LINEUP_PREFIX = "Saved lineup: "


@dataclass(frozen=True)
class ExperimentFormOptions:
    settings: Settings
    concurrency: int | None
    allow_unpriced: bool
    anew: bool


def select_models(key: str, default_models: Sequence[str] = (), *, with_lineups: bool = True) -> list[str | Lane]:
    workspace = get_workspace()
    saved_lineups = workspace.preferences.list_lineups() if with_lineups else {}
    lineups = {_SAVED_LINEUP_PREFIX + name: lanes for name, lanes in saved_lineups.items()}
    selected = st.multiselect(
        "Models",
        list(dict.fromkeys([*default_models, *lineups, *(model.ref for model in workspace.connections.models())])),
        default_models,
        key=f"models-{key}",
        max_selections=MAX_LANES,
        accept_new_options=True,
        placeholder="Choose models, or type connection/model",
    )
    return [lane for name in selected for lane in lineups.get(name, [name])]


def render_options(*, with_settings: bool = True, can_resume: bool = True) -> ExperimentFormOptions:
    with st.expander("Settings"):
        with st.grid(4, min_column_width=130):
            fields = _render_settings_fields() if with_settings else {}
            concurrency = render_concurrency_field()
        allow_unpriced = render_unpriced_checkbox()
        anew = can_resume and st.checkbox("Start anew, even if the same one is unfinished")
    # Parsed last: an error before a field is rendered would discard that field's value.
    temperature = parse_decimal(fields.pop("temperature", ""), "Temperature")
    settings = copy_validated(Settings(), temperature=temperature, **fields)
    return ExperimentFormOptions(settings, concurrency, allow_unpriced, anew)


def render_concurrency_field() -> int | None:
    return st.number_input("Calls at once", 1, MAX_CONCURRENCY, None, placeholder="Usual", help="On each connection.")


def render_unpriced_checkbox() -> bool:
    limits = get_workspace().connections.config.limits
    is_limited = (limits.notebook_usd, limits.monthly_usd) != (None, None)
    return is_limited and st.checkbox("Use paid models with no known price, though limits cannot hold them")


def _render_settings_fields() -> dict[str, Any]:
    max_tokens = st.number_input("Output cap", 1, 10_000_000, None, 100, placeholder="Default")
    temperature_text = st.text_input("Temperature", placeholder="Default")
    effort = st.selectbox("Effort", EFFORTS, None, placeholder="Default")
    return {"max_tokens": max_tokens, "temperature": temperature_text, "effort": effort}
