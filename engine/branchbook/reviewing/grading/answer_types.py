"""The types of expected answer. Each finds the candidates of its type in a reply, and compares one with itself."""

import calendar
import contextlib
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache

import orjson

from branchbook.reviewing.grading.cues import ANSWER_LABEL, COPULA, REJECTION, compile_pattern
from branchbook.reviewing.grading.extraction import CandidateSpan, Finder
from branchbook.reviewing.grading.json_values import find_json_spans, is_same_json, parse_loose_json
from branchbook.reviewing.grading.quantities import QUANTITY_PATTERN, WORD_START_PATTERN, parse_quantity
from branchbook.reviewing.grading.symbolic import is_equivalent
from branchbook.reviewing.grading.typesetting import BOX_END, BOX_START, normalize_text, strip_wrapping

# A letter or digit of a script that puts spaces between words.
_WORD_CHARACTER = r"[^\W_\u0e00-\u0eff\u2e80-\ud7af]"
_WORD_START, _WORD_END = rf"(?<!{_WORD_CHARACTER})", rf"(?!{_WORD_CHARACTER})"
_UNACCENTED_CHARACTERS = {
    code: unicodedata.normalize("NFD", chr(code))[0] for code in (*range(0xC0, 0x250), *range(0x1E00, 0x1F00))
} | {ord("–"): "-"}


def build_finder(pattern: str) -> Finder:
    """The candidate is the group named `answer` or `weak` that matched, or else the whole match."""
    compiled = compile_pattern(pattern)
    names = [name for name in compiled.groupindex if name.startswith(("answer", "weak"))]

    def find_candidates(text: str) -> Iterator[CandidateSpan]:
        for match in compiled.finditer(text):
            name = next((name for name in names if match[name]), "")
            yield CandidateSpan(*match.span(name or 0), is_weak=name.startswith("weak"))

    return find_candidates


class AnswerType:
    finders: Sequence[Finder]
    # Whether two notations of one value pass an exact check, as 1,200.50 and 1200.5 do.
    has_notations = False

    def __init__(self, expected: str) -> None:
        self.expected = expected

    def get_finders(self, prompt: str) -> Sequence[Finder]:
        return self.finders

    def is_match(self, candidate: str) -> bool:
        raise NotImplementedError

    def is_correct(self, answers: Sequence[str]) -> bool:
        """Several `answers` are correct only if each is."""
        return bool(answers) and all(map(self.is_match, answers))


class LetterAnswer(AnswerType):
    """The label of an option in a multiple-choice question."""

    PATTERN = re.compile(r"\(?([A-Za-z])\)?|\(?([A-J])\) .+")
    has_notations = True
    _START, _END = rf"{_WORD_START}(?<![°'\\/^_-])(?<!\w\.)", rf"{_WORD_END}(?!['+#^_]|[.-]\w)"
    # "A", "a" and "I" are also words, so they count only before punctuation or a word that no article precedes.
    _NOT_A_WORD = (
        r"(?! (?!(?:is|and|or|because|since|as|but|would be|seems|fits|matches|und|ist|est|es|y|et)\b)[\w$*\"])"
    )
    finders = (
        build_finder(
            rf"(?i:\b(?:vitamin|plan|type|hepatitis|group|point|figure|class|grade) )(?P<weak>[A-Z]){_END}"
            rf"|(?<=[a-z,] )A{_END}|(?:{_START}|(?<=[A-Z]/))(?:[B-HJ-Z]|[AI]{_NOT_A_WORD}){_END}"
            rf"|{_START}(?<!\d )(?:[a-j](?=[).,*{BOX_END}]|$| is\b)|\A[a-z]\Z){_END}"
        ),
    )

    def is_match(self, candidate: str) -> bool:
        return candidate.strip("()").upper() == self.expected.upper()


class BooleanAnswer(AnswerType):
    _YES = "yes|yep|yeah|true|correct|absolutely|definitely|course|oui|ja|sí|sì|sim|да|はい|是的"
    _NO = "no|nope|false|non|nein|não|нет|いいえ|不是"
    PATTERN = re.compile("(?i)yes|no|true|false")
    # Before another word, "no" is a determiner, as in "no doubt".
    finders = (
        build_finder(
            rf"(?i){_WORD_START}(?:(?:not )?(?:true|false)|yes|\A(?:in)?correct(?=[.!])"
            r"|(?P<weak>\A(?:absolutely|definitely|of course)(?: not)?(?=[.!,])"
            r"|(?:(?<=statement is )|(?<=claim is )|(?<=\Athat's )|(?<=\Athat is ))(?:not |in)?correct)"
            rf"|(?!correct|absolutely|definitely|course)(?:{_YES}|{_NO})"
            r"(?!-\w| (?!(?:or|and|because|since|it|that|i|you|they)\b)\w|,? wait))"
            rf"{_WORD_END}"
        ),
    )

    def is_match(self, candidate: str) -> bool:
        return self._parse(candidate) == self._parse(self.expected)

    def _parse(self, text: str) -> bool:
        words = text.lower().split()
        return any(word in self._YES.split("|") for word in words) != ("not" in words)


_GROUP = r"[(\[{](?:[^][(){}\n]|[(\[{](?:[^][(){}\n]|[(\[{][^][(){}\n]{0,80}+[])}]){0,120}+[])}]){0,200}+[])}]"
_FACTOR = rf"(?:\d+(?:[.,:]\d+)*+|\\[a-zA-Z]+(?: (?=[\\{{(]|\d|[a-z]\b))?|\\?{_GROUP}|[a-zA-Z](?![a-zA-Z]{{2}}|'))"
_TERM = rf"-?{_FACTOR}(?:(?:[_^]-?| (?=\\))?{_FACTOR}){{0,40}}+"
_OPERATOR = r"(?: ?(?:[+×·÷/^]|\*(?!\*)) ?|-| [-x] (?=[\d\\(]|[a-z]\b))"
_EXPRESSION = rf"{_TERM}(?:{_OPERATOR}{_TERM}){{0,40}}+"
_MONTH_NAMES = "|".join(month.name.title() for month in calendar.Month)
_NUMBER_START = rf"{_WORD_START}(?<![\\^_])(?<!\w\.)(?<![A-Z]-)(?!(?<={_WORD_CHARACTER}|[%)])-)"


class NumberAnswer(AnswerType):
    has_notations = True
    _LIST_MARKER = re.compile(r"(?:^[ *#]{0,8}|(?<=[.:;] ))(\d{1,2})[.)] ", re.MULTILINE)
    # A sum or product that was not evaluated.
    _ARITHMETIC = re.compile(r"\d [-+×*÷] (?!10\^)\$?\d")
    _MONTH_BEFORE_DAY = re.compile(rf"(?:{_MONTH_NAMES}) (?=\d\d?(?:st|nd|rd|th)?, \d{{4}})")
    _find_numbers = staticmethod(
        build_finder(
            rf"(?=[-.\d$€£¥₹(\\]|{WORD_START_PATTERN}){_NUMBER_START}(?:"
            # "One" is usually a pronoun, "the two" refers to something known, and a day is part of a date.
            r"(?P<weak>(?<=\b[Tt]he )(?:two|three|four)\b"
            rf"|\d\d?(?= (?:{_MONTH_NAMES})\b)"
            r"|[Oo]ne\b(?![- ](?:hundred|thousand|million|billion|half|third|quarter|fifth)))"
            rf"|(?>{QUANTITY_PATTERN})(?!{_OPERATOR}[$\d\\(]|[\\^({{]| \\|[.:]?\d|[a-z]\b)"
            rf"|(?=[-$(]{{0,2}}\d|\\[a-z])(?!\([^()]{{0,200}}\)(?!{_OPERATOR}))\$?{_EXPRESSION})"
        )
    )

    def __init__(self, expected: str) -> None:
        super().__init__(expected)
        self._quantity = parse_quantity(expected)
        self.finders = (self._find_candidates,)

    def _find_candidates(self, text: str) -> Iterator[CandidateSpan]:
        markers = list(self._LIST_MARKER.finditer(text))
        is_list = {"1", "2"} <= {marker[1] for marker in markers}
        excluded_starts = {marker.start(1) for marker in markers if is_list}
        excluded_starts.update(month.end() for month in self._MONTH_BEFORE_DAY.finditer(text))
        candidates = list[CandidateSpan]()
        for start, end, is_weak in self._find_numbers(text):
            if start in excluded_starts:
                continue
            previous = candidates[-1] if candidates and text[end - 1].isalpha() else None
            if previous and start - previous.end <= len(", and ") and parse_quantity(text[previous.start : end]):
                # The second part of a quantity with two units.
                candidates[-1] = CandidateSpan(previous.start, end)
            else:
                candidates.append(CandidateSpan(start, end, is_weak or bool(self._ARITHMETIC.search(text, start, end))))
        return iter(candidates)

    def is_match(self, candidate: str) -> bool:
        # Leading zeros are part of an identifier, such as a postal code.
        if re.fullmatch(r"0\d{3,}", self.expected):
            return candidate == self.expected
        if self._quantity and (quantity := parse_quantity(candidate)):
            return quantity.is_equal(self._quantity)
        return ("\\" in candidate or "^" in candidate) and is_equivalent(self.expected, candidate)

    def is_correct(self, answers: Sequence[str]) -> bool:
        """One quantity in two units, as in "15 minutes, or 900 seconds", is one answer."""
        first, *others = map(parse_quantity, answers or [""])
        if first and all(other and other.is_equal(first) for other in others):
            return any(map(self.is_match, answers))
        return super().is_correct(answers)


class ExpressionAnswer(AnswerType):
    has_notations = True
    _RELATION = r" ?(?:[=<>≤≥]|\\[lg]eq?\b) ?"
    PATTERN = re.compile(
        rf"(?=.*(?:[\\^]|\d[a-z]|[a-z] ?[-+*/=<>] ?\d|\d ?[-+*/] ?[a-z]|^[(\[].*,|\b[a-z] ?[-+*] ?[a-z]\b))"
        rf"{_EXPRESSION}(?:(?:{_RELATION}|, ?){_EXPRESSION})*|.*\\(?:frac|sqrt|pi|begin|infty|cup)\b.*"
    )
    _BOXED = rf"{BOX_START} ?(?:[a-zA-Z] ?= ?)?(?P<answer>[^{BOX_START}{BOX_END}]{{1,1000}}){BOX_END}"
    _NOT_A_WORD = r"(?![a-zA-Z]{2}|[aAI] [a-zA-Z]|\([a-zA-Z]{3})(?<!')"
    finders = (build_finder(rf"{_BOXED}|{_NUMBER_START}{_NOT_A_WORD}{_EXPRESSION}{_WORD_END}"),)
    _RELATION_FINDERS = (
        build_finder(rf"{_BOXED}|{_NUMBER_START}{_NOT_A_WORD}{_EXPRESSION}(?:{_RELATION}{_EXPRESSION}){{0,4}}"),
    )

    def __init__(self, expected: str) -> None:
        super().__init__(expected)
        if re.search(self._RELATION, expected):
            self.finders = self._RELATION_FINDERS

    def is_match(self, candidate: str) -> bool:
        return candidate.replace(" ", "") == self.expected.replace(" ", "") or is_equivalent(self.expected, candidate)


class DateAnswer(AnswerType):
    _MONTHS = tuple(month.name[:3].lower() for month in calendar.Month)
    _MONTH, _DAY = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?", r"\d\d?(?:st|nd|rd|th)?"
    _DAY_OF_YEAR = rf"(?:{_MONTH} {_DAY}|{_DAY} (?:of )?{_MONTH})"
    _FULL_DATE = rf"\d{{4}}[-/]\d\d[-/]\d\d|{_DAY_OF_YEAR},? \d{{4}}"
    PATTERN = re.compile(rf"(?i){_FULL_DATE}|(?=.*\b(?:{_MONTH_NAMES})\b){_DAY_OF_YEAR}")
    _NUMERIC = re.compile(r"(\d\d?)[./](\d\d?)[./](\d{4})")

    def __init__(self, expected: str) -> None:
        super().__init__(expected)
        self._fields = self._parse(expected)
        pattern = f"{self._FULL_DATE}|{self._NUMERIC.pattern}" if len(self._fields) == 3 else self._DAY_OF_YEAR
        self.finders = (build_finder(rf"(?i)\b(?:{pattern})(?!\d)"),)

    def is_match(self, candidate: str) -> bool:
        """A date such as 03/01/2024 is read in both orders."""
        if match := self._NUMERIC.fullmatch(candidate):
            first, second, year = map(int, match.groups())
            return self._fields in ([year, first, second], [year, second, first])
        return self._parse(candidate) == self._fields

    def _parse(self, text: str) -> list[int]:
        numbers = [int(number) for number in re.findall(r"\d+", text)]
        months = [index for index, name in enumerate(self._MONTHS, start=1) if name in text.lower()]
        return [*numbers[1:], months[0], numbers[0]] if months else numbers


class TimeAnswer(AnswerType):
    _TIME = r"(?i)(?<![\w:])(\d\d?)(?=:\d\d| ?[ap]\.?m\b)(?::(\d\d))?(?: ?([ap])\.?m\b)?(?!:?\d)"
    # Without AM or PM, 3:45 may be a ratio or a duration.
    PATTERN = re.compile(rf"{_TIME}(?<=m)|(?:0\d|1[3-9]|2[0-3]):[0-5]\d")
    finders = (build_finder(_TIME),)

    def is_match(self, candidate: str) -> bool:
        return not self._parse(candidate).isdisjoint(self._parse(self.expected))

    def _parse(self, text: str) -> set[int]:
        """Return the minutes since midnight that `text` can mean: two values for 3:45, and one for 03:45."""
        ((hour, minute, period),) = re.findall(self._TIME, text.lower())
        if period or hour.startswith("0") or int(hour) > 12:
            hours = [int(hour) % 12 + 12 * (period == "p") if period else int(hour)]
        else:
            hours = [int(hour) % 12, int(hour) % 12 + 12]
        return {60 * value + int(minute or 0) for value in hours}


class JsonAnswer(AnswerType):
    """An object or an array."""

    has_notations = True

    def __init__(self, expected: str) -> None:
        super().__init__(expected)
        self._value = orjson.loads(expected)
        self.finders = (self._find_candidates,)

    def _find_candidates(self, text: str) -> Iterator[CandidateSpan]:
        return (CandidateSpan(start, end) for start, end in find_json_spans(text) if text[start] == self.expected[0])

    def is_match(self, candidate: str) -> bool:
        is_closed = candidate[:1] + candidate[-1:] in ("{}", "[]")
        return is_closed and is_same_json(parse_loose_json(candidate), self._value)


class PhraseAnswer(AnswerType):
    """Any other text. Its candidates are its own occurrences, and other words in a position typical of an answer."""

    _SEPARATOR = r"[\s_.,:;'\"\\{}–-]{0,12}+(?:and )?"
    # These make another name, or the opposite label, of the phrase that follows.
    _PREFIX = re.compile(r"(?:\b(?:North|South|East|West|New)(?:ern)? |\b(?i:non|anti|un)-)\Z")
    _LABEL_LIST = re.compile(
        r"""(?<![\w-])[\w-]++(?:["'`]?(?:,? or |, (?:and )?| ?[/|] ?|\n[-*] )["'`]?(?!not\b)[\w-]++)+"""
    )
    _STOP_WORDS = f"not|or|and|because|but|it|this|that|there|here|i|correct|right|simple|clear|{REJECTION}"
    _WORD = rf"(?!(?i:{_STOP_WORDS})\b){_WORD_CHARACTER}[\w'+#-]{{0,30}}+"
    _NAME = rf"(?=[A-ZÀ-ÞА-Я]){_WORD}(?: (?=[A-Z]){_WORD}){{0,4}}+"
    _WORDS = rf"{_WORD}(?: {_WORD}){{0,3}}+"
    _OPEN, _CLOSE = r"[ *\"']{0,5}+", r"(?=[*\"']{0,3}(?:[.,;!]|$| [(—–]| because))"
    _INTERJECTION = r"(?i:sure|ok|okay|yes|no|certainly|of course|absolutely|well|hmm|let|good|great|easy|thanks)\b"
    _find_other_candidates = staticmethod(
        build_finder(
            rf"{BOX_START}(?P<answer_boxed>(?:(?!§)[^{BOX_START}{BOX_END}]){{1,200}}+){BOX_END}"
            rf"|(?i:{ANSWER_LABEL})\n{{0,2}}{_OPEN}(?P<answer_labeled>{_WORDS}){_CLOSE}"
            rf"|\A{_OPEN}(?!{_INTERJECTION})(?P<answer_opening>{_NAME}|{_WORD}(?: {_WORD})?+)"
            r"(?=[*\"']{0,3}(?:\.|$|, wh| - ))"
            # The opening subject, where the phrase is only the subject of a later sentence.
            rf"|\A(?:The )?(?P<answer_topic>{_WORD})(?= (?:is|was|are|were|has|wrote|\w+ed) (?!an? )"
            rf"(?:(?!§)[\s\S]){{0,400}}(?:[.!]\s+(?:The )?§ |, having\b))"
            rf"|\A(?:It|That)(?:'s| is| was| would be) (?:the |an? )?(?P<answer_predicate>{_WORD})(?=\.)"
            rf"|\*\*(?P<answer_bold>{_WORDS})(?=\*\*(?:\.|, wh| \()|\.\*\*)"
            rf"|\b(?:\w+ed|written|drawn|built|won|sung) by {_OPEN}(?P<answer_agent>{_NAME})(?=\**[.,]| in \d)"
            rf"|(?:(?<=§ or )|(?<=§, maybe )|(?<=§\", \"))(?P<answer_next>{_WORD})"
            rf"|{_WORD_START}(?P<answer_previous>{_WORD})(?= or §)"
            rf"|(?<=§, )(?P<answer_listed>{_NAME})(?=,? (?:or |and )?{_NAME}[.,])"
            rf"|(?:^|(?<=\. )){_OPEN}(?P<answer_subject>{_NAME})(?=\** (?:is|was) the )"
            rf"|{COPULA}(?: (?:the|an?|actually)\b)?+{_OPEN}(?:(?P<answer_name>{_NAME})|(?P<weak>{_WORD})){_CLOSE}"
        )
    )

    _find_subject = staticmethod(
        build_finder(rf"\A(?!(?:He|She|They|We|You|The|An?) ){_NAME}(?= (?:is|was|wrote|[a-z]+ed) (?!by|an? ))")
    )

    def __init__(self, expected: str, *alternatives: str) -> None:
        super().__init__(expected)
        phrases = sorted((expected, *alternatives), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(self._build_pattern, phrases)))
        self.finders = (self._find_occurrences, self._find_other_candidates)

    def _build_pattern(self, phrase: str) -> str:
        """Ignore case, accents, a leading article, a plural, and the punctuation between words."""
        is_common_noun = re.fullmatch(r"[a-z ]*[a-z]{4}", phrase)
        phrase = re.sub(r"^(?:the|an?) (?=\w)", "", self._fold_text(phrase))
        tokens = re.findall(r"\d+(?:[.,:-]\d+)*|[^\W\d_]+|[^\s\w.,:;'\"\\{}–-]", phrase) or [phrase]
        return self._SEPARATOR.join(map(re.escape, tokens)) + ("s?" if is_common_noun else "")

    def _fold_text(self, text: str) -> str:
        """The result has the same length as `text`, so that offsets apply to both."""
        return (text if text.isascii() else text.translate(_UNACCENTED_CHARACTERS)).lower()

    def _find_occurrences(self, text: str) -> Iterator[CandidateSpan]:
        for match in self._pattern.finditer(self._fold_text(text)):
            start, end = match.span()
            if not (_INSIDE_WORD.match(text, start) or _INSIDE_WORD.match(text, end)):
                prefix = self._PREFIX.search(text, max(0, start - 10), start)
                yield CandidateSpan(prefix.start() if prefix else start, end)

    def get_finders(self, prompt: str) -> Sequence[Finder]:
        """Labels that `prompt` lists beside this phrase are also candidates, as is an opening subject that it lacks."""
        for match in self._LABEL_LIST.finditer(prompt):
            labels = re.findall(r"(?!(?:or|and)\b)\w[\w-]*+", match[0])
            if any(map(self.is_match, labels)):
                pattern = rf"(?i){_WORD_START}(?:{'|'.join(labels)}){_WORD_END}"
                return self._find_occurrences, build_finder(pattern), self._find_other_candidates

        def find_new_subject(text: str) -> Iterator[CandidateSpan]:
            subjects = self._find_subject(text)
            return (item for item in subjects if text[item.start : item.end].lower() not in prompt.lower())

        return (*self.finders, find_new_subject) if prompt else self.finders

    def is_match(self, candidate: str) -> bool:
        return self._pattern.fullmatch(self._fold_text(candidate)) is not None


class SymbolAnswer(AnswerType):
    """Characters that are typesetting anywhere else, such as ** or `. They are looked for in the raw reply."""

    def __init__(self, expected: str) -> None:
        super().__init__(expected)
        self.finders = (build_finder(re.escape(expected)),)

    def is_match(self, candidate: str) -> bool:
        return candidate == self.expected


# Matches at an offset that splits a word, a number such as 1.2.3, or a name such as C++.
_INSIDE_WORD = re.compile(rf"(?<={_WORD_CHARACTER})(?:{_WORD_CHARACTER}|\+\+|#)|(?<=\d)[.,:]\d|(?<=\d[.,:])\d")


@lru_cache(maxsize=4096)
def parse_expected(answers: tuple[str, ...]) -> list[AnswerType]:
    """Infer the type of each of `answers`. Phrases are merged, so that they do not compete as candidates."""
    types = [_parse_answer(answer) for answer in answers]
    phrases = [item for item in types if isinstance(item, str)]
    return [item for item in types if not isinstance(item, str)] + ([PhraseAnswer(*phrases)] if phrases else [])


def _parse_answer(answer: str) -> AnswerType | str:
    if answer.startswith(("{", "[")):
        with contextlib.suppress(orjson.JSONDecodeError):
            return JsonAnswer(answer)
    if not (text := re.sub(r"^[a-z] ?= ?", "", strip_wrapping(normalize_text(answer)))):
        return SymbolAnswer(answer)
    if match := LetterAnswer.PATTERN.fullmatch(text):
        return LetterAnswer(match[1] or match[2])
    # A counted noun, as in "12 eggs", is not part of the answer.
    if number := next(filter(parse_quantity, (text, re.sub(r" [a-z]{3,}s\Z", "", text))), None):
        return NumberAnswer(number)
    classes = (BooleanAnswer, DateAnswer, TimeAnswer, ExpressionAnswer)
    matching_types = (cls(text) for cls in classes if len(text) <= 1000 and cls.PATTERN.fullmatch(text))
    return next(matching_types, text)
