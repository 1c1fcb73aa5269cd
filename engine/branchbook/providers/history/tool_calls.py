"""Pairs each tool call with exactly one result, using an id and a name that the host accepts."""

import json
import re
from collections import deque
from hashlib import sha256

from branchbook.core.messages import ToolCall, ToolMessage, ToolResult
from branchbook.core.quirks import Quirks
from branchbook.providers.history.adaptation_log import AdaptationKind, AdaptationLog

CANCELLED_RESULT_TEXT = "Error: this call was cancelled and has no result."

_TOOL_NAME_PATTERN = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
# Nine alphanumeric characters are the only id format that every host accepts.
_HASH_LENGTH = 9


class ToolCallTracker:
    def __init__(self, quirks: Quirks, log: AdaptationLog, keeps_ids: bool) -> None:
        """Set `keeps_ids` if calls are sent as text, where any id and name is valid."""
        self._is_valid_id, self._log, self._keeps_ids = re.compile(quirks.call_id).fullmatch, log, keeps_ids
        self._used_ids: set[str] = set()
        # The last reply's sanitized calls, their indexes by stored id, and their results by index.
        self._pending_calls: list[ToolCall] = []
        self._indexes_by_id: dict[str, deque[int]] = {}
        self._results: dict[int, ToolResult] = {}
        self._source_message: ToolMessage | None = None

    @property
    def has_pending_calls(self) -> bool:
        return bool(self._pending_calls)

    def add_call(self, call: ToolCall) -> ToolCall:
        self._indexes_by_id.setdefault(call.id, deque()).append(len(self._pending_calls))
        if not self._keeps_ids:
            call = self._sanitize_call(call)
        self._pending_calls.append(call)
        return call

    def add_results(self, message: ToolMessage) -> None:
        self._source_message = message
        for result in message.results:
            if indexes := self._indexes_by_id.get(result.call_id):
                self._results[indexes.popleft()] = result
            else:
                self._log.record(AdaptationKind.ORPHAN_RESULT)

    def flush_results(self) -> tuple[list[ToolResult], ToolMessage | None]:
        """Return the results in call order, by which some hosts match them, and their source message."""
        results = []
        for index, call in enumerate(self._pending_calls):
            result = self._results.get(index)
            if result is None:
                self._log.record(AdaptationKind.MISSING_RESULT)
                result = ToolResult(call_id=call.id, name=call.name, text=CANCELLED_RESULT_TEXT, is_error=True)
            elif result.call_id != call.id or result.name != call.name:
                result = result.copy_with(call_id=call.id, name=call.name)
            results.append(result)
        source = self._source_message
        self._pending_calls, self._indexes_by_id, self._results, self._source_message = [], {}, {}, None
        return results, source

    def _sanitize_call(self, call: ToolCall) -> ToolCall:
        call_id = call.id
        is_valid = call_id not in self._used_ids and self._is_valid_id(call_id) is not None
        while not is_valid:
            # Hashing the call's number means that a host that reuses one id costs one attempt per call.
            call_id = _hash_text(f"{len(self._used_ids)} {call_id}")
            is_valid = call_id not in self._used_ids
        self._used_ids.add(call_id)
        if call_id != call.id:
            self._log.record(AdaptationKind.CALL_ID)
            call = call.copy_with(id=call_id)
        if not _TOOL_NAME_PATTERN.fullmatch(call.name):
            self._log.record(AdaptationKind.CALL_NAME)
            stem = re.sub(r"^[^A-Za-z_]|[^A-Za-z0-9_-]", "_", call.name[: 63 - _HASH_LENGTH])
            call = call.copy_with(name=f"{stem}_{_hash_text(call.name)}")
        # Only the arguments are sent, so only they may be counted.
        return call if call.malformed is None else call.copy_with(malformed=None)


def format_tool_call(call: ToolCall) -> str:
    return f"[Called the tool {call.name} with {call.malformed or json.dumps(call.arguments, ensure_ascii=False)}]"


def format_tool_result(result: ToolResult) -> str:
    return f"[{'Error from' if result.is_error else 'Result of'} the tool {result.name}]\n{result.text}".rstrip()


def _hash_text(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:_HASH_LENGTH]
