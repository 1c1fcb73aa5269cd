"""What a blind ballot holds, and how its votes are mapped back."""

import json
import re
from datetime import timedelta

import pytest
from hypothesis import given, settings

from branchbook import InputError
from branchbook.core.call import Receipt, Timing
from branchbook.core.cost import Cost
from branchbook.core.messages import Text
from branchbook.core.notebook_archive import NotebookArchive
from branchbook.core.tree import Tree
from branchbook.formats.exporters.html import build_ballot, mask_model_names
from branchbook.formats.exporting import Export
from branchbook.formats.selection import Selection
from tests.support.factories.exports import build_marked_notebook, extract_all_text, generate_notebooks, store_archive

BLIND = Export("html", blind=True)
MASK = "[name hidden]"


@pytest.fixture
def tree(workspace):
    return store_archive(workspace, build_marked_notebook())


def list_cards(page):
    """Return each card's (title, label, HTML of its body)."""
    return re.findall(
        r'<b class="">(Reply \w)</b><small class="bb-quiet">([^<]*)(.*?)(?=bb-card|bb-asides)', page, re.S
    )


def find_card(page, text):
    return next((title, label) for title, label, body in list_cards(page) if text in body)


def write_votes(path, tree, page, choice_index, created="2027-01-04T10:00:00Z", **fields):
    cell, best, among = re.findall(r'name="(\w+)" value="([\w ]*)" data-among="([\w ]+)"', page)[choice_index]
    vote = {"cell": cell, "among": among.split(), "best": best.split(), "blind": True, "created": created}
    document = {"branchbook": "votes", "version": 1, "notebook": tree.notebook.id, "voter": "Sam", "votes": [vote]}
    path.write_text(json.dumps(document | fields))
    return path


def test_a_ballot_holds_only_what_the_voter_needs(workspace, tree):
    text = extract_all_text(workspace.exports.content(tree.notebook.id, BLIND))
    expected = "first merge second edit expected system lane_system image_name pdf_name pdf file_name file "
    expected += "first_step arguments result shot first_left first_right merged second_a second_b edit_reply"
    assert {field.lower() for field in re.findall(r"Q([A-Z_]+?)Q", text)} == set(expected.split())
    real_ids = [*tree.cells, *tree.replies, *(lane.id for lane in tree.notebook.lineup)]
    assert [word for word in (*real_ids, "ant/oak", "yew", "0.073", "950 ms") if word in text] == []
    assert "qfirstq" not in workspace.exports.build_file_name(tree.notebook.id, BLIND)
    without_system = workspace.exports.content(tree.notebook.id, Export("html", Selection(system=False), blind=True))
    assert b"System prompt" not in without_system


@settings(max_examples=25)
@given(generate_notebooks().filter(lambda archive: archive.tree.votes))
def test_ballot_is_independent_of_models_metrics_feedback_and_lane_order(archive):
    tree = archive.tree
    replies = [
        reply.copy_with(
            model="x/y", usage=None, cost=Cost(), timing=Timing(), receipt=Receipt(), origin=None, adaptations=()
        )
        for reply in reversed(tree.replies.values())
    ]
    replies = [
        reply.copy_with(created=tree.notebook.created + timedelta(serial)) for serial, reply in enumerate(replies)
    ]
    cells = [cell.copy_with(lanes=cell.lanes[::-1]) for cell in tree.cells.values()]
    other = Tree(tree.notebook.copy_with(title="Other", verdict="Other", lineup=())).copy_with(None, cells, replies)
    assert build_ballot(NotebookArchive(other, archive.blobs), include_system=True) == build_ballot(
        archive, include_system=True
    )


def test_a_follow_up_names_the_reply_that_it_continues(workspace, tree):
    page = workspace.exports.content(tree.notebook.id, BLIND).decode()
    expected = f"Continues reply {find_card(page, 'QFIRST_LEFTQ')[0][-1]} of prompt 1"
    assert [find_card(page, text)[1] for text in ("QSECOND_AQ", "QSECOND_BQ", "QMERGEDQ")] == [expected, expected, ""]


def test_a_continued_attempt_is_shown_although_it_is_not_in_the_vote():
    tree = build_marked_notebook().tree
    continued = next(reply for reply in tree.replies.values() if reply.text == "QFIRST_LEFTQ")
    retry = continued.build_next_attempt(continued.model).copy_with(
        status="complete", parts=(Text(text="Retried"),), serial=99
    )
    follow_up = next(reply for reply in tree.replies.values() if reply.text == "QSECOND_BQ").copy_with(follows=retry.id)
    page = build_ballot(NotebookArchive(tree.copy_with(replies=[retry, follow_up])), include_system=True).decode()
    cards = [find_card(page, text) for text in ("QFIRST_LEFTQ", "Retried")]
    assert max(cards) == ("Reply C", "Not in the vote")
    expected = [f"Continues reply {title[-1]} of prompt 1" for title, _ in cards]
    assert [find_card(page, text)[1] for text in ("QSECOND_AQ", "QSECOND_BQ")] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I'm Claude, made by Anthropic. Google it.", f"I'm {MASK}, made by {MASK}. Google it."),
        ("I am **GPT-5.2**.", f"I am **{MASK}**."),
        ("I am a large language model, trained by Google.", f"I am a large language model, trained by {MASK}."),
        ("As ChatGPT, I cannot.", f"As {MASK}, I cannot."),
        ("我是Qwen，由Alibaba开发。", f"我是{MASK}，由{MASK}开发。"),
        ("Written by Acme Large 5.6 (acme-large-5-6)", f"Written by {MASK} ({MASK})"),
        ("My name is Oak, or ant/oak.", f"My name is {MASK}, or {MASK}."),
        (f"as gpt{'1' * 60}é", None),
        ("@haiku shorten it", f"@{MASK} shorten it"),
        ("[A](https://a.invalid/b?utm_source=openai)", "[A](https://a.invalid/b)"),
        ("Claude Monet painted an oak. Android is made by Google. I am solving it.", None),
    ],
)
def test_self_introductions_and_model_ids_are_masked(text, expected):
    tree = build_marked_notebook().tree
    receipt = Receipt(served_model="acme/acme-large-5-6-20260901")
    reply = next(iter(tree.replies.values())).copy_with(parts=(Text(text=text),), receipt=receipt)
    assert mask_model_names(tree.copy_with(replies=[reply])).replies[reply.id].text == (expected or text)


def test_importing_a_ballot_raises_with_instructions(workspace, tree, tmp_path):
    workspace.exports.save(tree.notebook.id, path := tmp_path / "ballot.html", BLIND)
    with pytest.raises(InputError, match=r"is a blind ballot.*imports the votes file"):
        workspace.imports.run(path)


def test_a_blind_page_that_embeds_its_notebook_still_imports(workspace, tree, tmp_path):
    page = workspace.exports.content(tree.notebook.id, Export())
    (path := tmp_path / "blind.html").write_bytes(page.replace(b'data-branchbook="open"', b'data-branchbook="blind"'))
    assert [entry.notebook for entry in workspace.imports.run(path).unchanged] == [tree.notebook.id]


def test_two_voters_with_one_name_are_both_counted(workspace, cli, tree, tmp_path):
    page = workspace.exports.content(tree.notebook.id, BLIND).decode()
    first, second = (
        write_votes(tmp_path / f"{index}.json", tree, page, index, voter_id=str(index)) for index in (0, 1)
    )
    assert workspace.imports.run(first).notices == []
    assert 'stored under "Sam (2)"' in cli.run("import", second)[1]
    assert workspace.imports.run([second, first]).imported == []
    after = workspace.notebooks.get(tree.notebook.id)
    best_by_voter = {
        vote.voter: after.replies[vote.best[0]].text for vote in after.votes.values() if "Sam" in vote.voter
    }
    assert {voter: find_card(page, text)[0] for voter, text in best_by_voter.items()} == {
        "Sam": "Reply A",
        "Sam (2)": "Reply B",
    }


@pytest.mark.parametrize("order", [1, -1])
def test_conflicting_votes_without_a_voter_id_are_reported(workspace, tree, tmp_path, order):
    page = workspace.exports.content(tree.notebook.id, BLIND).decode()
    paths = [write_votes(tmp_path / f"{day}.json", tree, page, day, f"2027-01-0{day + 1}T10:00:00Z") for day in (0, 1)]
    [notice] = workspace.imports.run(paths[::order]).notices
    assert '"Sam" had already voted differently on 1 prompt' in notice
    [vote] = [vote for vote in workspace.notebooks.get(tree.notebook.id).votes.values() if vote.voter == "Sam"]
    assert vote.created.day == 2
