"""The printed digits show the slant and the angle that they are said to have."""

import numpy as np
import pytest

from unbraid import InputError
from unbraid.data import benchmarks


def lean(images):
    """The degrees by which the ink of each image leans to the right."""
    ink = images[:, 0] / images.sum((1, 2, 3))[:, None, None]
    down, right = (axis - (ink * axis).sum((1, 2), keepdims=True) for axis in np.indices(ink.shape[1:]))
    return np.degrees(np.arctan(-(ink * down * right).sum((1, 2)) / (ink * down**2).sum((1, 2))))


def test_a_zero_leans_by_its_slant():
    zeros = benchmarks.slanted_glyphs(200).take(slice(0, None, 10))
    np.testing.assert_allclose(lean(zeros.x), zeros.t, atol=2)


def test_a_one_turns_counter_clockwise_and_no_digit_is_cut_off():
    digits = benchmarks.rotated_glyphs((0, 45), per_class=8)
    ones = digits.take(digits.y == 1)
    upright, turned = (lean(ones.x[ones.d == angle]).mean() for angle in (0, 45))
    assert turned - upright == pytest.approx(-45, abs=15)  # serifs make the ink rounder than a line
    assert digits.x[..., 1:-1, 1:-1].sum() == digits.x.sum()


def test_the_seed_decides_the_images():
    first, again, other = (benchmarks.slanted_glyphs(10, seed).x for seed in (0, 0, 1))
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize(
    ("load", "given"),
    [("slanted_glyphs", {"n": 0}), ("rotated_glyphs", {"angles": 30}), ("rotated_glyphs", {"per_class": 0})],
)
def test_an_impossible_size_is_named(load, given):
    with pytest.raises(InputError, match=f"^{next(iter(given))} must"):
        getattr(benchmarks, load)(**given)
