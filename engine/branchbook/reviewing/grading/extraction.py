"""Choosing the final answer among the candidates that a reply mentions.

Each candidate is first replaced by one placeholder character. The rules then read only the words around the
placeholders, which `cues` lists, so they are the same for every answer type and never see a candidate's value.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from branchbook.reviewing.grading import cues
from branchbook.reviewing.grading.typesetting import BOX_END, BOX_START

# Only this many characters at each end of a reply are read, which also bounds the number of placeholders.
_WINDOW_CHARACTERS = 30_000


class CandidateSpan(NamedTuple):
    start: int
    end: int
    # Whether it is probably something else, such as "one" as a pronoun. Any other candidate is preferred.
    is_weak: bool = False


type Finder = Callable[[str], Iterable[CandidateSpan]]


def extract_answers(text: str, finders: Sequence[Finder], prompt: str = "", *, prefer_last: bool = False) -> list[str]:
    """Return the final answer in normalized `text`: several if it offers a choice of them, and none if it has none.

    `finders` are applied in order, each to what the earlier ones left. `prefer_last` is for answer types whose
    replies quote their input before they give the result.
    """
    if len(text) > 2 * _WINDOW_CHARACTERS:
        text = f"{text[:_WINDOW_CHARACTERS]}\n{text[-_WINDOW_CHARACTERS:]}"
    # A declaration in the last line overrides everything before it, which then need not be read.
    last_line = text.rpartition("\n")[2]
    if last_line != text and (BOX_START in last_line or "answer" in last_line.lower()):
        reply = _MaskedReply(last_line, finders, prompt)
        if declared := cues.DECLARATION.findall(_get_text_after(cues.CORRECTION, reply.masked_text)):
            return reply.get_offered_answers(declared[-1])
    reply = _MaskedReply(text, finders, prompt)
    selected = reply.select_final_answer(prefer_last=prefer_last)
    return reply.get_offered_answers(selected) if selected else []


class _MaskedCandidate(NamedTuple):
    text: str
    preceding_text: str
    is_weak: bool


class _MaskedReply:
    def __init__(self, text: str, finders: Sequence[Finder], prompt: str) -> None:
        self._prompt = prompt
        self._candidates: dict[str, _MaskedCandidate] = {}
        # The reply in lower case, with placeholders for its candidates and without `cues.ASIDES`.
        self.masked_text = reduce(self._mask_candidates, finders, cues.ANY_CANDIDATE.sub("", text)).lower()
        without_support = cues.SUPPORT.sub("", self.masked_text)
        if cues.ANY_CANDIDATE.search(without_support) or not cues.SUPPORT.match(self.masked_text):
            self.masked_text = without_support
        for aside in cues.ASIDES:
            self.masked_text = aside.sub("", self.masked_text)
        if cues.DENIED_SUBJECT.search(self.masked_text) and not cues.NEGATIVE_QUESTION.search(prompt):
            self.masked_text = cues.DENIED_SUBJECT.sub("", self.masked_text)

    def _mask_candidates(self, text: str, finder: Finder) -> str:
        chunks, offset = list[str](), 0
        for start, end, is_weak in finder(text):
            placeholder = chr(cues.FIRST_PLACEHOLDER + len(self._candidates))
            preceding_text = text[max(0, start - 20) : start]
            self._candidates[placeholder] = _MaskedCandidate(text[start:end].strip(), preceding_text, is_weak)
            chunks += text[offset:start], placeholder
            offset = end
        return "".join(chunks) + text[offset:]

    def get_offered_answers(self, selected: str) -> list[str]:
        """Return the text of the placeholder `selected`, and of any that are listed as alternatives to it."""
        groups = (cues.ANY_CANDIDATE.findall(match[0]) for match in cues.ALTERNATIVES.finditer(self.masked_text))
        offered = next((group for group in groups if selected in group), [selected])
        return list(dict.fromkeys(self._candidates[placeholder].text for placeholder in offered))

    def select_final_answer(self, *, prefer_last: bool) -> str | None:
        """Prefer what follows the last self-correction, then the last declared answer, then the reply's structure."""
        corrected = _get_text_after(cues.CORRECTION, self.masked_text)
        if declared := cues.DECLARATION.findall(corrected) or cues.ENDORSEMENT.findall(corrected):
            return str(declared[-1])
        if BOX_END in corrected:
            # The reply boxed something that is not a candidate, such as "no solution".
            return None
        section = _get_text_after(cues.LABEL, corrected)
        if (opening := cues.OPENING.match(section)) and len(cues.LIST_ITEM.findall(section)) < 3:
            return opening[1]
        if abstention := cues.ABSTENTION.search(section):
            section = section[abstention.end() :]
        if (explanation := cues.EXPLANATION.search(section)) and cues.ANY_CANDIDATE.search(
            section, 0, explanation.start()
        ):
            section = section[: explanation.start()]
        sentences = [
            sentence
            for sentence in cues.SENTENCE.findall(section)
            if cues.ANY_CANDIDATE.search(sentence) and not sentence.endswith("?")
        ]
        if not sentences or (len(sentences) > 2 and all(map(cues.LIST_ITEM.match, sentences))):
            return None
        return self._select_in_sentence(sentences[-1] if prefer_last else self._select_sentence(sentences, section))

    def _select_sentence(self, sentences: Sequence[str], section: str) -> str:
        """A reply that works a problem out ends with its answer. Any other starts with it, and then elaborates."""
        first, last = sentences[0], sentences[-1]
        if self._is_direct_answer(first, sentences[1:]):
            return first
        strong = [sentence for sentence in sentences if self._get_strong_placeholders(sentence)] or sentences
        has_calculation = any(map(cues.CALCULATION.search, sentences))
        if cues.EMPHASIZED.search(first) and first == strong[0] and not any(map(cues.EMPHASIZED.search, sentences[1:])):
            return last if has_calculation and cues.CONCLUSION.search(last) else first
        has_closing_line = f"\n\n{last}" in section and len(cues.ANY_CANDIDATE.findall(section)) > 2
        if cues.CONCLUSION.search(last) or has_closing_line:
            return last
        if has_calculation or cues.LAST_STEP.search(last):
            return strong[-1]
        return next(filter(cues.EMPHASIZED.search, strong), strong[0])

    def _is_direct_answer(self, sentence: str, later_sentences: Sequence[str]) -> bool:
        """Whether `sentence` restates the question with a new value, and a few unrelated remarks follow it."""
        if not 0 < len(later_sentences) <= 2 or not self._get_strong_placeholders(sentence):
            return False
        question = (cues.SENTENCE.findall(self._prompt.lower()) or [""])[-1]
        keywords, remarks = set(cues.KEYWORD.findall(question)), " ".join(later_sentences)
        is_unrelated = keywords.isdisjoint(cues.KEYWORD.findall(remarks)) and not cues.CALCULATION.search(remarks)
        return is_unrelated and len(keywords.intersection(cues.KEYWORD.findall(sentence))) >= 2

    def _select_in_sentence(self, sentence: str) -> str:
        clause = _get_text_after(cues.RESULT_CLAUSE, sentence)
        placeholders = cues.ANY_CANDIDATE.findall(clause)
        repeated = [placeholder for placeholder in placeholders if not self._candidates[placeholder].is_weak]
        eligible = dict.fromkeys(self._get_strong_placeholders(clause) or repeated or placeholders)
        stated = (
            *reversed(cues.AFTER_EQUALS.findall(clause)),
            *cues.EMPHASIZED.findall(clause),
            *cues.BEFORE_TOTAL.findall(clause),
            *cues.AFTER_COPULA.findall(clause),
        )
        return next(filter(eligible.__contains__, stated), None) or min(eligible, key=self._get_rank)

    def _get_rank(self, placeholder: str) -> int:
        """A candidate that qualifies nothing else is the most likely answer, and has rank 0."""
        preceding_text = self._candidates[placeholder].preceding_text
        return 1 if cues.PREPOSITION.search(preceding_text) else 2 if cues.NAME.search(preceding_text) else 0

    def _get_strong_placeholders(self, text: str) -> list[str]:
        return list(filter(self._is_strong, cues.ANY_CANDIDATE.findall(text)))

    def _is_strong(self, placeholder: str) -> bool:
        """Whether its candidate is neither weak nor a mere repetition of the prompt."""
        text, _, is_weak = self._candidates[placeholder]
        before, match, after = self._prompt.partition(text or "\0")
        return not is_weak and not (match and not before[-1:].isalnum() and not after[:1].isalnum())


def _get_text_after(cue: re.Pattern[str], masked_text: str) -> str:
    """Return what follows the last `cue` that has a candidate after it, or all of `masked_text` if there is none."""
    last_candidate = max((match.start() for match in cues.ANY_CANDIDATE.finditer(masked_text)), default=0)
    return masked_text[max((match.end() for match in cue.finditer(masked_text, 0, last_candidate + 1)), default=0) :]
