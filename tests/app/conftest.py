import pytest

from branchbook_app.server import app_state
from tests.support.live_tab import LiveTab


@pytest.fixture
def app_workspace(workspace, monkeypatch):
    monkeypatch.setattr(app_state, "_workspace", workspace)


@pytest.fixture
def tab(workspace, app_workspace):
    return LiveTab(workspace, workspace.ask("Hi", ["chat/oak", "ant/elm"]).notebook)
