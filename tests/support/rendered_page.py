"""Threads as a reader of the notebook page would trace them. It uses the page's HTML only, and no engine code.

Tests mark every prompt, reply, tool call and tool result with a unique token, and a thread is a list of tokens.
"""

import re
from dataclasses import dataclass

from bs4 import BeautifulSoup, Tag

_TOKEN = re.compile(r"(?:\b|(?<=\\n))[PACT]\d+\b")
_PROMPT_NUMBER = re.compile(r"at prompt (\d+)")


def find_tokens(text):
    return _TOKEN.findall(text)


@dataclass
class Card:
    element: Tag
    # The index of its cell in `RenderedPage.prompts`.
    cell_index: int

    @property
    def model(self):
        return self.element.select_one("header .bb-model")["title"]

    @property
    def input_tokens(self):
        """Its earlier tool steps with their results, which are part of its request."""
        return [token for step in self.element.select(".bb-step") for token in find_tokens(step.get_text(" "))]

    @property
    def output_tokens(self):
        own = self.element.select(".bb-body > .bb-prose, .bb-body > .bb-tool")
        return [token for block in own for token in find_tokens(block.get_text(" "))]

    @property
    def is_complete(self):
        return "bb-complete" in self.element["class"]


class RenderedPage:
    def __init__(self, html):
        self.html = html
        self.soup = BeautifulSoup(html, "html.parser")
        self.prompts = [cell for cell in self.soup.select(".bb-cell") if cell.select_one(".bb-prompt")]
        self.cards = [
            Card(element, index)
            for index, cell in enumerate(self.prompts)
            for element in cell.select(".bb-card:not(.bb-absent)")
        ]
        self.lineup = [button.get_text() for button in self.soup.select(".bb-lane")]
        self.status = self.soup.select_one(".bb-status").get_text()

    def find_buttons(self, action):
        """The `data-` attributes of each button with that action, as a click reports them."""
        return [
            {name.removeprefix("data-"): value for name, value in button.attrs.items() if name.startswith("data-")}
            for button in self.soup.select(f'button[data-do="{action}"]')
        ]

    def describe(self):
        """The text that bears on threads, for a failed assertion."""
        selector = ".bb-ordinal, .bb-asked, .bb-card > header, .bb-body, .bb-history, .bb-error b, .bb-switch"
        return " | ".join([*(part.get_text(" ") for part in self.soup.select(selector)), self.status])

    def get_prompt_ids(self):
        return [cell.select_one('.bb-prompt [data-do="link"]')["data-cell"] for cell in self.prompts]

    def get_prompt_tokens(self, cell_index):
        return find_tokens(self.prompts[cell_index].select_one(".bb-typed").get_text())

    def trace_request(self, card):
        """The threads that the page allows for the request of `card`. Two cards of one model may allow several."""
        own = self.get_prompt_tokens(card.cell_index) + card.input_tokens
        remark = card.element.select_one(".bb-history")
        heading = self.prompts[card.cell_index].select_one(".bb-asked > .bb-quiet")
        if remark:
            assert "another attempt" not in remark.get_text(), "a card continues an attempt that is not on view"
            model = re.fullmatch(r"Continues the thread of (\S+).*", remark.get_text())[1]
            histories = self._trace_source(model, remark.get_text(), card.cell_index)
        elif heading and (source := heading.select_one(".bb-model")):
            histories = self._trace_source(source["title"], "", card.cell_index)
        elif card.cell_index == 0 or heading:
            histories = [[]]
        else:
            histories = self._trace_source(card.model, "", card.cell_index)
        return [history + own for history in histories]

    def predict_history(self, model):
        """The threads that the page allows for the next prompt to the lane of `model`. None if it sits out."""
        for line in self.soup.select(".bb-status > span"):
            text, models = line.get_text(), [name["title"] for name in line.select(".bb-model")]
            if not (text.startswith("Every lane") or models[:1] == [model]):
                continue
            if "sits out" in text:
                return None
            return self._trace_source(models[-1], text, len(self.prompts))
        return self._trace_source(model, "", len(self.prompts)) if self.prompts else [[]]

    def _trace_source(self, model, text, cell_index):
        """The threads through the cards of `model` at the prompt that `text` names, or else at the one above."""
        number = _PROMPT_NUMBER.search(text)
        source_index = int(number[1]) - 1 if number else cell_index - 1
        return [
            thread + (card.output_tokens if card.is_complete else [])
            for card in self.cards
            if (card.cell_index, card.model) == (source_index, model)
            for thread in self.trace_request(card)
        ]
