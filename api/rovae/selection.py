"""Which votes a model uses, and which it holds out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from unbraid.base import arguments
from unbraid.base.types import Columns
from unbraid.base.warm_starts import still_held_out
from unbraid.data.errors import Argument, InputError, Message, naming, warn
from unbraid.data.votes.comparisons import Comparisons
from unbraid.data.votes.covariates import read_columns
from unbraid.inference.ranking.observations import Observations
from unbraid.models.rovae.vote_codes import outcome

_NOT_FOR_NETWORKS = ("vote_covariates", "vote_weight", "vote_probability")


def usable(votes: Comparisons, ties: bool) -> np.ndarray:
    """Which votes a model can use: no self-comparison, and a tie only where its likelihood has ties."""
    distinct = votes.pairs[:, 0] != votes.pairs[:, 1]
    if len(votes) and not (distinct & ~votes.tie).any():
        raise InputError(
            Argument("comparisons"), "holds only ties and self-comparisons. Give votes that have a winner."
        )
    return distinct if ties else distinct & ~votes.tie


def report_unused(votes: Comparisons, used: np.ndarray, choices: bool) -> None:
    """Warn of the votes that are left out."""
    same = votes.pairs[:, 0] == votes.pairs[:, 1]
    ties = (~used & ~same).sum()
    counts = []
    hint: str | Message = ""
    if same.any():
        counts.append(f"{same.sum():,} that compare an item with itself")
    if ties:
        counts.append(f"{ties:,} ties")
    if ties and not choices:
        hint = naming("To use the ties, leave {trust} out, or give a Trust of your own with ties = True.")
    if counts:
        warn(f"Of {len(votes):,} votes, left out {' and '.join(counts)}.", hint)


def has_sides(votes: Comparisons) -> bool:
    """Whether the votes have a left and a right. Where one side nearly always wins, they were sorted."""
    return votes.right_won is not None and 0.1 < float(votes.right_won[~votes.tie].mean()) < 0.9


def has_fixed_side(votes: Comparisons) -> bool:
    """Whether one item, such as a baseline, holds the same side in every vote. Then that side is the item."""
    if votes.right_won is None:
        return False
    left_and_right = np.where(votes.right_won[:, None], votes.pairs[:, ::-1], votes.pairs)
    return bool((left_and_right == left_and_right[:1]).all(0).any())


def favour_one_side(covariates: np.ndarray | None) -> bool:
    """Whether one of these covariates, such as playing at home, mostly stands for the left side itself."""
    if covariates is None:
        return False
    return bool((np.abs(covariates.mean(0)) > covariates.std(0)).any())


def columns_of(
    votes: Comparisons, wanted: Columns | Sequence[str] | None, required: bool = True
) -> Columns | None:
    """`vote_extra` as columns, where it names some of the votes' own."""
    if not isinstance(wanted, str | list | tuple):
        return wanted  # type: ignore[return-value]
    if not required and (votes.extra is None or set(wanted) - set(votes.extra)):
        warn(
            f"These votes lack the columns {list(wanted)}, so those of fitted votes stand in.",
            naming("Give {vote_extra}."),
        )
        return None
    if votes.extra is None:
        raise InputError("vote_extra names columns, but the votes have no others. Give a dict of columns.")
    names = [wanted] if isinstance(wanted, str) else wanted
    return read_columns(votes, [arguments.one_of("vote_extra", name, list(votes.extra)) for name in names])


def for_networks(votes: Observations, ties: bool) -> Observations:
    """`votes` as Eq. 6 takes them: on pairs, without grades or weights, and with ties only if `ties`."""
    votes = votes.as_pairs()
    plain = {name: column for name, column in votes.per_vote.items() if name not in _NOT_FOR_NETWORKS}
    votes = replace(votes, per_vote=plain | {"vote": outcome(votes.vote)})
    return votes if ties else votes.take(~votes.tie)


def held_out(
    votes: Comparisons,
    used: np.ndarray,
    fraction: object,
    seed: int,
    featureless: bool,
    earlier: tuple[Comparisons, np.ndarray] | None,
) -> np.ndarray:
    """Which votes to hold out. A warm start keeps those of the `earlier` fit, which no network has seen."""
    share = arguments.fraction("validation_fraction", fraction or 0.0)
    if earlier and share and (not featureless or earlier[1].any()):
        return still_held_out(used & on_pairs_of(votes, *earlier))
    return hold_out(votes, used, share, seed, keep_linked=featureless)


def hold_out(
    votes: Comparisons, used: np.ndarray, fraction: float, seed: int, keep_linked: bool
) -> np.ndarray:
    """Mark the votes on `fraction` of the pairs. Repeated votes stay together, or they would leak.

    With `keep_linked`, items that the votes relate to each other stay so without the marked ones.
    """
    if fraction == 0:
        return np.zeros(len(votes), bool)
    n = len(votes.ids)
    numbers = _pair_numbers(votes.pairs, n)
    free = np.random.default_rng([seed, 7]).permutation(np.unique(numbers[used & ~votes.tie]))
    if len(free) < 2:
        raise InputError(naming("{validation_fraction} needs votes on at least two pairs. Set it to 0."))
    count = int(np.clip(round(fraction * len(free)), 1, len(free) - 1))
    if keep_linked:
        ends = tuple(end.astype(np.int32) for end in np.divmod(free, n))
        graph = sparse.coo_array((np.arange(len(free), 0, -1), ends), shape=(n, n))
        free = np.delete(free, len(free) - sparse.csgraph.minimum_spanning_tree(graph).data.astype(int))
        if len(free) < count:
            warn(f"Only {len(free):,} of {count:,} pairs were held out: the ranking needs all the others.")
    return used & np.isin(numbers, free[:count])


def on_pairs_of(votes: Comparisons, earlier: Comparisons, chosen: np.ndarray) -> np.ndarray:
    """Which of `votes` are on the pairs of the `chosen` earlier votes, in either direction."""
    moved = positions_among(earlier.ids, votes.ids)[earlier.pairs[chosen]]
    moved = moved[(moved >= 0).all(1)]
    n = len(votes.ids)
    return np.isin(_pair_numbers(votes.pairs, n), _pair_numbers(moved, n))


def _pair_numbers(pairs: np.ndarray, n_items: int) -> np.ndarray:
    """One number for each pair, whichever of its items comes first."""
    return np.sort(pairs) @ [n_items, 1]


def with_annotators_of(votes: Comparisons, earlier: Comparisons) -> Comparisons:
    """`votes`, with the earlier annotators in their earlier places and any new ones after them."""
    if votes.annotators is None or votes.annotator is None:
        return votes
    names = list(dict.fromkeys([*(earlier.annotators or ()), *votes.annotators]))
    return replace(
        votes, annotators=names, annotator=positions_among(votes.annotators, names)[votes.annotator]
    )


def positions_among(names: list[str], known: list[str]) -> np.ndarray:
    """Where each of `names` stands in `known`, and -1 for a new one."""
    position = {name: index for index, name in enumerate(known)}
    return np.array([position.get(name, -1) for name in names], dtype=np.int64)
