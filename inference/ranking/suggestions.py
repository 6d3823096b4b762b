"""Choosing the next comparisons, in time and memory that grow with the items and not their pairs."""

import numpy as np

from unbraid.data.errors import InputError

REACH = 0.2
"""How far apart in rank two suggested items typically are, as a share of the items in their group."""


def count_pairs(groups: np.ndarray) -> int:
    """How many pairs of items share a group."""
    sizes = np.bincount(groups)
    return int((sizes * (sizes - 1) // 2).sum())


def next_pairs(
    scores: np.ndarray,
    std: np.ndarray,
    asked: np.ndarray,
    n: int,
    random: np.random.Generator,
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """`n` distinct pairs of positions that are not among `asked`, unless nothing else is left.

    Both items of a pair have the same number in `groups`. Their sides are random, and so hint at nothing.
    """
    if groups is None:
        groups = np.zeros(len(scores), int)
    if n > (possible := count_pairs(groups)):
        among = "within the groups" if groups.any() else f"of {len(scores)} items"
        raise InputError(f"n={n} is more than the {possible} pairs {among}. Ask for fewer.")
    if len(asked):
        pairs = _open_pairs(scores, std, asked, n, random, groups)
    else:
        pairs = _first_design(n, random, groups)
    return random.permuted(pairs, axis=1)


def _first_design(n: int, random: np.random.Generator, groups: np.ndarray) -> np.ndarray:
    """Seat each group around a table at random. In a round, all meet those a fixed number of seats away.

    So all items of a group are compared equally often. Neighbours meet first, which connects the group.
    """
    seated = np.lexsort((random.random(len(groups)), groups))
    start, size = _extents(groups[seated])
    seat = np.arange(len(groups)) - start
    sizes, kind = np.unique(size, return_inverse=True)
    distances = [np.append(1, random.permutation(np.arange(2, m // 2 + 1))) for m in sizes]
    rounds: list[np.ndarray] = []
    while sum(map(len, rounds)) < n:
        distance = np.array([d[len(rounds) % len(d)] for d in distances])[kind]
        again = (2 * distance == size) & (seat >= distance)  # those who sit opposite meet only once
        playing = (len(rounds) < size // 2) & ~again
        # A round may be cut short, so it first takes every item once. It closes the ring last.
        turn = np.where(seat + distance < size, seat // distance % 2, 2)
        order = np.lexsort((random.random(len(groups)), turn))
        pairs = np.column_stack([seated, seated[start + (seat + distance) % size]])
        rounds.append(pairs[order[playing[order]]])
    return np.concatenate(rounds)[:n]


def _open_pairs(
    scores: np.ndarray,
    std: np.ndarray,
    asked: np.ndarray,
    n: int,
    random: np.random.Generator,
    groups: np.ndarray,
) -> np.ndarray:
    """A vote tells most when its outcome is open and its items are little known.

    So the items with the largest `std` go first, each against a little-known partner of similar rank.
    """
    total = len(scores)
    by_rank = np.lexsort((scores, groups))
    start, size = _extents(groups[by_rank])
    first, second = asked.T
    asked = np.argsort(by_rank)[asked[(first != second) & (groups[first] == groups[second])]]
    # From here on, an item is its place in `by_rank`, and what is known of it is counted in votes.
    precision = std[by_rank].clip(1e-9) ** -2.0
    votes = precision * (1 + asked.size / total) / np.median(precision)
    votes[size == 1] = np.inf
    old = set((asked.min(1) * total + asked.max(1)).tolist())
    unasked = count_pairs(groups) - len(old)
    chosen: dict[int, None] = {}
    reach = np.maximum(REACH * size, 2.0)
    while len(chosen) < n:
        before = len(chosen)
        for item in np.argsort(votes + random.random(total))[: max(total // 4, 64)].tolist():
            partners = item + np.rint(random.normal(0, reach[item], 8)).astype(int)
            inside = (partners >= start[item]) & (partners < start[item] + size[item])
            partners = partners[inside & (partners != item)]
            for partner in partners[np.argsort(votes[partners], kind="stable")].tolist():
                key = min(item, partner) * total + max(item, partner)
                if key not in chosen and (before >= unasked or key not in old):
                    chosen[key] = None
                    votes[[item, partner]] += 1
                    break
            else:
                votes[item] += 1  # let others go first
            if len(chosen) == n:
                break
        if len(chosen) == before:
            reach = np.minimum(2 * reach, size)
    return by_rank[np.column_stack(np.divmod(list(chosen), total))]


def _extents(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For items that are sorted by group, where each one's group starts, and its size."""
    start = np.searchsorted(groups, groups)
    return start, np.searchsorted(groups, groups, side="right") - start
