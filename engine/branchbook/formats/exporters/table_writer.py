"""Tables as CSV or Parquet files. Make one with `pyarrow.Table.from_pylist` or `from_pandas`."""

import codecs
import csv
import io
import json
import math
import os
import re
from collections.abc import Iterator
from datetime import date, time
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from branchbook.core.errors import InputError
from branchbook.core.formatting import replace_control_characters
from branchbook.core.system.files import open_output_file

type TableFormat = Literal["csv", "parquet"]
MEDIA_TYPES: dict[TableFormat, str] = {"csv": "text/csv", "parquet": "application/vnd.apache.parquet"}

# What a spreadsheet would evaluate. Some accept the full-width signs too.
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
# Where the separator is not the comma, quotes protect nothing, and a cell starts after each separator or line break.
_SEPARATOR_BEFORE_FORMULA = re.compile(
    r"""
    [;|\t\n] (?=(?:"|[^\S\t\n])*+[=+\-@＝＋－＠])
    # A Markdown bullet or rule is exempt if its line has no function call and no external reference.
    (?!\ *[-+][-\ ](?:[^\n(!]++|(?<!\w)\(|!(?!\S)){0,50}+(?:\n|\Z))
    """,
    re.VERBOSE,
)
_OTHER_SEPARATOR = re.compile(r"[;|\t]")
_BATCH_SIZE = 4096


def detect_table_format(path: str | os.PathLike[str]) -> TableFormat:
    for name in MEDIA_TYPES:
        if Path(path).suffix.lower() == f".{name}":
            return name
    raise InputError(f"Cannot tell what to write to {path}. End its name with .csv or .parquet.")


def write_table(table: pa.Table, path: str | os.PathLike[str]) -> None:
    """Write `table` to `path` atomically. The suffix of `path` selects the format."""
    content = encode_table(table, detect_table_format(path))
    with open_output_file(path) as file:
        file.write(content)


def encode_table(table: pa.Table, table_format: TableFormat) -> bytes:
    return _encode_csv(table) if table_format == "csv" else _encode_parquet(table)


def iter_json_rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    """Yield each row of `table`, converted to JSON types."""
    for batch in table.to_batches(_BATCH_SIZE):
        try:
            columns = [column.to_pylist() for column in batch.columns]
        except OverflowError, ValueError:
            raise InputError("A date or time is outside the years 1 to 9999. Cast it to VARCHAR.") from None
        yield from zip(*(map(_to_json_value, column) for column in columns), strict=True)


def _to_json_value(value: Any) -> Any:
    match value:
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case Decimal():
            # DuckDB's sums of whole numbers arrive as decimals.
            return int(value) if value.as_tuple().exponent == 0 else float(value)
        case date() | time():
            return value.isoformat()
        case bytes():
            return value.hex()
        case dict():
            return {name: _to_json_value(item) for name, item in value.items()}
        case pa.MonthDayNano():
            return f"P{value.months}M{value.days}DT{value.nanoseconds / 1e9:.15g}S"
        case list() | tuple():
            return list(map(_to_json_value, value))
    return str(value)


def _encode_csv(table: pa.Table) -> bytes:
    text = io.StringIO()
    minimal_writer, quoting_writer = csv.writer(text), csv.writer(text, quoting=csv.QUOTE_STRINGS)
    for row in chain([table.column_names], iter_json_rows(table)):
        cells = [*map(_escape_cell, row)]
        # LibreOffice splits at several separators at once, except inside quotes.
        has_separator = any(isinstance(cell, str) and _OTHER_SEPARATOR.search(cell) for cell in cells)
        (quoting_writer if has_separator else minimal_writer).writerow(cells)
    content = text.getvalue().encode()
    # Without a byte-order mark, Excel reads UTF-8 as the system's legacy code page.
    return content if content.isascii() else codecs.BOM_UTF8 + content


def _escape_cell(value: Any) -> Any:
    if isinstance(value, list | dict | bool):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    text = _SEPARATOR_BEFORE_FORMULA.sub(r"\g<0>'", replace_control_characters(value))
    return f"'{text}" if _FORMULA.match(value) else text


def _encode_parquet(table: pa.Table) -> bytes:
    from pyarrow import parquet

    for index, field in enumerate(table.schema):
        if pa.types.is_interval(field.type):  # Arrow cannot write these to Parquet.
            table = table.set_column(
                index, field.name, pa.array(map(_to_json_value, table[index].to_pylist()), pa.string())
            )
    file = io.BytesIO()
    try:
        parquet.write_table(table, file, compression="zstd")
    except pa.ArrowNotImplementedError as error:
        raise InputError(f"Parquet cannot hold one of the columns ({error}). Cast it to VARCHAR, or use CSV.") from None
    return file.getvalue()
