"""The experiment that chooses each method's weights, and the reading of its choice."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import pandas as pd

from unbraid.experiments import protocol, tables
from unbraid.experiments.diva import fits
from unbraid.experiments.diva.methods import PAPER_EPSILON, SMOOTHED, library_defaults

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
    method = "DIVA" if method == "single-latent" else method
    case = "unlabelled-65" if case.startswith(("unlabelled", "plus")) else case
    return _best(
        protocol.recorded(NAME).to_dict("records"), case if (case, method) in GRID else "labelled", method
    )


def _scores(rows: list[Any], case: str, method: str, candidate: dict[str, float]) -> list[float]:
    """A candidate's validation accuracy for each seed. In `rows`, a weight left at its default is missing."""
    return [
        row["validation"]
        for row in rows
        if (row["case"], row["method"]) == (case, method)
        and {name: row[name] for name in WEIGHTS if pd.notna(row.get(name))} == candidate
    ]


def _best(rows: list[Any], case: str, method: str) -> dict[str, float]:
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
    rows = [
        {
            "case": case,
            "method": method,
            "Weights": ", ".join(WEIGHTS[name].format(value) for name, value in candidate.items())
            or "defaults",
            "Validation accuracy": tables.mean_and_error(pd.Series(scores)),
            "Chosen": "yes" if candidate == _best(found, case, method) else "",
        }
        for (case, method), candidates in GRID.items()
        for candidate in candidates
        if (scores := _scores(found, case, method, candidate))
    ]
    return tables.markdown(pd.DataFrame(rows).set_index(["case", "method"])) if rows else ""


EXPERIMENT = protocol.Experiment(
    NAME,
    "The weights of DIVA and its baselines, chosen on validation data",
    "Each candidate trains on MNIST digits at 5°, 20°, 35°, 50° and 65°, and is scored at 80° on the same "
    "digits and on as many unseen ones. No other experiment uses these digits or these angles. Factors are "
    f"multiples of the library's defaults; DA's epsilon is {PAPER_EPSILON} by default, as in the paper. The "
    "quick budget of the other experiments, malaria included, takes the best candidates of the project's "
    "recorded run. Few labels have a choice of their own, and so have all other fits with "
    "unlabelled rows, chosen with 65° unlabelled.",
    _runs,
    _report,
    seeds={"quick": 1},
)
