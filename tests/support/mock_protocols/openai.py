"""Encodes a mock response in Chat Completions and Responses."""

from itertools import count

from tests.support.mock_protocols.base import ResponseEncoder, as_json, drop_none, split_in_half


class ChatEncoder(ResponseEncoder):
    def build_envelope(self, kind="chat.completion.chunk", **fields):
        return {"id": f"chatcmpl-{self.serial}", "object": kind, "created": 1, "model": self.model, **fields}

    def build_chunk(self, finish=None, **delta):
        return self.build_envelope(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])

    def build_call(self, call_id, name, arguments):
        return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}

    @property
    def finish_reason(self):
        return "length" if self.answer.capped else "tool_calls" if self.calls else "stop"

    def iter_content(self):
        yield self.encode_frame(self.build_chunk(role="assistant", content=""))
        yield from (self.encode_token(self.build_chunk(reasoning_content=delta)) for delta in self.thoughts)
        yield from (self.encode_token(self.build_chunk(content=delta)) for delta in self.texts)
        for index, (call_id, name, arguments) in enumerate(self.calls):
            yield self.encode_token(
                self.build_chunk(tool_calls=[{"index": index, **self.build_call(call_id, name, "")}])
            )
            for half in split_in_half(arguments):
                yield self.encode_frame(
                    self.build_chunk(tool_calls=[{"index": index, "function": {"arguments": half}}])
                )

    def iter_ending(self):
        yield self.encode_frame(self.build_chunk(self.finish_reason))
        if usage := self.build_openai_usage("prompt_tokens", "completion_tokens"):
            yield self.encode_frame(self.build_envelope(choices=[], usage=usage))
        yield b"data: [DONE]\n\n"

    def build_document(self):
        calls = [self.build_call(call_id, name, as_json(arguments)) for call_id, name, arguments in self.calls]
        message = drop_none(
            role="assistant",
            content=self.text,
            reasoning_content=self.thought or None,
            tool_calls=calls or None,
        )
        choice = {"index": 0, "message": message, "finish_reason": self.finish_reason}
        usage = self.build_openai_usage("prompt_tokens", "completion_tokens")
        return self.build_envelope("chat.completion", choices=[choice], usage=usage)


class ResponsesEncoder(ResponseEncoder):
    def __init__(self, request, answer):
        super().__init__(request, answer)
        self.sequence = count()

    def build_event(self, kind, **fields):
        return {"type": f"response.{kind}", "sequence_number": next(self.sequence), **fields}

    def iter_items(self):
        if self.thoughts:
            summary = [{"type": "summary_text", "text": self.thought}]
            yield {
                "type": "reasoning",
                "id": f"rs_{self.serial}",
                "summary": summary,
                "encrypted_content": self.signature,
            }
        if self.texts:
            yield {
                "type": "message",
                "id": f"msg_{self.serial}",
                "role": "assistant",
                "status": "completed",
                "content": [{"type": "output_text", "text": self.text, "annotations": []}],
            }
        for call_id, name, arguments in self.calls:
            yield {
                "type": "function_call",
                "id": f"fc_{call_id}",
                "call_id": call_id,
                "name": name,
                "arguments": as_json(arguments),
                "status": "completed",
            }

    def build_response(self, status, **fields):
        names = {"id": f"resp_{self.serial}", "object": "response", "created_at": 1, "model": self.model}
        tools = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        return {**names, **tools, "status": status, "output": [], "error": None, **fields}

    def iter_content(self):
        yield self.encode_frame(self.build_event("created", response=self.build_response("in_progress")))
        for index, item in enumerate(self.iter_items()):
            position = {"item_id": item["id"], "output_index": index}
            blank = {"summary": [], "content": [], "arguments": "", "encrypted_content": None}
            start_item = {name: blank.get(name, value) for name, value in item.items()}
            yield self.encode_frame(self.build_event("output_item.added", output_index=index, item=start_item))
            if item["type"] == "reasoning":
                position["summary_index"] = 0
                yield from self.iter_part_frames(
                    "reasoning_summary", "reasoning_summary_text", item["summary"][0], position
                )
            elif item["type"] == "message":
                position |= {"content_index": 0, "logprobs": []}
                yield from self.iter_part_frames("content", "output_text", item["content"][0], position)
            else:
                for half in split_in_half(item["arguments"]):
                    yield self.encode_token(self.build_event("function_call_arguments.delta", delta=half, **position))
                yield self.encode_frame(
                    self.build_event("function_call_arguments.done", arguments=item["arguments"], **position)
                )
            yield self.encode_frame(self.build_event("output_item.done", output_index=index, item=item))

    def iter_part_frames(self, holder, kind, part, position):
        yield self.encode_frame(self.build_event(f"{holder}_part.added", part={**part, "text": ""}, **position))
        for delta in self.texts if kind == "output_text" else self.thoughts:
            yield self.encode_token(self.build_event(f"{kind}.delta", delta=delta, **position))
        yield self.encode_frame(self.build_event(f"{kind}.done", text=part["text"], **position))
        yield self.encode_frame(self.build_event(f"{holder}_part.done", part=part, **position))

    def iter_ending(self):
        response = self.build_document()
        yield self.encode_frame(self.build_event(response["status"], response=response))

    def build_document(self):
        return self.build_response(
            "incomplete" if self.answer.capped else "completed",
            incomplete_details={"reason": "max_output_tokens"} if self.answer.capped else None,
            output=list(self.iter_items()),
            usage=self.build_openai_usage("input_tokens", "output_tokens"),
        )

    def encode_error_frame(self):
        error = {"code": "server_error", "message": self.answer.error}
        return self.encode_frame(self.build_event("failed", response=self.build_response("failed", error=error)))
