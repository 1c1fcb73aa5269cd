import socket

import pytest

from branchbook.core.messages import ToolCall
from branchbook.core.settings import Tool
from branchbook.core.tool_config import NotebookTool, Toolbox
from branchbook.runs.tools.argument_validation import find_call_error

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "pattern": r"^\p{L}+$"}, "days": {"items": {"$ref": "#/$defs/day"}}},
    "required": ["city"],
    "$defs": {"day": {"type": "integer"}},
}


def get_error(arguments, schema=SCHEMA, name="weather", **fields):
    toolbox = Toolbox(tools=(NotebookTool(definition=Tool(name="weather", parameters=schema)),))
    return find_call_error(ToolCall(id="c", name=name, arguments=arguments, **fields), toolbox)


def test_a_valid_call_has_no_error():
    assert get_error({"city": "Zürich", "days": [1]}) is None


def test_each_error_says_what_to_correct():
    assert "Call one of: weather." in get_error({}, name="wether")
    assert 'not a JSON object: {"city' in get_error({}, malformed='{"city')
    message = get_error({"days": [1, "two"]})
    assert "days[1]: 'two' is not of type 'integer'" in message and "'city' is a required property" in message


def test_the_error_message_is_bounded():
    message = get_error({"city": "Bern", "days": ["x" * 10_000] * 1000})
    assert len(message) < 1000 and message.count("is not of type") == 5


@pytest.mark.parametrize("schema", [{"$ref": "#"}, {"type": "thing"}, {"required": 3}])
def test_an_invalid_schema_rejects_the_call(schema):
    assert "is invalid" in get_error({}, schema)


def test_a_ref_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        assert "is invalid" in get_error({}, {"$ref": f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json"})
        with pytest.raises(BlockingIOError):
            listener.accept()
