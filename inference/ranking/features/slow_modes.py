"""The slow modes of a random walk between opponents: the directions in which votes link items least.

A mode's rate is its eigenvalue of the normalised Laplacian. Few items get the exact modes. Many are merged
into ever fewer clusters, whose modes are handed back down and smoothed, as in a multigrid method.
"""

import numpy as np
from scipy import linalg, sparse

_EXACT_NODES = 500
_SMOOTHING_STEPS = 10
_PROBES = 6  # random waves, whose values after smoothing tell which nodes lie close


def slow_rate(met: sparse.csr_array) -> float:
    """The rate below which a mode is slow: half the least that random pairs have."""
    return max(0.5 - np.sqrt(met.shape[0] / met.nnz), 0.15)


def has_slow_modes(met: sparse.csr_array) -> bool:
    """Whether a walk on these linked items is slow to reach them all. `met` counts each pair's meetings."""
    degree = met.sum(1)
    wave = np.random.default_rng(0).standard_normal(len(degree))
    for _ in range(60):
        wave = (wave + met @ wave / degree) / 2
        wave -= np.average(wave, weights=degree)
        wave /= np.sqrt(degree @ wave**2)
    return bool(1 - wave @ (met @ wave) < slow_rate(met))


def slow_modes(met: sparse.csr_array, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The rates of up to `most` slow modes from the slowest on, and the modes as columns."""
    rates, modes = _slowest(met, most)
    slow = rates < slow_rate(met)
    return rates[slow].clip(1e-12), modes[:, slow]


def _slowest(met: sparse.csr_array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rates and the modes that come after the constant one."""
    degree = met.sum(1)
    if len(degree) <= _EXACT_NODES:
        last = min(count, len(degree) - 1)
        mass = np.diag(degree)
        rates, modes = linalg.eigh(mass - met.toarray(), mass, subset_by_index=(0, last))
        return rates[1:], modes[:, 1:]
    members = _clusters(met)
    rough = _slowest(sparse.csr_array(members.T @ met @ members), count)[1]
    modes = _smoothed(met, members @ rough)
    modes -= degree @ modes / degree.sum()
    root = np.sqrt(degree)[:, None]
    modes = np.linalg.qr(root * modes)[0] / root
    rates, rotation = np.linalg.eigh(modes.T @ (degree[:, None] * modes - met @ modes))
    return rates, modes @ rotation


def _smoothed(met: sparse.csr_array, waves: np.ndarray) -> np.ndarray:
    """`waves`, after each node has moved towards the mean of its opponents a few times."""
    others = met - sparse.dia_array((met.diagonal(), 0), shape=met.shape)
    degree = others.sum(1)[:, None]
    for _ in range(_SMOOTHING_STEPS):
        waves = (waves + 2 * (others @ waves) / degree) / 3
    return waves


def _clusters(met: sparse.csr_array) -> sparse.csr_array:
    """A `(nodes, clusters)` matrix of ones, in which each node has joined the opponent that lies closest."""
    n = met.shape[0]
    waves = _smoothed(met, np.random.default_rng(0).standard_normal((n, _PROBES)))
    nodes = np.arange(n, dtype=np.int32)
    node = nodes.repeat(np.diff(met.indptr))
    opponent = met.indices.astype(np.int32)
    distance = np.where(node == opponent, np.inf, 0)
    for wave in waves.T.copy():
        distance += (wave[node] - wave[opponent]) ** 2
    closest = distance == np.minimum.reduceat(distance, met.indptr[:-1])[node]
    joined = sparse.csr_array((np.ones(closest.sum()), (node[closest], opponent[closest])), shape=(n, n))
    cluster = sparse.csgraph.connected_components(joined, directed=False)[1]
    return sparse.csr_array((np.ones(n), (nodes, cluster)))
