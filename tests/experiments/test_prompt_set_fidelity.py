"""A prompt set is read as its author sees it, or refused with the row and the cause."""

import csv
import io
import json
import re
from datetime import date, datetime, time, timedelta

import numpy as np
import pytest
import xlfmt
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from branchbook import InputError
from branchbook.core.feedback import Check
from branchbook.experiments.datasets.prompts import MissingColumnError, PromptRow, load_prompt_set, read_prompt_set
from branchbook.experiments.datasets.workbook import _format_number


def read_file(name, content, **options):
    return read_prompt_set(name, content.encode() if isinstance(content, str) else content, **options)


def read_prompts(name, content, **options):
    return [row.prompt for row in read_file(name, content, **options).rows]


def build_sheet(*rows):
    sheet = Workbook().active
    for row in rows:
        sheet.append(row)
    return sheet


def read_sheet(sheet, **options):
    file = io.BytesIO()
    sheet.parent.save(file)
    return read_file("set.xlsx", file.getvalue(), **options)


NUMBER_FORMATS = [
    (0.25, "0%", "25%"),
    (0.1234, "0.0%", "12.3%"),
    (501, "00000", "00501"),
    (2.675, "0.00", "2.68"),
    (1234.5, '"$"#,##0.00', "$1,234.50"),
    (1234.5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "$1,234.50"),
    (1234.5, "#,##0.00\\ [$€-407]", "1,234.50 €"),
    (-12, "#,##0_);[Red](#,##0)", "(12)"),
    (1.5, "# ??/??", "1 1/2"),
    (12345.678, "0.00E+00", "1.23E+04"),
    (5, '0.0 "sq. m."', "5.0 sq. m."),
    (5551234567, "[<=9999999]###-####;(###) ###-####", "(555) 123-4567"),
    (0.00001, "General", "0.00001"),
    (123456789012345, "General", "123456789012345"),
    (False, "General", "FALSE"),
    (date(2027, 1, 4), "d mmmm yyyy", "4 January 2027"),
    (date(2027, 1, 4), "dd.mm.yyyy", "04.01.2027"),
    (date(2027, 1, 4), "[$-409]d\\-mmm\\-yy;@", "4-Jan-27"),
    (date(2027, 1, 4), "mm-dd-yy", "2027-01-04"),
    (datetime.fromisoformat("2027-01-04T14:24"), "m/d/yyyy h:mm AM/PM", "1/4/2027 2:24 PM"),
    (time(9, 30), "h:mm", "9:30"),
    (timedelta(hours=36), "[h]:mm:ss", "36:00:00"),
    (timedelta(seconds=103.7), "mm:ss.0", "01:43.7"),
]


def test_number_formats_are_applied():
    sheet = build_sheet(["prompt", "expected"], *([number_format, value] for value, number_format, _ in NUMBER_FORMATS))
    for prompt_cell, value_cell in sheet.iter_rows(min_row=2):
        value_cell.number_format = prompt_cell.value
    assert [row.expected for row in read_sheet(sheet).rows] == [text for _, _, text in NUMBER_FORMATS]


def test_merged_cells_fill_their_rows_and_titles_are_skipped():
    sheet = build_sheet(["prompt", "system"], ["Part 1"], ["a", "Be brief"], ["b"], ["c"], ["d_x000D_\ne"])
    sheet.merge_cells("A2:B2")
    sheet.merge_cells("B3:B5")
    result = read_sheet(sheet)
    assert result.rows == [
        PromptRow("a", "Be brief"),
        PromptRow("b", "Be brief"),
        PromptRow("c", "Be brief"),
        PromptRow("d\ne"),
    ]
    assert result.notes == ["Left out 1 title merged across all columns (row 2)."]


def test_hidden_rows_and_error_cells_are_reported():
    sheet = build_sheet(["prompt", "expected"], ["a", "#N/A"], ["b", "x"], ["#REF!", "y"], ["c", "=1+1"])
    sheet.row_dimensions[3].hidden = True
    result = read_sheet(sheet)
    assert result.rows == [PromptRow("a"), PromptRow("c")]
    assert result.notes == [
        "Left out 1 hidden row (row 3).",
        "Left out 1 row with an error cell (row 4: #REF!).",
        "An error cell is not used as an expected answer (row 2: #N/A, row 5: a formula with no saved value).",
    ]
    assert read_file("set.csv", "prompt,expected\na,#DIV/0!\n").rows == [PromptRow("a")]


def test_json_numbers_keep_their_digits():
    lines = [f'{{"prompt": "p", "expected": {text}}}' for text in ("3.10", "0.0000001", "1e5", '{"a": [2.50]}')]
    rows = read_file("set.jsonl", "\n".join(lines)).rows
    assert [row.expected for row in rows] == ["3.10", "0.0000001", "1e5", '{"a": [2.50]}']
    assert load_prompt_set([{"prompt": "p", "expected": 1e-5}]).rows[0].expected == "0.00001"


@pytest.mark.parametrize(
    "answers",
    [
        ["Oslo", "Christiania", "Oslo"],
        np.array(["Oslo", "Christiania"]),
        {"text": ["Oslo", "Christiania"], "answer_start": [0, 9]},
        [{"text": "Oslo", "answer_start": 0}, {"text": "Christiania", "answer_start": 9}],
    ],
)
def test_list_of_answers_is_alternatives(answers):
    rows = load_prompt_set([{"prompt": "p", "answers": answers}]).rows
    assert rows == [PromptRow("p", expected="Oslo", alternatives=("Christiania",))]


def test_legacy_encoding_is_named_and_can_be_overridden():
    prompt = "Πόσα νησιά έχει η χώρα και πού βρίσκονται"
    detected = read_file("set.csv", f"prompt\n{prompt}".encode("cp1253"))
    assert detected.rows == [PromptRow(prompt)]
    assert re.match("The encoding was detected as (cp1253|iso8859-7)", detected.notes[0])
    explicit = read_file("set.csv", "prompt\n5 µm ± 2".encode("cp1252"), encoding="cp1252")
    assert (explicit.rows, explicit.notes) == ([PromptRow("5 µm ± 2")], [])
    assert not read_file("set.csv", f"prompt\n{prompt}").notes


@pytest.mark.parametrize(
    ("name", "content", "prompts"),
    [
        ("a.tsv", 'prompt\tid\n"Hi" in Welsh?\t1\nA 5" nail\t2\n"Open\t3\n', ['"Hi" in Welsh?', 'A 5" nail', '"Open']),
        ("a.tsv", 'id\tprompt\n1\t"def f():\n\treturn 1"\n', ["def f():\n\treturn 1"]),
        ("a.csv", 'prompt,id\n"Hi" in Welsh?,1\n', ['"Hi" in Welsh?']),
        ("a.csv", "prompt\nOne\nprompt\nTwo\n", ["One", "prompt", "Two"]),
        ("a.csv", 'prompt\n"    a = 1\n    b = 2"\n    c = 3\n', ["    a = 1\n    b = 2", "    c = 3"]),
        (
            "a.csv",
            "prompt,expected\nCapital of Peru, Lima\nCapital of Mali, Bamako\n",
            ["Capital of Peru", "Capital of Mali"],
        ),
        ("a.csv", "prompt,expected\nWhy?, So\n", ["Why?"]),
        ("a.csv", "prompt,answer\nWhat is {{ answer }}?,secret\n", ["What is {{ answer }}?"]),
        ("a.csv", "```csv\nprompt\nOne\nTwo\n```\n", ["One", "Two"]),
        ("a.csv", 'prompt\n"Parse:\n```\nprompt,id\n```"\n', ["Parse:\n```\nprompt,id\n```"]),
        ("a.md", 'Here it is:\n\n```csv\nprompt,id\n"One, two",1\n```\n\nEnjoy!\n', ["One, two"]),
        ("a.txt", '~~~\n{"prompt": "One"}\n{"prompt": "Two"}\n~~~', ["One", "Two"]),
        ("a.jsonl", '```json\n["One", "Two"]\n```', ["One", "Two"]),
        ("a.md", '| prompt |\n|---|\n| a \\| b |\n| "Hi" there<br>again |\n\nThanks!', ["a | b", '"Hi" there\nagain']),
        ("a.md", "# A\nid | **Prompt**\n--|--\n1 | One\n\n# B\nid | **Prompt**\n--|--\n2 | Two\n", ["One", "Two"]),
        (
            "a.md",
            "---\ntitle: Set\n---\n# Set\n\nTry these:\n\n1. One\n   - detail\n2. Two\n",
            ["One\n- detail", "Two"],
        ),
        ("a.md", "* Fix:\n  ```\n  - a\n  # b\n  ```\n* [ ] Two\n", ["Fix:\n```\n- a\n# b\n```", "Two"]),
        ("a.md", "# Set\n<!-- draft\nnote -->\nOne\nTwo\n- 5 + 3?\n", ["One", "Two", "- 5 + 3?"]),
        ("a.md", "# Set\n\nOne\n```\n---\n```\n\n---\n\n## Task\nTwo\n", ["One\n```\n---\n```", "## Task\nTwo"]),
        ("a.md", "Sum:\n| a | b |\n|---|---|\n| 1 | 2 |\n---\nTwo", ["Sum:\n| a | b |\n|---|---|\n| 1 | 2 |", "Two"]),
        ("a.txt", 'Fix:\n```json\n{"a": 1\n```\n# Two\n- Three', ['Fix:\n```json\n{"a": 1\n```', "# Two", "- Three"]),
        ("a.md", "#\xa0Set\n-\xa0One\n- Two\n", ["One", "Two"]),
        ("a.md", "<!-- x --> means?\nTwo\n", ["<!-- x --> means?", "Two"]),
        ("a.md", 'The "final" set:\n```\nprompt,id\nOne,1\n```\n', ["One"]),
        ("a.jsonl", '// Exported today\n"One"\n# More\n"Two"', ["One", "Two"]),
        ("a.txt", "---\nnote: one\nmore\n---\n", ["note: one\nmore"]),
    ],
)
def test_prompts_are_read_as_typed(name, content, prompts):
    assert read_prompts(name, content) == prompts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "prompt\nOù est le café\n".encode() + "Déjà vu\n".encode("cp1252"), "line 3 is not UTF-8"),
        ("a.tsv", 'prompt\tid\n"To be\t1\nOr not\t2\nA 6"\t3\n', "row 2 opens a double quote"),
        ("a.csv", "prompt,expected,tags\nOne,1,a\nHi, who is it?,me\n", 'row 3 has an unquoted ","'),
        ("a.csv", "prompt;expected\nStop; then go\n", 'row 2 has an unquoted ";"'),
        ("a.txt", "One\n```py\nx = 1\n---\nTwo", "line 2 opens a code fence"),
        ("a.md", "| prompt |\n|---|\n| a | b |\n", "row 3 has more cells"),
        ("a.md", "# Set\n| Task | Result |\n|---|---|\n| a | b |\n", 'columns are "Task", "Result"'),
        ("a.txt", "Question\tAnswer\nWhy?\tSo\n", 'columns are "Question", "Answer"'),
        ("a.csv", "question,answer\nA synonym of quick?,prompt\n", 'columns are "question", "answer"'),
        ("a.jsonl", '{"prompt": "Why?", "Prompt": "How?"}', 'line 1 has two fields named "prompt"'),
        ("a.csv", "prompt,__expected\nWhy?,regex:(\n", "row 2: Its regex assertion is not valid"),
    ],
)
def test_ambiguous_file_is_refused_with_its_cause(name, content, message):
    with pytest.raises(InputError, match=message):
        read_file(name, content)


def test_stray_quotes_in_csv_are_reported():
    assert "(row 2)" in read_file("a.csv", 'prompt,id\n"To be,1\nOr not,2\nA 6",3\n').notes[0]


@settings(max_examples=60, derandomize=True)
@given(st.lists(st.text('ab ,;|"#-`\n', max_size=12).map(lambda text: f"  x{text}y"), min_size=1, max_size=4))
def test_csv_writer_output_round_trips_with_answers(prompts):
    file = io.StringIO()
    csv.writer(file).writerows([["prompt", "expected"], *([prompt, "1"] for prompt in prompts)])
    assert read_file("set.csv", file.getvalue()).rows == [PromptRow(prompt, expected="1") for prompt in prompts]


def test_answer_column_is_found_chosen_or_disabled():
    sheet = build_sheet(["Question", "Answer", "Label"], ["Why?", "So", "easy"])
    detected = read_sheet(sheet, column="question")
    assert detected.rows == [PromptRow("Why?", expected="So")]
    assert detected.notes == ['The expected answers are from the column "Answer".']
    assert read_sheet(sheet, column="question", expected_column="label").rows == [PromptRow("Why?", expected="easy")]
    assert read_sheet(sheet, column="question", expected_column="").rows == [PromptRow("Why?")]
    templated = read_sheet(sheet, template="{{question}} {{answer}}")
    assert templated.rows == [PromptRow("Why? So")]
    assert templated.notes[0].startswith('To grade against "Label"')
    with pytest.raises(InputError, match=r'no column "gold".*expected answers'):
        read_sheet(sheet, column="question", expected_column="gold")
    with pytest.raises(InputError, match="both in the prompt and its answer"):
        read_sheet(sheet, column="question", expected_column="question")


@pytest.mark.parametrize(
    ("answer", "expected"),
    [("4*3=<<4*3=12>>12\n#### 12", "12"), ("So. #### -1,200", "-1,200"), ("a\n#### Summary", "a\n#### Summary")],
)
def test_gsm8k_solution_is_reduced_to_its_final_answer(answer, expected):
    assert load_prompt_set([{"question": "q", "answer": answer}], "question").rows[0].expected == expected


@pytest.mark.parametrize(
    ("assertion", "matching", "nonmatching"),
    [
        ("contains:a.B", "x a.B", "a.b"),
        ("starts-with:Yes", "Yes.", "No, Yes"),
        ("regex:^\\d+$", "12", "a12"),
        ("icontains-any:red, blue", "BLUE", "green"),
        ("contains-all:red,blue", "blue\nred", "red"),
        ("contains:{{colour}}", "teal", "{{colour}}"),
    ],
)
def test_promptfoo_assertion_becomes_a_pattern(assertion, matching, nonmatching):
    (check,) = read_file("a.csv", f'prompt,colour,__expected\np,teal,"{assertion}"\n').rows[0].checks
    assert check.kind == "pattern"
    assert re.search(check.value, matching) and not re.search(check.value, nonmatching)


def test_promptfoo_columns_and_test_cases_give_checks_or_notes():
    result = read_file(
        "a.csv", "prompt,__expected1,__expected2\na,Note: 4,not-icontains:x\nb,is-json,llm-rubric:Kind\n"
    )
    assert result.rows == [
        PromptRow("a", expected="Note: 4", checks=(Check(kind="contains", value="x", negated=True),)),
        PromptRow("b", checks=(Check(kind="json"),)),
    ]
    assert result.notes == ['The promptfoo assertion "llm-rubric" is unsupported and not checked (row 3).']
    test_case = {"vars": {"body": "a"}, "assert": [{"type": "equals", "value": 4}]}
    rows = read_file("a.json", json.dumps({"tests": [test_case]}), column="body").rows
    assert rows == [PromptRow("a", checks=(Check(kind="equals", value="4"),))]


@pytest.mark.parametrize(
    ("record", "options"),
    [
        ({"turns": ["a", "b"]}, {}),
        ({"turns": ["a", "b"]}, {"column": "turns"}),
        ({"custom_id": "1", "body": {"messages": []}}, {"template": "{{body}}"}),
        ({"messages": [{"role": "user", "content": "a"}]}, {}),
    ],
)
def test_dataset_of_requests_is_refused(record, options):
    with pytest.raises(InputError, match="conversation or a whole request") as raised:
        read_file("a.jsonl", json.dumps(record), **options)
    assert not isinstance(raised.value, MissingColumnError)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (r"Halving gives $\boxed{\frac{1}{2}}$.", [r"\frac{1}{2}"]),
        (r"Not $\boxed{1}$ but \[\boxed {\{2, 3\}}.\]", [r"\{2, 3\}"]),
        (r"So $x = \boxed 9$.", ["9"]),
        (r"An unclosed \boxed{1", [r"An unclosed \boxed{1"]),
        ({"value": "Paris", "aliases": ["City of Light", "Paris"], "type": "Entity"}, ["Paris", "City of Light"]),
    ],
)
def test_dataset_answer_is_reduced_to_its_final_answer(answer, expected):
    [row] = read_file("set.jsonl", json.dumps({"prompt": "Q", "answer": answer})).rows
    assert [row.expected, *row.alternatives] == expected


@pytest.mark.parametrize(
    ("choices", "answers", "expected"),
    [
        (["Rome", "Oslo"], [1, 0], ["Oslo", "Rome"]),
        (["Rome", "Oslo"], [1, 2], ["Rome", "Oslo"]),
        (["Rome", "Oslo"], [0, 2], ["0", "2"]),
        (["1", "0"], [1, 0], ["1", "0"]),
    ],
)
def test_answer_index_selects_a_choice(choices, answers, expected):
    rows = load_prompt_set([{"prompt": "Q", "choices": choices, "answer": answer} for answer in answers]).rows
    assert [row.expected for row in rows] == expected


def test_csv_list_is_alternatives_only_under_a_plural_heading():
    body = "\nA,\"['Lima', 'Cusco']\"\nB,['Lima' 'Cusco']\nC,=\"02134\"\n"
    rows = read_file("set.csv", f"prompt,answers{body}").rows
    assert [[row.expected, *row.alternatives] for row in rows] == [["Lima", "Cusco"], ["['Lima' 'Cusco']"], ["02134"]]
    assert read_file("set.csv", f"prompt,expected{body}").rows[0].expected == "['Lima', 'Cusco']"


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("set.jsonl", '{"prompt": "[1,]",}\n{"prompt": "B", "tags": ["x",],}', ["[1,]", "B"]),
        ("set.md", '+++\ntitle = "Quiz"\n+++\nOne?\nTwo?\n', ["One?", "Two?"]),
        ("set.md", "Quiz\n====\n\nEasy\n----\n\n- One?\n- Two?\n\nHard\n----\n1. Three?\n", ["One?", "Two?", "Three?"]),
        ("set.md", "Say hi\n---\nSay bye\n", ["Say hi", "Say bye"]),
        ("set.md", "Fix:\n```\n\nTitle\n=====\n```\n", ["Fix:\n```\n\nTitle\n=====\n```"]),
    ],
)
def test_markup_and_trailing_commas_do_not_change_prompts(name, content, expected):
    assert read_prompts(name, content) == expected


def test_empty_workbook_is_reported_as_empty():
    with pytest.raises(InputError, match=r"set\.xlsx is empty"):
        read_file("set.xlsx", b"")


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.integers(-(10**9), 10**9),
    st.integers(0, 6),
    st.sampled_from(["0", "0.0", "0.00", "#,##0", "#,##0.00", "0%", "0.00%"]),
)
def test_fixed_point_formats_match_xlfmt(digits, scale, number_format):
    value = digits / 10**scale
    assert _format_number(value, number_format, False) == xlfmt.format_value(value, number_format)


def test_hidden_column_is_read_and_reported():
    sheet = build_sheet(["prompt", "expected"], ["Two and two?", 4])
    sheet.column_dimensions["B"].hidden = True
    result = read_sheet(sheet)
    assert (result.rows[0].expected, result.notes) == ("4", ["Hidden columns are read too (from column B)."])
