"""Tables and verdicts. Both work on scores: one measure, indexed by held-out domain and seed."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from unbraid.data.benchmarks import MALARIA_PATIENTS
from unbraid.data.benchmarks.digits import ANGLES
from unbraid.experiments import tables

Quoted = Mapping[str, list[str]]

#: Column headings by held-out domain. Domains are text, as they are in a CSV file that mixes both kinds.
ANGLE_COLUMNS = {str(angle): f"{angle}°" for angle in ANGLES}
PATIENT_COLUMNS = {patient: patient for patient in MALARIA_PATIENTS}

READING = (
    "A cell's standard error is over seeds, and a mean's is over the held-out domains, as in the paper. "
    "Methods are compared fit by fit, and a gap within two standard errors counts as a tie."
)


def scores(results: pd.DataFrame, measure: str, **settings: Any) -> pd.Series:
    """One measure of the finished runs that have these settings."""
    table = results.reindex(columns=list({"held_out", "seed", measure, *settings}))
    for name, value in settings.items():
        table = table[table[name] == value]
    return table.astype({"held_out": str}).set_index(["held_out", "seed"])[measure].dropna().astype(float)


def domain_means(values: pd.Series) -> pd.Series:
    return values.groupby(level="held_out", sort=False).mean()


def table(
    caption: str, rows: Mapping[str, list[str]], columns: Sequence[str], quoted: Quoted | None = None
) -> str:
    """The rows that have a result, above the paper's. Empty if none has."""
    cells = {name: row for name, row in rows.items() if any(row)}
    if not cells:
        return ""
    cells |= {f"*{name}, quoted*": row for name, row in (quoted or {}).items()}
    frame = pd.DataFrame(list(cells.values()), pd.Index(list(cells), name="method"), list(columns))
    return f"**{caption}**\n\n{tables.markdown(frame)}"


def domain_table(
    caption: str, rows: Mapping[str, pd.Series], domains: Mapping[str, str], quoted: Quoted | None = None
) -> str:
    """A column for each held-out domain, and their mean once all are there."""

    def cells(values: pd.Series) -> list[str]:
        held_out, means = values.index.get_level_values("held_out"), domain_means(values)
        mean = tables.mean_and_error(means, 1) if len(means) == len(domains) else ""
        return [*(tables.mean_and_error(values[held_out == domain], 1) for domain in domains), mean]

    return table(
        caption, {name: cells(row) for name, row in rows.items()}, [*domains.values(), "Mean"], quoted
    )


def gains(first: pd.Series, second: pd.Series) -> pd.Series:
    """By how much `first` leads, for each held-out domain and seed that both have."""
    return (first - second).dropna()


def comparison(name: str, values: pd.Series, rival: str, rival_values: pd.Series) -> str:
    """A list item that says which of two methods is better, and in which domains the rival holds its own."""
    gaps = gains(values, rival_values)
    if gaps.empty:
        return ""
    lead = gaps.mean()
    winner, loser = (name, rival) if lead > 0 else (rival, name)
    size = f"{tables.mean_and_error(gaps if lead > 0 else 0.0 - gaps)} points"
    if lead == 0 or abs(lead) <= 2 * gaps.sem():
        verdict = f"{rival} is as good as {name}" + f" ({winner} leads by {size})" * bool(lead)
    elif len(gaps) == 1:
        verdict = f"{winner} is ahead of {loser} by {size} in one pair of fits, which gives no standard error"
    else:
        verdict = f"{winner} beats {loser} by {size}"
    means = domain_means(gaps)
    if len(means) > 1 and (means <= 0).any():
        matched = ", ".join(ANGLE_COLUMNS.get(domain, domain) for domain in means.index[means <= 0])
        verdict += f"; {rival} is level or ahead at {matched}"
    return f"- {verdict}."


def against_baselines(by_method: Mapping[str, pd.Series]) -> str:
    """DIVA compared with each of the other methods."""
    rivals = [method for method in by_method if method != "DIVA"]
    return items(*(comparison("DIVA", by_method["DIVA"], rival, by_method[rival]) for rival in rivals))


def aim(what: str, values: pd.Series, target: float, n_domains: int) -> str:
    """Whether the mean over all `n_domains` held-out domains reaches `target`."""
    means = domain_means(values)
    if len(means) < n_domains:
        outcome = f"not judged, with {len(means)} of {n_domains} held-out domains run"
    else:
        outcome = f"**{'met' if round(means.mean(), 6) >= target else 'missed'}**, with {means.mean():.2f}"
    return f"The aim for {what} is at least {target}: {outcome}."


def items(*lines: str) -> str:
    return "\n".join(filter(None, lines))


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
