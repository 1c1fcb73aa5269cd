"""The live socket's message types and sessions, and the keys of dialog controls."""

import re
import socket
from contextlib import contextmanager
from typing import get_args

import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

from branchbook_app.live.dialogs.registry import DIALOGS_BY_NAME
from branchbook_app.live.messages import OpenDialog
from branchbook_app.live.routes import ROUTES
from branchbook_app.server.main import _open_listener
from tests.support.live_tab import LiveTab


def receive_field(connection, field_name):
    while True:
        update = connection.receive_json()
        connection.send_text("drawn")
        if field_name in update:
            return update[field_name]


@contextmanager
def connect_session(notebook_id, session_id):
    with TestClient(Starlette(routes=ROUTES)).websocket_connect(f"/live/socket?session={session_id}") as connection:
        connection.send_json({"do": "watch", "notebook": notebook_id, "dark": False})
        receive_field(connection, "regions")
        yield connection


@pytest.mark.parametrize(
    ("message", "expected_error"),
    [
        ('{"do": "dance"}', "'dance'"),
        ('{"do": "retry"}', "id: Field required"),
        ('{"do": "typed", "text": 1}', "text: Input should be a valid string"),
        ('{"do": "stop_all", "id": "a"}', "id: Extra inputs"),
        ('{"do": "report", "dialog": "a", "values": {"b": "c"}}', "values.b"),
        ("{", "Invalid JSON"),
    ],
)
def test_an_invalid_message_is_an_error_and_the_socket_stays_usable(tab, message, expected_error):
    with connect_session(tab.tree.notebook.id, "invalid") as connection:
        connection.send_text(message)
        assert expected_error in receive_field(connection, "problem")
        connection.send_json({"do": "rename"})
        assert "Rename" in str(receive_field(connection, "regions"))


def test_a_dialog_survives_a_reconnection_and_belongs_to_its_session(tab, workspace):
    notebook_id = tab.tree.notebook.id
    with connect_session(notebook_id, "first") as connection:
        connection.send_json({"do": "rename"})
        ids = {}
        while "dialog" not in ids:
            ids = dict(key.split(":", 1) for key in receive_field(connection, "regions") if ":" in key)
    values = {f"field:{ids['field']}": ["Tides"]}
    press = {"do": "report", "dialog": ids["dialog"], "values": values, "pressed": "save"}

    with connect_session(notebook_id, "second") as connection:
        connection.send_json(press)
        assert "Copy what you typed" in receive_field(connection, "problem")
    assert tab.tree.notebook.title == "Hi"

    for _ in range(40):
        LiveTab(workspace, notebook_id).click("note")
    with connect_session(notebook_id, "first") as connection:
        connection.send_json(press)
        while f"dialog:{ids['dialog']}" not in receive_field(connection, "drop"):
            pass
    assert tab.tree.notebook.title == "Tides"


def test_every_dialog_name_has_a_dialog():
    assert set(get_args(OpenDialog.model_fields["do"].annotation)) == DIALOGS_BY_NAME.keys()


def test_button_keys_are_readable_and_distinct_whatever_a_lineup_is_called(tab, workspace):
    for name in ("save", 'a/use "é"'):
        workspace.preferences.save_lineup(name, tab.tree.notebook.lineup)
    tab.click("lineups")
    encoded_name = "a%2Fuse%20%22%C3%A9%22"
    expected_keys = [f"{encoded_name}/remove", f"{encoded_name}/use", "save", "save/remove", "save/use"]
    assert sorted(re.findall(r'data-press="([^"]*)"', tab.dialog)) == expected_keys
    tab.report({}, f"{encoded_name}/remove")
    assert list(workspace.preferences.list_lineups()) == ["save"]


def test_accepted_connections_have_nagles_algorithm_off():
    with (
        _open_listener("127.0.0.1", [0]) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as connection,
    ):
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
