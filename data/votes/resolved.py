"""Pairs or choices in any accepted form, as positions among the items that a model sees."""

import inspect
import os
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from unbraid.data.containers import as_pandas, check_container
from unbraid.data.errors import Argument, InputError, warn
from unbraid.data.ids import natural_key
from unbraid.data.tables.table import Dialect, Table, TableSource
from unbraid.data.votes.choice_reader import read_choices
from unbraid.data.votes.choices import Choices
from unbraid.data.votes.columns import NotPairs
from unbraid.data.votes.comparisons import Comparisons, check_vote_limit
from unbraid.data.votes.reader import read_comparisons

MAX_UNNAMED_ITEMS = 10_000_000
"""The most items that an array of positions may imply when there are no features."""


def swapped(pairs: np.ndarray, where: np.ndarray) -> np.ndarray:
    """`pairs`, with the two items exchanged in the rows that `where` marks."""
    if not where.any():
        return pairs
    return np.where(where[:, None], pairs[:, ::-1], pairs)


def as_votes(given: object) -> object:
    """The votes in a file or in any library's data frame. Anything else is returned as it is."""
    source = as_pandas(given)
    return read_votes(source) if isinstance(source, str | os.PathLike | pd.DataFrame | Table) else given


def read_votes(source: TableSource, **options: object) -> Comparisons | Choices:
    """Read pairs, or choices if the options or the headers are those of choices.

    Args:
        source: Anything that `read_table` reads.
        options: Those of `read_comparisons`, or those of `read_choices`.

    Returns:
        The result of that reader.
    """
    given: dict = {name: value for name, value in options.items() if value is not None}
    of_pairs = inspect.signature(read_comparisons).parameters
    of_choices = inspect.signature(read_choices).parameters
    for_pairs = [name for name in given if name not in of_choices and name not in Dialect.__annotations__]
    for_choices = [name for name in given if name in of_choices and name not in of_pairs]
    if for_pairs and for_choices:
        pairs, choices = Argument(for_pairs[0]), Argument(for_choices[0])
        raise InputError(pairs, "is for pairs, and", choices, "is for choices among several. Leave one out.")
    if not for_choices:
        try:
            return read_comparisons(source, **given)
        except NotPairs:
            if for_pairs:
                raise
    return read_choices(source, **given)


def resolve_votes(
    comparisons: TableSource | Comparisons | Choices | ArrayLike,
    item_ids: Sequence[str] | None,
    *,
    skip_unknown: bool = False,
) -> Comparisons | Choices:
    """Votes as positions among `item_ids`, or else among their own items in natural order.

    An (m, 2) array, tensor or list holds the positions of winners and losers. Anything else holds ids.
    """
    votes = as_votes(comparisons)
    if not isinstance(votes, Comparisons | Choices):
        return _from_array(votes, item_ids)
    if item_ids is None:
        item_ids = sorted(votes.ids, key=natural_key)
    return votes.on_items(item_ids, skip_unknown=skip_unknown)


def at_positions(pairs: np.ndarray, ids: list[str]) -> Comparisons:
    """Votes without ties or annotators, from the positions in `ids` of their winners and losers."""
    return Comparisons(ids, pairs, np.zeros(len(pairs), bool), lines=np.arange(len(pairs)), unit="row")


def _from_array(values: object, item_ids: Sequence[str] | None) -> Comparisons:
    if item_ids is None:
        pairs = _positions(values, MAX_UNNAMED_ITEMS)
        return at_positions(pairs, [str(number) for number in range(pairs.max() + 1)])
    pairs = _positions(values, len(item_ids))
    ids = [str(name) for name in item_ids]
    used = np.unique(pairs).tolist()
    known = set(ids)
    if all(str(number) in known for number in used) and any(ids[number] != str(number) for number in used):
        warn(
            "comparisons is an array, so its numbers were read as row positions, but they are also ids of "
            "other rows. If they are ids, pass a DataFrame with the columns winner and loser."
        )
    return at_positions(pairs, ids)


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
