"""Other projects' sample exports and the fixtures: their counts, and continuing them on every protocol."""

import csv

import pytest

from branchbook import Workspace
from tests.formats.fixtures import exports
from tests.support import SHARED
from tests.support.request_validators import create_validator, write_strict_config

SAMPLES = SHARED / "exports"
MODEL_PER_PROTOCOL = (
    *("openai/gpt-6.2-sol", "mistral/mistral-large-4", "anthropic/claude-opus-5-6"),
    *("google/gemini-3.1-pro-preview", "ollama/qwen3-vl:8b"),
)
# Their tool results are inside an assistant message, which the counts leave out.
EMBEDDED_RESULTS = {"claude-ai/branched-and-legacy.json": 1, "open-webui/output-items.json": 1}


@pytest.fixture
def workspace(home, provider):
    write_strict_config(home, provider)
    provider.validator = create_validator()
    with Workspace(home) as workspace:
        yield workspace


def count_contents(trees):
    replies = [(tree, reply) for tree in trees for reply in tree.replies.values()]
    leaves = 0
    for tree in trees:
        continued = {reply.follows for reply in tree.replies.values()}
        for cell in tree.cells.values():
            ends = [reply.id for column in tree.get_columns(cell.id) for reply in column.attempts]
            children = tree.get_children(cell.id)
            continued_ids = continued | {child.joined or (ends and ends[-1]) or None for child in children}
            leaves += len(set(ends) - continued_ids) + (not ends and not children)
    return {
        "conversations": len(trees),
        "user": sum(len(tree.cells) for tree in trees),
        "replies": sum(len(tree.get_steps(reply)) == 1 for tree, reply in replies),
        "tool_results": sum(len(reply.tool_results) for _, reply in replies),
        "leaves": leaves,
        "active_user": sum(len(tree.active_branch) for tree in trees),
    }


def assert_continuable(workspace, provider, report):
    turns = [
        workspace.ask("Go on.", MODEL_PER_PROTOCOL, notebook=entry.notebook, wait=False) for entry in report.imported
    ]
    assert {(reply.status, reply.error) for turn in turns for reply in turn.wait().replies} == {("complete", None)}
    assert provider.validator.refusals == []
    assert len({request.protocol for request in provider.requests}) == 5


def test_every_sample_gives_its_counts_and_passes_on_every_protocol(workspace, provider):
    if not SAMPLES.is_dir():
        pytest.skip("The sample exports are not beside this checkout.")
    for row in csv.DictReader((SAMPLES / "COUNTS.tsv").read_text().splitlines(), delimiter="\t"):
        name, expected = row.pop("file"), {field: int(count) for field, count in row.items()}
        expected["tool_results"] += EMBEDDED_RESULTS.get(name, 0)
        # One step may be several records at its source, so those are not counted.
        del expected["assistant"]
        report = workspace.imports.run(SAMPLES / name)
        if name == "langchain/generated-type-data.json":
            assert (report.imported, len(report.unchanged)) == ([], 1), "it is the one before, in another shape"
            continue
        trees = [workspace.notebooks.get(entry.notebook) for entry in report.imported]
        assert count_contents(trees) | {"skipped": len(report.skipped)} == expected, name
        reported = [sum(getattr(entry, field) for entry in report.imported) for field in ("prompts", "replies")]
        assert reported == [expected["user"], expected["replies"]], name
        assert_continuable(workspace, provider, report)


def test_every_fixture_passes_on_every_protocol_with_no_reasoning_replayed(workspace, provider, tmp_path):
    paths = [exports.write_json(tmp_path / name, content) for name, content in exports.EVERY_FORMAT.items()]
    report = workspace.imports.run([exports.write_chatgpt_zip(tmp_path / "export.zip"), *paths])
    assert (len(report.imported), len(report.unchanged), report.skipped) == (14, 2, [])
    assert_continuable(workspace, provider, report)
    sent = repr([request.body for request in provider.requests])
    assert not [word for word in ("SIGNED", "Secret plan", "Half a", "Unsent") if word in sent]
