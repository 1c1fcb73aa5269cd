from base64 import b64encode

import pytest

from branchbook.core.hosts import is_loopback_host
from branchbook.core.redaction import redact_secret


@pytest.mark.parametrize(
    ("host", "is_strict_match", "is_alias_match"),
    [
        ("LocalHost", True, True),
        ("127.0.0.2", True, True),
        ("::1", True, True),
        ("0.0.0.0", False, True),
        ("::", False, True),
        ("app.localhost", False, True),
        ("localhost.example", False, False),
        ("192.0.2.1", False, False),
        ("", False, False),
    ],
)
def test_aliases_count_as_loopback_only_on_request(host, is_strict_match, is_alias_match):
    assert is_loopback_host(host) == is_strict_match
    assert is_loopback_host(host, include_aliases=True) == is_alias_match


@pytest.mark.parametrize(
    "encoded",
    ["sk-ab/012345", "sk-ab%2F012345", r"sk-ab\/012345", "sk-ab/\n012345", b64encode(b"sk-ab/012345").decode()],
)
def test_every_encoding_of_a_secret_is_redacted(encoded):
    assert redact_secret(f"x{encoded}x", "sk-ab/012345", r"\1") == r"x\1x"


def test_a_short_secret_is_redacted_only_as_a_whole_word():
    assert redact_secret("Key x is expired", "x") == "Key [key] is expired"
