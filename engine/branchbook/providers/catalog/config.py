"""The schema of config.toml, and its validation error messages."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from branchbook.core.base_model import FrozenModel
from branchbook.core.errors import InputError
from branchbook.core.formatting import find_close_matches
from branchbook.core.messages import ProtocolName
from branchbook.core.model import Billing
from branchbook.core.settings import Effort
from branchbook.providers.catalog.providers import get_providers
from branchbook.providers.catalog.quirks import QuirkOverrides
from branchbook.providers.catalog.urls import is_loopback_url, validate_url

MAX_CONCURRENCY = 64

_NAME_PATTERN = re.compile(r"\w[\w.-]{0,63}")
_KEY_FIELD_PATTERN = re.compile(r"(api|access|auth|secret)?[_-]?(key|token|secret|password)", re.IGNORECASE)
_KEY_REMEDY = "Save the key with its connection, or put it in a variable and name that in api_key_env"
_TYPE_ERROR_MESSAGES = {
    "bool_type": "must be true or false, without quotes",
    "int_type": "must be a whole number, without quotes",
    "decimal_parsing": "must be a number such as 2.5",
    "decimal_type": "must be a number such as 2.5",
    "string_type": "must be text in quotes",
    "tuple_type": "must be a list in square brackets",
    "dict_type": "must be a table",
    "model_type": "must be a table",
}

_CASE_INSENSITIVE = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
UsdAmount = Annotated[Decimal, Field(ge=0, le=10**9)]
TokenCount = Annotated[int, Field(strict=True, gt=0, le=10**9)]


class PriceConfig(FrozenModel):
    input: UsdAmount | None = None
    output: UsdAmount | None = None
    cache_read: UsdAmount | None = None
    cache_write: UsdAmount | None = None
    cache_write_long: UsdAmount | None = None
    web_search: UsdAmount | None = None


class ModelConfig(FrozenModel):
    name: str | None = None
    # The model whose prices, capabilities and quirks apply.
    base_model: str | None = None
    context_window: TokenCount | None = None
    max_output: TokenCount | None = None
    images: StrictBool | None = None
    pdfs: StrictBool | None = None
    tools: StrictBool | None = None
    reasoning: StrictBool | None = None
    efforts: tuple[Annotated[Effort, _CASE_INSENSITIVE], ...] | None = None
    think_tags: StrictBool | None = None
    quirks: QuirkOverrides | None = None
    prices: PriceConfig | None = None


class ConnectionConfig(FrozenModel):
    provider: Annotated[str, _CASE_INSENSITIVE]
    base_url: Annotated[str, AfterValidator(validate_url)] | None = None
    protocol: Annotated[ProtocolName, _CASE_INSENSITIVE] | None = None
    api_key_env: str | None = None
    billing: Annotated[Billing, _CASE_INSENSITIVE] | None = None
    plan: str | None = None
    # The maximum number of concurrent calls in experiments.
    concurrency: int | None = Field(default=None, strict=True, ge=1, le=MAX_CONCURRENCY)
    discover: StrictBool = True
    # False hides a connection, even an auto-discovered one.
    enabled: StrictBool = True
    models: dict[str, ModelConfig] = Field(default_factory=dict)

    @field_validator("provider")
    @classmethod
    def _validate_provider(cls, provider: str) -> str:
        if provider not in get_providers():
            raise ValueError(f"is not a known provider. {_format_suggestion(provider, get_providers())}")
        return provider

    @field_validator("api_key_env")
    @classmethod
    def _validate_api_key_env(cls, name: str | None) -> str | None:
        if name is not None and not _is_variable_name(name):
            raise ValueError(f"must be the name of a variable, such as WORK_KEY, not a key. {_KEY_REMEDY}")
        return name

    @model_validator(mode="after")
    def _validate_base_url(self) -> Self:
        preset = get_providers()[self.provider]
        url = preset.urls.get(self.protocol or preset.protocol)
        if self.base_url or url:
            return self
        if url is None:
            raise ValueError(f"needs a base_url, or a protocol that it serves: {', '.join(preset.urls)}")
        if not preset.url_variable:
            raise ValueError("needs a base_url: the address of its server")
        return self


class McpServerConfig(FrozenModel):
    """A stdio server (`command`) or an HTTP server (`url`)."""

    command: str | None = None
    args: tuple[str, ...] = ()
    # The environment variables that the process inherits, besides non-secret ones such as PATH.
    pass_env: tuple[str, ...] = ()
    url: str | None = None
    token_env: str | None = None
    # The timeout of one call, in seconds.
    timeout: int = Field(default=120, strict=True, gt=0, le=3600)

    @property
    def variables(self) -> tuple[str, ...]:
        return self.pass_env if self.token_env is None else (*self.pass_env, self.token_env)

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        try:
            validate_url(url)
        except ValueError:
            raise ValueError(
                "must be an address such as https://example.com/mcp, with no password or query. "
                "Name a token's variable in token_env"
            ) from None
        # A trailing slash is kept, since servers distinguish /mcp from /mcp/.
        return url.strip()

    @model_validator(mode="after")
    def _validate_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("needs either a command or a url")
        if (self.args or self.pass_env) if self.url else self.token_env:
            raise ValueError("mixes two kinds: args and pass_env go with a command, and token_env with a url")
        if not all(map(_is_variable_name, self.variables)):
            raise ValueError("must name variables, such as NOTES_TOKEN, and not give their values")
        if self.url and self.token_env and not (self.url.lower().startswith("https:") or is_loopback_url(self.url)):
            raise ValueError("would send its token unencrypted. Use an https address")
        return self


class LimitsConfig(FrozenModel):
    notebook_usd: UsdAmount | None = None
    monthly_usd: UsdAmount | None = None


class Config(FrozenModel):
    discover: StrictBool = True
    switch_tool: StrictBool = True
    limits: LimitsConfig = Field(default_factory=LimitsConfig)
    connections: dict[str, ConnectionConfig] = Field(default_factory=dict)
    mcp_servers: dict[str, McpServerConfig] = Field(default_factory=dict)

    @field_validator("connections", "mcp_servers", mode="before")
    @classmethod
    def _validate_names(cls, tables: Any) -> Any:
        if isinstance(tables, dict) and not all(map(_NAME_PATTERN.fullmatch, tables)):
            raise ValueError("must be named with up to 64 letters, digits, dots, dashes and underscores")
        return tables

    @field_validator("connections", mode="before")
    @classmethod
    def _infer_providers(cls, tables: Any) -> Any:
        if not isinstance(tables, dict):
            return tables
        # `provider` defaults to the connection's name, if that is a provider id.
        return {
            name: {"provider": name, **table} if isinstance(table, dict) and name in get_providers() else table
            for name, table in tables.items()
        }


_TABLES_BY_DEPTH: dict[int, type[FrozenModel]] = {
    1: Config,
    2: LimitsConfig,
    3: ConnectionConfig,
    5: ModelConfig,
    6: PriceConfig,
}


def parse_config(text: str, source: str) -> Config:
    """Parse the TOML in `text`. Errors start with `source`, and quote no value, since any value may be a key."""
    try:
        return _validate_config(tomllib.loads(text, parse_float=Decimal), source)
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{source}: not valid TOML. {error}. Correct that line: text needs quotes, and a name is set once."
        ) from None
    except RecursionError:
        raise InputError(f"{source}: the values are nested too deeply. Remove the extra brackets.") from None


def parse_connection(name: str, table: dict[str, object]) -> ConnectionConfig:
    return _validate_config({"connections": {name: table}}, "Not saved").connections[name]


def parse_mcp_server(name: str, table: dict[str, object]) -> McpServerConfig:
    return _validate_config({"mcp_servers": {name: table}}, "Not saved").mcp_servers[name]


def _validate_config(tables: dict[str, Any], source: str) -> Config:
    try:
        return Config.model_validate(tables)
    except ValidationError as error:
        messages = " ".join(f"{_format_validation_error(details).rstrip('.')}." for details in error.errors()[:5])
        raise InputError(
            f"{source}: {messages.replace('?.', '?')}", hint="connections" if _KEY_REMEDY in messages else None
        ) from None


def _format_validation_error(details: ErrorDetails) -> str:
    location, kind = details["loc"], details["type"]
    field = ".".join(_format_path_segment(segment) for segment in location if isinstance(segment, str))
    if kind == "extra_forbidden":
        return f"{field} is not a setting. {_get_unknown_field_remedy(location, details['input'])}"
    if kind == "missing":
        return f'{field} is missing. Add a line such as provider = "openai"'
    reason = _TYPE_ERROR_MESSAGES.get(kind) or details["msg"].removeprefix("Value error, ").replace(
        "Input should", "must"
    )
    return f"{field} {reason}"


def _get_unknown_field_remedy(location: Sequence[str | int], value: object) -> str:
    name = str(location[-1])
    is_key = _KEY_FIELD_PATTERN.fullmatch(name) or name.lower().endswith("api_key") or _is_possible_key(name)
    if location[0] == "mcp_servers":
        if is_key or name in ("env", "headers"):
            return "Keep values in variables, and name those in pass_env (for a command) or token_env (for a url)"
        return _format_suggestion(name.lower(), McpServerConfig.model_fields)
    if is_key:
        return f"Keys do not belong in this file: remove that line. {_KEY_REMEDY}"
    table = QuirkOverrides if location[4:-1] == ("quirks",) else _TABLES_BY_DEPTH[len(location)]
    if table is ModelConfig and isinstance(value, dict) and name[:1].isdigit():
        return 'Put a model id that has a dot in quotes, as in models."gpt-5.5"'
    return _format_suggestion(name.lower(), table.model_fields)


def _format_suggestion(text: str, choices: Iterable[str]) -> str:
    if close_matches := find_close_matches(text, choices, limit=1):
        return f"Did you mean {close_matches[0]}?"
    return f"Use one of: {', '.join(choices)}"


def _format_path_segment(segment: str) -> str:
    if _is_possible_key(segment):
        return "(hidden)"
    return segment if re.fullmatch(r"[\w-]+", segment) else f'"{segment}"'


def _is_variable_name(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)) and not _is_possible_key(name)


def _is_possible_key(text: str) -> bool:
    """Names are short words with separators. Keys have long runs of mixed letters and digits."""
    runs = re.findall(r"[A-Za-z0-9]{16,}", text)
    has_random_run = any(len(run) >= 30 or len(re.findall(r"\d[A-Za-z]", run)) >= 2 for run in runs)
    return has_random_run or text.startswith(("sk-", "sk_", "gsk_", "AIza"))
