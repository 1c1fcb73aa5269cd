"""Sorts a provider's models, newest first."""

import re
from collections import Counter

from branchbook.core.model import Model
from branchbook.providers.catalog.model_metadata import strip_snapshot_suffix

# "5.6", "5-6" or Fireworks' "5p6", but not a size such as "70b" or "8x7b".
_VERSION = re.compile(r"(?<![\d.x])(\d{1,2})(?:[.p-](\d{1,2}))?(?![\dbx]|\.\d)")


def sort_newest_first(models: list[Model]) -> list[Model]:
    """Sort `models` by release date if all have one, and otherwise by family (largest first) and version."""
    family_counts = Counter(_parse_family(model.id) for model in models)

    def get_sort_key(model: Model) -> tuple[int, str, int, int, int]:
        family, (major, minor) = _parse_family(model.id), parse_model_version(model.id)
        return -family_counts[family], family, -major, -minor, len(model.id)

    sorted_models = sorted(models, key=get_sort_key)
    if all(model.released for model in models):
        sorted_models.sort(key=lambda model: str(model.released), reverse=True)
    return sorted_models


def parse_model_version(model_id: str) -> tuple[int, int]:
    """Return (5, 6) for the `model_id` `claude-opus-5-6`, and (0, 0) for one with no version."""
    match = _VERSION.search(strip_snapshot_suffix(model_id.rpartition("/")[2]).lower())
    return (int(match[1]), int(match[2] or 0)) if match else (0, 0)


def _parse_family(model_id: str) -> str:
    return re.split(r"[^a-z]", model_id.rpartition("/")[2].lower())[0]
