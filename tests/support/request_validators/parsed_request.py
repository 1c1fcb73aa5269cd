"""A request as the rules see it, and the tests that several protocols share."""

import re
from base64 import b64decode
from dataclasses import dataclass
from io import BytesIO

from PIL import Image

_TEXT_ONLY = r"minimax-m2|deepseek-v4-pro|gpt-oss|voxtral|glm-5\.3$|qwen-plus|smollm"


@dataclass
class ParsedRequest:
    host: str
    model: str
    headers: dict
    body: dict
    # Each signature that this host's model has given, and the bodies that it was given in answer to.
    issued: dict

    def matches_model(self, pattern):
        return bool(re.search(pattern, self.model, re.IGNORECASE))

    @property
    def is_openai(self):
        return self.host in ("openai", "azure")

    def check_image(self, media_type, data, largest=None):
        if self.matches_model(_TEXT_ONLY):
            yield "image input is not enabled for this model"
        try:
            image = Image.open(BytesIO(b64decode(data, validate=True)))
        except ValueError, OSError:
            yield "the image could not be decoded"
            return
        if media_type not in (None, Image.MIME[image.format]) or image.format not in ("PNG", "JPEG", "GIF", "WEBP"):
            yield "the image does not match a supported media type"
        if image.format == "GIF" and self.host == "xai":
            yield "GIF is not supported"
        if largest and max(image.size) > largest:
            yield f"an image's dimensions exceed {largest} pixels"

    def check_data_url(self, url):
        media_type, _, data = url.removeprefix("data:").partition(";base64,")
        return self.check_image(media_type, data)


def iter_nodes(value):
    """Every object in a JSON value."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_nodes(item)


def check_openai_call(call_id, name):
    if len(call_id) > 64:
        yield "call id: string too long"
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        yield "tool name does not match the pattern"


def is_openai_reasoning(request, effort):
    by_default = request.matches_model(r"^(o\d|gpt-5($|-|\.[5-9])|gpt-6)")
    return by_default if effort is None else effort != "none"


def check_openai_settings(request, effort, schema_format):
    if request.host == "xai" and effort == "none" and request.matches_model(r"grok-4\.[5-9]"):
        yield "unsupported effort"
    if not request.is_openai:
        return
    if is_openai_reasoning(request, effort) and (request.body.get("temperature", 1) != 1 or "top_p" in request.body):
        yield "unsupported sampling value while reasoning"
    unsupported = {
        "minimal": not request.matches_model(r"^gpt-5($|-)"),
        "none": request.matches_model(r"^gpt-(6-astra|6\.1-sol|6\.[23])"),
        "max": not request.matches_model(r"^gpt-(5\.[6-9]|6)"),
    }
    if effort and (unsupported.get(effort) or request.matches_model("^gpt-4")):
        yield "unsupported effort"
    for node in iter_nodes(schema_format["schema"]) if schema_format.get("strict") else ():
        is_closed = node.get("additionalProperties") is False
        if "properties" in node and not (is_closed and set(node["properties"]) <= set(node.get("required", ()))):
            yield "invalid strict schema"
