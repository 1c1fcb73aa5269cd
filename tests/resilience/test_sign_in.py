"""The token, tried on loopback so that nothing is exposed. tests/app has the Host and Origin checks."""

import os
import re
import socket
import sys

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from branchbook.core.system.home_directory import ensure_token
from branchbook_app.live.routes import ROUTES
from branchbook_app.server.security_middleware import get_cookie_name, sign_cookie
from branchbook_app.server.socket_owner import get_client_uid
from tests.support.app import TOKEN, App, launch_chromium
from tests.support.workspace_fixtures import CommandRunner, wait_until

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux reports the owner of a socket")
NO_TOKEN_VARIABLE = {"BRANCHBOOK_TOKEN": ""}
PATHS = [re.sub(r"\{.*?\}", "x", route.path) for route in ROUTES]
PATHS += ["/", "/costs", "/favicon.png", "/manifest.json", "/static/x.js", "/app/static/x", "/media/x.png", "//live/x"]
PATHS += [f"/_stcore/{path}" for path in ("stream", "health", "metrics", "host-config", "upload_file/x/y")]
PATHS += ["/_stcore/bidi-components/x/y", "/component/x/y", "/auth/login", "/live/offer/x?save", "/no/such/route"]


def test_each_home_has_one_stored_token(tmp_path):
    token = ensure_token(tmp_path / "one")
    assert len(token) >= 32
    assert token == ensure_token(tmp_path / "one") != ensure_token(tmp_path / "other")
    assert (tmp_path / "one" / "token").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("content", [b"", b"short\n", b"\xff" * 40])
def test_a_malformed_token_file_is_replaced(tmp_path, content):
    (tmp_path / "token").write_bytes(content)
    assert ensure_token(tmp_path) == (tmp_path / "token").read_text().strip() != content.decode("latin-1").strip()


def test_a_short_token_variable_is_refused(home):
    assert (
        "at least 16"
        in CommandRunner(home).run("serve", "--no-browser", env={"BRANCHBOOK_TOKEN": "short"}, status=2)[1]
    )


def test_the_opened_link_signs_in_once_and_the_printed_link_always(workspace, home, tmp_path):
    workspace.ask("A private prompt", "chat/oak")
    link_file, browser_program = tmp_path / "link", tmp_path / "browser"
    browser_program.write_text(f"#!{sys.executable}\nimport sys\nopen({str(link_file)!r}, 'w').write(sys.argv[1])")
    browser_program.chmod(0o700)
    env = {**NO_TOKEN_VARIABLE, "BROWSER": str(browser_program)}
    with App(home, env=env, open_browser=True) as app, launch_chromium(signed_in=False) as browser:
        opened_link = wait_until(lambda: link_file.exists() and link_file.read_text())
        page = browser.new_page()
        assert page.goto(app.url).status == 401
        page.goto(opened_link)
        page.get_by_test_id("stSidebar").get_by_text("A private prompt").wait_for()
        assert "token" not in page.url
        assert page.goto(opened_link).status == 200
        assert httpx.get(opened_link).status_code == 401
        printed_link = re.search(r"http://\S+token=\w+", app.log)[0]
        assert [httpx.get(printed_link, follow_redirects=True).status_code for _ in range(2)] == [200, 200]


def test_nothing_is_served_without_the_token(workspace, home):
    [reply] = workspace.ask("Hi", "chat/oak").replies
    text = f"/live/text/{reply.notebook}/{reply.id}"
    with App(home, env=NO_TOKEN_VARIABLE) as app, httpx.Client(headers={"Connection": "close"}) as client:
        token = (home / "token").read_text().strip()
        cookie = get_cookie_name(token)
        for headers in (
            {},
            {"Cookie": f"{cookie}="},
            {"Cookie": f"{cookie}={token[:-1]}"},
            {"Authorization": "Bearer x"},
        ):
            for path in [*PATHS, text]:
                for method in ("GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS"):
                    assert client.request(method, app.url + path, headers=headers).status_code == 401, (method, path)
                with pytest.raises(InvalidStatus, match="403"):
                    connect(
                        app.url.replace("http", "ws") + path, origin=app.url, additional_headers=headers, proxy=None
                    )
        assert "httponly" in client.get(app.url, params={"token": token}).headers["set-cookie"].lower()
        assert client.get(app.url + text).text == reply.text
        assert client.get(app.url + "/favicon.png").status_code == 200


@linux_only
def test_a_cookie_is_valid_only_for_the_user_who_signed_in(home):
    name = get_cookie_name(TOKEN)
    with App(home) as app:

        def get_status(headers):
            return httpx.get(f"{app.url}/favicon.png", headers=headers).status_code

        cookie = httpx.get(app.url, params={"token": TOKEN}).cookies[name]
        assert cookie == sign_cookie(TOKEN, os.getuid())
        assert get_status({"Cookie": f"{name}={cookie}"}) == 200
        assert get_status({"Cookie": f"{name}={sign_cookie(TOKEN, os.getuid() + 1)}"}) == 401
        assert get_status({"Cookie": f"{name}={cookie}", "X-Forwarded-For": "127.0.0.1"}) == 401
        assert get_status({"Authorization": f"Bearer {cookie}"}) == 401


@linux_only
def test_only_an_open_connection_has_an_owner():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server_address = listener.getsockname()
        with socket.create_connection(server_address) as client:
            client_address = client.getsockname()
            if os.getuid() == 0:
                os.fchown(client.fileno(), 1234, -1)
            assert get_client_uid(client_address, server_address) == os.fstat(client.fileno()).st_uid
        assert get_client_uid(client_address, server_address) is None
        assert get_client_uid(server_address, client_address) is None
