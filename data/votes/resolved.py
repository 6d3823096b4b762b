"""Comparisons in any accepted form, as positions among the items that a model sees."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from unbraid.data.containers import check_container
from unbraid.data.errors import InputError, warn
from unbraid.data.ids import natural_key
from unbraid.data.tables.table import TableSource
from unbraid.data.votes.choices import Choices
from unbraid.data.votes.comparisons import Comparisons, check_vote_limit
from unbraid.data.votes.either import as_votes

MAX_UNNAMED_ITEMS = 10_000_000
"""The most items that an array of positions may imply when there are no features."""


def swapped(pairs: np.ndarray, where: np.ndarray) -> np.ndarray:
    """`pairs`, with the two items exchanged in the rows that `where` marks."""
    if not where.any():
        return pairs
    return np.where(where[:, None], pairs[:, ::-1], pairs)


def resolve_votes(
    comparisons: TableSource | Comparisons | Choices | ArrayLike,
    item_ids: Sequence[str] | None,
    *,
    skip_unknown: bool = False,
) -> Comparisons | Choices:
    """Find the items of each vote.

    Args:
        comparisons: An (m, 2) array, tensor or list of winner and loser positions; or ids, in a DataFrame,
            a file, `Comparisons` or `Choices`.
        item_ids: The items' ids. With None, the items are those in the votes, in natural order.
        skip_unknown: Leave out votes on unknown ids, with a warning, instead of refusing them.

    Returns:
        The votes as positions among the items.
    """
    votes = as_votes(comparisons)
    if not isinstance(votes, Comparisons | Choices):
        return _from_array(votes, item_ids)
    if item_ids is None:
        item_ids = sorted(votes.ids, key=natural_key)
    return votes.on_items(item_ids, skip_unknown=skip_unknown)


def at_positions(pairs: np.ndarray, ids: list[str]) -> Comparisons:
    """Votes without ties or annotators, from the positions in `ids` of their winners and losers."""
    return Comparisons(ids, pairs, np.zeros(len(pairs), bool), np.arange(len(pairs)), unit="row")


def _from_array(values: object, item_ids: Sequence[str] | None) -> Comparisons:
    if item_ids is None:
        pairs = _positions(values, MAX_UNNAMED_ITEMS)
        return at_positions(pairs, [str(number) for number in range(pairs.max() + 1)])
    pairs = _positions(values, len(item_ids))
    ids = [str(name) for name in item_ids]
    _warn_if_ids(pairs, ids)
    return at_positions(pairs, ids)


def _warn_if_ids(pairs: np.ndarray, ids: list[str]) -> None:
    """Numbers that are all valid ids too, but of other items, could have been meant as those."""
    used = np.unique(pairs).tolist()
    known = set(ids)
    if all(str(number) in known for number in used) and any(ids[number] != str(number) for number in used):
        warn(
            "comparisons is an array, so its numbers were read as row positions, but they are also ids of "
            "other rows. If they are ids, pass a DataFrame with the columns winner and loser."
        )


def _positions(values: object, limit: int) -> np.ndarray:
    form = "comparisons must be an (m, 2) array of winner and loser positions"
    check_container(values, "comparisons")
    try:
        pairs = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    except (ValueError, TypeError, RuntimeError):
        raise InputError(f"{form}, with two whole numbers in every row.") from None
    if pairs.ndim and not len(pairs):
        raise InputError("comparisons holds no votes.")
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        found = f"shape {pairs.shape}" if pairs.ndim else type(values).__name__
        raise InputError(f"{form}, not {found}. For other layouts, pass a DataFrame or use read_comparisons.")
    if pairs.dtype == object:
        pairs = pd.DataFrame(pairs).infer_objects().to_numpy()
    if pairs.dtype.kind not in "iuf":
        raise InputError(
            f"{form}, not {pairs[0].tolist()}. For ids, pass a DataFrame with winner and loser columns."
        )
    check_vote_limit(len(pairs), "comparisons")
    for bad, problem in (
        (pairs != np.round(pairs), "positions must be whole numbers"),
        ((pairs < 0) | (pairs >= limit), f"positions count from 0 and must be below {limit:,}"),
    ):
        if bad.any():
            row = int(np.argmax(bad.any(axis=1)))
            raise InputError(f"comparisons, row {row}: {problem}, but it holds {pairs[row].tolist()}.")
    return np.array(pairs, dtype=np.int64, order="C")
