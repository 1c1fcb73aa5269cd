import pytest
from hypothesis import given
from hypothesis import strategies as st

from branchbook import InputError, Lane
from branchbook.core.feedback import Check
from branchbook.core.notebook import HandOff
from branchbook.formats.exporters.summary import build_summary
from branchbook.reviewing import check_worker
from branchbook.reviewing.checks import contains_text, make_check
from branchbook.reviewing.grading.grader import grade_reply
from tests.support.factories.reviews import build_outcome, create_prompt_set


def has_answer(text, expected):
    return grade_reply(text, [expected.strip()]).is_correct


@pytest.mark.parametrize(
    ("expected", "matching", "nonmatching"),
    [
        ("42", ["It is **42**.", "42.0", "x=42, so"], ["142", "-42", "42.5", "4.42", "42,000", "142nd", "42/7"]),
        ("1200.5", ["$1,200.50"], ["1,200.05", "11200.5"]),
        ("100", ["100.00 in all"], ["1000", "10", "100.01"]),
        (".5", [".5"], ["5"]),
        ("Paris.", ["PARIS, of course"], ["Parisian"]),
        ("A", ["The answer is (A).", "a"], ["It is a trick: B"]),
        ("d", ["The answer is d.", "d is right", "(D)"], ["I’d say b", "b, for d.c. current"]),
        ("a", ["It is (a).", "a) Paris"], ["It is a trick: b", "It is a 50% chance: b"]),
        ("1/2", ["½"], ["1/20"]),
        ("東京", ["首都は東京です"], ["京都"]),
        ("C++", ["Use c++ here"], ["Use C here"]),
        ("**", ["Use `**`."], ["Use ^", ""]),
        ("`", ["The ` sign"], ["A quote"]),
        ("23", ["**23**"], ["2**3"]),
    ],
)
def test_the_expected_answer_matches_only_complete_tokens(expected, matching, nonmatching):
    assert [text for text in matching + nonmatching if has_answer(text, expected)] == matching


@given(st.text(min_size=1).filter(str.strip), st.text())
def test_any_answer_matches_itself_and_no_text_raises(expected, text):
    assert has_answer(expected, expected) and has_answer(text, expected) in (True, False)


def test_pass_rates_count_failures_and_each_prompt_once(workspace):
    texts = ['{"name": "Ada"}', '```json\n{"name": 1}\n```', 'Sure! {"name": "ADA"}', "NaN"]
    rows = [
        {
            "chat/oak": build_outcome(text),
            Lane(model="chat/oak"): build_outcome(text),
            "chat/elm": build_outcome(texts[0], error="cut_short"),
        }
        for text in texts
    ]
    scope = create_prompt_set(workspace, rows)
    schema = '{"properties": {"name": {"type": "string"}}}'
    kinds = [("contains", "ada"), ("pattern", r"^(?!Sure).*\d|Na"), ("json", ""), ("schema", schema)]
    workspace.reviews.add_checks(scope.notebook, [make_check(*kind) for kind in kinds])
    elm, oak = workspace.reviews.check(scope).rates
    assert [rate.value for rate in oak.by_check.values()] == [0.5, 0.25, 0.5, 0.25]
    json_rate = oak.by_check[Check(kind="json")]
    assert (oak.prompt_count, json_rate.low, json_rate.high) == pytest.approx((4, 0.1228, 0.8772), abs=1e-4)
    assert (elm.failed_count, {rate.value for rate in elm.by_check.values()}) == (4, {0})


@pytest.mark.parametrize("check", [("pattern", "(a+)+$"), ("schema", '{"patternProperties": {"(a+)+$": {}}}')])
def test_a_catastrophic_pattern_is_stopped_and_named(workspace, monkeypatch, check):
    monkeypatch.setattr(check_worker, "TEXT_TIMEOUT_SECONDS", 0.1)
    scope = create_prompt_set(workspace, [{"chat/oak": build_outcome('{"' + "a" * 60 + '!": 1}')}])
    workspace.reviews.add_checks(scope.notebook, [make_check(*check), make_check("json")])
    report = workspace.reviews.check(scope)
    assert "ran too long" in report.problems[0] and report.checks == [Check(kind="json")]
    assert report.problems[0] in build_summary(workspace.notebooks.get(scope.notebook), costs=True).notes


@pytest.mark.parametrize(
    "check", [*(("pattern", text) for text in ("(", "(" * 4000, "(?a)(?u)a")), ("contains", " "), ("schema", "[]")]
)
def test_a_check_that_cannot_run_is_refused(check):
    with pytest.raises(InputError):
        make_check(*check)


@pytest.mark.parametrize(
    ("substring", "matching", "nonmatching"),
    [
        ("```", "```\nx\n```", "No code"),
        ("```python", "```Python\nx\n```", "In python"),
        ("run make", "Run `make`", "Run it"),
    ],
)
def test_backticks_match_only_if_the_substring_has_them(substring, matching, nonmatching):
    assert contains_text(matching, substring) and not contains_text(nonmatching, substring)


def test_checks_skip_a_review_handoff(workspace):
    scope = create_prompt_set(
        workspace, [{"chat/oak": build_outcome("{}")}, {"chat/oak": build_outcome("It looks right.")}]
    )
    tree = workspace.notebooks.get(scope.notebook)
    prompt_cell, review = tree.active_branch
    hand_off = HandOff(kind="review", source=tree.get_candidates(prompt_cell.id)[0].id)
    workspace._store.save_notebook(tree.notebook, [review.copy_with(hand_off=hand_off)])
    workspace.reviews.add_checks(scope.notebook, [make_check("json")])
    assert [(rate.prompt_count, rate.overall.value) for rate in workspace.reviews.check(scope).rates] == [(1, 1)]
