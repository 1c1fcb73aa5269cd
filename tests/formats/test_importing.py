"""Repeated imports, continuation, selection, and the import command."""

import json
import threading
from decimal import Decimal

import pytest

from branchbook import InputError, Workspace
from branchbook.formats.importers import batch_writer
from branchbook.store.ledger import get_month_start
from tests.formats.fixtures import exports
from tests.formats.fixtures.exports import build_node, build_short_chat, write_json
from tests.support.workspace_fixtures import get_sent_messages, wait_until


@pytest.fixture
def import_json(workspace, tmp_path):
    return lambda content, **options: workspace.imports.run(write_json(tmp_path / "export.json", content), **options)


def get_sent_history(workspace, provider, notebook):
    workspace.ask("Next", "chat/oak", notebook=notebook)
    return [text for role, text in get_sent_messages(provider.requests[-1]) if role != "system"]


def test_any_model_continues_the_selected_branch(workspace, provider, import_json):
    [entry] = import_json(exports.build_branched_chat("a2")).imported
    assert get_sent_history(workspace, provider, entry.notebook) == [
        "When is low tide?",
        "At noon.",
        "And tomorrow?",
        "At one.",
        "Next",
    ]
    [entry] = import_json(exports.build_branched_chat("a1") | {"conversation_id": "older attempt"}).imported
    assert get_sent_history(workspace, provider, entry.notebook) == ["When is low tide?", "At noon.", "Next"]
    [entry] = import_json([exports.OPEN_WEBUI]).imported
    assert get_sent_history(workspace, provider, entry.notebook)[-4:] == ["Noon, it says.", "Sure?", "Yes.", "Next"]


def test_an_imported_name_reaches_no_connection_and_costs_nothing(workspace, provider, import_json):
    [entry] = import_json([exports.OPEN_WEBUI]).imported
    tree = workspace.notebooks.get(entry.notebook)
    reply = next(reply for reply in tree.replies.values() if reply.text == "Twelve.")
    assert (reply.model, tree.notebook.lineup) == ("from Open WebUI/chat/oak", ())
    with pytest.raises(InputError):
        workspace.retry(reply.id)
    assert provider.requests == []
    assert workspace._store.ledger.query_committed_spend(entry.notebook, reply.created).month_usd == 0
    assert reply.model in workspace._store.preferences.get_colours()


def test_a_newer_export_adds_only_what_is_new(workspace, import_json):
    [first] = import_json([build_short_chat("a")]).imported
    second_report = import_json([build_short_chat("a")])
    assert (second_report.imported, second_report.summary) == ([], "Nothing was added. Already here: 1.")

    extended_chat = build_short_chat(
        "a", "Retitled", q2=build_node("a", "user", "More"), a2=build_node("q2", "assistant", "Done")
    )
    report = import_json([build_short_chat("b"), extended_chat])
    assert [(entry.is_new, entry.prompts, entry.replies) for entry in report.imported] == [(True, 1, 1), (False, 1, 1)]
    assert report.summary == "Imported 1 conversation and added to 1 notebook: 2 prompts, 2 replies."
    tree = workspace.notebooks.get(first.notebook)
    assert (tree.notebook.title, [cell.text for cell in tree.active_branch]) == ("Tides", ["Question a", "More"])


def test_reimport_preserves_user_changes(workspace, provider, import_json):
    extra_nodes = {"q2": build_node("a", "user", "More"), "a2": build_node("q2", "assistant", "Done")}
    notebook = import_json([build_short_chat("a", **extra_nodes)]).imported[0].notebook
    own_replies = workspace.ask("Mine", ["chat/oak", "chat/elm"], notebook=notebook).replies
    workspace.notebooks.rename(notebook, "My title")
    vote = workspace.opinions.vote(notebook, own_replies[0].cell, [own_replies[0].id])

    [added] = import_json(
        [build_short_chat("a", **extra_nodes, rival=build_node("q", "assistant", "Another answer"))]
    ).imported
    tree = workspace.notebooks.get(notebook)
    assert (added.prompts, added.replies, len(tree.cells), len(tree.replies)) == (0, 1, 3, 5)
    assert (tree.notebook.title, tree.notebook.tip, tree.get_user_vote(vote.cell)) == ("My title", vote.cell, vote)
    assert tree.get_reply(tree.active_branch[1].joined).text == "Answer a"
    assert get_sent_history(workspace, provider, notebook)[:4] == ["Question a", "Answer a", "More", "Done"]


def test_deleted_and_erased_conversations_are_skipped_unless_revived(workspace, import_json):
    chats = [build_short_chat("a"), build_short_chat("b")]
    deleted, erased = (entry.notebook for entry in import_json(chats).imported)
    [own_replies] = workspace.ask("Mine", "chat/oak", notebook=erased).replies
    workspace.notebooks.delete(deleted)
    workspace.notebooks.erase(erased)
    assert [entry.presence for entry in import_json(chats).unchanged] == ["deleted", "erased"]
    assert workspace.notebooks.search() == []

    assert len(import_json(chats, revive=True).imported) == len(workspace.notebooks.search()) == 2
    assert [reply.text for reply in workspace.notebooks.get(erased).replies.values()] == ["Answer b"]
    assert (
        workspace._store.ledger.query_committed_spend("", get_month_start()).month_usd
        == own_replies.cost.usd
        > Decimal(0)
    )


def test_longer_list_without_ids_extends_its_notebook(workspace, import_json):
    turns = [{"role": role, "content": f"Turn {index}"} for index, role in enumerate(["user", "assistant"] * 2)]
    [first] = import_json(turns[:2]).imported
    [second] = import_json(turns).imported
    assert (second.notebook, second.is_new, second.prompts) == (first.notebook, False, 1)
    assert import_json(turns).imported == import_json(turns[:2]).imported == []


def test_conversations_are_listed_and_picked_by_id_or_words(workspace, import_json, tmp_path):
    chats = [
        build_short_chat("a", "Sailing"),
        {"title": "Broken"},
        build_short_chat("b", "Baking"),
        build_short_chat("c", "Boats"),
    ]
    contents = workspace.imports.look(write_json(tmp_path / "all.json", chats)).wait()
    assert [(entry.title, entry.prompts, entry.models, entry.presence) for entry in contents.entries[:1]] == [
        ("Sailing", 1, ("gpt-5",), "new")
    ]
    assert (len(contents.entries), len(contents.skipped), workspace.notebooks.search()) == (3, 1, [])

    picked = import_json(chats, pick=[contents.entries[0].id, "B"])
    assert ([entry.title for entry in picked.imported], picked.skipped) == (["Sailing", "Baking"], [])
    assert [entry.title for entry in import_json(chats, words="ANSWER boats").imported] == ["Boats"]
    for choice in ({"pick": ["z"]}, {"words": "zebra"}):
        with pytest.raises(InputError, match="No conversation has"):
            import_json(chats, **choice)


def test_cancelling_keeps_imported_conversations(workspace, tmp_path, monkeypatch):
    path, started = write_json(tmp_path / "many.json", [build_short_chat(str(n)) for n in range(50)]), threading.Event()
    add = batch_writer.ImportWriter.add

    def add_then_cancel(*arguments, **options):
        add(*arguments, **options)
        started.wait()
        job.cancel()

    monkeypatch.setattr(batch_writer.ImportWriter, "add", add_then_cancel)
    job = workspace.imports.start(path)
    assert workspace.imports.start(path) is job
    started.set()
    report = job.wait()
    assert (report.cancelled, len(report.imported), len(workspace.notebooks.search())) == (True, 1, 1)


def test_a_killed_import_leaves_whole_conversations_and_the_next_finishes_it(cli, home, tmp_path):
    path = write_json(tmp_path / "many.json", [build_short_chat(str(n)) for n in range(3000)])
    with Workspace(home) as workspace:
        process = cli.start("import", path, "--json")
        wait_until(lambda: workspace.notebooks.search(limit=1), 60)
        process.kill()
        process.communicate()

        def get_row_counts():
            with workspace._store._db.read() as db:
                return {
                    db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
                    for table in ("notebooks", "cells", "calls")
                }

        [stored] = get_row_counts()
        assert (len(workspace.imports.run(path).imported), get_row_counts()) == (3000 - stored, {3000})


def test_the_command_lists_picks_and_reports(cli, provider, tmp_path):
    path = write_json(
        tmp_path / "conversations.json", [exports.build_branched_chat(), {"title": "Broken"}, build_short_chat("b")]
    )
    conversations = cli.run_json("import", path, "--list", status=1)["conversations"]
    stdout, _ = cli.run("import", path, "--pick", conversations[1]["id"])
    assert stdout == f"{conversations[1]['id']}  Tides\nImported 1 conversation: 1 prompt, 1 reply.\n"

    report = cli.run_json("import", path, status=1)
    assert [(entry["notebook"], entry["title"]) for entry in report["imported"]] == [(conversations[0]["id"], "Tides")]
    assert "Broken" in report["skipped"][0]["reason"]
    cli.run("ask", "Next", "--notebook", conversations[0]["id"], "-m", "chat/elm")
    assert [text for _, text in get_sent_messages(provider.requests[0])][-4:] == [
        "At noon.",
        "And tomorrow?",
        "At one.",
        "Next",
    ]

    stdout, _ = cli.run("import", write_json(tmp_path / "other.json", {"a": 1}), "--json", status=2)
    assert "Open WebUI" in json.loads(stdout)["error"]["message"]


def test_prompts_that_had_no_reply_are_part_of_the_history(workspace, provider, import_json):
    [entry] = import_json(exports.OPENAI).imported
    workspace.notebooks.add_note(entry.notebook, "Unseen")
    assert get_sent_history(workspace, provider, entry.notebook)[-2:] == ["At noon.", "Sure?\n\nHello?\n\nNext"]
    assert get_sent_history(workspace, provider, entry.notebook)[-3:] == [
        "Sure?\n\nHello?\n\nNext",
        "Hello from oak",
        "Next",
    ]
