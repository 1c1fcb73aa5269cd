"""Reading an XLSX sheet as a spreadsheet program displays it."""

import io
import re
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator
from decimal import ROUND_HALF_UP, Decimal
from functools import cache, lru_cache
from itertools import islice
from typing import Any
from xml.etree.ElementTree import Element

import xlfmt
from openpyxl import load_workbook
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils.datetime import CALENDAR_MAC_1904

# The public read-only API omits merged ranges, hidden rows and uncalculated formulas.
from openpyxl.worksheet._reader import FORMULA_TAG, INLINE_STRING, WorkSheetParser
from openpyxl.xml.constants import SHEET_MAIN_NS

from branchbook.core.errors import InputError
from branchbook.experiments.datasets.table import (
    MAX_BYTES,
    MAX_COLUMNS,
    MAX_HEADER_SEARCH_ROWS,
    CellError,
    DatasetTable,
    NumberedRow,
    build_table,
    describe_skipped,
    format_locations,
    format_value,
    is_blank,
    is_header,
    read_nonblank_lines,
)

_MAX_UNPACKED_BYTES = 4 * MAX_BYTES
# XLSX writes a control character as _xHHHH_.
_ESCAPED_CHARACTER = re.compile(r"_x(00[01][0-9A-Fa-f]|005[Ff])_")
# These built-in formats follow the viewer's regional settings, which the file does not record.
_REGIONAL_FORMATS = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd h:mm"}
# xlfmt drops the dots of a date format such as dd.mm.yyyy unless they are escaped.
_DATE_DOT = re.compile(r"(?<=[dmyh])\.(?![^\"]*\"(?:[^\"]*\"[^\"]*\")*[^\"]*$)", re.IGNORECASE)
_FIXED_POINT_FORMAT = re.compile(r"(?:#(?P<separator>,)##)?0(?:\.(?P<decimals>0{1,10}))?(?P<percent>%?)")
_TEXT_TAG = f"{{{SHEET_MAIN_NS}}}t"
_TRUE_ATTRIBUTES = ("1", "true")


def read_workbook(file_name: str, data: bytes, prompt_keys: Collection[str]) -> DatasetTable:
    """Read the first visible sheet in `data` with a header that matches `prompt_keys`, or else the first nonempty."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > _MAX_UNPACKED_BYTES:
                limit = _MAX_UNPACKED_BYTES // 1024**2
                raise InputError(f"{file_name} unpacks to over {limit} MB. Split it, or use CSV.")
        with warnings.catch_warnings(action="ignore"):
            workbook = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            sheet, notes = _select_sheet(workbook, prompt_keys)
            lines, sheet_notes = _SheetReader(sheet).read_visible_lines(file_name)
    except InputError:
        raise
    except Exception:
        # openpyxl raises whatever its zip, XML and value parsers do.
        raise InputError(
            f"{file_name} is not a readable XLSX workbook. Remove any password, and save it again."
        ) from None
    return build_table(file_name, lines, prompt_keys).prepend_notes([*notes, *sheet_notes])


@lru_cache(maxsize=4096, typed=True)
def _format_number(value: object, number_format: str, is_1904: bool) -> str:
    # xlfmt parses the format again for each cell, so the most common formats bypass it.
    if type(value) in (int, float) and (match := _FIXED_POINT_FORMAT.fullmatch(number_format)):
        number = Decimal(str(value)).scaleb(2 if match["percent"] else 0)
        rounded = number.quantize(Decimal(f"0.{match['decimals'] or ''}"), ROUND_HALF_UP)
        return f"{rounded:z{match['separator'] or ''}f}{match['percent']}"
    return " ".join(xlfmt.format_value(value, number_format, date1904=is_1904).split())


def _select_sheet(workbook: Any, prompt_keys: Collection[str]) -> tuple[Any, list[str]]:
    sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
    first_lines = {sheet: list(islice(_SheetReader(sheet).iter_lines(), MAX_HEADER_SEARCH_ROWS)) for sheet in sheets}

    def rank_sheet(sheet: Any) -> tuple[bool, bool]:
        return any(is_header(cells, prompt_keys) for _, cells in first_lines[sheet]), bool(first_lines[sheet])

    selected = max(sheets, key=rank_sheet)
    has_other_sheets = sum(map(bool, first_lines.values())) > 1
    return selected, [f'Only the sheet "{selected.title}" is read.'] if has_other_sheets else []


class _SheetReader(WorkSheetParser):  # type: ignore[misc]
    def __init__(self, sheet: Any) -> None:
        super().__init__(sheet._get_source(), sheet._shared_strings, data_only=True)
        self._sheet = sheet
        self._get_number_format = cache(self._read_number_format)

    def parse_cell(self, element: Element) -> dict[str, Any]:
        # openpyxl builds a rich text object even for a plain inline string, which takes several times as long.
        text_element = element.find(INLINE_STRING)
        if text_element is not None and len(text_element) == 1 and text_element[0].tag == _TEXT_TAG:
            element.remove(text_element)
            return {**super().parse_cell(element), "value": text_element[0].text}
        cell: dict[str, Any] = super().parse_cell(element)
        # A formula whose saved result is empty text has the type "str".
        if cell["value"] is None and cell["data_type"] == "n" and element.find(FORMULA_TAG) is not None:
            cell.update(data_type="e", value="a formula with no saved value")
        return cell

    def iter_lines(self) -> Iterator[NumberedRow]:
        """Yield the rows that have a value, including hidden ones."""
        for row_number, cells in self.parse():
            values = {
                cell["column"]: text
                for cell in cells
                if cell["column"] <= MAX_COLUMNS
                and cell["value"] is not None
                and not is_blank(text := self._format_cell(cell))
            }
            if values:
                yield row_number, [values.get(column) for column in range(1, max(values) + 1)]

    def read_visible_lines(self, file_name: str) -> tuple[list[NumberedRow], list[str]]:
        """Return the visible rows with merged cells filled in, and notes on the rows that were left out."""
        rows = {number: list(cells) for number, cells in read_nonblank_lines(file_name, self.iter_lines())}
        title_rows = self._fill_merged_cells(rows)
        hidden_rows = [
            number for number in rows if self.row_dimensions.get(str(number), {}).get("hidden") in _TRUE_ATTRIBUTES
        ]
        notes = describe_skipped([f"row {number}" for number in hidden_rows], "hidden row")
        notes += describe_skipped([f"row {number}" for number in title_rows], "title", "merged across all columns")
        if hidden_columns := [
            f"column {letter}"
            for letter, column in self.column_dimensions.items()
            if column.get("hidden") in _TRUE_ATTRIBUTES
        ]:
            notes.append(f"Hidden columns are read too (from {format_locations(hidden_columns)}).")
        skipped = {*hidden_rows, *title_rows}
        return [(number, cells) for number, cells in rows.items() if number not in skipped], notes

    def _fill_merged_cells(self, rows: dict[int, list[object]]) -> list[int]:
        """Copy each merged value down its rows. Return the numbers of rows that are one cell across all columns."""
        row_numbers, title_rows = sorted(rows), []
        used_columns = {column for cells in rows.values() for column, cell in enumerate(cells, 1) if cell is not None}
        for merged in self.merged_cells.mergeCell if self.merged_cells else ():
            column, first_row = merged.min_col, rows.get(merged.min_row, [])
            if column > len(first_row):
                continue
            if len(used_columns) > 1 and column <= min(used_columns) and merged.max_col >= max(used_columns):
                title_rows.append(merged.min_row)
                continue
            start, end = bisect_left(row_numbers, merged.min_row), bisect_right(row_numbers, merged.max_row)
            for cells in (rows[number] for number in row_numbers[start:end]):
                cells += [None] * (column - len(cells))
                cells[column - 1] = first_row[column - 1]
        return sorted(title_rows)

    def _read_number_format(self, style_id: int) -> str:
        number_format = ReadOnlyCell(self._sheet, 1, 1, None, style_id=style_id).number_format
        return _DATE_DOT.sub(r"\\.", _REGIONAL_FORMATS.get(number_format, number_format))

    def _format_cell(self, cell: dict[str, Any]) -> str | CellError:
        value = cell["value"]
        if cell["data_type"] == "e":
            return CellError(value)
        if isinstance(value, str):
            return _ESCAPED_CHARACTER.sub(lambda match: chr(int(match[1], 16)), value).replace("\r\r\n", "\n")
        number_format = self._get_number_format(cell["style_id"])
        if number_format in ("General", "@") and not isinstance(value, bool):
            # The digits that General displays depend on the column's width, so use those of the formula bar.
            return format_value(value)
        is_1904 = self._sheet.parent.epoch == CALENDAR_MAC_1904
        try:
            return _format_number(value, number_format, is_1904)
        except ArithmeticError, ValueError:
            return CellError(f"{value} does not fit the format {number_format}")
