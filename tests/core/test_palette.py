from itertools import combinations

import numpy as np
import pytest

from branchbook.core.formatting import COLOURS, get_palette_colour

# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
COLOUR_BLINDNESS_MATRICES = {
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}


def to_linear_rgb(code):
    rgb = np.array(list(bytes.fromhex(code[1:]))) / 255
    return np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)


def to_oklab(rgb):
    cones = [[0.4122, 0.5363, 0.0514], [0.2119, 0.6807, 0.1074], [0.0883, 0.2817, 0.63]]
    axes = [[0.2105, 0.7936, -0.0041], [1.978, -2.4286, 0.4506], [0.0259, 0.7828, -0.8087]]
    return axes @ np.cbrt(cones @ rgb.clip(0, 1))


def test_sixteen_colours_cycle():
    assert len({get_palette_colour(index) for index in range(16)}) == 16
    assert get_palette_colour(len(COLOURS) + 3) == get_palette_colour(3)


@pytest.mark.parametrize("background", ["#ffffff", "#15171c"])
def test_contrast(background):
    for code in COLOURS:
        darker, lighter = sorted(
            to_linear_rgb(hex_code) @ [0.2126, 0.7152, 0.0722] + 0.05 for hex_code in (code, background)
        )
        assert lighter / darker >= 3, code


@pytest.mark.parametrize("deficiency", COLOUR_BLINDNESS_MATRICES)
def test_first_eight_colours_are_distinguishable(deficiency):
    perceived = [to_oklab(COLOUR_BLINDNESS_MATRICES[deficiency] @ to_linear_rgb(code)) for code in COLOURS[:8]]
    # About 0.02 is just noticeable.
    assert min(np.linalg.norm(first - second) for first, second in combinations(perceived, 2)) > 0.07
