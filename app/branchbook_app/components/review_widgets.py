"""Widgets of the Review page and the decision panel: the scope selector, model names and estimates."""

import streamlit as st
from markupsafe import Markup

from branchbook.core.feedback import Contender, Scope
from branchbook.core.statistics.estimates import IntervalEstimate
from branchbook.render.renderer import EMPTY_HTML, render_element, render_swatch
from branchbook_app.components.assets import load_styles
from branchbook_app.components.widgets import format_notebook_label
from branchbook_app.server.app_state import get_workspace

# Older notebooks link here from their top bar.
_MAX_NOTEBOOK_OPTIONS = 1000
_DEFAULT_COLOUR = "#8a90a0"


def add_review_styles() -> None:
    st.html(load_styles(("branchbook_app.components", "review_widgets.css")))


def select_scope(key: str, initial_scope: Scope) -> Scope:
    workspace = get_workspace()
    labels = {Scope(): "All notebooks"}
    for item in workspace.notebooks.search(limit=_MAX_NOTEBOOK_OPTIONS):
        labels[Scope(notebook=item.id)] = format_notebook_label(item.id, item.title)
    labels |= {Scope(tag=tag): f"Tag: {tag}" for tag in workspace.reviews.list_tags()}
    labels.setdefault(
        initial_scope,
        " ".join(filter(None, (initial_scope.notebook, initial_scope.tag and f"Tag: {initial_scope.tag}"))),
    )
    scopes = list(labels)
    return st.selectbox(
        "Scope", scopes, scopes.index(initial_scope), labels.__getitem__, key, label_visibility="collapsed", width=380
    )


def show_html(*content: str) -> None:
    st.html(render_element("div", "bb bb-review", *content))


def render_finding(headline: str, detail: str = "", *, is_conclusive: bool) -> Markup:
    children = render_element("b", "", headline), render_element("span", "bb-quiet", detail)
    return render_element("div", "bb-finding" + (" bb-settled" if is_conclusive else ""), *children)


def render_contender_name(contender: Contender) -> Markup:
    connection, _, name = contender.model.partition("/")
    details = " · ".join(filter(None, (name and connection, contender.settings)))
    return Markup('<span class="bb-model" title="{}">{}<b>{}</b><small>{}</small></span>').format(
        contender.name, render_swatch(_get_colour(contender)), name or connection, details
    )


def render_interval(estimate: IntervalEstimate, contender: Contender) -> Markup:
    """Render `estimate`, a proportion, as a bar in the colour of `contender`, followed by its text."""
    bar = Markup(
        '<span class="bb-interval" aria-hidden="true" style="--colour:{}">'
        '<i style="left:{:.1%};width:{:.1%}"></i><b style="left:{:.1%}"></b></span>'
    ).format(_get_colour(contender), estimate.low, estimate.high - estimate.low, estimate.value)
    return bar + render_estimate(estimate)


def render_estimate(estimate: IntervalEstimate | None) -> Markup:
    if estimate is None:
        return EMPTY_HTML
    value, _, bounds = estimate.as_percent.partition(" ")
    return Markup("{} <small>{}</small>").format(value, bounds)


def _get_colour(contender: Contender) -> str:
    return get_workspace().preferences.get_colours().get(contender.model, _DEFAULT_COLOUR)
