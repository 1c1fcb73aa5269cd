"""User-facing messages about resolving and switching models."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cache

from branchbook.core.cost_estimate import Quote
from branchbook.core.formatting import format_usd
from branchbook.core.model import Connection, Model
from branchbook.providers.catalog.model_metadata import get_catalog
from branchbook.providers.catalog.providers import Provider, get_providers
from branchbook.providers.catalog.urls import is_loopback_url
from branchbook.providers.resolver.model_index import ModelIndex, get_model_title, sanitize_name
from branchbook.providers.resolver.vocabulary import get_vocabulary, tokenize

_CENT = Decimal("0.01")


def format_switch_message(model: Model, quote: Quote | None = None, *, needs_tools: bool = False) -> str:
    line = f"Switched to {describe_model(model)}"
    if quote and (price := _format_reply_price(quote)):
        line += f", {price}"
    if needs_tools and not model.tools:
        line += ". It cannot use this notebook's tools"
    return line


def format_choice_prompt(
    reason: str, models: Sequence[Model], quote: Callable[[Model], Quote] | None = None, verb: str = "Switch to"
) -> str:
    names = list(map(describe_model, models))
    names = names if len(set(names)) == len(names) else [model.ref for model in models]
    prices = [_format_reply_price(quote(model)) if quote else "" for model in models]
    labels = [f"{name} ({price})" if price else name for name, price in zip(names, prices, strict=True)]
    return f"{reason} {verb} {join_alternatives(labels)}?".lstrip()


def _format_reply_price(quote: Quote) -> str:
    if quote.usual is None:
        return "price unknown"
    usd = f"${quote.usual:,.2f}" if quote.usual >= _CENT else format_usd(quote.usual)
    return f"about {usd} a reply" if quote.usual else ""


def describe_model(model: Model) -> str:
    return f"{get_model_title(model)} on {describe_connection(model.connection)}"


def describe_connection(connection: Connection) -> str:
    if connection.billing == "plan":
        name = sanitize_name(connection.plan or get_connection_label(connection))
        return f"your {name}" if name.lower().endswith(" plan") else f"your {name} plan"
    if connection.billing == "local":
        is_this_host = is_loopback_url(connection.base_url) or not get_providers()[connection.provider].has_server
        return "this computer" if is_this_host else f"your {get_connection_label(connection)} server"
    return f"{get_connection_label(connection)} API"


def get_connection_label(connection: Connection) -> str:
    return connection.name if connection.provider == "custom" else connection.label


def join_alternatives(names: Sequence[str]) -> str:
    return " or ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def get_connection_advice(names: Sequence[str], index: ModelIndex) -> str | None:
    """Explain how to connect a vendor or provider in `names` that matches no model in `index`."""
    for word in (word for word in names if word not in index.by_word):
        if vendor := get_vocabulary().find_vendor(word):
            return _format_provider_advice([get_providers()[name] for name in vendor.providers], index)
        if word in get_providers():
            return _format_provider_advice([get_providers()[word]], index)
    return None


def get_catalog_advice(names: Sequence[str], index: ModelIndex) -> str | None:
    """Explain how to connect a provider whose catalog has a model that matches `names`."""
    providers = [
        provider
        for provider in get_providers().values()
        if any(map(set(names).issubset, _get_catalog_tokens(provider.id)))
    ]
    return _format_provider_advice(providers[:3], index) if providers else None


def _format_provider_advice(providers: list[Provider], index: ModelIndex) -> str:
    first = providers[0]
    if any(connection.provider == first.id for connection in index.connections.values()):
        return f"Your {first.label} connection does not list it. Add the model to that connection."
    action = f"set {first.key_variables[0]}" if first.needs_key and first.key_variables else f"start {first.label}"
    names = join_alternatives([provider.label for provider in providers])
    return f"{names} would serve it: add a connection, or {action}."


@cache
def _get_catalog_tokens(provider_id: str) -> list[frozenset[str]]:
    return [frozenset(tokenize(model_id)) for model_id in get_catalog(provider_id)]
