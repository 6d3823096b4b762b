"""What else may sway a vote, such as playing at home or the length of an answer, as numbers."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from unbraid.data.errors import Argument, InputError
from unbraid.data.tables.cells import FLAGS, MISSING, cell_text, each_distinct
from unbraid.data.tables.numbers import parse_numbers
from unbraid.data.tables.table import Table, table_of_frame
from unbraid.data.votes.sets import VoteSet

Covariate: TypeAlias = str | Sequence[str]
"""A column, `"column=value"`, or a pair of columns."""


def read_covariates(
    source: pd.DataFrame | VoteSet,
    covariates: str | Sequence[Covariate],
    *,
    allow_constant: bool = False,
) -> tuple[list[str], np.ndarray]:
    """Turn columns that stand beside the votes into numbers that favour the left item.

    Args:
        source: Votes, or their `extra` columns. With `Comparisons` or `Choices`, errors name the file's line.
        covariates: Each is one of these:
            a column of numbers, true and false, or yes and no, such as `"home"`;
            a pair of columns, `("length_a", "length_b")` or `"length_a - length_b"`, for their difference;
            `"neutral=false"`, which is 1 where the column has that value and 0 elsewhere.
        allow_constant: Accept a covariate that is the same in every row, as it may be in predictions.

    Returns:
        The covariates' names, which can be given as `covariates` again, and an (m, c) array of floats.

    Example:
        >>> read_covariates(pd.DataFrame({"a": [5, 2], "b": [3, 3]}), [("a", "b")])
        (['a - b'], array([[ 2.],
               [-1.]]))
    """
    wanted = [covariates] if isinstance(covariates, str) else list(covariates)
    if not wanted:
        return [], np.zeros((len(source), 0))
    table = _table(source)
    if not table.labels:
        raise InputError(
            f"The votes have no column for the covariate {wanted[0]!r}. Give a table that holds it "
            "beside the items and the outcome."
        )
    columns: dict[str, np.ndarray] = {}
    for covariate in wanted:
        name, values = _read(table, covariate)
        if name in columns:
            raise InputError(Argument("covariates"), f"names {name!r} twice.")
        if not allow_constant and len(values) and (values == values[0]).all():
            raise InputError(
                f"{table.name}: the covariate {name!r} is {values[0]:g} in every row, so its effect cannot "
                "be told from a preference for one side. Leave it out."
            )
        columns[name] = values
    return list(columns), np.column_stack(list(columns.values()))


def read_columns(votes: VoteSet, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Some of the votes' `extra` columns as text, with any numbers written plainly."""
    table = _table(votes)
    columns = {}
    for name in names:
        numbers = parse_numbers(table, name)
        columns[name] = table.cells(name) if numbers is None else each_distinct(cell_text, numbers)
    return columns


def _table(source: pd.DataFrame | VoteSet) -> Table:
    if isinstance(source, pd.DataFrame):
        return table_of_frame(source, "the table of votes", np.arange(len(source)), "row")
    extra = pd.DataFrame() if source.extra is None else source.extra
    return table_of_frame(extra, source.name, source.lines, source.unit)


def _read(table: Table, covariate: Covariate) -> tuple[str, np.ndarray]:
    if isinstance(covariate, str) and covariate not in table.labels and covariate.count(" - ") == 1:
        covariate = covariate.split(" - ")
    if isinstance(covariate, str):
        return _column(table, covariate)
    is_pair = isinstance(covariate, list | tuple) and len(covariate) == 2
    if not is_pair or not all(isinstance(name, str) for name in covariate):
        raise InputError(Argument("covariates"), f"holds {covariate!r}. Give a header, or a pair of headers.")
    left_name, left = _column(table, covariate[0])
    right_name, right = _column(table, covariate[1])
    return f"{left_name} - {right_name}", left - right


def _column(table: Table, name: str) -> tuple[str, np.ndarray]:
    header, equals, value = (name, "", "") if name in table.labels else name.partition("=")
    if header.strip().isdecimal() and header not in table.labels:
        raise InputError(f"{table.name}: name the covariate {header} by its header: {table.listing()}.")
    label = table.column(header)
    cells = table.cells(label)
    missing = each_distinct(lambda cell: cell.lower() in MISSING, cells)
    for row in np.flatnonzero(cells == "" if equals else missing)[:1]:
        raise InputError(
            f"{table.where(row)}: the covariate {label!r} is missing. Fill it in, or drop the row."
        )
    if equals:
        matches = each_distinct(lambda cell: _value(cell) == _value(value), cells)
        return f"{label}={value}", matches.astype(float)
    flags = each_distinct(lambda cell: float(FLAGS.get(cell.casefold(), np.nan)), cells)
    numbers = parse_numbers(table, label) if np.isnan(flags).any() else flags
    if numbers is None:
        row = int(np.isnan(flags).argmax())
        raise InputError(
            f"{table.where(row)}: the covariate {label!r} is {cells[row]!r}, which is not a number, true or "
            f"false. For the effect of one value, name the covariate {f'{label}={cells[row]}'!r}."
        )
    return label, numbers


def _value(text: str) -> str | bool:
    """One spelling for `FALSE`, `no` and `0`."""
    folded = cell_text(text).casefold()
    return FLAGS.get(folded, folded)
