"""Parsing generated and handwritten CSV and TSV."""

import csv
import io
import re
import threading
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from branchbook.core.errors import InputError
from branchbook.core.formatting import truncate_line
from branchbook.experiments.datasets.table import (
    MAX_BYTES,
    MAX_HEADER_SEARCH_ROWS,
    ROLE_KEYS,
    CellError,
    DatasetTable,
    NumberedRow,
    build_table,
    find_header_index,
    format_locations,
    get_column_key,
    is_header,
    read_nonblank_lines,
)

# The delimiter of a single-column table, whose commas are part of its text.
NO_DELIMITER = "\x1f"

_DELIMITERS = ",;\t|"
_SNIFF_SAMPLE_CHARACTERS = 4000
_SPACED_HEADINGS = re.compile(r'\w+(?:[,;] \w+(?: \w+)?)+|"[^"]+"(?:[,;] "[^"]+")+')
_QUOTED_TEXT = re.compile(r'"[^"]*"')
# A cell that ends like this is complete, so the delimiter after it is not punctuation.
_COMPLETE_CELL = re.compile(r"(?:[?!.:]|\A\s*)\Z")
# What a spreadsheet exports for a formula that failed.
_ERROR_CODES = frozenset({"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#ERROR!"})
# Exporters write ="02134" so that a spreadsheet displays 02134 and not 2134.
_TEXT_FORMULA = re.compile(r'="(\d[^"]*)"')
_QUOTING_REMEDY = "Put double quotes around any text that holds the separator."
_field_size_lock = threading.Lock()


def find_header_delimiter(text: str, prompt_keys: Collection[str]) -> str | None:
    """Return the delimiter of a header in `text` that matches `prompt_keys` or known column keys, or None.

    Counting delimiters is unreliable, because prose has many commas.
    """
    lines = list(
        islice((line[:_SNIFF_SAMPLE_CHARACTERS] for line in io.StringIO(text) if line.strip()), MAX_HEADER_SEARCH_ROWS)
    )
    widths = {}
    for delimiter in (NO_DELIMITER, *_DELIMITERS):
        candidates = (line for line in lines if not _is_prose(line, delimiter))
        rows = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in candidates)
        if header := max((row for row in rows if is_header(row, prompt_keys)), key=len, default=None):
            widths[delimiter] = len(header)
    return max(widths, key=widths.__getitem__, default=None)


def read_delimited(file_name: str, text: str, prompt_keys: Collection[str]) -> DatasetTable:
    parser = _DelimitedParser(file_name, text, find_header_delimiter(text, prompt_keys) or _sniff_delimiter(text))
    # The field size limit is global to the process, so it is raised only while this file is parsed.
    with _field_size_lock:
        previous_limit = csv.field_size_limit(max(MAX_BYTES, csv.field_size_limit()))
        try:
            lines = read_nonblank_lines(file_name, parser.iter_lines())
        finally:
            csv.field_size_limit(previous_limit)
    table = build_table(file_name, lines, prompt_keys, overflow_remedy=_QUOTING_REMEDY)
    if len(table.columns) < 2:
        return table
    lines = lines[find_header_index(lines, prompt_keys) :]
    parser.check_unquoted_punctuation(lines, {*prompt_keys, *ROLE_KEYS["system"], *ROLE_KEYS["expected"]})
    return table.prepend_notes(parser.check_multiline_cells(len(lines[0][1])))


def _parse_cell(cell: str) -> str | CellError:
    if cell in _ERROR_CODES:
        return CellError(cell)
    return match[1] if (match := _TEXT_FORMULA.fullmatch(cell)) else cell


def _is_prose(line: str, delimiter: str) -> bool:
    """For example "Define token, prompt, and context", which names a column only by chance."""
    return _is_spaced(line, delimiter) and not _SPACED_HEADINGS.fullmatch(line.strip())


def _is_spaced(text: str, delimiter: str) -> bool:
    return delimiter in ",;" and 0 < text.count(delimiter) == text.count(f"{delimiter} ")


def _sniff_delimiter(text: str) -> str:
    try:
        return csv.Sniffer().sniff(text[:_SNIFF_SAMPLE_CHARACTERS], _DELIMITERS).delimiter
    except csv.Error:
        return ","


class _DelimitedParser:
    """Parses one row at a time and keeps each row's source lines, so that ambiguous rows can be reported."""

    def __init__(self, file_name: str, text: str, delimiter: str) -> None:
        self._file_name, self._delimiter = file_name, delimiter
        self._source_lines = io.StringIO(text).readlines()
        self._padded_quote = re.compile(f'{re.escape(delimiter)} +"')
        self._sources_by_row: dict[int, list[str]] = {}

    def iter_lines(self) -> Iterator[NumberedRow]:
        start = row_number = 0
        while start < len(self._source_lines):
            row_number += 1
            cells, line_count = self._parse_row(start, row_number)
            if cells:
                self._sources_by_row[row_number] = self._source_lines[start : start + line_count]
                yield row_number, list(map(_parse_cell, cells))
            start += line_count

    def check_multiline_cells(self, column_count: int) -> list[str]:
        """Find stray quotes that joined several rows. Raise for TSV, which is often unquoted; return notes for CSV."""
        suspect_rows = [
            f"row {row_number}"
            for row_number, source in self._sources_by_row.items()
            if len(source) > 1
            and all(line.count(self._delimiter) == column_count - 1 and line[0] != "\t" for line in source)
        ]
        if suspect_rows and self._delimiter == "\t":
            raise InputError(
                f"{self._file_name}, {suspect_rows[0]} opens a double quote that closes on a later line, which would "
                'join several rows into one. If the quote is text, put quotes around its cell and write it as "". '
                "If the cell does span lines, save the file as CSV or XLSX."
            )
        note = f"A quoted cell spans lines that look like separate rows ({format_locations(suspect_rows)})."
        return [f"{note} Each is read as one row: check for a stray double quote."] if suspect_rows else []

    def check_unquoted_punctuation(self, lines: Sequence[NumberedRow], text_keys: Collection[str]) -> None:
        """Raise if a sentence's own comma split it into two cells. `lines` starts with the header."""
        if self._delimiter not in ",;":
            return
        (header_number, header), *rows = lines
        if not any(isinstance(cell, str) and cell[:1] == " " for _, cells in rows for cell in cells):
            return
        unquoted = {number: _QUOTED_TEXT.sub("?", "".join(self._sources_by_row[number])) for number, _ in lines}
        spaced_count = sum(
            _is_spaced(unquoted[row_number], self._delimiter) for row_number, cells in rows if len(cells) == len(header)
        )
        # Some people type a space after every delimiter.
        if f"{self._delimiter} " in unquoted[header_number] or spaced_count > max(1, len(rows) * 0.8):
            return
        text_indexes = [index for index, cell in enumerate(header) if get_column_key(cell) in text_keys]
        for number, _ in rows:
            cells = unquoted[number].split(self._delimiter)
            for index in (index for index in text_indexes if index + 1 < len(cells)):
                if re.match(r" [^\s?]", cells[index + 1]) and not _COMPLETE_CELL.search(cells[index]):
                    sentence = truncate_line(self._delimiter.join(cells[index : index + 2]), 60)
                    raise InputError(
                        f'{self._file_name}, row {number} has an unquoted "{self._delimiter}" that splits '
                        f'"{sentence}" into two cells. {_QUOTING_REMEDY} If they are two cells, remove the space.'
                    )

    def _parse_row(self, start: int, row_number: int) -> tuple[list[str], int]:
        """Return the cells of the row that begins at line index `start`, and its number of source lines."""
        line = self._source_lines[start]
        reader = csv.reader(
            map(self._source_lines.__getitem__, range(start, len(self._source_lines))),
            delimiter=self._delimiter,
            skipinitialspace=self._padded_quote.search(line) is not None,
            # Otherwise an unclosed quote would consume the rows after it.
            strict=True,
        )
        try:
            return next(reader), reader.line_num
        except csv.Error:
            cells = line.removesuffix("\n").split(self._delimiter)
        # The quotes are text, as in: "Hello" in French?
        if self._delimiter == "\t" or not any(cell.count('"') % 2 for cell in cells):
            return cells, 1
        raise InputError(
            f"{self._file_name}, row {row_number} has a double quote that is not closed, or text after a closing one. "
            'Put quotes around the whole cell, and write each one inside it as "".'
        )
