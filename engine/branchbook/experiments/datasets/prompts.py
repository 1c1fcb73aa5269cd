"""Converting a table to prompts: selecting columns and rendering templates."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from branchbook.core.errors import InputError
from branchbook.core.feedback import Check
from branchbook.core.formatting import truncate_line
from branchbook.core.hints import HintedText
from branchbook.core.system.files import expand_path
from branchbook.core.validation import MAX_TEXT_CHARACTERS, validate_text
from branchbook.experiments.datasets.answers import (
    ASSERTION_KEY,
    build_check,
    find_choice_index_base,
    iter_assertions,
    parse_answers,
    parse_list_literal,
)
from branchbook.experiments.datasets.parsers import read_table
from branchbook.experiments.datasets.table import (
    MAX_BYTES,
    MAX_ROWS,
    ROLE_KEYS,
    CellError,
    DatasetTable,
    RowLimitError,
    build_table_from_values,
    describe_skipped,
    format_locations,
    format_value,
    get_column_key,
    is_blank,
)
from branchbook.reviewing.feedback_service import normalize_tags

_PLACEHOLDER = re.compile(r"\{\{([^{}\n]{1,200})\}\}")
_MAX_TOTAL_CHARACTERS = 2 * MAX_BYTES
# These hold answers in some datasets and inputs in others, so they are only suggested.
_POSSIBLE_ANSWER_KEYS = ("label", "target", "reference", "solution", "output", "response", "completion", "answerkey")
_UNSUPPORTED_PROMPTFOO_KEYS = ("__prefix", "__suffix", "__threshold")
# Keys whose list or object is a conversation or an API request, as in MT-Bench and providers' batch files.
_REQUEST_KEYS = ("turns", "messages", "conversation", "conversations", "contents", "body", "params", "request")


@dataclass(frozen=True)
class PromptRow:
    prompt: str
    system: str = ""
    expected: str = ""
    tags: tuple[str, ...] = ()
    # The acceptable answers other than `expected`.
    alternatives: tuple[str, ...] = ()
    checks: tuple[Check, ...] = ()


@dataclass(frozen=True)
class PromptSet:
    name: str
    rows: Sequence[PromptRow]
    columns: Sequence[str]
    # Notes on detected settings and skipped rows.
    notes: Sequence[str] = ()


class MissingColumnError(InputError):
    def __init__(self, name: str, missing_column: str, columns: Sequence[str]) -> None:
        self.columns = columns
        self.cause = _describe_missing_column(name, missing_column, columns)
        super().__init__(
            f"{self.cause} Name the column with the prompts, or use the columns in a template. "
            'If those are not headings, add a first row that says "prompt".',
            hint="prompt_column",
        )


def load_prompt_set(
    source: str | os.PathLike[str] | Sequence[object] | PromptSet,
    column: str | None = None,
    template: str | None = None,
    *,
    expected_column: str | None = None,
    encoding: str | None = None,
) -> PromptSet:
    """Load `source`, which is a path or a list of strings or dicts. The options are those of `read_prompt_set`."""
    if isinstance(source, PromptSet):
        return source
    if hasattr(source, "keys"):
        # Iterating over a dict or a DataFrame yields only the names of its columns.
        raise InputError('Give the prompts as a list of texts or dicts. For a frame, that is to_dict("records").')
    if not isinstance(source, str | os.PathLike):
        table = build_table_from_values(
            "Prompt set", [(f"item {number}", value) for number, value in enumerate(source, 1)]
        )
        return _PromptSetBuilder("Prompt set", table, column, template, expected_column).build_prompt_set()
    path = expand_path(source)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its path and permissions.") from None
    return read_prompt_set(path.name, data, column, template, expected_column=expected_column, encoding=encoding)


def read_prompt_set(
    name: str,
    data: bytes,
    column: str | None = None,
    template: str | None = None,
    *,
    expected_column: str | None = None,
    encoding: str | None = None,
) -> PromptSet:
    """Parse `data`, the content of file `name`, and validate every row before any call is made.

    Prompts come from `column` or `template`. `expected_column` and `encoding` are detected if None. An empty
    `expected_column` means that there is none.
    """
    name = name.encode(errors="replace").decode()
    prompt_keys = [*map(get_column_key, _get_prompt_headings(column, template))] or ROLE_KEYS["prompt"]
    table = read_table(name, data, prompt_keys, encoding)
    return _PromptSetBuilder(name, table, column, template, expected_column).build_prompt_set()


def _get_prompt_headings(column: str | None, template: str | None) -> list[str]:
    return _PLACEHOLDER.findall(template) if template else [column] if column else []


def _describe_missing_column(name: str, missing_column: str, columns: Sequence[str]) -> str:
    headings = ", ".join(f'"{truncate_line(column, 40)}"' for column in columns)
    return f'{name} has no column "{truncate_line(missing_column, 40)}". Its columns are {headings}.'


class _UnusableCellError(Exception):
    """A cell that the prompt or the system prompt needs is a `CellError`."""


class _PromptSetBuilder:
    def __init__(
        self, name: str, table: DatasetTable, column: str | None, template: str | None, expected_column: str | None
    ) -> None:
        if not table.columns:
            raise InputError(f"{name} is empty. Put a prompt in each row or line.")
        self._name, self._table, self._template = name, table, template
        self._headings = {get_column_key(heading): heading for heading in table.columns}
        self._notes = list(table.notes)
        # The locations of the rows that each warning applies to.
        self._warnings: dict[str, list[str]] = defaultdict(list)
        self._prompt_keys = self._resolve_prompt_keys(column, template)
        self._assertion_keys = [key for key in self._headings if ASSERTION_KEY.fullmatch(key)]
        self._expected_key = self._resolve_expected_key(expected_column)
        self._choices_key = self._find_key(("choices", "options"))
        self._choice_index_base = find_choice_index_base(
            (values.get(self._expected_key), values.get(self._choices_key)) for _, values in table.records
        )
        if self._choice_index_base is not None:
            heading = self._headings[self._choices_key]
            self._notes.append(f'Each answer is read as an index into "{heading}", from {self._choice_index_base}.')
        self._system_key, self._tags_key = self._find_key(ROLE_KEYS["system"]), self._find_key(ROLE_KEYS["tags"])
        # Answers are not variables, or a prompt that mentions {{expected}} would be given its own answer.
        self._variable_keys = self._headings.keys() - {self._expected_key, *self._assertion_keys}

    def build_prompt_set(self) -> PromptSet:
        rows, empty_rows, error_rows, character_count = [], [], [], 0
        for location, values in self._table.records:
            if all(is_blank(values.get(key)) for key in self._prompt_keys):
                empty_rows.append(location)
                continue
            try:
                row = self._build_row(location, values)
            except _UnusableCellError as error:
                error_rows.append(f"{location}: {error}")
                continue
            except InputError as error:
                raise InputError(f"{self._name}, {location}: {error}") from None
            except RecursionError:
                raise InputError(f"{self._name}, {location} is nested too deeply. Simplify it.") from None
            rows.append(row)
            character_count += sum(map(len, (row.prompt, row.system, row.expected, *row.alternatives)))
            if len(rows) > MAX_ROWS:
                raise RowLimitError(self._name)
            if character_count > _MAX_TOTAL_CHARACTERS:
                limit = f"{_MAX_TOTAL_CHARACTERS:,} characters"
                raise InputError(f"The prompts of {self._name} come to over {limit}. Run it in parts.")
        notes = [
            *self._notes,
            *describe_skipped(empty_rows, "row", "with no prompt"),
            *describe_skipped(error_rows, "row", "with an error cell"),
            *(f"{warning} ({format_locations(locations)})." for warning, locations in self._warnings.items()),
        ]
        if not rows:
            raise InputError(" ".join([f"{self._name} has no prompts. Put one in each row under the header.", *notes]))
        return PromptSet(self._name, rows, self._table.columns, notes)

    def _find_key(self, candidates: Sequence[str], excluded: Collection[str] = ()) -> str:
        return next((key for key in candidates if key in self._headings and key not in excluded), "")

    def _resolve_prompt_keys(self, column: str | None, template: str | None) -> list[str]:
        """Return the keys of the columns that prompts are made of."""
        if column and template:
            raise InputError("Give a column or a template, not both. A template names its columns as {{column}}.")
        headings = _get_prompt_headings(column or self._find_key(ROLE_KEYS["prompt"]) or "prompt", template)
        if not headings:
            raise InputError("The template names no column, so every prompt would be the same. Add one as {{column}}.")
        keys = list(map(get_column_key, headings))
        missing = [heading for heading, key in zip(headings, keys, strict=True) if key not in self._headings]
        self._reject_requests(self._headings if missing and not (column or template) else keys)
        if missing:
            raise MissingColumnError(self._name, missing[0].strip(), self._table.columns)
        return keys

    def _reject_requests(self, keys: Collection[str]) -> None:
        for location, values in self._table.records[:1]:
            for key in (key for key in _REQUEST_KEYS if key in keys and isinstance(values.get(key), list | dict)):
                raise InputError(
                    f'{self._name}, {location} holds a conversation or a whole request in "{self._headings[key]}", '
                    'and a batch sends one prompt for each row. Put the text to send in a field "prompt", '
                    'and any system prompt in "system".'
                )

    def _resolve_expected_key(self, expected_column: str | None) -> str:
        if unsupported_key := self._find_key(_UNSUPPORTED_PROMPTFOO_KEYS):
            self._notes.append(f'promptfoo\'s column "{self._headings[unsupported_key]}" is not supported.')
        if expected_column is not None:
            if (key := get_column_key(expected_column)) and key not in self._headings:
                cause = _describe_missing_column(self._name, expected_column, self._table.columns)
                raise InputError(f"{cause} Name the column with the expected answers.", hint="expected_column")
            if key in self._prompt_keys:
                raise InputError(f'The column "{self._headings[key]}" cannot be both in the prompt and its answer.')
            return "" if key in self._assertion_keys else key
        # A template may use a column such as "answer" as input. "expected" always has its role.
        input_keys = set(self._prompt_keys) - {"expected"}
        key = self._find_key(ROLE_KEYS["expected"], excluded=input_keys)
        if key in self._prompt_keys:
            self._notes.append("The prompts contain their expected answers.")
        elif key and key != "expected":
            self._notes.append(f'The expected answers are from the column "{self._headings[key]}".')
        elif not key and (suggestion := self._find_key(_POSSIBLE_ANSWER_KEYS, excluded=input_keys)):
            heading = self._headings[suggestion]
            self._notes.append(
                HintedText(f'To grade against "{heading}", set it as the expected column.', "expected_column")
            )
        return key

    def _build_row(self, location: str, values: Mapping[str, object]) -> PromptRow:
        def render_cell(key: str) -> str:
            # In a cell, braces that name no other column are the user's own text, such as code.
            if (cell := values.get(key)) is None:
                return ""
            return _fill_template(_format_input(cell), values, self._variable_keys - {key})

        if self._template:
            prompt = _fill_template(self._template, values, self._headings)
        elif isinstance(values.get(self._prompt_keys[0]), list | dict):
            raise InputError("The prompt is a list or an object. Make it text, or use it in a template.")
        else:
            prompt = render_cell(self._prompt_keys[0])
        system, tags = render_cell(self._system_key), values.get(self._tags_key)
        tags = None if isinstance(tags, CellError) else tags
        answers, checks = self._read_answers(location, values)
        return PromptRow(
            prompt,
            system,
            answers[0] if answers else "",
            normalize_tags(map(format_value, tags) if isinstance(tags, list | tuple) else format_value(tags)),
            tuple(answers[1:]),
            tuple(checks),
        )

    def _read_answers(self, location: str, values: Mapping[str, object]) -> tuple[list[str], list[Check]]:
        def fill_variables(text: str) -> str:
            return _fill_template(text, values, self._variable_keys)

        if not (cells := {key: values[key] for key in (self._expected_key, *self._assertion_keys) if key in values}):
            return [], []
        for key in [key for key, cell in cells.items() if isinstance(cell, CellError)]:
            self._warnings["An error cell is not used as an expected answer"].append(f"{location}: {cells.pop(key)}")
        expected, choices = cells.pop(self._expected_key, None), values.get(self._choices_key)
        if self._choice_index_base is not None and isinstance(expected, int) and isinstance(choices, list):
            expected = choices[expected - self._choice_index_base]
        elif self._expected_key.endswith("answers"):
            expected = parse_list_literal(expected)
        answers = list(map(fill_variables, parse_answers(expected)))
        checks = []
        for assertion in (assertion for cell in cells.values() for assertion in iter_assertions(cell)):
            operands = list(map(fill_variables, assertion.operands))
            try:
                if not assertion.type and not answers:
                    answers = operands
                elif check := build_check(assertion.type or "equals", operands):
                    checks.append(check)
                else:
                    warning = (
                        f'The promptfoo assertion "{truncate_line(assertion.type, 40)}" is unsupported and not checked'
                    )
                    self._warnings[warning].append(location)
            except re.error as error:
                raise InputError(f"Its regex assertion is not valid: {error}. Correct it.") from None
        return answers, checks


def _format_input(value: object) -> str:
    if isinstance(value, CellError):
        raise _UnusableCellError(value)
    return format_value(value)


def _fill_template(template: str, values: Mapping[str, object], keys: Collection[str]) -> str:
    if "{{" not in template:
        return template and validate_text(template, "Its text")
    length = len(template)

    def replace_placeholder(match: re.Match[str]) -> str:
        nonlocal length
        text = _format_input(values.get(key)) if (key := get_column_key(match[1])) in keys else match[0]
        if (length := length + len(text)) > MAX_TEXT_CHARACTERS:
            raise InputError(f"Filled in, it passes the limit of {MAX_TEXT_CHARACTERS:,} characters. Shorten it.")
        return text

    return validate_text(_PLACEHOLDER.sub(replace_placeholder, template), "Its text")
