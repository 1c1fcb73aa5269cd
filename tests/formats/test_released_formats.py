"""Files that released versions wrote. The backup holds database 1, and was compressed afterwards to keep it small."""

import json
from decimal import Decimal
from pathlib import Path

from branchbook import Scope
from branchbook.formats.exporting import Export
from tests.support.workspace_fixtures import get_sent_messages

RELEASED = Path(__file__).parent / "fixtures" / "released"
DOCUMENT = json.loads((RELEASED / "notebook-1.json").read_text())
NOTEBOOK_ID = DOCUMENT["notebook"]["id"]


def assert_contains(actual, expected, ignored=()):
    """Every value of `expected` is in `actual`, which may have further fields."""
    if isinstance(expected, dict):
        for key in expected.keys() - set(ignored):
            assert_contains(actual[key], expected[key], ignored)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item, ignored)
    else:
        assert actual == expected


def export_document(workspace):
    return json.loads(workspace.exports.content(NOTEBOOK_ID, Export("json")))


def test_notebook_file_1_imports_whole_and_can_be_continued(workspace, provider):
    workspace.imports.run(RELEASED / "notebook-1.json")
    document = export_document(workspace)
    assert_contains(document, DOCUMENT, ignored=("version", "imported", "voter"))
    assert [vote["voter"] for vote in document["votes"]] == ["Author"]
    workspace.ask("Thanks.", "chat/oak", notebook=NOTEBOOK_ID)
    prompts = [text for role, text in get_sent_messages(provider.requests[-1]) if role == "user"]
    assert "Freeze writes first." in prompts[0] and prompts[1:] == ["Shorter.", "Thanks."]


def test_backup_1_restores_whole(workspace):
    assert workspace.backups.restore(RELEASED / "backup-1.zip", replace=True).notebooks == 2
    assert_contains(export_document(workspace), DOCUMENT, ignored=("version",))
    assert workspace.connections.config.limits.monthly_usd == Decimal(50)
    [batch] = [item.id for item in workspace.notebooks.search() if item.id != NOTEBOOK_ID]
    assert len(workspace.experiments.list_all()) == 1
    rates = {rate.contender.name: rate.overall.value for rate in workspace.reviews.check(Scope(notebook=batch)).rates}
    assert rates == {"chat/oak": 0.5, "goo/ash": 0}
