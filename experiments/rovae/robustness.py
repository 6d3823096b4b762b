"""The ROVAE paper's benchmark experiments: noise levels, the prior on `w`, and the tuning behind them."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from unbraid.experiments.protocol import Experiment, Run
from unbraid.experiments.rovae import figures
from unbraid.experiments.rovae.factors import as_in_paper, datasets, tuned
from unbraid.experiments.rovae.methods import METHODS, UNSUPERVISED
from unbraid.experiments.tables import markdown, pivot

_COMPARED = ("ROVAE", "VOVAE")
_LEVELS = {
    "quick": [("flip", k / 10) for k in range(5)] + [("gaussian", v) for v in (0.25, 0.5, 1.0, 2.0)],
    "paper": [("flip", k / 10) for k in range(6)]
    + [("gaussian", v) for v in (0.1, 0.25, 0.5, 1.0, 2.0, 4.0)],
}
_MEASURES = {"r2": "r²", "mig": "MIG"}
_KINDS = {"flip": "share flipped", "gaussian": "noise variance"}


def _tuning_runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    return [
        as_in_paper(dataset, method, weight, seed, split="validation")
        for dataset in datasets(budget)
        for method in _COMPARED + UNSUPERVISED
        for weight in sorted(METHODS[method].grid)
        for seed in seeds
    ]


def _tuning_report(results: pd.DataFrame) -> str:
    return markdown(pivot(results, ["method", "weight"], "dataset", "r2"))


TUNING = Experiment(
    "rovae-tuning",
    "The weights of ROVAE and its baselines, chosen on validation data",
    "r² on a validation fifth of the training subjects, cars or faces, with 20% of the votes flipped. The "
    "weight multiplies the default `alpha` for ROVAE and VOVAE. It is beta-VAE's beta, and the factor on "
    "the other penalties. `rovae-noise` uses each best weight.",
    _tuning_runs,
    _tuning_report,
    seeds={"quick": 1},
)


def _noise_runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    runs = []
    for seed in seeds:
        for dataset in datasets(budget):
            levels = _LEVELS[budget] if budget == "paper" or dataset == "Yale" else [("flip", 0.2)]
            settings = [(method, *noise) for noise in levels for method in _COMPARED]
            runs += [
                as_in_paper(
                    dataset, method, tuned(dataset, method), seed, budget=budget, kind=kind, level=level
                )
                for method, kind, level in settings + [(method, "flip", 0.2) for method in UNSUPERVISED]
            ]
    return runs


def _noise_report(results: pd.DataFrame) -> str:
    noise = results["kind"].map(_KINDS) + " " + results["level"].map("{:g}".format)
    results = results.assign(noise=noise.mask(results["method"].isin(UNSUPERVISED), "no votes"))
    compared = results[results["method"].isin(_COMPARED)]
    parts = []
    if len(compared):
        table = pivot(compared, ["dataset", "noise"], "method", "r2").add_prefix("r², ")
        table = table.join(pivot(compared, ["dataset", "noise"], "method", "mig").add_prefix("MIG, "))
        gaussian = compared[compared["method"] == "ROVAE"].assign(method="P(s < 1)")
        if len(gaussian):
            table = table.join(pivot(gaussian, ["dataset", "noise"], "method", "ignored")).fillna("")
        parts += [markdown(table), *_verdicts(compared)]
    if len(others := results[results["method"].isin(UNSUPERVISED)]):
        tables = (pivot(others, "method", "dataset", measure) for measure in _MEASURES)
        parts += ["Without votes, r² / MIG:", markdown(next(tables) + " / " + next(tables))]
    return "\n\n".join(parts)


def _verdicts(results: pd.DataFrame) -> list[str]:
    """Each of the paper's claims, and where it holds."""
    noisy = results[results["level"] > 0].pivot_table("r2", ["dataset", "noise"], "method", sort=False)
    noisy, verdicts = noisy.reindex(columns=_COMPARED).dropna(), []
    if len(noisy):
        lost = [" at ".join(key) for key in noisy.index[noisy["ROVAE"] <= noisy["VOVAE"]]]
        verdict = (
            f"holds in {len(noisy) - len(lost)} of {len(noisy)} cases"
            + f", and fails on {'; '.join(lost)}" * bool(lost)
        )
        verdicts.append(f"The claim that ROVAE has a higher r² than VOVAE on noisy votes {verdict}.")
    flips = results[(results["method"] == "ROVAE") & (results["kind"] == "flip")]
    for dataset, own in flips.groupby("dataset", sort=False):
        if len(ignored := own.groupby("level")["ignored"].mean()) > 1:
            verdict = "holds" if ignored.is_monotonic_increasing else "fails"
            verdicts.append(
                f"The claim that P(s < 1) rises with the share flipped {verdict} "
                f"on {dataset}. On 3D chairs the paper has 0.056, 0.237 and 0.421 at 0, 20 and 40% flipped."
            )
    return verdicts


def _noise_plots(results: pd.DataFrame, folder: Path) -> None:
    """Figures 5 and 6. No flips is also no Gaussian noise, and unsupervised methods see no votes."""
    swept = results.groupby("dataset")["level"].transform("nunique") > 1
    results = results[swept] if swept.any() else results
    shared = results["method"].isin(UNSUPERVISED) | (results["level"] == 0)
    measures = {name: heading for name, heading in _MEASURES.items() if name in results}
    for kind, label in _KINDS.items():
        if (shown := shared | (results["kind"] == kind)).any():
            figures.curves(results[shown], "level", label, measures, folder / f"{kind}-noise.png")


NOISE = Experiment(
    "rovae-noise",
    "ROVAE's Figures 2 and 4 to 6: r² and MIG against both kinds of noise",
    'The paper\'s conditions: `objective="paper"` and no augmentation, on the splits of '
    "`trust-calibration`. Each method has its best weight from `rovae-tuning`, which uses validation "
    "subjects; a set that was not tuned takes Yale's. The paper states no networks, so these are the "
    "compact ones.",
    _noise_runs,
    _noise_report,
    _noise_plots,
    seeds={"quick": 1, "paper": 3},
)


def _prior_runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    priors = [{"mu_w": mu_w} for mu_w in (1.0, 3.0, 30.0)] + [{"sigma_w": sigma_w} for sigma_w in (0.1, 10.0)]
    return [
        as_in_paper(dataset, "ROVAE", tuned(dataset, "ROVAE"), seed, budget=budget, **prior)
        for dataset in (datasets(budget) if budget == "paper" else ["Yale"])
        for prior in [{}, *priors]
        for seed in seeds
    ]


def _with_priors(results: pd.DataFrame) -> pd.DataFrame:
    full = results.reindex(columns=results.columns.union(["mu_w", "sigma_w"]))
    return full.fillna({"mu_w": 10.0, "sigma_w": 1.0}).sort_values(["sigma_w", "mu_w"], kind="stable")


def _prior_plots(results: pd.DataFrame, folder: Path) -> None:
    results = _with_priors(results)
    for varied, fixed in (("mu_w", "sigma_w == 1"), ("sigma_w", "mu_w == 10")):
        if len(shown := results.query(fixed)):
            figures.curves(shown, varied, varied, {"r2": "r²"}, folder / f"{varied}.png", log=True)


PRIOR = Experiment(
    "rovae-prior",
    "ROVAE's Figure 3: r² against the prior on w",
    "As `rovae-noise`, with 20% flipped. The quick budget has Yale alone.",
    _prior_runs,
    lambda results: markdown(pivot(_with_priors(results), ["mu_w", "sigma_w"], "dataset", "r2")),
    _prior_plots,
    seeds={"quick": 1, "paper": 3},
)
