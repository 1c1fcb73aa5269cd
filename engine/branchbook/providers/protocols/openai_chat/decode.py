"""Decodes a Chat Completions stream."""

from typing import Any

from branchbook.core.base_model import Json
from branchbook.core.call import Request
from branchbook.core.json_codec import as_string, get_path, sanitize_json
from branchbook.providers.protocols.decoder import Decoder, encode_tool_arguments
from branchbook.providers.protocols.errors import ProviderError
from branchbook.providers.protocols.openai_usage import read_openai_usage
from branchbook.providers.protocols.stream_parser import ParserFactory

# The field that holds the text of each kind of OpenRouter's reasoning details.
DETAIL_TEXT_FIELDS = {"reasoning.text": "text", "reasoning.summary": "summary"}
# The source lists of Perplexity, xAI, Z.ai, Qwen and Venice. The text's "[1]" refers to a list's first entry.
_CITATION_PATHS = (
    *(("citations",), ("search_results",), ("web_search",)),
    *(("search_info", "search_results"), ("venice_parameters", "web_search_citations")),
)
_CITATION_FIELDS = tuple(path[0] for path in _CITATION_PATHS)
_DELTA_SOURCE_FIELDS = ("annotations", "citations", "context", "provider_specific_fields", "executed_tools")


class StreamDecoder(Decoder):
    def __init__(self, request: Request, create_parser: ParserFactory) -> None:
        super().__init__(request, create_parser)
        self._call_keys: dict[Any, tuple[str, int]] = {}
        self._detail_key: tuple[str, int] | None = None
        self._pending_usage: Json | None = None

    def read_event(self, event: Json) -> None:
        if self.receipt.served_model is None and event.get("model"):
            self.set_response_metadata(event["model"], event.get("id"))
        usage = event.get("usage")
        if choices := event.get("choices"):
            choice = choices[0]
            if delta := choice.get("delta"):
                self._read_delta(delta)
            if reason := choice.get("finish_reason"):
                self._set_finish_reason(reason)
                self.set_service_levels(service_tier=event.get("service_tier"))
                # Kimi and Groq put the counts elsewhere.
                usage = usage or choice.get("usage") or get_path(event, "x_groq", "usage")
        elif event.get("object") == "error":
            event["error"] = dict(event)
        if not event.keys().isdisjoint(_CITATION_FIELDS):
            for path in _CITATION_PATHS:
                self.add_citations(get_path(event, *path), is_numbered=True)
        if "cost" in event:
            self.read_reported_cost(event)
        if usage:
            self._pending_usage, is_final = usage, self.is_complete or not choices
            # Some hosts send running totals in every event. Only the first and the last are converted.
            if is_final or self.usage is None or self.usage_is_final:
                self._convert_usage(is_final)
                self.set_service_levels(service_tier=event.get("service_tier"))

    def flush(self) -> None:
        super().flush()
        self._convert_usage(is_final=False)

    def _convert_usage(self, is_final: bool) -> None:
        if raw := self._pending_usage:
            self._pending_usage = None
            self.set_usage(read_openai_usage(raw), raw, is_final)

    def read_document(self, document: Json) -> None:
        choices = [
            {**choice, "delta": choice["message"], "finish_reason": choice.get("finish_reason") or "stop"}
            for choice in document.get("choices") or ()
        ]
        self.read_event({**document, "choices": choices})

    def finish(self) -> None:
        super().finish()
        # Search models charge for each search, and only the citations show that one ran.
        has_searched = any(citation.url for citation in self.accumulator.citations.values())
        if has_searched and not (self.receipt.unpriced_counts or (self.usage and self.usage.web_searches)):
            self.add_billable_events("web search")

    def handle_done_marker(self) -> None:
        super().handle_done_marker()
        # Some servers send no finish reason. `[DONE]` alone is insufficient: gateways append it to truncated streams.
        if self.usage_is_final and not self.is_complete:
            self._set_finish_reason(None)
        self.usage_is_final = self.is_complete and self.usage is not None

    def _read_delta(self, delta: Json) -> None:
        content = delta.get("content")
        # Some hosts send the same reasoning in two or three fields.
        reasoning = delta.get("reasoning_content") or delta.get("reasoning")
        if (details := delta.get("reasoning_details")) and self._read_reasoning_details(details):
            reasoning = None
        if isinstance(content, list):
            self._read_content_chunks(content)
            content = None
        self.write_inline(reasoning, content)
        if refusal := delta.get("refusal"):
            self.write_inline(None, refusal)
            self.deferred_error = ProviderError("refused", "The model declined to answer")
        for call in delta.get("tool_calls") or ():
            self._read_tool_call(call)
        if not delta.keys().isdisjoint(_DELTA_SOURCE_FIELDS):
            self._read_sources(delta)

    def _read_sources(self, delta: Json) -> None:
        self.add_citations(delta.get("annotations"))
        self.add_citations(delta.get("citations"))
        # Azure's data sources, and Claude through LiteLLM.
        self.add_citations(get_path(delta, "context", "citations"))
        if citation := get_path(delta, "provider_specific_fields", "citation"):
            self.add_citations([citation])
        # Groq's built-in tools.
        for tool in delta.get("executed_tools") or ():
            self.add_billable_events("executed_tools")
            self.add_citations(get_path(tool, "search_results", "results"))

    def _read_content_chunks(self, chunks: list[Json]) -> None:
        """Decode the list of `chunks` that Mistral sends as content when the model reasons."""
        for chunk in chunks:
            thinking = "".join(item.get("text", "") for item in chunk.get("thinking") or ())
            self.write_inline(thinking, chunk.get("text"))

    def _read_reasoning_details(self, details: list[Json]) -> bool:
        """Store each of OpenRouter's `details` as a part, for replay. Returns whether any contained text."""
        accumulator, has_text = self.accumulator, False
        for detail in details:
            field = DETAIL_TEXT_FIELDS.get(detail.get("type", ""))
            key = self._detail_key
            previous = get_path(accumulator.blocks[key].native, "detail") if key else {}
            is_continuation = field and all(previous.get(name) == detail.get(name) for name in ("type", "index"))
            if key is None or not is_continuation:
                key, previous = ("detail", len(accumulator.blocks)), {}
            self._detail_key = key
            new_fields = {name: value for name, value in detail.items() if name != field and value not in (None, "")}
            accumulator.ensure_block(key, "reasoning").native = {"detail": previous | sanitize_json(new_fields)}
            if field and detail.get(field):
                accumulator.write(key, "reasoning", detail[field])
                has_text = True
        return has_text

    def _read_tool_call(self, call: Json) -> None:
        function, index, call_id = call.get("function") or {}, call.get("index"), as_string(call.get("id"))
        key = self._call_keys.get(index)
        # Some hosts number every call 0, or not at all. A name under another id starts a new one.
        if key is None or (function.get("name") and self._is_new_call(key, index, call_id)):
            key = self._call_keys[index] = ("call", len(self.accumulator.blocks))
        block = self.accumulator.open_tool_call(key, call_id, function.get("name"))
        self.accumulator.write(key, "tool_call", encode_tool_arguments(function.get("arguments")))
        if extra_content := call.get("extra_content"):
            block.native = {"extra_content": sanitize_json(extra_content)}

    def _is_new_call(self, key: tuple[str, int], index: Any, call_id: str | None) -> bool:
        block = self.accumulator.blocks[key]
        return bool(block.name) and (call_id != block.call_id if call_id else index is None)

    def _set_finish_reason(self, reason: Any) -> None:
        self.set_stop_reason(reason)
        self.is_complete = True
        calls = [block for block in self.accumulator.copy_blocks() if block.kind == "tool_call"]
        for call in calls[:-1] if self.receipt.capped else calls:
            call.is_complete = True
