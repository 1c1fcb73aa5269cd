"""Random sequences of actions on the notebook page. What the provider receives is compared with what the page shows."""

import json
import os
import random
import threading
from itertools import count, product

import pytest

from branchbook import InputError, Lane
from branchbook.core.notebook import Notebook
from branchbook.core.settings import Tool
from branchbook.core.tool_config import NotebookTool, Toolbox
from branchbook.providers.history.builder import build_history
from branchbook.runs.prompt import Prompt
from branchbook.runs.prompt_plan import plan_prompt
from branchbook_app.live.actions import send_prompt
from tests.support.live_tab import LiveTab
from tests.support.mock_provider import MockResponse
from tests.support.rendered_page import RenderedPage, find_tokens
from tests.support.workspace_fixtures import MODEL_IDS, wait_until

MODELS = [f"chat/{name}" for name in MODEL_IDS]
SEED_COUNT = int(os.environ.get("THREAD_SEEDS", 4))
STEP_COUNT = 30


class UserSimulation:
    """One tab. Each `do_` method is a user's action, and returns False where the page does not offer it."""

    def __init__(self, workspace, provider, seed):
        self.workspace, self.provider = workspace, provider
        self.random, self.seed = random.Random(seed), seed
        self.numbers, self.log = count(1), []
        # Every prompt and note that the page has accepted, by its token.
        self.accepted_tokens = set()
        self.resume_event = threading.Event()
        self.resume_event.set()
        self.answer_lock, self.request_counts = threading.Lock(), dict.fromkeys(MODEL_IDS, 0)
        for name in MODEL_IDS:
            provider.set_responses(name, self.build_answer)
        lineup = tuple(Lane(model=model) for model in MODELS[: 1 + seed % 3])
        toolbox = Toolbox(tools=(NotebookTool(definition=Tool(name="look")),))
        self.notebook_id = workspace.notebooks.ensure_stored(Notebook(lineup=lineup, toolbox=toolbox))
        self.tab = LiveTab(workspace, self.notebook_id)
        self.page = RenderedPage(self.tab.render_page())

    def build_answer(self, request):
        """It depends on the model's own request count, and so not on the order in which lanes arrive."""
        with self.answer_lock:
            self.request_counts[request.model] += 1
            number = self.request_counts[request.model] * 10 + MODEL_IDS.index(request.model)
        sample = random.Random(f"{self.seed} {number}").random()
        if sample < 0.08:
            return MockResponse(status=401, resume_event=self.resume_event)
        if sample < 0.16:
            return MockResponse(f"A{number} and", ending="cut", resume_event=self.resume_event)
        return MockResponse(
            f"A{number}", tool_calls=[("look", {"at": f"C{number}"})] * (sample < 0.3), resume_event=self.resume_event
        )

    def create_token(self, letter="P"):
        return f"{letter}{next(self.numbers)}"

    def click(self, action):
        if not (buttons := self.page.find_buttons(action)):
            return False
        arguments = self.random.choice(buttons)
        try:
            self.tab.click(arguments.pop("do"), **arguments)
        except InputError as error:
            assert "did not finish" in str(error)
        return True

    def submit(self, prefix=""):
        """A rejected prompt stays in the prompt box, so only an accepted one has to appear on the page."""
        token = self.create_token()
        if send_prompt(self.tab.view, f"{prefix}Explain {token}", f"key{token.lower()}"):
            self.accepted_tokens.add(token)
            return token
        return None

    def complete_dialog(self, label, button):
        token = self.create_token()
        self.tab.fill(label, f"Explain {token}")
        self.tab.press(button)
        if self.tab.dialog:
            values = {field.id: field.value for field in self.tab.view.dialog.state.fields.values()}
            assert token in values[self.tab.find_field(label)]
            self.tab.view.dialog.state.close()
        else:
            self.accepted_tokens.add(token)

    def choose_unused_model(self):
        """A model that is not in the lineup, since the page identifies lanes by their models."""
        return self.random.choice([model for model in MODELS if model not in self.page.lineup] or [None])

    def do_send(self):
        expected = {model: self.page.predict_history(model) for model in self.page.lineup}
        first_index = len(self.provider.requests)
        token = self.submit()
        self.wait_for_lanes()
        received = {
            f"chat/{request.model}": get_request_tokens(request) for request in self.provider.requests[first_index:]
        }
        assert received.keys() == {model for model, histories in expected.items() if histories is not None}
        for model, tokens in received.items():
            assert tokens in [[*history, token] for history in expected[model]]

    def do_send_queued(self):
        self.resume_event.clear()
        self.submit()
        self.submit()
        self.resume_event.set()

    def do_delete_with_queued_prompt(self):
        self.resume_event.clear()
        first_index = len(self.provider.requests)
        self.submit()
        queued = self.submit()
        self.workspace.notebooks.delete(self.notebook_id)
        self.resume_event.set()
        self.wait_for_lanes()
        self.workspace.notebooks.restore(self.notebook_id)
        assert all(queued not in get_request_tokens(request) for request in self.provider.requests[first_index:])

    def do_edit(self):
        if not self.click("edit"):
            return False
        if "Remove note" in self.tab.dialog:
            self.accepted_tokens -= set(find_tokens(self.tab.dialog))
            return self.tab.press("Remove note")
        return self.complete_dialog("Prompt", "Send")

    def do_note(self):
        return self.click("note") and self.complete_dialog("Note", "Add")

    def do_merge(self):
        return self.click("merge") and self.tab.press(self.random.choice(MODELS))

    def do_hand_off(self):
        return self.click("hand_off") and self.complete_dialog("Request to review", self.random.choice(MODELS))

    def do_ask_another(self):
        return (model := self.choose_unused_model()) is not None and self.click("ask_another") and self.tab.press(model)

    def do_answer_tools(self):
        if not self.click("answer_tools"):
            return False
        self.tab.fill("Result of look", self.create_token("T"))
        if self.random.random() < 0.3 and (model := self.choose_unused_model()):
            self.tab.fill("Model that reads the results", model)
        self.tab.press("Send")
        if self.tab.dialog:
            assert "answered already" in self.tab.dialog
            self.tab.view.dialog.state.close()
        return True

    def do_switch(self):
        assert send_prompt(self.tab.view, f"/model {self.choose_unused_model() or MODELS[0]}", self.create_token("key"))

    def do_switch_with_prompt(self):
        assert self.submit(
            f"/model {self.choose_unused_model() or MODELS[0]}" + self.random.choice([" ", ", and ", "\n"])
        )

    def do_mention(self):
        self.submit(f"@{self.random.choice(MODELS)} ")

    def do_go_back(self):
        return send_prompt(self.tab.view, "/model go back", self.create_token("key"))

    def run_step(self):
        actions = [name for name in dir(self) if name.startswith("do_")]
        clicks = ["retry", "attempt", "join", "show", "unjoin", "switch_back", "catch_up"]
        frequent = ["do_send", "do_send", "retry", "retry", "attempt", "attempt", "do_answer_tools", "do_mention"]
        first_index = len(self.provider.requests)
        while True:
            self.log.append(name := self.random.choice([*actions, *clicks, *frequent]))
            if (getattr(self, name)() if name in actions else self.click(name)) is not False:
                break
            self.log.pop()
        self.wait_for_lanes()
        previous, self.page = self.page, RenderedPage(self.tab.render_page())
        self.check_requests(self.provider.requests[first_index:])
        self.check_next_requests()
        self.check_hidden_cells_are_linked(previous)
        self.check_other_tab()

    def check_other_tab(self):
        assert self.page.html == LiveTab(self.workspace, self.notebook_id).render_page(), "a reload shows another page"

    def wait_for_lanes(self):
        wait_until(lambda: not self.workspace._runner.get_runs())

    def check_requests(self, requests):
        """Each new reply is visible, below exactly the thread that its model was sent."""
        for request in requests:
            for token in find_tokens(request.response.text):
                cards = [card for card in self.page.cards if token in card.output_tokens]
                assert cards or self.log[-1] == "do_delete_with_queued_prompt"
                assert all(get_request_tokens(request) in self.page.trace_request(card) for card in cards)

    def check_next_requests(self):
        """The history that each lane would be sent now, without sending it, is the one that the page shows."""
        tree = self.tab.tree
        plan = plan_prompt(tree, Prompt("Next", tree.notebook), tree.notebook.lineup)
        planned = tree.copy_with(plan.notebook, [plan.cell])
        histories = {reply.model: build_history(planned, reply).messages for reply in plan.replies}
        for model in self.page.lineup:
            if (expected := self.page.predict_history(model)) is None:
                assert model not in histories
            else:
                assert find_tokens(str([message.model_dump() for message in histories[model]])) in expected

    def check_hidden_cells_are_linked(self, previous):
        """If a prompt is no longer on the page, a version pager or a link follows the last prompt that is."""
        before, after = previous.get_prompt_ids(), self.page.get_prompt_ids()
        if not set(before) <= set(after):
            retained_prompts = self.page.prompts[: len(set(before) & set(after))]
            following = (
                retained_prompts[-1].find_next_siblings()
                if retained_prompts
                else self.page.soup.select(".bb-cells > *")
            )
            assert any(element.select('[data-do="show"]') for element in following)

    def collect_reachable_tokens(self):
        """Follow every version pager and link, without the map, and return the tokens of all cells seen."""
        tokens, visited, pending = set(), set(), []
        while True:
            page = RenderedPage(self.tab.render_page())
            tokens.update(find_tokens(page.soup.select_one(".bb-cells").get_text(" ")))
            pending += [button["id"] for button in page.find_buttons("show") if button["id"] not in visited]
            visited.update(pending)
            if not pending:
                return tokens
            self.tab.click("show", id=pending.pop())


class TwoTabSimulation(UserSimulation):
    """After each step a second tab navigates, which also moves the notebook's default cursor."""

    def check_other_tab(self):
        other_tab = LiveTab(self.workspace, self.notebook_id)
        for action in self.random.sample(["attempt", "join", "show"], 3):
            if buttons := RenderedPage(other_tab.render_page()).find_buttons(action):
                other_tab.click(action, id=self.random.choice(buttons)["id"])
        assert self.tab.render_page() == self.page.html, "another tab's navigation changed this tab's page"


def get_request_tokens(request):
    """Whatever the order of a message's keys, its text comes before its tool calls."""
    fields = [(message.get("content"), message.get("tool_calls")) for message in request.body["messages"]]
    return find_tokens(json.dumps(fields))


@pytest.mark.parametrize(
    ("simulation_class", "seed"),
    [*product([UserSimulation], range(SEED_COUNT)), *product([TwoTabSimulation], range(0, SEED_COUNT, 2))],
)
def test_every_request_is_the_thread_on_view_and_nothing_is_lost(
    workspace, provider, app_workspace, seed, simulation_class
):
    simulation = simulation_class(workspace, provider, seed)
    try:
        for _ in range(STEP_COUNT):
            simulation.run_step()
    except AssertionError as error:
        error.add_note(f"Steps: {', '.join(simulation.log)}\nPage: {simulation.page.describe()}")
        raise
    assert simulation.accepted_tokens <= simulation.collect_reachable_tokens()
