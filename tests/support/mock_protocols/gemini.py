"""Encodes a mock response in Gemini."""

import orjson

from tests.support.mock_protocols.base import ResponseEncoder, drop_none


class GeminiEncoder(ResponseEncoder):
    def encode_frame(self, event):
        return b"data: " + orjson.dumps(event) + b"\r\n\r\n"

    def build_response(self, parts, finished=False):
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0}
        counts = None
        if finished:
            candidate["finishReason"] = "MAX_TOKENS" if self.answer.capped else "STOP"
        if (usage := self.usage) and finished:
            counts = drop_none(
                promptTokenCount=usage.input_tokens,
                cachedContentTokenCount=usage.cache_read_tokens or None,
                candidatesTokenCount=usage.answer_tokens or None,
                thoughtsTokenCount=usage.reasoning_tokens or None,
                totalTokenCount=(usage.input_tokens or 0) + (usage.output_tokens or 0),
            )
        elif usage:
            counts = {"promptTokenCount": usage.input_tokens, "totalTokenCount": usage.input_tokens}
        names = {"modelVersion": self.model, "responseId": f"r{self.serial}"}
        return drop_none(candidates=[candidate], usageMetadata=counts, **names)

    def iter_parts(self):
        yield from ({"text": delta, "thought": True} for delta in self.thoughts)
        yield from ({"text": delta} for delta in self.texts)
        for index, (call_id, name, arguments) in enumerate(self.calls):
            call = {"id": call_id, "name": name, "args": arguments}
            yield drop_none(functionCall=call, thoughtSignature=None if index else self.signature)

    def build_last_part(self):
        return drop_none(text="", thoughtSignature=self.signature if self.thoughts and not self.calls else None)

    def iter_content(self):
        return (self.encode_token(self.build_response([part])) for part in self.iter_parts())

    def iter_ending(self):
        yield self.encode_frame(self.build_response([self.build_last_part()], finished=True))

    def build_document(self):
        return self.build_response([*self.iter_parts(), self.build_last_part()], finished=True)

    def build_error(self, status, message):
        names = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
        return {"error": {"code": status, "message": message, "status": names.get(status, "INTERNAL")}}
