"""The coordinates in which the chains move. They change how fast chains mix, and never the posterior.

Votes tell the differences of the scores times a sharpness. Only the priors hold the scores' common level and
scale, so those two directions are far wider than any one score, and chains cross them slowly. Here each
becomes a coordinate of its own, whose width the sampler tunes like any other.
"""

from itertools import product

import numpy as np

from unbraid.inference.ranking.nuts.potential import Potential

_FEWEST_SCORES = 8
_FLAT = 3.0  # how many times less curved than a score the level must be
_RATES = (-1.0, -0.5)  # at which the logs of a sharpness and of its root make up for the log scale


class Coordinates:
    """The potential's own coordinates: a point is a position."""

    def __init__(self, start: np.ndarray) -> None:
        self.start = start

    def position(self, point: np.ndarray) -> np.ndarray:
        """Where `point` lies in the potential's coordinates."""
        return point

    def density(self, point: np.ndarray, value: float, gradient: np.ndarray) -> tuple[float, np.ndarray]:
        """The log density of `point` and its gradient, from those of its position."""
        return value, gradient


class LevelAndScale(Coordinates):
    """A point is a position, a level and a log scale, and the scores are exp(log scale) * (t + level).

    That is two numbers too many, so the mean and the log spread of `t` get Gaussian densities of their own.
    For any scores, those integrate to the same constant over the level and the log scale.

    Attributes:
        scores: Where the scores lie in a position. They are measured from `centre`.
        follows: How far each number of a position moves with the log scale: -1 for a log sharpness.
        precision: That of one score, given all else. The mean of `t` is as narrow as that makes natural.
    """

    def __init__(self, start: np.ndarray, scores: slice, follows: np.ndarray, precision: float) -> None:
        super().__init__(np.r_[start, 0.0, 0.0])
        self.scores = scores
        self.follows = follows
        self.precision = precision
        self.centre = start[scores].mean()
        self.spread = np.abs(start[scores] - self.centre).mean()

    def position(self, point: np.ndarray) -> np.ndarray:
        level, log_scale = point[-2:]
        position = point[:-2] + self.follows * log_scale
        position[self.scores] = self.centre + np.exp(log_scale) * (point[self.scores] - self.centre + level)
        return position

    def density(self, point: np.ndarray, value: float, gradient: np.ndarray) -> tuple[float, np.ndarray]:
        level, log_scale = point[-2:]
        t = point[self.scores] - self.centre
        n = len(t)
        by_t = np.exp(log_scale) * gradient[self.scores]
        by_log_scale = by_t @ (t + level) + gradient @ self.follows + n
        gradient = np.concatenate([gradient, [by_t.sum(), by_log_scale]])

        mean = t.sum() / n
        side = np.sign(t - mean)
        spread = side @ (t - mean) / n
        excess = self.spread * np.log(spread / self.spread)
        pull = mean + excess * self.spread / spread * (side - side.sum() / n)
        gradient[self.scores] = by_t - self.precision * pull
        return value + n * log_scale - n * self.precision * (mean**2 + excess**2) / 2, gradient


def coordinates_for(potential: Potential) -> Coordinates:
    """`LevelAndScale` where the level of the site "u" is flat. Few votes or known scores make it not so."""
    start = potential.start
    places = potential.places
    scores = places.get("u", slice(0))
    u = start[scores]
    if len(u) < _FEWEST_SCORES or not u.std():
        return Coordinates(start)
    at_start = potential(start)[0]

    def along(direction: np.ndarray | float) -> np.ndarray:
        whole = np.zeros_like(start)
        whole[scores] = direction
        return whole

    def curvature(step: np.ndarray) -> float:
        return 2 * at_start - potential(start + step)[0] - potential(start - step)[0]

    size = 0.1 * u.std()
    of_each = curvature(along(size * np.random.default_rng(0).choice([-1, 1], len(u))))
    if not of_each > _FLAT * abs(curvature(along(size))):
        return Coordinates(start)

    stretch = along(u - u.mean())
    candidates = [np.zeros_like(start)]
    for place, rate in product(places.values(), _RATES):
        if place.stop - place.start <= 2:  # a sharpness, or the mean and the spread of one
            candidates.append(np.zeros_like(start))
            candidates[-1][place] = rate
    follows = min(candidates, key=lambda follows: abs(curvature(0.2 * (stretch + follows))))
    return LevelAndScale(start, scores, follows, of_each / (len(u) * size**2))
