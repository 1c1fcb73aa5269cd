"""Scrollable elements are focusable, and no card header is exposed as the page's banner."""

import re

from branchbook.core.messages import Text
from branchbook.core.notebook import Notebook
from branchbook.core.reply import Reply
from branchbook.core.tree import Tree
from branchbook.render.card import render_card
from branchbook.render.cell import render_cell_blocks
from branchbook.render.comparison import render_diff, render_structure_table
from branchbook.render.markdown import incremental
from branchbook.render.renderer import Renderer
from tests.support.factories.exports import build_marked_notebook


def test_code_and_tables_are_focusable():
    code, table = incremental.render_blocks("```\nwide\n```\n\n| a |\n|---|\n| b |")
    assert '<pre tabindex="0">' in code and 'class="bb-table" tabindex="0"' in table


def test_comparison_is_focusable_and_keeps_its_headers_in_articles():
    renderer = Renderer(Tree(Notebook()), {})
    reply = Reply(notebook="n", cell="c", lane="l", model="a/b", parts=(Text(text="Hi"),))
    html = render_diff(renderer, reply, reply)
    assert html.count('<article class="bb-card"><header') == html.count('tabindex="0"') == 2
    assert 'tabindex="0"' in render_structure_table(renderer, [reply, reply])


def test_only_a_wide_formula_is_focusable():
    wide = " + ".join("abcdefghij")
    [block] = incremental.render_blocks(f"$x$ and ${wide}$\n$${wide}$$\nSo")
    assert block.count('tabindex="0"') == 2 and block.endswith("</span>So</p>")


def test_long_reasons_errors_notes_and_expected_answers_are_focusable():
    tree = build_marked_notebook(lambda field: field * 200).tree
    renderer, cell = Renderer(tree, {}), tree.active_branch[0]
    column = tree.get_columns(cell.id)[1]
    html = "".join([*render_cell_blocks(renderer, cell, 1), render_card(renderer, cell, column, column.attempts[0])])
    boxes = re.findall(r"<p [^>]*bb-(?:reason|error|mark)\b[^>]*>", html)
    assert ["tabindex" in box for box in boxes] == [True] * 4
