"""Exports exclude omitted and private content, and the remainder can be continued."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from branchbook import InputError, Workspace
from branchbook.formats.attachment_references import collect_tree_digests
from branchbook.formats.exporters.redaction import load_redaction_rules
from branchbook.formats.exporting import FORMATS, Export
from branchbook.formats.importers.native_formats import read_native_file
from branchbook.formats.selection import Selection, apply_selection
from tests.support.factories.exports import build_marked_notebook, extract_all_text, generate_notebooks, store_archive
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import KEY, get_sent_messages, write_config

ARCHIVE = build_marked_notebook()
NOTEBOOK = ARCHIVE.tree.notebook.id
FIRST, MERGE, EDIT, NOTE, SWITCH, SECOND = ARCHIVE.tree.cells
FILE_FIELDS = "image_name pdf_name pdf pdf_text file_name file shot description"
FIRST_CELL_FIELDS = (
    f"first first_step first_left first_right expected arguments result remark tag voter reason error {FILE_FIELDS}"
)
FIRST_CELL_FIELDS += " reasoning signature briefing why judge_call"


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("home")) as workspace:
        store_archive(workspace, ARCHIVE)
        yield workspace.exports


def find_marked_fields(text):
    return {field.lower() for field in re.findall(r"Q([A-Z_]+?)Q", text.replace("\\_", "_"))}


@pytest.mark.parametrize(
    ("selection", "omitted"),
    [
        (Selection(system=False), "system lane_system briefing error reason judge_call"),
        (Selection(reasoning=False), "reasoning signature text_signature error"),
        (Selection(attachments=False), f"{FILE_FIELDS} summary error reason judge_call"),
        (Selection(costs=False), "rates raw_usage error"),
        (Selection(branch=SECOND), "edit edit_reply"),
        (
            Selection(branch=EDIT),
            f"{FIRST_CELL_FIELDS} merge merged note waiting switch second second_a second_b summary notice",
        ),
        (Selection(cells=(MERGE, SECOND)), f"{FIRST_CELL_FIELDS} merge note waiting switch summary edit edit_reply"),
    ],
)
def test_exactly_what_is_left_out_is_absent_from_every_format(exports, selection, omitted):
    all_fields, omitted = (
        find_marked_fields(extract_all_text(exports.content(NOTEBOOK, Export("json")))),
        set(omitted.split()),
    )
    assert omitted < all_fields
    assert (
        find_marked_fields(extract_all_text(exports.content(NOTEBOOK, Export("json", selection))))
        == all_fields - omitted
    )
    assert find_marked_fields(
        extract_all_text(exports.content(NOTEBOOK, Export("html", selection)))
    ) == all_fields - omitted - {"server"}
    assert (
        not find_marked_fields(extract_all_text(exports.content(NOTEBOOK, Export("html", selection, blind=True))))
        & omitted
    )
    for kind in FORMATS.keys() - {"html", "json"} - ({"pairs"} if selection.branch == EDIT else set()):
        assert not find_marked_fields(extract_all_text(exports.content(NOTEBOOK, Export(kind, selection)))) & omitted, (
            kind
        )


@pytest.mark.parametrize("kind", FORMATS)
def test_no_amount_is_left_without_costs(exports, kind):
    text = extract_all_text(exports.content(NOTEBOOK, Export(kind, Selection(costs=False))))
    assert not re.findall(r"0\.073|0\.091|0\.055|0\.146|6\.54321|\$\d", text)


def test_a_title_taken_from_what_is_left_out_is_replaced(exports):
    assert exports.build_file_name(NOTEBOOK, Export()) == "qfirstq.html"
    assert exports.build_file_name(NOTEBOOK, Export("pairs", Selection(branch=EDIT))) == "qeditq-pairs.jsonl"
    titled_tree = ARCHIVE.tree.copy_with(ARCHIVE.tree.notebook.copy_with(title="My own title"))
    assert apply_selection(titled_tree, Selection(branch=EDIT)).notebook.title == "My own title"
    long = build_marked_notebook(
        lambda field: f"Please write a short letter to {field} about it all, and sign it for me"
    ).tree
    long = long.copy_with(long.notebook.copy_with(title="Please write a short letter to first about…"))
    assert "to edit" in apply_selection(long, Selection(branch=list(long.cells)[2])).notebook.title


@settings(max_examples=30)
@given(generate_notebooks(), st.data())
def test_any_selection_gives_a_consistent_tree(archive, data):
    cells = data.draw(st.sets(st.sampled_from(sorted(archive.tree.cells)), min_size=1))
    tree = apply_selection(archive.tree, Selection(None, tuple(cells), *(data.draw(st.booleans()) for _ in range(4))))
    assert tree.cells.keys() == cells
    assert tree.active_branch
    for cell in cells:
        assert [item.id for item in tree.get_branch(cell)] == [
            item.id for item in archive.tree.get_branch(cell) if item.id in cells
        ]
    for reply in tree.replies:
        assert [item.id for item in tree.get_reply_chain(reply)] == [
            item.id for item in archive.tree.get_reply_chain(reply) if item.cell in cells
        ]
    assert all(set(vote.among) <= tree.replies.keys() for vote in tree.votes.values())
    assert collect_tree_digests(tree) <= archive.blobs.keys()


@pytest.mark.parametrize(
    "selection",
    [Selection(), Selection(cells=(MERGE, SECOND)), Selection(branch=SECOND, attachments=False, reasoning=False)],
)
def test_shared_page_can_be_imported_and_continued(exports, workspace, provider, tmp_path, selection):
    exports.save(NOTEBOOK, path := tmp_path / "shared.html", Export("html", selection))
    assert not workspace.imports.run(path).skipped
    [item] = workspace.notebooks.search()
    tree = workspace.notebooks.get(item.id)
    assert [reply.text for reply in tree.replies.values()] == [
        reply.text for reply in read_native_file(path).tree.replies.values()
    ]
    assert (tree.total_cost.usd, str(tree.get_candidates(tree.active_branch[-1].id)[0].cost.usd)) == (0, "0.0731")
    assert workspace.ask("And now?", "chat/elm", notebook=item.id).replies[0].status == "complete"
    assert get_sent_messages(provider.requests[-1])[-3:] == [
        ("user", "QSECONDQ"),
        ("assistant", "QSECOND_AQ"),
        ("user", "And now?"),
    ]


def test_keys_addresses_and_paths_are_redacted(workspace, home, provider):
    private_config = (
        '[connections.far]\nprovider = "custom"\nbase_url = "https://llm.corp.example/v1"\ndiscover = false'
    )
    write_config(home, provider, bottom=private_config)
    provider.set_responses(
        "oak", MockResponse(status=400, error="No /srv/secret models/a.gguf at 10.9.8.7:99 or gpu-box:8080, sorry")
    )
    provider.set_responses("elm", MockResponse(status=401, error="Key sk-abc***wxyz of org-1234 is wrong"))
    provider.set_responses("yew", MockResponse("Open http://localhost:8000/ and edit /etc/hosts"))
    provider.set_responses("/opt/weights/tiny.gguf", MockResponse("Hello"))
    prompt = f"My key {KEY} fails at {provider.url}/v1 and llm.corp.example, says {home}/config.toml"
    turn = workspace.ask(prompt, ["chat/oak", "chat/elm", "chat/yew", "chat//opt/weights/tiny.gguf"])
    notebook = turn.replies[0].notebook
    workspace.opinions.vote(notebook, turn.replies[0].cell, [turn.replies[3].id])
    secrets = [KEY, provider.url, "corp.example", str(home), "/srv", "secret", "10.9.8.7", "gpu-box", "wxyz", "/opt/"]
    for kind in FORMATS.keys() - {"json"}:
        text = extract_all_text(workspace.exports.content(notebook, Export(kind)))
        assert [secret for secret in secrets if secret in text] == [], kind
        assert "tiny.gguf" in text
        assert "http://localhost:8000/" in text
    assert "No [path] at [address] or [address], sorry" in workspace.exports.content(notebook, Export("csv")).decode()
    own_copy = workspace.exports.content(notebook, Export("json")).decode()
    assert [secret for secret in (KEY, "/srv", "10.9.8.7", "gpu-box") if secret in own_copy] == []
    assert "and llm.corp.example, says" in own_copy


def test_json_export_keeps_error_text_but_redacts_addresses(workspace, home, provider):
    private_config = (
        '[connections.far]\nprovider = "custom"\nbase_url = "https://llm.corp.example/v1"\ndiscover = false'
    )
    write_config(home, provider, bottom=private_config)
    provider.set_responses(
        "oak", MockResponse(status=402, error=f"No credit at llm.corp.example or {provider.url}/v1, sorry")
    )
    own_copy = workspace.exports.content(
        workspace.ask("Hello", "chat/oak").replies[0].notebook, Export("json")
    ).decode()
    assert "No credit at [address] or [address]" in own_copy


def test_mcp_server_token_is_redacted(home, provider, monkeypatch):
    write_config(
        home, provider, bottom='[mcp_servers.git]\ncommand = "git-mcp"\npass_env = ["GIT_TOKEN", "GIT_REGION"]'
    )
    monkeypatch.setenv("GIT_TOKEN", "ghp_0123456789abcdef")
    monkeypatch.setenv("GIT_REGION", "ap-southeast-2")
    assert load_redaction_rules(home).keys.keys() & {"ghp_0123456789abcdef", "ap-southeast-2"} == {
        "ghp_0123456789abcdef"
    }


def test_truncated_key_in_a_title_is_redacted(workspace):
    notebook = workspace.ask(f"{'Why does this fail? ' * 2}Key: {KEY}", "chat/oak").replies[0].notebook
    assert workspace.notebooks.get(notebook).notebook.title.endswith(KEY[:14] + "…")
    assert KEY[:10] not in workspace.exports.content(notebook, Export("json")).decode()


def test_redacted_reasoning_loses_its_origin_and_model_paths_stay_distinct(workspace, provider):
    provider.set_responses("oak", MockResponse("Fine", reasoning=f"They pasted {KEY}"))
    for model in ("/a/one/m.gguf", "/a/two/m.gguf"):
        provider.set_responses(model, MockResponse("Fine"))
    notebook = workspace.ask("Hello", ["ant/oak", "chat//a/one/m.gguf", "chat//a/two/m.gguf"]).replies[0].notebook
    workspace.exports.save(notebook, path := workspace.home / "shared.html")
    assert [(reply.model, bool(reply.origin)) for reply in read_native_file(path).tree.replies.values()] == [
        ("ant/oak", False),
        ("chat/m.gguf", True),
        ("chat/m.gguf (2)", True),
    ]


def test_a_running_reply_is_exported_as_interrupted():
    running = next(iter(ARCHIVE.tree.replies.values())).copy_with(status="running")
    assert (
        apply_selection(ARCHIVE.tree.copy_with(replies=[running]), Selection()).replies[running.id].status
        == "interrupted"
    )


@pytest.mark.parametrize(
    ("export", "message"),
    [
        (Export("html", Selection(cells=())), "No cell is chosen"),
        (Export("html", Selection(cells=("nope",))), "has no cell 'nope'"),
        (Export("html", Selection(branch=EDIT, cells=(EDIT,))), "not both"),
        (Export("html", Selection(cells=(NOTE,)), blind=True), "needs a cell with two or more"),
        (Export("pairs", Selection(branch=EDIT)), "no person has preferred"),
        (Export("messages", Selection(cells=(NOTE,))), "no finished answer"),
    ],
)
def test_empty_selection_raises_input_error(exports, export, message):
    with pytest.raises(InputError, match=message):
        exports.content(NOTEBOOK, export)
