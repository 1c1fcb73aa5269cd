import threading

from playwright.sync_api import expect

from branchbook import Workspace
from tests.support.app import get_button
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import KEY, get_sent_messages, wait_until


def select_options(page, label, *options):
    combobox = page.get_by_role("combobox", name=label)
    for option in options:
        combobox.fill(option)
        page.get_by_role("option", name=option, exact=True).click()
    combobox.blur()


def test_a_batch_from_a_file_is_quoted_cancelled_and_resumed(app, page, provider):
    resume_event = threading.Event()
    provider.set_responses("oak", MockResponse("Hi", resume_event=resume_event))
    page.goto(f"{app.url}/experiments")
    expect(page.get_by_role("group", name="Prompt set")).to_be_visible()
    page.get_by_label("Or type the prompts").fill("Say hi, politely.\nName a tree, and a bird.")
    page.get_by_label("Or type the prompts").blur()
    expect(page.locator(".bb-scores td")).to_have_text(["Say hi, politely.", "Name a tree, and a bird."])
    table = "id;question\n" + "".join(f"{row};Why <b>{row}</b>, then?\n" for row in range(3))
    page.locator("input[type=file]").set_input_files(
        {"name": "set.csv", "mimeType": "text/csv", "buffer": table.encode()}
    )
    select_options(page, "Column", "question")
    expect(page.locator(".bb-scores")).to_contain_text("Why <b>0</b>, then?")
    select_options(page, "Models", "oll/oak")
    expect(page.get_by_text("3 calls, no charge")).to_be_visible()
    assert not provider.requests

    get_button(page, "Start the batch").dblclick()
    wait_until(lambda: provider.requests)
    get_button(page, "Cancel").click()
    expect(get_button(page, "Stop now")).to_be_visible()
    resume_event.set()
    expect(page.get_by_text("1 of 3 answered, 2 to ask")).to_be_visible()
    get_button(page, "Resume").click()
    expect(page.get_by_text("3 of 3 answered")).to_be_visible()
    assert [get_sent_messages(request)[0][1] for request in provider.requests] == [
        f"Why <b>{row}</b>, then?" for row in range(3)
    ]
    get_button(page, "All experiments").click()
    expect(page.locator(".st-key-rows-finished")).to_contain_text("set.csv")


def test_links_from_a_notebook_preselect_a_replay_or_a_repeat(app, page, provider, monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)
    with Workspace(app.home) as workspace:
        [reply] = workspace.ask("Pick a tree", "chat/oak").replies
    page.goto(f"{app.url}/experiments?notebook={reply.notebook}&reply={reply.id}")
    expect(page.get_by_text("20 calls, about $")).to_be_visible()
    page.goto(f"{app.url}/experiments?notebook={reply.notebook}")
    select_options(page, "Models", "ant/elm")
    get_button(page, "Start the replay").click()
    expect(page.get_by_text("Cost of the conversation so far")).to_be_visible()
    expect(page.locator(".bb-scores")).to_contain_text("Original: chat/oak")
