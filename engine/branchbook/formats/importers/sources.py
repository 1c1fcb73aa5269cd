"""Import sources (a file, a zip or a directory) and the attachments in them."""

import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO

from branchbook.core.errors import InputError
from branchbook.core.formatting import truncate_line
from branchbook.core.json_codec import as_object, first_string, loads
from branchbook.core.messages import Image, Pdf, TextFile, Unknown
from branchbook.core.zip_errors import ZIP_READ_ERRORS
from branchbook.formats.importers import limits
from branchbook.formats.importers.readers.conversation import ImportedFile
from branchbook.runs.attachments import MAX_ATTACHMENT_BYTES, read_attachment

READ_ERRORS = (OSError, *ZIP_READ_ERRORS)

_CONVERSATIONS_FILE_NAME = re.compile(r"conversations(-\d+)?\.json", re.IGNORECASE)
# ChatGPT names a file ID.dat, or in older zips ID-SUFFIX. Takeout appends 16 hexadecimal digits to its name.
# No other file in a directory can be requested.
_ASSET_ID = re.compile(r"[^.]+(?=\.dat$)|file[-_][A-Za-z0-9]{8,}|.+-[0-9a-f]{16}(?:\.\w+)?$")
_ASSET_NAMES_FILE = "conversation_asset_file_names.json"
_NATIVE_FILE_NAME = re.compile(r"[^.].*\.(?:json|html?)", re.IGNORECASE)
# They hold contact details, and no conversation.
_PRIVATE_FILE_NAMES = ("user.json", "users.json")


@dataclass(frozen=True)
class SourceFile:
    name: str
    size: int
    open: Callable[[], IO[bytes]]


class ImportSource:
    def __init__(self, name: str, members: list[SourceFile], is_single: bool = False) -> None:
        if len(members) > limits.MAX_FILES:
            raise InputError(f"{name} holds over {limits.MAX_FILES:,} files. Import its conversations.json alone.")
        self.name, self._members = name, members
        conversation_files = [member for member in members if _CONVERSATIONS_FILE_NAME.fullmatch(member.name)]
        # If False, documents in an unknown format are silently ignored.
        self.expects_conversations = is_single or bool(conversation_files)
        self.documents = (
            members if is_single else conversation_files or [item for item in members if _can_be_json(item.name)]
        )
        self.native_candidates = (
            [] if self.expects_conversations else [item for item in members if _NATIVE_FILE_NAME.fullmatch(item.name)]
        )
        self.size = sum(member.size for member in self.documents)
        if self.size > limits.MAX_TEXT_BYTES:
            limit = limits.MAX_TEXT_BYTES // 10**9
            raise InputError(f"{name} holds over {limit} GB of conversations, which is the limit. Import it in parts.")

    def read_asset(self, asset_id: str) -> tuple[str, bytes] | None:
        """Return the name and content for `asset_id`, which is looked up among the members and never used as a path."""
        member = self._assets.get(asset_id)
        if member is None or (data := _read_member(member)) is None:
            return None
        return first_string(self._asset_names.get(member.name), self._asset_names.get(asset_id), member.name), data

    def has_asset(self, asset_id: str) -> bool:
        return asset_id in self._assets

    @cached_property
    def _assets(self) -> dict[str, SourceFile]:
        return {match[0]: member for member in self._members if (match := _ASSET_ID.match(member.name))}

    @cached_property
    def _asset_names(self) -> dict[str, object]:
        with suppress(StopIteration, ValueError):
            return as_object(
                loads(_read_member(next(item for item in self._members if item.name == _ASSET_NAMES_FILE)) or b"")
            )
        return {}


@contextmanager
def open_source(path: Path) -> Iterator[ImportSource]:
    with ExitStack() as exit_stack:
        try:
            source = _create_source(path, exit_stack)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise InputError(f"Cannot read {path}: {cause}. Check its path and permissions.") from None
        yield source


def _create_source(path: Path, exit_stack: ExitStack) -> ImportSource:
    if path.is_dir():
        paths = sorted(islice(path.rglob("*"), limits.MAX_FILES + 1))
        if len(paths) > limits.MAX_FILES:
            raise InputError(f"{path} holds over {limits.MAX_FILES:,} files. Give the export's own directory.")
        return ImportSource(
            path.name, [_describe_disk_file(item) for item in paths if item.is_file() and not item.is_symlink()]
        )
    member = _describe_disk_file(path)
    if not path.is_file():
        raise InputError(f"{path} is a device or a pipe. Save its content to a file and import that.")
    with member.open() as file:
        if file.read(2) != b"PK":
            return ImportSource(path.name, [member], is_single=True)
    try:
        archive = exit_stack.enter_context(zipfile.ZipFile(path))
    except (*READ_ERRORS, ValueError):
        raise InputError(f"{path.name} is a damaged or incomplete zip. Download it again.") from None
    return _create_zip_source(archive, member)


def _create_zip_source(archive: zipfile.ZipFile, zip_file: SourceFile) -> ImportSource:
    """`zipfile` never reads past the size that a member declares, so the declared sizes can be trusted."""
    infos = sorted((info for info in archive.infolist() if info.filename[-1:] != "/"), key=lambda info: info.filename)
    if any(info.flag_bits & 1 for info in infos):
        raise InputError(f"{zip_file.name} needs a password. Unpack it, and import the directory.")
    if sum(info.file_size for info in infos) > max(
        limits.SMALL_ZIP_BYTES, zip_file.size * limits.MAX_COMPRESSION_RATIO
    ):
        raise InputError(
            f"{zip_file.name} unpacks to over {limits.MAX_COMPRESSION_RATIO} times its size, which no real export "
            "does. If you trust it, unpack it and import the directory."
        )
    members = [
        SourceFile(PurePosixPath(info.filename.replace("\\", "/")).name, info.file_size, partial(archive.open, info))
        for info in infos
    ]
    return ImportSource(zip_file.name, members)


def _describe_disk_file(path: Path) -> SourceFile:
    return SourceFile(first_string(path.name), path.stat().st_size, lambda: path.open("rb"))


def _can_be_json(name: str) -> bool:
    """AI Studio's files have no extension, though their names may hold a dot."""
    has_other_suffix = re.search(r"\.(?!jsonl?$|ndjson$)[a-z][a-z0-9]{1,3}$", name.lower())
    return not has_other_suffix and not name.startswith(".") and name not in _PRIVATE_FILE_NAMES


def _read_member(member: SourceFile) -> bytes | None:
    if member.size <= MAX_ATTACHMENT_BYTES:
        with suppress(*READ_ERRORS, ValueError), member.open() as file:
            return file.read()
    return None


class AttachmentLoader:
    def __init__(self, source: ImportSource) -> None:
        self._source = source
        self._remaining_bytes = limits.MAX_ATTACHED_BYTES
        self._cache: dict[ImportedFile, Image | Pdf | TextFile | Unknown] = {}
        self.blobs: dict[str, bytes] = {}

    def has_data(self, file: ImportedFile) -> bool:
        return file.data is not None or self._source.has_asset(file.asset)

    def get_part(self, file: ImportedFile) -> Image | Pdf | TextFile | Unknown:
        """Return the part for `file`, or a placeholder with its name and the reason that it cannot be attached."""
        if file not in self._cache:
            self._cache[file] = self._load_part(file)
        return self._cache[file]

    def _load_part(self, file: ImportedFile) -> Image | Pdf | TextFile | Unknown:
        if not self.has_data(file):
            return build_missing_file_part(file)
        if self._remaining_bytes <= 0:
            return build_missing_file_part(file, "over the limit for one conversation")
        name, data = self._source.read_asset(file.asset) or ("", file.data)
        if data is None:
            return build_missing_file_part(file, "too large or damaged")
        self._remaining_bytes -= len(data)
        try:
            attached = read_attachment(file.name or name or file.kind, data)
        except InputError:
            attached = None
        # Short binary data may be misdetected as text.
        if attached is None or (file.kind != "file" and isinstance(attached.part, TextFile)):
            return build_missing_file_part(file, "not in a form that can be attached")
        self.blobs |= attached.blobs
        return attached.part


def build_missing_file_part(file: ImportedFile, reason: str = "not in the export") -> Unknown:
    return Unknown(kind=file.kind, text=f"{truncate_line(file.name, 2000)} ({reason})" if file.name else f"({reason})")
