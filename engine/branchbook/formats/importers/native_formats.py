"""Recognising and reading what Branchbook itself wrote: a notebook, a shared page, or a colleague's votes."""

import gzip
import json
import re
import zlib
from base64 import b64decode
from collections.abc import Callable
from dataclasses import replace
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from typing import IO

from branchbook.core.errors import InputError
from branchbook.core.feedback import Vote
from branchbook.core.notebook_archive import NotebookArchive
from branchbook.core.text_decoding import decode_text
from branchbook.formats.attachment_references import collect_tree_digests
from branchbook.formats.importers.votes_file import read_votes
from branchbook.formats.notebook_file import build_corrupt_file_error, read_notebook

MAX_NATIVE_FILE_BYTES = 512 * 1024**2

_SNIFF_BYTES = 64 * 1024
_FIRST_CHARACTER = re.compile(rb"[\xef\xbb\xbf\xfe\xff\s]*(.?)")
_JSON_SIGNATURE = re.compile(rb'"branchbook"\s*:\s*"(?:notebook|votes)"')
_PAGE_SIGNATURE = re.compile(rb"<html\s[^<>]*\bdata-branchbook\b", re.IGNORECASE)
_BALLOT_SIGNATURE = re.compile(r"""<html\s[^<>]*\bdata-branchbook=["']?ballot\b""", re.IGNORECASE)
# All text in a page is escaped, so these can only be its own tags. Tools may reorder and requote attributes.
_EMBEDDED_NOTEBOOK = re.compile(r"""<script\s[^<>]*\bid=["']?bb-notebook\b[^<>]*>([^<]*)</script""", re.IGNORECASE)
_EMBEDDED_ATTACHMENT = re.compile(r"""<(?:a|image)\s[^<>]*?\bhref=["']?data:[\w/-]+;base64,([\w+/=]*)""", re.IGNORECASE)


def read_native_file(path: Path) -> NotebookArchive | list[Vote] | None:
    """Return None if `path` is not a Branchbook file. In that case only its head and tail are read."""
    try:
        return read_native_stream(path.name, path.stat().st_size, lambda: path.open("rb"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its path and permissions.") from None


def read_native_stream(
    file_name: str, size: int, open_file: Callable[[], IO[bytes]]
) -> NotebookArchive | list[Vote] | None:
    with open_file() as file:
        head, tail = _read_head_and_tail(file, size)
        match = _FIRST_CHARACTER.match(head)
        first = match[1] if match else b""
        is_page = first == b"<" and _PAGE_SIGNATURE.search(head)
        if not is_page and not (first == b"{" and _JSON_SIGNATURE.search(head + tail)):
            return None
        if size > MAX_NATIVE_FILE_BYTES:
            raise _build_size_error(file_name)
        file.seek(0)
        text = decode_text(file.read(), file_name)
    return _read_page(text, file_name) if is_page else _read_json(text, file_name)


def _read_head_and_tail(file: IO[bytes], size: int) -> tuple[bytes, bytes]:
    """Remove NUL bytes, so that the signatures also match in UTF-16."""
    head = file.read(_SNIFF_BYTES)
    file.seek(max(len(head), size - _SNIFF_BYTES))
    return head.replace(b"\0", b""), file.read(_SNIFF_BYTES).replace(b"\0", b"")


def _read_json(text: str, file_name: str) -> NotebookArchive | list[Vote] | None:
    try:
        document = json.loads(text)
    except ValueError as error:
        raise build_corrupt_file_error(file_name, f"its JSON is broken or cut short ({error})") from None
    except RecursionError:
        raise build_corrupt_file_error(file_name, "its JSON is nested too deeply") from None
    match document:
        case {"branchbook": "notebook"}:
            return read_notebook(document, file_name)
        case {"branchbook": "votes"}:
            return read_votes(document, file_name)
    return None


def _decompress_notebook(encoded: str, file_name: str) -> str:
    try:
        with gzip.open(BytesIO(b64decode(encoded))) as file:
            data = file.read(MAX_NATIVE_FILE_BYTES + 1)
        if len(data) > MAX_NATIVE_FILE_BYTES:
            raise _build_size_error(file_name)
        return data.decode()
    except ValueError, OSError, EOFError, zlib.error:
        raise build_corrupt_file_error(file_name, "the notebook inside it cannot be unpacked") from None


def _build_size_error(file_name: str) -> InputError:
    limit = MAX_NATIVE_FILE_BYTES // 1024**2
    return InputError(
        f"{file_name} holds over the limit of {limit} MB. Export it again in parts, or without attachments."
    )


def _read_page(text: str, file_name: str) -> NotebookArchive:
    if _BALLOT_SIGNATURE.search(text):
        raise InputError(
            f"{file_name} is a blind ballot, which holds no notebook. Open it in a browser to vote. "
            "Its author then imports the votes file that it saves."
        )
    embedded = _EMBEDDED_NOTEBOOK.search(text)
    if not embedded or not isinstance(
        archive := _read_json(_decompress_notebook(embedded[1], file_name), file_name), NotebookArchive
    ):
        raise build_corrupt_file_error(
            file_name,
            "the notebook inside it is missing. It may have been cut short, or a mail filter removed its scripts",
        )
    # Each attachment is embedded once, where the page displays it.
    try:
        embedded_blobs = {sha256(data).hexdigest(): data for data in map(b64decode, _EMBEDDED_ATTACHMENT.findall(text))}
    except ValueError:
        raise build_corrupt_file_error(file_name, "an attachment is not valid base64") from None
    referenced_digests = collect_tree_digests(archive.tree)
    return replace(
        archive,
        blobs={
            **archive.blobs,
            **{digest: data for digest, data in embedded_blobs.items() if digest in referenced_digests},
        },
    )
