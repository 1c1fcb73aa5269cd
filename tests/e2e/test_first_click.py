"""A button works on the click that leaves an edited field, and a shortcut works after a choice."""

import pytest
from playwright.sync_api import expect

from branchbook import Workspace
from branchbook.core.usage import Usage
from tests.e2e.test_experiments import select_options
from tests.support.app import get_button
from tests.support.factories.reviews import build_outcome, create_judge, create_prompt_set
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import get_sent_messages, wait_until

# Long enough for a rerun to finish between press and release.
PRESS_MS = 700


def create_notebook(app, title, cell_count):
    with Workspace(app.home) as workspace:
        rows = [{"ant/oak": build_outcome("Right"), "goo/elm": build_outcome("Wrong")}] * cell_count
        return create_prompt_set(workspace, rows, title=title).notebook


@pytest.mark.parametrize("press_ms", [0, PRESS_MS])
def test_start_takes_typed_prompts_and_a_system_prompt_with_line_breaks(app, page, provider, press_ms):
    page.goto(f"{app.url}/experiments")
    select_options(page, "Models", "chat/oak")
    page.get_by_label("System prompt").fill("Line one\n\nLine two")
    page.get_by_label("Or type the prompts").fill("First\nSecond")
    get_button(page, "Start the batch").click(delay=press_ms)
    expect(page.get_by_text("Finished: 2 of 2 answered")).to_be_visible()
    assert {get_sent_messages(request)[0] for request in provider.requests} == {("system", "Line one\n\nLine two")}


def test_an_edit_that_raises_the_quote_past_a_dollar_is_confirmed(app, page, provider):
    page.goto(f"{app.url}/experiments")
    page.get_by_role("radio", name="Repeat").click()
    page.get_by_role("textbox", name="Prompt", exact=True).fill("Hi")
    select_options(page, "Models", "chat/yew")
    expect(page.get_by_text("20 calls, about $")).to_be_visible()
    page.get_by_role("spinbutton", name="Times for each model").fill("1000")
    get_button(page, "Start the repeat").click()
    expect(page.get_by_text("Your last edit raised the quote")).to_be_visible()
    assert not provider.requests
    page.get_by_role("spinbutton", name="Times for each model").fill("2")
    get_button(page, "Start the repeat").click()
    expect(page.get_by_text("Finished: 2 of 2 answered")).to_be_visible()


def test_an_overrun_pauses_and_survives_a_reload(app, page, provider):
    provider.set_responses("elm", MockResponse("Long", usage=Usage(input_tokens=0, output_tokens=20_000)))
    page.goto(f"{app.url}/experiments")
    page.get_by_label("Or type the prompts").fill("\n".join(f"Row {index}" for index in range(20)))
    select_options(page, "Models", "chat/elm")
    expect(page.get_by_text("20 calls, about $")).to_be_visible()
    get_button(page, "Start the batch").click()
    expect(page.get_by_text("heading for about $4.00, past its quote")).to_be_visible()
    page.reload()
    expect(get_button(page, "Continue")).to_be_visible()
    assert len(provider.requests) < 20
    get_button(page, "Continue").click()
    expect(page.get_by_text("Finished: 20 of 20 answered")).to_be_visible()


def test_judge_takes_an_edited_rubric_even_if_the_old_one_left_nothing_to_judge(app, page, provider):
    provider.set_responses("ash", create_judge(lambda *_: 5))
    page.goto(f"{app.url}/review?notebook={create_notebook(app, 'Judged', 1)}&tab=Judge")
    select_options(page, "Judge", "chat/ash")
    for rubric, label, call_count in (("Rhyme counts most.", "Judge 1 cell", 2), ("Be strict.", "Judge", 4)):
        expect(get_button(page, label)).to_be_visible()
        page.get_by_label("Rubric, saved with the notebook").fill(rubric)
        get_button(page, label).click(delay=PRESS_MS)
        wait_until(lambda count=call_count: len(provider.requests) == count)
        assert rubric in get_sent_messages(provider.requests[-1])[0][1]
        expect(page.get_by_text("1 cell already judged")).to_be_visible()


def test_vote_keys_work_after_choosing_a_notebook_and_toggling_blind(app, page):
    first, second = (create_notebook(app, title, 7) for title in ("Alpha", "Beta"))
    page.goto(f"{app.url}/review")
    scope = page.get_by_role("combobox", name="Scope")
    scope.click()
    page.get_by_role("option", name=f"Alpha · {first[-4:]}").click()
    expect(page.get_by_text("0 voted, 7 to go")).to_be_visible()
    page.keyboard.press("1")
    expect(page.get_by_text("1 voted, 6 to go")).to_be_visible()
    page.get_by_text("Blind", exact=True).click()
    expect(page.locator(".bb-card .bb-model")).to_have_count(2)
    for count, key in enumerate("2t", 2):
        page.keyboard.press(key)
        expect(page.get_by_text(f"{count} voted, {7 - count} to go")).to_be_visible()
    scope.fill(f"Beta · {second[-4:]}")
    expect(page.get_by_role("option")).to_have_count(1)
    page.keyboard.press("Enter")
    expect(page.get_by_text("0 voted, 7 to go")).to_be_visible()
    page.keyboard.press("b")
    expect(page.get_by_text("1 voted, 6 to go")).to_be_visible()
