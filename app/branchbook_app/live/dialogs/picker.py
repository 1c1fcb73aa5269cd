"""Controls for selecting models, showing their prices and capabilities."""

from collections.abc import Iterable, Sequence
from itertools import count

from markupsafe import Markup

from branchbook.core.formatting import format_count
from branchbook.core.model import Model, format_context_window, format_model_price, list_capabilities
from branchbook.providers.catalog.pricing import get_rates
from branchbook.render.renderer import EMPTY_HTML
from branchbook_app.components.advice import add_page_advice
from branchbook_app.live.dialog import Form

_MAX_RESULTS = 30
_RESULT_TEMPLATE = Markup("<b>{}</b> <span>{}</span>")
_SUGGESTION_TEMPLATE = Markup('<option value="{}">{}</option>')


def add_model_picker(form: Form, suggested_models: Sequence[str] = ()) -> str | None:
    """Return the clicked model's ref, or the best match's on Enter. `suggested_models` are listed first."""
    input_text, is_enter_pressed = form.add_search_input(
        "search", "Search models", "Opus, a local model, cheap, or connection/model"
    )
    matches = form.workspace.chooser.search(query := input_text.strip())
    if not query:
        matches = sorted(matches, key=lambda model: model.ref not in suggested_models)
    with form.add_container("picker", key="models"):
        clicked = [
            model
            for model in matches[:_MAX_RESULTS]
            if form.add_button(model.ref, _RESULT_TEMPLATE.format(model.ref, format_model_summary(model)), "plain")
        ]
    if len(matches) > _MAX_RESULTS:
        form.add_caption(f"{format_count(len(matches) - _MAX_RESULTS, 'more model')}. Type to narrow the list.")
    elif not matches:
        form.add_caption(add_page_advice(form.workspace.chooser.resolve(query).line))
    return next((model.ref for model in (matches if is_enter_pressed and query else clicked)), None)


def add_model_inputs(form: Form, key: str, label: str, initial_values: Sequence[str], min_count: int = 1) -> list[str]:
    """Add an input for each of `initial_values`, plus an empty one, at least `min_count` in all. Return the names."""
    values: list[str] = []
    with form.add_container("grid"):
        for index in count():
            value = initial_values[index] if index < len(initial_values) else ""
            values.append(
                form.add_text_input(
                    f"{key}_{index}", f"{label} {index + 1}", value, list=key, placeholder="None"
                ).strip()
            )
            if (
                len(values) >= max(min_count, len(initial_values))
                and not values[-1]
                and not form.has_field(f"{key}_{index + 1}")
            ):
                break
    add_model_suggestions(form, key, form.workspace.connections.models())
    return list(dict.fromkeys(filter(None, values)))


def add_model_suggestions(form: Form, list_id: str, models: Iterable[Model]) -> None:
    """Add a datalist of `models` for the inputs whose `list` attribute is `list_id`."""
    options = EMPTY_HTML.join(
        _SUGGESTION_TEMPLATE.format(model.ref, format_model_price(model, get_rates(model))) for model in models
    )
    form.add_html(Markup('<datalist id="{}">{}</datalist>').format(list_id, options))


def format_model_summary(model: Model) -> str:
    return " · ".join(
        [
            format_model_price(model, get_rates(model)),
            f"{format_context_window(model)} window",
            *list_capabilities(model),
        ]
    )
