"""The tokenizer for model names, the vocabulary in model_words.toml and the tiers in tiers.toml."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from branchbook.providers.catalog.providers import load_data_file

_TOKEN = re.compile(
    r"""(?P<date>20\d\d-\d\d-\d\d|0\d-\d\d(?:\d\d)?|1[0-2]-20\d\d)(?!\d)
    | (?P<whole>(?:\d+x|(?<![a-z])[ae])?\d+(?:\.\d+)?[bmk]|\do)(?![a-z])
    | (?P<major>\d{1,2})[-._p,\ ](?P<minor>\d{1,2})(?!\d|(?:\.\d+|x\d+)?[bmk](?![a-z]))
    | \d+ | [^\W\d_]+""",
    re.VERBOSE,
)
_VERSION = re.compile(r"([0-9]{1,2})(?:\.([0-9]{1,2})|o)?")
_BILLIONS = re.compile(r"(?:([0-9]+)x)?([0-9]+(?:\.[0-9]+)?)([bm])")
_DASHES = str.maketrans("‐–—−", "----")
SPLIT_NAMES = re.compile(r"\b(?:open[ -](?:ai|router)|deep[ -]seek|[xz][ .-]ai|chat[ -]gpt|lm[ -]studio)\b")


def tokenize(text: str) -> tuple[str, ...]:
    normalized = unicodedata.normalize("NFKC", text).casefold().translate(_DASHES)
    normalized = SPLIT_NAMES.sub(lambda name: re.sub(r"\W", "", name[0]), normalized)
    return tuple(map(_normalize_token, _TOKEN.finditer(normalized)))


def parse_version(token: str) -> tuple[int, int] | None:
    match = _VERSION.fullmatch(token)
    return (int(match[1]), int(match[2] or 0)) if match else None


def parse_parameter_billions(token: str) -> float | None:
    """Return the parameter count, in billions, of a size `token` such as `14b` or `8x7b`."""
    match = _BILLIONS.fullmatch(token)
    return int(match[1] or 1) * float(match[2]) / (1 if match[3] == "b" else 1000) if match else None


def _normalize_token(match: re.Match[str]) -> str:
    if match["major"]:
        return match["major"] if match["minor"] == "0" else f"{match['major']}.{match['minor']}"
    return match[0].replace("-", "")


type WordSet = frozenset[str]


@dataclass(frozen=True)
class Vendor:
    # The providers that serve its models, the most direct first.
    providers: list[str]
    names: WordSet
    families: WordSet
    # Names within its families that people use alone, such as "opus".
    series: WordSet


@dataclass(frozen=True)
class Vocabulary:
    # Words that do not identify a model.
    fillers: WordSet
    # Words that start an explanation or a task, after a model's name: "Opus for this proof".
    explanation_starters: WordSet
    # Words that come before a connection's name.
    connection_prefixes: WordSet
    # Words that precede a model's name. Unknown words before them are ignored: "escalate to Opus".
    model_prefixes: WordSet
    # Words of a model's name that do not lower its match score.
    neutral_words: WordSet
    # Words of a name that mark a special edition, which comes last unless it is asked for.
    special_edition_words: WordSet
    # The intent of each phrase, by its tokens.
    phrases: dict[tuple[str, ...], str]
    aliases: dict[str, str]
    vendors: list[Vendor]

    def find_vendor(self, word: str) -> Vendor | None:
        return next(
            (
                vendor
                for vendor in self.vendors
                if word in vendor.families or word in vendor.series or word in vendor.names
            ),
            None,
        )

    def is_stop_word(self, word: str) -> bool:
        return (
            word in self.fillers
            or word in self.explanation_starters
            or word in self.connection_prefixes
            or word in self.model_prefixes
        )


@cache
def get_vocabulary() -> Vocabulary:
    data = load_data_file("model_words.toml")
    return Vocabulary(
        **{name: frozenset(words.split()) for name, words in data.items() if isinstance(words, str)},
        phrases={
            tokenize(phrase): intent for intent, phrases in data["phrases"].items() for phrase in phrases.split(",")
        },
        aliases=data["aliases"],
        vendors=[
            Vendor(
                row["providers"], *(frozenset(row.get(name, "").split()) for name in ("names", "families", "series"))
            )
            for row in data["vendors"]
        ],
    )


def get_tier(id_words: Sequence[str], name_words: Sequence[str]) -> int:
    for text in (" ".join(id_words), " ".join(name_words)):
        for pattern, tier in _compile_tier_rules():
            if pattern.search(text):
                return tier
    size = max(filter(None, map(parse_parameter_billions, (*id_words, *name_words))), default=None)
    tiers = load_data_file("tiers.toml")
    return int(tiers["default_tier"]) if size is None else 1 + bisect_right(tiers["sizes"], size)


def get_tier_name(tier: int) -> str:
    return str(load_data_file("tiers.toml")["names"][tier - 1])


def get_assumed_speed(tier: int, is_local: bool) -> float:
    tiers = load_data_file("tiers.toml")
    return float(tiers["assumed_speeds"][tier - 1] * (tiers["local_speed"] if is_local else 1))


@cache
def _compile_tier_rules() -> list[tuple[re.Pattern[str], int]]:
    return [(re.compile(rule["models"]), rule["tier"]) for rule in load_data_file("tiers.toml")["rules"]]
