"""What else DIVA offers in a new site: familiarity, corrected rows, pixels, and what all that costs."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

from unbraid.data import benchmarks
from unbraid.data.benchmarks import DomainSet
from unbraid.diva.estimator import DIVA
from unbraid.diva.logistic import fit_logistic, log_normalised
from unbraid.experiments import tables
from unbraid.experiments.diva import reporting, splits
from unbraid.experiments.diva.site_splits import HELD_OUT, arguments_for, split, variable_genes
from unbraid.experiments.diva.sites import in_site
from unbraid.experiments.protocol import Bench, Experiment, Measures, Run, library

_STRANGE = {"held_out_rows": "held-out", "shuffled": "shuffled", "noise": "noise", "empty": "empty"}
_CORRECTIONS = ("none", "DIVA", "DIVA, trained on one condition", "DIVA, no labels", "Harmony")
_ANGLES = (75, 105)


def _fit(bench: Bench, rows: DomainSet, seed: int, **arguments: object) -> DIVA:
    return DIVA(**bench.estimator_arguments(seed, **arguments)).fit(rows.x, rows.y, rows.d)


def _quarter_out(rows: DomainSet, random: np.random.Generator) -> tuple[DomainSet, DomainSet]:
    out = random.random(len(rows)) < 0.25
    return rows.take(~out), rows.take(out)


def strange_rows(bench: Bench, *, data: str, seed: int) -> Measures:
    """The percentage of rows of each kind whose familiarity is under 0.05. Counts are also thinned."""
    random = np.random.default_rng(seed)
    training, test = _quarter_out(split(data, HELD_OUT[data][0])[0], random)
    diva = _fit(bench, training, seed, calibrate=False, **arguments_for(data))
    noise = random.uniform(np.nanmin(training.x, 0), np.nanmax(training.x, 0), test.x.shape)
    kinds = {"held_out_rows": test.x, "shuffled": random.permuted(test.x, axis=1)}
    kinds["noise"] = noise.round() if data == "counts" else noise
    kinds["empty"] = 0 * test.x if data in ("cells", "counts") else np.nan * test.x
    found = {name: 100 * float(np.mean(diva.familiarity(x) < 0.05)) for name, x in kinds.items()}
    if data == "counts":
        logistic = fit_logistic(log_normalised(training.x), training.y)
        for name, x in (("full", test.x), ("tenth", random.binomial(test.x.astype(int), 0.1))):
            found[f"diva_{name}"] = 100 * diva.score(x, test.y)
            found[f"logistic_{name}"] = 100 * logistic.score(log_normalised(x), test.y)
    return found


def unseen_type(bench: Bench, *, cell_type: int, seed: int) -> Measures:
    """How well familiarity tells a cell type that training lacked from held-out cells of the others."""
    cells = benchmarks.kang()
    new = cells.y == np.unique(cells.y)[cell_type]
    known = ~new & (np.random.default_rng(seed).random(len(cells)) < 0.75)
    cells = variable_genes(cells, known)
    diva = _fit(bench, cells.take(known), seed, calibrate=False)
    return {"new_type_auc": roc_auc_score(new[~known], -diva.familiarity(cells.x[~known]))}


def corrected_rows(bench: Bench, *, method: str, seed: int) -> Measures:
    """Among each cell's neighbours: how well the conditions mix, and whether its hidden type is kept."""
    cells = benchmarks.kang()
    control = np.char.startswith(cells.d, "ctrl")
    training = control if method.endswith("condition") else np.ones(len(cells), bool)
    cells = variable_genes(cells, training)
    coarse = np.array([name.split(maxsplit=1)[-1] for name in cells.y])  # "CD4 T cells" becomes "T cells"
    x = cells.x
    if method.startswith("DIVA"):
        y = None if method.endswith("no labels") else coarse[training]
        diva = DIVA(**bench.estimator_arguments(seed)).fit(x[training], y, cells.d[training])
        x = np.asarray(diva.correct(x, cells.d))
    x = PCA(min(30, x.shape[1]), random_state=seed).fit_transform((x - x.mean(0)) / cells.x.std(0))
    if method == "Harmony":
        samples = pd.DataFrame({"sample": cells.d})
        x = library("harmonypy").run_harmony(x, samples, "sample", verbose=False, random_state=seed).Z_corr
    neighbours = NearestNeighbors(n_neighbors=15).fit(x).kneighbors(return_distance=False)
    mixing = np.mean(control[neighbours] != control[:, None]) / (2 * control.mean() * (1 - control.mean()))
    hidden = pd.Series(cells.y).groupby(coarse).transform("nunique").to_numpy() > 1
    voted = pd.DataFrame(cells.y[neighbours]).mode(axis=1)[0].to_numpy()
    return {"mixing": float(mixing), "types_kept": float(np.mean((voted == cells.y)[hidden]))}


def turned_digits(bench: Bench, *, seed: int) -> Measures:
    """Unseen digits beyond the training angles."""
    training, _ = splits.digits("labelled", 75, seed)
    diva = _fit(bench, training, seed)
    found: Measures = {}
    for angle in _ANGLES:
        site = splits.digits_at(angle, seed)
        measures = in_site(diva, site, np.random.default_rng(seed), harder=seed == 0)
        found |= {f"{name}_{angle}": value for name, value in measures.items()}
    return found


def _seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def costs(bench: Bench, *, table: str, seed: int) -> Measures:
    """Processor seconds of a fit with and without calibration, and of adapting to 1,000 rows."""
    training, sites = split(table, HELD_OUT[table][0])
    _fit(bench, training, seed, max_steps=2)  # a process's first fit loads more of torch
    diva = DIVA(**bench.estimator_arguments(seed))
    found = {"calibrated_fit": _seconds(lambda: diva.fit(training.x, training.y, training.d))}
    found["bare_fit"] = _seconds(lambda: _fit(bench, training, seed, calibrate=False))
    x = np.resize(sites[0].x, (1000, training.x.shape[1]))
    return found | {"adapt": _seconds(lambda: diva.adapt(x))}


def step_cost(bench: Bench, *, domains: int, seed: int) -> Measures:
    """Milliseconds of a step on 10,000 simulated rows of 200 columns, from two fits of different lengths."""
    random = np.random.default_rng(seed)
    rows = DomainSet(
        random.normal(size=(10_000, 200)), random.integers(5, size=10_000), np.arange(10_000) % domains
    )
    _, short, long = (
        _seconds(lambda steps=steps: _fit(bench, rows, seed, calibrate=False, max_steps=steps))  # type: ignore[misc]
        for steps in (2, 20, 320)
    )
    return {"step_ms": 1000 * (long - short) / 300}


def _runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    first = {"seed": seeds[0]}
    return [
        *(Run(strange_rows, {"data": data} | first, 1000, 0.015) for data in HELD_OUT),
        *(Run(unseen_type, {"cell_type": index} | first, 500, 0.015) for index in range(5)),
        *(Run(corrected_rows, {"method": method} | first, 500, 0.02) for method in _CORRECTIONS),
        *(Run(costs, {"table": data} | first, 1000, 0.03) for data in ("EMG", "cells", "heart")),
        *(Run(step_cost, {"domains": count} | first, 340, 0.02) for count in (20, 2000)),
        *(Run(turned_digits, {"seed": seed}, 1000, 0.13) for seed in seeds),
    ]


def _having(results: pd.DataFrame, measure: str) -> pd.DataFrame:
    return results.dropna(subset=measure) if measure in results else pd.DataFrame()


def _table(caption: str, results: pd.DataFrame, rows: str, measures: dict[str, str], digits: int) -> str:
    found = _having(results, next(iter(measures)))
    if found.empty:
        return ""
    return f"**{caption}**\n\n{tables.markdown(tables.by_measure(found, rows, measures, digits))}"


def _sentences(results: pd.DataFrame) -> str:
    said = []
    if len(found := _having(results, "new_type_auc")):
        auc = found["new_type_auc"]
        said.append(
            f"Familiarity finds a cell type that training lacked with an AUC of {auc.mean():.2f} "
            f"({auc.min():.2f} to {auc.max():.2f} by type)."
        )
    if len(found := _having(results, "diva_tenth")):
        said.append(
            "At a tenth of the depth, the accuracy on counts falls from {diva_full:.1f} to {diva_tenth:.1f}, "
            "and that of logistic regression from {logistic_full:.1f} to {logistic_tenth:.1f}.".format(
                **found.iloc[0]
            )
        )
    if len(found := _having(results, "step_ms")):
        times = [f"{row.step_ms:.0f} ms with {row.domains:,.0f} domains" for row in found.itertuples()]
        said.append(f"A training step takes {' and '.join(times)}.")
    return reporting.sentences(*said)


def _digits(results: pd.DataFrame) -> str:
    found = _having(results, f"accuracy_{_ANGLES[0]}")
    if found.empty:
        return ""
    prefixes = {"DIVA": "", "adapted": "adapted_"}
    names = [(measure, angle) for angle in _ANGLES for measure in ("accuracy", "confidence")]
    rows = {
        method: [tables.mean_and_error(found[f"{prefix}{measure}_{angle}"], 1) for measure, angle in names]
        for method, prefix in prefixes.items()
    }
    columns = [f"{measure.capitalize()}, {angle}°" for measure, angle in names]
    return reporting.paragraphs(
        reporting.table("Unseen MNIST digits, after training at 0° to 60°", rows, columns),
        f"Seeds recorded for the digits: {len(found)}.",
    )


def _report(results: pd.DataFrame) -> str:
    kept = {"mixing": "Mixing of the conditions", "types_kept": "Hidden types kept"}
    seconds = {"bare_fit": "Fit", "calibrated_fit": "With calibration", "adapt": "Adapting 1,000 rows"}
    strange = {name: f"{title.capitalize()} rows" for name, title in _STRANGE.items()}
    return reporting.paragraphs(
        _table("Percent with a familiarity under 0.05", results, "data", strange, 1),
        _table("Blood cells with their site removed", results, "method", kept, 3),
        _digits(results),
        _table("Processor seconds", results, "table", seconds, 1),
        _sentences(results),
    )


EXPERIMENT = Experiment(
    "diva-site-checks",
    "Familiarity, corrected rows, turned digits and costs",
    "The tables are those of `diva-sites`, with one seed. To correct the cells, DIVA learns three coarse "
    "types, or none. Among 15 neighbours in 30 principal components, mixing is 1 for conditions that are "
    "mixed at random, and a finer type is kept if most neighbours have it. The cells, gas and EMG were "
    "looked at while familiarity was designed, and the cells while the fit without labels was.",
    _runs,
    _report,
    seeds={"quick": 5},
)
