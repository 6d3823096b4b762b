"""Markdown tables of results."""

from collections.abc import Mapping, Sequence

import pandas as pd


def mean_and_error(values: pd.Series, digits: int = 2) -> str:
    """The mean, and its standard error where there are several values that differ."""
    values = values.dropna()
    if values.empty:
        return ""
    return f"{values.mean():.{digits}f}" + (f" ± {values.sem():.{digits}f}" if values.nunique() > 1 else "")


def pivot(
    results: pd.DataFrame, rows: str | Sequence[str], columns: str, value: str, digits: int = 2
) -> pd.DataFrame:
    """`mean_and_error` of one measure, in the order in which the settings first occur."""
    keys = [rows] if isinstance(rows, str) else list(rows)
    cells = results.groupby([*keys, columns], sort=False)[value].agg(mean_and_error, digits=digits)
    order = cells.index.droplevel(-1).unique()
    return cells.unstack(columns).reindex(index=order, columns=results[columns].unique()).fillna("")


def by_measure(
    results: pd.DataFrame, rows: str | Sequence[str], measures: Mapping[str, str], digits: int = 2
) -> pd.DataFrame:
    """`mean_and_error` of several measures, under the headings that `measures` gives them."""
    present = [name for name in measures if name in results]
    groups = results.groupby([rows] if isinstance(rows, str) else list(rows), sort=False)
    return groups[present].agg(lambda values: mean_and_error(values, digits)).rename(columns=dict(measures))


def markdown(table: pd.DataFrame) -> str:
    """The table with its index as the leading columns."""
    flat = table.reset_index()
    head = [str(name)[:1].upper() + str(name)[1:] if name in table.index.names else name for name in flat]
    lines = [head, ["---"] * flat.shape[1], *flat.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(_cell(value) for value in line)} |" for line in lines)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return "" if pd.isna(value) else f"{value:g}"
    return str(value)
