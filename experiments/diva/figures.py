"""Pictures of a fitted DIVA, after the paper's Figures 2 to 7. Each is saved as `{stem}-{name}.png`."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from unbraid import analysis
from unbraid.data.benchmarks import DomainSet
from unbraid.diva.estimator import DIVA

_COLUMNS = 10


def training_pictures(stem: Path, diva: DIVA, training: DomainSet) -> None:
    """The loss, reconstructions from all latents and from each alone (Figure 3), and samples (Figure 4)."""
    save(analysis.plot_history(diva.history_), stem, "history", "The loss and its terms")

    x = _examples(training)
    latents = diva.encode(x)
    rows = {"Input": x / 255, "All latents": diva.decode(latents)}
    for kept in latents:
        rows[f"Only {kept}"] = diva.decode({name: z * (name == kept) for name, z in latents.items()})
    _save_grid(rows, stem, "reconstructions", "Training images, redrawn with the other latents at zero")

    classes = np.resize(diva.classes_, _COLUMNS)
    samples = {
        f"Domain {domain}": diva.sample(_COLUMNS, y=classes, domain=domain, random_state=index)
        for index, domain in enumerate(diva.domains_.tolist())
    }
    _save_grid(samples, stem, "samples", "Draws from the priors, by class and domain", classes.tolist())


def swaps(stem: Path, diva: DIVA, training: DomainSet) -> None:
    """Figure 5: images redrawn as every class, and in every domain."""
    x = _examples(training)
    as_class = {f"Class {y}": diva.swap(x, y=y) for y in diva.classes_.tolist()}
    _save_grid({"Input": x / 255} | as_class, stem, "class-swaps", "Each image, redrawn as every class")
    in_domain = {f"Domain {d}": diva.swap(x, domain=d) for d in diva.domains_.tolist()}
    _save_grid({"Input": x / 255} | in_domain, stem, "domain-swaps", "Each image, redrawn in every domain")


def embeddings(stem: Path, diva: DIVA, training: DomainSet, test: DomainSet) -> None:
    """The latents of the training domains (Figure 2) and of the held-out one (Figures 6 and 7)."""
    shown = training.take(np.random.default_rng(0).permutation(len(training))[:2000])
    axes = analysis.plot_latents(diva.encode(shown.x), {"domain": shown.d, "class": shown.y})
    save(axes, stem, "embeddings", "Posterior means in the training domains")
    axes = analysis.plot_latents(diva.encode(test.x), {"class": test.y})
    save(axes, stem, "held-out-embeddings", f"Posterior means in the held-out domain, {test.d[0]}")


def _examples(rows: DomainSet) -> np.ndarray:
    """Images that take turns through the classes and the domains."""
    classes, domains = np.resize(np.unique(rows.y), _COLUMNS), np.resize(np.unique(rows.d), _COLUMNS)
    random = np.random.default_rng(0)
    pools = [np.flatnonzero((rows.y == y) & (rows.d == d)) for y, d in zip(classes, domains, strict=True)]
    return rows.x[[random.choice(pool) for pool in pools]]


def _save_grid(rows: dict, stem: Path, name: str, title: str, columns: list | None = None) -> None:
    save(analysis.plot_image_grid(np.stack(list(rows.values())), list(rows), columns), stem, name, title)


def save(axes: Axes | np.ndarray, stem: Path, name: str, title: str) -> None:
    from matplotlib import pyplot

    figure = np.asarray(axes).flat[0].figure
    figure.suptitle(title)
    stem.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(f"{stem}-{name}.png", dpi=90)
    pyplot.close(figure)
