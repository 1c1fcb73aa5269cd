import time

import pytest

from branchbook.core.messages import Text
from branchbook.core.notebook import Cell, Notebook
from branchbook.core.reply import Reply


@pytest.fixture
def set_time_zone(monkeypatch):
    """Sets this computer's time zone."""

    def set_zone(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield set_zone
    monkeypatch.undo()
    time.tzset()


@pytest.fixture
def record_calls(workspace):
    """Stores a notebook of finished calls, each given as its fields. With `thread`, each continues the last."""

    def store_calls(*calls, thread=False, prompt="Hi"):
        notebook, cells, replies = Notebook(title="Recorded"), [], []
        for fields in calls:
            cells.append(Cell(notebook=notebook.id, parts=(Text(text=prompt),)))
            follows = replies[-1].id if thread and replies else None
            fields = {"model": "chat/oak", "status": "complete", "follows": follows, **fields}
            replies.append(Reply(notebook=notebook.id, cell=cells[-1].id, lane="one", **fields))
        return workspace._store.save_notebook(notebook, cells, replies)

    return store_calls
