"""What expectation propagation tells its factors in each round."""

from typing import NamedTuple, Self

import numpy as np


class Belief(NamedTuple):
    """What is believed about each margin.

    Attributes:
        mean, variance: The posterior.
        precision, shift: The factor exp(shift * margin - precision * margin² / 2) that is part of it.
        cavity_mean, cavity_variance: The posterior without one copy of that factor.
    """

    mean: np.ndarray
    variance: np.ndarray
    precision: np.ndarray
    shift: np.ndarray
    cavity_mean: np.ndarray
    cavity_variance: np.ndarray

    @classmethod
    def of_cavities(cls, mean: np.ndarray, variance: np.ndarray) -> Self:
        """Before there are any factors."""
        return cls(mean, variance, np.zeros_like(mean), np.zeros_like(mean), mean, variance)

    def stretched(self, factor: float) -> Self:
        """The same about margins that are `factor` times as large."""
        powers = (1, 2, -2, -1, 1, 2)
        return type(self)(*(values * factor**power for values, power in zip(self, powers, strict=True)))
