import threading
import zipfile
from decimal import Decimal
from zipfile import ZipFile

import pytest

from branchbook import InputError, Workspace
from branchbook.core.usage import Usage
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import KEY, CommandRunner, wait_until, write_config


def test_everything_is_restored_in_a_new_home(workspace, cli, provider, tmp_path):
    (file := tmp_path / "notes.txt").write_text("Attached")
    turn = workspace.ask("Hi", ["chat/oak", "ant/elm"], attach=[file])
    workspace.opinions.vote(turn.notebook, turn.cell, [turn.replies[0].id])
    cli.run("backup", backup := tmp_path / "all.zip")
    assert KEY.encode() not in backup.read_bytes()
    assert CommandRunner(tmp_path / "new").run_json("restore", backup)["notebooks"] == 1
    with Workspace(tmp_path / "new") as new:
        assert vars(new.notebooks.get(turn.notebook)).items() <= vars(workspace.notebooks.get(turn.notebook)).items()
        assert new.ask("More", notebook=turn.notebook).replies[0].status == "complete"
    assert "Attached" in str(provider.requests[-1].body)


def test_replaced_files_are_kept_and_other_processes_see_the_restore(workspace, home, tmp_path):
    notebook = workspace.ask("Before", "chat/oak").notebook
    backup = workspace.backups.save(tmp_path / "all.zip")
    workspace.ask("After", notebook=notebook)
    with pytest.raises(InputError, match="Replace what is there"):
        workspace.backups.restore(backup)
    with Workspace(home) as other:
        previous = other.backups.restore(backup, replace=True).previous
    assert len(workspace.notebooks.get(notebook).cells) == 1
    with Workspace(previous) as previous_workspace:
        assert len(previous_workspace.notebooks.get(notebook).cells) == 2


def test_a_running_reply_blocks_a_restore_and_reads_interrupted_in_the_backup(workspace, provider, tmp_path):
    provider.set_responses("oak", MockResponse("Slow", resume_event=(resume_event := threading.Event())))
    turn = workspace.ask("Hi", "chat/oak", wait=False)
    wait_until(lambda: provider.requests)
    backup = workspace.backups.save(tmp_path / "all.zip")
    with pytest.raises(InputError, match="still running"):
        workspace.backups.restore(backup, replace=True)
    resume_event.set()
    [reply] = turn.wait().replies
    workspace.backups.restore(backup, replace=True)
    assert workspace.reply(reply.id).status == "interrupted"


def test_a_damaged_database_is_restored_over_and_a_damaged_backup_changes_nothing(workspace, home, tmp_path):
    notebook = workspace.ask("Hi", "chat/oak").notebook
    backup = workspace.backups.save(tmp_path / "all.zip")
    (truncated := tmp_path / "cut.zip").write_bytes(backup.read_bytes()[:5000])
    with ZipFile(invalid := tmp_path / "hollow.zip", "w") as archive:
        archive.writestr("branchbook.duckdb", "not a database")
    for path, cause in ((truncated, "damaged"), (invalid, "cannot be opened"), (tmp_path / "none.zip", "No such file")):
        with pytest.raises(InputError, match=cause):
            workspace.backups.restore(path, replace=True)
    assert [item.id for item in workspace.notebooks.search()] == [notebook]
    workspace._store.close()
    (home / "branchbook.duckdb").write_bytes(b"damaged" * 9999)
    assert workspace.backups.restore(backup).notebooks == 1
    assert [item.id for item in workspace.notebooks.search()] == [notebook]


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA, zipfile.ZIP_ZSTANDARD])
def test_a_damaged_backup_is_refused_however_it_was_compressed(workspace, tmp_path, method):
    with ZipFile(path := tmp_path / "all.zip", "w", method) as archive:
        archive.writestr("branchbook.duckdb", str(list(range(9999))))
    original = path.read_bytes()
    path.write_bytes(original[:60] + bytes(40) + original[100:])
    with pytest.raises(InputError, match="damaged"):
        workspace.backups.restore(path)


def test_a_name_may_start_with_a_tilde(workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert workspace.backups.save("~all.zip") == tmp_path / "~all.zip"
    assert workspace.backups.restore("~all.zip").notebooks == 0


def spend_99_cents(workspace, provider, **options):
    provider.set_responses("oak", MockResponse("Secret", usage=Usage(input_tokens=5, output_tokens=98_999)))
    return workspace.ask("Hi", "chat/oak", **options)


@pytest.mark.parametrize("name", ["monthly_usd", "notebook_usd"])
def test_spending_and_a_later_limit_survive_a_restore(workspace, home, provider, tmp_path, name):
    notebook = spend_99_cents(workspace, provider).notebook
    earlier = workspace.backups.save(tmp_path / "earlier.zip")
    spend_99_cents(workspace, provider, notebook=notebook)
    later = workspace.backups.save(tmp_path / "later.zip")
    write_config(home, provider, bottom=f"[limits]\n{name} = 1.981")
    for backup, cell_count in ((earlier, 1), (earlier, 1), (later, 2), (earlier, 1)):
        assert "limits were kept" in str(workspace.backups.restore(backup, replace=True))
        assert len(workspace.notebooks.get(notebook).replies) == cell_count
        assert (
            workspace.costs.get_monthly_spend().counted_usd
            == workspace.costs.get_report().breakdown.total.cost_usd
            == Decimal("1.98")
        )
        assert workspace.ask("More", notebook=notebook).replies[0].error.kind == "limit"
    assert sorted(workspace.costs.sql("SELECT text FROM replies").text) == ["", "Secret"]
    workspace._store.erase_notebook(notebook)
    assert workspace.costs.get_report().breakdown.total.cost_usd == Decimal("1.98")


@pytest.mark.parametrize("loss", ["deleted", "damaged"])
def test_the_months_spending_survives_a_lost_database(workspace, home, provider, tmp_path, loss):
    backup = workspace.backups.save(tmp_path / "empty.zip")
    spend_99_cents(workspace, provider)
    workspace._store.close()
    if loss == "deleted":
        (home / "branchbook.duckdb").unlink()
    else:
        (home / "branchbook.duckdb").write_bytes(b"damaged" * 9999)
        workspace.backups.restore(backup)
    with Workspace(home) as reopened:
        spend_99_cents(reopened, provider)
        assert reopened.costs.get_monthly_spend().counted_usd == Decimal("1.98")
        write_config(home, provider, bottom="[limits]\nmonthly_usd = 1.981")
        assert reopened.ask("More", "chat/oak").replies[0].error.kind == "limit"
