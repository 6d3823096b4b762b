"""The posterior of each annotator's reliability and `w_factor`, on a grid, for expectation propagation.

An answer of an annotator with the reliability r has the probability |2r - 1| seen + (1 - |2r - 1|) guess,
where `seen` is its probability for one who looks, the right way round if r is above 1/2 and else reversed.
So an answer tells about r only through the ratio of the two. The ratios are counted into bins, and the cost
of the grid does not grow with the answers.

`seen` also depends on the annotator's `w_factor`. Its logarithm is close to Gaussian, so three nodes that
follow its posterior are enough, however narrow that gets (adaptive Gauss-Hermite quadrature).
"""

import numpy as np
import pyro
import torch
from scipy import special
from torch import Tensor

from unbraid.models.rovae.annotators import AnnotatorTrust

_LOW, _HIGH = -10.0, 6.0  # of the bins' log ratios
_STRIDE = 0.12  # of a log factor in one round. A parabola holds no further, and longer steps can swing
_NODES = np.sqrt(3) * np.array([[-1.0], [0.0], [1.0]])
_NODE_WEIGHTS = np.array([[1 / 6], [2 / 3], [1 / 6]])


class Crowd:
    """The annotators `who` of some answers, each of which stands `count` times.

    A round asks for `w_factors`, and hands the answers' probabilities at those to `update`.

    Attributes:
        looks: `(2, nodes, answers)`: the chances that an answer's annotator looked the right way round, and
            reversed, with the `w_factor` of each node, judged by their other answers. The rest is a guess.
        posterior: `(nodes, annotators, cells)` probabilities, over `w_factor` and the reliability.
    """

    def __init__(self, trust: AnnotatorTrust, who: np.ndarray, count: np.ndarray, like: Tensor) -> None:
        self.trust = trust
        self.who = who
        self.like = like
        self.n = trust.n_annotators
        self.loyal = trust.is_loyal().cpu().numpy()[who]
        self.count = count * ~self.loyal
        self.n_nodes = 1 if trust.prior_w_factor is None else len(_NODES)

        busiest = np.bincount(who, count).max()
        half = int(np.clip(2 * np.sqrt(busiest), 24, max(2e6 / self.n / self.n_nodes, 24)))
        # r = sin² of an angle, on which posteriors are equally wide.
        self.angles = np.linspace(0, np.pi / 2, 2 * half + 1)
        self.cells = np.sin((self.angles[1:] + self.angles[:-1]) / 2) ** 2
        lean = (2 * self.cells[half:] - 1).astype(np.float32)
        self.bins = int(np.clip(5e5 / self.n / self.n_nodes, 17, 129))
        chances = 1 - lean + np.outer(np.exp(np.linspace(_LOW, _HIGH, self.bins, dtype=np.float32)), lean)
        self.log_chances = np.log(chances)
        self.without_own = [share / chances for share in (lean, 1 - lean)]
        self.rows = np.arange(2 * self.n_nodes).reshape(2, -1, 1) * self.n + who

        # The answers' evidence on each annotator's log w, as the terms of a Gaussian.
        self.precision = np.zeros(self.n)
        self.shift = np.zeros(self.n)
        self.level = 0.0
        self.log_factors = np.zeros((1, self.n))

        self.first_prior = self.log_prior().detach().cpu().numpy()
        self.log_likelihood = np.zeros((self.n_nodes, self.n, 2 * half), np.float32)
        weights = _NODE_WEIGHTS if self.n_nodes > 1 else np.ones((1, 1))
        self.log_weights = np.log(weights).astype(np.float32)
        self.reweigh()
        self._set_looks((_sides(self.posterior) @ lean)[:, :, who])

    def log_prior(self) -> Tensor:
        """The log probability of each cell of the reliability."""
        assert self.trust.prior_reliability is not None
        with pyro.validation_enabled(False):
            density = self.trust.prior_reliability().log_prob(self.like.new_tensor(self.cells)[:, None])
        return (density.T + self.like.new_tensor(np.log(np.diff(np.sin(self.angles) ** 2)))).log_softmax(1)

    def w_factors(self, log_slope: float = 0.0) -> np.ndarray:
        """`(nodes, annotators)` values of `w_factor` for this round.

        `log_slope` is that of the crowd's usual annotator. If it rises, the factors fall to make up for it.
        """
        if self.trust.prior_w_factor is not None:
            self.level = log_slope / 2
            prior = self.trust.prior_w_factor()
            loc, scale = (value.detach().cpu().numpy() for value in (prior.loc, prior.scale))
            precision = 1 / scale**2 + self.precision.clip(-0.5 / scale**2)
            centre = (loc / scale**2 + self.shift - self.level * self.precision) / precision
            before = self.log_factors.mean(0)
            centre = centre.clip(before - _STRIDE, before + _STRIDE)
            self.log_factors = centre.clip(loc - 5 * scale, loc + 5 * scale) + _NODES / np.sqrt(precision)
            in_prior = (self.log_factors - loc) / scale
            self.log_weights = (np.log(_NODE_WEIGHTS) + (_NODES**2 - in_prior**2) / 2).astype(np.float32)
        return np.exp(self.log_factors).astype(np.float32)

    def update(self, log_ratio: np.ndarray) -> None:
        """Take in each answer's log probability if one looks, less that as a guess, shaped as `looks`."""
        if self.n == 1 and (log_ratio[0] - log_ratio[1]).clip(-1, 1).sum(0) @ self.count <= 0:
            # The scores follow a lone annotator, who so cannot be against them. They have learned nothing.
            log_ratio = log_ratio[[0, 0]]
        place = (log_ratio.clip(_LOW, _HIGH - 1e-3) - _LOW) * np.float32((self.bins - 1) / (_HIGH - _LOW))
        below = np.floor(place)
        above = place - below
        used = slice(int(below.min()), int(below.max()) + 2)
        bins = used.stop - used.start
        cell = self.rows * bins + (below - used.start).astype(int)

        shape = (2, self.n_nodes, self.n, -1)
        n_rows = 2 * self.n_nodes * self.n
        upper = self.count * above
        counts = np.bincount(cell.ravel(), (self.count - upper).ravel(), n_rows * bins)
        counts[1:] += np.bincount(cell.ravel(), upper.ravel(), n_rows * bins)[:-1]
        halves = (counts.astype(np.float32).reshape(-1, bins) @ self.log_chances[used]).reshape(shape)
        excess = None
        if log_ratio.max() > _HIGH:  # beyond the last bin, an answer's probability grows with its ratio
            excess = (log_ratio - _HIGH).clip(0)
            halves += np.bincount(self.rows.ravel(), (self.count * excess).ravel(), n_rows).reshape(shape)
        self.log_likelihood = np.concatenate([halves[1, ..., ::-1], halves[0]], -1)
        log_evidence = self.reweigh()
        if self.n_nodes > 1:
            self._fit_factors(log_evidence)

        # Dividing by an answer's own probability takes it out of its annotator's posterior again.
        sides = _sides(self.posterior).reshape(n_rows, -1)
        looked, guessed = (_between(sides @ table[used].T, cell, above) for table in self.without_own)
        if excess is not None:
            discount = np.exp(-(excess - excess.min((0, 1))).clip(max=60))
            looked *= discount
            guessed *= discount
        self._set_looks(looked / (looked + guessed).sum((0, 1)))

    def _set_looks(self, looks: np.ndarray) -> None:
        looks[:, :, self.loyal] = [[[1 / self.n_nodes]], [[0]]]
        self.looks = looks

    def reweigh(self) -> np.ndarray:
        """Set the posterior under the present prior of the reliabilities. Gives each node's log evidence."""
        with torch.no_grad():
            joint = self.log_likelihood + self.log_prior().cpu().numpy()
        top = joint.max(2, keepdims=True)
        joint = np.exp((joint - top).clip(-40))
        mass = joint.sum(2, keepdims=True)
        log_evidence = (top + np.log(mass))[..., 0]
        of_nodes = special.softmax(log_evidence + self.log_weights, 0).clip(1e-12)
        self.posterior = joint * (of_nodes[..., None] / mass)
        return log_evidence

    def _fit_factors(self, log_evidence: np.ndarray) -> None:
        """Lay a parabola through each annotator's `log_evidence` at the three nodes."""
        low, middle, high = log_evidence.astype(float)
        centre = self.log_factors[1]
        step = self.log_factors[2] - centre
        slope = (high - low) / (2 * step)
        # Where the curve is flat or convex, no more than a few steps can be foreseen.
        self.precision = np.maximum(
            (2 * middle - low - high) / step**2, np.abs(slope) / step / 4 - 3 / step**2
        )
        self.precision = self.precision.clip(0)
        self.shift = self.precision * (centre + self.level) + slope

    def expected_log_prior(self) -> Tensor:
        """A term whose gradient in the parameters of the annotators' priors is that of the log evidence."""
        log_prior = self.log_prior()
        weights = self.posterior.sum(0)
        if len(log_prior) == 1:
            weights = weights.sum(0)
        total = (self.like.new_tensor(weights) * log_prior).sum()
        if self.trust.prior_w_factor is not None:
            at_nodes = self.trust.prior_w_factor().log_prob(self.like.new_tensor(np.exp(self.log_factors)))
            total = total + (self.like.new_tensor(self.posterior.sum(2)) * at_nodes).sum()
        return total

    def mirror_gain(self) -> float:
        """By how many nats the prior favours the mirror image, with every score and annotator reversed."""
        evidence = special.logsumexp(self.log_likelihood + self.log_weights[..., None], 0)
        as_is = special.logsumexp(evidence + self.first_prior, 1)
        mirrored = special.logsumexp(evidence[:, ::-1] + self.first_prior, 1)
        return float((mirrored - as_is).sum())

    def centres(self) -> dict[str, np.ndarray]:
        """The posterior mean of each site on the real line: the reliability's angle and the factor's log."""
        found = {"reliability": self.posterior.sum(0) @ np.arcsin(np.sqrt(self.cells))}
        if self.n_nodes > 1:
            found["w_factor"] = (self.posterior.sum(2) * self.log_factors).sum(0)
        return found

    def draws(self, count: int, random: np.random.Generator) -> dict[str, np.ndarray]:
        """`(count, annotators)` draws by site, on the real line. The reliabilities' are spread evenly."""
        levels = random.permuted(np.tile((np.arange(count) + 0.5) / count, (self.n, 1)), axis=1)
        rows = np.arange(self.n)[:, None]
        of_cells = self.posterior.sum(0, dtype=float)
        cumulative = np.pad(of_cells.cumsum(1), ((0, 0), (1, 0)))
        cumulative /= cumulative[:, -1:]
        angles = np.interp(levels + rows, (cumulative + rows).ravel(), np.tile(self.angles, self.n))
        found = {"reliability": angles.T}
        if self.n_nodes > 1:  # a Gaussian for each cell of the reliability
            given_cell = self.posterior / of_cells
            mean = (given_cell * self.log_factors[..., None]).sum(0)
            std = np.sqrt((given_cell * (self.log_factors[..., None] - mean) ** 2).sum(0))
            cell = (angles / self.angles[1]).astype(int).clip(max=len(self.cells) - 1)
            found["w_factor"] = random.normal(mean[rows, cell], std[rows, cell]).T
        return found

    @staticmethod
    def on_support(values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The sites themselves, from their `values` on the real line."""
        found = {"reliability": (np.sin(values["reliability"]) ** 2).clip(1e-6, 1 - 1e-6)}
        if "w_factor" in values:
            found["w_factor"] = np.exp(values["w_factor"])
        return found


def _sides(grid: np.ndarray) -> np.ndarray:
    """The halves of the grid above and below 1/2, each from the middle outwards."""
    half = grid.shape[-1] // 2
    return np.stack([grid[..., half:], grid[..., half - 1 :: -1]])


def _between(table: np.ndarray, cell: np.ndarray, above: np.ndarray) -> np.ndarray:
    """The values of `table` at `cell + above`."""
    below = table.take(cell)
    return below + above * (table.ravel()[1:].take(cell) - below)
