"""The pictures of held-out images with which both papers make their point."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from unbraid.analysis import plot_factor, plot_image_grid
from unbraid.data.benchmarks import DomainSet, FactorSet
from unbraid.diva.estimator import DIVA
from unbraid.rovae.estimator import ROVAE

_COLUMNS = 12


def traversals(ranker: ROVAE, test: FactorSet, path: Path) -> None:
    """The ROVAE paper's Figure 2: the score against the true factor, and images redrawn at each score."""
    x = test.x[:6]
    own = np.stack([x / 255, ranker.decode(ranker.encode(x))], 1)
    names = ["Input", "Redrawn", "Low u", *[""] * 5, "High u"]
    figure = Figure((12, 5), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(1, 2))
    plot_factor(ranker.predict(test.x[:1000]), test.t[:1000], left)
    plot_image_grid(np.concatenate([own, ranker.traverse(x, 7)], 1), column_labels=names, ax=right)
    figure.savefig(path, dpi=90, bbox_inches="tight", pad_inches=0.3)


def swaps(diva: DIVA, test: DomainSet, path: Path) -> None:
    """The DIVA paper's Figure 3, with each latent alone, and then what the second level makes of a swap."""
    order = np.concatenate([np.flatnonzero(test.y == y)[:_COLUMNS] for y in diva.classes_])
    shown = test.take(order[np.linspace(0, len(order) - 1, _COLUMNS).astype(int)])
    latents = diva.encode(shown.x)
    rows = {"Input": shown.x / 255, "Redrawn": diva.decode(latents)}
    for y in diva.classes_[[0, -1]].tolist():
        rows[f"As class {y}"] = diva.swap(shown.x, y=y)
    for domain in diva.domains_[[0, -1]].tolist():
        rows[f"In domain {domain}"] = diva.swap(shown.x, domain=domain)
    rows["Samples"] = diva.sample(_COLUMNS, y=shown.y, domain=shown.d, random_state=0)
    del latents["detail"]
    rows["First level"] = diva.decode(latents)
    for kept in latents:
        rows[f"Only {kept}"] = diva.decode({name: z * (name == kept) for name, z in latents.items()})
    figure = Figure((11, 9), layout="constrained")
    plot_image_grid(np.stack(list(rows.values())), list(rows), ax=figure.subplots())
    figure.savefig(path, dpi=90, bbox_inches="tight", pad_inches=0.3)
