"""Separating the model phrase from the prompt that follows it on a `/model` line."""

import re
from collections.abc import Sequence
from itertools import chain

from branchbook.providers.resolver.model_index import ModelIndex
from branchbook.providers.resolver.name_matching import correct_typos
from branchbook.providers.resolver.query_parser import match_phrase, normalize_word
from branchbook.providers.resolver.vocabulary import SPLIT_NAMES, get_vocabulary, tokenize

_MAX_PHRASE_WORDS = 24
_WORD = re.compile(rf"(?:{SPLIT_NAMES.pattern}|\S)+", re.IGNORECASE)
_CLAUSE_END = re.compile(r"[,;:.!?]$")
_VERSION = re.compile(r"\d+\.\d+\W?")
_PROMPT_LEAD_IN = re.compile(r"^[\s,;:–—]*(?:-\s+)?(?:(?:and then|and|then)\s+)?", re.IGNORECASE)
# Intents that join two parts of a phrase, and those that can qualify a model's name ("Opus on my plan").
_OPERATORS = frozenset({"or", "not", "than"})
_QUALIFIERS = frozenset({"plan", "local", "cloud", "key", "free", "images", "tools", "reasoning"})
# Words that belong to the phrase if a name or an intent follows them.
_CONNECTORS = frozenset({"on", "via", "through", "from", "at", "with", "but", "and", "that", "which", "can"})
_DETERMINERS = frozenset({"a", "an", "the", "my", "our"})
_NOUNS = frozenset({"model", "one", "version"})
# Words that do not make a prompt on their own.
_COURTESIES = frozenset({"please", "pls", "thanks", "thank"})
_TRAILING_WORDS = _COURTESIES | {"you", "instead", "now", "for", "this", "here", "to", "have"}
# Words that name an edition in any family, connected or not ("Gemini Ultra").
_EDITIONS = frozenset({"ultra", "pro", "max", "turbo", "mini", "nano", "lite", "flash"})


def split_model_phrase(line: str, index: ModelIndex) -> tuple[str, str]:
    """Split "haiku, and summarise it" into "haiku" and "summarise it". The prompt is empty if `line` has none."""
    matches = list(_WORD.finditer(line))
    words = [match[0] for match in matches]
    count = _count_phrase_words(words[:_MAX_PHRASE_WORDS], index)
    if not count or not _is_prompt(words[count - 1], words[count:], index):
        return line, ""
    end = matches[count - 1].end()
    return line[:end].rstrip(",;:.!?"), _PROMPT_LEAD_IN.sub("", line[end:])


def find_unrecognized_words(phrase: str, index: ModelIndex, *, allow_typos: bool) -> list[str]:
    """The words of `phrase` that describe no model, and so may have been meant as a prompt.

    A first word is never a prompt if it is a typo of a name, whatever `allow_typos` is.
    """
    vocabulary, parts = get_vocabulary(), [part for word in tokenize(phrase) for part in normalize_word(word, index)]
    recognized = {*_TRAILING_WORDS, *_CONNECTORS, *_EDITIONS, *chain.from_iterable(vocabulary.phrases)}

    def is_recognized(position: int, part: str) -> bool:
        if not part.isalpha() or part in recognized or part in index.by_word or vocabulary.is_stop_word(part):
            return True
        # The verb of "escalate to Opus".
        if vocabulary.find_vendor(part) or parts[position + 1 : position + 2] == ["to"]:
            return True
        return (allow_typos or not position) and bool(correct_typos([part], index))

    return [part for position, part in enumerate(parts) if not is_recognized(position, part)]


def _count_phrase_words(words: Sequence[str], index: ModelIndex) -> int:
    """Return the number of leading `words` that describe a model, ending at a name or an intent."""
    keys = [" ".join(tokenize(word)) for word in words]
    names: list[str] = []
    count = position = 0
    while position < len(words):
        word, key, is_adjacent = words[position], keys[position], position == count
        meaning, length = match_phrase(keys, position)
        if count and is_adjacent and _CLAUSE_END.search(words[position - 1]) and meaning not in _OPERATORS:
            break
        if meaning in _OPERATORS:
            names = []
        elif meaning and not (names and length == 1 and index.find_by_words([*names, key])):
            if names and (is_adjacent or meaning not in _QUALIFIERS):
                break
            count = position + length
        elif _is_name_continuation(word, names, index):
            names, count = [*names, *key.split()], position + 1
        elif count and is_adjacent and key in _NOUNS:
            # After a bare name it may start the prompt: "haiku one more time".
            if names and _DETERMINERS.isdisjoint(keys[:position]) and not _CLAUSE_END.search(word):
                break
            count += 1
        elif count and key not in _CONNECTORS and (is_adjacent or key not in _DETERMINERS):
            break
        elif not (
            count
            or get_vocabulary().is_stop_word(key)
            or get_vocabulary().model_prefixes & set(keys[position + 1 :][:1])
        ):
            # An unknown name: the resolver reports it.
            return position + 1
        position += length
    return count


def _is_name_continuation(word: str, names: Sequence[str], index: ModelIndex) -> bool:
    """Whether `word` starts or continues a model's name, allowing for a typo, or a version or edition that none has."""
    parts = [part for token in tokenize(word) for part in normalize_word(token, index)]
    if "/" in word and not names:
        return True
    if not parts or all(map(get_vocabulary().is_stop_word, parts)):
        return False
    extended = [*names, *parts]
    if names and (_VERSION.fullmatch(word) or _EDITIONS.issuperset(parts)):
        return True
    return len(correct_typos(extended, index)) == len(extended)


def _is_prompt(last_phrase_word: str, words: Sequence[str], index: ModelIndex) -> bool:
    """False for courtesies, for more of the description, and for one unknown word, which may be part of a name."""
    parts = [part for word in words for part in tokenize(word)]
    if words and not (parts and all(part.isascii() for part in parts)):
        return True
    if words and _COURTESIES.isdisjoint(parts) and (last_phrase_word.endswith(":") or words[-1].endswith("?")):
        return True
    significant = [part for part in parts if part not in _TRAILING_WORDS | _CONNECTORS | _DETERMINERS | _NOUNS]
    if all(part in index.model_words or part in _OPERATORS for part in significant):
        return False
    if _CLAUSE_END.search(last_phrase_word) or re.search(r"[^\w\s.-]", " ".join(words)):
        return True
    if any(map(get_vocabulary().is_stop_word, significant)):
        return True
    unknown = [part for part in significant if part.isalpha() and part not in index.by_word]
    unknown = [part for part in unknown if (part,) not in get_vocabulary().phrases]
    return bool(unknown) and sum(part.isalpha() and part not in index.by_word for part in parts) > 1
