from playwright.sync_api import expect

from branchbook import Workspace
from branchbook.core.usage import Usage
from tests.support.app import get_button
from tests.support.fork_server import ForkedCommands
from tests.support.mock_provider import MockResponse

# Each model's reply text and output token count.
MODELS = {"oak": ("Thorough", 4000), "elm": ("Brief", 400), "yew": ("Mistaken", 40)}


def test_a_prompt_set_and_blind_votes_lead_to_a_recommendation(app, page, provider, tmp_path):
    for model, (text, tokens) in MODELS.items():
        provider.set_responses(model, MockResponse(text + " $x^2$", usage=Usage(input_tokens=10, output_tokens=tokens)))
    file = tmp_path / "questions.csv"
    file.write_text("prompt\n" + "\n".join(f"Question {index}" for index in range(20)))
    lineup = [argument for model in MODELS for argument in ("-m", f"chat/{model}")]
    notebook = ForkedCommands(app.home).run_json("batch", file, *lineup)["notebook"]

    frames = []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: frames.append(str(frame))))
    page.goto(f"{app.url}/review?notebook={notebook}")
    expect(page.locator(".bb-card math")).to_have_count(3)
    with Workspace(app.home) as workspace:
        hidden = [
            "chat/",
            "$0.04",
            *workspace._store.preferences.get_colours().values(),
            *workspace.notebooks.get(notebook).replies,
        ]
    received_text = "".join(frames) + page.content()
    assert "Thorough" in "".join(frames)
    assert [secret for secret in hidden if secret in received_text] == []

    def press_key(key, next_element):
        page.keyboard.press(key)
        expect(next_element).to_be_enabled()

    def get_question(index):
        return page.locator(".bb-typed").get_by_text(f"Question {index}", exact=True)

    expect(page.get_by_role("button", name="All bad")).to_be_enabled()
    press_key("b", get_question(1))
    expect(page.locator(".bb-revealed")).to_contain_text("$0.040")
    press_key("u", get_question(0))
    positions = set()
    for index in range(20):
        keys = {
            text.split()[0]: str(position)
            for position, text in enumerate(page.locator(".bb-body").all_inner_texts(), 1)
        }
        positions.add(keys["Thorough"])
        next_locator = get_question(index + 1) if index < 19 else page.get_by_text("Every cell has your vote")
        if index == 1:
            press_key("m", page.get_by_text("Mark 1", exact=True))
            for text in ("Brief", "Thorough"):
                press_key(keys[text], page.get_by_text(f"Unmark {keys[text]}"))
            press_key("t", next_locator)
        else:
            press_key(keys["Thorough" if index % 10 == 0 else "Brief"], next_locator)
    assert len(positions) > 1

    expect(page.get_by_role("button", name="See the leaderboard")).to_be_enabled()
    page.keyboard.press("l")
    expect(page.locator(".bb-finding")).to_contain_text("chat/elm leads")
    expect(page.locator(".bb-finding")).to_contain_text("20 votes by people, 19 blind")
    get_button(page, "Weigh quality against cost").click()
    advice = "chat/elm is the cheapest model that has quality of 50% or more, at $0.0040 a reply."
    expect(page.locator(".bb-settled", has_text=advice)).to_be_visible()
    expect(page.locator(".js-plotly-plot .point")).to_have_count(3)
    page.set_viewport_size({"width": 420, "height": 900})
    expect(page.locator(".bb-scores tbody tr").first).to_have_css("display", "grid")
    assert page.locator(".bb-scrolls").evaluate("box => box.scrollWidth <= box.clientWidth")
