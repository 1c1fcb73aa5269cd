"""Exports where two features meet: tool steps, hand-offs, switches and imported attempts."""

import json

import pytest

from branchbook.core.messages import Text, Unknown
from branchbook.core.notebook import Cell, HandOff, Lane
from branchbook.core.notebook_archive import NotebookArchive
from branchbook.core.reply import Reply
from branchbook.formats.exporting import Export
from branchbook.formats.notebook_file import encode_notebook
from branchbook.formats.selection import Selection, apply_selection
from branchbook.render.comparison import build_comparison_charts
from branchbook.render.renderer import Renderer
from tests.formats.fixtures.exports import build_chatgpt_chat, build_node, write_json
from tests.support.factories.exports import build_marked_notebook

TREE = build_marked_notebook().tree
FIRST, MERGE, EDIT, NOTE, SWITCH, SECOND = TREE.cells.values()


def export_selection(tree, selection):
    return encode_notebook(NotebookArchive(apply_selection(tree, selection))).decode()


def test_a_cells_charts_count_every_tool_step_as_its_cards_do():
    _, tokens, cost, _ = build_comparison_charts(Renderer(TREE, {}), TREE.get_candidates(FIRST.id), dark=False)
    assert list(cost["data"][0]["x"]) == pytest.approx([0.1462, 0.0731])
    assert list(tokens["data"][0]["x"]) == [200, 100]


def test_omitted_prompt_is_removed_from_its_pending_switch():
    tree = TREE.copy_with(cells=[SWITCH.copy_with(parts=SECOND.parts)])
    assert "QSECONDQ" not in export_selection(tree, Selection(cells=(FIRST.id, SWITCH.id)))


def test_merge_prompt_is_omitted_with_the_hand_off_replies_it_quotes():
    lanes = Lane(model="a/b"), Lane(model="a/c")
    source = TREE.get_candidates(FIRST.id)[0].id
    review = MERGE.copy_with(id="review", lanes=lanes, hand_off=HandOff(kind="review", source=source, follows=source))
    reviews = [Reply(notebook=FIRST.notebook, cell=review.id, lane=lane.id, model=lane.model) for lane in lanes]
    merge = Cell(notebook=FIRST.notebook, parent=review.id, parts=(Text(text="QREVIEWSQ"),), hand_off=MERGE.hand_off)
    tree = TREE.copy_with(cells=[review, merge], replies=reviews)
    assert "QREVIEWSQ" not in export_selection(tree, Selection(cells=(FIRST.id, merge.id)))
    assert "QREVIEWSQ" in export_selection(tree, Selection(cells=(FIRST.id, review.id, merge.id)))


def test_a_file_that_an_imported_reply_only_names_is_an_attachment_too():
    reply = TREE.get_candidates(FIRST.id)[0].copy_with(
        parts=(Unknown(kind="file", text="salaries.xlsx (not in the export)"),)
    )
    assert "salaries" not in export_selection(TREE.copy_with(replies=[reply]), Selection(attachments=False))


def test_imported_chat_exports_its_selected_earlier_attempt(workspace, tmp_path):
    attempts = {"kept": build_node("q", "assistant", "At noon."), "later": build_node("q", "assistant", "At twelve.")}
    chat = build_chatgpt_chat("c", "kept", q=build_node("root", "user", "When?"), **attempts)
    [imported] = workspace.imports.run(write_json(tmp_path / "chat.json", chat)).imported
    page = workspace.exports.content(imported.notebook, Export("html")).decode()
    assert (page.count("<p>At noon.</p>"), page.count("<p>At twelve.</p>")) == (1, 1)
    assert (
        json.loads(workspace.exports.content(imported.notebook, Export("messages")))["messages"][-1]["content"]
        == "At noon."
    )
