"""Decodes a Responses stream."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from branchbook.core.base_model import Json
from branchbook.core.call import Request
from branchbook.core.json_codec import as_string, get_path, read_count
from branchbook.providers.protocols.decoder import Decoder, encode_tool_arguments
from branchbook.providers.protocols.errors import ProviderError, classify_error
from branchbook.providers.protocols.openai_usage import read_openai_usage
from branchbook.providers.protocols.reply_accumulator import BlockKind, ContentBlock
from branchbook.providers.protocols.stream_parser import ParserFactory
from branchbook.providers.protocols.usage_fields import find_unknown_counts

_KIND_BY_DELTA_EVENT: dict[str, BlockKind] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.function_call_arguments.delta": "tool_call",
}
_KIND_BY_ITEM_TYPE: dict[str, BlockKind] = {"message": "text", "reasoning": "reasoning", "function_call": "tool_call"}
_TERMINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")
# Hosted tools that have a fee besides tokens. Web searches are counted and priced.
_BILLED_ITEMS = ("code_interpreter_call", "file_search_call", "image_generation_call", "x_search_call")


class StreamDecoder(Decoder):
    def __init__(self, request: Request, create_parser: ParserFactory) -> None:
        super().__init__(request, create_parser)
        # Items of one kind stream sequentially, whereas tool calls may interleave. Compatible servers omit or change
        # ids and indexes, so only tool calls are identified by those.
        self._open_keys: dict[BlockKind, Hashable] = {}
        self._call_keys: dict[Any, Hashable] = {}
        self._finished_keys: set[Hashable] = set()
        self._search_count = 0

    def read_event(self, event: Json) -> None:
        name = event.get("type", "")
        if kind := _KIND_BY_DELTA_EVENT.get(name):
            self.accumulator.write(self._resolve_block_key(kind, event.get("item_id"), event), kind, event.get("delta"))
        elif name in ("response.output_item.added", "response.output_item.done"):
            self._read_item_event(event["item"], event, name.endswith("done"))
        elif name == "response.reasoning_summary_part.added":
            key = self._resolve_block_key("reasoning", None, event)
            if not self.accumulator.blocks[key].is_empty:
                self.accumulator.write(key, "reasoning", "\n\n")
        elif name == "response.output_text.annotation.added":
            self.add_citations([event.get("annotation")])
        elif name == "response.created":
            self.set_response_metadata(get_path(event, "response", "model"), get_path(event, "response", "id"))
        elif name in _TERMINAL_EVENTS:
            self._read_final_response(event["response"], name.removeprefix("response."))
        elif name == "error":
            raise classify_error(event)

    def read_document(self, document: Json) -> None:
        if "output" in document:
            self._read_final_response(document, document.get("status") or "completed")

    def _resolve_block_key(self, kind: BlockKind, item_id: Any, event: Json, force_new: bool = False) -> Hashable:
        if kind == "tool_call":
            index = event.get("output_index")
            key = self._call_keys.get(item_id) or self._call_keys.get(index) or self._open_keys.get(kind)
        else:
            key = self._open_keys.get(kind)
        if key is None or force_new:
            key = self._open_keys[kind] = (kind, len(self.accumulator.blocks))
            self.accumulator.ensure_block(key, kind)
            if kind == "tool_call":
                self._call_keys |= {name: key for name in (item_id, index) if name is not None}
        return key

    def _read_item_event(self, item: Json, event: Json, is_done: bool) -> None:
        if is_done:
            self._search_count += _is_billed_search(item)
            self._read_hosted_results(item)
        if kind := _KIND_BY_ITEM_TYPE.get(item.get("type", "")):
            key = self._resolve_block_key(kind, item.get("call_id"), event, force_new=not is_done)
            if is_done and key in self._finished_keys:
                key = self._resolve_block_key(kind, item.get("call_id"), event, force_new=True)
            if is_done:
                self._complete_block(key, item)
            elif kind == "tool_call":
                self.accumulator.open_tool_call(key, item.get("call_id"), item.get("name"))

    def _read_hosted_results(self, item: Json) -> None:
        if item.get("type") in _BILLED_ITEMS:
            self.add_billable_events(item["type"])
        elif item.get("type") == "search_results":
            # Perplexity's sources, which the text refers to by number.
            self.add_billable_events("web search")
            self.add_citations(item.get("results"), is_numbered=True)
        elif item.get("type") == "message":
            for content in item.get("content") or ():
                self.add_citations(get_path(content, "annotations"))

    def _complete_block(self, key: Hashable, item: Json) -> None:
        block = self.accumulator.blocks[key]
        self._finished_keys.add(key)
        content = item.get("content") or ()
        if block.kind == "tool_call":
            self.accumulator.open_tool_call(key, item.get("call_id"), item.get("name"))
            full_text = encode_tool_arguments(item.get("arguments"))
        elif block.kind == "text":
            full_text = "".join(item_part.get("text") or item_part.get("refusal") or "" for item_part in content)
            if any(item_part.get("type") == "refusal" for item_part in content):
                self.deferred_error = ProviderError("refused", "The model declined to answer")
        else:
            full_text = "\n\n".join(item_part.get("text", "") for item_part in item.get("summary") or content)
        if block.is_empty:
            self.accumulator.write(key, block.kind, full_text)
        block.is_complete = item.get("status") != "incomplete"
        _store_native_fields(block, item)

    def _read_final_response(self, response: Json, status: str) -> None:
        self.set_response_metadata(response.get("model"), response.get("id"))
        self.set_service_levels(service_tier=response.get("service_tier"))
        output = response.get("output") or []
        self._reconcile_output(output)
        for item in output:
            self._read_hosted_results(item)
        self._search_count = max(self._search_count, sum(map(_is_billed_search, output)))
        self.add_citations(response.get("citations"))
        tool_usage = response.get("tool_usage")
        self.add_billable_events(*find_unknown_counts(tool_usage, {"tool_usage.web_search"}, "tool_usage"))
        if raw := response.get("usage"):
            report = read_openai_usage(raw)
            search_count = (
                read_count(tool_usage, "web_search", "num_requests") or self._search_count or report.usage.web_searches
            )
            self.set_usage(replace(report, usage=report.usage.copy_with(web_searches=search_count)), raw, True)
        if status not in ("completed", "incomplete"):
            raise classify_error(response.get("error"))
        reason = as_string(get_path(response, "incomplete_details", "reason"))
        self.set_stop_reason(reason or status)
        # Ollama and llama.cpp say "completed" even when the cap truncated the reply.
        cap, output_tokens = self.request.settings.max_tokens, self.usage and self.usage.output_tokens
        if self.deferred_error is None and not self.receipt.capped:
            if not reason and cap and output_tokens and output_tokens >= cap:
                self.receipt = self.receipt.copy_with(capped=True)
            elif status == "incomplete":
                self.deferred_error = ProviderError(
                    "cut_short", f"The provider left the reply incomplete ({reason or 'no reason'})"
                )
        self.is_complete = self.is_finished = True

    def _reconcile_output(self, output: list[Json]) -> None:
        """Merge the final event's `output`, which repeats every item. Azure sends encrypted reasoning only there."""
        for name in ("message", "reasoning"):
            blocks = (block for block in self.accumulator.copy_blocks() if block.kind == _KIND_BY_ITEM_TYPE[name])
            for block, item in zip(blocks, (item for item in output if item.get("type") == name), strict=False):
                _store_native_fields(block, item)
        streamed_kinds = {block.kind for block in self.accumulator.copy_blocks()}
        for index, item in enumerate(output):
            if _KIND_BY_ITEM_TYPE.get(item.get("type", "")) not in streamed_kinds and (
                item.get("type") in _KIND_BY_ITEM_TYPE or not streamed_kinds
            ):
                self._read_item_event(item, {"output_index": index}, is_done=True)


def _is_billed_search(item: Json) -> bool:
    """Opening a page, or finding text in one, has no fee."""
    return item.get("type") == "web_search_call" and get_path(item, "action", "type") not in (
        "open_page",
        "find_in_page",
    )


def _store_native_fields(block: ContentBlock, item: Json) -> None:
    native: Json = {
        name: as_string(item[name]) for name in ("id", "phase", "encrypted_content") if as_string(item.get(name))
    }
    if block.kind == "reasoning":
        native["summary"] = [as_string(item_part.get("text")) or "" for item_part in item.get("summary") or ()]
    block.native = native | (block.native or {}) or None
