"""The experiment that chooses each method's weights, and the reading of its choice."""

from collections.abc import Sequence
from statistics import fmean

import pandas as pd

from unbraid.experiments import protocol
from unbraid.experiments.diva import fits
from unbraid.experiments.diva.methods import SMOOTHED, library_defaults
from unbraid.experiments.diva.rivals import RIVALS

NAME = "diva-tuning"
SMOOTHING = 0.05  # checked on the tuning split, and tuned for no method
WEIGHTS = {
    "gamma_factor": "gamma × {:g}",
    "beta": "beta = {:g}",
    "rate_factor": "learning rate × {:g}",
    "epsilon": "epsilon = {:g}",
}

# Unlabelled rows reach the class through the KL of z_y, so they count for more as beta grows.
_WITH_UNLABELLED_ROWS = [{}, {"beta": 16.0}, {"beta": 64.0}, {"beta": 256.0}, {"beta": 1024.0}]

#: Candidates by case and method. Each list starts with the defaults, which win a tie.
GRID: dict[tuple[str, str], list[dict[str, float]]] = {
    ("labelled", "DIVA"): [{}, {"gamma_factor": 0.25}, {"gamma_factor": 4.0}, {"beta": 16.0}],
    ("labelled", "plain"): [{}, {"rate_factor": 0.3}, {"rate_factor": 3.0}],
    ("labelled", "DA"): [{}, {"epsilon": 0.01}, {"epsilon": 0.1}, {"epsilon": 1.0}],
    ("few-labels", "DIVA"): _WITH_UNLABELLED_ROWS,
    ("few-labels", "plain"): [{}, {"rate_factor": 0.3}, {"rate_factor": 3.0}],
    ("unlabelled-65", "DIVA"): _WITH_UNLABELLED_ROWS,
}


def chosen(method: str, case: str, budget: str) -> dict[str, float]:
    """The weights for a fit: the paper's for its budget, else the recorded best, else the defaults."""
    if budget == "paper":
        return {"epsilon": 0.01} if method == "DA" and case.startswith("unlabelled") else {}
    if method.startswith(SMOOTHED):  # an unlabelled angle and its absence get the same weights
        own = chosen(method.removeprefix(SMOOTHED), case if case == "few-labels" else "labelled", budget)
        return own | {"smoothing": SMOOTHING}
    if method in RIVALS:
        return {}
    method = "DIVA" if method == "single-latent" else method
    case = "unlabelled-65" if case.startswith(("unlabelled", "plus")) else case
    return _best(
        protocol.recorded(NAME).to_dict("records"), case if (case, method) in GRID else "labelled", method
    )


def _scores(rows: list[dict], case: str, method: str, candidate: dict[str, float]) -> list[float]:
    """A candidate's validation accuracy for each seed. In `rows`, a weight left at its default is missing."""
    return [
        row["validation"]
        for row in rows
        if (row["case"], row["method"]) == (case, method)
        and {name: row[name] for name in WEIGHTS if pd.notna(row.get(name))} == candidate
    ]


def _best(rows: list[dict], case: str, method: str) -> dict[str, float]:
    return max(GRID[case, method], key=lambda candidate: fmean(_scores(rows, case, method, candidate) or [0]))


def _runs(budget: str, seeds: Sequence[int]) -> list[protocol.Run]:
    steps = library_defaults("compact", (1, 28, 28), 5000)["max_steps"]
    return [
        protocol.Run(fits.mnist_validation, {"method": method, "case": case, "seed": seed} | candidate, steps)
        for (case, method), candidates in GRID.items()
        for candidate in candidates
        for seed in seeds
    ]


def _report(results: pd.DataFrame) -> str:
    found = results.to_dict("records")
    choices = [
        f"{WEIGHTS[name].format(value)} for {method} ({case})"
        for case, method in GRID
        for name, value in _best(found, case, method).items()
    ]
    return f"Chosen: {'; '.join(choices) or 'the defaults'}."


EXPERIMENT = protocol.Experiment(
    NAME,
    "The weights for DIVA's paper loss and its baselines",
    "Candidates train on other digits at 5° to 65°, and are scored at 80°.",
    _runs,
    _report,
    seeds={"quick": 1},
)
