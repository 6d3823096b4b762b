"""Comparisons drawn from an ordinal grade, as the ROVAE paper does for disease stages."""

from collections.abc import Collection, Sequence
from typing import cast

import numpy as np
import pandas as pd

from unbraid.data.containers import as_pandas
from unbraid.data.errors import Argument, InputError, naming
from unbraid.data.labels.codes import Values, factorize_values, is_ordered
from unbraid.data.tables.cells import cell_text
from unbraid.data.votes.sets import Comparisons, check_vote_limit


def comparisons_from_grades(
    grades: Collection,
    n: int,
    *,
    random_state: int | np.random.Generator | None = None,
    ids: Sequence[object] | None = None,
    order: Sequence[object] | None = None,
) -> Comparisons:
    """Draw `n` distinct pairs uniformly from those with different grades. The higher grade wins.

    Args:
        grades: One for each item. Items with None, NaN or empty text are left out.
        ids: The items' ids. By default a Series' index, or else "0", "1", ...
        order: The grades from lowest to highest. Text needs it, unless it is an ordered categorical.

    Returns:
        The simulated votes.
    """
    if isinstance(n, bool) or not isinstance(n, int | np.integer) or n < 1:
        raise InputError(Argument("n", n), "must be a whole number of comparisons, at least 1.")
    check_vote_limit(n, "n")
    if not hasattr(grades, "__len__"):
        raise InputError(f"grades must be a list, array or Series, not {type(grades).__name__}.")
    source = ids if ids is not None else grades.index if isinstance(grades, pd.Series) else range(len(grades))
    names = [cell_text(name) for name in source]
    grades = cast(Collection, as_pandas(grades))
    if len(set(names)) < len(names):
        raise InputError(naming("The ids of the grades repeat. Give each item its own with {ids=}."))
    ranks = _ranks(grades, len(names), order)

    # With the items sorted by grade, each beats a prefix of the others. That numbers all the pairs.
    graded = np.flatnonzero(ranks >= 0)
    items = graded[np.argsort(ranks[graded], kind="stable")]
    beaten = np.searchsorted(ranks[items], ranks[items])
    ends, total = np.cumsum(beaten), int(beaten.sum())
    if n > total:
        remedy = "Ask for fewer." if total else "At least two different grades are needed."
        raise InputError(f"n={n:,}, but only {total:,} pairs of items differ in grade. {remedy}")
    drawn = np.random.default_rng(random_state).choice(total, size=n, replace=False)
    winners = np.searchsorted(ends, drawn, side="right")
    losers = drawn - (ends - beaten)[winners]
    codes, used = pd.factorize(items[np.column_stack([winners, losers])].ravel())
    notes = (
        f"Drawn from the {total:,} pairs that differ in grade; the higher grade wins.",
        f"Items left out for lack of a grade: {len(names) - len(graded):,}.",
    )
    return Comparisons(
        [names[item] for item in used],
        codes.reshape(-1, 2),
        tie=np.zeros(n, dtype=bool),
        lines=np.arange(n),
        name="grades",
        unit="pair",
        notes=notes,
    )


def _ranks(grades: Values, count: int, order: Sequence[object] | None) -> np.ndarray:
    codes, values = factorize_values(grades, count, "grades")
    if order is None:
        if not is_ordered(grades) and not all(isinstance(value, int | float) for value in values):
            raise InputError(
                f"The grades {values[:6]} are not numbers.", naming("List them, lowest first, with {order=}.")
            )
        return codes
    rank = {cell_text(grade).casefold(): position for position, grade in enumerate(order)}
    if len(rank) < len(order):
        raise InputError(Argument("order", list(order)), "names a grade twice.")
    ranks = [rank.get(cell_text(value).casefold(), -1) for value in values]
    if -1 in ranks:
        code = ranks.index(-1)
        raise InputError(
            f"grades, row {np.argmax(codes == code)}: {values[code]!r} is not in order={list(order)}."
        )
    return np.array([*ranks, -1])[codes]
