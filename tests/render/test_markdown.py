import random
import re
from html.parser import HTMLParser

import pytest

from branchbook.render.markdown import incremental
from branchbook.render.markdown.incremental import MAX_MARKDOWN_LENGTH, render_blocks

VOID = {"br", "hr", "input"}
TAGS = VOID | {
    "p",
    "div",
    "span",
    "a",
    "em",
    "strong",
    "del",
    "code",
    "pre",
    "button",
    "blockquote",
    "b",
    "i",
}
TAGS |= {"ul", "ol", "li", "table", "thead", "tr", "th", "td", *(f"h{level}" for level in range(1, 7))}

REPLY = """# Plan

Costs $5, and $x^2$ is **bold**. 日本語
Next line.

1. One

2. Two

   ```python
   x = 1

   y = "$a$"
   ```

10. Ten

$$
a
=
b
$$

```sql
select 1;

select 2;
```

    indented

    more

| a | b |
|---|--:|
| 1 | 2 |

> quoted[^1]

[^1]: A note.

The end.
"""


class SafetyCheckingParser(HTMLParser):
    """Reads one block, and fails on anything that could run, load or break out of it."""

    def __init__(self, html):
        super().__init__()
        self.open, self.roots, self.text, self.attributes = [], 0, "", ""
        self.feed(html)
        self.close()
        assert (self.open, self.roots) == ([], 1), html

    def handle_starttag(self, tag, attrs):
        assert tag in TAGS or tag == "math" or ("math" in self.open and re.fullmatch("m(?!ark|eta).+", tag))
        assert not (tag == "a" and "a" in self.open)
        for name, value in attrs:
            assert not re.match("on|src|id$|name$|xlink", name)
            assert name != "class" or re.fullmatch("bb-[a-z-]+", value)
            assert name != "style" or ("math" in self.open and "url" not in value)
            assert name != "href" or (tag == "a" and re.match("https?://|mailto:", value, re.IGNORECASE))
            self.attributes += f" {value}"
        self.roots += not self.open
        if tag not in VOID:
            self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        assert self.open
        self.text += data


def render_html(text):
    return "".join(render_blocks(text))


def get_visible_text(text):
    return "".join(SafetyCheckingParser(block).text for block in render_blocks(text))


@pytest.mark.parametrize(
    "text",
    [
        *("$5 and $10", "$5-$10", "US$5 or US$6", "$HOME/$USER", "$A:${B}", "$a/$(pwd)", "5 $ or 6 $"),
        *("Price ($) and cost ($)", ":red[x] :small[y] :material/home: :smile:", "a[i]:b[j]"),
        *("$5/month or 10$ a year", "$20 (US$)", "Mid ($$) or dear ($$$), and mid ($$)."),
        *("a -> b, x >= 1, git checkout -- f", "2*3*4", "takes ~5~ days", "handlers[name](event)"),
        *("<script>alert(1)</script>", "a <img src=x onerror=y> b", "<!-- note -->", "<std::vector>"),
        *("[^1]: note", "[note]: important", "[x](javascript:alert(1))", "![x](data:image/png,abc)"),
    ],
)
def test_text_stays_as_written(text):
    assert get_visible_text(text) == text
    assert "<math" not in render_html(text)


@pytest.mark.parametrize("rating", ["$$", "($$)", "**$$**", "$$ | open late"])
def test_price_ratings_stay_in_their_list_items(rating):
    rendered = render_html(f"- Harbour {rating}\n- Pier {rating}")
    assert (rendered.count("<li>"), rendered.count("$$"), "<math" in rendered) == (2, 2, False)


def test_prices_beside_a_formula():
    assert render_html("$5 and $10, where $x^2$ holds").startswith('<p>$5 and $10, where <span class="bb-inline">')


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        *((text, "inline") for text in ("$x^2$", r"\(x^2\)", "$ x^2 $", "设$x^2$为", "the $x^2$th")),
        *((text, "display") for text in ("$$x^2$$", r"\[x^2\]", "$$\nx^2\n=\n- y\n$$", r"$$x^2 \tag{1}$$")),
    ],
)
def test_formulas(text, kind):
    [block] = render_blocks(text)
    assert f'class="bb-{kind}"' in block
    assert "<msup><mi>x</mi><mn>2</mn></msup>" in block


def test_formulas_keep_their_text_and_no_more():
    assert get_visible_text("$50% x$") == "50%x"
    assert get_visible_text("> $$\n> x\n> $$") == "x"
    assert render_html(r"$$a \\ b$$").count("<mtr>") == 2
    assert get_visible_text(r"$$a \\[2pt] b$$") == "ab"
    assert get_visible_text("So $$\nab\n$$ $2 ab^2$ $2 + ab$") == "So ab 2ab2 2+ab"
    assert "<math" in render_html(r"$a \iff b \bullet \dots$")
    assert "color" not in render_html(r"$\color{white}x$")


@pytest.mark.parametrize(
    "text", [r"$\frac{1$", r"$\nope{<b>}$", r"$\def\a{{\a}}\a$", "$$" + "x^{" * 900 + "x" + "}" * 900 + "$$"]
)
def test_a_bad_formula_is_shown_as_its_source(text):
    assert get_visible_text(text) == text


def test_code_holds_no_formulas():
    assert render_html("`$x$` and `\\(y\\)`") == "<p><code>$x$</code> and <code>\\(y\\)</code></p>"
    assert get_visible_text("- a\n  ```\n  $$\n  x\n  $$\n  ```") == "aCopy$$\nx\n$$"


def test_gfm():
    assert render_html("a\r\nb ~~c~~") == "<p>a<br>b <del>c</del></p>"
    assert render_html("- [x] a") == '<ul><li><input type="checkbox" disabled checked>a</li></ul>'
    assert render_html("|a|b|\n|-|-:|\n|$|x|$|2|3|").count("<td") == 2
    assert render_html("|a|b|\n|-|-:|\n|1|2|3|").endswith('<td class="bb-right">2|3</td></tr></table></div>')
    assert render_html("|a|b|\n|-|-|\n| $$ | $$ |").count("<td>$$</td>") == 2
    assert render_html("|a|b|\n|-|-|\n|$|$|\n|$$|$$|").count("$</td>") == 4


def test_only_a_table_cell_breaks_its_line_with_a_tag():
    assert "<td>a<br>b<br>c&lt;br x&gt;</td>" in render_html("|h|\n|-|\n|a<br>b<BR />c<br x>|")
    assert render_html("|h|\n|-|\n\nUse <br> here").endswith("<p>Use &lt;br&gt; here</p>")


@pytest.mark.parametrize(
    "text", ["**注意：**这是", "这是**“重点”**内容", "**학습(ML)**은", "用**`ls`**命令", "**重点**，和**其他**"]
)
def test_bold_needs_no_spaces_where_a_language_has_none(text):
    assert get_visible_text(text) == text.replace("*", "").replace("`", "")
    assert render_html(text).count("<strong>") == text.count("**") // 2


def test_a_bare_link_keeps_its_accents():
    assert 'href="https://e.org/wiki/Köln"' in render_html("See https://e.org/wiki/Köln.")


@pytest.mark.parametrize(
    "text",
    ["[a](https://e.org/x)", "![a](https://e.org/x)", "(https://e.org/x).", "[a][1]\n\n[1]: https://e.org/x"],
)
def test_links_and_images_open_in_a_new_tab(text):
    assert '<a href="https://e.org/x" target="_blank" rel="noopener noreferrer">' in render_blocks(text)[0]


def test_every_frame_of_a_stream_equals_a_fresh_render():
    frames = [REPLY[:end] for end in range(len(REPLY) + 1)]
    streamed = [render_blocks(frame, streaming=True) for frame in frames]
    for frame, result in zip(frames, streamed, strict=True):
        incremental._prefixes.clear()
        assert result == render_blocks(frame, streaming=True)
    assert streamed[-1] == render_blocks(REPLY)


def test_finished_blocks_are_not_rendered_again():
    before = render_blocks(REPLY, streaming=True)
    after = render_blocks(REPLY + "More", streaming=True)
    assert all(old is new for old, new in zip(before[:-1], after[:-1], strict=True))


def test_an_open_fence_is_plain_until_it_closes():
    assert "bb-number" not in render_blocks("```python\nx = 1\n", streaming=True)[0]
    assert "bb-number" in render_blocks("```python\nx = 1\n```\n\nSo", streaming=True)[0]


MARKUP = [
    *(
        "\n",
        "\n",
        "\n\n",
        " ",
        "    ",
        "\t",
        "# ",
        "- ",
        "1. ",
        "> ",
        "- [ ] ",
        "---",
        "|",
        "|-|-|\n",
        "*",
        "**",
    ),
    *(
        "_",
        "~",
        "~~",
        "`",
        "```",
        "~~~",
        "[",
        "]",
        "](",
        ")",
        "![",
        "]: ",
        "[^",
        '"',
        "<",
        ">",
        "\\",
        "&lt;",
        "é",
    ),
    *("<script>", "<a onclick=", "<!--", "javascript:", "http://e.org/", "\0", "\ud800", "\ufdd0", "\r"),
]
MATHS = ["$", "$$", r"\(", r"\)", r"\[", r"\]", r"\text{", "}", "^", r"\label{", r"\href{", r"\color{"]


def generate_markup(seed, fragments):
    rng = random.Random(seed)
    return "".join(f"w{n}w" if rng.random() < 0.3 else rng.choice(fragments) for n in range(rng.randrange(60)))


def test_any_text_gives_safe_single_elements():
    for seed in range(1500):
        text = generate_markup(seed, MARKUP + MATHS * 2)
        for block in (
            render_blocks(text) + render_blocks(text[:-3], streaming=True) + render_blocks(text, streaming=True)
        ):
            assert not re.search("\ufdd0[0-9a-f]{8}", SafetyCheckingParser(block).text)
            block.encode()


def test_no_word_is_lost():
    for seed in range(1500):
        text = generate_markup(seed, MARKUP)
        retained_text = "".join(
            parser.text + parser.attributes for parser in map(SafetyCheckingParser, render_blocks(text))
        )
        assert set(re.findall(r"w\d+w", text)) <= set(re.findall(r"w\d+w", retained_text)), text


@pytest.mark.parametrize("unit", [">", "- ", "*a ", "[", "$", "\\(", "`", "|a", "$$a"])
def test_long_runs_are_rendered(unit):
    assert "end" in get_visible_text(unit * 20_000 + " end")


def test_text_past_the_limit_is_plain():
    assert render_blocks("a" * MAX_MARKDOWN_LENGTH + "**<b>**")[-1] == '<p class="bb-plain">**&lt;b&gt;**</p>'


@pytest.mark.parametrize("text", ["$2 xy$", "$2 ab + 1$", "$3 sin(x)$", "$$\n(a - b)(c - d) $$", "So\n\n$$a\n- b$$"])
def test_formula_of_plain_letters_is_not_parsed_as_a_price(text):
    assert "<math" in render_html(text)


@pytest.mark.parametrize("code", ["a|b", "int | None", "a || b", "$a|b$", "echo $A | wc"])
def test_pipe_in_code_stays_in_its_cell(code):
    rendered = render_html(f"|é|b|\n|-|-|\n| `{code}` | c |\n| ` | ` |")
    assert f"<tr><td><code>{code}</code></td><td>c</td></tr><tr><td>`</td><td>`</td></tr>" in rendered


@pytest.mark.parametrize("prefix", ["", "> "])
def test_pipe_in_code_stays_in_its_header_cell(prefix):
    table = f"{prefix}| `int | None` | b |\n{prefix}|:--|--:|\n{prefix}| 1 | 2 |"
    assert "<code>int | None</code></th>" in render_html(table)
    assert table.split("\n")[0].removeprefix("> ") in render_html(f"```\n{table}\n```")


@pytest.mark.parametrize("name", ["align*", "align", "equation", "gather*", "cases", "pmatrix"])
def test_an_environment_without_delimiters_is_drawn_as_maths(name):
    body = "x = 3" if name in ("equation", "gather*") else "x &= 3 \\\\\ny &= 4"
    source = f"\\begin{{{name}}}\n{body}\n\\end{{{name}}}"
    start, rendered, end = render_blocks(f"START\n\n{source}\n\nEND")
    assert "<math" in rendered and "begin" not in rendered and "START" in start and "END" in end
    assert "<math" not in "".join(render_blocks(f"```latex\n{source}\n```\n\n\\begin{{{name}}} alone"))
