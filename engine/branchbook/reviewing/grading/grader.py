"""Grading one reply against its expected answers."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from branchbook.reviewing.grading.answer_types import (
    AnswerType,
    JsonAnswer,
    LetterAnswer,
    PhraseAnswer,
    SymbolAnswer,
    parse_expected,
)
from branchbook.reviewing.grading.extraction import extract_answers
from branchbook.reviewing.grading.json_values import find_json_spans, parse_loose_json
from branchbook.reviewing.grading.typesetting import (
    normalize_text,
    remove_reasoning,
    split_code_blocks,
    strip_wrapping,
    unwrap_code_block,
)

_MAX_ANSWER_CHARACTERS = 200
# The question is at one end of a long prompt.
_PROMPT_WINDOW_CHARACTERS = 2000
_OPTION = re.compile(r"(?:^|(?<=\s))\(?([A-J])[.):] +(.{1,300}?)(?=,? +\(?[A-J][.):] |$)", re.MULTILINE)
_JSON_OBJECT_START = re.compile(r"""\{\s*(?:"[^"]*"|'[^']*'|[a-z_]{2,}) ?:""")
_ANSWER_KEYS = ("finalanswer", "answer", "result", "label", "category", "class", "choice", "verdict", "value", "output")
_COMMENTARY_KEY = re.compile("reason|expla|rationale|thought|think|analysis|step|confidence|alternat|runner|note")


class Grade(NamedTuple):
    # The final answer as the reply gives it, without typesetting. Empty if it has none of the expected type.
    extracted_answer: str
    is_correct: bool


def grade_reply(text: str, expected_answers: Sequence[str], prompt: str = "") -> Grade:
    """Extract the final answer from `text`, and compare it with each of `expected_answers`.

    `prompt` supplies the options of a multiple-choice question, and the values that the reply only repeats.
    """
    if len(prompt) > 2 * _PROMPT_WINDOW_CHARACTERS:
        prompt = f"{prompt[:_PROMPT_WINDOW_CHARACTERS]}\n{prompt[-_PROMPT_WINDOW_CHARACTERS:]}"
    text = remove_reasoning(text)
    answer_types = parse_expected(tuple(expected_answers))
    grade = _grade_text(text, expected_answers, answer_types, prompt)
    if not grade.is_correct and (equivalents := _get_option_equivalents(answer_types, prompt)):
        other = _grade_text(text, equivalents, parse_expected(equivalents), prompt)
        has_letter = grade.extracted_answer and isinstance(answer_types[0], LetterAnswer)
        if not has_letter and (other.is_correct or not grade.extracted_answer):
            grade = other
    return grade._replace(extracted_answer=grade.extracted_answer[:_MAX_ANSWER_CHARACTERS])


def is_exact_answer(text: str, expected_answers: Sequence[str]) -> bool:
    """Whether the whole of `text` is one of `expected_answers`, apart from case and typesetting."""
    content = unwrap_code_block(text)
    if _is_same_text(text, expected_answers) or _is_same_text(content, expected_answers):
        return True
    bare = _get_bare_text(content)
    return any(
        answer_type.is_match(content if isinstance(answer_type, JsonAnswer) else bare)
        for answer_type in parse_expected(tuple(expected_answers))
        # A word that the expected answer lacks, such as a unit, is more than notation.
        if answer_type.has_notations and _has_words(bare) <= _has_words(answer_type.expected)
    )


def _grade_text(text: str, expected: Sequence[str], answer_types: Sequence[AnswerType], prompt: str) -> Grade:
    prose, code_blocks = split_code_blocks(text)
    for content in (text, *code_blocks[-1:]):
        if len(content) < 2 * max(map(len, expected)) + 20 and _is_same_text(content, expected):
            return Grade(_get_bare_text(content), True)
    fields = _get_answer_fields(code_blocks[-1] if code_blocks else text)
    grades = []
    for answer_type in answer_types:
        if isinstance(answer_type, JsonAnswer | SymbolAnswer):
            grades.append(_grade_as(answer_type, text, prompt))
        elif len(fields) > 1:
            grades += (Grade(field, is_exact_answer(field, expected)) for field in fields)
        else:
            grades.append(_grade_as(answer_type, normalize_text(fields[0] if fields else prose), prompt))
    grade = max(grades, key=lambda grade: (grade.is_correct, bool(grade.extracted_answer)))
    if not grade.extracted_answer and isinstance(answer_types[-1], PhraseAnswer):
        # No candidate was found, so the first line is reported as the answer.
        return Grade(_get_bare_text((fields or code_blocks or [text])[0].strip().partition("\n")[0]), False)
    return grade


def _grade_as(answer_type: AnswerType, text: str, prompt: str) -> Grade:
    is_letter = isinstance(answer_type, LetterAnswer)
    prefer_last = isinstance(answer_type, JsonAnswer)
    finders = answer_type.get_finders(prompt)
    answers = extract_answers(text, finders, "" if is_letter else prompt, prefer_last=prefer_last)
    return Grade(" or ".join(" ".join(answer.split()) for answer in answers), answer_type.is_correct(answers))


def _get_answer_fields(text: str) -> list[str]:
    """Return the answer field of the last JSON object in `text`, or else each of its fields that is not commentary.

    An object counts only at either end of `text`, so that one quoted in the middle of prose does not.
    """
    text = text.strip().strip("[]").strip()
    spans = find_json_spans(text) if text.startswith("{") or text.endswith("}") else ()
    sources = [text[start:end] for start, end in spans if _JSON_OBJECT_START.match(text, start)]
    value = parse_loose_json(sources[-1]) if sources else None
    while isinstance(value, dict) and value:
        fields = {re.sub(r"[\W_]", "", key).lower(): item for key, item in value.items()}
        names = [key for key in _ANSWER_KEYS if key in fields][:1] or [
            key for key in fields if not _COMMENTARY_KEY.search(key)
        ]
        if len(names) != 1 or not isinstance(value := fields[names[0]], dict):
            items = (fields[name] for name in names)
            return [item if isinstance(item, str) else json.dumps(item, ensure_ascii=False) for item in items]
    return []


def _get_option_equivalents(answer_types: Sequence[AnswerType], prompt: str) -> tuple[str, ...]:
    """Return the text of each option in `prompt` whose letter is expected, and the letter of each whose text is."""
    options = dict(_OPTION.findall(prompt))
    if not {"A", "B"} <= options.keys():
        return ()
    return tuple(
        option if isinstance(answer_type, LetterAnswer) else letter
        for answer_type in answer_types
        for letter, option in options.items()
        if answer_type.is_match(letter if isinstance(answer_type, LetterAnswer) else _get_bare_text(option))
    )


def _is_same_text(text: str, expected_answers: Sequence[str]) -> bool:
    return _get_bare_text(text).casefold() in {_get_bare_text(answer).casefold() for answer in expected_answers}


def _get_bare_text(text: str) -> str:
    """An answer that consists of typesetting marks, such as **, is kept."""
    return strip_wrapping(normalize_text(text)) or text.strip().strip("`") or text.strip()


def _has_words(text: str) -> bool:
    return re.search(r"(?<![\\\w])[^\W\d]{2}|\d[^\W\d]{2}", text) is not None
