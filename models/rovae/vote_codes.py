"""The number that stands for a vote on a pair: its outcome, plus 3 for each grade above the first.

So 0, 1 and 2 are plain votes, and 3 and 4 are clearer wins of the second and of the first item.
A tie has no grades. The functions take numbers, arrays and tensors alike.
"""

from typing import TypeVar

import numpy as np
from torch import Tensor

SECOND_WON = 0
FIRST_WON = 1
TIE = 2
N_OUTCOMES = 3

Code = TypeVar("Code", int, np.ndarray, Tensor)


def outcome(vote: Code) -> Code:
    """`SECOND_WON`, `FIRST_WON` or `TIE`, whatever the grade."""
    return vote % N_OUTCOMES


def grade(vote: Code) -> Code:
    """0 for a tie and for the weakest win, and more for clearer wins."""
    return vote // N_OUTCOMES


def with_grade(plain: Code, grade: Code) -> Code:
    """The votes with the outcomes `plain` and these grades."""
    return plain + N_OUTCOMES * grade


def opposite(vote: Code) -> Code:
    """The same votes, with the other side winning."""
    return vote + (vote != TIE) * (1 - 2 * outcome(vote))


def is_possible(vote: Code, ties: bool) -> Code:
    """Whether a vote can have this code."""
    return (outcome(vote) != TIE) | ((vote == TIE) & ties)


def possible_codes(n_grades: int, ties: bool) -> list[int]:
    """All codes that a vote can have, in rising order."""
    return [code for code in range(N_OUTCOMES * n_grades) if is_possible(code, ties)]


def contradicts(vote: Tensor, margin: Tensor) -> Tensor:
    """Whether a vote that has a winner goes against the sign of its margin."""
    return (margin < 0) == (outcome(vote) == FIRST_WON)
