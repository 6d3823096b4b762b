"""`unbraid demo`: both models on printed digits, beside their baselines."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV

from unbraid import analysis
from unbraid.analysis.canvas import BLUE, GREY
from unbraid.data import benchmarks
from unbraid.data.benchmarks import DomainSet, FactorSet
from unbraid.data.noise import annotator_noise
from unbraid.diva.estimator import DIVA
from unbraid.experiments.diva import figures
from unbraid.rovae.estimator import ROVAE

STEPS = 500
VOTES = 3000
#: How often each simulated annotator errs.
ERROR_RATES = {"careful": 0.02, "keen": 0.05, "hasty": 0.2, "guessing": 0.5, "reversed": 0.95}
SEEN = (0, 15, 30, 45)
UNSEEN = (60, 75)


def run(output: str | Path, *, steps: int | None = None, device: str = "auto", seed: int = 0) -> None:
    """Fit, print the held-out results, and write pictures to `output`.

    `rovae.png` and `diva.png` each sum up one model, and the other pictures give details.
    """
    folder = Path(output)
    folder.mkdir(parents=True, exist_ok=True)
    settings = {"max_steps": steps or STEPS, "device": device, "random_state": seed}
    _rank_by_slant(folder / "rovae", ROVAE(**settings), seed)  # type: ignore[arg-type]
    _classify_at_new_angles(folder / "diva", DIVA(calibrate=False, **settings))  # type: ignore[arg-type]
    print(f"\nPictures are in {folder}. Start with rovae.png and diva.png.")


def _rank_by_slant(stem: Path, ranker: ROVAE, seed: int) -> None:
    train, test = benchmarks.slanted_glyphs(1500).split(0.2)
    votes, wrong = annotator_noise(train.t, VOTES, ERROR_RATES, seed)
    pairs = votes[["winner", "loser"]].to_numpy()
    print(f"Which digit leans further right? {VOTES:,} simulated votes, {wrong.mean():.0%} of them wrong.")
    u, std = ranker.fit(train.x, votes).predict(test.x, return_std=True)
    p_wrong = ranker.trust()["p_wrong"].to_numpy()

    pixels, new_pixels = (part.x.reshape(len(part), -1) / 255 for part in (train, test))
    side = np.resize([1, -1], len(pairs))  # every other winner stands second, which makes two classes
    penalties = {"C": [0.001, 0.003, 0.01, 0.03, 0.1]}
    search = GridSearchCV(LogisticRegression(fit_intercept=False), penalties, scoring="neg_log_loss", cv=3)
    search.fit(side[:, None] * (pixels[pairs[:, 0]] - pixels[pairs[:, 1]]), side)
    weights = search.best_estimator_.coef_[0]
    found = {
        "ROVAE": (u, p_wrong),
        "Logistic regression": (new_pixels @ weights, np.diff((pixels @ weights)[pairs])[:, 0]),
    }
    for name, (score, doubt) in found.items():
        rho, auc = pd.Series(score).corr(pd.Series(test.t), "spearman"), roc_auc_score(wrong, doubt)
        print(f"  {name}: rank correlation {rho:.2f} on new digits; AUC {auc:.2f} for finding wrong votes")
    print(f"  ROVAE's 90% intervals hold for {analysis.interval_coverage(u, std, test.t):.0%} of new digits.")
    annotators = ranker.annotators()
    print("  Reliabilities: " + ", ".join(f"{name} {r:.2f}" for name, r in annotators["reliability"].items()))

    figure, panels = pyplot.subplot_mosaic(
        "ab;dc", figsize=(11, 5.6), layout="constrained", height_ratios=(2, 3), width_ratios=(1.25, 1)
    )
    shown = np.r_[np.flatnonzero(~wrong)[:7], np.flatnonzero(wrong)[:3]]
    doubts = [f"{p:.0%}" for p in p_wrong[shown]]
    analysis.plot_image_grid(train.x[pairs[shown].T], ["Voted winner", "Voted loser"], doubts, panels["a"])
    _title(panels["a"], "Which leans more to the right? Doubt in 7 right votes, then 3 wrong")
    analysis.plot_annotators(annotators, ax=panels["b"])
    _title(panels["b"], "The annotators, judged by their votes alone")
    chosen = benchmarks.rotated_glyphs([0], per_class=1).x[[0, 2, 5, 9]]
    redrawn = np.concatenate([chosen[:, None] / 255, ranker.traverse(chosen, 9)], 1)
    analysis.plot_image_grid(redrawn, None, ["Input", "Low", *[""] * 7, "High"], panels["d"])
    _title(panels["d"], "New digits, redrawn from a low score to a high one")
    _plot_scores(ranker.scores(test.x), test, panels["c"])
    _save(
        figure, stem, f"ROVAE learns slant from {VOTES:,} simulated votes, {wrong.mean():.0%} of them wrong"
    )

    ax = analysis.plot_factor(u, test.t, name="True slant in degrees")
    figures.save(ax, stem, "scores", "The score of new digits")
    grid = analysis.plot_image_grid(ranker.traverse(test.x[:8]))
    figures.save(grid, stem, "traversal", "New digits, redrawn from low to high u")
    figures.save(analysis.plot_p_wrong(p_wrong, wrong), stem, "doubt", "How far ROVAE doubts each vote")
    s = ranker.to_arviz(100, var_names=["s"]).posterior["s"]
    figures.save(analysis.plot_trust(s), stem, "trust", "The trust scores of all votes")


def _plot_scores(scores: pd.DataFrame, test: FactorSet, ax: Axes) -> None:
    ax.vlines(test.t, scores["low"], scores["high"], color=BLUE, alpha=0.25, linewidth=1)
    ax.plot(test.t, scores["score"], ".", color=BLUE, markersize=4)
    ax.set(xlabel="True slant in degrees, which the model never saw", ylabel="Score, with 90% interval")
    _title(ax, f"The scores of {len(test)} new digits")


def _classify_at_new_angles(stem: Path, diva: DIVA) -> None:
    train, test = benchmarks.rotated_glyphs(SEEN), benchmarks.rotated_glyphs(SEEN + UNSEEN, random_state=1)
    print(f"\nWhich digit is it? Training sees angles from {SEEN[0]}° to {SEEN[-1]}°.")
    pixels, new_pixels = (part.x.reshape(len(part), -1) / 255 for part in (train, test))
    predictions = {
        "DIVA": diva.fit(train.x, train.y, train.d).predict(test.x),
        "Logistic regression on pixels": LogisticRegression(max_iter=300)
        .fit(pixels, train.y)
        .predict(new_pixels),
    }
    accuracy = pd.DataFrame()
    for name, predicted in predictions.items():
        right = predicted == test.y
        accuracy[name] = pd.Series(100.0 * right).groupby(test.d).mean()
        print(f"  {name}: " + ", ".join(f"{accuracy[name][angle]:.1f}% at {angle}°" for angle in UNSEEN))

    figure, panels = pyplot.subplot_mosaic(
        "ac;bc", figsize=(11, 5.3), layout="constrained", height_ratios=(4, 3), width_ratios=(1.25, 1)
    )
    _plot_swaps(diva, test, panels["a"], panels["b"])
    _plot_accuracy(accuracy, panels["c"])
    _save(figure, stem, "DIVA separates a digit from its angle, and reads digits at angles it has not seen")
    figures.embeddings(stem, diva, train, test.take(test.d == UNSEEN[-1]))
    figures.swaps(stem, diva, train)


def _plot_swaps(diva: DIVA, test: DomainSet, by_domain: Axes, by_class: Axes) -> None:
    upright = test.x[:10]
    rows = {"Input": upright / 255} | {f"At {angle}°": diva.swap(upright, domain=angle) for angle in SEEN[1:]}
    analysis.plot_image_grid(np.stack(list(rows.values())), list(rows), ax=by_domain)
    _title(by_domain, "New digits, redrawn in another domain")
    mixed = test.x[[np.flatnonzero(test.d == SEEN[k % len(SEEN)])[10 + k] for k in range(10)]]
    rows = {"Input": mixed / 255} | {f"As a {digit}": diva.swap(mixed, y=digit) for digit in (2, 5)}
    analysis.plot_image_grid(np.stack(list(rows.values())), list(rows), ax=by_class)
    _title(by_class, "New digits, redrawn as another class")


def _plot_accuracy(accuracy: pd.DataFrame, ax: Axes) -> None:
    accuracy.plot(ax=ax, color=[BLUE, GREY], style=["o-", "s-"], xticks=accuracy.index)
    start, end = (SEEN[-1] + UNSEEN[0]) / 2, UNSEEN[-1] + 5
    ax.axvspan(start, end, color=GREY, alpha=0.12, linewidth=0)
    ax.text((start + end) / 2, 105, "Unseen angles", ha="center")
    ax.set(xlabel="Angle in degrees", ylabel="Accuracy, %", xlim=(-5, end), ylim=(0, 112))
    ax.legend(frameon=False, loc="lower left")
    _title(ax, "Accuracy on new digits")


def _title(ax: Axes, text: str) -> None:
    ax.set_title(text, loc="left", fontsize="medium")


def _save(figure: Figure, stem: Path, title: str) -> None:
    figure.suptitle(title, fontweight="bold")
    figure.savefig(stem.with_suffix(".png"), dpi=100, bbox_inches="tight")
    pyplot.close(figure)
