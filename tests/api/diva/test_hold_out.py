"""The rows that DIVA holds out for validation."""

import numpy as np
import pytest


@pytest.mark.parametrize(("fraction", "count"), [(0.5, 30), (0.1, 6), (0.8, 48)])
def test_the_size_is_as_asked_where_each_class_has_one_row_per_domain(toy, diva, fraction, count):
    y, patients = np.arange(60) % 2, np.arange(60) // 2
    held_out = diva(validation_fraction=fraction, max_steps=0).fit(toy.features, y, patients).held_out_
    assert np.bincount(y[held_out]).tolist() == [count // 2] * 2


def test_each_group_gives_its_share_and_no_class_is_lost(toy, diva):
    y = np.r_[np.arange(56) // 28, 2, 3, -1, -1]
    held_out = diva(validation_fraction=0.5, max_steps=0).fit(toy.features, y, toy.domains).held_out_
    assert not held_out[56:].any()
    assert np.bincount((2 * y + (toy.domains == "north"))[held_out]).tolist() == [7] * 4
