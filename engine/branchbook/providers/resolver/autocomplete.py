"""Incremental search: the models that match a partially typed query."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from branchbook.core.model import matches_query
from branchbook.providers.resolver import name_matching, ranking
from branchbook.providers.resolver.messages import get_connection_advice
from branchbook.providers.resolver.model_index import IndexedModel, ModelIndex
from branchbook.providers.resolver.name_matching import ResolutionContext
from branchbook.providers.resolver.query_parser import ModelQuery, parse_queries
from branchbook.providers.resolver.resolver import MAX_QUERY_LENGTH
from branchbook.providers.resolver.vocabulary import get_vocabulary, tokenize


def search_models(text: str, index: ModelIndex, get_speeds: Callable[[], ranking.SpeedsByRef]) -> list[IndexedModel]:
    if len(text) > MAX_QUERY_LENGTH:
        return []
    if not text.strip():
        return _sort_matches(ModelQuery(), index.entries, get_speeds)
    return list(dict.fromkeys(next(filter(None, _iter_match_lists(text, index, get_speeds)), [])))


def _iter_match_lists(
    raw_text: str, index: ModelIndex, get_speeds: Callable[[], ranking.SpeedsByRef]
) -> Iterator[list[IndexedModel]]:
    """Yield the matches of increasingly lenient interpretations."""
    text = raw_text.strip()
    *leading_words, last_word = tokenize(text) or ("",)
    queries = parse_queries(text, index)
    exact_matches = _match_queries([query for query in queries if query.has_filters or query.rules], index, get_speeds)
    if leading_words[-1:] == ["my"] and last_word not in index.by_word:
        yield _match_queries(_complete_phrase(text, index), index, get_speeds)
    prefix_matches = (
        _match_prefix(parse_queries(" / ".join(leading_words), index)[-1], last_word, index)
        if last_word and not raw_text[-1].isspace()
        else []
    )
    name_matches = sorted(index.find_by_name(text), key=ResolutionContext().get_connection_rank)
    # The "m" of "gpt-5-m" is a stop word only if it is the prefix of no name.
    yield name_matches + (
        prefix_matches + exact_matches if get_vocabulary().is_stop_word(last_word) else exact_matches + prefix_matches
    )
    yield [entry for entry in index.entries if matches_query(entry.model, text)]
    yield _match_queries(_complete_phrase(text, index), index, get_speeds)
    yield _match_all_prefixes(tokenize(text), index)
    yield _match_queries([query for query in queries if last_word and not query.names], index, get_speeds)
    names = queries[0].names
    if 0 < len(names) <= name_matching.MAX_NAMES and not get_connection_advice(names, index):
        corrected_names = name_matching.correct_typos(names, index)
        if len(corrected_names) == len(names):
            yield _match_queries([replace(queries[0], names=corrected_names)], index, get_speeds)


def _match_queries(
    queries: list[ModelQuery], index: ModelIndex, get_speeds: Callable[[], ranking.SpeedsByRef]
) -> list[IndexedModel]:
    return [entry for query in queries for entry in _sort_matches(query, query.find_matches(index), get_speeds)]


def _match_prefix(query: ModelQuery, prefix: str, index: ModelIndex) -> list[IndexedModel]:
    """Return the matches of `query` that have a word starting with `prefix`."""
    if query.exclusions or (query.names and (prefix,) in get_vocabulary().phrases):
        return []
    completions = {word for word in index.by_word if word.startswith(prefix) and word != prefix}
    prefix_matches = {index.entries[position] for word in completions for position in index.by_word[word]}
    candidates = [entry for entry in query.find_matches(index) if entry in prefix_matches]
    return sorted(
        candidates,
        key=lambda entry: (completions.isdisjoint(entry.name_words), bool(entry.special_edition_words), entry.position),
    )


def _match_all_prefixes(prefixes: tuple[str, ...], index: ModelIndex) -> list[IndexedModel]:
    """Return the models that have a word starting with each of `prefixes`: "gpt 5 m" matches GPT-5.2 mini."""
    candidates = index.entries if 1 < len(prefixes) <= name_matching.MAX_NAMES else []
    for prefix in prefixes:
        candidates = [entry for entry in candidates if any(word.startswith(prefix) for word in entry.name_words)]
    return candidates


def _complete_phrase(text: str, index: ModelIndex) -> list[ModelQuery]:
    """Parse `text` with its last phrase completed: "my subs" as "my subscription"."""
    words = tokenize(text)
    for offset in range(len(words)):
        prefix = " ".join(words[offset:])
        for phrase in map(" ".join, get_vocabulary().phrases):
            if phrase.startswith(prefix):
                return parse_queries(" ".join((*words[:offset], phrase)), index)
    return []


def _sort_matches(
    query: ModelQuery, candidates: list[IndexedModel], get_speeds: Callable[[], ranking.SpeedsByRef]
) -> list[IndexedModel]:
    context, requested = ResolutionContext(), frozenset(query.names)
    if query.rules:
        return ranking.rank_models(
            query.rules[0], candidates, get_speeds() if query.rules[0] == "fastest" else {}, context
        )
    if not requested:
        return sorted(candidates, key=lambda entry: (bool(entry.special_edition_words), entry.position))
    preferred = name_matching.select_representatives(
        query.names, name_matching.filter_best_matches(query.names, candidates), context
    )
    rest = sorted(
        candidates,
        key=lambda entry: (
            not requested & entry.name_words,
            len(entry.special_edition_words - requested),
            entry.position,
        ),
    )
    return preferred + rest
