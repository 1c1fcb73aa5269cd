"""Decodes a Messages stream."""

from typing import Any

from branchbook.core.base_model import Json
from branchbook.core.json_codec import get_path, repair_surrogates
from branchbook.providers.protocols.anthropic.usage import read_anthropic_usage
from branchbook.providers.protocols.decoder import Decoder, encode_tool_arguments


class StreamDecoder(Decoder):
    def read_event(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._read_delta(event["index"], event["delta"])
            case "content_block_start":
                self._start_block(event["index"], event["content_block"])
            case "content_block_stop":
                self._stop_block(event["index"])
            case "message_start":
                self.set_response_metadata(get_path(event, "message", "model"), get_path(event, "message", "id"))
                self._update_usage(get_path(event, "message", "usage"), is_final=False)
            case "message_delta":
                self._finish_message(event.get("delta") or {}, event.get("usage"))
            case "message_stop":
                self.is_complete = self.is_finished = True

    def read_document(self, document: Json) -> None:
        if document.get("type") == "message":
            self.set_response_metadata(document.get("model"), document.get("id"))
            for index, content in enumerate(document["content"]):
                self._start_block(index, content)
                self._stop_block(index)
            self._finish_message(document, document.get("usage"))
            self.is_complete = True

    def _start_block(self, index: int, content: Json) -> None:
        # Blocks of the provider's own tools, such as web search, are skipped.
        match content.get("type"):
            case "text":
                self.accumulator.write(index, "text", content.get("text"))
                self.add_citations(content.get("citations"))
            case "thinking":
                self.accumulator.write(index, "reasoning", content.get("thinking"))
                self._set_signature(index, content.get("signature"))
            case "redacted_thinking":
                self.accumulator.ensure_block(index, "reasoning").native = {
                    "redacted": repair_surrogates(content["data"])
                }
            case "tool_use":
                self.accumulator.open_tool_call(index, content.get("id"), content.get("name"))
                self.accumulator.write(index, "tool_call", encode_tool_arguments(content.get("input") or None))

    def _read_delta(self, index: int, delta: Json) -> None:
        match delta.get("type"):
            case "text_delta":
                self.accumulator.write(index, "text", delta["text"])
            case "thinking_delta":
                self.accumulator.write(index, "reasoning", delta["thinking"])
            case "input_json_delta" if index in self.accumulator.blocks:
                self.accumulator.write(index, "tool_call", delta["partial_json"])
            case "citations_delta":
                self.add_citations([delta.get("citation")])
            case "signature_delta":
                self._set_signature(index, delta["signature"])

    def _set_signature(self, index: int, signature: str | None) -> None:
        if signature:
            self.accumulator.ensure_block(index, "reasoning").native = {"signature": repair_surrogates(signature)}

    def _stop_block(self, index: int) -> None:
        if block := self.accumulator.blocks.get(index):
            block.is_complete = True

    def _finish_message(self, message_delta: Json, usage: Any) -> None:
        if reason := message_delta.get("stop_reason"):
            self.set_stop_reason(reason, get_path(message_delta, "stop_details", "explanation"))
        if self.receipt.capped and self.accumulator.blocks:
            self.accumulator.copy_blocks()[-1].is_complete = False
        self._update_usage(usage, is_final=True)

    def _update_usage(self, latest_usage: Json | None, is_final: bool) -> None:
        if not latest_usage:
            return
        # Counts are running totals, and a later event omits those that have not changed.
        changed = {name: value for name, value in latest_usage.items() if value is not None}
        if self.receipt.raw_usage and not read_anthropic_usage(latest_usage).usage.input_tokens:
            # Compatible hosts fill the unchanged input counts with zeros.
            changed = {name: value for name, value in changed.items() if value or not name.endswith("input_tokens")}
        raw = (self.receipt.raw_usage or {}) | changed
        self.set_usage(read_anthropic_usage(raw, self.receipt.served_model), raw, is_final)
        self.set_service_levels(**{name: raw.get(name) for name in ("service_tier", "speed", "inference_geo")})
