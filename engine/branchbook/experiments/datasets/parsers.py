"""Decoding a prompt set's file and choosing the reader for its format."""

import re
from collections.abc import Collection
from itertools import islice
from json import JSONDecodeError
from pathlib import PurePath

from branchbook.core.errors import InputError
from branchbook.core.json_stream import JsonParseError, JsonStream
from branchbook.core.text_decoding import decode_text, describe_detected_encoding, detect_encoding
from branchbook.experiments.datasets.delimited import NO_DELIMITER, find_header_delimiter, read_delimited
from branchbook.experiments.datasets.documents import (
    convert_setext_headings,
    iter_blocks,
    read_document,
    read_pipe_table,
    strip_front_matter,
)
from branchbook.experiments.datasets.table import (
    MAX_BYTES,
    MAX_HEADER_SEARCH_ROWS,
    MAX_ROWS,
    DatasetTable,
    JsonFloat,
    RowLimitError,
    build_table_from_values,
    count_keys,
    describe_skipped,
)

_DELIMITED_SUFFIXES = ("csv", "tsv")
_JSON_SUFFIXES = ("jsonl", "ndjson", "json")
_MARKDOWN_SUFFIXES = ("md", "markdown")
_WORKBOOK_SUFFIXES = ("xlsx", "xlsm")
SUFFIXES = (*_DELIMITED_SUFFIXES, *_WORKBOOK_SUFFIXES, *_JSON_SUFFIXES, "txt", *_MARKDOWN_SUFFIXES)
_UNSUPPORTED_SUFFIXES = ("xls", "ods", "numbers", "doc", "docx", "pdf", "rtf", "parquet", "zip", "gz", "yaml", "yml")

# A first line of short names with no space after their delimiters is a header, not a prompt.
_HEADINGS = re.compile(r"\w[\w ]{0,30}(?:[,;\t]\w[\w ]{0,30})+\n")
_STRING_OR_TRAILING_COMMA = re.compile(r'("(?:[^"\\\n]|\\.)*+")|,(?=\s*[}\]])')
_JSON_WRAPPER_KEYS = ("prompts", "rows", "data", "items", "examples", "tests", "questions")
# In a double-byte encoding, up to this fraction of the non-ASCII lines may be valid UTF-8 by chance.
_CHANCE_UTF8_FRACTION = 0.25


def read_table(file_name: str, data: bytes, prompt_keys: Collection[str], encoding: str | None = None) -> DatasetTable:
    """Parse `data` by its content and the suffix of `file_name`. An `encoding` of None is detected.

    `prompt_keys` has the keys of the columns that prompts are built from, which identify the header.
    """
    if len(data) > MAX_BYTES:
        raise InputError(f"{file_name} is over the limit of {MAX_BYTES // 1024**2} MB. Split it into several files.")
    if not data:
        return DatasetTable((), ())
    suffix = PurePath(file_name).suffix.lower().lstrip(".")
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(f"A .{suffix} file cannot be read as a prompt set. Save {file_name} as XLSX, CSV or text.")
    if suffix in _WORKBOOK_SUFFIXES or data.startswith(b"PK\x03\x04"):
        from branchbook.experiments.datasets.workbook import read_workbook

        return read_workbook(file_name, data, prompt_keys)
    codec = encoding or detect_encoding(data, file_name)
    text, notes = decode_text(data, file_name, codec), []
    if not (encoding or data.isascii()) and (note := describe_detected_encoding(codec)):
        _reject_mixed_encodings(file_name, data, is_single_byte=len(text) == len(data))
        notes.append(note)
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    return _read_text(file_name, text, suffix, prompt_keys).prepend_notes(notes)


def _reject_mixed_encodings(file_name: str, data: bytes, *, is_single_byte: bool) -> None:
    """No single encoding decodes a file that was concatenated from UTF-8 and a legacy code page."""
    lines = {number: line for number, line in enumerate(data.splitlines(), 1) if not line.isascii()}
    utf8_lines = {number for number, line in lines.items() if line.decode(errors="ignore").encode() == line}
    legacy_lines = lines.keys() - utf8_lines
    if legacy_lines and len(utf8_lines) > (0 if is_single_byte else len(lines) * _CHANCE_UTF8_FRACTION):
        raise InputError(
            f"{file_name} mixes encodings: line {min(legacy_lines):,} is not UTF-8, but line {min(utf8_lines):,} is. "
            "Save all of it as UTF-8, or set the encoding.",
            hint="encoding",
        )


def _read_text(file_name: str, text: str, suffix: str, prompt_keys: Collection[str]) -> DatasetTable:
    has_known_suffix = suffix in SUFFIXES
    # Piped text has no suffix, so its front matter is what identifies it as Markdown.
    body = strip_front_matter(text) if suffix in _MARKDOWN_SUFFIXES or not has_known_suffix else text
    is_markdown = suffix in _MARKDOWN_SUFFIXES or body is not text
    if table := _read_fenced_data(file_name, body, suffix, prompt_keys):
        return table
    if suffix in _JSON_SUFFIXES or (not has_known_suffix and body.lstrip().startswith(("{", "["))):
        return _read_json(file_name, body)
    if suffix in _DELIMITED_SUFFIXES and find_header_delimiter(body, prompt_keys) != "|":
        return read_delimited(file_name, body, prompt_keys)
    blocks = list(iter_blocks(convert_setext_headings(body) if is_markdown else body))
    unfenced_text = "\n".join(block.text for block in blocks[:MAX_HEADER_SEARCH_ROWS] if not block.is_fenced)
    delimiter = find_header_delimiter(unfenced_text, prompt_keys)
    if table := read_pipe_table(file_name, blocks, prompt_keys):
        return table
    if delimiter not in (None, NO_DELIMITER) or (not has_known_suffix and _HEADINGS.match(body)):
        return read_delimited(file_name, body, prompt_keys)
    return read_document(file_name, blocks, prompt_keys, is_markdown=is_markdown)


def _read_fenced_data(file_name: str, text: str, suffix: str, prompt_keys: Collection[str]) -> DatasetTable | None:
    """Read CSV or JSON that was pasted with its code fence. Return None if the fence is a part of a prompt."""
    blocks = list(islice(iter_blocks(text), MAX_HEADER_SEARCH_ROWS))
    fences = [block for block in blocks if block.is_fenced]
    if len(fences) != 1 or len(blocks) == MAX_HEADER_SEARCH_ROWS:
        return None
    fence = fences[0]
    preamble, code = text[: fence.match.start()], fence.match["code"]
    is_inside_data = preamble.count('"') % 2 or re.search(r"^\s*[\[{]|^---", preamble, re.MULTILINE)
    if is_inside_data or find_header_delimiter(preamble, prompt_keys):
        return None
    # Blank lines replace the preamble, so that line numbers do not change.
    padded_code = "\n" * fence.line_number + code
    has_prompt_field = count_keys(re.findall(r'"([^"\n]*)"\s*:', code), prompt_keys)
    if code.lstrip().startswith(("{", "[")) and (suffix in _JSON_SUFFIXES or has_prompt_field or len(blocks) == 1):
        table = _read_json(file_name, padded_code)
    elif suffix in _DELIMITED_SUFFIXES or find_header_delimiter(code.lstrip().partition("\n")[0], prompt_keys):
        table = _read_text(file_name, padded_code, "csv", prompt_keys)
    else:
        return None
    skipped = [block.location for block in blocks if not block.is_fenced]
    return table.prepend_notes(describe_skipped(skipped, "line", "outside the fence"))


def _read_json(file_name: str, text: str) -> DatasetTable:
    """Read one document or many, each on one line or spread over several."""
    documents = JsonStream(text, parse_float=JsonFloat).iter_documents()
    try:
        values = [(f"line {number}", value) for number, value in islice(documents, MAX_ROWS + 1)]
    except JsonParseError as error:
        if not isinstance(cause := error.__cause__, JSONDecodeError):
            raise InputError(f"{file_name}: {error}. Simplify it.") from None
        # A space replaces each comma, so that positions do not change.
        if (repaired := _STRING_OR_TRAILING_COMMA.sub(lambda token: token[1] or " ", text)) != text:
            return _read_json(file_name, repaired)
        position = f"line {cause.lineno}, column {cause.colno}"
        raise InputError(f"{file_name} is not valid JSON at {position}: {cause.msg}. Correct that.") from None
    if len(values) == 1 and (items := _unwrap_list(values[0][1])) is not None:
        values = [(f"item {number}", item) for number, item in enumerate(items[: MAX_ROWS + 1], 1)]
    if len(values) > MAX_ROWS:
        raise RowLimitError(file_name)
    return build_table_from_values(file_name, values)


def _unwrap_list(document: object) -> list[object] | None:
    """Return the items of a list, or of an object that wraps one, such as {"prompts": […]}."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else None
    lists = [item for key, item in document.items() if isinstance(item, list) and key.casefold() in _JSON_WRAPPER_KEYS]
    return lists[0] if len(lists) == 1 and not count_keys(document, ["prompt"]) else None
