"""Removing the Markdown, LaTeX and Unicode typesetting that does not change an answer."""

import html
import re
import unicodedata

# The delimiters that `normalize_text` puts around an answer that the reply itself delimited.
BOX_START, BOX_END = "⟦", "⟧"

_FENCE = re.compile(r"[ \t]*(`{3,}|~{3,})[ \t]*([^`]*)")
_PROSE_LANGUAGES = {"", "text", "txt", "plaintext", "output", "markdown", "md", "latex", "math"}
_BRACE_TOKEN = re.compile(r"\\(boxed|fbox|text\w*|math(?:rm|bf|it|sf)|mbox|operatorname) ?\{|\\.|[{}]")
_SUPERSCRIPT = re.compile(r"[⁻⁺]?[⁰¹²³⁴-⁹]+")
_REASONING = re.compile(r"(?s)\A.*</think(?:ing)?>")
_NON_ASCII = re.compile(r"[^\0-\x7f]+")
_CHARACTERS = str.maketrans(
    dict(zip("‘’“”„«»−‐‑٫٬", '\'\'"""""---.,', strict=True))
    | {"π": r"\pi ", "∞": r"\infty ", "±": r"\pm ", "。": ". ", "\u200b": ""}
    # The space keeps 1½ from becoming 11/2.
    | {fraction: f" {fraction}" for fraction in "½⅓⅔¼¾⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"}
)
# Each rule has a substring that any match contains, so that most replies skip most rules.
_REWRITES = [
    (trigger, re.compile(pattern), replacement)
    for trigger, pattern, replacement in (
        ("~~", r"~~[^~\n]{1,200}~~", ""),
        ("<<", r"<<[^<>\n]{1,100}=[^<>\n]{1,40}>>", ""),
        ("answer>", r"<(?:final_)?answer>\s*+([^<]*)</(?:final_)?answer>", rf"{BOX_START}\1{BOX_END}"),
        ("####", r"#### *+([^#\n]{1,40})\s*+\Z", rf"{BOX_START}\1{BOX_END}"),
        ("</", r"<(b|strong|i|em|u|code)>([^<]{1,200})</\1>", r"**\2**"),
        ("***", r"\*\*\*([^*\n]{1,200})\*\*\*", r"**\1**"),
        ("](", r"\[([^][\n]{1,200})\]\([^()\s]{1,500}\)", r"\1"),
        ("–", r"(?<![^\s(=*$])–(?=\d)(?<!\d –)", "-"),
        (" : ", r"(?<=\d) : (?=\d)", ":"),
        ("{,}", r"\{,\}", ","),
        ("\\", r"(?<!\\)\\(?:left|right|displaystyle|[bB]igg?)\b|(?<!\\)\\[][()!]", ""),
        ("\\", r"(?<!\\)\\(?:[,;: ]|q?quad\b)", " "),
        ("\\", r"\^\{?\\circ\}?|\\degree\b", "°"),
        ("\\", r"\\(?:times|cdot)\b", "×"),
        ("\\", r"\\approx\b", "≈"),
        ("\\", r"\\[dt]frac", r"\\frac"),
        ("\\frac", r"(?<=\d)\\frac(?=\{\d+\}\{\d+\})", r" \\frac"),
        ("\\frac", r"\\frac(?:\{(-?\d+)\}|(\d))(?:\{(\d+)\}|(\d))(?! ?\\[a-z]|[a-z(^])", r"\1\2/\3\4"),
        ("sqrt(", r"\\?sqrt\(", "√("),
        ("√", r"√(?:(\d+|[a-z])|\(([^()]{1,40})\))", r"\\sqrt{\1\2}"),
        # Math delimiters. A dollar sign that is followed by a digit and has no closing partner is a currency.
        ("$", r"\$\$|(?<!\\)\$(?! )((?:\\\$|[^$\n]){1,300}+)(?<! )\$(?![\d$])|\$ ([^$\n]{1,300}) \$(?!\d)", r"\1\2"),
        ("\\", r"\\([%$&_#*])", r"\1"),
        # Between digits, ** is a power.
        ("**", r"\*\*(?<=\d..)(?=\d)", "^"),
        ("__", r"(?<!\w)__(?=\S)([^_\n]{1,200} [^_\n]{1,200}|[^a-z_\n][^_\n]{0,200})__(?!\w)", r"**\1**"),
        ("*", r"\*(?<![\w*].)(?=[\w$])([^*\n]{1,200})(?<=\S)\*(?![\w*])", r"\1"),
        ("_", r"(?<!\w)_(?=[^\W_])([^_\n]{1,200})_(?!\w)", r"\1"),
        ("`", r"`+", ""),
        ("\r", r"\r", ""),
        ("\t", r"\t", " "),
        ("  ", r"  +", " "),
    )
]
# A heading or a block quote. Before a digit, > is a comparison.
_BLOCK_MARKER = re.compile(r"^(?:#{1,6} |> (?![-\d]))", re.MULTILINE)
_WRAPPING = f" .!\"'*_{BOX_START}{BOX_END}"


def split_code_blocks(text: str) -> tuple[str, list[str]]:
    """Return the prose of `text`, which includes its plain-text blocks, and the content of each fenced block."""
    if "```" not in text and "~~~" not in text:
        return text, []
    prose, blocks = list[str](), list[list[str]]()
    fence, is_prose = "", True
    for line in text.splitlines():
        match = _FENCE.fullmatch(line)
        if match and not fence:
            fence, is_prose = match[1], match[2].strip().lower() in _PROSE_LANGUAGES
            blocks.append([])
        elif match and match[1].startswith(fence) and not match[2]:
            fence, is_prose = "", True
        else:
            if fence:
                blocks[-1].append(line)
            if is_prose:
                prose.append(line)
    return "\n".join(prose), ["\n".join(block) for block in blocks]


def unwrap_code_block(text: str) -> str:
    """Return the content of `text` if it is one fenced block, and otherwise `text`. Both are stripped."""
    text = text.strip()
    if text.startswith(("```", "~~~")) and text.endswith(text[:3]):
        _, blocks = split_code_blocks(text)
        if len(blocks) == 1:
            return blocks[0].strip().removesuffix(text[:3])
    return text


def remove_reasoning(text: str) -> str:
    """Return what follows the last closing think tag, which some servers leave in a reply's text."""
    return _REASONING.sub("", text) if "</think" in text else text


def normalize_characters(text: str) -> str:
    """Replace compatibility characters and typographic punctuation with their plain forms."""
    if text.isascii():
        return text
    text = _SUPERSCRIPT.sub(lambda match: f"^{{{match[0]}}}", text)
    text = _NON_ASCII.sub(lambda match: match[0].translate(_CHARACTERS), text)
    return unicodedata.normalize("NFKC", text).replace("−", "-").replace("⁄", "/")


def normalize_text(text: str) -> str:
    """Remove typesetting and withdrawn text. Line breaks, bold markers and boxes are kept, as evidence."""
    text = _unwrap_commands(normalize_characters(remove_reasoning(text)))
    for trigger, pattern, replacement in _REWRITES:
        if trigger in text:
            text = pattern.sub(replacement, text)
    return text.strip()


def remove_typesetting(text: str) -> str:
    """Return `text` as it reads when it is rendered."""
    text = _BLOCK_MARKER.sub("", normalize_text(text))
    return html.unescape(text.replace("**", "").replace(BOX_START, "").replace(BOX_END, ""))


def strip_wrapping(text: str) -> str:
    """Return normalized `text` on one line, without bold markers, boxes, enclosing quotes or a final full stop."""
    line = " ".join(_BLOCK_MARKER.sub("", text).replace("**", "").split())
    return line.rstrip(_WRAPPING).lstrip(_WRAPPING.replace(".", ""))


def _unwrap_commands(text: str) -> str:
    r"""Replace \text{x} with x, and \boxed{x} with x between `BOX_START` and `BOX_END`."""
    if "\\" not in text:
        return text
    closers = list[str]()

    def replace_token(match: re.Match[str]) -> str:
        if match[0] == "}":
            return closers.pop() if closers else "}"
        if match[0] == "{":
            closers.append("}")
        elif match[1]:
            is_box = match[1] in ("boxed", "fbox")
            closers.append(BOX_END if is_box else "")
            return BOX_START if is_box else ""
        return match[0]

    return _BRACE_TOKEN.sub(replace_token, text)
