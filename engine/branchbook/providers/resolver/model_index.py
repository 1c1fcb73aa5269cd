"""An inverted index of the connected models, by the words of their names, connections and vendors."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property, lru_cache

from branchbook.core.formatting import truncate_line
from branchbook.core.model import Connection, Model
from branchbook.providers.catalog.pricing import get_rates
from branchbook.providers.resolver.vocabulary import (
    WordSet,
    get_assumed_speed,
    get_tier,
    get_vocabulary,
    parse_parameter_billions,
    parse_version,
    tokenize,
)

_MAX_NAME_LENGTH = 60
_MAX_ID_LENGTH = 200
# Reduces "Anthropic: Claude Opus 4.6 (latest)" to "Opus 4.6".
_TITLE_NOISE = re.compile(r"^[^:]+: (?=\S)|\bclaude[ -](?=[a-z]{4})| \(latest\)$|(?<=\S):latest$", re.IGNORECASE)
# A conversation reads about three tokens for each that it writes.
_INPUT_WEIGHT = 3


class IndexedModel:
    def __init__(self, model: Model, position: int = 0) -> None:
        vocabulary = get_vocabulary()
        self.model = model
        self.ref = model.ref
        self.connection = model.connection.name
        self.billing = model.connection.billing
        # The index in its connection's model list. The first model is the connection's default.
        self.position = position
        self.title = get_model_title(model)
        id_prefix, _, id_suffix = model.id[-_MAX_ID_LENGTH:].rpartition("/")
        title_words, id_words = tokenize(self.title), tokenize(id_suffix)
        self.title_words = frozenset(title_words)
        self.name_words = self.title_words.union(id_words)
        self.connection_words = _get_connection_words(model.connection)
        first_word = next(iter(title_words), "")
        vendor = vocabulary.find_vendor(first_word)
        # The name of the product family: "claude" or "gemini", but not "opus".
        self.family = (
            min(vendor.families) if vendor and first_word in vendor.series and len(vendor.families) == 1 else first_word
        )
        self.name_words |= {self.family}
        self.vendor_words = frozenset(tokenize(f"{id_prefix} {model.name[:_MAX_ID_LENGTH]}")).union(
            vendor.names if vendor else ()
        )
        self.is_first_party = vendor is not None and model.connection.provider in vendor.providers
        self.version = next(filter(None, map(parse_version, (*title_words, *id_words))), (0, 0))
        # The words that distinguish it within its family, regardless of version.
        self.variant_words = (
            frozenset(word for word in title_words if word.isalpha() and len(word) > 1) - vocabulary.neutral_words
        )
        self.variant_words -= {self.family}
        self.size = max(filter(None, map(parse_parameter_billions, self.name_words)), default=0)
        self.series = self.family, self.variant_words, self.size
        # A string, because it caches its hash: every ranking looks it up for every model.
        self.connection_series_key = repr((self.connection, self.family, sorted(self.variant_words), self.size))
        self.special_edition_words = self.name_words & vocabulary.special_edition_words
        self.is_snapshot = any(word.isdigit() and len(word) > 3 for word in id_words)
        self.tier = get_tier(id_words, title_words)
        self.assumed_speed = get_assumed_speed(self.tier, self.billing == "local")

    @cached_property
    def rates(self) -> tuple[float, float] | None:
        """The marginal input and output rates, or None if they are unknown."""
        if self.billing != "key":
            return 0, 0
        rates = get_rates(self.model)
        if rates is None or rates.input is None or rates.output is None:
            return None
        return float(rates.input), float(rates.output)

    @cached_property
    def price(self) -> float:
        return _INPUT_WEIGHT * self.rates[0] + self.rates[1] if self.rates else float("inf")

    def is_cheaper_than(self, other: IndexedModel) -> bool:
        """Whether it costs less than `other` for any lengths of prompt and reply."""
        rates, other_rates = self.rates, other.rates
        if rates is None or other_rates is None:
            return rates == (0, 0)
        return rates != other_rates and rates[0] <= other_rates[0] and rates[1] <= other_rates[1]


def get_model_title(model: Model) -> str:
    """Return the short display name of `model`."""
    name = model.id.rpartition("/")[2] if model.name == model.id else model.name
    return sanitize_name(_TITLE_NOISE.sub("", name[:_MAX_ID_LENGTH])) or sanitize_name(model.id)


def sanitize_name(name: str) -> str:
    return truncate_line(
        "".join(character if character.isprintable() else " " for character in name[:_MAX_ID_LENGTH]), _MAX_NAME_LENGTH
    )


@lru_cache(maxsize=256)
def _get_connection_words(connection: Connection) -> WordSet:
    return frozenset(
        tokenize(f"{connection.name} / {connection.provider} / {connection.label} / {connection.plan or ''}")
    )


class ModelIndex:
    def __init__(self, models: Iterable[Model]) -> None:
        self.entries: list[IndexedModel] = []
        counts: Counter[str] = Counter()
        by_word: dict[str, set[int]] = defaultdict(set)
        self._by_name: dict[str, list[IndexedModel]] = defaultdict(list)
        for position, model in enumerate(models):
            entry = IndexedModel(model, counts[model.connection.name])
            counts[entry.connection] += 1
            self.entries.append(entry)
            for word in entry.name_words | entry.connection_words | entry.vendor_words:
                by_word[word].add(position)
            for name in {entry.ref, model.id, model.id.removesuffix(":latest"), model.name, entry.title}:
                self._by_name[name.casefold()].append(entry)
        self.by_word = dict(by_word)
        self.model_words = frozenset().union(*(entry.name_words for entry in self.entries))
        self.by_ref = {entry.ref: entry for entry in self.entries}
        self.connections = {entry.connection: entry.model.connection for entry in self.entries}
        self.connection_words = {word for name in self.connections for word in tokenize(name)}

    def find_by_words(self, words: Iterable[str]) -> list[IndexedModel]:
        """Return the models that match all of `words`, in list order."""
        position_sets = sorted((self.by_word.get(word, set()) for word in words), key=len)
        return (
            [self.entries[position] for position in sorted(set.intersection(*position_sets))]
            if position_sets
            else self.entries
        )

    def find_by_name(self, name: str) -> list[IndexedModel]:
        """Return the models whose ref, id or name equals `name`, ignoring case."""
        return list(dict.fromkeys(self._by_name.get(name.casefold(), ())))
