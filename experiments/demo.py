"""`unbraid demo`: both models on scikit-learn's handwritten digits, beside their baselines."""

from pathlib import Path
from typing import Any

from matplotlib import pyplot
from sklearn.metrics import roc_auc_score

from unbraid import analysis
from unbraid.data import benchmarks
from unbraid.data.noise import flip_noise
from unbraid.diva.estimator import DIVA
from unbraid.experiments.diva import figures
from unbraid.experiments.diva.baselines import PlainClassifier
from unbraid.rovae.estimator import ROVAE

STEPS, VOTES, FLIPPED, UNSEEN_ANGLE = 500, 3000, 0.3, 75


def run(output: str | Path, *, steps: int | None = None, device: str = "auto", seed: int = 0) -> None:
    """Fit, print the held-out results, and write pictures to `output`."""
    folder = Path(output)
    folder.mkdir(parents=True, exist_ok=True)
    shared = {"max_steps": steps or STEPS, "device": device, "random_state": seed}
    _rank_by_angle(folder, shared)
    _classify_at_a_new_angle(folder, shared)
    print(f"\nPictures are in {folder}")


def _rank_by_angle(folder: Path, shared: dict[str, Any]) -> None:
    train, test = benchmarks.digit_angles(copies=6, classes=[7]).split(0.2)
    pairs, wrong = flip_noise(train.t, VOTES, FLIPPED, shared["random_state"])
    print(
        f"Which of two sevens is turned further? {VOTES:,} simulated votes, {wrong.mean():.0%} of them wrong."
    )
    rankers = {"ROVAE": "gaussian", "VOVAE": "none"}
    fitted = {
        name: ROVAE(trust=trust, augment=False, **shared).fit(train.x, pairs)
        for name, trust in rankers.items()
    }
    _, panels = pyplot.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
    for (name, ranker), ax in zip(fitted.items(), panels, strict=True):
        u = ranker.predict(test.x)
        r2 = analysis.knn_r2(ranker.predict(train.x), train.t, u, test.t)
        auc = roc_auc_score(wrong, ranker.trust()["p_wrong"])
        print(
            f"  {name}: r² {r2:.2f} for the angle of held-out digits; AUC {auc:.2f} for finding wrong votes"
        )
        analysis.plot_factor(u, test.t, ax, "True angle in degrees").set_title(name)
    figures.save(panels, folder / "rovae", "scores", "The score of held-out digits")

    ranker = fitted["ROVAE"]
    grid = analysis.plot_image_grid(ranker.traverse(test.x[:4]))
    figures.save(grid, folder / "rovae", "traversal", "Held-out digits, redrawn from low to high u")
    _, panels = pyplot.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
    analysis.plot_trust(ranker.to_arviz(20, var_names=["s"]).posterior["s"], panels[0])
    analysis.plot_p_wrong(ranker.trust()["p_wrong"], wrong, panels[1])
    figures.save(panels, folder / "rovae", "trust", "How far ROVAE trusts each vote")


def _classify_at_a_new_angle(folder: Path, shared: dict[str, Any]) -> None:
    digits = benchmarks.rotated_digits()
    train, test = digits.take(digits.d != UNSEEN_ANGLE), benchmarks.rotated_digits([UNSEEN_ANGLE], part=1)
    print(f"\nWhich digit is it? Training sees angles from 0° to {train.d.max()}°.")
    fitted = {
        "DIVA": DIVA(**shared).fit(train.x, train.y, train.d),
        "The same encoder alone": PlainClassifier(**shared).fit(train.x, train.y, train.d),
    }
    for name, classifier in fitted.items():
        print(f"  {name}: {classifier.score(test.x, test.y):.1%} of other digits at {UNSEEN_ANGLE}°")
    figures.embeddings(folder / "diva", fitted["DIVA"], train, test)
    figures.swaps(folder / "diva", fitted["DIVA"], train)
