"""Proxy and certificate settings. Every proxy here is the tests' own, and `.invalid` hosts are never resolved."""

import os
import socket
import threading

import pytest
import truststore

from branchbook.providers.backends.http.network import create_ssl_context, get_proxy_url
from tests.providers.protocols.request_fixtures import build_model, build_request, get_text, send_request

PROXY = "http://127.0.0.1:1"


@pytest.fixture(autouse=True)
def clear_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("no_proxy", "url", "expected"),
    [
        ("localhost,[::1]", "https://api.invalid", PROXY),
        ("::1, fe80::/10, 10.0.0.0/8,*.corp,<local>", "https://api.invalid", PROXY),
        ("[::1],.invalid", "https://api.invalid", None),
        ("api.invalid:8443", "https://api.invalid:8443", None),
        ("api.invalid:8443", "https://api.invalid", PROXY),
        ("[fd00::1]", "http://[fd00::1]:8000", None),
        ("fd00::1", "http://[fd00::1]:8000", None),
        ("*", "https://api.invalid", None),
        ("", "http://127.0.0.1:8000/mcp", None),
        ("", "http://[::1]:8000", None),
        ("", "http://app.localhost", None),
    ],
)
def test_no_proxy_selects_direct_connections(monkeypatch, no_proxy, url, expected):
    monkeypatch.setenv("ALL_PROXY", PROXY)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert get_proxy_url(url) == expected


def test_a_call_goes_through_a_socks_proxy(provider, monkeypatch):
    port, targets = int(provider.url.rpartition(":")[2]), []

    def copy_bytes(source, destination):
        while data := source.recv(65536):
            destination.sendall(data)
        destination.shutdown(socket.SHUT_WR)

    def serve_connection(listener):
        with listener.accept()[0] as client, socket.create_connection(("127.0.0.1", port)) as server:
            client.recv(64)
            client.sendall(b"\x05\x00")
            targets.append(client.recv(512)[5:-2])
            client.sendall(b"\x05\x00\x00\x01" + bytes(6))
            threading.Thread(target=copy_bytes, args=[client, server], daemon=True).start()
            copy_bytes(server, client)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve_connection, args=[listener], daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{listener.getsockname()[1]}")
        monkeypatch.setenv("NO_PROXY", "localhost,[::1]")
        outcome = send_request(provider, build_request(build_model()), base_url="http://api.invalid/v1")
    assert (get_text(outcome), targets) == ("Hello from oak", [b"api.invalid"])


@pytest.mark.parametrize("value", ["ftp://user:secret@127.0.0.1", "http://user:secret@127.0.0.1:port", "http://[::1"])
def test_an_invalid_proxy_names_its_variable(provider, monkeypatch, value):
    monkeypatch.setenv("HTTP_PROXY", value)
    failure = send_request(provider, build_request(build_model()), base_url="http://api.invalid/v1").failure
    assert failure.message.startswith("HTTP_PROXY is not a valid proxy URL. Set it")
    assert "secret" not in failure.message and not failure.transient


@pytest.mark.parametrize(("content", "reason"), [(None, "No such file"), ("text", "it holds no PEM certificate")])
def test_an_invalid_certificate_file_is_named(provider, monkeypatch, tmp_path, content, reason):
    if content:
        (tmp_path / "ca.pem").write_text(content)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    failure = send_request(
        provider, build_request(build_model()), base_url=provider.url.replace("http", "https")
    ).failure
    assert f"ca.pem cannot be loaded: {reason}" in failure.message
    assert "server" not in failure.message


def test_the_system_certificate_store_is_the_default():
    context = create_ssl_context("https://api.invalid")
    assert isinstance(context, truststore.SSLContext) and context.check_hostname
