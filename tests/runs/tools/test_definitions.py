import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from branchbook.core.errors import InputError
from branchbook.core.settings import Tool
from branchbook.core.tool_config import NotebookTool
from branchbook.runs.tools.definitions import parse_tools, read_tools_file

SCHEMA = {"type": "object", "properties": {"City": {"type": "string"}}, "required": ["City"]}
NAME_FIELDS = {"name": "weather", "description": "In °C, for a café"}
FLAT_DEFINITION = {**NAME_FIELDS, "parameters": SCHEMA}
WEATHER = (NotebookTool(definition=Tool(**FLAT_DEFINITION)),)


def parse_document(document):
    return parse_tools(document if isinstance(document, bytes) else json.dumps(document).encode(), "tools.json")


@pytest.mark.parametrize(
    "document",
    [
        FLAT_DEFINITION,
        [{"type": "function", **FLAT_DEFINITION, "strict": True}],
        [{"type": "function", "function": FLAT_DEFINITION}],
        {"model": "oak", "name": "A request", "tools": [FLAT_DEFINITION]},
        f"```json\n{json.dumps(FLAT_DEFINITION)}\n```\n".encode(),
        {"functions": [FLAT_DEFINITION]},
        [{**NAME_FIELDS, "input_schema": SCHEMA, "type": "custom", "cache_control": {}}],
        [{**NAME_FIELDS, "inputSchema": SCHEMA, "outputSchema": {}, "title": "Weather", "annotations": {}}],
        [{field.title(): value for field, value in FLAT_DEFINITION.items()}],
        {
            "mode": "auto",
            "tools": [{**FLAT_DEFINITION, "server": "notes", "server_name": "send_note", "side_effects": False}],
        },
    ],
)
def test_every_format_gives_the_same_tool(document):
    assert parse_document(document) == WEATHER


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_are_read_in_any_encoding(tmp_path, encoding):
    path = tmp_path / "tools.json"
    path.write_text(json.dumps([FLAT_DEFINITION], indent=2, ensure_ascii=False), encoding, newline="\r\n")
    assert read_tools_file(path) == WEATHER


@pytest.mark.parametrize(
    ("result", "canned"), [("hot", "hot"), ("", ""), (0, "0"), ({"é": 1}, '{"é":1}'), (None, None)]
)
def test_canned_results(result, canned):
    (tool,) = parse_document({"type": "function", "function": {"name": "now"}, "result": result})
    assert tool == NotebookTool(definition=Tool(name="now"), canned=canned)


@pytest.mark.parametrize(
    ("document", "expected_message"),
    [
        (b"", "holds no tools"),
        ({"tools": []}, "holds no tools"),
        (b'[\n{"name": "a",}]', "line 2"),
        ([FLAT_DEFINITION, {"name": "b"}, FLAT_DEFINITION], "tools 1 and 3 are both named weather"),
        ([FLAT_DEFINITION, {"name": "get weather"}], 'tool 2 cannot be named "get weather"'),
        ([{"description": "x"}], "tool 1 has no name"),
        (["weather"], "tool 1 is not a definition"),
        ([{"type": "web_search"}], "Only functions"),
        ([{**NAME_FIELDS, "paramaters": SCHEMA}], "Did you mean parameters"),
        ([{**NAME_FIELDS, "params": SCHEMA}], "Did you mean parameters"),
        ([{**NAME_FIELDS, "schema": SCHEMA}], "one place"),
        ([{**NAME_FIELDS, "properties": {}}], "one place"),
        ([{**NAME_FIELDS, "parameters": {"city": {"type": "string"}}}], "not a JSON Schema"),
        ([{**NAME_FIELDS, "parameters": {"type": "string"}}], "must describe an object"),
        ([{**NAME_FIELDS, "parameters": {"properties": {"a": {"type": "str"}}}}], r"\(weather\).*properties.a.type"),
        ([{**NAME_FIELDS, "parameters": {"properties": {"a": {"$ref": "#/$defs/b"}}}}], "is not in the schema"),
        ([{"name": f"t{number}"} for number in range(129)], "limit is 128"),
        pytest.param(b" " * 1_000_001, "limit of 1 MB", id="large"),
        pytest.param(b"[" * 50 + b"]" * 50, "nested more than", id="deep"),
        pytest.param(b"[" * 50_000 + b"]" * 50_000, "nested more than", id="very deep"),
    ],
)
def test_errors_name_the_cause(document, expected_message):
    with pytest.raises(InputError, match=f"^tools.json.*({expected_message})"):
        parse_document(document)


def test_references_within_a_schema():
    schema = {**SCHEMA, "$defs": {"a": {"$anchor": "b"}}, "anyOf": [{"$ref": "#/$defs/a"}, {"$ref": "#b"}]}
    assert parse_document({**NAME_FIELDS, "parameters": schema})[0].definition.parameters == schema


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match="Cannot read"):
        read_tools_file(tmp_path / "none.json")


WORDS = st.sampled_from(["type", "object", "properties", "$ref", "$schema", "$id", "$defs", "items", "#", "#/type/x"])
JSON = st.recursive(st.none() | st.booleans() | WORDS, lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner))


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.dictionaries(WORDS, JSON, max_size=3))
def test_any_schema_is_parsed_or_raises_input_error(schema):
    try:
        (tool,) = parse_document({"name": "a", "parameters": {"properties": {}, **schema}})
    except InputError as error:
        assert "tool 1 (a)" in str(error)
    else:
        assert tool.definition.parameters["type"] == "object"


GEMINI_SCHEMA = {
    "type": "OBJECT",
    "properties": {
        "type": {"type": "STRING", "enum": ["OBJECT"], "nullable": True},
        "days": {"type": "ARRAY", "min_items": "1", "items": {"anyOf": [{"type": "INTEGER"}]}},
    },
}
JSON_SCHEMA = {
    "type": "object",
    "properties": {
        "type": {"type": ["string", "null"], "enum": ["OBJECT", None]},
        "days": {"type": "array", "minItems": 1, "items": {"anyOf": [{"type": "integer"}]}},
    },
}


@pytest.mark.parametrize(
    "document",
    [
        [{"name": "plan", "parameters": GEMINI_SCHEMA, "response": {"type": "STRING"}}],
        {"contents": [], "tools": [{"functionDeclarations": [{"name": "plan", "parameters": GEMINI_SCHEMA}]}]},
        {"function_declarations": [{"name": "plan", "parameters_json_schema": JSON_SCHEMA}]},
        {"config": {"tools": [{"functionDeclarations": [{"name": "plan", "parametersJsonSchema": JSON_SCHEMA}]}]}},
        {"toolConfig": {"tools": [{"toolSpec": {"name": "plan", "inputSchema": {"json": JSON_SCHEMA}}}]}},
    ],
)
def test_gemini_and_bedrock_declarations_are_read(document):
    [tool] = parse_tools(json.dumps(document).encode(), "tools.json")
    assert (tool.definition.name, tool.definition.parameters) == ("plan", JSON_SCHEMA)
