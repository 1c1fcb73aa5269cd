import csv
import io
import json
from datetime import date
from decimal import Decimal

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from branchbook import InputError
from branchbook.experiments.datasets.prompts import MissingColumnError, PromptRow, load_prompt_set, read_prompt_set

EXPECTED_ROWS = [PromptRow("Café, or tea; which?", expected="4"), PromptRow('Say "hi"\ntwice')]
PLAIN_CSV = 'prompt,expected\n"Café, or tea; which?",4\n"Say ""hi""\ntwice",\n'


def read_file(name, content, **options):
    return read_prompt_set(name, content.encode() if isinstance(content, str) else content, **options)


def build_workbook(**sheets):
    document, file = Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = document.create_sheet(title)
        for row in rows:
            sheet.append(row)
    document.save(file)
    return file.getvalue()


OBJECTS = [{"Prompt": EXPECTED_ROWS[0].prompt, "expected": 4}, {"prompt": EXPECTED_ROWS[1].prompt, "expected": None}]
EQUIVALENT_FILES = {
    "plain.csv": PLAIN_CSV,
    "mac.CSV": PLAIN_CSV.replace("\n", "\r").encode("utf-8-sig"),
    "german.csv": (
        'sep=;\r\nMy prompt set;\r\n;\r\n Prompt ;EXPECTED\r\n"Café, or tea; which?";4\r\n;\r\n"Say ""hi""\ntwice"'
    ).encode("cp1252"),
    "unicode.txt": 'prompt\texpected\r\nCafé, or tea; which?\t4\r\n"Say ""hi""\ntwice"\t\r\n'.encode("utf-16"),
    "joined.csv": PLAIN_CSV.replace(",4\n", ",4\nprompt,expected\n"),
    "lines.jsonl": "\n\n".join(map(json.dumps, OBJECTS)),
    "list.json": json.dumps(OBJECTS, indent=2),
    "wrapped.json": json.dumps({"name": "Set", "prompts": OBJECTS}),
    "piped": json.dumps(OBJECTS),
    "book.xlsx": build_workbook(
        About=[["Read me"]],
        Set=[
            ["Title"],
            [],
            [None, "Prompt", "Expected answer"],
            [None, EXPECTED_ROWS[0].prompt, 4.0],
            [],
            [None, EXPECTED_ROWS[1].prompt],
        ],
    ),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_equivalent_files_parse_to_the_same_rows(name):
    assert read_file(name, EQUIVALENT_FILES[name]).rows == EXPECTED_ROWS


@settings(max_examples=40)
@given(
    st.lists(st.text("ab ,;|\t\"'\n", min_size=1).map(lambda text: f"x{text}y"), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.booleans(),
)
def test_delimited_files_round_trip(prompts, separator, has_ids):
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows([["id"] * has_ids + [text] for text in ("prompt", *prompts)])
    try:
        assert [row.prompt for row in read_file("set.csv", file.getvalue()).rows] == prompts
    except InputError as error:
        # A TSV cell with both tabs and line breaks can be indistinguishable from rows with stray quotes.
        assert "would join several rows" in str(error)
        assert separator == "\t" and any("\t" in prompt and "\n" in prompt for prompt in prompts)


def test_text_has_a_prompt_on_each_line_or_between_rules():
    assert read_file("set.txt", 'Prompt\n"One", please\n\nTwo\tthree\n').rows == [
        PromptRow('"One", please'),
        PromptRow("Two\tthree"),
    ]
    assert read_file("set.md", "One\n\nmore\n---\nTwo\n---\n").rows == [PromptRow("One\n\nmore"), PromptRow("Two")]


@pytest.mark.parametrize(
    ("name", "header"), [("set.txt", ""), ("piped", ""), ("set.csv", "prompt\n"), ("set.tsv", "prompt\texpected\n")]
)
def test_a_prompt_that_lists_the_word_prompt_is_no_header(name, header):
    prompts = ["Define token; prompt; context", "Name a tree.", "Rhyme with quick, prompt, and fast."]
    assert [row.prompt for row in read_file(name, header + "\n".join(prompts)).rows] == prompts


@pytest.mark.parametrize(
    "text", ["id, prompt, expected answer\n1, Why?, 4", "| prompt | expected |\n|:--|--:|\n| Why? | 4 |"]
)
def test_a_table_may_be_typed_with_spaces_or_in_markdown(text):
    assert read_file("set.md", text).rows == [PromptRow("Why?", expected="4")]


def test_a_dataframes_unnamed_index_is_ignored():
    frame = pd.DataFrame({"question": ["Why?"], "answer": ["So"]})
    with pytest.raises(MissingColumnError, match='Its columns are "question", "answer"'):
        read_file("set.csv", frame.to_csv())
    assert load_prompt_set(list(csv.DictReader(io.StringIO(frame.to_csv()))), "question").rows == [
        PromptRow("Why?", expected="So")
    ]


@pytest.mark.parametrize("container_type", [dict, pd.DataFrame])
def test_a_dict_or_dataframe_is_rejected(container_type):
    with pytest.raises(InputError, match="a list"):
        load_prompt_set(container_type({"prompt": ["Why?"]}))


def test_templates_render_once_and_keep_unknown_placeholders():
    text = "prompt,First name,system\nHi {{ first_name }} {{jinja}},{{system}},For {{First name}}\n"
    assert read_file("set.csv", text).rows == [PromptRow("Hi {{system}} {{jinja}}", "For {{system}}")]
    xlsx_data = build_workbook(Set=[["day", "sum"], [date(2027, 1, 4), 0.1 + 0.2]])
    assert read_file("set.xlsx", xlsx_data, template="{{day}}: {{Sum}}").rows == [PromptRow("2027-01-04: 0.3")]


def test_a_missing_prompt_column_and_skipped_rows_are_reported():
    text = "id;question\n1;Why, then?\n2;\n3;How?\n"
    with pytest.raises(MissingColumnError, match="Name the column with the prompts") as raised:
        read_file("set.csv", text)
    assert (raised.value.columns, str(raised.value).hint) == (["id", "question"], "prompt_column")
    result = read_file("set.csv", text, column="Question")
    assert (result.rows, result.notes) == (
        [PromptRow("Why, then?"), PromptRow("How?")],
        ["Left out 1 row with no prompt (row 3)."],
    )


INVALID_FILES = {
    "empty.csv": ("", "is empty"),
    "header.csv": ("prompt\n", "no prompts"),
    "open.csv": ('prompt,id\nFine,1\n"Never closed,2\nLost,3\n', "row 3 has a double quote"),
    "ragged.csv": ("prompt,expected\nHello, world,hi\n", "row 2 has more cells"),
    "twice.csv": ("prompt,Prompt\na,b\n", "two columns"),
    "broken.jsonl": ('{"prompt": "a"}\n{"prompt": \n', "not valid JSON at line 3"),
    "number.jsonl": ('"a"\n7\n', "line 2 is neither"),
    "messages.json": ('[{"prompt": [{"role": "user"}]}]', "item 1: The prompt is a list"),
    "surrogate.json": ('["\\ud800"]', "not valid Unicode"),
    "deep.json": ("[" * 100_000, "nested too deeply"),
    "cut.xlsx": (EQUIVALENT_FILES["book.xlsx"][:900], "not a readable XLSX"),
    "old.xls": (b"\xd0\xcf\x11\xe0", "Save old.xls as XLSX"),
    "image.csv": (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not readable as text"),
    "long.json": (json.dumps(["a"] * 50_001), "more than 50,000"),
    "swelling.csv": (f"prompt,a\n{'{{a}}' * 1000},{'x' * 10_000}\n", "passes the limit"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_a_file_that_cannot_be_read_is_refused_with_its_cause(name):
    content, message = INVALID_FILES[name]
    with pytest.raises(InputError, match=message):
        read_file(name, content)


def test_dataframe_nulls_are_blank_and_decimals_are_unquoted():
    frame = pd.DataFrame(
        {"prompt": ["Price?", None], "expected": [Decimal("1.50"), None], "tags": pd.to_datetime([None, "2027-01-31"])}
    )
    result = load_prompt_set(frame.to_dict("records"))
    assert (result.rows, result.notes) == (
        [PromptRow("Price?", expected="1.50")],
        ["Left out 1 row with no prompt (item 2)."],
    )


def test_a_value_too_deep_to_serialize_is_rejected():
    nested = []
    for _ in range(200_000):
        nested = [nested]
    with pytest.raises(InputError, match="item 1 is nested too deeply"):
        load_prompt_set([{"prompt": "Hi", "expected": nested}])


def test_a_files_name_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~draft.txt").write_text("Hi")
    assert load_prompt_set("~draft.txt").rows == [PromptRow("Hi")]


def test_quoted_headings_may_have_spaces_between_them():
    assert list(read_file("a.txt", '"prompt", "expected"\n"Hi", "x"\n').rows) == [PromptRow("Hi", expected="x")]


def test_a_long_cell_is_read_and_the_csv_field_size_limit_is_restored():
    limit = csv.field_size_limit()
    prompt = "a, " * 50_000 + "end"
    assert read_prompt_set("long.csv", f'prompt\n"{prompt}"'.encode()).rows == [PromptRow(prompt)]
    assert csv.field_size_limit() == limit < len(prompt)
