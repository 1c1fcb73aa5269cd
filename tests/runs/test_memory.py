"""The memory that a long-running process must release."""

import gc

import httpx
import pytest

from branchbook.core.call import Request
from tests.support.factories.notebooks import create_long_notebook
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import wait_until


@pytest.fixture
def no_collections():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("answer", [MockResponse("Hi"), MockResponse(status=402)], ids=["complete", "failed"])
def test_a_request_is_freed_when_its_reply_ends(workspace, provider, no_collections, answer):
    """A request may hold megabytes of attachments, so it must be freed without a garbage collection."""

    def count_requests():
        return sum(type(item) in (Request, httpx.Request) for item in gc.get_objects())

    before = count_requests()
    provider.set_responses("oak", answer)
    workspace.ask("Hi", ["chat/oak", "ant/oak", "oai/oak", "goo/oak", "oll/oak"])
    assert len(provider.requests) == 5
    wait_until(lambda: count_requests() <= before, 5)


def test_a_notebook_is_evicted_from_the_cache_when_idle(workspace, monkeypatch):
    clock = [0]
    monkeypatch.setattr("branchbook.store.tree_cache.monotonic", lambda: clock[0])
    watched, idle = (workspace.notebooks.get(create_long_notebook(workspace, 1, ["chat/oak"])) for _ in range(2))
    for clock[0] in (20, 40):
        assert workspace.notebooks.get(watched.notebook.id) is watched
    create_long_notebook(workspace, 1, ["chat/oak"])
    assert workspace.notebooks.get(watched.notebook.id) is watched
    reloaded = workspace.notebooks.get(idle.notebook.id)
    assert reloaded is not idle
    assert dict(reloaded.replies) == dict(idle.replies)


def test_an_engine_past_its_cursor_limit_is_replaced_when_idle(workspace, monkeypatch):
    monkeypatch.setattr("branchbook.store.duckdb.database_file._MAX_CURSORS_PER_CONNECTION", 1)
    with workspace._store._db.read():
        notebook, old_engine = create_long_notebook(workspace, 1, ["chat/oak"]), workspace._store._db._file._connection
    wait_until(lambda: workspace._store._db._file._connection not in (old_engine, None), 5)
    assert [item.id for item in workspace.notebooks.search("Answer 0")] == [notebook]
