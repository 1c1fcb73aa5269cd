"""Factories for messages, and for the request that a history becomes."""

import random
from functools import cache
from io import BytesIO

from PIL import Image as pillow

from branchbook.core.call import Request
from branchbook.core.messages import AssistantMessage, Text, ToolCall, ToolMessage, ToolResult, UserMessage
from branchbook.core.model import Connection
from branchbook.core.settings import Settings, Tool
from branchbook.providers.catalog.config import ModelConfig
from branchbook.providers.catalog.model_factory import build_model
from branchbook.providers.history.adapt import adapt_history
from branchbook.providers.protocols.registry import encode_request
from branchbook.runs.attachments import read_attachment
from tests.support.mock_responses import ReceivedRequest
from tests.support.request_validators import HOSTS

TOOLS = (Tool(name="tide", description="Tides", parameters={"type": "object", "properties": {"pier": {}}}),)
# The contents of every file made here.
BLOBS = {}


@cache
def get_model(name):
    host = next(host for host in HOSTS if host.name == name)
    url = f"http://127.0.0.1/{name}"
    connection = Connection(name=name, provider=host.provider, label=name, protocol=host.protocol, base_url=url)
    return build_model(connection, host.model, ModelConfig(**host.facts) if host.facts else None, None)


def make_attachment(name, data):
    file = read_attachment(name, data)
    BLOBS.update(file.blobs)
    return file.part


def make_image_bytes(image_format="png", size=(8, 6), seed=0, mode="RGB", **options):
    file = BytesIO()
    noise = random.Random(seed).randbytes(size[0] * size[1] * len(mode))
    pillow.frombytes(mode, size, noise).save(file, image_format, **options)
    return file.getvalue()


def make_image(image_format="png", **options):
    return make_attachment(f"leaf.{image_format}", make_image_bytes(image_format, **options))


def _make_parts(parts):
    return tuple(Text(text=part) if isinstance(part, str) else part for part in parts)


def make_prompt(*parts):
    return UserMessage(parts=_make_parts(parts))


def make_reply(*parts, author=None):
    return AssistantMessage(parts=_make_parts(parts), origin=author and get_model(author).origin)


def make_call(id, name="tide", **fields):
    return ToolCall(id=id, name=name, arguments={"pier": "North"}, **fields)


def make_results(*ids, text="Low", **fields):
    return ToolMessage(results=tuple(ToolResult(call_id=id, name="tide", text=text, **fields) for id in ids))


def build_request(messages, model, tools=TOOLS, system="", **settings):
    """Return the request that the provider would receive."""
    adapted = adapt_history(messages, model, BLOBS, tools)
    encoded = encode_request(
        Request(model, adapted.messages, system, adapted.tools, Settings(**settings), adapted.media)
    )
    return ReceivedRequest(model.connection.protocol, model.id, encoded.path, encoded.headers, encoded.body)
