"""Adapts a history to a target model with the fewest changes, and reports each change.

A message's adapted form depends only on earlier messages, since prompt caches and Claude's signatures are valid only
while earlier turns are unchanged. The one exception is a request that exceeds its host's media limits.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import is_

from branchbook.core.messages import (
    AssistantMessage,
    AssistantPart,
    Blobs,
    Message,
    Text,
    ToolMessage,
    ToolResult,
    UserMessage,
    UserPart,
)
from branchbook.core.model import Model
from branchbook.core.quirks import Quirks
from branchbook.core.settings import Tool
from branchbook.providers.history.adaptation_log import AdaptationKind, AdaptationLog
from branchbook.providers.history.attachments import AttachmentAdapter, convert_unknown_to_text
from branchbook.providers.history.tool_calls import ToolCallTracker, format_tool_call, format_tool_result
from branchbook.providers.protocols.registry import get_protocol_spec


@dataclass(frozen=True)
class AdaptedHistory:
    messages: tuple[Message, ...]
    adaptations: tuple[str, ...]
    # Base64 of the images and PDFs that are still in the messages, by digest.
    media: Mapping[str, str]
    tools: tuple[Tool, ...]


def adapt_history(
    messages: Sequence[Message],
    model: Model,
    blobs: Blobs,
    tools: Sequence[Tool] = (),
    descriptions: Mapping[str, str] | None = None,
) -> AdaptedHistory:
    """Adapt `messages` and `tools` to `model`.

    `blobs` holds the attachments' data, and `descriptions` the text to send instead of an image. Both are keyed by
    digest.
    """

    def build_attempt(eviction_count: int) -> tuple[AdaptedHistory, int]:
        log = AdaptationLog()
        attachments = AttachmentAdapter(model, blobs, descriptions or {}, log, eviction_count)
        sent_tools = tuple(tools) if model.tools else ()
        if tools and not sent_tools:
            log.record(AdaptationKind.TOOLS_UNSUPPORTED, count=len(tools))
        outgoing = _HistoryAdapter(model, attachments, log, has_tools=bool(sent_tools)).adapt_messages(messages)
        return AdaptedHistory(
            outgoing, log.format_messages(), attachments.media, sent_tools
        ), attachments.count_excess_media()

    adapted, excess_count = build_attempt(0)
    return build_attempt(excess_count)[0] if excess_count else adapted


class _HistoryAdapter:
    def __init__(self, model: Model, attachments: AttachmentAdapter, log: AdaptationLog, has_tools: bool) -> None:
        self._model, self._attachments, self._log, self._has_tools = model, attachments, log, has_tools
        # Comparing the fields is several times quicker than comparing the values.
        self._origin = vars(model.origin)
        self._tool_calls = ToolCallTracker(model.quirks, log, keeps_ids=not has_tools)
        self._alternator = _RoleAlternator(model.quirks, log)

    def adapt_messages(self, messages: Sequence[Message]) -> tuple[Message, ...]:
        for message in messages:
            if message.role == "user":
                self._add_prompt(message)
            elif message.role == "assistant":
                self._add_reply(message)
            else:
                self._tool_calls.add_results(message)
        self._flush_tool_results()
        return self._alternator.finish()

    def _add_prompt(self, message: UserMessage) -> None:
        content_parts = [part for part in message.parts if _has_content(part)]
        if len(content_parts) < len(message.parts) or not content_parts:
            self._log.record(AdaptationKind.BLANK_TEXT if content_parts else AdaptationKind.EMPTY_MESSAGE)
        if content_parts:
            self._flush_tool_results()
            parts = self._attachments.adapt_parts(content_parts)
            self._alternator.add_prompt(
                message if _has_same_objects(parts, message.parts) else UserMessage(parts=tuple(parts))
            )

    def _add_reply(self, message: AssistantMessage) -> None:
        if not any(map(_has_content, message.parts)):
            self._log.record(AdaptationKind.EMPTY_MESSAGE)
            return
        self._flush_tool_results()
        is_same_origin = message.origin is not None and vars(message.origin) == self._origin
        # A signature covers the original reply, so it is invalid once tool calls are converted to text.
        keeps_native = is_same_origin and (self._has_tools or "tool_call" not in [part.type for part in message.parts])
        parts: list[AssistantPart] = []
        has_dropped_reasoning = follows_placeholder = False
        for part in message.parts:
            if part.type == "reasoning":
                spec = get_protocol_spec(self._model.connection.protocol)
                if keeps_native and spec.accepts_reasoning(part, self._model.quirks):
                    parts.append(part)
                else:
                    has_dropped_reasoning = True
            elif part.type == "text":
                if follows_placeholder and part.text:
                    part, follows_placeholder = part.copy_with(text=f"\n\n{part.text}"), False
                if keeps_native and part.native:
                    parts.append(part)
                elif part.text:
                    parts.append(part if part.native is None else Text(text=part.text))
            elif part.type == "tool_call" and self._has_tools:
                parts.append(
                    self._tool_calls.add_call(
                        part if keeps_native or part.native is None else part.copy_with(native=None)
                    )
                )
            else:
                if part.type == "unknown":
                    placeholder_text = convert_unknown_to_text(part, self._log)
                else:
                    placeholder_text = format_tool_call(self._tool_calls.add_call(part))
                    self._log.record(
                        AdaptationKind.CALL_UNDEFINED if self._model.tools else AdaptationKind.CALL_UNSUPPORTED
                    )
                # Some protocols concatenate a reply's text parts without a separator.
                follows_text = any(earlier.type == "text" for earlier in reversed(parts))
                parts.append(Text(text=f"\n\n{placeholder_text}" if follows_text else placeholder_text))
                follows_placeholder = True
        if has_dropped_reasoning:
            self._log.record(AdaptationKind.OWN_REASONING if is_same_origin else AdaptationKind.FOREIGN_REASONING)
        self._alternator.add_reply(
            message if _has_same_objects(parts, message.parts) else message.copy_with(parts=tuple(parts))
        )

    def _flush_tool_results(self) -> None:
        """Emit exactly one result for each tool call of the last reply, before any other message."""
        if not self._tool_calls.has_pending_calls:
            return
        results, source = self._tool_calls.flush_results()
        follow_up_parts: list[UserPart] = []
        if self._has_tools:
            adapted_results = [self._adapt_result(result, follow_up_parts) for result in results]
            if source is None or not _has_same_objects(adapted_results, source.results):
                source = ToolMessage(results=tuple(adapted_results))
            self._alternator.add_results(source)
        else:
            for result in results:
                follow_up_parts += [
                    Text(text=format_tool_result(result)),
                    *self._attachments.adapt_parts(result.images),
                ]
        if follow_up_parts:
            self._alternator.add_prompt(UserMessage(parts=tuple(follow_up_parts)), is_synthetic=True)

    def _adapt_result(self, result: ToolResult, follow_up_parts: list[UserPart]) -> ToolResult:
        """Adapt `result` to the host. Images that a result cannot contain are appended to `follow_up_parts`."""
        if not result.images:
            if result.text.strip():
                return result
            self._log.record(AdaptationKind.BLANK_RESULT)
            return result.copy_with(text="[No output]")
        parts = self._attachments.adapt_parts(result.images)
        images = [part for part in parts if part.type == "image"]
        texts = [result.text, *(part.text for part in parts if part.type == "text")]
        image_placement = self._model.quirks.result_images
        if images and (image_placement == "after" or (image_placement == "inside_unless_error" and result.is_error)):
            self._log.record(AdaptationKind.IMAGE_MOVED, *(image.name for image in images))
            follow_up_parts += [Text(text=f"[Images from {result.name}]"), *images]
            texts, images = [*texts, "[Its images follow]"], []
        adapted_result = result.copy_with(text="\n\n".join(filter(None, texts)), images=tuple(images))
        return result if adapted_result == result else adapted_result


class _RoleAlternator:
    """Orders messages as every host requires: a prompt first and last, with alternating roles."""

    def __init__(self, quirks: Quirks, log: AdaptationLog) -> None:
        self._quirks, self._log = quirks, log
        self._messages: list[Message] = []
        # Prompts since the last reply, and whether the user wrote any of them.
        self._pending_prompts: list[UserMessage] = []
        self._has_user_prompt = False

    def add_prompt(self, message: UserMessage, is_synthetic: bool = False) -> None:
        if not is_synthetic:
            if self._has_user_prompt:
                self._log.record(AdaptationKind.PROMPTS_MERGED)
            self._has_user_prompt = True
        self._pending_prompts.append(message)

    def add_reply(self, message: AssistantMessage) -> None:
        self._end_user_turn()
        self._messages.append(message)

    def add_results(self, message: ToolMessage) -> None:
        self._messages.append(message)

    def finish(self) -> tuple[Message, ...]:
        # A final reply gets the same placeholder prompt as one before another reply, so both requests share a prefix.
        self._end_user_turn()
        return tuple(self._messages)

    def _end_user_turn(self) -> None:
        messages, prompts = self._messages, self._pending_prompts
        follows_results = bool(messages) and messages[-1].role == "tool"
        if prompts:
            if follows_results and self._quirks.reply_after_results:
                self._log.record(AdaptationKind.REPLY_ADDED)
                messages.append(AssistantMessage(parts=(Text(text="[Tool results received]"),)))
            if len(prompts) == 1:
                messages.append(prompts[0])
            else:
                messages.append(UserMessage(parts=tuple(part for prompt in prompts for part in prompt.parts)))
            self._pending_prompts, self._has_user_prompt = [], False
        elif not follows_results:
            self._log.record(AdaptationKind.PROMPT_ADDED)
            messages.append(UserMessage(parts=(Text(text="[Continue]" if messages else "[Start of conversation]"),)))


def _has_content(part: UserPart | AssistantPart) -> bool:
    return bool(part.text.strip()) if part.type == "text" else part.type != "reasoning"


def _has_same_objects(new: Sequence[object], old: Sequence[object]) -> bool:
    return len(new) == len(old) and all(map(is_, new, old, strict=True))
