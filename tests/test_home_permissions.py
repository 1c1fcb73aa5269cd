"""Nothing in the home is accessible to other users, whatever the umask."""

import os

import pytest

from branchbook import Workspace


@pytest.fixture(autouse=True)
def permissive_umask():
    previous = os.umask(0)
    yield
    os.umask(previous)


def list_accessible_paths(home):
    return [str(path.relative_to(home)) for path in (home, *home.rglob("*")) if path.lstat().st_mode & 0o077]


def test_new_files_are_owner_only(workspace, home, tmp_path):
    turn = workspace.ask("A private prompt", ["chat/oak", "chat/elm"])
    with workspace._store._db.read():
        workspace.notebooks.set_verdict(turn.notebook, "A private verdict")
        assert (home / "branchbook.duckdb.wal").exists()
        assert list_accessible_paths(home) == []
    with workspace._store.experiments.create_lock("an-experiment"):
        assert list_accessible_paths(home) == []
    workspace.backups.save(tmp_path / "backup.zip")
    workspace.backups.restore(tmp_path / "backup.zip", replace=True)
    assert list_accessible_paths(home) == []


def test_a_new_home_is_owner_only(tmp_path):
    with Workspace(home := tmp_path / "new" / "home") as workspace:
        assert workspace.notebooks.search() == []
        assert list_accessible_paths(home) == []


def test_an_existing_home_is_restricted_when_opened(workspace, home):
    workspace.ask("A private prompt", "chat/oak")
    for name in ("cache/list.json", "models/a/files/config.json", "before-restore-1/config.toml", "keys.json"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("{}")
    for path in (home, *home.rglob("*")):
        path.chmod(0o777 if path.is_dir() else 0o666)
    with Workspace(home):
        assert list_accessible_paths(home) == []


def test_link_targets_unmanaged_files_and_shared_directories_keep_their_permissions(tmp_path):
    (home := tmp_path / "shared").mkdir()
    home.chmod(0o1777)
    (target := tmp_path / "team-models").mkdir()
    (home / "models").symlink_to(target)
    (home / "notes.txt").touch()
    with Workspace(home):
        assert [path.stat().st_mode & 0o777 for path in (home, target, home / "notes.txt")] == [0o777, 0o777, 0o666]
