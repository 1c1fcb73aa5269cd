"""Separates reasoning that a model writes into its text, between <think> and </think>."""

import re
from typing import Literal

from branchbook.providers.protocols.reply_accumulator import ReplyAccumulator

_OPENING_TAG, _CLOSING_TAG = "<think>", "</think>"
_DELIMITER_PATTERN = re.compile(r"</?think>|`+|\n")
# The end of a delta that the next one may turn into a tag, or into a longer run of backticks.
_PARTIAL_DELIMITER_PATTERN = re.compile(r"(</?(t(h(i(nk?)?)?)?)?|`{1,7})\Z")


class ThinkTagParser:
    """Some templates put the opening tag in the prompt, so text counts as the answer until a closing tag follows it.

    A tag that is quoted as code, or that follows the reasoning, is kept as text.
    """

    def __init__(self, accumulator: ReplyAccumulator) -> None:
        self._accumulator = accumulator
        self._state: Literal["start", "thinking", "unsure", "closed", "answer"] = "start"
        self._buffered = ""
        # The backticks that opened the code span or fence that the text is now in.
        self._open_backticks = ""

    def write(self, delta: str) -> None:
        text = self._buffered + delta
        partial_match = _PARTIAL_DELIMITER_PATTERN.search(text, max(0, len(text) - len(_CLOSING_TAG)))
        split_index = partial_match.start() if partial_match else len(text)
        self._buffered = text[split_index:]
        self._parse_text(text[:split_index])
        if self._state == "answer":
            self.flush()

    def flush(self) -> None:
        buffered, self._buffered = self._buffered, ""
        self._parse_text(buffered)

    def disable_tag_parsing(self) -> None:
        """Treat any tag as literal text, because the server separates reasoning itself."""
        if self._state == "start":
            self._state = "answer"
            self.flush()

    def _parse_text(self, text: str) -> None:
        if self._state == "start" and (text := text.lstrip()):
            self._state = "thinking" if text.startswith(_OPENING_TAG) else "unsure"
            text = text.removeprefix(_OPENING_TAG)
        if self._state in ("thinking", "unsure"):
            text = self._write_until_closing_tag(text)
        if self._state == "closed" and (text := text.lstrip()):
            self._state = "answer"
        self._accumulator.write("text", "text", text)

    def _write_until_closing_tag(self, text: str) -> str:
        """Writes what comes before the closing tag, and returns what follows it."""
        accumulator, is_thinking = self._accumulator, self._state == "thinking"
        tag = self._find_closing_tag(text)
        before, after = (text[: tag.start()], text[tag.end() :]) if tag else (text, "")
        if is_thinking:
            accumulator.write(
                "reasoning", "reasoning", before if "reasoning" in accumulator.blocks else before.lstrip()
            )
        else:
            accumulator.write("text", "text", before)
        if tag:
            self._state = "closed"
            if not is_thinking and (block := accumulator.blocks.pop("text", None)):
                block.kind, accumulator.first_answer_at = "reasoning", None
                accumulator.blocks["untagged"] = block
                accumulator.record_token_time("reasoning")
        return after

    def _find_closing_tag(self, text: str) -> re.Match[str] | None:
        for match in _DELIMITER_PATTERN.finditer(text):
            delimiter, in_fence = match[0], len(self._open_backticks) >= 3
            if delimiter[0] == "`":
                self._open_backticks = "" if delimiter == self._open_backticks else self._open_backticks or delimiter
            elif delimiter == "\n":
                self._open_backticks = self._open_backticks if in_fence else ""
            # Reasoning often leaves a fence open, so there only a span quotes a tag.
            elif not self._open_backticks or (in_fence and self._state == "thinking"):
                if delimiter == _CLOSING_TAG:
                    return match
                if self._state == "unsure":
                    # An opening tag in the middle of the text: the answer is about tags.
                    self._state = "answer"
                    break
        return None
