"""Choosing the next comparisons, in time and memory that grow with the items and not their pairs."""

import numpy as np

from unbraid.data.errors import InputError

REACH = 0.2
"""How far apart in rank two suggested items typically are, as a share of all items."""


def next_pairs(
    scores: np.ndarray, std: np.ndarray, asked: np.ndarray, n: int, random: np.random.Generator
) -> np.ndarray:
    """`n` distinct pairs of positions that are not among `asked`, unless nothing else is left.

    A vote tells most when its outcome is open and its items are little known. So the items with
    the largest `std` go first, each against a little-known partner of similar rank.
    """
    size = len(scores)
    if n > size * (size - 1) // 2:
        raise InputError(
            f"n={n} is more than the {size * (size - 1) // 2} pairs of {size} items. Ask for fewer."
        )
    by_rank = np.argsort(scores, kind="stable")
    rank = np.argsort(by_rank)
    asked = rank[asked[asked[:, 0] != asked[:, 1]]]  # from here on, an item is its rank
    precision = std[by_rank].clip(1e-9) ** -2.0
    votes = (
        precision * (1 + asked.size / size) / np.median(precision)
    )  # what is known of each, counted in votes
    old = set((asked.min(1) * size + asked.max(1)).tolist())
    chosen: dict[int, None] = {}
    reach = max(REACH * size, 2.0)
    while len(chosen) < n:
        before = len(chosen)
        exhausted = before + len(old) >= size * (size - 1) // 2
        for item in np.argsort(votes + random.random(size))[: max(size // 4, 64)].tolist():
            partners = item + np.rint(random.normal(0, reach, 8)).astype(int)
            partners = partners[(partners >= 0) & (partners < size) & (partners != item)]
            for partner in partners[np.argsort(votes[partners], kind="stable")].tolist():
                key = min(item, partner) * size + max(item, partner)
                if key not in chosen and (exhausted or key not in old):
                    chosen[key] = None
                    votes[[item, partner]] += 1
                    break
            else:
                votes[item] += 1  # let others go first
            if len(chosen) == n:
                break
        if len(chosen) == before:
            reach = min(2 * reach, size)
    pairs = by_rank[np.column_stack(np.divmod(list(chosen), size))]
    return random.permuted(pairs, axis=1)  # the side must not hint at the answer
