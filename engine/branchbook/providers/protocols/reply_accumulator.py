"""Accumulates a streamed reply. One thread writes, and any other may read concurrently."""

from collections import Counter
from collections.abc import Hashable, Iterable
from io import StringIO
from typing import Literal

from branchbook.core.base_model import Json
from branchbook.core.json_codec import loads, repair_surrogates, sanitize_json
from branchbook.core.messages import AssistantPart, Citation, Reasoning, Text, ToolCall, Unknown
from branchbook.providers.protocols.errors import build_size_limit_error

MAX_CHARACTERS = 8_000_000
MAX_BLOCKS = 10_000
MAX_CITATIONS = 1_000

BlockKind = Literal["text", "reasoning", "tool_call", "unknown"]


class ContentBlock:
    """The buffer for one part of a reply. A tool call's content is the JSON of its arguments."""

    __slots__ = ("buffer", "call_id", "is_complete", "kind", "name", "native")

    def __init__(self, kind: BlockKind) -> None:
        self.kind = kind
        self.buffer = StringIO()
        self.call_id = self.name = ""
        # Whether all of a call's arguments have arrived.
        self.is_complete = False
        # Replaced and never mutated, because a reader may hold a reference.
        self.native: Json | None = None

    @property
    def content(self) -> str:
        text = self.buffer.getvalue()
        # A trailing high surrogate is withheld until its low surrogate arrives.
        return repair_surrogates(text[:-1] if "\ud800" <= text[-1:] <= "\udbff" else text)

    @property
    def is_empty(self) -> bool:
        return not self.buffer.tell()

    def to_tool_call(self, call_id: str) -> ToolCall:
        call = ToolCall(id=call_id, name=self.name, arguments={}, native=self.native)
        is_complete, arguments_text = self.is_complete, self.content
        try:
            arguments = sanitize_json(loads(arguments_text.strip() or "{}")) if is_complete else None
        except ValueError:
            arguments = None
        return (
            call.copy_with(arguments=arguments)
            if isinstance(arguments, dict)
            else call.copy_with(malformed=arguments_text or "…")
        )


class ReplyAccumulator:
    def __init__(self) -> None:
        self.blocks: dict[Hashable, ContentBlock] = {}
        # By URL, or by title for a file, in order of first mention.
        self.citations: dict[tuple[str, int], Citation] = {}
        self.version = 0
        # The arrival time of the current chunk, and the token timestamps taken from it, by `perf_counter`.
        self.arrival_time = 0.0
        self.first_token_at: float | None = None
        self.first_answer_at: float | None = None
        self.last_token_at: float | None = None
        self._character_count = 0

    def ensure_block(self, key: Hashable, kind: BlockKind) -> ContentBlock:
        """Return the block for `key`, which the decoder chooses. A new block is created with `kind`."""
        block = self.blocks.get(key)
        if block is None:
            if len(self.blocks) >= MAX_BLOCKS:
                raise build_size_limit_error("The reply", f"{MAX_BLOCKS:,} parts")
            block = self.blocks[key] = ContentBlock(kind)
        return block

    def write(self, key: Hashable, kind: BlockKind, delta: str | None) -> None:
        if not delta:
            return
        self._character_count += len(delta)
        if self._character_count > MAX_CHARACTERS:
            raise build_size_limit_error("The reply", f"{MAX_CHARACTERS:,} characters")
        (self.blocks.get(key) or self.ensure_block(key, kind)).buffer.write(delta)
        self.record_token_time(kind)

    def record_token_time(self, kind: BlockKind) -> None:
        self.last_token_at = self.arrival_time
        if self.first_answer_at is None:
            if self.first_token_at is None:
                self.first_token_at = self.arrival_time
            if kind != "reasoning":
                self.first_answer_at = self.arrival_time
        self.version += 1

    def open_tool_call(self, key: Hashable, call_id: str | None, name: str | None) -> ContentBlock:
        block = self.ensure_block(key, "tool_call")
        block.call_id = block.call_id or repair_surrogates(call_id or "")
        if name and not block.name:
            block.name = repair_surrogates(name)
            self.record_token_time("tool_call")
        return block

    def add_citations(self, citations: Iterable[Citation], *, is_numbered: bool = False) -> None:
        """Adds each new source. A repeated one keeps its index, and gains a title if it had none.

        If `is_numbered`, the text refers to indexes in `citations`, so duplicates within it are kept.
        """
        occurrences = Counter[str]()
        for citation in citations:
            source = citation.url or citation.title
            key = (source, occurrences[source])
            occurrences[source] += is_numbered
            existing = self.citations.get(key)
            if not existing.title if existing else len(self.citations) < MAX_CITATIONS:
                self.citations[key] = citation

    def copy_blocks(self) -> list[ContentBlock]:
        # Copying is atomic, whereas iterating would fail if the writer added a block.
        return list(self.blocks.copy().values())

    def build_parts(self) -> tuple[AssistantPart, ...]:
        parts: list[AssistantPart] = []
        call_ids = {""}
        for block in self.copy_blocks():
            if block.kind == "tool_call":
                # Some hosts give no id, or the same one twice.
                call_id = block.call_id
                while call_id in call_ids:
                    call_id = f"{call_id or 'call'}_{len(call_ids)}"
                call_ids.add(call_id)
                parts.append(block.to_tool_call(call_id))
            elif block.kind == "unknown":
                parts.append(Unknown(kind=block.name))
            elif (text := block.content) or block.native:
                parts.append((Text if block.kind == "text" else Reasoning)(text=text, native=block.native))
        if self.citations and (indexes := [index for index, part in enumerate(parts) if part.type == "text"]):
            parts[indexes[-1]] = parts[indexes[-1]].copy_with(citations=tuple(self.citations.copy().values()))
        return tuple(parts)
