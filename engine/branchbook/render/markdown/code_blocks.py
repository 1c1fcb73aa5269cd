"""Code blocks, highlighted in the language that their fence names."""

import re
from functools import cache
from html import escape
from threading import Lock
from time import thread_time
from typing import TYPE_CHECKING

from cachetools import LRUCache, cached

if TYPE_CHECKING:
    from pygments.lexer import Lexer

# Past these limits code is shown plain. A lexer's patterns cannot be interrupted, and some take
# quadratic time, so the size of their input is what bounds them.
MAX_CODE_LENGTH = 30_000
MAX_LINE_LENGTH = 500
_LONG_WHITESPACE = re.compile(r"\s{120}")
_SECONDS_PER_BLOCK = 0.25

# Pygments has hundreds more. These are widely used, so their lexers are the best tested on malformed input.
LANGUAGES = (
    "bash batch c clojure cmake console cpp csharp css dart diff docker elixir erlang fsharp go graphql "
    "groovy haskell html http ini java javascript json jsx julia kotlin lua make matlab mysql nginx nix "
    "objective-c ocaml perl php postgresql powershell protobuf pycon python r ruby rust scala scheme scss "
    "solidity sql swift terraform tex toml tsql tsx typescript xml yaml zig"
)
_LANGUAGE_ALIASES = {"jsonc": "json", "jsonl": "json", "yml": "yaml", "sqlite": "sql", "env": "bash"}

# The classes of prose.css, by Pygments token. A token that is not here takes its parent's.
_CLASSES: dict[tuple[str, ...], str] = {
    ("Comment",): "bb-comment",
    ("Comment", "Preproc"): "bb-keyword",
    ("Keyword",): "bb-keyword",
    ("Keyword", "Constant"): "bb-number",
    ("Operator", "Word"): "bb-keyword",
    ("Literal", "String"): "bb-string",
    ("Literal", "Number"): "bb-number",
    **{("Name", kind): "bb-name" for kind in ("Function", "Class", "Builtin", "Decorator", "Tag")},
    ("Generic", "Inserted"): "bb-string",
    ("Generic", "Deleted"): "bb-deleted",
    ("Generic", "Prompt"): "bb-comment",
    ("Generic", "Subheading"): "bb-name",
}


def render_code_block(code: str, info: str, *, highlight: bool) -> str:
    """`info` is what follows the opening fence. The text of the `pre` is exactly the code."""
    code = code.removesuffix("\n")
    info_words = info.lower().split()
    if highlight and info_words and code and len(code) <= MAX_CODE_LENGTH:
        body = _highlight_code(code, info_words[0])
    else:
        body = escape(code, quote=False)
    return (
        f'<div class="bb-code"><div class="bb-code-head"><span class="bb-language">{escape(info)}</span>'
        f'<button class="bb-copy" data-copy="code">Copy</button></div>'
        f'<pre tabindex="0"><code>{body}</code></pre></div>'
    )


@cached(LRUCache(250_000, getsizeof=lambda html: len(html) + 200), lock=Lock())
def _highlight_code(code: str, language: str) -> str:
    escaped = escape(code, quote=False)
    name = _load_lexer_names().get(_LANGUAGE_ALIASES.get(language, language))
    if name is None or max(map(len, code.split("\n"))) > MAX_LINE_LENGTH or _LONG_WHITESPACE.search(code):
        return escaped
    tokens = _get_lexer(name).get_tokens_unprocessed(code + "\n")
    deadline = thread_time() + _SECONDS_PER_BLOCK
    runs: list[tuple[str, list[str]]] = []
    try:
        for count, (_, token, text) in enumerate(tokens):
            style = _get_css_class(token)
            if runs and (runs[-1][0] == style or text.isspace()):
                runs[-1][1].append(text)
            else:
                runs.append((style, [text]))
            if count % 16 == 0 and thread_time() > deadline:
                return escaped
    except Exception:  # A lexer error only disables highlighting.
        return escaped
    segments = [(style, "".join(texts)) for style, texts in runs]
    # Some lexers drop or reorder text, and the reader copies what is shown.
    if "".join(text for _, text in segments) != code + "\n":
        return escaped
    segments[-1] = (segments[-1][0], segments[-1][1][:-1])
    return "".join(
        f'<span class="{style}">{escape(text, quote=False)}</span>' if style else escape(text, quote=False)
        for style, text in segments
    )


@cache
def _load_lexer_names() -> dict[str, str]:
    from pygments.lexers import get_all_lexers

    supported = set(LANGUAGES.split())
    alias_lists = (aliases for _, aliases, _, _ in get_all_lexers(plugins=False))
    return {alias: aliases[0] for aliases in alias_lists if supported.intersection(aliases) for alias in aliases}


@cache
def _get_lexer(name: str) -> Lexer:
    from pygments.lexers import get_lexer_by_name

    # Models leave out PHP's opening tag.
    return get_lexer_by_name(name, startinline=True)


@cache
def _get_css_class(token: tuple[str, ...]) -> str:
    return _CLASSES.get(token) or (_get_css_class(token[:-1]) if token else "")
