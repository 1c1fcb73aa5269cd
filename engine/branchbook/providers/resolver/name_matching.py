"""Narrows the models that match a query to the ones that it most likely names."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from branchbook.core.formatting import find_close_matches
from branchbook.providers.resolver.model_index import IndexedModel, ModelIndex
from branchbook.providers.resolver.vocabulary import parse_version

# Bounds typo correction, which is the slow step. No model name has more words than this.
MAX_NAMES = 8
_BILLING_ORDER = {"plan": 1, "local": 2, "key": 3}


@dataclass(frozen=True)
class ResolutionContext:
    current: IndexedModel | None = None
    previous: IndexedModel | None = None
    needs_tools: bool = False
    over_budget_refs: Collection[str] = ()

    def is_missing_tools(self, entry: IndexedModel) -> bool:
        return self.needs_tools and not entry.model.tools

    def get_connection_rank(self, entry: IndexedModel) -> int:
        """Rank `entry`, lowest first: the current connection, then plans, local models and API keys."""
        current = self.current
        is_current = current and current.connection == entry.connection and current.billing == entry.billing
        return 0 if is_current else _BILLING_ORDER[entry.billing]

    def filter_allowed(self, entries: Iterable[IndexedModel]) -> list[IndexedModel]:
        return [entry for entry in entries if entry.ref not in self.over_budget_refs]


def filter_minima(entries: Sequence[IndexedModel], key: Callable[[IndexedModel], Any]) -> list[IndexedModel]:
    """Return all `entries` that have the minimum `key`."""
    keys = list(map(key, entries))
    lowest = min(keys, default=None)
    return [entry for entry, entry_key in zip(entries, keys, strict=True) if entry_key == lowest]


def is_broad(names: Sequence[str], matches: Sequence[IndexedModel]) -> bool:
    """Whether `names` identify only a family or a connection of `matches`, as "GPT" and "OpenAI" do."""
    specific_words = set(names) - {entry.family for entry in matches}
    return all(specific_words.isdisjoint(entry.name_words) for entry in matches)


def filter_direct_matches(names: Sequence[str], matches: Sequence[IndexedModel]) -> list[IndexedModel]:
    """Keep the `matches` that `names` match most directly: by model name, then by connection, then by vendor."""
    requested = frozenset(names)
    return filter_minima(
        matches, lambda entry: (len(unmatched := requested - entry.name_words), len(unmatched - entry.connection_words))
    )


def filter_best_matches(names: Sequence[str], matches: Sequence[IndexedModel]) -> list[IndexedModel]:
    """Keep the `matches` that tie as the best for `names`, on any connection."""
    requested = frozenset(names)
    matches = filter_direct_matches(names, matches)
    matches = filter_minima(matches, lambda entry: len(entry.special_edition_words - requested))
    if is_broad(names, matches):
        return matches
    matches = filter_minima(matches, lambda entry: len(entry.variant_words - requested))
    # A name without a version, such as "Qwen Max", is an exact match only on a connection that has that model.
    exact_connections = {entry.connection for entry in matches if entry.title_words <= requested}
    return [entry for entry in matches if entry.title_words <= requested or entry.connection not in exact_connections]


def select_representatives(
    names: Sequence[str], matches: Sequence[IndexedModel], context: ResolutionContext
) -> list[IndexedModel]:
    """Return one of `matches` for each choice that `names` leave open, the most likely in `context` first."""
    is_family_query = is_broad(names, matches)
    groups: dict[object, list[IndexedModel]] = defaultdict(list)
    for entry in matches:
        groups[entry.connection, None if is_family_query else entry.series].append(entry)
    select = (
        _select_newest
        if not is_family_query
        else _select_default
        if any(entry.family in names for entry in matches)
        else _select_first
    )
    representatives = [select(filter_minima(group, context.is_missing_tools)) for group in groups.values()]
    return sorted(
        representatives, key=lambda entry: (get_preference_key(names, entry, context), not entry.is_first_party)
    )


def get_preference_key(names: Sequence[str], entry: IndexedModel, context: ResolutionContext) -> tuple[bool, int, int]:
    """Return a tie-breaking key for `entry`. The `names` "DeepSeek" prefer DeepSeek's own connection to a reseller."""
    is_named_provider = entry.model.connection.provider in names
    return context.is_missing_tools(entry), context.get_connection_rank(entry), not is_named_provider


def correct_typos(names: Sequence[str], index: ModelIndex) -> list[str]:
    """Return as many of `names` as match one model in `index`, with typos corrected."""
    corrected: list[str] = []
    dictionary = [word for word in index.by_word if word.isalpha() and len(word) > 2]
    for word in sorted(names, key=lambda word: not word.isalpha()):
        is_typo = word not in index.by_word and word.isalpha() and len(word) > 2
        options = find_close_matches(word, dictionary, min_similarity=74) if is_typo else [word]
        if is_typo and not options:
            options = [other for other in dictionary if sorted(other) == sorted(word)]
        # A shared number is not a near match: "Llama 4" is unrelated to "Grok 4".
        if corrected or word.isalpha():
            corrected += [option for option in options if index.find_by_words([*corrected, option])][:1]
    return corrected


def filter_nearest_version(names: Sequence[str], matches: Sequence[IndexedModel]) -> Sequence[IndexedModel]:
    requested_version = next(filter(None, map(parse_version, names)), None)
    if requested_version is None:
        return matches
    matches = filter_minima(matches, lambda entry: abs(entry.version[0] - requested_version[0]))
    nearest: dict[object, IndexedModel] = {}
    for entry in sorted(matches, key=lambda entry: (abs(entry.version[1] - requested_version[1]), entry.is_snapshot)):
        nearest.setdefault((entry.connection, entry.series), entry)
    return list(nearest.values())


def _select_first(entries: list[IndexedModel]) -> IndexedModel:
    return entries[0]


def _select_default(entries: list[IndexedModel]) -> IndexedModel:
    """Return the first entry, or its base edition: GPT-5.2 rather than GPT-5.2 mini."""
    first = entries[0]
    base_editions = (
        entry
        for entry in entries
        if entry.variant_words < first.variant_words and (entry.family, entry.version) == (first.family, first.version)
    )
    return next(base_editions, first)


def _select_newest(entries: list[IndexedModel]) -> IndexedModel:
    return max(entries, key=lambda entry: (entry.version, not entry.is_snapshot, -len(entry.name_words)))
