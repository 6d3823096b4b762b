"""Which votes `validation_fraction` holds out of a fit."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from unbraid.base import arguments
from unbraid.base.warm_starts import still_held_out
from unbraid.data.errors import InputError, naming, warn
from unbraid.rovae.study import Study, positions_among


def hold_out(study: Study, fraction: object, seed: int, featureless: bool, earlier: Study | None) -> Study:
    """`study`, with `fraction` of its pairs held out. Repeated votes stay together, or they would leak.

    A warm start keeps the pairs of the `earlier` study, which no network has seen.
    """
    share = arguments.fraction("validation_fraction", fraction)
    votes = study.votes
    n = len(votes.ids)
    numbers = _pair_numbers(votes.pairs, n)
    if earlier is not None and (not featureless or earlier.held_out.any()):
        pairs = positions_among(earlier.votes.ids, votes.ids)[earlier.votes.pairs[earlier.held_out]]
        chosen = _pair_numbers(pairs[(pairs >= 0).all(1)], n)
        held_out = still_held_out(study.trained & np.isin(numbers, chosen))
    else:
        chosen = _draw(np.unique(numbers[study.trained & ~votes.tie]), n, share, seed, featureless)
        held_out = study.trained & np.isin(numbers, chosen)
    return replace(study, trained=study.trained & ~held_out, held_out=held_out)


def _draw(numbers: np.ndarray, n_items: int, share: float, seed: int, keep_linked: bool) -> np.ndarray:
    """A share of the pairs `numbers`. With `keep_linked`, the others still relate the same items."""
    if len(numbers) < 2:
        raise InputError(naming("{validation_fraction} needs votes on at least two pairs. Set it to 0."))
    free = np.random.default_rng([seed, 7]).permutation(numbers)
    count = int(np.clip(round(share * len(free)), 1, len(free) - 1))
    if keep_linked:
        ends = tuple(end.astype(np.int32) for end in np.divmod(free, n_items))
        graph = sparse.coo_array((np.arange(len(free), 0, -1), ends), shape=(n_items, n_items))
        free = np.delete(free, len(free) - sparse.csgraph.minimum_spanning_tree(graph).data.astype(int))
        if len(free) < count:
            warn(f"Only {len(free):,} of {count:,} pairs were held out: the ranking needs all the others.")
    return free[:count]


def _pair_numbers(pairs: np.ndarray, n_items: int) -> np.ndarray:
    """One number for each pair, whichever of its items comes first."""
    return np.sort(pairs) @ [n_items, 1]
