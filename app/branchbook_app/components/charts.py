"""Rendering the engine's Plotly figures on a Streamlit page.

`st.plotly_chart` would build and validate each one in Python, and fetch a second copy of plotly's script.
"""

import orjson
import streamlit as st

from branchbook.core.base_model import Json
from branchbook_app.components.assets import load_component


def is_dark_theme() -> bool:
    return st.context.theme.type == "dark"


def render_chart(figure: Json, key: str) -> None:
    load_component("chart", "components/charts.js", "components/plotting.js")(
        key=key, data={"figure": orjson.dumps(figure, default=float).decode()}
    )
