"""Invalid options of `ask`."""

from pathlib import Path

import pytest

from branchbook import InputError, Settings

# How Python decodes a command-line argument that is not UTF-8.
SURROGATE_TEXT = "caf\udce9"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attach": "notes.txt"}, "attach takes a list"),
        ({"attach": Path("notes.txt")}, "attach takes a list"),
        ({"run_tools": "call_1"}, "run_tools takes a list"),
        ({"tools": {"name": "look"}}, "tools takes a list"),
        ({"tools": [print]}, "JSON definition"),
        ({"settings": {"temperature": 0}}, r"Settings\("),
        ({"settings": Settings(stop=(SURROGATE_TEXT,))}, "not valid Unicode"),
        ({"summariser": "nowhere/oak"}, "nowhere"),
        ({"describer": "nowhere/oak"}, "nowhere"),
        ({"summariser": SURROGATE_TEXT}, "not valid Unicode"),
        ({"notebook": SURROGATE_TEXT}, "not valid Unicode"),
        ({"from_reply": SURROGATE_TEXT}, "not valid Unicode"),
    ],
)
def test_an_invalid_option_is_rejected(workspace, provider, options, message):
    with pytest.raises(InputError, match=message):
        workspace.ask("Hi", "chat/oak", **options)
    assert not provider.requests


def test_an_id_that_is_not_text_is_rejected(workspace):
    for find in (workspace.notebooks.get, workspace.reply):
        with pytest.raises(InputError, match="not text"):
            find(SURROGATE_TEXT)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompt": [{"role": "user", "content": "Hi"}]}, "The prompt must be a string, got list"),
        ({"prompt": None}, "The prompt must be a string, got NoneType"),
        ({"models": 3}, "not by int"),
        ({"system": ["Be brief"]}, "must be a string, got list"),
        ({"notebook": 3}, "must be a string, got int"),
        ({"attach": [3]}, "list of paths"),
        ({"tools": 3}, "tools must be a collection, got int"),
        ({"tool_results": ["18"]}, "tool_results must be a mapping, got list"),
        ({"tool_results": {"call": 18}}, "A tool result must be a string, got int"),
    ],
)
def test_an_argument_of_the_wrong_type_raises_input_error(workspace, provider, arguments, message):
    with pytest.raises(InputError, match=message):
        workspace.ask(**{"prompt": "Hi", "models": "chat/oak", **arguments})
    assert provider.requests == []


@pytest.mark.parametrize("fields", [{"max_tokens": 10_000_001}, {"temperature": "hot"}, {"top_k": 3}])
def test_invalid_settings_raise_input_error(fields):
    with pytest.raises(InputError, match=f"^Settings cannot be created: {next(iter(fields))}: "):
        Settings(**fields)
