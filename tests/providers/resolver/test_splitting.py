"""Separating the model phrase from the prompt on a `/model` line."""

import pytest

from tests.providers.resolver.config_fixtures import ALL


@pytest.fixture
def resolver(connect):
    return connect(ALL)


def test_a_prompt_after_the_phrase_is_separated_from_it(resolver):
    cases = [
        ("haiku", " ", "what is the capital of Peru?"),
        ("haiku", ", and ", "summarise the plan"),
        ("haiku", " and then ", "summarise the plan"),
        ("haiku", " ", "summarise the plan"),
        ("haiku", " ", "plan a trip to Lima"),
        ("haiku", " ", "which is faster, a local model or an API?"),
        ("haiku", " ", "best pizza in Rome?"),
        ("haiku", " ", "3 reasons to visit Lima"),
        ("haiku", " ", "2+2"),
        ("haiku", " ", "why?"),
        ("haiku", " ", "continue"),
        ("haiku", " ", "tell me more"),
        ("haiku", " ", "explain monads"),
        ("haiku", " ", "¿Cuál es la capital de Perú?"),
        ("haiku", " ", "秘鲁的首都是哪里？"),
        ("haiku", " ", "is gemini better than opus?"),
        ("haiku", " ", "on the best way to cook rice"),
        ("haiku", " ", "word " * 200 + "end"),
        ("haiku", ": ", "translate"),
        ("haiku", ": ", "this"),
        ("flashlite", " ", "fix the bug"),
        ("haiku", " ", "你好"),
        ("haiku", " ", "which one?"),
        ("haiku", " ", "one more time"),
        ("haiku", " ", "model this data as a graph"),
        ("the haiku model", " ", "fix the bug"),
        ("gemini ultra", " ", "what is a monad?"),
        ("haiku", " - ", "translate it"),
        ("haiku", ". ", "Write it again"),
        ("opus 4.6", " ", "fix the bug"),
        ("opus 9.9", " ", "fix the bug"),
        ("opsu", " ", "fix the bug"),
        ("gemini 2.5 flash lite", " ", "fix the bug"),
        ("gpt-5.2 mini", " ", "fix the bug"),
        ("qwen3:14b", " ", "fix the bug"),
        ("ant/claude-haiku-4-5", " ", "fix the bug"),
        ("opus on my plan", " ", "fix the bug"),
        ("opus or gpt", " ", "fix the bug"),
        ("a local model", " ", "fix the bug"),
        ("something cheaper", " ", "what is the best city?"),
        ("cheaper than opus", ", ", "fix the bug"),
        ("go back", " and ", "fix the bug"),
        ("nonesuch", " ", "what is the best city?"),
    ]
    assert [resolver.split_prompt("".join(case)) for case in cases] == [(phrase, prompt) for phrase, _, prompt in cases]


def test_a_line_that_only_describes_a_model_has_no_prompt(resolver):
    lines = [
        *("haiku", "opus 4.6", "opus 9.9", "gemini flsh", "gemini ultra", "gpt 9 turbo", "opus gpt", "haiku latest"),
        *("go back", "go back to opus", "opus, please", "haiku instead", "opus for this one", "opus but cheaper"),
        *("my Claude plan", "a local model", "a local model that can see images", "opus on openrouter", "ant/new-one"),
        *("anything but opus", "gemini, not flash", "chat/elm or local yew", "the cheapest one", "escalate to opus"),
        *("the strongest model on my plan", "a model with a bigger context window", "the cheapest gemini"),
        *("open ai", "flashlite", "not Opus, Haiku", "Opus, GPT or Gemini", "the smartest model you have"),
    ]
    assert [resolver.split_prompt(line) for line in lines] == [(line, "") for line in lines]
    unrecognized = [line for line in lines if resolver.find_unrecognized_words(line, allow_typos=True)]
    assert unrecognized == ["chat/elm or local yew"], "only these models are not connected"


def test_a_typo_after_a_name_is_unrecognized_where_it_may_start_the_prompt(resolver):
    phrase, _ = resolver.split_prompt("gemini flesh out the plan")
    assert resolver.find_unrecognized_words(phrase, allow_typos=False) == ["flesh"]
    assert resolver.find_unrecognized_words("opsu", allow_typos=False) == []


def test_only_a_bare_request_to_return_is_go_back(resolver):
    phrases = ["go back", "undo", "the previous model", "go back to opus", "back or cheaper", "opus"]
    assert [resolver.is_go_back(phrase) for phrase in phrases] == [True, True, True, False, False, False]
