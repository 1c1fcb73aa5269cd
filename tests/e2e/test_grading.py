from playwright.sync_api import expect

from tests.support.fork_server import ForkedCommands
from tests.support.mock_provider import MockResponse


def test_cards_and_the_checks_tab_show_the_extracted_answer(app, page, provider, tmp_path):
    provider.set_responses("oak", MockResponse(r"Half of 48 is 24, so she sold $\boxed{72}$ clips."))
    provider.set_responses("elm", MockResponse("It is tempting to say 72, but the answer is **96**."))
    file = tmp_path / "questions.jsonl"
    file.write_text('{"prompt": "How many clips did she sell?", "expected": ["72", "six dozen"]}')
    notebook = ForkedCommands(app.home).run_json("batch", file, "-m", "chat/oak", "-m", "chat/elm")["notebook"]
    page.goto(f"{app.url}/?notebook={notebook}")
    grades = ["✓ Correct · Extracted answer: 72", "✗ Incorrect · Extracted answer: 96"]
    expect(page.locator(".bb-grade")).to_have_text(grades)
    page.goto(f"{app.url}/review?notebook={notebook}")
    page.get_by_text("Checks", exact=True).click()
    page.get_by_text("1 reply that did not pass").click()
    page.get_by_text("that I have not voted on").click()
    expect(page.locator(".bb-listed")).to_contain_text("Expected: 72 or six dozen · Extracted: 96")
    page.get_by_text("1 reply that passed").click()
    page.get_by_text("that I have not voted on").nth(1).click()
    expect(page.locator(".bb-listed").nth(1)).to_contain_text("Extracted: 72")
