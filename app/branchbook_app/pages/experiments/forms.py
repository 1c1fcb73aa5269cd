"""The forms for a batch, a replay and a repeat. Each returns a proposal once its required fields are set."""

from collections.abc import Callable
from dataclasses import replace

import streamlit as st

from branchbook.core.experiment import ReplayHistory
from branchbook.core.formatting import format_count, truncate_line
from branchbook.core.tree import Tree
from branchbook.core.validation import copy_validated
from branchbook.experiments.results import MIN_SAMPLES_FOR_P95
from branchbook.experiments.service import MAX_REPEATS, ExperimentProposal
from branchbook_app.components.widgets import display_errors, escape_markdown, format_notebook_label, sync_option_labels
from branchbook_app.pages.experiments.lineup import render_options, select_models
from branchbook_app.pages.experiments.prompt_file import render_prompt_set_input
from branchbook_app.pages.experiments.widgets import render_quote_and_start_button
from branchbook_app.server.app_state import get_workspace

_HISTORY_LABELS: dict[ReplayHistory, str] = {"own": "Its own answers", "original": "The original answers"}
_MAX_NOTEBOOK_OPTIONS = 500


def render_experiment_form() -> None:
    query_params = st.query_params
    forms: dict[str, Callable[[], ExperimentProposal | None]] = {
        "Batch": _render_batch_form,
        "Replay": _render_replay_form,
        "Repeat": _render_repeat_form,
    }
    default_kind = "Repeat" if query_params.get("reply") else "Replay" if query_params.get("notebook") else "Batch"
    kind = st.segmented_control("Kind", list(forms), default=default_kind, required=True, label_visibility="collapsed")
    proposal = None
    with st.container(), display_errors():
        proposal = forms[kind or default_kind]()
    st.header("Quote", anchor=False)
    render_quote_and_start_button(proposal, f"Start the {(kind or default_kind).lower()}", "start-experiment")


def _render_batch_form() -> ExperimentProposal | None:
    st.caption("Ask every model every prompt of a set. Each row is asked by itself, in a new notebook.")
    prompts = render_prompt_set_input()
    models = select_models("batch")
    system = _render_system_field("Optional. A row's own system column comes first")
    options = render_options()
    if not prompts or not models:
        return None
    return get_workspace().experiments.batch(prompts, models, system=system, **vars(options))


def _render_replay_form() -> ExperimentProposal | None:
    workspace = get_workspace()
    st.caption("Rerun a whole conversation on other models, turn by turn, and see what it would have cost on each.")
    titles = {item.id: item.title for item in workspace.notebooks.search(limit=_MAX_NOTEBOOK_OPTIONS)}
    if requested_id := st.query_params.get("notebook"):
        notebook = workspace.notebooks.get(requested_id).notebook
        titles = {notebook.id: notebook.title, **titles}
    if not titles:
        st.info("There is no conversation to replay yet. Start or import one first.")
        return None
    labels = {id_: format_notebook_label(id_, title) for id_, title in titles.items()}
    # Without a key, the selection resets whenever the order of the notebooks changes.
    sync_option_labels(key := f"replayed-{requested_id}", labels)
    notebook_id = st.selectbox(
        "Notebook", list(labels), 0 if requested_id else None, lambda id_: labels.get(id_, id_), key
    )
    last_reply_id = _select_original(workspace.notebooks.get(notebook_id)) if notebook_id else None
    models = select_models("replay")
    history = st.radio(
        "Each model continues", list(_HISTORY_LABELS), format_func=_HISTORY_LABELS.__getitem__, horizontal=True
    )
    system = _render_system_field("Optional. Replaces the original's")
    inherit_settings = st.checkbox(
        "Inherit the original's lane settings, such as its temperature and JSON schema", True
    )
    options = render_options()
    if not notebook_id or not models:
        return None
    options = replace(options, settings=copy_validated(options.settings, system=system or None))
    return workspace.experiments.replay(
        notebook_id, models, history=history, through=last_reply_id, inherit_settings=inherit_settings, **vars(options)
    )


def _select_original(tree: Tree) -> str | None:
    """The id of the last reply in the thread to replay, or None for the default."""
    prompts = [cell for cell in tree.active_branch if cell.kind == "prompt" and not cell.hand_off]
    st.caption(
        f"The branch that it shows has {format_count(len(prompts), 'prompt')}. The new answers go beside the originals."
    )
    replies = tree.get_visible_replies(prompts[-1].id) if prompts and not prompts[-1].fresh else []
    labels = {
        reply.id: f"{number}. {tree.get_contender(reply).name}"
        for number, reply in enumerate(replies, 1)
        if reply.status == "complete"
    }
    if len(labels) < 2:
        return None
    return st.selectbox("Original", list(labels), None, labels.__getitem__, placeholder="The first lane")


def _render_repeat_form() -> ExperimentProposal | None:
    st.caption("Ask one prompt many times, to see how much each model's speed and cost vary.")
    if reply_id := st.query_params.get("reply"):
        return _render_repeat_reply_form(reply_id)
    prompt = st.text_area("Prompt", height=100)
    models, repeat_count = select_models("repeat"), _render_repeat_count_field()
    options = render_options(can_resume=False)
    if not prompt.strip() or not models:
        return None
    return get_workspace().experiments.repeat(
        prompt,
        models,
        repeat_count,
        settings=options.settings,
        concurrency=options.concurrency,
        allow_unpriced=options.allow_unpriced,
    )


def _render_repeat_reply_form(reply_id: str) -> ExperimentProposal | None:
    workspace = get_workspace()
    reply = workspace.reply(reply_id)
    tree = workspace.notebooks.get(reply.notebook)
    with st.container(border=True, gap=None):
        st.caption(escape_markdown(f"In {truncate_line(tree.notebook.title, 60)}, with the same history and settings"))
        st.text(truncate_line(tree.get_cell(reply.cell).text, 400) or "A prompt of attachments only")
    cell_models = dict.fromkeys(column.latest.model for column in tree.get_columns(reply.cell) if column.latest)
    models, repeat_count = select_models(reply.id, list(cell_models), with_lineups=False), _render_repeat_count_field()
    options = render_options(with_settings=False, can_resume=False)
    if not models:
        return None
    return workspace.experiments.repeat_reply(
        reply.id, repeat_count, models, concurrency=options.concurrency, allow_unpriced=options.allow_unpriced
    )


def _render_system_field(placeholder: str) -> str:
    return st.text_area("System prompt", height="content", placeholder=placeholder)


def _render_repeat_count_field() -> int:
    tooltip = f"A p95 takes {MIN_SAMPLES_FOR_P95} or more."
    return st.number_input("Times for each model", 1, MAX_REPEATS, MIN_SAMPLES_FOR_P95, help=tooltip, width=200)
