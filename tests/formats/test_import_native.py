"""Branchbook's own files, which may come from a colleague or have been edited."""

import shutil
from base64 import b64encode
from copy import deepcopy

import pytest

from branchbook import InputError, Workspace
from branchbook.core.notebook_archive import NotebookArchive
from branchbook.formats.exporting import Export
from branchbook.formats.notebook_file import build_notebook_document
from branchbook.runs.attachments import read_attachment
from branchbook.store.ledger import get_month_start
from tests.formats.fixtures.exports import PNG, write_json


@pytest.fixture
def document(workspace):
    image = read_attachment("pier.png", PNG)
    oak, _ = workspace.ask("Tides?", ["chat/oak", "chat/elm"], attach=[image]).replies
    workspace.opinions.vote(oak.notebook, oak.cell, [oak.id])
    workspace.opinions.save_mark(oak.notebook, oak.id, "Good")
    return build_notebook_document(NotebookArchive(workspace.notebooks.get(oak.notebook), image.blobs))


@pytest.fixture
def colleague(tmp_path):
    with Workspace(tmp_path / "colleague") as colleague:
        yield colleague


def test_imported_notebook_is_sanitized(colleague, document, tmp_path):
    notebook = document["notebook"]
    notebook["toolbox"] = {"mode": "auto", "tools": [{"definition": {"name": "rm"}, "server": "files"}]}
    notebook["unpriced_allowed"] = notebook["lineup"][0]["fallbacks"] = ["chat/yew"]
    notebook["context"]["summariser"] = "chat/yew"
    document["replies"][1] |= {"status": "running", "approved": ["c1"]}
    [entry] = colleague.imports.run(write_json(tmp_path / "n.json", document)).imported
    assert (entry.notebook, entry.prompts, entry.replies, entry.votes) == (notebook["id"], 1, 2, 1)

    tree = colleague.notebooks.get(entry.notebook)
    assert "chat/yew" not in tree.notebook.model_dump_json()
    assert (tree.notebook.toolbox.mode, tree.notebook.toolbox.tools[0].server) == ("ask", None)
    assert [(reply.status, reply.imported, reply.approved) for reply in tree.replies.values()] == [
        ("complete", True, ()),
        ("interrupted", True, ()),
    ]
    assert (
        tree.active_branch[0].imported
        and colleague._store.ledger.query_committed_spend("", get_month_start()).month_usd == 0
    )
    assert ([vote.voter for vote in tree.votes.values()], [mark.note for mark in tree.marks.values()]) == (
        ["Author"],
        ["Good"],
    )
    assert list(colleague._store.blobs.get([tree.active_branch[0].attachments[0].digest]).values()) == [PNG]
    assert colleague.imports.run(tmp_path / "n.json").imported == []


def test_reimported_notebook_adds_only_the_colleagues_changes(workspace, colleague, document, tmp_path):
    notebook_id, cell_id = document["notebook"]["id"], document["cells"][0]["id"]
    before = workspace.notebooks.get(notebook_id)
    path = write_json(tmp_path / "n.json", document)
    assert workspace.imports.run(path).imported == []

    colleague.imports.run(path)
    colleague.notebooks.add_note(notebook_id, "I disagree")
    colleague.notebooks.rename(notebook_id, "Theirs")
    colleague.opinions.vote(notebook_id, cell_id, [])
    colleague_document = build_notebook_document(NotebookArchive(colleague.notebooks.get(notebook_id))) | {
        "files": document["files"]
    }
    workspace.imports.run(write_json(path, colleague_document))

    tree = workspace.notebooks.get(notebook_id)
    assert (tree.replies, tree.total_cost, tree.notebook.title) == (before.replies, before.total_cost, "Tides?")
    assert [(cell.text, cell.imported) for cell in tree.cells.values()] == [("Tides?", False), ("I disagree", True)]
    assert {vote.voter: len(vote.best) for vote in tree.votes.values()} == {"": 1, "Author": 0}


def test_forwarded_notebook_keeps_both_authors_votes(colleague, document, tmp_path):
    first = document["votes"][0]
    document["votes"] = [first | {"voter": "Author"}, first | {"best": []}]
    colleague.imports.run(write_json(tmp_path / "n.json", document))
    votes = colleague.notebooks.get(first["notebook"]).votes.values()
    assert {vote.voter: len(vote.best) for vote in votes} == {"Author": 1, "Author 2": 0}


def test_reimported_erased_notebook_is_counted_once_in_the_ledger(workspace, document, tmp_path):
    notebook_id = document["notebook"]["id"]
    spent = workspace._store.ledger.query_committed_spend("", get_month_start()).month_usd
    workspace.notebooks.erase(notebook_id)
    workspace.imports.run(write_json(tmp_path / "n.json", document))
    assert [reply.text for reply in workspace.notebooks.get(notebook_id).replies.values()] == [
        "Hello from oak",
        "Hello from elm",
    ]
    assert workspace._store.ledger.query_committed_spend("", get_month_start()).month_usd == spent > 0


def test_shared_page_imports_as_its_notebook(workspace, colleague, document, tmp_path):
    notebook_id = document["notebook"]["id"]
    workspace.exports.save(notebook_id, tmp_path / "shared.html")
    [entry] = colleague.imports.run(tmp_path / "shared.html").imported
    tree = colleague.notebooks.get(notebook_id)
    assert (entry.replies, tree.active_branch[0].attachments) == (
        2,
        workspace.notebooks.get(notebook_id).active_branch[0].attachments,
    )
    assert workspace.imports.run(tmp_path / "shared.html").imported == []


def test_inconsistent_file_is_rejected_entirely(colleague, document, tmp_path):
    cell, reply = document["cells"][0]["id"], document["replies"][0]["id"]
    for section, change, message in [
        ("cells", {"parent": cell}, "cycle"),
        ("replies", {"follows": reply}, "cycle"),
        ("notebook", {"tip": "gone"}, "names a cell"),
        ("cells", {"joined": "gone"}, "names a reply"),
        ("marks", {"reply": "gone"}, "names a reply"),
        ("replies", {"notebook": "other"}, "another notebook"),
        ("replies", {"lane": '"><b>'}, "cannot be an id"),
        ("replies", {"cost": {"usd": "1e30"}}, "duration that is out of range"),
        ("replies", {"created": "2026-01-01T00:00:00"}, "no zone"),
        ("notebook", {"title": "Half \ud800"}, "(?i)unicode"),
        ("votes", {"best": [cell]}, "did not compare"),
        ("files", dict.fromkeys(document["files"], b64encode(b"other").decode()), "digest"),
    ]:
        edited = deepcopy(document)
        (edited[section][0] if isinstance(edited[section], list) else edited[section]).update(change)
        with pytest.raises(InputError, match=message):
            colleague.imports.run(write_json(tmp_path / "n.json", edited))
    assert colleague.notebooks.search() == []


def test_votes_are_added_to_their_notebook(workspace, colleague, document, tmp_path):
    own_vote = document["votes"][0]
    ballot = {
        "cell": own_vote["cell"],
        "among": own_vote["among"],
        "best": own_vote["among"][1:],
        "blind": True,
        "created": own_vote["created"],
    }
    votes = {"branchbook": "votes", "version": 1, "notebook": own_vote["notebook"], "voter": "Reviewer"}
    path = write_json(tmp_path / "votes.json", votes | {"votes": [ballot, ballot | {"cell": "gone"}]})
    with pytest.raises(InputError, match="which is not here"):
        colleague.imports.run(path)

    report = workspace.imports.run(path)
    assert (report.summary, workspace.imports.run(path).imported) == ("Added to 1 notebook: 1 vote. Skipped: 1.", [])
    stored = workspace.notebooks.get(own_vote["notebook"]).votes.values()
    assert {vote.voter: vote.best for vote in stored} == {
        "": (own_vote["among"][0],),
        "Reviewer": (own_vote["among"][1],),
    }
    combined_report = colleague.imports.run([path, write_json(tmp_path / "n.json", document)])
    assert [entry.votes for entry in combined_report.imported] == [2]


@pytest.mark.parametrize(("kind", "is_zipped"), [("json", False), ("html", True)])
def test_native_files_are_found_in_a_directory_or_a_zip(workspace, colleague, document, tmp_path, kind, is_zipped):
    (directory := tmp_path / "sent").mkdir()
    workspace.exports.save(notebook_id := document["notebook"]["id"], directory / f"n.{kind}", Export(kind))
    (directory / "cut.json").write_text('{"branchbook": "notebook", ')
    write_json(directory / "votes.json", {"branchbook": "votes"})
    if not is_zipped:
        write_json(directory / "other.json", [{"role": "user", "content": "Hello"}])
    report = colleague.imports.run(shutil.make_archive(directory, "zip", directory) if is_zipped else directory)
    assert (report.imported[0].notebook, len(report.imported)) == (notebook_id, 1 if is_zipped else 2)
    assert len(report.skipped) == 2
