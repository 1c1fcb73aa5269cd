"""The Judge tab: starting a judge run, and listing its verdicts."""

import streamlit as st
from markupsafe import Markup

from branchbook.core.feedback import Scope, Vote
from branchbook.core.formatting import format_count, format_total
from branchbook.core.system.jobs import Job
from branchbook.core.tree import Tree
from branchbook.render.blind_cards import get_position_letter
from branchbook.render.renderer import EMPTY_HTML, render_details, render_element
from branchbook.reviewing.judge import JudgeReport
from branchbook.reviewing.judge_prompt import DEFAULT_RUBRIC
from branchbook.reviewing.service import get_verdict_cost
from branchbook_app.components.advice import add_page_advice
from branchbook_app.components.job_progress import render_job_progress
from branchbook_app.components.quoted_button import render_quoted_button
from branchbook_app.components.review_widgets import render_contender_name, render_finding, show_html
from branchbook_app.components.widgets import display_errors, escape_markdown
from branchbook_app.pages.review.pagination import render_cell_item, render_paginated_cells
from branchbook_app.server.app_state import get_workspace

_MAX_VISIBLE_WARNINGS = 8


def render_judge_tab(scope: Scope) -> None:
    job = get_workspace().reviews.find_judge_job(scope)
    if job and not job.finished:
        render_job_progress(job)
        return
    with st.container(width=820):
        with display_errors():
            _render_judge_form(scope)
        if job:
            with display_errors():
                _render_outcome(job)
    _render_verdicts(scope)


def _render_judge_form(scope: Scope) -> None:
    workspace = get_workspace()
    previous_judges = list(workspace.reviews.count_verdicts_by_judge(scope))
    refs = sorted({*previous_judges, *(model.ref for model in workspace.connections.models())})
    default_index = refs.index(previous_judges[0]) if previous_judges else None
    model = st.selectbox(
        "Judge",
        refs,
        default_index,
        key="judge",
        placeholder="Choose a model",
        accept_new_options=True,
        persist_state="session",
    )
    rubric = _render_rubric_field(scope)
    if not model:
        st.caption("The judge sees no names, and reads each cell in both orders. You get a quote before any call.")
        return
    with st.spinner("Working out a quote"):
        plan = workspace.reviews.quote(model, scope, rubric)
    is_unpriced = workspace.budget.is_limited(plan.judge) and any(quote.high is None for quote in plan.quotes)
    allow_unpriced = is_unpriced and st.checkbox("Use this judge although its cost cannot be held to my limit")
    label = f"Judge {format_count(len(plan.request_pairs), 'cell')}" if plan.request_pairs else "Judge"
    if render_quoted_button(label, "start-judge", plan.quotes, escape_markdown(str(plan))):
        if plan.request_pairs:
            workspace.reviews.judge(model, scope, rubric, allow_unpriced=allow_unpriced, pause_on_overrun=True)
            st.rerun()
        st.info("No cell is left to judge. Change the judge, the rubric or the scope.")
    _show_warnings([*filter(None, [plan.warning]), *(f"Left out {problem.message}" for problem in plan.skipped)])


def _render_rubric_field(scope: Scope) -> str | None:
    """Return the entered rubric, or None to use each notebook's saved rubric."""
    if not scope.notebook:
        hint = "Leave this empty for each notebook's own. The usual one is:\n" + DEFAULT_RUBRIC
        return st.text_area("Rubric", placeholder=hint, height=120).strip() or None
    notebooks = get_workspace().notebooks
    saved_rubric = notebooks.get(scope.notebook).notebook.rubric
    key = f"rubric-{scope.notebook}-{hash(saved_rubric)}"
    save = display_errors()(lambda: notebooks.set_rubric(scope.notebook, st.session_state[key]))
    st.text_area("Rubric, saved with the notebook", saved_rubric or DEFAULT_RUBRIC, "content", key=key, on_change=save)
    return None


def _render_outcome(job: Job[JudgeReport]) -> None:
    report = job.wait()
    show_alert = st.warning if report.problems or report.not_reached else st.success
    show_alert(escape_markdown(("Cancelled. " if job.cancelled.is_set() else "") + str(report)))
    _show_warnings([add_page_advice(problem.message) for problem in report.problems])


def _show_warnings(messages: list[str]) -> None:
    overflow_note = (
        [f"And {len(messages) - _MAX_VISIBLE_WARNINGS:,} more."] if len(messages) > _MAX_VISIBLE_WARNINGS else []
    )
    if messages:
        show_html(
            *(
                render_element("p", "bb-warning", message)
                for message in messages[:_MAX_VISIBLE_WARNINGS] + overflow_note
            )
        )


def _render_verdicts(scope: Scope) -> None:
    reviews = get_workspace().reviews
    if not (judges := list(reviews.count_verdicts_by_judge(scope))):
        return
    st.header("Model-labelled verdicts", anchor=False)
    judge = st.selectbox("Given by", judges, width=380) if len(judges) > 1 else judges[0]
    verdicts, agreement = reviews.list_verdicts(judge, scope), reviews.compute_agreement(judge, scope)
    flipped_count = sum(vote.flipped for _, vote in verdicts)
    detail = (
        f"{format_count(len(verdicts), 'verdict')} from {judge}. "
        f"{flipped_count:,} changed with the order, and count as ties."
    )
    show_html(render_finding(str(agreement), detail, is_conclusive=bool(agreement.rate and agreement.rate.low > 0.5)))
    render_paginated_cells(
        [(vote.cell, (tree, vote)) for tree, vote in verdicts],
        lambda verdict: _render_verdict(*verdict),
        scope,
        "verdicts",
    )


def _render_verdict(tree: Tree, vote: Vote) -> Markup:
    score_elements = (
        render_element(
            "span",
            "",
            render_element("small", "", get_position_letter(index)),
            render_contender_name(tree.get_contender(reply)),
            render_element(
                "span",
                "bb-chosen" if reply.id in vote.best else "",
                f"{vote.scores[reply.id]:g}/10" if reply.id in vote.scores else "",
            ),
        )
        for index, reply in enumerate(map(tree.get_reply, vote.among))
    )
    user_vote = tree.get_user_vote(vote.cell)
    # As in the agreement rate, a vote on a different set of replies is not comparable with this verdict.
    user_vote = user_vote if user_vote and set(user_vote.among) == set(vote.among) else None
    notes = [
        "all bad" if not vote.best else "",
        "a tie: the order changed the verdict" if vote.flipped else "",
        ("you agree" if set(user_vote.best) == set(vote.best) else "you voted otherwise") if user_vote else "",
        format_total(get_verdict_cost(tree, vote)),
    ]
    reversed_label = f"In reverse order, where A is the reply lettered {get_position_letter(len(vote.among) - 1)} above"
    return render_cell_item(
        tree.get_cell(vote.cell),
        render_element(
            "div", "bb-revealed", *score_elements, render_element("small", "", " · ".join(filter(None, notes)))
        ),
        render_element("p", "bb-said", vote.reason),
        render_details("", reversed_label, render_element("p", "bb-said", vote.reason_reversed))
        if vote.reason_reversed
        else EMPTY_HTML,
    )
