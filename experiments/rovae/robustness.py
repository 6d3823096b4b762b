"""The ROVAE paper's benchmark experiments: noise levels, the prior on `w`, and the tuning behind them."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from unbraid.experiments.protocol import Experiment, Run, recorded
from unbraid.experiments.rovae import figures
from unbraid.experiments.rovae.factors import SPLITS, augmented, datasets, run, tuned
from unbraid.experiments.rovae.methods import METHODS, SUPERVISED, UNSUPERVISED
from unbraid.experiments.tables import markdown, pivot

AIMS = {"Yale": 0.90, "cars": 0.70, "UTKFace": 0.50}
_LEVELS = {
    "quick": [("flip", 0.0), ("flip", 0.2), ("flip", 0.4), ("gaussian", 1.0)],
    "paper": [("flip", k / 10) for k in range(6)]
    + [("gaussian", v) for v in (0.1, 0.25, 0.5, 1.0, 2.0, 4.0)],
}
_MEASURES = {"r2": "r²", "mig": "MIG"}
_KINDS = {"flip": "share flipped", "gaussian": "noise variance"}


def _tuning_runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    return [
        augmented(dataset, method, weight, seed, split="validation")
        for dataset in datasets(budget)
        for method in SUPERVISED + UNSUPERVISED
        for weight in sorted(METHODS[method].grid)
        for seed in seeds
    ]


def _tuning_report(results: pd.DataFrame) -> str:
    return markdown(pivot(results, ["method", "weight"], "dataset", "r2"))


TUNING = Experiment(
    "rovae-tuning",
    "The weights of ROVAE and its baselines, chosen on validation data",
    "r² on a validation fifth of the training subjects, cars or faces, with 20% of the votes flipped. The "
    "weight multiplies the default `alpha` for ROVAE, the mixture and VOVAE. It is the weight decay of the "
    "ranker, beta-VAE's beta, and the factor on the other penalties. `rovae-noise` uses each best weight.",
    _tuning_runs,
    _tuning_report,
    seeds={"quick": 1},
)


def _noise_runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    runs = []
    for dataset in datasets(budget):
        for seed in seeds if budget == "paper" or dataset == "Yale" else seeds[:1]:
            levels = _LEVELS[budget] if budget == "paper" or seed == seeds[0] else [("flip", 0.2)]
            runs += [
                augmented(dataset, method, tuned(dataset, method), seed, budget, kind, level)
                for kind, level in levels
                for method in SUPERVISED
            ]
            runs += [
                augmented(dataset, method, tuned(dataset, method), seed, budget) for method in UNSUPERVISED
            ]
    return runs


def _verdicts(at_20: pd.DataFrame) -> str:
    lines = []
    for dataset, own in at_20.groupby("dataset", sort=False):
        means = own.groupby("method")[[name for name in _MEASURES if name in own]].mean()
        trusting = means[means.index.isin(["ROVAE", "mixture"])]
        if trusting.empty:
            continue
        tried = recorded("rovae-tuning").query("dataset == @dataset and method in @trusting.index")
        best = tried.loc[tried["r2"].idxmax(), "method"] if len(tried) else trusting.index[0]
        r2, aim = trusting.loc[best, "r2"], AIMS.get(str(dataset))
        line = f"- {dataset}: the better trust model on validation data is {best}, with r² {r2:.2f}"
        line += f", which {'meets' if r2 >= aim else 'misses'} the aim of {aim:.2f}." if aim else "."
        for measure in means:
            others = means[measure].drop(trusting.index)
            if rivals := list(others.index[others >= trusting.loc[best, measure]]):
                line += f" As good or better in {_MEASURES[measure]}: {', '.join(rivals)}."
            elif others.notna().any():
                line += f" It leads every method without a trust model in {_MEASURES[measure]}."
        gaussian, plain = (means.reindex([method]).iloc[0] for method in ("ROVAE", "VOVAE"))
        if lost := [_MEASURES[measure] for measure in means if gaussian[measure] <= plain[measure]]:
            line += f" Against the paper's claim, ROVAE does not beat VOVAE in {' or '.join(lost)}."
        lines.append(line)
    return "\n".join(lines)


def _falling_trust(gaussian: pd.DataFrame) -> str:
    means = gaussian.groupby(["dataset", "level"])["ignored"].mean()
    falling = [str(name) for name, own in means.groupby("dataset") if not own.is_monotonic_increasing]
    verdict = f"The paper's claim that it rises with the share flipped does not hold on {', '.join(falling)}."
    return verdict if falling else ""


def _noise_report(results: pd.DataFrame) -> str:
    at_20 = results[(results["kind"] == "flip") & (results["level"] == 0.2)]
    parts = []
    for measure, heading in _MEASURES.items():
        if measure in at_20 and len(at_20):
            parts += [f"{heading} with 20% flipped:", markdown(pivot(at_20, "method", "dataset", measure))]
    parts.append(_verdicts(at_20))
    by_level = results[results["method"].isin(SUPERVISED)]
    by_level = by_level.assign(
        noise=by_level["kind"].map(_KINDS) + " " + by_level["level"].map("{:g}".format)
    )
    if len(by_level):
        parts += ["r² by noise:", markdown(pivot(by_level, ["dataset", "noise"], "method", "r2"))]
    gaussian = results[(results["method"] == "ROVAE") & (results["kind"] == "flip")]
    if len(gaussian):
        table = pivot(gaussian.assign(percent=100 * gaussian["ignored"]), "dataset", "level", "percent", 1)
        parts += [
            "ROVAE's P(s < 1) in percent, by share flipped. The paper's Figure 4 has 5.6, 23.7 and 42.1 on "
            "3D chairs with 0, 20 and 40% flipped.",
            markdown(table),
            _falling_trust(gaussian),
        ]
    return "\n\n".join(part for part in parts if part)


def _noise_plots(results: pd.DataFrame, folder: Path) -> None:
    """Figures 5 and 6. No flips is also no Gaussian noise, and unsupervised methods see no votes."""
    shared = results["method"].isin(UNSUPERVISED) | (results["level"] == 0)
    measures = {name: heading for name, heading in _MEASURES.items() if name in results}
    for kind, label in _KINDS.items():
        if (shown := shared | (results["kind"] == kind)).any():
            figures.curves(results[shown], "level", label, measures, folder / f"{kind}-noise.png")


NOISE = Experiment(
    "rovae-noise",
    "ROVAE's Figures 2 and 4 to 6: r² and MIG against both kinds of noise",
    f"{SPLITS} All methods share the encoder, the steps and the augmentation (zoom and jitter, "
    "and mirroring for ages), with weights from `rovae-tuning`. "
    "The ranker is the encoder without a decoder. The quick budget has 32x32 images, several seeds on Yale "
    "with 20% flipped and one elsewhere. The paper states no networks, so the paper budget is 64x64 images, "
    "20,000 steps and 3D chairs too. The compact networks confuse a car's front with its back. That limits "
    "r², and lets a latent for the car's width earn MIG without any r².",
    _noise_runs,
    _noise_report,
    _noise_plots,
    seeds={"quick": 3, "paper": 3},
)


def _prior_runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    priors = [{"mu_w": mu_w} for mu_w in (1.0, 3.0, 30.0)] + [{"sigma_w": sigma_w} for sigma_w in (0.1, 10.0)]
    return [
        run(dataset, "ROVAE", 1.0, seed, budget, **prior)  # type: ignore[arg-type]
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
    f"{SPLITS} 20% are flipped, and all other settings are the defaults. The quick budget has Yale alone.",
    _prior_runs,
    lambda results: markdown(pivot(_with_priors(results), ["mu_w", "sigma_w"], "dataset", "r2")),
    _prior_plots,
    seeds={"quick": 1, "paper": 3},
)
