"""The Gaussian posterior of scores `u = h · weights + residual`, given Gaussian evidence on their margins.

Given the weights, the scores have the precision `I / residual_variance + L`, where L is the Laplacian of the
graph of compared pairs. Few items get its exact inverse. For many, conjugate gradients give the means,
and belief propagation the variances, in time that grows with the pairs.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse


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
    residual_square: float
    """The mean of the items' expected squared residuals."""


class Graph:
    """The votes' distinct pairs, and what one solution hands on to the next."""

    def __init__(self, h: np.ndarray, pairs: np.ndarray) -> None:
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
        self.messages = np.zeros(self.ends.shape, np.float32)
        self.last = np.zeros((self.n, 1)), h.copy()

    def per_item(self, per_end: np.ndarray) -> np.ndarray:
        """Sums over each item's pairs, of one value for a pair or of one for each of its ends."""
        first, second = np.broadcast_to(per_end, self.ends.shape)
        return np.bincount(self.ends[0], first, self.n) + np.bincount(self.ends[1], second, self.n)

    def solve(
        self,
        weight_prior: np.ndarray,
        residual: float,
        precision: np.ndarray,
        shift: np.ndarray,
        exact: bool,
    ) -> JointScores:
        """The posterior if each vote says exp(shift * margin - precision * margin² / 2).

        `weight_prior` has the weights' means, and then their variances.
        Precisions may be negative. Raises `LinAlgError` where the result would be no distribution.
        """
        links = np.bincount(self.pair, precision)
        pull = self.differences.T @ np.bincount(self.pair, self.sign * shift)
        invert = self._exactly if exact else self._locally
        held, slope, own, pair_variance = invert(residual, links, pull)

        steps = self.differences @ slope
        weighted_steps = links.astype(steps.dtype)[:, None] * steps
        information = ((self.differences @ self.h).T @ weighted_steps).astype(float)
        centre = weight_prior[0]
        scale = np.sqrt(weight_prior[1])
        whitened = np.eye(len(scale)) + scale[:, None] * (information + information.T) / 2 * scale
        root = scale[:, None] * np.linalg.cholesky(np.linalg.inv(whitened))
        weights = root @ (root.T @ (self.h.T @ held.astype(self.h.dtype) + centre / scale**2))
        mean = residual * held + slope @ weights.astype(slope.dtype)

        def variance(loadings: np.ndarray) -> np.ndarray:
            spread = loadings @ root.astype(loadings.dtype)
            return np.einsum("ij,ij->i", spread, spread)

        residuals = (mean - self.h @ weights.astype(self.h.dtype)) ** 2 + variance(slope - self.h)
        return JointScores(
            weights_mean=weights,
            weights_root=root,
            mean=mean,
            slope=slope,
            own=own,
            margin_mean=self.sign * (self.differences @ mean).astype(precision.dtype)[self.pair],
            margin_variance=(pair_variance + variance(steps)).astype(precision.dtype)[self.pair],
            residual_square=float(np.mean(residuals + (own.diagonal() if exact else own))),
        )

    def _exactly(self, residual: float, links: np.ndarray, pull: np.ndarray) -> tuple[np.ndarray, ...]:
        i, j = self.ends
        matrix = np.diag(1 + residual * self.per_item(links))
        matrix[j, i] = -residual * links
        lower = linalg.lapack.dpotri(linalg.cholesky(matrix, lower=True, check_finite=False), lower=True)[0]
        inverse = lower + np.tril(lower, -1).T
        own = residual * inverse
        slope = (inverse @ self.h).astype(self.h.dtype)
        return inverse @ pull, slope, own, own[i, i] + own[j, j] - 2 * own[i, j]

    def _locally(self, residual: float, links: np.ndarray, pull: np.ndarray) -> tuple[np.ndarray, ...]:
        messages = self.messages  # the precision that each pair lends to each of its ends
        links = links.astype(messages.dtype)
        for sweep in range(3):
            total = 1 / residual + self.per_item(messages)
            without = 1 / (total.astype(messages.dtype)[self.ends] - messages)
            if sweep < 2:
                messages = links / (1 + links * without[::-1])
        apart = without.sum(0)
        if min(total.min(), without.min(), (1 + links * apart).min()) <= 0:
            raise np.linalg.LinAlgError("The precision is not positive definite.")
        held = self._conjugate_gradients(residual * links, pull[:, None], self.last[0], 1e-4)
        slope = self._conjugate_gradients(residual * links, self.h, self.last[1], 1e-2)
        self.messages = messages
        self.last = held, slope
        return held[:, 0], slope, 1 / total, apart / (1 + links * apart)

    def _conjugate_gradients(
        self, links: np.ndarray, targets: np.ndarray, start: np.ndarray, tolerance: float
    ) -> np.ndarray:
        """(I + L)⁻¹ targets. Unlike scipy's solver, this takes all columns in one pass over the pairs."""
        diagonal = (1 + self.per_item(np.abs(links))).astype(targets.dtype)[:, None]
        weights = links.astype(targets.dtype)[:, None]

        def times(x: np.ndarray) -> np.ndarray:
            return x + self.differences.T @ (weights * (self.differences @ x))

        def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            return np.einsum("ij,ij->j", a, b)

        x = start.copy()
        goal = tolerance**2 * dot(targets, targets / diagonal).sum()
        error = targets - times(x)
        direction = error / diagonal
        size = dot(error, direction)
        for _ in range(200):
            if size.sum() <= goal:
                break
            moved = times(direction)
            curvature = dot(direction, moved)
            if (curvature < 0).any():
                raise np.linalg.LinAlgError("The precision is not positive definite.")
            step = size / (curvature + 1e-30)
            x += step * direction
            error -= step * moved
            scaled = error / diagonal
            before = size
            size = dot(error, scaled)
            direction = scaled + size / (before + 1e-30) * direction
        return x
