"""Markdown, tables, messages and preference pairs, the summary's figures, and the command."""

import csv
import io
import json
import re
from decimal import Decimal

import pyromark
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from branchbook import InputError
from branchbook.core.cost import Cost
from branchbook.core.messages import Text
from branchbook.core.notebook import Cell, Notebook
from branchbook.core.tree import Tree
from branchbook.formats.exporters.markdown import export_markdown
from branchbook.formats.exporting import Export
from branchbook.formats.selection import Selection
from branchbook.reviewing.notebook_summary import summarize_notebook
from tests.support.factories.exports import build_marked_notebook, extract_all_text, store_archive
from tests.support.factories.reviews import build_outcome, create_prompt_set
from tests.support.mock_provider import MockResponse


@pytest.fixture
def tree(workspace):
    return store_archive(workspace, build_marked_notebook(str))


def export_json_lines(workspace, notebook, export):
    return [json.loads(line) for line in workspace.exports.content(notebook, export).splitlines()]


def get_summary_metrics(tree):
    scores = summarize_notebook(tree)
    return {row.model: dict(zip(scores.headings, row.values, strict=True)) for row in scores.rows}


def test_summary_counts_every_step_and_separates_judge_votes():
    tree = build_marked_notebook(str).tree
    assert get_summary_metrics(tree)["ant/oak"] == {
        "Votes won": "1 of 3, 1 tie",
        "Judges (model-labelled)": "0 of 1",
        "Replies": "3",
        "First token": "200 ms",
        "Whole reply": "950 ms",
        "Tok/s": "27",
        "Tokens in": "400",
        "Tokens out": "80",
        "Cost": "$0.292",
    }
    assert get_summary_metrics(tree)["chat/model"]["Replies"] == "3 of 4"
    assert summarize_notebook(tree).notes[-2:] == [
        "Judging, summaries and image descriptions add $0.219.",
        "In all: $0.804.",
    ]


def test_a_prompt_set_is_shared_with_its_pass_rates(workspace):
    scope = create_prompt_set(
        workspace, [{"chat/oak": build_outcome("Right"), "chat/elm": build_outcome("Wrong")}] * 2, expected="Right"
    )
    text, page = (workspace.exports.content(scope.notebook, Export(kind)).decode() for kind in ("markdown", "html"))
    assert "| chat/oak | 100% (" in text and "| chat/elm | 0% (" in text and "## Prompts" in text
    assert 'data-heading="Passes checks">100% (' in page


def test_the_summary_never_shows_unknown_as_zero():
    tree = build_marked_notebook(str).tree
    by_text = {reply.text: reply for reply in tree.replies.values()}
    unknown = [by_text[text].copy_with(usage=None, cost=Cost()) for text in ("first_left", "merged")]
    metrics = get_summary_metrics(tree.copy_with(replies=unknown))
    assert [metrics["ant/oak"][name] for name in ("Tokens in", "Cost")] == [
        "≥300",
        "at least $0.219 (incomplete: 1 unpriced)",
    ]
    assert [metrics["oai/yew"][name] for name in ("Tokens in", "Cost")] == ["–", "unknown (1 call unpriced)"]
    in_plan = by_text["merged"].copy_with(cost=Cost(usd=Decimal(0), source="plan"))
    assert get_summary_metrics(tree.copy_with(replies=[in_plan]))["oai/yew"]["Cost"] == "in plan"


def test_tables_keep_formulas_as_text_and_unknowns_empty(workspace, provider):
    provider.set_responses("oak", MockResponse('=HYPERLINK("x")\nsecond line', usage=None))
    notebook = workspace.ask("+1, é", "chat/oak").replies[0].notebook
    [row] = csv.DictReader(io.StringIO(workspace.exports.content(notebook, Export("csv")).decode("utf-8-sig")))
    assert (row["prompt"], row["text"], row["input_tokens"]) == ("'+1, é", '\'=HYPERLINK("x")\nsecond line', "")
    [row] = parquet.read_table(io.BytesIO(workspace.exports.content(notebook, Export("parquet")))).to_pylist()
    assert (row["prompt"], row["input_tokens"], row["model"]) == ("+1, é", None, "chat/oak")


def test_markdown_has_every_branch_attempt_and_vote(workspace, tree):
    text = workspace.exports.content(tree.notebook.id, Export("markdown")).decode()
    assert text.startswith("# first\n\nverdict\n\n| Model | Passes checks | Votes won |")
    for expected in (
        "## Branch 2: another start",
        "#### chat/model, attempt 1",
        "**Result of look**",
        "**Author:** ant/oak best",
    ):
        assert expected in text


_FRAGMENTS = [
    "<b>",
    "<div>\n",
    "<!--",
    "![a](http://x/y)",
    "```",
    "~~~~",
    "\n",
    "\n\n",
    "> ",
    "- ",
    "    ",
    "`",
    "\\",
    "é",
    "<",
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(_FRAGMENTS), max_size=8).map("".join))
def test_markdown_has_no_active_html_or_unclosed_block(text):
    cell = Cell(notebook="n", parts=(Text(text=text),))
    tree = Tree(Notebook(title=text, verdict=text, system=text, tip=cell.id)).copy_with(cells=[cell])
    html = pyromark.html(export_markdown(tree).decode())
    assert "<h3>Prompt 1</h3>" in html
    assert not [tag for tag in ("<b>", "<div", "<!--", "<img") if tag in html]


def test_a_branch_as_messages_is_a_line_for_each_lane(workspace, tree):
    first_thread, second_thread = export_json_lines(workspace, tree.notebook.id, Export("messages"))
    roles = ["system", "user", "assistant", "tool", "user", "assistant", "user", "assistant"]
    assert [message["role"] for message in first_thread["messages"]] == roles
    assert [part["type"] for part in first_thread["messages"][1]["content"]] == ["text", "image_url", "file", "text"]
    call = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": '{"at":"arguments"}'}}
    assert (first_thread["messages"][2]["tool_calls"], first_thread["tools"][0]["function"]["name"]) == ([call], "look")
    assert [second_thread["messages"][index]["content"] for index in (0, -1)] == ["lane_system", "second_b"]
    merged = next(reply.id for reply in tree.replies.values() if reply.text == "merged")
    [thread] = export_json_lines(workspace, tree.notebook.id, Export("messages", reply=merged))
    assert [message["content"] for message in thread["messages"]] == ["system", "merge", "merged"]


def test_pairs_share_only_the_history_that_both_replies_had(workspace):
    first = workspace.ask("One", ["chat/oak", "chat/elm", "chat/yew"]).replies
    notebook = first[0].notebook
    second = workspace.ask("Two", ["chat/oak", "chat/elm"], notebook=notebook).replies
    workspace.opinions.vote(notebook, first[0].cell, [first[0].id, first[1].id])
    workspace.opinions.vote(notebook, second[0].cell, [second[1].id], blind=True)
    pairs = export_json_lines(workspace, notebook, Export("pairs"))
    assert [(pair["chosen_model"], pair["rejected_model"], pair["same_history"], pair["blind"]) for pair in pairs] == [
        ("chat/oak", "chat/yew", True, False),
        ("chat/elm", "chat/yew", True, False),
        ("chat/elm", "chat/oak", False, True),
    ]
    assert [pair["prompt"] for pair in pairs] == [[{"role": "user", "content": "One"}]] * 3
    assert [message["content"] for message in pairs[2]["chosen"]] == ["Hello from elm", "Two", "Hello from elm"]


def test_pairs_from_all_notebooks_never_mix_people_and_judges(workspace, tree):
    other, deleted = (
        store_archive(workspace, build_marked_notebook()),
        store_archive(workspace, build_marked_notebook()),
    )
    workspace.notebooks.delete(deleted.notebook.id)
    people, judges = (export_json_lines(workspace, None, Export("pairs", judges=judges)) for judges in (False, True))
    assert {pair["notebook"] for pair in people} == {tree.notebook.id, other.notebook.id}
    assert [pair["labelled_by"] for pair in people + judges] == ["person"] * 4 + ["model"] * 2


@pytest.mark.parametrize(
    "name", ["branchbook.duckdb", "branchbook.duckdb.wal", "config.toml", "keys.json", "cache/a.json"]
)
def test_export_never_overwrites_managed_files(workspace, tree, home, tmp_path, name):
    (link := tmp_path / "link.json").symlink_to(home / name)
    for path in (home / name, link):
        with pytest.raises(InputError, match="keeps its own data"):
            workspace.exports.save(tree.notebook.id, path, Export("json"))


def test_a_files_name_may_start_with_a_tilde(workspace, tree, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert workspace.exports.save(tree.notebook.id, "~draft.json") == (tmp_path / "~draft.json").stat().st_size


def test_a_failed_export_leaves_the_old_file(workspace, tree, tmp_path):
    (path := tmp_path / "old.html").write_text("old")
    with pytest.raises(InputError):
        workspace.exports.save(tree.notebook.id, path, Export("html", Selection(cells=())))
    for invalid_path, message in (
        (tmp_path, "is a directory"),
        (path / "a.html", "cannot be written"),
        (tmp_path / "a.pdf", "Cannot tell"),
    ):
        with pytest.raises(InputError, match=message):
            workspace.exports.save(tree.notebook.id, invalid_path)
    assert (path.read_text(), sorted(file.name for file in tmp_path.iterdir())) == ("old", ["home", "old.html"])


def test_export_command(workspace, cli, tmp_path):
    notebook = store_archive(workspace, build_marked_notebook()).notebook.id
    path = tmp_path / "Out.HTML"
    result = cli.run_json(
        "export", notebook.upper(), "-o", path, "--branch", "shown", "--no-system", "--verdict", "Use oak"
    )
    assert result == {"notebook": notebook, "path": str(path), "format": "html", "bytes": path.stat().st_size}
    text = extract_all_text(path.read_bytes())
    assert [word in text for word in ("Use oak", "QSECONDQ", "QEDITQ", "QSYSTEMQ")] == [True, True, False, False]
    label = re.search(r"\[(\db2)\] QEDITQ", cli.run("show", notebook)[0])[1]
    stdout, _ = cli.run("export", notebook, "-o", "-", "--format", "messages", "--cell", label)
    assert [json.loads(line)["messages"][1]["content"] for line in stdout.splitlines()] == ["QEDITQ"] * 2
    assert "only for the format html" in cli.run("export", notebook, "-o", tmp_path / "a.csv", "--blind", status=2)[1]


@pytest.mark.parametrize("link", ["[1]", "[1][]", "[é][1]", r"[é]\[1]"])
def test_each_reply_keeps_its_own_links_in_markdown(workspace, link):
    row = {
        f"chat/{name}": build_outcome(f"See {link}, `[1]: x`\n\n[1]: https://e.org/{name}") for name in ("oak", "elm")
    }
    scope = create_prompt_set(workspace, [row | {"chat/yew": build_outcome("a[1]")}])
    html = pyromark.html(export_markdown(workspace.notebooks.get(scope.notebook)).decode())
    for name in ("oak", "elm"):
        assert f'See <a href="https://e.org/{name}">{link[1]}</a>, <code>[1]: x</code>' in html
    assert "<p>a[1]</p>" in html
