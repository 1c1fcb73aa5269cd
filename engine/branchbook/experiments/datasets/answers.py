"""A row's expected answers, and promptfoo's assertions as checks."""

import ast
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from branchbook.core.feedback import Check
from branchbook.experiments.datasets.table import format_value

# Keys of the columns that hold promptfoo's assertions: __expected, __expected1 and so on in CSV, and assert in JSON.
ASSERTION_KEY = re.compile(r"__expected ?\d*|assert")

# GSM8K ends each worked solution with "#### 36".
_GSM8K_ANSWER = re.compile(r"(?:\A|\s)#### *([-$]*\d[\d,./]*)\Z")
# MATH puts the answer of each worked solution in \boxed{…}, or rarely writes "$\boxed 2$".
_BOX_COMMAND = re.compile(r"\\(?:boxed|fbox)(?:\s*\{| +(?P<unbraced>[^\s${}]+)(?=\$))")
_BRACE_OR_ESCAPE = re.compile(r"\\.|[{}]")
# Any other text before a colon is part of a literal answer.
_ASSERTION_PREFIX = re.compile(
    r"(?P<type>(?:not-)?(?:equals|regex|starts-with|i?contains(?:-[a-z]+)?|is-(?:json|xml|sql|html|refusal|valid-[a-z-]+)"
    r"|javascript|fn|eval|python|ruby|webhook|file|grade|similar|levenshtein|latency|cost|perplexity(?:-score)?|rouge-n"
    r"|bleu|gleu|meteor|classifier|moderation|factuality|g-eval|llm-rubric|model-graded-[a-z]+|answer-relevance"
    r"|context-[a-z]+|select-best|finish-reason|word-count))(?P<threshold>\([\d.]+\))?(?::(?P<value>.*))?",
    re.DOTALL,
)


@dataclass(frozen=True)
class Assertion:
    # Empty for a literal answer.
    type: str
    operands: list[str]


def parse_answers(value: object) -> list[str]:
    """Return the acceptable answers in `value`. A list of scalars is alternatives; any other list is one JSON value."""
    if hasattr(value, "tolist"):
        # pandas gives a list column as NumPy arrays.
        value = value.tolist()
    match value:
        case str() | int() | float():
            answers: list[object] = [value]
        # SQuAD has both shapes.
        case {"text": list(texts), "answer_start": _}:
            answers = texts
        case [{"text": _, "answer_start": _}, *_]:
            answers = [span.get("text") for span in value if isinstance(span, Mapping)]
        case {"value": str(answer), "aliases": list(aliases)}:  # TriviaQA
            answers = [answer, *aliases]
        case [*items] if not any(isinstance(item, list | tuple | dict) for item in items):
            answers = items
        case _:
            answers = [value]
    texts = [format_value(answer).strip() for answer in answers]
    return list(dict.fromkeys(_extract_solution_answer(text) for text in texts if text))


def parse_list_literal(value: object) -> object:
    """Parse a `value` such as "['a', 'b']", which pandas writes to CSV. Return any other value unchanged."""
    if isinstance(value, str) and value.startswith(("['", '["')):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, MemoryError):
                items = parse(value)
                # NumPy prints no commas, and Python would concatenate those strings.
                if isinstance(items, list) and not (len(items) == 1 and re.search(r"""['"]\s+['"]""", value)):
                    return items
    return value


def find_choice_index_base(answers_and_choices: Iterable[tuple[object, object]]) -> int | None:
    """Return 0 or 1 if each answer in `answers_and_choices` is an index into its row's choices, as in MMLU."""
    bases, is_every_answer_a_choice = {0, 1}, True
    for answer, choices in answers_and_choices:
        if type(answer) is not int or not isinstance(choices, list):
            return None
        bases = {base for base in bases if 0 <= answer - base < len(choices)}
        is_every_answer_a_choice &= str(answer) in map(format_value, choices)
    return None if is_every_answer_a_choice else min(bases, default=None)


def _extract_solution_answer(text: str) -> str:
    """Return the final answer of a worked solution. Any other text is unchanged."""
    if match := _GSM8K_ANSWER.search(text):
        return match[1]
    if not (box_matches := list(_BOX_COMMAND.finditer(text))):
        return text
    box, depth = box_matches[-1], 1
    if box["unbraced"]:
        return box["unbraced"]
    for token in _BRACE_OR_ESCAPE.finditer(text, box.end()):
        depth += (token[0] == "{") - (token[0] == "}")
        if not depth:
            return text[box.end() : token.start()].strip() or text
    return text


def iter_assertions(value: object) -> Iterator[Assertion]:
    """`value` is a CSV cell such as "icontains:36", or the "assert" list of a JSON test case."""
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, Mapping):
            # A transform changes the reply before it is checked, so the assertion cannot be applied without it.
            assertion_type = "transform" if item.get("transform") else str(item.get("type"))
            yield _build_assertion(assertion_type, item.get("value"))
        elif text := format_value(item).strip():
            match = _ASSERTION_PREFIX.fullmatch(text)
            # A bare word such as "python" is an answer, but "is-json" is a type.
            if match and (match["value"] is not None or match["threshold"] or "-" in text):
                yield _build_assertion(match["type"], match["value"])
            else:
                yield Assertion("", [text])


def _build_assertion(assertion_type: str, value: object) -> Assertion:
    if not assertion_type.endswith(("-any", "-all")):
        return Assertion(assertion_type, [format_value(value).strip()])
    items = value if isinstance(value, list) else format_value(value).split(",")
    return Assertion(assertion_type, [format_value(item).strip() for item in items])


def build_check(assertion_type: str, operands: list[str]) -> Check | None:
    """Return the check for `assertion_type` and `operands`, or None. An invalid pattern raises `re.error`."""
    kind = assertion_type.removeprefix("not-")
    negated, text = kind != assertion_type, "".join(operands)
    flags = "(?i)" if kind.startswith("icontains") else ""
    literals = [re.escape(operand) for operand in operands if operand]
    if kind == "is-json":
        return None if text else Check(kind="json", negated=negated)
    if not literals or text.startswith("file://"):
        return None
    match kind:
        case "equals":
            return Check(kind="equals", value=text, negated=negated)
        case "icontains":
            return Check(kind="contains", value=text, negated=negated)
        case "contains":
            pattern = re.escape(text)
        case "starts-with":
            pattern = rf"\A{re.escape(text)}"
        case "regex":
            pattern = re.compile(text).pattern
        case "contains-any" | "icontains-any":
            pattern = flags + "|".join(literals)
        case "contains-all" | "icontains-all":
            pattern = rf"{flags}\A" + "".join(rf"(?=[\s\S]*{literal})" for literal in literals)
        case _:
            return None
    return Check(kind="pattern", value=pattern, negated=negated)
