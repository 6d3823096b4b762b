"""The clinical protocol of ROVAE's Table 2 on real images: knee X-rays with a severity grade."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from unbraid.analysis import plot_image_grid
from unbraid.analysis.metrics import knn_kappa
from unbraid.data import benchmarks
from unbraid.data.noise import flip_noise
from unbraid.experiments.protocol import Bench, Experiment, Measures, Run
from unbraid.experiments.rovae.crowds import TRUST
from unbraid.experiments.rovae.factors import PAIRS
from unbraid.experiments.tables import by_measure, markdown
from unbraid.rovae.estimator import ROVAE


def knee_fit(bench: Bench, method: str, level: float, seed: int) -> Measures:
    splits = benchmarks.knees()
    train, test = splits["train"], splits["test"]
    arguments = bench.estimator_arguments(
        seed, trust=TRUST[method], objective="paper", augment=("shift", "mirror")
    )
    ranker = ROVAE(**arguments).fit(train.x, flip_noise(train.t, PAIRS, level, seed).pairs)
    seen, unseen = ranker.scores()["score"], ranker.scores(test.x)["score"]
    figure = Figure((9, 4), layout="constrained")
    redrawn = ranker.traverse(test.x[np.random.default_rng(0).permutation(len(test))[:3]], 7)
    plot_image_grid(redrawn, ax=figure.subplots()).set_title("From low to high u")
    figure.savefig(bench.folder / f"traversal-{method}-{level:g}.png", dpi=90)
    return {
        "kappa": knn_kappa(seen, train.t, unseen, test.t),
        "spearman": stats.spearmanr(unseen, test.t).statistic,
    }


def _report(results: pd.DataFrame) -> str:
    measures = {"kappa": "Kappa", "spearman": "Spearman"}
    table = by_measure(results.rename(columns={"level": "flipped"}), ["flipped", "method"], measures)
    kappa = results.groupby("method")["kappa"].mean()
    verdict = f"The paper's lead of ROVAE {'holds' if kappa.idxmax() == 'ROVAE' else 'does not hold'} here."
    return markdown(table) + f"\n\n{verdict}" * (len(kappa) > 1)


KNEES = Experiment(
    "knees",
    "ROVAE's Table 2, with knee X-rays as a stand-in for the COPD study",
    "The COPD data is not public. Here 5,000 simulated votes compare the severity grades of 64x64 knee "
    'X-rays (Chen et al. 2019), with `objective="paper"`, default weights, shifts and mirroring. Kappa is '
    "that of 5-NN from `u` to the grade, on the test patients. On COPD the paper has 0.663 for ROVAE and "
    "0.542 for VOVAE.",
    lambda budget, seeds: [
        Run(knee_fit, {"level": level, "method": method, "seed": seed})
        for seed in seeds
        for level in (0.0, 0.2)
        for method in ("ROVAE", "VOVAE")
    ],
    _report,
    seeds={"quick": 1},
)
