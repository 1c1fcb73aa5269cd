import json

import pytest

from branchbook import Scope
from branchbook.core.call import Receipt
from branchbook.core.feedback import Check
from branchbook.formats.exporters.summary import build_summary
from branchbook.render.cell import render_cell_blocks
from branchbook.render.renderer import Renderer
from branchbook.reviewing.checks import contains_text, is_valid_json, make_check
from tests.support import SHARED
from tests.support.factories.reviews import build_outcome, create_prompt_set

SHARED_DIRECTORY = SHARED / "faults/replies"
CUT_BY_BUDGET = {"budget_cap": 50, "receipt": Receipt(capped=True)}


def update_cells(workspace, scope, *changes):
    tree = workspace.notebooks.get(scope.notebook)
    workspace._store.save_notebook(
        tree.notebook, [cell.copy_with(**change) for cell, change in zip(tree.active_branch, changes, strict=True)]
    )


def render_cell(workspace, scope):
    tree = workspace.notebooks.get(scope.notebook)
    return "".join(render_cell_blocks(Renderer(tree, {}), tree.active_branch[0], 1))


def test_python_the_command_and_the_card_show_the_same_extracted_answer(workspace, cli):
    row = {
        "chat/oak": build_outcome(r"6 × 7 = $\boxed{42}$"),
        "chat/elm": build_outcome("It is 41, not 42."),
        "chat/yew": build_outcome("I cannot help."),
        "chat/ash": build_outcome("42", error="cut_short"),
    }
    scope = create_prompt_set(workspace, [row], expected="42")
    expected = [("42", True), ("41", False), ("", False), (None, False)]
    assert [
        (result.extracted_answer, not result.failed_checks) for result in workspace.reviews.check(scope).results
    ] == expected
    replies = cli.run_json("check", scope.notebook)["replies"]
    assert [(reply["extracted_answer"], reply["passed"]) for reply in replies] == expected
    failures, all_answers = (cli.run("check", scope.notebook, *flags)[0] for flags in ([], ["--answers"]))
    assert ["42", "41", "fail"] in [line.split()[-3:] for line in failures.splitlines()]
    assert ["42", "42", "pass"] in [line.split()[-3:] for line in all_answers.splitlines()]
    html = render_cell(workspace, scope)
    assert [html.count(text) for text in ("✓ Correct", "✗ Incorrect", ">41</b>", "No final answer")] == [1, 2, 1, 1]


def test_an_extracted_answer_stays_text_on_its_card(workspace):
    scope = create_prompt_set(workspace, [{"chat/oak": build_outcome('{"answer": "<img src=x>"}')}], expected="Lima")
    assert "<img" not in render_cell(workspace, scope)


def test_any_alternative_passes_and_a_changed_answer_is_graded_again(workspace):
    scope = create_prompt_set(workspace, [{"chat/oak": build_outcome("NYC")}], expected="New York")
    workspace.reviews.add_checks(scope.notebook, [make_check("expected", "exact")])
    assert len(workspace.reviews.check(scope).results[0].failed_checks) == 2
    update_cells(workspace, scope, {"alternatives": ("NYC",)})
    assert workspace.reviews.check(scope).results[0].failed_checks == []


def test_a_reply_cut_by_a_limit_is_reported_and_not_graded(workspace, cli):
    rows = [
        {"chat/oak": build_outcome("7"), "chat/elm": build_outcome("7")},
        {
            "chat/oak": build_outcome("First, 3", **CUT_BY_BUDGET),
            "chat/elm": build_outcome("3", receipt=Receipt(capped=True)),
        },
    ]
    scope = create_prompt_set(workspace, rows[::-1], expected="7")
    report = workspace.reviews.check(scope)
    assert [(rate.contender.name, rate.prompt_count, rate.overall.value) for rate in report.rates] == [
        ("chat/oak", 1, 1),
        ("chat/elm", 2, 0.5),
    ]
    assert report.budget_notice == "Not graded: 1 reply that a spending limit cut short (chat/oak: 1)."
    assert cli.run_json("check", scope.notebook)["cut_by_budget"] == [report.cut_by_budget[0].reply.id]
    assert report.budget_notice in build_summary(workspace.notebooks.get(scope.notebook), costs=True).notes
    assert render_cell(workspace, scope).count("Not graded") == 1


def test_a_row_is_graded_only_by_its_own_checks(workspace, cli):
    scope = create_prompt_set(
        workspace, [{"chat/oak": build_outcome(text)} for text in ("It is 36.", "Sorry", "OK", "{}", "Free")]
    )
    update_cells(
        workspace,
        scope,
        {"checks": (Check(kind="pattern", value="36"), Check(kind="contains", value="sorry", negated=True))},
        {"checks": (Check(kind="contains", value="sorry", negated=True),)},
        {"checks": (Check(kind="equals", value="OK"),)},
        {"checks": (Check(kind="json"), Check(kind="pattern", value="36"))},
        {},
    )
    report = workspace.reviews.check(Scope())
    assert [not result.failed_checks for result in report.results] == [True, False, True, False]
    assert (report.checks, report.criteria) == ([], ["meets its row's assertions"])
    assert "50%" in cli.run("check", scope.notebook)[0]


@pytest.mark.parametrize(
    ("substring", "text"),
    [
        ("the answer is 42", "The answer is **42**"),
        ("the answer is 42", r"The *answer* is $\boxed{42}$"),
        ("see the docs now", "See [the docs](https://example.com) now"),
        ("25%", "25\u202f%"),
        ("**42**", "It is **42**"),
        ("snake_case_name", "Use snake_case_name"),
    ],
)
def test_contains_reads_through_typesetting(substring, text):
    assert contains_text(text, substring) and not contains_text(text, substring + "0")


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ('````json\n{"a": "```"}\n````', True),
        ("~~~\n[1]\n~~~", True),
        ("```json\r\n[1]\r\n```\n", True),
        ("```json\n[1]```", True),
        ("```json\n[1]\n```\nAnd:\n```json\n[2]\n```", False),
        ("```json\n[1,]\n```", False),
    ],
)
def test_json_may_be_in_one_code_block_of_any_kind(text, is_valid):
    assert is_valid_json(text) == is_valid


@pytest.mark.skipif(not SHARED_DIRECTORY.exists(), reason="../shared is absent")
def test_the_reported_replies_are_graded(workspace):
    checks = {"--expected": ("expected", ""), "--exact": ("expected", "exact"), "--valid-json": ("json", "")}
    for path in SHARED_DIRECTORY.glob("check-*.jsonl"):
        for case in map(json.loads, path.read_text("utf-8").splitlines()):
            scope = create_prompt_set(
                workspace, [{"chat/oak": build_outcome(case["reply"])}], expected=case["expected"]
            )
            workspace.reviews.add_checks(scope.notebook, [make_check(*checks[case["check"]])], replace=True)
            assert workspace.reviews.check(scope).rates[0].overall.value == case["passes"], case
