"""Detection of the conversations in a source, by their structure and never by a file's name."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from io import TextIOWrapper

from branchbook.core.base_model import Json
from branchbook.core.errors import InputError
from branchbook.core.formatting import format_count, truncate_line
from branchbook.core.hints import prefix_message
from branchbook.core.json_codec import as_object, as_objects, first_string
from branchbook.core.json_stream import JsonParseError, JsonRecord, JsonStream, detect_stream_encoding
from branchbook.core.text_decoding import describe_detected_encoding
from branchbook.formats.importers import limits
from branchbook.formats.importers.readers import (
    ai_studio,
    anthropic_request,
    chatgpt,
    claude_ai,
    gemini_takeout,
    langchain,
    librechat,
    llm_logs,
    open_webui,
    openai_messages,
    or_context,
)
from branchbook.formats.importers.readers.conversation import Conversation, InvalidConversationError
from branchbook.formats.importers.report import SkippedEntry
from branchbook.formats.importers.sources import READ_ERRORS, ImportSource, SourceFile

type DetectionResult = Conversation | SkippedEntry
_SUPPORTED_FORMATS = (
    "ChatGPT, Claude.ai and Gemini exports (zips too), Open WebUI, LibreChat, Google AI Studio, llm logs, "
    "OpenAI-style messages (JSON or JSONL), Anthropic requests, LangChain messages, the Context JSON of ktsoator/or, "
    "and Branchbook's own notebooks, shared pages and votes"
)

# The least specific formats come last.
_READERS = (chatgpt, claude_ai, open_webui, librechat, or_context, langchain, anthropic_request, openai_messages)


@dataclass
class DecodingState:
    # Detected for each file if None.
    encoding: str | None = None
    # One for each recognised file whose detected encoding is not Unicode.
    notices: list[str] = field(default_factory=list)


class UnknownFormatError(InputError):
    def __init__(self, name: str, cause: str = "") -> None:
        reason = f"{cause or 'its format is not known'}. Import reads {_SUPPORTED_FORMATS}."
        if is_table := name.lower().endswith((".csv", ".tsv")):
            reason = "it is a table. To ask models the prompts in it, run it as a batch."
        elif re.fullmatch(r"takeout.*\.zip|my ?activity\.html", name, re.IGNORECASE):
            reason = "it has no Gemini activity in JSON. In Google Takeout, export My Activity › Gemini Apps as JSON."
        super().__init__(f"{name} cannot be imported: {reason}", hint="batch" if is_table else None)


def find_conversations(
    source: ImportSource,
    report_progress: Callable[[int], None],
    excluded_members: Collection[SourceFile],
    decoding: DecodingState,
) -> Iterator[DetectionResult]:
    """Yield the conversations outside `excluded_members`.

    `report_progress` takes a byte count, and may raise to cancel.
    """
    has_results = bool(excluded_members)
    format_error = UnknownFormatError(source.name, "it holds no conversations. If it holds another zip, unpack it")
    for member in (item for item in source.documents if item not in excluded_members):
        try:
            for result in _DocumentReader(member, report_progress, decoding).read():
                has_results = True
                yield result
        except UnknownFormatError as error:
            if source.expects_conversations and len(source.documents) > 1:
                yield SkippedEntry(str(error))
            elif source.expects_conversations:
                format_error = error
    if not has_results:
        raise format_error


def build_skipped_entry(title: str, location: str, cause: str, *, broken: bool = True) -> SkippedEntry:
    title = truncate_line(title, 80)
    return SkippedEntry(f'"{title}" ({location}): {cause}.' if title else f"{location}: {cause}.", title, broken)


class _DocumentReader:
    def __init__(self, member: SourceFile, report_progress: Callable[[int], None], decoding: DecodingState) -> None:
        self._member, self._report_progress, self._decoding = member, report_progress, decoding
        self._encoding_note: str | None = None
        self._is_recognised = False
        self._first_error = ""
        # Top-level messages and log rows are grouped into conversations after all have been read.
        self._messages: list[Json] = []
        self._rows: list[Json] = []
        self._activities: list[Json] = []

    def read(self) -> Iterator[DetectionResult]:
        """Buffer errors until a record is recognised, since the whole file may be in an unknown format."""
        buffered: list[DetectionResult] = []
        error_count = 0
        for result in self._iter_results():
            buffered.append(result)
            error_count += isinstance(result, SkippedEntry) and result.broken
            if self._is_recognised:
                yield from buffered
                buffered = []
            if error_count >= (limits.MAX_UNREADABLE if self._is_recognised else limits.MAX_UNREADABLE_AT_START):
                buffered.append(
                    build_skipped_entry(
                        "", self._member.name, f"reading stopped after {error_count:,} unreadable entries"
                    )
                )
                break
        if not self._is_recognised:
            raise UnknownFormatError(self._member.name, self._first_error or ("" if buffered else "it is empty"))
        if self._encoding_note:
            self._decoding.notices.append(prefix_message(f"{self._member.name}: ", self._encoding_note))
        yield from buffered

    def _iter_results(self) -> Iterator[DetectionResult]:
        name, list_number = self._member.name, 0
        for record in self._iter_records():
            if isinstance(record, JsonParseError):
                self._first_error = self._first_error or str(record)
                yield build_skipped_entry("", name, str(record))
                continue
            if record.list_number != list_number:
                list_number = record.list_number
                yield from self._flush_messages()
            yield from self._read_record(record.value, f"{name}, {record.location}")
        yield from self._flush_messages()
        for rows in llm_logs.group_by_conversation(self._rows):
            self._report_progress(0)
            yield self._run_reader(
                partial(llm_logs.read_conversation, rows), name, first_string(rows[0].get("conversation_name"))
            )
        prompts = list(filter(gemini_takeout.is_prompt, self._activities))
        for conversation_key, records in gemini_takeout.group_by_conversation(prompts).items():
            self._report_progress(0)
            yield self._run_reader(partial(gemini_takeout.read_conversation, conversation_key, records), name, "")
        if other_count := len(self._activities) - len(prompts):
            yield build_skipped_entry(
                "", name, f"{format_count(other_count, 'activity record')} with no prompt", broken=False
            )

    def _iter_records(self) -> Iterable[JsonRecord | JsonParseError]:
        position = 0
        try:
            with self._member.open() as file:
                if not (encoding := self._decoding.encoding):
                    encoding = detect_stream_encoding(file, self._member.name)
                    self._encoding_note = describe_detected_encoding(encoding)
                for record in JsonStream(TextIOWrapper(file, encoding, errors="replace"), limits.MAX_RECORD_CHARACTERS):
                    self._report_progress(file.tell() - position)
                    position = file.tell()
                    yield record
        except InputError:
            yield JsonParseError("it is not text")
        except (*READ_ERRORS, UnicodeError) as error:
            yield JsonParseError(f"it is damaged or unreadable ({error})")

    def _read_record(self, value: object, location: str, is_top_level: bool = True) -> Iterator[DetectionResult]:
        # A list within a list is one conversation's messages.
        record = {"messages": value} if isinstance(value, list) else as_object(value)
        title = first_string(record.get("title"), record.get("name"))
        if read_conversation := _find_reader(record, self._member.name):
            yield self._run_reader(read_conversation, location, title)
        elif llm_logs.is_log_row(record):
            self._buffer_record(
                self._rows, record | {"prompt_json": None, "response_json": None}, limits.MAX_LOG_ROWS, "rows"
            )
        elif gemini_takeout.is_activity(record):
            self._buffer_record(self._activities, record, limits.MAX_LOG_ROWS, "activity records")
        elif _is_message(record):
            self._buffer_record(self._messages, record, limits.MAX_MESSAGES, "messages in one conversation")
        elif is_top_level and (entries := as_objects(record.get("conversations") or record.get("chats"))):
            for number, entry in enumerate(entries, 1):
                yield from self._read_record(entry, f"{self._member.name}, entry {number:,}", is_top_level=False)
        else:
            if any("export_url" in item for item in (record, *as_objects(record.get("data_files")))):
                self._first_error = (
                    "it only lists downloads. Fetch the conversations zip that it names, and import that"
                )
            yield build_skipped_entry(title, location, "it has no messages in any known form")

    def _buffer_record(self, buffered: list[Json], record: Json, limit: int, label: str) -> None:
        self._is_recognised = True
        buffered.append(record)
        if len(buffered) > limit:
            raise InputError(f"{self._member.name} has over {limit:,} {label}, which is the limit. Import it in parts.")

    def _flush_messages(self) -> Iterator[DetectionResult]:
        messages, self._messages = self._messages, []
        if messages:
            yield from self._read_record(messages, self._member.name)

    def _run_reader(self, read_conversation: Callable[[], Conversation], location: str, title: str) -> DetectionResult:
        self._is_recognised = True
        try:
            conversation = read_conversation()
        except InvalidConversationError as error:
            return build_skipped_entry(title, location, str(error))
        except RecursionError:
            return build_skipped_entry(title, location, "it is nested too deeply")
        if len(conversation.messages) > limits.MAX_MESSAGES:
            return build_skipped_entry(
                title, location, f"it has over {limits.MAX_MESSAGES:,} messages, which is the limit"
            )
        if not any(message.is_visible for message in conversation.messages):
            return build_skipped_entry(title, location, "it is empty", broken=False)
        conversation.location = location
        return conversation


def _find_reader(record: Json, file_name: str) -> Callable[[], Conversation] | None:
    """Return the reader of a `record` that is a whole conversation. The reader may raise InvalidConversationError."""
    if ai_studio.can_read(record):
        return partial(ai_studio.read_conversation, record, file_name)
    return next((partial(reader.read_conversation, record) for reader in _READERS if reader.can_read(record)), None)


def _is_message(record: Json) -> bool:
    return langchain.is_message(record) or openai_messages.is_message(record)
