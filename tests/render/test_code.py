import re
from html import unescape

import pytest

from branchbook.render.markdown.code_blocks import LANGUAGES, MAX_LINE_LENGTH, render_code_block

CODE = '\n\t$ if (a < 1) { return "x&y"; } # </pre>\n\n  - 2\n'


def get_copied_text(html):
    return unescape(re.sub("<[^>]+>", "", html.partition("<code>")[2]))


@pytest.mark.parametrize("language", LANGUAGES.split())
def test_copied_text_equals_the_code(language):
    assert get_copied_text(render_code_block(CODE + "\n", language, highlight=True)) == CODE


@pytest.mark.parametrize("language", ["python", "Py", "js", "sh title=a", "yml"])
def test_a_named_language_is_highlighted(language):
    assert "bb-string" in render_code_block('x: "a"', language, highlight=True)


@pytest.mark.parametrize(("code", "info"), [("import os", ""), ("1", '"><b>'), ("1+" * MAX_LINE_LENGTH, "py")])
def test_other_code_is_plain(code, info):
    html = render_code_block(code, info, highlight=True)
    assert f"<code>{code}</code></pre>" in html
    assert '<button class="bb-copy" data-copy="code">Copy</button>' in html
    assert "<b>" not in html


def test_a_long_gap_that_would_stall_the_c_lexer_is_left_plain():
    code = "int a" + "\n " * 10_000 + "!"
    assert f"<code>{code}</code></pre>" in render_code_block(code, "c", highlight=True)
