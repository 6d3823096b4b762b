"""What the choice of pairs says about the scores.

On a ladder, or in leagues, items mostly meet their like. Then the margins that are seen are small although
the scores lie far apart, and a prior that treats all items alike shrinks the ranking away. So the stock
story without features lets items that meet each other share a part of their scores. That part lies along
the slow modes of a random walk on the compared pairs, and its size is learned. Random pairs have none.
"""

import numpy as np
from scipy import linalg, sparse

MOST_ITEMS = 2500
_FEWEST_ITEMS = 20
_FEWEST_OPPONENTS = 4  # on average. Sparser designs have slow modes by chance.
_MOST_MODES = 64


def opponents(pairs: np.ndarray, n: int, count: np.ndarray | float = 1.0) -> sparse.csr_array:
    """The symmetric matrix of how often each pair met."""
    ends = pairs.astype(np.int32)
    met = sparse.csr_array((np.full(len(ends), count, np.float32), (ends[:, 0], ends[:, 1])), shape=(n, n))
    return met + met.T


def slow_rate(met: sparse.csr_array) -> float:
    """The eigenvalue of the normalised Laplacian below which a mode is slow: half that of random pairs."""
    return max(0.5 - np.sqrt(met.shape[0] / met.nnz), 0.15)


def has_slow_modes(met: sparse.csr_array) -> bool:
    """Whether all items are linked, and yet a random walk between opponents is slow to reach them all."""
    n = met.shape[0]
    if (
        n < _FEWEST_ITEMS
        or met.nnz < _FEWEST_OPPONENTS * n
        or sparse.csgraph.connected_components(met)[0] > 1
    ):
        return False
    degree = met.sum(1)
    wave = np.random.default_rng(0).standard_normal(n)
    for _ in range(60):
        wave = (wave + met @ wave / degree) / 2
        wave -= np.average(wave, weights=degree)
        wave /= np.sqrt(degree @ wave**2)
    return bool(1 - wave @ (met @ wave) < slow_rate(met))


def design_components(pairs: np.ndarray, count: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The slow modes as orthogonal columns in standard units, and how long the walk stays in each."""
    if n > MOST_ITEMS or not has_slow_modes(met := opponents(pairs, n, count)):
        return np.zeros((n, 0), np.float32), np.zeros(0)
    root = np.sqrt(met.sum(1))
    laplacian = np.eye(n) - met.toarray() / root / root[:, None]
    rates, modes = linalg.eigh(laplacian, subset_by_index=(1, min(_MOST_MODES, n // 3)))
    slow = rates < slow_rate(met)
    modes = modes[:, slow] / root[:, None]
    return (np.sqrt(n) * np.linalg.qr(modes - modes.mean(0))[0]).astype(np.float32), 1 / rates[slow]
