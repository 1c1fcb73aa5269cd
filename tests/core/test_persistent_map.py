import random

from branchbook.core.persistent_map import merge_mapping


def test_merged_mapping_equals_a_copied_dict_and_preserves_earlier_versions():
    rng = random.Random(1)
    versions = [(dict.fromkeys(range(1500), 0),) * 2]
    for step in range(100):
        changes = {rng.randrange(3000): step for _ in range(rng.randrange(4))}
        layered, plain = versions[-1]
        versions.append((merge_mapping(layered, changes), plain | changes))
    assert {type(layered) is dict for layered, _ in versions} == {True, False}
    for layered, plain in versions:
        assert (len(layered), list(layered.items())) == (len(plain), list(plain.items()))
        assert all(layered.get(key) == plain.get(key) for key in range(0, 3000, 7))
