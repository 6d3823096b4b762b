"""The numbers that stand for votes."""

import numpy as np
import pytest
import torch

from unbraid.models.rovae import vote_codes


@pytest.mark.parametrize("container", [np.array, torch.tensor])
def test_the_opposite_vote_keeps_its_grade_and_a_tie_stays_one(container):
    votes = container([0.0, 1.0, 2.0, 3.0, 4.0, 7.0])
    turned = vote_codes.opposite(votes)
    assert turned.tolist() == [1, 0, 2, 4, 3, 6]
    assert turned.dtype == votes.dtype
    assert vote_codes.outcome(votes).tolist() == [0, 1, 2, 0, 1, 1]
    assert vote_codes.grade(votes).tolist() == [0, 0, 0, 1, 1, 2]


def test_a_tie_has_no_grades():
    assert vote_codes.possible_codes(2, ties=True) == [0, 1, 2, 3, 4]
    assert vote_codes.possible_codes(2, ties=False) == [0, 1, 3, 4]
