"""Formulas: telling them from prices and shell variables, and drawing them as MathML."""

import re
from functools import lru_cache
from html import escape

import nh3
from math_core import LatexToMathML

MAX_FORMULA_LENGTH = 4000
# The converter recurses in native code, where running out of stack ends the process. Every level of
# nesting takes one of these marks, so counting them bounds the depth without parsing.
MAX_FORMULA_MARKS = 500
_MARKS = "\\{[^_"
# A longer formula may scroll in a narrow column, so it takes the focus.
_MAX_UNSCROLLED_SYMBOLS = 15
_TAG = re.compile(r"<[^>]*>")

# No formula holds a backtick or a blank line, so a stray delimiter cannot swallow the rest of a reply.
_FORMULA_CHARACTER = r"[^\\$`\n]|\n(?![ \t>]*\n)"
_ENVIRONMENTS = "align(?:ed|at)?|equation|gather(?:ed)?|multline|split|cases|array|[pbBvV]?matrix"
FORMULA = rf"""
    # Not the price ratings of a list: "($$)", "**$$**", "|$$|$$|", or a "$$" inside each of two lines of words.
    (?<![\\$])\$\$ (?![$),;*]|\|\$) (?!(?<=[^\n]\$\$)[^$\\^_=+]*\n[ \t>]*+[^$\\^_=+\n]++\$\$)
    (?P<dollars>(?:{_FORMULA_CHARACTER}|\\[^`]|\$(?!\$))++) \$\$(?!\$)
  | (?<!\\)\\\[ (?!\d+\\\]) (?P<brackets>(?:{_FORMULA_CHARACTER}|\\[^][`]|\$)++) \\\]
  | (?<!\\)\\\( (?P<parentheses>(?:{_FORMULA_CHARACTER}|\\[^()`]|\$)++) \\\)
    # A display environment needs no delimiters.
  | (?<!\\)(?P<environment>\\begin\{{(?P<name>(?:{_ENVIRONMENTS})\*?)\}}
    (?:{_FORMULA_CHARACTER}|\$|\\(?!(?:begin|end)\{{(?P=name)\}})[^`])++ \\end\{{(?P=name)\}})
    # A single dollar hugs its formula and stands clear of words: not "$5 and $10", nor "$HOME/$USER".
  | (?<![\\$A-Za-z0-9])\$ (?![\s),;:/*"']|\|\$)
    # Nor an amount that words follow: "$5 to 10$", "$20 (US$)".
    (?!\d[\w.,/]*+[ ]\(?[A-Za-z]{{2}}[^$\\^_=+\n]*+(?<=[\dA-Z])\$)
    (?P<dollar>(?:[^\\$`\n]|\\[^`\n])++)
    (?<![\s(/:"]) \$ (?=th\b|[^A-Za-z0-9${{]|\Z)
    # With spaces inside both dollars, it takes a command, a power or a lone letter to make a formula.
  | (?<![\\$A-Za-z0-9])\$[ ] (?=[^$\n]*?(?:\\[a-z]|\^)|[A-Za-z][ ]\$)
    (?P<spaced>[^$`\n]++) (?<=[ ])\$ (?![A-Za-z0-9$])
"""

# A macro could nest deeper than its marks show.
_MACRO_DEFINITION = re.compile(r"\\(?:[a-z]?def|(?:future)?let|[a-z]*(?:command|environment))(?![a-z])|\\Declare")
_CONVERTER = LatexToMathML(fancy_error=False, allow_unreliable_rendering=True)
_TAGS = (
    "math mrow mi mn mo mtext mspace msub msup msubsup munder mover munderover mmultiscripts mprescripts "
    "mfrac msqrt mroot mtable mtr mtd mstyle mpadded mphantom menclose b i"
)
_ATTRIBUTES = (
    "display displaystyle scriptlevel mathvariant stretchy symmetric largeop movablelimits form accent "
    "accentunder lspace rspace minsize maxsize linethickness width height depth notation columnspan style"
)
# Layout only: colours and margins could hide text or move it over the page.
_STYLES = "text-align justify-items padding-left padding-right border-left border-right border-top border-bottom"
_SANITISER = nh3.Cleaner(
    tags=set(_TAGS.split()),
    attributes={"*": set(_ATTRIBUTES.split())},
    filter_style_properties=set(_STYLES.split()),
)


def render_formula(match: re.Match[str]) -> str:
    """Render a `match` of `FORMULA` as MathML, or as its source if conversion fails."""
    kind = str(match.lastgroup)
    latex, is_display = match[kind], kind in ("dollars", "brackets", "environment")
    is_within_limits = len(latex) <= MAX_FORMULA_LENGTH and sum(map(latex.count, _MARKS)) <= MAX_FORMULA_MARKS
    line_start = match.string[max(0, match.start() - 8) : match.start()]
    if re.search(r">[ \t]*\Z", line_start):
        latex = re.sub(r"\n[ \t>]*", "\n", latex)  # The marks of the quotation that it stands in.
    mathml = _convert_to_mathml(latex, is_display) if is_within_limits and not _MACRO_DEFINITION.search(latex) else None
    return mathml or f'<code class="bb-source">{escape(match[0])}</code>'


@lru_cache(maxsize=1024)
def _convert_to_mathml(latex: str, is_display: bool) -> str | None:
    # A model means per cent, where LaTeX would drop the rest of the line as a comment.
    latex = re.sub(r"(?<!\\)%", r"\\%", latex)
    # The converter would print the extra space of a line break, as in \\[2pt].
    latex = re.sub(r"(?<=\\\\)\[-?[\d.]+ ?(?:pt|em|ex|mm|cm)\]", "", latex)
    if is_display and r"\tag" in latex:
        latex = re.sub(r"\\tag\*?\{([^{}]*)\}", r"\\qquad\\text{(\1)}", latex)
    if is_display and "\\\\" in latex and r"\begin" not in latex:
        latex = rf"\begin{{gathered}}{latex}\end{{gathered}}"
    try:
        mathml = _CONVERTER.convert_with_local_state(latex, displaystyle=is_display)
    except KeyboardInterrupt, SystemExit:
        raise
    except BaseException:  # Bad LaTeX, or a panic in native code, which is no Exception.
        return None
    focus = ' tabindex="0"' if len(_TAG.sub("", mathml)) > _MAX_UNSCROLLED_SYMBOLS else ""
    return f'<span class="{"bb-display" if is_display else "bb-inline"}"{focus}>{_SANITISER.clean(mathml)}</span>'
