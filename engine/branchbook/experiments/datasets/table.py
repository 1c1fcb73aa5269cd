"""Named columns, numbered rows and cell values, independent of the file format."""

import json
import re
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import Self

from branchbook.core.errors import InputError
from branchbook.core.formatting import format_count, truncate_line

MAX_BYTES = 50 * 1024**2
MAX_ROWS = 50_000
MAX_COLUMNS = 256
# A title and remarks may precede the header.
MAX_HEADER_SEARCH_ROWS = 30

# The column keys that have each role by default, in order of precedence.
ROLE_KEYS = {
    "prompt": ("prompt", "prompts"),
    "system": ("system", "system prompt"),
    "expected": (
        *("expected", "expected answer", "expected answers", "expected output", "expected response", "expected result"),
        *("final answer", "correct answer", "right answer", "reference answer", "gold answer", "ideal answer"),
        *("answer", "answers", "ground truth", "gold", "ideal"),
    ),
    "tags": ("tags", "tag"),
}
HEADER_KEYS = frozenset({"id", "question", "input", "__expected"}.union(*ROLE_KEYS.values()))

_MAX_LISTED_LOCATIONS = 5
# A single leading space is padding. More is indentation.
_LEADING_PADDING = re.compile(r"\A(?:\s*\n| (?=\S))")
_MAX_POSITIONAL_EXPONENT = 20

# A row's number as its user sees it, and its cells.
type NumberedRow = tuple[int, Sequence[object]]
# A row's location, such as "row 7", and its values by `get_column_key`.
type TableRecord = tuple[str, Mapping[str, object]]


@dataclass(frozen=True)
class DatasetTable:
    columns: Sequence[str]
    records: Sequence[TableRecord]
    notes: Sequence[str] = ()

    def prepend_notes(self, notes: Iterable[str]) -> Self:
        return replace(self, notes=[*notes, *self.notes])


@dataclass(frozen=True)
class CellError:
    """A spreadsheet cell that has no usable value, such as #N/A."""

    description: str

    def __str__(self) -> str:
        return self.description


class JsonFloat(float):
    """A JSON number that keeps its source text, so that 3.10 does not become 3.1."""

    source_text: str

    def __new__(cls, source_text: str) -> Self:
        number = super().__new__(cls, source_text)
        number.source_text = source_text
        return number


class RowLimitError(InputError):
    def __init__(self, file_name: str) -> None:
        super().__init__(f"{file_name} has more than {MAX_ROWS:,} prompts. Split it into several files.")


@lru_cache(maxsize=MAX_COLUMNS, typed=True)
def get_column_key(heading: Hashable) -> str:
    """Normalise `heading`. A leading "__" is kept, because it marks promptfoo's special columns."""
    text = "" if heading is None else str(heading).strip()
    key = " ".join(text.replace("_", " ").split()).strip(":* ").casefold()
    return f"__{key}" if text.startswith("__") and key and not text.endswith("__") else key


def is_blank(value: object) -> bool:
    if isinstance(value, float | datetime):
        # pandas represents an empty cell as NaN or NaT.
        return value != value
    return value is None or (isinstance(value, str) and not value.strip())


def format_value(value: object) -> str:
    match value:
        case str():
            text = value.replace("\r\n", "\n").rstrip()
            return _LEADING_PADDING.sub("", text) if text[:1].isspace() else text
        case _ if is_blank(value):
            return ""
        case JsonFloat():
            return value.source_text
        case float():
            number = Decimal(f"{value:.15g}")
            return f"{number:f}" if abs(number.adjusted()) <= _MAX_POSITIONAL_EXPONENT else f"{value:.15g}"
        case datetime() if value.time() == time():
            return value.date().isoformat()
        case bool() | list() | tuple() | dict():
            return _format_json(value)
        case _:
            return str(value)


def _format_json(value: object) -> str:
    """Like `json.dumps`, which has no hook for the text of a `JsonFloat`."""
    match value:
        case JsonFloat():
            return value.source_text
        case list() | tuple():
            return f"[{', '.join([_format_json(item) for item in value])}]"
        case dict():
            members = [f"{_format_json(str(key))}: {_format_json(item)}" for key, item in value.items()]
            return f"{{{', '.join(members)}}}"
    return json.dumps(value, ensure_ascii=False, default=str)


def count_keys(cells: Iterable[object], keys: Collection[str]) -> int:
    return len({key for cell in cells if (key := get_column_key(cell)) in keys})


def is_header(cells: Sequence[object], prompt_keys: Collection[str]) -> bool:
    """`prompt_keys` has the keys of the columns that prompts are made of."""
    return count_keys(cells, prompt_keys) > 0 or count_keys(cells, HEADER_KEYS) > 1


def format_locations(locations: Sequence[str]) -> str:
    return ", ".join(locations[:_MAX_LISTED_LOCATIONS]) + (", …" if len(locations) > _MAX_LISTED_LOCATIONS else "")


def describe_skipped(locations: Sequence[str], noun: str, reason: str = "") -> list[str]:
    """Return one note, or none if `locations` is empty."""
    subject = f"{format_count(len(locations), noun)} {reason}".strip()
    return [f"Left out {subject} ({format_locations(locations)})."] if locations else []


def read_nonblank_lines(file_name: str, lines: Iterable[NumberedRow]) -> list[NumberedRow]:
    """Return the nonblank `lines`. Raise RowLimitError for `file_name` without reading past the row limit."""
    max_line_count = MAX_ROWS + MAX_HEADER_SEARCH_ROWS
    nonblank_lines = list(islice((line for line in lines if not all(map(is_blank, line[1]))), max_line_count + 1))
    if len(nonblank_lines) > max_line_count:
        raise RowLimitError(file_name)
    return nonblank_lines


def find_header_index(lines: Sequence[NumberedRow], prompt_keys: Collection[str]) -> int:
    """Return the header's index in `lines`: prefer a match of `prompt_keys`, then more known keys, then width."""

    def rank_line(index: int) -> tuple[int, int]:
        cells = lines[index][1]
        key_count = count_keys(cells, {*prompt_keys, *HEADER_KEYS}) if is_header(cells, prompt_keys) else 0
        # Blank cells count, because a first column of row numbers often has no heading.
        return key_count, max(number for number, cell in enumerate(cells, 1) if not is_blank(cell))

    return max(range(min(len(lines), MAX_HEADER_SEARCH_ROWS)), key=rank_line)


def build_table(
    file_name: str, lines: Sequence[NumberedRow], prompt_keys: Collection[str], *, overflow_remedy: str | None = None
) -> DatasetTable:
    """`lines` has no blank line. With `overflow_remedy`, a row that is wider than the header is an error."""
    if not lines:
        return DatasetTable((), ())
    header_index = find_header_index(lines, prompt_keys)
    header_number, header = lines[header_index]
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{file_name} has more than {MAX_COLUMNS} columns. Keep those that the prompts need.")
    keys = [get_column_key(cell) for cell in header]
    if duplicates := [key for key in (*prompt_keys, "system", "expected", "answer", "tags") if keys.count(key) > 1]:
        raise InputError(f'{file_name} has two columns named "{duplicates[0]}". Rename one.')
    columns = [str(cell).strip() for cell in header if not is_blank(cell)]
    records, repeated_headers = [], []
    for number, cells in lines[header_index + 1 :]:
        if overflow_remedy and (extra_cells := [cell for cell in cells[len(keys) :] if not is_blank(cell)]):
            raise InputError(
                f"{file_name}, row {number} has more cells than the header, "
                f'from "{truncate_line(str(extra_cells[0]), 40)}". {overflow_remedy}'
            )
        # Concatenated files repeat their header. In a single column, the same word may be a prompt.
        if len(columns) > 1 and get_column_key(cells[0]) == keys[0] and list(map(get_column_key, cells)) == keys:
            repeated_headers.append(f"row {number}")
        else:
            records.append((f"row {number}", {key: cell for key, cell in zip(keys, cells, strict=False) if key}))
    notes = [f"The header is in row {header_number}, and the rows above it are left out."] if header_index else []
    return DatasetTable(columns, records, notes + describe_skipped(repeated_headers, "repeated header"))


def build_table_from_values(file_name: str, values: Sequence[tuple[str, object]]) -> DatasetTable:
    """Build a table from `values`, which are (location, value) pairs. A value is a prompt or a mapping of fields."""
    columns: dict[str, str] = {}
    records: list[TableRecord] = []
    for location, value in values:
        fields = {"prompt": value} if isinstance(value, str) else value
        if not isinstance(fields, Mapping):
            raise InputError(f'{file_name}, {location} is neither text nor an object. Write it as {{"prompt": "…"}}.')
        # A promptfoo test case nests its columns under "vars".
        if isinstance(variables := fields.get("vars"), Mapping):
            fields = {**{name: field for name, field in fields.items() if name != "vars"}, **variables}
        fields = {name: field for name, field in fields.items() if get_column_key(name)}
        columns |= {get_column_key(name): str(name) for name in fields}
        if len(columns) > MAX_COLUMNS:
            raise InputError(f"{file_name} has more than {MAX_COLUMNS} fields. Keep those that the prompts need.")
        record = {get_column_key(name): field for name, field in fields.items()}
        if conflicts := [name for name, field in fields.items() if record[get_column_key(name)] is not field]:
            raise InputError(
                f'{file_name}, {location} has two fields named "{conflicts[0]}", ignoring case. Rename one.'
            )
        records.append((location, record))
    return DatasetTable(list(columns.values()), records)
