"""Numbers with their separators, scales and units, in digits or in English words."""

import re
from dataclasses import dataclass, replace
from fractions import Fraction

# For each dimension, the names of each unit and its size in the base unit.
_UNITS_BY_DIMENSION: dict[str, dict[str, str]] = {
    "ratio": {"%,percent,per cent,pct": "1/100"},
    "usd": {"$,usd,dollar": "1", "cent,¢": "1/100"},
    "eur": {"€,eur,euro": "1"},
    "gbp": {"£,gbp": "1"},
    "jpy": {"¥,jpy,yen": "1"},
    "inr": {"₹,inr,rupee": "1"},
    "length": {
        "mm,millimeter,millimetre": "1/1000", "cm,centimeter,centimetre": "1/100", "m,meter,metre": "1",
        "km,kilometer,kilometre": "1000", "inch,inches": "0.0254", "ft,foot,feet": "0.3048", "mi,mile": "1609.344",
    },
    "mass": {"mg,milligram": "1/1000", "g,gram": "1", "kg,kilo,kilogram": "1000", "lb": "453.59237"},
    "volume": {"ml,milliliter,millilitre": "1/1000", "l,liter,litre": "1"},
    "time": {
        "ms,millisecond": "1/1000", "s,sec,second": "1", "min,minute": "60", "h,hr,hour": "3600", "day": "86400",
        "week": "604800",
    },
    "calendar": {"month": "1", "year": "12"},
    "speed": {
        "m/s,meters per second,metres per second": "1",
        "km/h,kph,km per hour,kilometers per hour,kilometres per hour": "5/18",
        "mph,miles per hour": "0.44704",
    },
    # Degrees are of any dimension.
    "": {"°,degree": "1"},
    "celsius": {"°c,° c,degrees celsius": "1"},
    "fahrenheit": {"°f,° f,degrees fahrenheit": "1"},
}  # fmt: skip
_UNITS = {
    name + plural: (dimension, Fraction(size))
    for dimension, units in _UNITS_BY_DIMENSION.items()
    for names, size in units.items()
    for name in names.split(",")
    for plural in (("", "s") if len(name) > 1 and name.isalpha() else ("",))
}
_SMALL_NUMBERS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORD_VALUES = {word: value for value, word in enumerate(_SMALL_NUMBERS.split())} | {
    word: 20 + 10 * index for index, word in enumerate(_TENS.split())
}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALE_SUFFIXES = {"k": 10**3, "K": 10**3, "M": 10**6, "B": 10**9, "bn": 10**9, "万": 10**4, "亿": 10**8, "億": 10**8}
_DENOMINATORS = {"half": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "sixth": 6, "eighth": 8, "tenth": 10}

_CURRENCY = "[$€£¥₹]"
_SCALE = "|".join(_SCALES)
_WORD = rf"(?:(?:{_TENS.replace(' ', '|')})(?:[- ](?:{'|'.join(_SMALL_NUMBERS.split()[1:10])})\b)?|{_SMALL_NUMBERS.replace(' ', '|')})\b"  # noqa: E501
_WORDS = rf"(?i:(?:{_WORD}|a(?= (?:{_SCALE})\b))(?: (?:{_SCALE})\b(?:(?: and)? {_WORD})?){{0,6}})"
_GROUPED = r"[1-9]\d{0,2}(?:(?:,\d\d){0,4}(?:,\d{3}){1,12}|(?:[ ']\d{3}){1,12}|(?:\.\d{3}){2,12}|\.\d{3}(?=,\d))(?!\d)"
_UNIT = "|".join(map(re.escape, sorted(_UNITS, key=len, reverse=True)))
QUANTITY_PATTERN = rf"""(?x:
    (?P<sign>-|(?i:minus|negative)[ ])? (?:(?P<currency>{_CURRENCY})[ ]?(?P<inner_sign>-)?)?
    (?:
        (?:(?P<whole>\d{{1,9}})[ ])? (?P<numerator>\d{{1,30}}) (?:[ ]?/[ ]?|(?<=\b1)[ ]in[ ])
        (?P<denominator>[1-9]\d{{0,30}})(?![.,]?\d)
      | (?P<integer>(?-x:{_GROUPED})|\d{{1,400}}|(?=\.\d)) (?:[.,](?P<decimals>\d{{1,400}}))?
        (?:(?:[eE]|[ ]?[×x*][ ]?10\^[{{(]?) (?P<exponent>[-+]?\d{{1,3}})(?:[}})](?<![eE]\d.))?)?
        (?:[ ](?P<scale>(?i:{_SCALE}))\b | (?P<suffix>[万亿億]|(?:bn|[kMB]|(?(currency)K|(?!)))\b) | st|nd|rd|th)?
      | (?P<words>(?-x:{_WORDS}))
        (?:[- ](?P<part>{"|".join(_DENOMINATORS)})s?\b | (?P<half>[ ]and[ ]a[ ]half))?
    )
    (?:[- ]?(?P<unit>(?-x:(?i:{_UNIT})))(?![A-Za-z'])(?:\^\{{?[23]\}}?)?)?
)"""
# The first letters of every number word. A lookahead for them lets a search skip most other words.
WORD_START_PATTERN = r"\b(?i:ze|on|t[whe][eroin]|f[oi]|s[ie]|e[il]|ni|a |min|neg)"
_QUANTITY = re.compile(QUANTITY_PATTERN)
_UNIT_SEPARATOR = re.compile(",? (?:and )?")


@dataclass(frozen=True)
class Quantity:
    value: Fraction
    # Empty if there is no known unit.
    dimension: str
    unit_size: Fraction
    decimal_count: int

    def is_equal(self, other: Quantity) -> bool:
        """Compare in base units if both have a unit. Otherwise 25% equals both 25 and 0.25."""
        if (self.dimension, other.dimension) == ("celsius", "fahrenheit"):
            return self.value * 9 / 5 + 32 == other.value
        if (self.dimension, other.dimension) == ("fahrenheit", "celsius"):
            return other.is_equal(self)
        if self.dimension and other.dimension:
            scale = self.unit_size / other.unit_size
            return self.dimension == other.dimension and self._is_equal_at(scale, other)
        if "ratio" in (self.dimension, other.dimension) or "usd" in (self.dimension, other.dimension):
            return self._is_equal_at(Fraction(1), other) or self._is_equal_at(self.unit_size / other.unit_size, other)
        return self._is_equal_at(Fraction(1), other)

    def _is_equal_at(self, scale: Fraction, other: Quantity) -> bool:
        return self._is_rounding_of(other.value / scale) or other._is_rounding_of(self.value * scale)

    def _is_rounding_of(self, value: Fraction) -> bool:
        """Whether it is `value`, or has two or more significant digits of a `value` with no finite decimal form."""
        if self.value == value:
            return True
        is_repeating = 10**64 % value.denominator != 0
        is_precise = self.decimal_count > 0 and abs(self.value) * 10**self.decimal_count >= 10
        return is_repeating and is_precise and round(value, self.decimal_count) == self.value


def parse_quantity(text: str) -> Quantity | None:
    """Return None unless the whole of `text` is one quantity, which may have two units: "2 hours 30 minutes"."""
    if match := _QUANTITY.fullmatch(text):
        return _build_quantity(match)
    if not (first := _QUANTITY.match(text)) or not (separator := _UNIT_SEPARATOR.match(text, first.end())):
        return None
    if not (second := _QUANTITY.fullmatch(text, separator.end())):
        return None
    major, minor = _build_quantity(first), _build_quantity(second)
    remainder = minor.value * minor.unit_size / major.unit_size
    is_compound = major.dimension == minor.dimension and minor.unit_size < major.unit_size and 0 < remainder < 1
    return replace(major, value=major.value + remainder) if is_compound and major.value.is_integer() else None


def _build_quantity(match: re.Match[str]) -> Quantity:
    decimals = match["decimals"] or ""
    if match["words"]:
        value = Fraction(_parse_words(match["words"]), _DENOMINATORS.get(match["part"], 1))
        value += Fraction(bool(match["half"]), 2)
    elif match["numerator"]:
        value = int(match["whole"] or 0) + Fraction(int(match["numerator"]), int(match["denominator"]))
    else:
        value = Fraction(int(re.sub(r"\D", "", match["integer"]) + decimals), 10 ** len(decimals))
        value *= Fraction(10) ** int(match["exponent"] or 0)
        value *= _SCALES.get((match["scale"] or "").lower(), 1) * _SCALE_SUFFIXES.get(match["suffix"], 1)
    dimension, unit_size = _UNITS.get((match["currency"] or match["unit"] or "").lower(), ("", Fraction(1)))
    return Quantity(-value if match["sign"] or match["inner_sign"] else value, dimension, unit_size, len(decimals))


def _parse_words(words: str) -> int:
    total = group = 0
    for word in re.split("[- ]", words.casefold()):
        if (scale := _SCALES.get(word, 0)) >= 1000:
            total, group = total + (group or 1) * scale, 0
        else:
            group = (group or 1) * scale if scale else group + _WORD_VALUES.get(word, 0)
    return total + group
