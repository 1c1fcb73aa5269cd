"""Updates to a large shared mapping, without copying it each time."""

from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from functools import cached_property

# Below this size, copying is faster than a two-level lookup.
_MIN_LAYERED_SIZE = 1000


def merge_mapping[K, V](mapping: Mapping[K, V], changes: Mapping[K, V]) -> Mapping[K, V]:
    """Like `old | changes`, order included."""
    if not changes:
        return mapping
    base, overlay = (
        (mapping.base, {**mapping.overlay, **changes}) if isinstance(mapping, _LayeredMap) else (mapping, changes)
    )
    if len(base) < _MIN_LAYERED_SIZE or len(overlay) ** 2 > len(base):
        return {**base, **overlay}
    return _LayeredMap(base, overlay, len(mapping) + sum(key not in mapping for key in changes))


class _LayeredMap[K, V](Mapping[K, V]):
    def __init__(self, base: Mapping[K, V], overlay: Mapping[K, V], size: int) -> None:
        self.base, self.overlay, self._size = base, overlay, size

    def __getitem__(self, key: K) -> V:
        return self.overlay[key] if key in self.overlay else self.base[key]

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[K]:
        return iter(self._merged)

    def values(self) -> ValuesView[V]:
        return self._merged.values()

    def items(self) -> ItemsView[K, V]:
        return self._merged.items()

    @cached_property
    def _merged(self) -> dict[K, V]:
        return {**self.base, **self.overlay}
