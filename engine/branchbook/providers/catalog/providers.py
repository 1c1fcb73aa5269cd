"""Provider presets, from providers.toml."""

import tomllib
from decimal import Decimal
from functools import cache
from importlib.resources import files
from typing import Literal

from pydantic import Field

from branchbook.core.base_model import FrozenModel, Json
from branchbook.core.messages import ProtocolName
from branchbook.core.model import Billing

# The preset for any other server. Its `catalogues` are the providers that make their own models.
GATEWAY = "custom"


class PricingRules(FrozenModel):
    """A provider's ids in genai-prices, and the pricing rules that genai-prices does not model."""

    # Its provider ids, tried in order.
    ids: tuple[str, ...] = ()
    # The rate of a long-lived cache write, as a multiple of the input rate.
    long_write_factor: Decimal | None = None
    # Multiples of every token rate, by the region that a response names.
    region_factors: dict[str, Decimal] = Field(default_factory=dict)
    weekends_off_peak: bool = False
    # The model that each alias serves, where genai-prices lacks the alias or has it under an earlier model.
    aliases: dict[str, str] = Field(default_factory=dict)


class Provider(FrozenModel):
    id: str
    label: str
    # What runs its calls: a server at the connection's URL, or the runtime for local models.
    backend: Literal["http", "local"] = "http"
    # Base URLs by protocol, the default first. Empty if the user must configure the URL.
    urls: dict[ProtocolName, str]
    # The path that the provider's SDK appends to a bare host for its OpenAI-compatible API.
    openai_path: str = ""
    # The provider's other hosts. A leading dot matches any subdomain.
    domains: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    # The environment variable that overrides the base URL.
    url_variable: str | None = None
    needs_key: bool = True
    # Header templates that carry the key, unless the protocol has its own.
    key_headers: dict[str, str] = Field(default={"authorization": "Bearer {key}"})
    # The path to request to validate a key, if the model list needs no key.
    key_check_path: str | None = None
    billing: Billing = "key"
    # How a connection is auto-discovered: by a key in the environment, a server that responds, or an installed model.
    found_by: Literal["key", "probe", "install", "nothing"] = "key"
    # New connections cannot take these names. Its own takes the first that config.toml gives to no other provider.
    reserved_names: tuple[str, ...] = ()
    listing: Literal["protocol", "ollama", "lmstudio", "llamacpp", "none"] = "protocol"
    # Other providers whose catalogue entries describe this one's models.
    catalogues: tuple[str, ...] = ()
    pricing: PricingRules = Field(default_factory=PricingRules)

    @property
    def protocol(self) -> ProtocolName:
        return next(iter(self.urls))

    @property
    def has_server(self) -> bool:
        """False if Branchbook runs its models on this computer, so that there is no URL or key to configure."""
        return self.backend == "http"


@cache
def get_providers() -> dict[str, Provider]:
    """Return every preset by id, in display order."""
    return {name: Provider(id=name, **table) for name, table in load_data_file("providers.toml").items()}


@cache
def load_data_file(name: str) -> Json:
    """Parse the TOML file `name` in the package `branchbook_data`. The result is shared, so do not change it."""
    return tomllib.loads(files("branchbook_data").joinpath(name).read_text("utf-8"))
