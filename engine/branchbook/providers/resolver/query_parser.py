"""Parses a natural-language phrase into model queries."""

import re
from dataclasses import dataclass, field

from branchbook.core.notebook import RuleKind
from branchbook.providers.catalog.providers import get_providers
from branchbook.providers.resolver.model_index import IndexedModel, ModelIndex
from branchbook.providers.resolver.vocabulary import get_vocabulary, tokenize

_RULES: dict[str, RuleKind] = {
    **dict.fromkeys(("stronger", "strongest"), "strongest"),
    **dict.fromkeys(("cheaper", "cheapest"), "cheapest"),
    **dict.fromkeys(("faster", "fastest"), "fastest"),
}
_BILLINGS = {"plan": {"plan"}, "local": {"local"}, "key": {"key"}, "free": {"plan", "local"}, "cloud": {"plan", "key"}}
_CAPABILITIES = ("images", "tools", "reasoning")
_MAX_PHRASE_WORDS = 5
_MIN_SPLIT_LENGTH = 3
_REF = re.compile(r"(?<![\w.-])([\w.-]+)/(\S*\w)")
_CLAUSE_SEPARATOR = re.compile(r"[;!?]|[,.](?!\w)")


@dataclass
class ModelQuery:
    # Words that name a model, its vendor or its connection.
    names: list[str] = field(default_factory=list)
    # Keys of the vocabulary's `phrases` table, in input order.
    intents: list[str] = field(default_factory=list)
    # Excluded models, as in "not Opus" or "cheaper than Opus".
    exclusions: list[ModelQuery] = field(default_factory=list)
    baseline: ModelQuery | None = None

    @property
    def rules(self) -> list[RuleKind]:
        return list(dict.fromkeys(_RULES[intent] for intent in self.intents if intent in _RULES))

    @property
    def billings(self) -> set[str]:
        requested = [_BILLINGS[intent] for intent in self.intents if intent in _BILLINGS]
        return set.intersection({"key", "plan", "local"}, *requested)

    @property
    def capabilities(self) -> list[str]:
        return [intent for intent in self.intents if intent in _CAPABILITIES]

    @property
    def has_filters(self) -> bool:
        return bool(self.names or self.capabilities) or len(self.billings) < 3

    def find_matches(self, index: ModelIndex) -> list[IndexedModel]:
        billings, capabilities = self.billings, self.capabilities
        excluded = {entry for query in self.exclusions if query.has_filters for entry in query.find_matches(index)}
        matches = [
            entry for entry in index.find_by_words(self.names) if entry.billing in billings and entry not in excluded
        ]
        return (
            [entry for entry in matches if all(getattr(entry.model, capability) for capability in capabilities)]
            if capabilities
            else matches
        )


def parse_queries(text: str, index: ModelIndex) -> list[ModelQuery]:
    """Parse `text` into one query, or one for each alternative in "Opus or GPT". `index` supplies the known names."""
    parser = _QueryParser(index)
    # A connection may have any name, such as "chat", so only its position in a ref identifies it.
    text = _REF.sub(lambda ref: f"on {ref[1]} {ref[2]}" if ref[1].lower() in index.connections else ref[0], text)
    for clause in _CLAUSE_SEPARATOR.split(text):
        parser.parse_clause([word for token in tokenize(clause) for word in normalize_word(token, index)])
    return parser.queries


def normalize_word(word: str, index: ModelIndex) -> tuple[str, ...]:
    """Expand `word` if it is an alias, or split it if it joins two words of a name in `index`, as "flashlite" does."""
    vocabulary = get_vocabulary()
    if word in index.by_word or vocabulary.is_stop_word(word) or (word,) in vocabulary.phrases:
        return (word,)
    splits = (
        (word[:position], word[position:]) for position in range(_MIN_SPLIT_LENGTH, len(word) - _MIN_SPLIT_LENGTH + 1)
    )
    valid_splits = (pair for pair in splits if index.model_words.issuperset(pair) and index.find_by_words(pair))
    return next(valid_splits, (vocabulary.aliases.get(word, word),))


class _QueryParser:
    _query: ModelQuery
    # The query that receives names: the current one, or one of its exclusions.
    _target: ModelQuery

    def __init__(self, index: ModelIndex) -> None:
        self._index = index
        self._begin_query(queries=[])

    def parse_clause(self, words: list[str]) -> None:
        vocabulary, position = get_vocabulary(), 0
        self._target = self._query
        while position < len(words):
            word, previous_word = words[position], words[position - 1] if position else ""
            intent, length = match_phrase(words, position)
            position += length
            if length == 1 and self._is_name_continuation(word, previous_word):
                self._target.names.append(word)
            elif intent:
                self._consume_intent(intent)
            elif word == "from" and "to" in words[position:] and not self._query.names:
                self._consume_intent("not")
            elif word in self._index.connection_words and (
                previous_word in vocabulary.connection_prefixes or len(words) == 1
            ):
                self._target.names.append(word)
            elif vocabulary.is_stop_word(word):
                self._consume_stop_word(word)
            else:
                self._consume_name(word, previous_word)

    def _begin_query(self, queries: list[ModelQuery]) -> None:
        self._query = self._target = ModelQuery()
        self.queries = [*queries, self._query]
        self._is_in_explanation = False
        self._unknown_prefix_words: list[str] = []

    def _is_name_continuation(self, word: str, previous_word: str) -> bool:
        """Whether `word` continues some model's name, as "fast" does after "Grok 4"."""
        names = self._target.names
        return names[-1:] == [previous_word] and any(
            word in entry.title_words for entry in self._index.find_by_words([*names, word])
        )

    def _consume_intent(self, intent: str) -> None:
        query = self._query
        if intent == "or" and self._target is query:
            self._begin_query(self.queries)
        elif intent in ("not", "than", "or"):
            self._target = ModelQuery()
            query.exclusions.append(self._target)
            query.baseline = self._target if intent == "than" else query.baseline
        elif intent != "nothing":
            (self._target if intent in _BILLINGS or not self._target.names else query).intents.append(intent)

    def _consume_stop_word(self, word: str) -> None:
        vocabulary, query = get_vocabulary(), self._query
        if word in vocabulary.model_prefixes:
            self._unknown_prefix_words = [name for name in query.names if not self._is_known(name)]
        if word in vocabulary.explanation_starters and (
            query.rules or any(map(self._is_known, query.names)) or len(query.billings) < 3
        ):
            self._is_in_explanation = True
        if self._target.has_filters and word not in vocabulary.connection_prefixes:
            self._target = query

    def _consume_name(self, word: str, previous_word: str) -> None:
        index = self._index
        if not self._is_known(word):
            if not self._is_in_explanation:
                self._target.names.append(word)
            return
        if word in index.model_words and previous_word not in get_vocabulary().connection_prefixes:
            names = self._target.names
            names[:] = [name for name in names if name not in self._unknown_prefix_words]
            if (
                word.isalpha()
                and names[-1:] != [previous_word]
                and index.find_by_words(names)
                and not index.find_by_words([*names, word])
            ):
                self._consume_intent("or")
        self._target.names.append(word)

    def _is_known(self, word: str) -> bool:
        return word in self._index.by_word or word in get_providers() or get_vocabulary().find_vendor(word) is not None


def match_phrase(words: list[str], position: int) -> tuple[str | None, int]:
    """Return the intent of the longest phrase at `position` in `words`, and its word count."""
    for length in range(min(_MAX_PHRASE_WORDS, len(words) - position), 0, -1):
        if intent := get_vocabulary().phrases.get(tuple(words[position : position + length])):
            return intent, length
    return None, 1
