"""The Review page: interactions between its tabs, and concurrent changes."""

import pytest
from streamlit.testing.v1 import AppTest

from branchbook import Reply
from branchbook.reviewing.checks import make_check
from tests.support.factories.reviews import build_outcome, create_prompt_set

ROW = {"chat/oak": build_outcome("Right"), "chat/elm": build_outcome("Wrong"), "chat/yew": build_outcome("Right, too")}


@pytest.fixture
def notebook(workspace, app_workspace, monkeypatch):
    # A component is registered with a running server, and AppTest has none.
    monkeypatch.setattr("branchbook_app.pages.review.vote_view.render_clickable_html", lambda *_: None)
    return create_prompt_set(workspace, [ROW], expected="Right").notebook


def open_review_page(notebook, **state):
    page = AppTest.from_string(
        "from branchbook_app.pages.review.page import render_page; render_page()", default_timeout=20
    )
    page.query_params["notebook"] = notebook
    return run_page(page, **state)


def run_page(page, tab="Vote", **state):
    page.query_params["tab"] = page.session_state["tab"] = tab
    for key, value in state.items():
        page.session_state[key] = value
    assert not page.run().exception
    return page


def click_button(page, label, **state):
    next(button for button in page.button if label in button.label).click()
    run_page(page, **state)


def get_html(page):
    return "".join(element.proto.body for element in page.get("html"))


def get_votes(workspace, notebook):
    return list(workspace.notebooks.get(notebook).votes.values())


def test_a_failed_check_reveals_its_model_only_on_request_and_unblinds_the_vote(workspace, notebook):
    page = open_review_page(notebook, tab="Checks", missed=True)
    assert "Wrong" not in get_html(page)
    page.toggle[0].set_value(True)
    assert "Wrong" in get_html(run_page(page, tab="Checks", missed=True))
    page.selectbox(key="review-scope").select_index(0)
    click_button(run_page(page), "All bad")
    assert [vote.blind for vote in get_votes(workspace, notebook)] == [False]


def test_a_vote_is_not_blind_after_another_tab_showed_the_names(workspace, notebook):
    page = open_review_page(notebook, tab="Checks", passed=True)
    page.toggle[0].set_value(True)
    assert "Right, too" in get_html(run_page(page, tab="Checks", passed=True))
    click_button(open_review_page(notebook), "All bad")
    assert [vote.blind for vote in get_votes(workspace, notebook)] == [False]


def test_tie_marks_reset_when_the_replies_change(workspace, notebook):
    page = open_review_page(notebook)
    for label in ("Some tie", "Mark 3"):
        click_button(page, label)
    reply = next(iter(workspace.notebooks.get(notebook).replies.values()))
    reply_fields = reply.model_dump(include={"notebook", "cell", "lane", "model"})
    workspace._store.add_replies(notebook, [Reply(**reply_fields, **build_outcome(error="timeout"))])
    assert "All tie" in [button.label for button in run_page(page).button]


def test_removing_a_check_keeps_concurrently_added_checks(workspace, notebook):
    old, new = make_check("contains", "old"), make_check("json")
    workspace.reviews.add_checks(notebook, [old], replace=True)
    page = open_review_page(notebook, tab="Checks")
    workspace.reviews.add_checks(notebook, [new])
    click_button(page, "old", tab="Checks")
    assert workspace.notebooks.get(notebook).notebook.checks == (new,)
    workspace.notebooks.erase(notebook)
    click_button(page, "valid JSON", tab="Checks")


def test_the_decision_keeps_its_notebook_when_that_is_renamed(workspace, notebook, monkeypatch):
    monkeypatch.setattr("branchbook_app.components.decision_panel._render_controls", lambda *_: None)
    page = run_page(
        AppTest.from_string(
            "from branchbook_app.components.decision_panel import render_decision_panel; render_decision_panel()"
        )
    )
    page.selectbox[0].select_index(1)
    # A browser keeps sending the old label, whereas AppTest would compute the new one.
    widget_states = run_page(page)._tree.get_widget_states()
    workspace.notebooks.rename(notebook, "Another name")
    assert [page._run(widget_states).session_state["decision-scope"].notebook for _ in range(2)] == [notebook] * 2
