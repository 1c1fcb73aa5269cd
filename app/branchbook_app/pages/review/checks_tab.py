"""A notebook's checks, and how often each model passes them."""

import streamlit as st
from markupsafe import Markup

from branchbook.core.feedback import Check, CheckKind, Scope
from branchbook.core.formatting import format_count, truncate_line
from branchbook.render.renderer import render_element
from branchbook.reviewing.checks import describe_check, make_check
from branchbook.reviewing.pass_rates import CheckReport, CheckResult, get_notebook_checks
from branchbook_app.components.review_widgets import render_contender_name, render_estimate, render_interval, show_html
from branchbook_app.components.tables import render_table
from branchbook_app.components.widgets import display_errors, escape_markdown
from branchbook_app.pages.review.pagination import render_cell_item, render_paginated_cells
from branchbook_app.server.app_state import get_workspace

_CHECKS_BY_LABEL = {
    "Contains": Check(kind="contains"),
    "Matches a pattern": Check(kind="pattern"),
    "Is valid JSON": Check(kind="json"),
    "Fits a JSON Schema": Check(kind="schema"),
    "Gives the expected answer": Check(kind="expected"),
    "Gives only the expected answer": Check(kind="expected", value="exact"),
}
# For the kinds of check that take a value.
_PLACEHOLDERS: dict[CheckKind, str] = {
    "contains": "Text, anywhere and in any letter case",
    "pattern": r"A Python regular expression, such as ^\d{4}-\d\d-\d\d$",
    "schema": '{"type": "object", "required": ["name"]}',
}


def render_checks_tab(scope: Scope) -> None:
    if scope.notebook:
        _render_editor(scope.notebook)
    else:
        st.caption("Each notebook has its own checks. Choose a notebook above to add or remove some.")
    with st.spinner("Checking the replies"):
        report = get_workspace().reviews.check(scope)
    for problem in report.problems:
        st.error(escape_markdown(problem), icon=":material/timer_off:")
    if report.cut_by_budget:
        st.warning(escape_markdown(report.budget_notice), icon=":material/content_cut:")
    if report.results:
        _render_pass_rates(report, scope)
    elif not (report.problems or report.cut_by_budget):
        st.info("No check applies to a reply yet. Checks cost nothing, and run on old and new replies alike.")


def _render_editor(notebook_id: str) -> None:
    workspace = get_workspace()
    with st.container(horizontal=True, vertical_alignment="bottom", width=1180):
        name = st.selectbox("A reply passes if it", list(_CHECKS_BY_LABEL), width=260)
        kind, value = _CHECKS_BY_LABEL[name].kind, _CHECKS_BY_LABEL[name].value
        with st.form("new-check", border=False), st.container(horizontal=True, vertical_alignment="bottom"):
            if placeholder := _PLACEHOLDERS.get(kind):
                field = st.text_area if kind == "schema" else st.text_input
                value = field("Value", key=f"check-{kind}", placeholder=placeholder, label_visibility="collapsed") or ""
            is_submitted = st.form_submit_button("Add check", icon=":material/add:")
    if is_submitted:
        with display_errors():
            workspace.reviews.add_checks(notebook_id, [make_check(kind, value)])
    tree = workspace.notebooks.get(notebook_id)
    checks = get_notebook_checks(tree)
    with st.container(horizontal=True, gap="xsmall"):
        for index, check in enumerate(checks):
            st.button(
                escape_markdown(describe_check(check)),
                f"remove-check-{index}-{hash(check)}",
                help="Remove this check" if tree.notebook.checks else "It applies while there is no other check",
                icon=":material/close:" if tree.notebook.checks else None,
                icon_position="right",
                disabled=not tree.notebook.checks,
                on_click=display_errors()(workspace.reviews.remove_check),
                args=(notebook_id, check),
            )


def _render_pass_rates(report: CheckReport, scope: Scope) -> None:
    criteria = report.criteria
    check_columns, overall_heading = (
        (report.checks, "Passes every check") if len(criteria) > 1 else ([], f"Reply {criteria[0]}")
    )
    rows = (
        [
            render_contender_name(rate.contender),
            render_interval(rate.overall, rate.contender),
            *(render_estimate(rate.by_check.get(check)) for check in check_columns),
            f"{rate.prompt_count:,}",
            f"{rate.failed_count:,}",
        ]
        for rate in report.rates
    )
    headings = (
        "Model",
        f"{overall_heading} (95% interval)",
        *map(describe_check, check_columns),
        ">Prompts",
        ">Failed calls",
    )
    show_html(render_table(headings, rows, stack_on_mobile=True))
    st.caption("A failed call passes no check.")
    failed = [result for result in report.results if result.failed_checks]
    passed = [result for result in report.results if not result.failed_checks]
    for key, outcome, results in (("missed", "did not pass", failed), ("passed", "passed", passed)):
        if results:
            label = f"{format_count(len(results), 'reply', 'replies')} that {outcome}"
            expander = st.expander(label, key=key, on_change="rerun")
            if expander.open:
                with expander:
                    render_paginated_cells([(result.cell.id, result) for result in results], _render_result, scope, key)


def _render_result(result: CheckResult) -> Markup:
    reply, details = result.outcome.reply, []
    if reply.error:
        details.append(reply.error.message)
    elif result.failed_checks:
        details.append("Missed: " + "; ".join(map(describe_check, result.failed_checks)))
    if result.cell.expected_answers:
        details.append(f"Expected: {truncate_line(result.cell.expected_text, 80)}")
    if result.extracted_answer is not None:
        details.append(f"Extracted: {truncate_line(result.extracted_answer, 80) or 'no final answer'}")
    name = render_contender_name(result.outcome.contender)
    return render_cell_item(
        result.cell,
        render_element("div", "bb-revealed", name, render_element("small", "", " · ".join(details))),
        render_element("p", "", truncate_line(reply.text, 300)),
    )
