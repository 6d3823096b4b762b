"""The Gaussian posterior of scores `u = h · weights + residual`, given Gaussian evidence on their margins.

Given the weights, the scores have the residuals' precision plus L, the Laplacian of the graph of compared
pairs. Few items get the exact inverse of that. For many, conjugate gradients give the means, and belief
propagation the variances, in time that grows with the pairs.

The effects of covariates stand after the weights. They add to the margins, and the scores give way to them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

_LEAST_GAIN = -2 / 3  # in the precision of the weights, as a multiple of their prior's


@dataclass(frozen=True)
class JointScores:
    """The joint Gaussian of the weights and the scores, and the margins that follow from it.

    weights = weights_mean + weights_root z, and u = mean + slope (weights - weights_mean) + own noise.
    `own` is the covariance of that noise: a matrix, or its diagonal for many items.
    """

    weights_mean: np.ndarray
    weights_root: np.ndarray
    mean: np.ndarray
    slope: np.ndarray
    own: np.ndarray
    margin_mean: np.ndarray
    margin_variance: np.ndarray
    residual_squares: np.ndarray
    """The expected square of each item's residual, and in a second row that of its family's mean residual."""


class _GivenWeights(NamedTuple):
    """The scores at weights of 0 for each pull, and the variances of pairs' margins and families' means."""

    means: np.ndarray
    slope: np.ndarray
    own: np.ndarray
    pair_variance: np.ndarray
    family_variance: np.ndarray


class Graph:
    """The votes' distinct pairs, the items' families, and what one solution hands on to the next."""

    def __init__(
        self,
        h: np.ndarray,
        pairs: np.ndarray,
        families: np.ndarray | None = None,
        covariates: np.ndarray | None = None,
    ) -> None:
        self.h = h
        self.n = len(h)
        keys, self.pair = np.unique(pairs.min(1) * self.n + pairs.max(1), return_inverse=True)
        self.sign = np.sign(pairs[:, 1] - pairs[:, 0]).astype(np.int8)
        self.ends = np.stack(np.divmod(keys, self.n)).astype(np.int32)
        signs = np.tile(np.array([1, -1], np.float32), len(keys))
        self.differences = sparse.csr_array(
            (signs, self.ends.T.ravel(), np.arange(0, len(signs) + 1, 2, dtype=np.int32)),
            shape=(len(keys), self.n),
        )
        self.net = self.differences.T  # sums what pairs add to their first ends and take from their second
        self.h_differences = self.differences @ h
        self.covariates = np.zeros((len(pairs), 0), np.float32) if covariates is None else covariates
        self.families = families
        self.size = np.ones(self.n)
        if families is not None:
            self.size = np.bincount(families)[families]
            shares = (1 / self.size).astype(np.float32)
            self.averages = sparse.csr_array((shares, (families, np.arange(self.n))))
        self.messages = np.zeros(self.ends.shape, np.float32)
        self.last = np.zeros((self.n, 1 + self.covariates.shape[1])), h.copy()

    def per_item(self, per_end: np.ndarray) -> np.ndarray:
        """Sums over each item's pairs, of one value for a pair or of one for each of its ends."""
        first, second = np.broadcast_to(per_end, self.ends.shape)
        return np.bincount(self.ends[0], first, self.n) + np.bincount(self.ends[1], second, self.n)

    def solve(
        self,
        weight_prior: np.ndarray,
        residual: np.ndarray | float,
        precision: np.ndarray,
        shift: np.ndarray,
        exact: bool,
    ) -> JointScores:
        """The posterior if each vote says exp(shift * margin - precision * margin² / 2).

        `weight_prior` has the weights' means, and then their variances. `residual` is one variance for all
        items, or the rows `within` and `between` of a `FamilyNormal`.
        Precisions may be negative. Raises `LinAlgError` where the result would be no distribution.
        """
        links = np.bincount(self.pair, precision)
        of_votes = [shift, *(-precision * self.covariates.T)]
        pulls = np.array([np.bincount(self.pair, self.sign * each) for each in of_votes])
        invert = self._exactly if exact else self._locally
        given = invert(np.broadcast_to(residual, (2, self.n)), links, self.net @ pulls.T)
        slope = np.column_stack([given.slope, given.means[:, 1:]]).astype(self.h.dtype)
        steps = self.differences @ slope

        # What the votes say about the weights and the effects, with the scores integrated out.
        n_weights = self.h.shape[1]
        effects = slice(n_weights, None)
        weighted = links.astype(steps.dtype)[:, None] * steps
        weighted[:, effects] -= pulls[1:].T
        information = np.vstack([self.h_differences.T @ weighted, -pulls[1:] @ steps])
        information[effects, effects] += (self.covariates.T * precision).astype(float) @ self.covariates
        pull = (pulls[0].astype(steps.dtype) @ steps).astype(float)
        pull[effects] += shift @ self.covariates

        centre = weight_prior[0]
        scale = np.sqrt(weight_prior[1])
        gains, axes = np.linalg.eigh(scale[:, None] * (information + information.T) / 2 * scale)
        if (gains < _LEAST_GAIN).any() and links.min() < -1e-6 * links.max():
            raise np.linalg.LinAlgError("Negative precisions widen the prior of the weights too far.")
        root = scale[:, None] * axes / np.sqrt(1 + gains.clip(_LEAST_GAIN))
        weights = root @ (root.T @ (pull + centre / scale**2))
        mean = given.means[:, 0] + slope @ weights.astype(steps.dtype)

        def variance(loadings: np.ndarray) -> np.ndarray:
            spread = loadings @ root.astype(loadings.dtype)
            return np.einsum("ij,ij->i", spread, spread)

        margin_mean = self.sign * (self.differences @ mean)[self.pair]
        margin_variance = (given.pair_variance + variance(steps))[self.pair]
        if self.covariates.size:
            with_scores = self.sign[:, None] * (steps @ (root @ root[effects].T))[self.pair]
            margin_mean += self.covariates @ weights[effects]
            margin_variance += 2 * (with_scores * self.covariates).sum(1)
            margin_variance += (self.covariates @ (root[effects] @ root[effects].T) * self.covariates).sum(1)

        residuals = mean - self.h @ weights[:n_weights].astype(self.h.dtype)
        loadings = slope.copy()
        loadings[:, :n_weights] -= self.h
        squares = residuals**2 + variance(loadings) + (given.own.diagonal() if exact else given.own)
        family_squares = squares
        if self.families is not None:
            family_squares = self._family_mean(residuals) ** 2 + variance(self._family_mean(loadings))
            family_squares += given.family_variance
        return JointScores(
            weights_mean=weights,
            weights_root=root,
            mean=mean,
            slope=slope,
            own=given.own,
            margin_mean=margin_mean.astype(precision.dtype),
            margin_variance=margin_variance.astype(precision.dtype),
            residual_squares=np.stack([squares, family_squares]),
        )

    def _family_mean(self, values: np.ndarray) -> np.ndarray:
        if self.families is None:
            return values
        return (self.averages @ values)[self.families]

    def _prior_times(self, residual: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The product of the residuals' precision with `columns`."""
        within, between = residual.astype(columns.dtype)[:, :, None]
        if self.families is None:
            return columns / between
        shared = self._family_mean(columns)
        return (columns - shared) / within + shared / between

    def _exactly(self, residual: np.ndarray, links: np.ndarray, pulls: np.ndarray) -> _GivenWeights:
        i, j = self.ends
        matrix = self._prior_times(residual, np.eye(self.n))
        matrix[np.diag_indices(self.n)] += self.per_item(links)
        matrix[j, i] -= links
        lower = linalg.lapack.dpotri(linalg.cholesky(matrix, lower=True, check_finite=False), lower=True)[0]
        own = lower + np.tril(lower, -1).T
        return _GivenWeights(
            means=own @ pulls,
            slope=(own @ self._prior_times(residual, self.h.astype(float))).astype(self.h.dtype),
            own=own,
            pair_variance=own[i, i] + own[j, j] - 2 * own[i, j],
            family_variance=self._family_mean(self._family_mean(own).diagonal()),
        )

    def _locally(self, residual: np.ndarray, links: np.ndarray, pulls: np.ndarray) -> _GivenWeights:
        within, between = residual
        shared = (between - within) / self.size  # the variance of what a family has in common
        messages = self.messages  # the precision that each pair lends to each of its ends
        links = links.astype(messages.dtype)
        for sweep in range(3):
            of_votes = self.per_item(messages)
            follows = 1 / (1 + within * of_votes)  # how far an item moves with its family
            of_family = self.size * self._family_mean(of_votes * follows)
            total = of_votes + 1 / (within + shared / (1 + shared * (of_family - of_votes * follows)))
            without = 1 / (total.astype(messages.dtype)[self.ends] - messages)
            if sweep < 2:
                messages = links / (1 + links * without[::-1])
        apart = without.sum(0)
        if min(total.min(), without.min(), (1 + links * apart).min()) <= 0:
            raise np.linalg.LinAlgError("The precision is not positive definite.")
        self.last = self._means(residual, links, pulls)
        self.messages = messages
        common = shared / (1 + shared * of_family) * self._family_mean(follows) ** 2
        return _GivenWeights(
            means=self.last[0],
            slope=self.last[1],
            own=1 / total,
            pair_variance=apart / (1 + links * apart),
            family_variance=common + self._family_mean(within * follows) / self.size,
        )

    def _means(
        self, residual: np.ndarray, links: np.ndarray, pulls: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The scores at weights of 0 for each column of `pulls`, and their slopes in the weights."""
        diagonal = (1 / residual[0] + self.per_item(np.abs(links)))[:, None]

        def times(x: np.ndarray) -> np.ndarray:
            steps = self.differences @ x
            steps *= links[:, None]
            return self._prior_times(residual, x) + self.net @ steps

        def size(columns: np.ndarray) -> np.ndarray:
            return _dots(columns, columns / diagonal)

        means = _conjugate_gradients(times, diagonal, pulls, self.last[0], 1e-6 * size(pulls))
        # Votes hardly move a feature that is nearly the same for opponents, and yet only that move matters.
        of_prior = self._prior_times(residual, self.h)
        of_votes = self.net @ (links[:, None] * self.h_differences)
        goal = 1e-4 * np.minimum(size(of_prior), size(of_votes))
        return means, _conjugate_gradients(times, diagonal.astype(self.h.dtype), of_prior, self.last[1], goal)


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", a, b)


def _conjugate_gradients(
    times: Callable[[np.ndarray], np.ndarray],
    diagonal: np.ndarray,
    targets: np.ndarray,
    start: np.ndarray,
    goal: np.ndarray,
) -> np.ndarray:
    """Solve `times(x) = targets`, until the columns' squared errors over `diagonal` are about their `goal`.

    Unlike scipy's solver, this takes all columns in one pass over the pairs.
    """
    x = start.copy()
    error = targets - times(x)
    direction = error / diagonal
    size = _dots(error, direction)
    floor = 1e-13 * _dots(targets, targets / diagonal) + 1e-30  # what 32 bits can resolve
    for _ in range(200):
        if np.sum(size / (goal + floor)) <= len(size):
            break
        moved = times(direction)
        curvature = _dots(direction, moved)
        if (curvature < 0).any():
            raise np.linalg.LinAlgError("The precision is not positive definite.")
        step = size / (curvature + 1e-30)
        x += step * direction
        error -= step * moved
        scaled = error / diagonal
        before = size
        size = _dots(error, scaled)
        direction = scaled + size / (before + 1e-30) * direction
    return x
