"""The base class of decoders, which turn response bytes into a partial or complete reply."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from branchbook.core.base_model import Json
from branchbook.core.call import Receipt, Request
from branchbook.core.formatting import truncate_line
from branchbook.core.json_codec import as_string, dumps, get_path, repair_surrogates, sanitize_json
from branchbook.core.messages import AssistantMessage, ToolMessage
from branchbook.core.usage import Usage
from branchbook.providers.protocols.citations import parse_citations
from branchbook.providers.protocols.errors import ProviderError, build_unreadable_response_error, classify_error
from branchbook.providers.protocols.reply_accumulator import ReplyAccumulator
from branchbook.providers.protocols.stream_parser import ParserFactory
from branchbook.providers.protocols.think_tags import ThinkTagParser
from branchbook.providers.protocols.usage_fields import UsageReport, parse_amount, parse_reported_usd

# Stop reasons of all protocols, in lower case. Any other is a normal completion.
_WINDOW_FULL_REASON = "model_context_window_exceeded"
_CAPPED_REASONS = {"length", "model_length", "max_tokens", "max_output_tokens", "continuation", _WINDOW_FULL_REASON}
_REFUSAL_REASONS = {"content_filter", "sensitive", "refusal", "safety", "recitation", "blocklist", "spii", "language"}
_REFUSAL_REASONS |= {"prohibited_content", "image_safety", "image_prohibited_content", "image_recitation"}
_REFUSAL_REASONS |= {"escalation", "pup_limited_disabled", "model_armor"}
_ERROR_REASONS = {"error", "network_error", "abort", "insufficient_system_resource", "schema_enforcement_failed"}
_ERROR_REASONS |= {"malformed_function_call", "malformed_response", "unexpected_tool_call", "too_many_tool_calls"}
_ERROR_REASONS |= {"missing_thought_signature", "server_timeout", "other"}
_MAX_UNPRICED_COUNTS = 20


class Continuation(NamedTuple):
    """What a continuation request changes in the original request."""

    token: str
    max_tokens: int | None


class Decoder(ABC):
    """`feed` and `finish` raise only `ProviderError`. Content that was decoded before the error is kept."""

    def __init__(self, request: Request, create_parser: ParserFactory) -> None:
        self.request = request
        self.accumulator = ReplyAccumulator()
        self.receipt = Receipt()
        self.usage: Usage | None = None
        self.usage_is_final = False
        # The protocol's end marker has arrived. Usage may still follow it.
        self.is_complete = False
        # No further event is expected.
        self.is_finished = False
        # The error that the stop reason implies. `finish` raises it, so that later usage is still read.
        self.deferred_error: ProviderError | None = None
        # Set if the provider paused the reply, and another request should resume it.
        self.continuation: Continuation | None = None
        self._header_model: str | None = None
        self._reported_usd: Decimal | None = None
        self._billable_events: dict[str, None] = {}
        self._create_parser = create_parser
        self._parser = create_parser(self.feed_event, self.handle_done_marker)
        self._tag_parser = ThinkTagParser(self.accumulator) if request.model.quirks.think_tags else None

    @abstractmethod
    def read_event(self, event: Json) -> None:
        """Decode one `event` of a stream."""

    def read_document(self, document: Json) -> None:
        """Decode the `document` of a non-streaming response."""
        self.read_event(document)

    def handle_done_marker(self) -> None:
        """Handle the `[DONE]` line."""
        self.is_finished = True

    def read_headers(self, headers: Mapping[str, str]) -> None:
        """Reads the served model from Azure's response headers, and the cost from LiteLLM's."""
        self._header_model = as_string(headers.get("x-ms-served-model", "").strip())
        # A stream's headers are sent before its cost is known, and then hold zero.
        self._reported_usd = parse_amount(headers.get("x-litellm-response-cost")) or None
        self.receipt = self.receipt.copy_with(served_model=self._header_model or self.receipt.served_model)

    def resume(self) -> None:
        """Prepares to read the response to a continuation request into the same accumulator."""
        self.continuation = None
        self.is_complete = self.is_finished = self.usage_is_final = False
        self.receipt = self.receipt.copy_with(stop_reason=None, capped=False)
        self._parser.close()
        self._parser = self._create_parser(self.feed_event, self.handle_done_marker)

    def feed(self, chunk: bytes, now: float) -> None:
        self.accumulator.arrival_time = now
        try:
            self._parser.feed(chunk)
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise _build_malformed_event_error() from error

    def feed_event(self, event: Any) -> None:
        """Reads one parsed `event`, which arrived at `accumulator.arrival_time`."""
        if isinstance(event, dict) and not self.is_finished:
            # An error may come with text or counts, which are read first.
            self.read_event(event)
            if event.get("error"):
                raise classify_error(event)

    def finish(self) -> None:
        """Handle the end of the body. Raises ProviderError if the reply is incomplete, empty or failed."""
        try:
            document = None if self.is_finished else self._parser.finish()
            if document is not None:
                self._feed_document(document)
            self.flush()
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise _build_malformed_event_error() from error
        if self.deferred_error:
            raise self.deferred_error
        if not self.is_complete:
            raise ProviderError("cut_short", "The stream ended before the reply was complete", transient=True)
        if self._is_empty_reply():
            remedy = "Check that the prompt fits the context window and that no stop sequence matches, then retry."
            raise ProviderError("cut_short", "The model returned an empty reply", remedy)

    def close(self) -> None:
        """Release the parser and flush buffered text, however the stream ended."""
        self._parser.close()
        self.flush()

    def flush(self) -> None:
        """Write any text that was buffered as the possible start of a tag."""
        if self._tag_parser:
            self._tag_parser.flush()

    def write_inline(self, reasoning: str | None, text: str | None) -> None:
        """Append `reasoning` and `text`, for protocols that have one block of each instead of indexed blocks."""
        if reasoning:
            self.accumulator.write("reasoning", "reasoning", reasoning)
            if self._tag_parser:
                self._tag_parser.disable_tag_parsing()
        if text:
            if self._tag_parser:
                self._tag_parser.write(text)
            else:
                self.accumulator.write("text", "text", text)

    def add_tool_call(self, call_id: str | None, name: str, arguments: Any, native: Json | None = None) -> None:
        """Add a tool call whose `arguments` arrived complete."""
        key = ("call", len(self.accumulator.blocks))
        block = self.accumulator.open_tool_call(key, call_id, name)
        self.accumulator.write(key, "tool_call", encode_tool_arguments(arguments))
        block.native, block.is_complete = sanitize_json(native), True

    def set_response_metadata(self, model: Any, response_id: Any) -> None:
        target = self.request.model
        is_echo = target.quirks.echoes_deployment and model == target.id
        self.receipt = self.receipt.copy_with(
            served_model=self._header_model or (None if is_echo else as_string(model)) or self.receipt.served_model,
            response_id=as_string(response_id) or self.receipt.response_id,
        )

    def add_citations(self, entries: Any, *, is_numbered: bool = False) -> None:
        if entries:
            self.accumulator.add_citations(parse_citations(entries), is_numbered=is_numbered)

    def read_reported_cost(self, fields: Json) -> None:
        """Reads a cost that is stated outside the usage object, as Venice's is."""
        if (usd := parse_reported_usd(fields)) is not None:
            self._reported_usd = usd
            self.receipt = self.receipt.copy_with(reported_usd=self.receipt.reported_usd or usd)

    def add_billable_events(self, *names: str) -> None:
        """Records work that has a fee of its own and no count in the usage object."""
        self._billable_events |= dict.fromkeys(names)
        self.receipt = self.receipt.copy_with(unpriced_counts=self._list_unpriced(self.receipt.unpriced_counts))

    def set_usage(self, report: UsageReport, raw: Json, is_final: bool) -> None:
        usage, usd = report.usage, parse_reported_usd(raw)
        # Gateways send zero for an unknown count. No request has zero tokens, and neither has a reply with text.
        if usage.input_tokens == 0:
            usage = usage.copy_with(input_tokens=None)
        if is_final and usage.output_tokens == 0 and self.accumulator.first_token_at is not None:
            usage = usage.copy_with(output_tokens=None)
        self.receipt = self.receipt.copy_with(
            raw_usage=sanitize_json(raw),
            reported_usd=self._reported_usd if usd is None else usd,
            unpriced_counts=self._list_unpriced(report.unpriced_counts),
            request_usages=report.request_usages,
        )
        if usage.input_tokens is not None or usage.output_tokens is not None:
            self.usage = usage
            self.usage_is_final = is_final

    def set_service_levels(self, **levels: Any) -> None:
        if service_levels := {name: level for name, value in levels.items() if (level := as_string(value))}:
            self.receipt = self.receipt.copy_with(service=self.receipt.service | service_levels)

    def set_stop_reason(self, reason: Any, explanation: Any = None) -> None:
        self.flush()
        reason = as_string(reason)
        normalized_reason = (reason or "").lower()
        self.receipt = self.receipt.copy_with(stop_reason=reason, capped=normalized_reason in _CAPPED_REASONS)
        detail = f"({reason}): {explanation}" if as_string(explanation) else f"({reason})"
        if normalized_reason in _REFUSAL_REASONS:
            self.deferred_error = ProviderError("refused", f"The provider declined to answer {detail}")
        elif normalized_reason in _ERROR_REASONS:
            cause = f"The provider could not finish the reply {detail}"
            self.deferred_error = ProviderError("cut_short", cause, transient=normalized_reason != "other")
        elif normalized_reason == _WINDOW_FULL_REASON and self.accumulator.first_token_at is None:
            self.deferred_error = ProviderError("overflow", "The input fills the model's context window")

    def _list_unpriced(self, paths: tuple[str, ...]) -> tuple[str, ...]:
        names = list(dict.fromkeys((*paths, *self._billable_events)))[:_MAX_UNPRICED_COUNTS]
        return tuple(truncate_line(repair_surrogates(name), 80) for name in names)

    def _is_empty_reply(self) -> bool:
        """A reply may be empty at the output cap, and after tool results if the step before them had the answer."""
        if self.receipt.capped or any(block.kind == "unknown" for block in self.accumulator.copy_blocks()):
            return False
        match self.request.messages[-2:]:
            case [AssistantMessage(parts=parts), ToolMessage()] if any(part.type == "text" for part in parts):
                return False
        return self.accumulator.first_token_at is None

    def _feed_document(self, document: Any) -> None:
        # Gemini streams a JSON list when a gateway drops `alt=sse`.
        for item in document if isinstance(document, list) else [document]:
            if (
                get_path(item, "error")
                or get_path(item, "object") == "error"
                or get_path(item, "base_resp", "status_code")
            ):
                raise classify_error(item)
            self.read_document(item)
        if not self.is_complete and not self.accumulator.blocks:
            raise build_unreadable_response_error(dumps(document))


def encode_tool_arguments(arguments: Any) -> str:
    """Return `arguments` as JSON text. Hosts send a string or an object, regardless of the protocol."""
    return arguments if isinstance(arguments, str) else "" if arguments is None else dumps(arguments).decode()


def _build_malformed_event_error() -> ProviderError:
    cause = "The server sent an event that is invalid in its protocol"
    return ProviderError("cut_short", cause, "Retry, and if it happens again check the connection's protocol.")
