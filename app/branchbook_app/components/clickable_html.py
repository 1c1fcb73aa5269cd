"""HTML whose buttons and links report to Python. A long list of native Streamlit buttons is slow to render."""

from markupsafe import Markup

from branchbook_app.components.assets import load_component


def render_clickable_html(html: Markup, key: str) -> str | None:
    """Render `html`, and return the `data-value` of the element that was just clicked, if any."""
    mount = load_component("pressable", "components/clickable_html.js")
    clicked_value: str | None = mount(key=key, data={"html": str(html)}, on_pressed_change=lambda: None).get("pressed")
    return clicked_value
