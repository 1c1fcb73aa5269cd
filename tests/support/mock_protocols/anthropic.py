"""Encodes a mock response in Anthropic Messages."""

from tests.support.mock_protocols.base import ResponseEncoder, split_in_half


class AnthropicEncoder(ResponseEncoder):
    def iter_blocks(self):
        if self.thoughts:
            yield {"type": "thinking", "thinking": self.thought, "signature": self.signature}
        if self.texts:
            yield {"type": "text", "text": self.text}
        for call_id, name, arguments in self.calls:
            yield {"type": "tool_use", "id": call_id, "name": name, "input": arguments}

    def build_usage(self):
        usage = self.usage
        if usage is None:
            return {}
        write_tokens, long = usage.cache_write_tokens or 0, usage.cache_write_long_tokens or 0
        return {
            "input_tokens": usage.uncached_tokens,
            "cache_read_input_tokens": usage.cache_read_tokens or 0,
            "cache_creation_input_tokens": write_tokens,
            "cache_creation": {
                "ephemeral_5m_input_tokens": write_tokens - long,
                "ephemeral_1h_input_tokens": long,
            },
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens or 0},
            "server_tool_use": {"web_search_requests": usage.web_searches or 0, "web_fetch_requests": 0},
        }

    def build_message(self, **fields):
        names = {"id": f"msg_{self.serial}", "type": "message", "role": "assistant", "model": self.model}
        return {**names, "content": [], "stop_reason": None, "stop_sequence": None, **fields}

    @property
    def stop_reason(self):
        return "max_tokens" if self.answer.capped else "tool_use" if self.calls else "end_turn"

    def iter_content(self):
        so_far = {name: value for name, value in self.build_usage().items() if "input" in name or "cache" in name}
        usage = so_far and {**so_far, "output_tokens": 1}
        yield self.encode_frame({"type": "message_start", "message": self.build_message(usage=usage)})
        yield self.encode_frame({"type": "ping"})
        for index, block in enumerate(self.iter_blocks()):
            blank = {"thinking": "", "signature": "", "text": "", "input": {}}
            start_block = {name: blank.get(name, value) for name, value in block.items()}
            yield self.encode_frame({"type": "content_block_start", "index": index, "content_block": start_block})
            position = {"type": "content_block_delta", "index": index}
            if block["type"] == "thinking":
                for delta in self.thoughts:
                    yield self.encode_token({**position, "delta": {"type": "thinking_delta", "thinking": delta}})
                yield self.encode_frame({**position, "delta": {"type": "signature_delta", "signature": self.signature}})
            elif block["type"] == "text":
                for delta in self.texts:
                    yield self.encode_token({**position, "delta": {"type": "text_delta", "text": delta}})
            else:
                for half in split_in_half(block["input"]):
                    yield self.encode_token({**position, "delta": {"type": "input_json_delta", "partial_json": half}})
            yield self.encode_frame({"type": "content_block_stop", "index": index})

    def iter_ending(self):
        delta = {"stop_reason": self.stop_reason, "stop_sequence": None}
        yield self.encode_frame({"type": "message_delta", "delta": delta, "usage": self.build_usage()})
        yield self.encode_frame({"type": "message_stop"})

    def build_document(self):
        return self.build_message(
            content=list(self.iter_blocks()), stop_reason=self.stop_reason, usage=self.build_usage()
        )

    def build_error(self, status, message):
        kinds = {
            401: "authentication",
            402: "billing",
            403: "permission",
            404: "not_found",
            429: "rate_limit",
        }
        kind = kinds.get(status) or ("overloaded" if status == 529 else "api" if status >= 500 else None)
        return {"type": "error", "error": {"type": f"{kind or 'invalid_request'}_error", "message": message}}
