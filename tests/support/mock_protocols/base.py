"""The base class and helpers of the response encoders."""

from base64 import b64encode
from hashlib import sha256
from itertools import count

import orjson

from branchbook.core.usage import Usage

_serial = count(1)


def create_signature(model, reasoning):
    """What the provider signs reasoning with, so that a test can tell whose signature came back."""
    return b64encode(sha256(f"{model} {reasoning}".encode()).digest()[:18]).decode()


class Token(bytes):
    """A frame that carries a delta, and so is paced and timed."""


class ResponseEncoder:
    """`iter_content()` yields the frames of a stream up to its last delta, and `iter_ending()` yields the rest."""

    content_type = "text/event-stream"

    def __init__(self, request, answer):
        self.request, self.answer, self.model = request, answer, request.model
        self.serial = next(_serial)
        self.texts, self.thoughts = answer.text_deltas, answer.reasoning_deltas
        self.text, self.thought = "".join(self.texts), "".join(self.thoughts)
        self.signature = create_signature(self.model, self.thought)
        self.calls = [(f"call{self.serial:04}{n}", *call) for n, call in enumerate(answer.tool_calls)]
        self.usage = answer.usage
        if self.usage == "counted":
            self.usage = Usage(
                input_tokens=len(orjson.dumps(request.body)) // 4,
                output_tokens=len(self.texts) + len(self.thoughts) + len(self.calls),
                reasoning_tokens=len(self.thoughts),
            )

    def encode_frame(self, event):
        name = b"event: %s\n" % event["type"].encode() if "type" in event else b""
        return name + b"data: " + orjson.dumps(event) + b"\n\n"

    def encode_token(self, event):
        return Token(self.encode_frame(event))

    def build_error_body(self, status):
        message = self.answer.error
        return message if isinstance(message, dict) else self.build_error(status, message)

    def encode_error_frame(self):
        return self.encode_frame(self.build_error_body(500))

    def build_error(self, status, message):
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}

    def build_openai_usage(self, input_name, output_name):
        usage = self.usage
        if usage is None:
            return None
        cache = {
            "cached_tokens": usage.cache_read_tokens or 0,
            "cache_write_tokens": usage.cache_write_tokens or 0,
        }
        if long := usage.cache_write_long_tokens:
            split = {"ttl_12h_tokens": long, "ttl_30m_tokens": usage.cache_write_tokens - long}
            cache["cache_write_tokens_details"] = split
        return drop_none(
            **{input_name: usage.input_tokens, f"{input_name}_details": cache},
            **{output_name: usage.output_tokens},
            **{f"{output_name}_details": {"reasoning_tokens": usage.reasoning_tokens or 0}},
            total_tokens=(usage.input_tokens or 0) + (usage.output_tokens or 0),
            cost=self.answer.reported_cost,
        )


def drop_none(**fields):
    return {name: value for name, value in fields.items() if value is not None}


def as_json(arguments):
    return arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode()


def split_in_half(arguments):
    text = as_json(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]
