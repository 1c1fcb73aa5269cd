import json

import pytest

from branchbook import Reply
from branchbook.reviewing.judge_prompt import parse_judge_scores
from tests.support import SHARED

REPLIES = [Reply(notebook="n", cell="c", lane=lane, model="chat/oak") for lane in "ab"]
SHARED_CASES = SHARED / "faults/replies/judge-loose-json.jsonl"


@pytest.mark.parametrize(
    "answer",
    [
        r'{"reason": "First has \(\sqrt{4} = 2\) and \frac{1}{2}.", "scores": {"A": 8, "B": 3}}',
        '{"reason": "First is exact.\n\tSecond is not.", "scores": {"A": 8, "B": 3}}',
        '{"reason": "First says "four", and {x is open.", "scores": {"A": 8, "B": 3}}',
        '{"reason": "First.", "scores": {"A": "8", "B": "3/10"}}',
        "{'reason': 'First.', 'scores': {'A': 8, 'B': 3,},}",
        '{"reason": "First.", "scores": {"A": {"score": 8}, "B": {"score": 3}}}',
        '{"reason": "First.", "scores": [{"reply": "A", "score": 8}, {"reply": "B", "score": 3}]}',
        '{"reason": "First.", "scores": {"A": 8, // best: exact\n"B": 3}}',
        '<think>{"scores": {"A": 5, "B": 3}}</think>{"reason": "First.", "scores": {"A": 8, "B": 3}}',
        'As {"scores": {"A": N, "B": N}}:\n{"reason": "First.", "scores": {"A": 8, "B": 3}}',
        '{reason: "First.", scores: {A: 8, B: 3}}',
        "{“reason”: “First.”, “scores”: {“A”: 8, “B”: 3}}",
        '{"reason": "First." "scores": {"A": 8 "B": 3}',
        'In {short}:\n````json\n{"reason": "First.", "scores": {\n"A": 8, // better\n"B": 3\n}}\n````',
        '{"reason": "First.", "scores": {"A": 8, "B": 3}}\nAgain: {"scores": {"B": 3, "A": 8}}',
    ],
)
def test_unambiguous_scores_are_read_from_invalid_json(answer):
    judge_scores = parse_judge_scores(answer, REPLIES)
    assert list(judge_scores.scores.values()) == [8, 3] and judge_scores.reason.startswith("First")


@pytest.mark.parametrize(
    "scores",
    [
        '{"A": 8, "B": 1',
        '{"A": 8, "B": 3, "A": 2}',
        '{"A": "7 or 8", "B": 3}',
        '{"A": 7-8, "B": 3}',
        '{"A": 7,5, "B": 3}',
        '{"A": "4/5", "B": 3}',
        '{"A": N, "B": N}',
        '{"A": 10.5, "B": 3}',
        '{"A": 0, "B": 3}',
        '{"A": {"score": 8}, "B": {"score": 3}, "A": {"score": 2}}',
        '[{"reply": "A", "score": 8}, {"reply": "A", "score": 2}, {"reply": "B", "score": 3}]',
    ],
)
def test_ambiguous_scores_give_no_verdict(scores):
    assert parse_judge_scores(f'{{"reason": "First.", "scores": {scores}', REPLIES) is None


@pytest.mark.skipif(not SHARED_CASES.exists(), reason="../shared is absent")
def test_the_reported_answers_are_read():
    answers = [json.loads(line)["says"] for line in SHARED_CASES.read_text("utf-8").splitlines()]
    parsed_scores = [parse_judge_scores(answer.replace("@G", "A").replace("@W", "B"), REPLIES) for answer in answers]
    assert {tuple(judge_scores.scores.values()) for judge_scores in parsed_scores} == {(9, 2)}
