"""Host, Origin and token checks, against the real server."""

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.app import AUTH_HEADERS, TOKEN, App

ROUTES = ["/", "/_stcore/health", "/live/plotly.js", "/live/text/a/b", "/static/x.js"]
SOCKETS = ["/live/socket", "/_stcore/stream"]


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    home = tmp_path_factory.mktemp("guard") / "home"
    home.mkdir()
    (home / "config.toml").write_text("discover = false")
    (home / "token").write_text(TOKEN)
    with App(home, env={"BRANCHBOOK_TOKEN": ""}) as app:
        yield app


def can_connect(app, path, **options):
    try:
        with connect(app.url.replace("http", "ws") + path, proxy=None, **options):
            return True
    except InvalidStatus:
        return False


@pytest.mark.parametrize("path", ROUTES)
def test_other_hosts_and_origins_are_rejected(app, path):
    assert httpx.get(app.url + path, headers={"Host": f"rebound.example:{app.port}"}).status_code == 400
    assert httpx.get(app.url + path, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403


@pytest.mark.parametrize("path", SOCKETS)
def test_sockets_open_only_for_the_page_itself(app, path):
    assert can_connect(app, path, origin=app.url, additional_headers=AUTH_HEADERS)
    for origin in (None, "null", "http://localhost:1"):
        assert not can_connect(app, path, origin=origin, additional_headers=AUTH_HEADERS)


def test_pages_carry_a_content_security_policy(app):
    policy = httpx.get(app.url, headers=AUTH_HEADERS).headers["content-security-policy"]
    assert "img-src 'self' data: blob:;" in policy
    assert "frame-ancestors 'none'" in policy


def test_a_token_protects_every_route_and_socket(app):
    with httpx.Client(follow_redirects=True) as client:
        assert {client.get(app.url + path, params={"token": "é"}).status_code for path in ROUTES} == {401}
        assert not any(can_connect(app, path, origin=app.url) for path in SOCKETS)
        signed_in = client.get(app.url, params={"token": TOKEN, "models": "a/b"})
        assert (signed_in.status_code, dict(signed_in.url.params)) == (200, {"models": "a/b"})
        cookie = {"Cookie": signed_in.request.headers["cookie"]}
        assert all(can_connect(app, path, origin=app.url, additional_headers=cookie) for path in SOCKETS)


@pytest.mark.parametrize(
    ("path", "expected"), [("/costs", "/costs"), ("//a.invalid", "/a.invalid"), ("/%5Ca", "/%5Ca")]
)
def test_signing_in_redirects_to_the_same_path_on_the_same_host(app, path, expected):
    assert httpx.get(f"{app.url}{path}?token={TOKEN}").headers["location"] == expected
