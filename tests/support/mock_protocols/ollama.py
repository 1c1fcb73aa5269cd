"""Encodes a mock response in Ollama's own protocol."""

import orjson

from tests.support.mock_protocols.base import ResponseEncoder, drop_none


class OllamaEncoder(ResponseEncoder):
    content_type = "application/x-ndjson"

    def encode_frame(self, event):
        return orjson.dumps(event) + b"\n"

    def build_line(self, **message):
        message = {"role": "assistant", "content": "", **message}
        return {"model": self.model, "created_at": "2027-01-01T00:00:00Z", "message": message, "done": False}

    def build_tool_calls(self):
        return [{"id": call_id, "function": {"name": name, "arguments": args}} for call_id, name, args in self.calls]

    def build_last_line(self, **message):
        line = self.build_line(**message) | {
            "done": True,
            "done_reason": "length" if self.answer.capped else "stop",
        }
        if usage := self.usage:
            line |= drop_none(prompt_eval_count=usage.input_tokens or None, eval_count=usage.output_tokens or None)
        return line

    def iter_content(self):
        yield from (self.encode_token(self.build_line(thinking=delta)) for delta in self.thoughts)
        yield from (self.encode_token(self.build_line(content=delta)) for delta in self.texts)
        yield from (self.encode_token(self.build_line(tool_calls=[call])) for call in self.build_tool_calls())

    def iter_ending(self):
        yield self.encode_frame(self.build_last_line())

    def build_document(self):
        return self.build_last_line(content=self.text, thinking=self.thought, tool_calls=self.build_tool_calls())

    def build_error(self, status, message):
        return {"error": message}
