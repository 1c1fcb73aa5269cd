"""Helpers that tests share."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
# Other projects' public data. Tests that read it are skipped where it is absent.
SHARED = ROOT.parent / "shared"
