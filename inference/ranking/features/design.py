"""What the choice of pairs says about the scores.

On a ladder, or in leagues, items mostly meet their like. Then the margins that are seen are small although
the scores lie far apart, and a prior that treats all items alike shrinks the ranking away. So the stock
story without features lets items that meet each other share a part of their scores, whose size is learned.
Random pairs have no such part.

That part lies along the slow modes of a random walk on the compared pairs. On a ladder the slowest mode
gives each item's rung, but not its score: rungs are dense in the middle of a field and far apart at its
ends. So that mode is replaced by its normal quantiles, and by polynomials of those. Sorted Gaussian scores
stray from their quantiles along just these polynomials, with variances that fall as 1 / degree.
"""

import numpy as np
from scipy import sparse, special, stats

from unbraid.inference.ranking.features.slow_modes import has_slow_modes, slow_modes

_FEWEST_ITEMS = 20
_FEWEST_OPPONENTS = 4  # on average. Sparser designs have slow modes by chance.
_FEWEST_COLUMNS, _MOST_COLUMNS = 8, 64
_HIGHEST_DEGREE = 24
#: A ladder's slowest mode has this correlation with its ranks, and is this many times slower than the next.
_EVEN, _APART = 0.95, 1.5


def opponents(pairs: np.ndarray, n: int, count: np.ndarray | float = 1.0) -> sparse.csr_array:
    """The symmetric matrix of how often each pair met."""
    ends = pairs.astype(np.int32)
    met = sparse.csr_array((np.full(len(ends), count, float), (ends[:, 0], ends[:, 1])), shape=(n, n))
    return met + met.T


def design_components(pairs: np.ndarray, count: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Orthogonal columns in standard units, and the relative variance that is expected along each.

    Each large set of linked items has columns of its own. The variance is 1 for a ladder's rungs alone. An
    item outside these sets has a row of zeros.
    """
    met = opponents(pairs, n, count)
    group = sparse.csgraph.connected_components(met, directed=False)[1]
    large = np.flatnonzero(np.bincount(group) >= max(_FEWEST_ITEMS, n / 20))
    width = int(np.clip(6e6 / (n + len(pairs)), _FEWEST_COLUMNS, _MOST_COLUMNS))
    columns = [np.zeros((n, 0), np.float32)]
    variances = [np.zeros(0)]
    for label in large:
        items = np.flatnonzero(group == label)
        among = met if len(items) == n else met[items][:, items]
        if among.nnz < _FEWEST_OPPONENTS * len(items) or not has_slow_modes(among):
            continue
        directions, along = _directions(among, max(width // len(large), 2))
        columns.append(np.zeros((n, len(along)), np.float32))
        columns[-1][items] = np.sqrt(len(items)) * directions
        variances.append(along)
    return np.column_stack(columns), np.concatenate(variances)


def _directions(met: sparse.csr_array, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The principal directions of what linked items share, and their relative variances."""
    n = met.shape[0]
    rates, modes = slow_modes(met, min(most, n // 3))
    if not len(rates):
        return modes, rates
    orthogonal = np.linalg.qr(modes - modes.mean(0))[0]
    ranks = stats.rankdata(modes[:, 0])
    even = np.corrcoef(modes[:, 0], ranks)[0, 1] > _EVEN
    if not even or (rates[1:] < _APART * rates[0]).any():  # leagues, which need not stand in any order
        return orthogonal, 1 / rates
    polynomials = _polynomials(special.ndtri((ranks - 3 / 8) / (n + 1 / 4)), min(_HIGHEST_DEGREE, n // 4))
    first = polynomials[:, :1]
    others = orthogonal[:, 1:]
    degrees = np.arange(2, polynomials.shape[1] + 1)
    rest = np.column_stack([polynomials[:, 1:] / np.sqrt(degrees), others * np.sqrt(rates[0] / rates[1:])])
    directions, sizes, _ = np.linalg.svd(rest - first @ (first.T @ rest), full_matrices=False)
    kept = np.flatnonzero(sizes > 1e-3)[: most - 1]
    return np.column_stack([first, directions[:, kept]]), np.r_[1, sizes[kept] ** 2]


def _polynomials(x: np.ndarray, degree: int) -> np.ndarray:
    """Orthonormal columns that are polynomials of `x`, of each degree from 1 on that its values allow."""
    degree = min(degree, len(np.unique(x)) - 1)
    found = np.empty((degree + 1, len(x)))
    found[0] = 1 / np.sqrt(len(x))
    for k in range(1, degree + 1):
        higher = x * found[k - 1]
        for _ in range(2):  # the second time takes out what rounding has left
            higher -= found[:k].T @ (found[:k] @ higher)
        found[k] = higher / np.linalg.norm(higher)
    return found[1:].T
