import re
import tomllib
from importlib.resources import files

import pytest

from branchbook.core.quirks import Quirks
from branchbook.providers.catalog.quirks import get_quirks
from tests.support.mock_provider import PROTOCOLS


def test_every_rule_is_valid():
    for rule in tomllib.loads((files("branchbook_data") / "quirks.toml").read_text("utf-8"))["rule"]:
        assert rule.keys() <= {"providers", "protocols", "models", "set"}
        assert set(rule.get("protocols", ())) <= set(PROTOCOLS)
        re.compile(rule.get("models", ""))
        Quirks(**rule["set"])


@pytest.mark.parametrize(
    ("model_id", "effort_as", "on_by_default", "always_on", "has_prefix_binding"),
    [
        ("claude-haiku-4-5-20251001", "budget", False, False, False),
        ("claude-sonnet-4-20250514", "budget", False, False, False),
        ("claude-opus-4-5-20251101", "budget_and_level", False, False, False),
        ("claude-opus-4-8", "level", False, False, False),
        ("claude-sonnet-5", "level", True, False, False),
        ("claude-haiku-5-5", "level", True, False, True),
        ("claude-opus-5-5", "level", True, True, True),
        ("claude-fable-5-1", "level", True, True, True),
        ("claude-mythos-5-1", "level", True, True, False),
    ],
)
def test_claude_generations(model_id, effort_as, on_by_default, always_on, has_prefix_binding):
    quirks = get_quirks("anthropic", "anthropic", model_id)
    assert (quirks.effort_as, quirks.reasons_by_default) == (effort_as, on_by_default)
    assert ("none" in quirks.rejected_efforts, quirks.prefix_binding) == (always_on, has_prefix_binding)


def test_an_unlisted_host_has_no_quirks():
    assert get_quirks("custom", "openai-chat", "oak") == Quirks()
