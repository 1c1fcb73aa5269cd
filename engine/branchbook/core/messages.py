"""Messages and their parts.

`native` holds opaque data that a provider requires back unchanged: signatures, encrypted reasoning and item ids. Only
the protocol that wrote it reads it, and only for the origin that issued it.
"""

import re
from collections.abc import Mapping
from operator import not_
from typing import Annotated, Literal

from pydantic import Field

from branchbook.core.base_model import FrozenModel, Json

# Attachment contents by SHA-256, so that a file is held once however often it is attached.
Blobs = Mapping[str, bytes]

_HTTP_URL = re.compile(r"https?://([^\s/\\?#]*@)?(?P<host>[^\s/\\?#@]+)([/?#]\S*)?", re.IGNORECASE)


class Citation(FrozenModel):
    """A source that the provider attached to a reply. A cited file has a `title` and no `url`."""

    url: str = ""
    title: str = ""

    @property
    def safe_url(self) -> str | None:
        """`url` if it may be a link's target. It is untrusted, so only HTTP and HTTPS qualify."""
        return self.url if _HTTP_URL.fullmatch(self.url) and self.url.isprintable() else None

    @property
    def host(self) -> str:
        """The host of an HTTP or HTTPS `url`, without any user name. Empty for any other."""
        return match["host"] if (match := _HTTP_URL.fullmatch(self.url)) else ""

    @property
    def label(self) -> str:
        """The title and URL as plain text."""
        return f"{self.title} ({self.url})" if self.title and self.url else self.title or self.url


class Text(FrozenModel):
    type: Literal["text"] = "text"
    text: str
    native: Json | None = None
    # In the provider's order, so that "[1]" in the text is the first. They are never sent to a model.
    citations: tuple[Citation, ...] = Field(default=(), exclude_if=not_)


class Reasoning(FrozenModel):
    type: Literal["reasoning"] = "reasoning"
    text: str
    native: Json | None = None


class ToolCall(FrozenModel):
    type: Literal["tool_call"] = "tool_call"
    id: str
    name: str
    arguments: Json
    # The raw arguments, if they were not a JSON object. Such a call is never run.
    malformed: str | None = None
    native: Json | None = None


class Attachment(FrozenModel):
    name: str
    digest: str
    size: int


class Image(Attachment):
    type: Literal["image"] = "image"
    media_type: str
    width: int
    height: int


class Pdf(Attachment):
    type: Literal["pdf"] = "pdf"
    pages: int
    # The blob of its extracted text, in UTF-8, for models that cannot read a PDF.
    text_digest: str


class TextFile(Attachment):
    """Its blob is UTF-8."""

    type: Literal["text_file"] = "text_file"


class Unknown(FrozenModel):
    """Content of a kind that no model is sent, such as audio, with whatever text describes it."""

    type: Literal["unknown"] = "unknown"
    kind: str
    text: str = ""


class ToolResult(FrozenModel):
    call_id: str
    name: str
    text: str
    images: tuple[Image, ...] = ()
    is_error: bool = False


UserPart = Annotated[Text | Image | Pdf | TextFile | Unknown, Field(discriminator="type")]
AssistantPart = Annotated[Text | Reasoning | ToolCall | Unknown, Field(discriminator="type")]


# The registry of protocols. Each name is a package under `providers.protocols`, which declares everything else.
ProtocolName = Literal["openai-chat", "openai-responses", "anthropic", "gemini", "ollama"]


class Origin(FrozenModel):
    """The endpoint, protocol and model that generated a reply. Only they are sent its reasoning and signatures."""

    # A fingerprint of the provider and its URL: the URL itself is private, and origins are exported.
    endpoint: str
    protocol: ProtocolName
    model: str


class UserMessage(FrozenModel):
    role: Literal["user"] = "user"
    parts: tuple[UserPart, ...]


class AssistantMessage(FrozenModel):
    role: Literal["assistant"] = "assistant"
    parts: tuple[AssistantPart, ...]
    origin: Origin | None = None


class ToolMessage(FrozenModel):
    role: Literal["tool"] = "tool"
    results: tuple[ToolResult, ...]


Message = UserMessage | AssistantMessage | ToolMessage
