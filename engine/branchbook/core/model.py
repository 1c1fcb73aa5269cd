"""A model as one connection serves it."""

from dataclasses import dataclass, field
from datetime import date
from functools import lru_cache
from hashlib import sha256
from typing import Literal

from pydantic import Field

from branchbook.core.base_model import FrozenModel
from branchbook.core.cost import Rates
from branchbook.core.formatting import format_compact_count
from branchbook.core.messages import Origin, ProtocolName
from branchbook.core.quirks import Quirks
from branchbook.core.settings import Effort

Billing = Literal["key", "plan", "local"]
MetadataSource = Literal["settings", "live", "catalogue", "assumed"]


class Connection(FrozenModel):
    name: str
    provider: str
    # The provider's display name, such as "Anthropic".
    label: str
    protocol: ProtocolName
    base_url: str
    billing: Billing = "key"
    plan: str | None = None


@dataclass(frozen=True)
class EndpointCredentials:
    """The base URL and API key for a request. Never stored or displayed."""

    base_url: str
    key: str | None = field(default=None, repr=False)


class Model(FrozenModel):
    connection: Connection
    id: str
    name: str
    # False if the model is in neither the settings, the provider's list nor a catalog.
    known: bool = True
    # The model that an alias, a deployment or a gateway serves under `id`. Its prices and quirks apply.
    base_model: str | None = None
    released: date | None = None
    context_window: int
    window_source: MetadataSource = "catalogue"
    max_output: int | None = None
    images: bool = False
    pdfs: bool = False
    tools: bool = False
    reasoning: bool = False
    efforts: tuple[Effort, ...] = ()
    capability_source: MetadataSource = "catalogue"
    # The capabilities that no source states, such as "images".
    assumed_capabilities: tuple[str, ...] = ()
    # Rates that the user set or the provider listed. Others are looked up when a call is priced.
    rates: Rates | None = None
    quirks: Quirks = Field(default_factory=Quirks)

    @property
    def ref(self) -> str:
        """The name that users type: `work/claude-opus-5-6`."""
        return f"{self.connection.name}/{self.id}"

    @property
    def origin(self) -> Origin:
        connection = self.connection
        endpoint = _hash_endpoint(connection.provider, connection.base_url)
        return Origin(endpoint=endpoint, protocol=connection.protocol, model=self.id)


@lru_cache(maxsize=256)
def _hash_endpoint(provider: str, base_url: str) -> str:
    return sha256(f"{provider} {base_url.rstrip('/')}".encode()).hexdigest()[:16]


def format_model_price(model: Model, rates: Rates | None) -> str:
    if model.connection.billing != "key":
        return "in plan" if model.connection.billing == "plan" else "free"
    if rates is None or rates.input is None or rates.output is None:
        return "price unknown"
    return f"${float(rates.input):.4g} in, ${float(rates.output):.4g} out per 1M"


def format_context_window(model: Model) -> str:
    return format_compact_count(model.context_window) + (" assumed" if model.window_source == "assumed" else "")


def list_capabilities(model: Model) -> list[str]:
    capabilities = {"images": model.images, "PDFs": model.pdfs, "tools": model.tools, "reasoning": model.reasoning}
    return [name for name, is_supported in capabilities.items() if is_supported]


def matches_query(model: Model, query: str) -> bool:
    searchable_text = f"{model.ref} {model.name} {model.connection.label}".lower()
    return all(word in searchable_text for word in query.lower().split())
