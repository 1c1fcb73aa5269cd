import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from branchbook.reviewing.checks import contains_text
from branchbook.reviewing.grading import symbolic
from branchbook.reviewing.grading.grader import grade_reply, is_exact_answer

REPLIES_DIRECTORY = Path(__file__).with_name("replies")
EXPECTED_OF_EACH_TYPE = ["7", "B", "yes", "Paris", r"2\pi", "2024-03-15", "3:45 PM", "[1]", "**"]


def read_cases(name):
    return [json.loads(line) for line in (REPLIES_DIRECTORY / f"{name}.jsonl").read_text("utf-8").splitlines()]


@pytest.mark.parametrize(
    ("name", "max_false_passes", "max_false_failures"),
    [
        ("development", 1, 2),
        ("validation-1", 1, 2),
        ("validation-2", 3, 5),
        ("validation-3", 1, 0),
        ("validation-4", 0, 0),
        ("validation-5", 2, 6),
        ("held-out", 3, 3),
    ],
)
def test_error_counts_do_not_regress(name, max_false_passes, max_false_failures):
    cases = read_cases(name)
    errors = [
        case
        for case in cases
        if grade_reply(case["reply"], case["expected"], case.get("prompt", "")).is_correct != case["is_correct"]
    ]
    false_failures = [case for case in errors if case["is_correct"]]
    false_passes = [case for case in errors if not case["is_correct"]]
    print(f"{name}: {len(false_passes)} false passes and {len(false_failures)} false failures in {len(cases)} replies")
    assert len(false_passes) <= max_false_passes, false_passes
    assert len(false_failures) <= max_false_failures, false_failures


@pytest.mark.parametrize(
    ("reply", "expected", "extracted", "is_correct"),
    [
        ("The answer is C, since B is wrong", "B", "C", False),
        ("Yes, no doubt", "No", "Yes", False),
        ("Not Paris", "Paris", "Not Paris", False),
        ("The capital is Sydney.", "Canberra", "Sydney", False),
        ("1. Add. 2. Carry. 3. Check. The answer is 7.", "3", "7", False),
        ('{"category":"bug","reply":"our billing team"}', "billing", "bug", False),
        ("It is 12 or 13.", "12", "12 or 13", False),
        ("I cannot help with that.", "12", "", False),
        (r"Try 12. It does not fit. \boxed{\text{No solution}}", "12", "", False),
        ("It takes 1 hour 30 minutes.", "90 minutes", "1 hour 30 minutes", True),
        ("It landed on 20/07/1969.", "1969-07-20", "20/07/1969", True),
        ("It leaves at 3:45 PM and arrives at **5:15 PM**.", "3:45 PM", "5:15 PM", False),
        ("25 %", "25%", "25 %", True),
        ("It weighs 5kg in all.", "5", "5kg", True),
        (r"The total is $\boxed{8{,}400}$.", "8400", "8,400", True),
    ],
)
def test_the_extracted_answer_is_reported(reply, expected, extracted, is_correct):
    assert grade_reply(reply, [expected]) == (extracted, is_correct)


def test_a_denied_subject_is_the_answer_only_to_a_negative_question():
    reply = "The shark is not a mammal."
    assert grade_reply(reply, ["shark"], "Which of these is NOT a mammal?").is_correct
    assert not grade_reply(reply, ["shark"], "Which of these is a mammal?").is_correct


def test_alternatives_may_have_different_types():
    replies = ["It is 12.", "It happens at noon.", "It is 11.", "It happens at midnight."]
    assert [grade_reply(reply, ["noon", "12"]).is_correct for reply in replies] == [True, True, False, False]


@pytest.mark.parametrize(
    ("expected", "passing", "failing"),
    [
        ("12", [r"$\boxed{12}$", "**12**.", "12.0", "```\n12\n```"], ["It is 12", "12 cm", "12 or 13"]),
        ("1200.5", ["1,200.50"], ["1,200.05"]),
        ("3/4", [r"\(\dfrac{3}{4}\)"], ["4/3"]),
        ("B", ["(B)", "b)"], ["(C)", "B or C"]),
        ("Paris", ['"paris."', "*Paris*", "# Paris", "> Paris", "«Paris»", "<b>Paris</b>"], ["Paris, France"]),
        ('{"a": 1, "b": 2}', ['````json\n{"b":2,"a":1}\n````'], ['Here: {"a": 1, "b": 2}', '{"a": 1}']),
    ],
)
def test_an_exact_answer_may_differ_only_in_typesetting(expected, passing, failing):
    assert [reply for reply in passing + failing if is_exact_answer(reply, [expected])] == passing


@pytest.mark.parametrize(
    "reply", ["A&amp;B is 4*2", r"A&B is 4\*2", "A&B <b>is</b> 4*2", "A&B ***is*** 4*2", "> A&B\n> is 4*2"]
)
def test_contains_reads_the_rendered_text(reply):
    assert contains_text(reply, "a&b is 4*2")


@settings(derandomize=True, deadline=None)
@given(st.integers(-(10**15), 10**15), st.integers(1, 999), st.data())
def test_a_number_is_read_in_any_typesetting(value, offset, data):
    digits = f"{value:,}".replace(",", data.draw(st.sampled_from(["", ",", "{,}", "\u202f", r"\,", "'"])))
    typeset = data.draw(st.sampled_from(["{}", "**{}**", "${}$", r"\(\boxed{{{}}}\)", "`{}`", "{}.00", "{} km"]))
    template = data.draw(st.sampled_from(["{0}", "Answer: {0}", "It is {0}, not {1}.", "Not {1}. So we get {0}."]))
    reply = template.format(typeset.format(digits), value + offset)
    assert grade_reply(reply, [str(value)]).is_correct
    assert not grade_reply(reply, [str(value + offset)]).is_correct


FRAGMENTS = [*'1 0,./-*$`{}[]()"\\\nAa⟦⟧²½İ', "answer is ", "not ", "```", r"\boxed{", "e999", "one", "\U000f0000"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(*[st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=12).map("".join).filter(str.strip)] * 2)
def test_any_text_is_graded_and_is_its_own_answer(first, second):
    assert grade_reply(first, [first.strip()]).is_correct and is_exact_answer(first, [first.strip()])
    for expected in (second.strip(), *EXPECTED_OF_EACH_TYPE[:4]):
        assert len(grade_reply(first, [expected], second).extracted_answer) <= 200


@pytest.mark.parametrize(
    "unit", ["1, ", "(", "{", '"', "$", "*", " ", "\n", "not ", "answer ", r"\boxed{", "Paris or "]
)
def test_a_degenerate_reply_takes_linear_time(unit):
    start_time = time.process_time()
    for expected in EXPECTED_OF_EACH_TYPE:
        grade_reply("x" + unit * (50_000 // len(unit)) + "x", [expected])
    assert time.process_time() - start_time < 5


def test_expressions_are_compared_from_any_thread_and_after_a_timeout(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(symbolic, "TIMEOUT_SECONDS", 0.5)
        assert not grade_reply(r"\boxed{9^{9^{9^{9}}}}", ["7"]).is_correct
    with ThreadPoolExecutor() as pool:
        grades = pool.map(lambda square: grade_reply(rf"\boxed{{\sqrt{{{square}}}}}", [r"3\sqrt{5}"]), (44, 45, 46))
    assert [grade.is_correct for grade in grades] == [False, True, False]
