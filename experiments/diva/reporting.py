"""Tables of scores. A score is one measure, indexed by held-out domain and seed."""

from collections.abc import Mapping, Sequence

import pandas as pd

from unbraid.experiments import tables


def scores(results: pd.DataFrame, measure: str, **settings: object) -> pd.Series:
    """One measure of the finished runs that have these settings. Domains are text, as in a mixed CSV file."""
    table = results.reindex(columns=list({"held_out", "seed", measure, *settings}))
    for name, value in settings.items():
        table = table[table[name] == value]
    return table.astype({"held_out": str}).set_index(["held_out", "seed"])[measure].dropna().astype(float)


def at(values: pd.Series, domain: object) -> str:
    """The score in one held-out domain, with its standard error over seeds."""
    return tables.mean_and_error(values[values.index.get_level_values("held_out") == str(domain)], 1)


def mean(values: pd.Series, n_domains: int, digits: int = 1) -> str:
    """The mean over the domains, with its standard error over those seeds that have all `n_domains`."""
    by_seed = values.groupby(level="seed")
    return tables.mean_and_error(by_seed.mean()[by_seed.size() == n_domains], digits)


def lead(name: str, values: pd.Series, rival: str, rival_values: pd.Series) -> str:
    """Says which of two methods is better, fit by fit. Within two standard errors is a tie."""
    gaps = (values - rival_values).dropna()
    if gaps.empty:
        return ""
    winner, loser = (name, rival) if gaps.mean() > 0 else (rival, name)
    size = tables.mean_and_error(gaps if gaps.mean() > 0 else 0.0 - gaps, 1)
    if gaps.mean() == 0 or abs(gaps.mean()) <= 2 * gaps.sem():
        return f"{name} ties with {rival}."
    return (
        f"{winner[0].upper()}{winner[1:]} leads {loser} by {size}{' in one pair of fits' * (len(gaps) == 1)}."
    )


def table(caption: str, rows: Mapping[str, list[str]], columns: Sequence[str]) -> str:
    """The rows that have a result. Empty if none has."""
    cells = {name: row for name, row in rows.items() if any(row)}
    if not cells:
        return ""
    frame = pd.DataFrame(list(cells.values()), pd.Index(list(cells), name="method"), list(columns))
    return f"**{caption}**\n\n{tables.markdown(frame)}"


def sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
