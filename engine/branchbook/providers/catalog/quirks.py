"""Looks up a host's and a model's quirks in quirks.toml."""

import re
from functools import cache

from pydantic import Field, StrictBool

from branchbook.core.base_model import FrozenModel
from branchbook.core.messages import ProtocolName
from branchbook.core.quirks import CapField, Quirks, SchemaRule, TemperatureRule
from branchbook.providers.catalog.providers import load_data_file


class QuirkOverrides(FrozenModel):
    """The quirks that config.toml can set for one model. None keeps the value from quirks.toml."""

    cap_field: CapField | None = None
    temperature: TemperatureRule | None = None
    json_schema: SchemaRule | None = None
    max_stops: int | None = Field(default=None, strict=True, ge=0)
    stream_options: StrictBool | None = None


def get_quirks(provider: str, protocol: ProtocolName, model_id: str) -> Quirks:
    """Merge the rules that match `provider`, `protocol` and `model_id`. A later rule overrides an earlier one."""
    rules = load_data_file("quirks.toml")["rule"]
    matching = (
        index
        for index in _get_host_rule_indexes(provider, protocol)
        if "models" not in rules[index] or re.search(rules[index]["models"], model_id, re.IGNORECASE)
    )
    return _merge_rules(tuple(matching))


@cache
def _get_host_rule_indexes(provider: str, protocol: ProtocolName) -> list[int]:
    return [
        index
        for index, rule in enumerate(load_data_file("quirks.toml")["rule"])
        if provider in rule.get("providers", [provider]) and protocol in rule.get("protocols", [protocol])
    ]


@cache
def _merge_rules(indexes: tuple[int, ...]) -> Quirks:
    rules = load_data_file("quirks.toml")["rule"]
    return Quirks(**{name: value for index in indexes for name, value in rules[index]["set"].items()})
