"""Word-level diffs and similarity of texts. The comparison is lexical, not semantic."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from rapidfuzz.distance import Indel

# Alignment uses one bit of memory for each pair of words. Longer texts are compared by line.
MAX_WORDS = 20_000

# Scripts that are written without spaces count a character as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+(?:['’][^\W{_UNSPACED}]+)*")
_TOKEN = re.compile(rf"(?:{WORD.pattern}|\S)\s*")
# Unrelated texts share "the" and "of" by chance, and such matches would fragment the diff.
_MIN_MATCH_LENGTH = 3

# Whether the texts are equal in a range, and the end offset of that range in each text.
type _Run = tuple[bool, int, int]


@dataclass(frozen=True)
class DiffSpan:
    """Aligned ranges of both texts. If `same` is true, they may still differ in whitespace."""

    same: bool
    left: str
    right: str


def diff_texts(left: str, right: str) -> list[DiffSpan]:
    """Diff `left` and `right`. Concatenating one side of the spans gives that text without its leading whitespace."""
    sides = [_TOKEN.findall(text) for text in (left, right)]
    if max(map(len, sides)) > MAX_WORDS:
        sides = [_split_lines(text) for text in (left, right)]
    opcodes = Indel.opcodes(*_encode_tokens([[token.rstrip() for token in side] for side in sides])).as_list()
    runs = _merge_adjacent_runs((tag == "equal", left_end, right_end) for tag, _, left_end, _, right_end in opcodes)
    spans, left_offset, right_offset = [], 0, 0
    for is_equal, left_end, right_end in _drop_short_matches(runs):
        spans.append(
            DiffSpan(is_equal, "".join(sides[0][left_offset:left_end]), "".join(sides[1][right_offset:right_end]))
        )
        left_offset, right_offset = left_end, right_end
    return spans


def compute_similarity_matrix(texts: Sequence[str]) -> list[list[float]]:
    """For each pair of `texts`, return the fraction of words that both have in the same order, ignoring case."""
    words = _encode_tokens([WORD.findall(text.casefold())[:MAX_WORDS] or [text.strip()] for text in texts])
    matrix = [[1.0] * len(texts) for _ in texts]
    for row, row_words in enumerate(words):
        for column, column_words in enumerate(words[:row]):
            matrix[row][column] = matrix[column][row] = Indel.normalized_similarity(row_words, column_words)
    return matrix


def _encode_tokens(sides: Sequence[Sequence[str]]) -> list[list[int]]:
    token_ids: dict[str, int] = {}
    return [[token_ids.setdefault(token, len(token_ids)) for token in side] for side in sides]


def _split_lines(text: str) -> list[str]:
    lines = text.lstrip().splitlines(keepends=True)
    return [*lines[:MAX_WORDS], "".join(lines[MAX_WORDS:])]


def _drop_short_matches(runs: Sequence[_Run]) -> list[_Run]:
    ends = [(0, 0), *(run[1:] for run in runs)]
    sizes = [max(after[0] - before[0], after[1] - before[1]) for before, after in pairwise(ends)]
    too_short = {
        index
        for index in range(1, len(runs) - 1)
        if sizes[index] < min(_MIN_MATCH_LENGTH, max(sizes[index - 1], sizes[index + 1]))
    }
    return _merge_adjacent_runs((run[0] and index not in too_short, run[1], run[2]) for index, run in enumerate(runs))


def _merge_adjacent_runs(runs: Iterable[_Run]) -> list[_Run]:
    """A run has only its end offsets, so the last of each group covers the whole group."""
    return [last for _, (*_, last) in groupby(runs, key=lambda run: run[0])]
