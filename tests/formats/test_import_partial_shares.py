"""Partial shares of one notebook add up to the whole, in any order."""

import json
import random
import zipfile

import pytest

from branchbook import Workspace
from branchbook.core.notebook_archive import NotebookArchive
from branchbook.core.tree import Tree
from branchbook.formats.exporting import Export
from branchbook.formats.importers.merge import compute_additions
from branchbook.formats.importers.validation import sanitize_archive
from branchbook.formats.selection import Selection, apply_selection
from tests.formats.fixtures import exports
from tests.support.factories import exports as sharing
from tests.support.workspace_fixtures import get_sent_messages, write_config

KINDS = ("system", "reasoning", "attachments", "costs")


@pytest.fixture
def recipient(tmp_path):
    with Workspace(tmp_path / "recipient") as recipient:
        yield recipient


def merge_shares(archive, *selections):
    merged = None
    for selection in selections:
        incoming = sanitize_archive(
            NotebookArchive(apply_selection(archive.tree, selection), archive.blobs), "share.json"
        ).tree
        merged = merged or Tree(incoming.notebook)
        added = compute_additions(merged, incoming)
        groups = (added.cells, added.replies, added.votes, added.marks)
        merged = merged.copy_with(added.notebook, *(group.values() for group in groups))
    return merged


def get_contents(tree):
    return tree.notebook, dict(tree.cells), dict(tree.replies), dict(tree.votes), dict(tree.marks)


def test_partial_shares_merged_with_the_full_share_equal_it():
    archive, generator = sharing.build_marked_notebook(), random.Random(5)
    expected, cell_ids = get_contents(merge_shares(archive, Selection())), list(archive.tree.cells)
    for _ in range(150):
        selections = [
            Selection(
                cells=tuple(generator.sample(cell_ids, generator.randint(1, len(cell_ids)))),
                **{kind: generator.random() < 0.6 for kind in KINDS},
            )
            for _ in range(generator.randint(1, 2))
        ]
        selections.insert(generator.randint(0, len(selections)), Selection())
        for actual_group, expected_group in zip(
            get_contents(merge_shares(archive, *selections)), expected, strict=True
        ):
            assert actual_group == expected_group, selections


def test_overlapping_shares_are_linked_into_one_branch():
    archive = sharing.build_marked_notebook()
    first, merge, _, _, second = (cell.id for cell in archive.tree.active_branch)
    merged = merge_shares(archive, Selection(cells=(first, second)), Selection(cells=(merge, second)))
    assert [cell.id for cell in merged.active_branch] == [first, merge, second]


def test_edited_file_cannot_change_stored_text_or_create_a_cycle():
    stored = merge_shares(sharing.build_marked_notebook(), Selection())
    first, last = stored.active_branch[0], stored.active_branch[-1]
    cells = [first.copy_with(parent=last.id, parts=last.parts), last.copy_with(parent=None)]
    added = compute_additions(stored, Tree(stored.notebook.copy_with(system="Other")).copy_with(cells=cells))
    assert (added.notebook, dict(added.cells)) == (stored.notebook, {})


@pytest.mark.parametrize("export_format", ["html", "json"])
def test_fuller_file_restores_the_stored_notebook(workspace, recipient, tmp_path, export_format):
    original = sharing.store_archive(workspace, archive := sharing.build_marked_notebook())
    notebook_id, last_cell = original.notebook.id, original.active_branch[-1]
    omissions = dict.fromkeys(KINDS, False)
    selections = Selection(cells=(last_cell.id,), **omissions), Selection(system=False), Selection()
    paths = [tmp_path / f"{index}.{export_format}" for index in range(3)]
    for path, selection in zip(paths, selections, strict=True):
        workspace.exports.save(notebook_id, path, Export(export_format, selection=selection))
    recipient.imports.run(paths[0])
    recipient.notebooks.rename(notebook_id, "My title")
    recipient.notebooks.add_note(notebook_id, "My note")
    recipient.imports.run(paths[1])
    assert recipient.imports.run(paths[2]).summary == "Added to 1 notebook."

    tree = recipient.notebooks.get(notebook_id)
    assert [cell.text for cell in tree.active_branch] == [*(cell.text for cell in original.active_branch), "My note"]
    assert (tree.notebook.title, tree.notebook.system) == ("My title", original.notebook.system)
    for reply in original.replies.values():
        fields = {"follows", "parts", "cost", "settings", "tool_results"}
        assert tree.replies[reply.id].model_dump(include=fields) == reply.model_dump(include=fields)
    assert recipient._store.blobs.get(archive.blobs) == archive.blobs
    assert recipient.imports.run(paths).imported == workspace.imports.run(paths).imported == []


def test_continued_partial_share_gains_its_earlier_history(workspace, provider, tmp_path):
    notebook_id = workspace.ask("One", "chat/oak", system="Be brief").notebook
    second_cell = workspace.ask("Two", notebook=notebook_id).replies[0].cell
    workspace.exports.save(
        notebook_id, tmp_path / "part.html", Export(selection=Selection(cells=(second_cell,), system=False))
    )
    workspace.exports.save(notebook_id, tmp_path / "whole.html")
    write_config(tmp_path / "colleague", provider)
    with Workspace(tmp_path / "colleague") as colleague:
        colleague.imports.run(tmp_path / "part.html")
        colleague.ask("Three", notebook=notebook_id)
        colleague.imports.run(tmp_path / "whole.html")
        colleague.ask("Four", notebook=notebook_id)
        assert colleague.notebooks.get(notebook_id).notebook.title == "One"
    sent = [text for role, text in get_sent_messages(provider.requests[-1]) if role != "assistant"]
    assert sent == ["Be brief", "One", "Two", "Three", "Four"]


def test_chatgpt_zip_adds_the_attachments_that_its_json_lacked(recipient, tmp_path):
    archive_path = exports.write_chatgpt_zip(tmp_path / "export.zip")
    with zipfile.ZipFile(archive_path) as archive:
        paths = [archive.extract(name, tmp_path) for name in archive.namelist() if "conversations" in name]

    def count_attachments():
        trees = map(recipient.notebooks.get, notebook_ids)
        return sum(len(cell.attachments) for tree in trees for cell in tree.cells.values())

    notebook_ids = [entry.notebook for entry in recipient.imports.run(paths).imported]
    assert count_attachments() == 0
    assert recipient.imports.run(archive_path).imported
    assert count_attachments() > 0
    assert recipient.imports.run(archive_path).imported == []


def test_several_votes_files_are_reported_as_one_notebook(workspace, tmp_path):
    tree = sharing.store_archive(workspace, sharing.build_marked_notebook())
    vote = json.loads(
        next(iter(tree.votes.values())).model_dump_json(include={"cell", "among", "best", "blind", "created"})
    )
    document = {"branchbook": "votes", "version": 1, "notebook": tree.notebook.id, "votes": [vote]}
    paths = [exports.write_json(tmp_path / f"{name}.json", document | {"voter": name}) for name in ("Ann", "Bo", "Cy")]
    assert workspace.imports.run(paths).summary == "Added to 1 notebook: 3 votes."
