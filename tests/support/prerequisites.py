"""What a test needs beyond Python packages: a server, a model, a browser."""

import os

import pytest


def require_prerequisite(value, description: str, remedy: str):
    """Return `value`. Without it the test is skipped, except in CI, where skipping would hide a gap."""
    if value:
        return value
    reason = f"Needs {description}. {remedy}"
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
