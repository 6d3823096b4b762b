"""How good a score, a probability or a latent space is."""

from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score, mutual_info_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from unbraid.data.errors import InputError


def mutual_information(z: ArrayLike, t: ArrayLike, bins: int | None = None) -> np.ndarray:
    """The mutual information of each column of `z` with `t`, as a share of the entropy of `t`.

    Values are cut into bins of equal count, so that a monotone change of a column changes nothing; a
    variable with few distinct values keeps them. Counting in bins overstates small informations, so
    by default a cell of the joint table expects at least five rows, with at most 20 bins a side.

    Args:
        z: Latents, as `(n,)` or `(n, D)`.
        t: Each row's true factor.
        bins: The number of bins a side.

    Returns:
        One share from 0 to 1 for each column.
    """
    z, t = _columns(z), np.asarray(t, dtype=float).ravel()
    _check_lengths(latents=z, t=t)
    if not (np.isfinite(z).all() and np.isfinite(t).all()):
        raise InputError("The latents and t must be finite. Drop the rows with missing values.")
    bins = bins or int(np.clip(np.sqrt(len(t) / 5), 2, 20))
    levels = _discretize(t, bins)
    if len(np.unique(levels)) < 2:
        raise InputError("t needs at least two different values.")
    information = [mutual_info_score(levels, _discretize(column, bins)) for column in z.T]
    return np.array(information) / mutual_info_score(levels, levels)


def mig(u: ArrayLike, v: ArrayLike, t: ArrayLike, bins: int | None = None) -> float:
    """The mutual information gap `(I(u; t) - max_d I(v_d; t)) / H(t)`, ROVAE's Eq. 8, from -1 to 1.

    Args:
        u: Each item's score.
        v: Its other latents, as `(n, D)`.
        t: Its true factor.
        bins: As in `mutual_information`.

    Returns:
        The gap. It is high if the score holds the factor and no other latent does.
    """
    if _columns(u).shape[1] != 1:
        raise InputError(f"u must hold one number per item; got the shape {np.shape(u)}.")
    return float(mutual_information(u, t, bins)[0] - mutual_information(v, t, bins).max(initial=0))


def knn_r2(u_train: ArrayLike, t_train: ArrayLike, u_test: ArrayLike, t_test: ArrayLike, k: int = 5) -> float:
    """The test r² of predicting a real `t` from the `k` training items nearest in `u`.

    Args:
        u_train, t_train: The training items' scores and true values.
        u_test, t_test: The same for the test items.
        k: The number of neighbours.

    Returns:
        The share of the variance of `t_test` that is explained.
    """
    regressor = KNeighborsRegressor(k).fit(_columns(u_train), t_train)
    return float(regressor.score(_columns(u_test), t_test))


def knn_kappa(
    u_train: ArrayLike, t_train: ArrayLike, u_test: ArrayLike, t_test: ArrayLike, k: int = 5
) -> float:
    """As `knn_r2` for a discrete `t`: the test Cohen's kappa, which is 0 at chance and 1 without errors."""
    train, test = _encode(t_train, t_test)
    classifier = KNeighborsClassifier(k).fit(_columns(u_train), train)
    return float(cohen_kappa_score(test, classifier.predict(_columns(u_test))))


def calibration_curve(
    p: ArrayLike, happened: ArrayLike, bins: int = 10
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean probability, the observed frequency and the count in each occupied bin of equal width.

    The arguments are those of `calibration_error`.
    """
    p, happened = np.asarray(p, dtype=float), np.asarray(happened, dtype=float)
    _check_lengths(p=p, happened=happened)
    p, happened = p[~np.isnan(p)], happened[~np.isnan(p)]
    if not len(p) or p.min() < 0 or p.max() > 1:
        raise InputError("p must hold at least one probability, and all must lie between 0 and 1.")
    if not np.isin(happened, (0, 1)).all():
        raise InputError("happened must hold only True and False, or 1 and 0.")
    places = np.minimum((p * bins).astype(int), bins - 1)
    _, index, counts = np.unique(places, return_inverse=True, return_counts=True)
    return np.bincount(index, p) / counts, np.bincount(index, happened) / counts, counts


def calibration_error(p: ArrayLike, happened: ArrayLike, bins: int = 10) -> float:
    """The expected calibration error: the gap between probability and frequency, averaged over rows.

    Args:
        p: Predicted probabilities. NaNs, such as those of ties in a trust table, are left out.
        happened: Whether each predicted event happened.
        bins: The number of bins between 0 and 1.

    Returns:
        The gap, which is 0 for calibrated probabilities.

    Example:
        >>> unbraid.analysis.calibration_error([0.75, 0.75, 0.75, 0.75], [1, 1, 0, 0])
        0.25
    """
    predicted, observed, counts = calibration_curve(p, happened, bins)
    return float(np.average(np.abs(predicted - observed), weights=counts))


def interval_coverage(mean: ArrayLike, std: ArrayLike, truth: ArrayLike, level: float = 0.9) -> float:
    """The share of items whose Gaussian interval holds the truth, which may be on any monotone scale.

    The truth is brought to the scores' scale by its rank: an item's true score is that quantile of all
    the items' posteriors pooled. Very wide intervals also cover this way, so look at `pair_error` too.

    Args:
        mean, std: Each item's posterior mean and standard deviation.
        truth: Each item's true value.
        level: The probability that an interval is meant to hold.

    Returns:
        The share, which is near `level` for calibrated intervals.
    """
    mean, std, truth = (np.asarray(values, dtype=float).ravel() for values in (mean, std, truth))
    _check_lengths(mean=mean, std=std, truth=truth)
    pool = mean + std * special.ndtri((np.arange(200)[:, None] + 0.5) / 200)
    true_score = np.quantile(pool, (stats.rankdata(truth) - 0.5) / len(truth))
    return float(np.mean(np.abs(true_score - mean) <= special.ndtri((1 + level) / 2) * std))


def pair_error(mean: ArrayLike, std: ArrayLike, truth: ArrayLike, pairs: int = 100_000) -> float:
    """The calibration error of P(one score is above another), on random pairs whose truths differ.

    Args:
        mean, std: Each item's posterior mean and standard deviation.
        truth: Each item's true value.
        pairs: How many pairs to draw.

    Returns:
        The `calibration_error` of those pairs.
    """
    mean, std, truth = (np.asarray(values, dtype=float).ravel() for values in (mean, std, truth))
    _check_lengths(mean=mean, std=std, truth=truth)
    drawn = np.random.default_rng(0).integers(len(truth), size=(2, pairs))
    i, j = drawn[:, truth[drawn[0]] != truth[drawn[1]]]
    p_above = special.ndtr((mean[i] - mean[j]) / np.hypot(std[i], std[j]))
    return calibration_error(p_above, truth[i] > truth[j])


def more_votes_needed(separation: float, votes: int, target: float) -> int:
    """About how many more votes raise a ranking's separation to `target`, by Spearman and Brown's formula.

    The ratio of signal to noise is taken to grow with the votes. Where features supply part of the signal, or
    new votes go to pairs whose order is known, more are needed.

    Args:
        separation: `ROVAE.separation_`, above 0.
        votes: How many votes gave it.
        target: The separation to reach, below 1.

    Returns:
        A number of votes, which is 0 if the target is reached.

    Example:
        >>> more_votes_needed(0.75, votes=1000, target=0.9)
        2000
    """
    if not (0 < separation <= 1 and 0 < target < 1):
        raise InputError(f"separation and target must lie between 0 and 1; got {separation} and {target}.")
    return max(round(votes * (target * (1 - separation) / (separation * (1 - target)) - 1)), 0)


def agreement(scores: ArrayLike, pairs: ArrayLike) -> float:
    """The share of votes whose winner has the higher score. Equal scores count half.

    Args:
        scores: One score for each item.
        pairs: The positions of each vote's winner and loser, as `(m, 2)`.

    Returns:
        The share, which is 0.5 at chance.

    Example:
        >>> unbraid.analysis.agreement([3.0, 2.0, 1.0], [[0, 1], [0, 2], [1, 2], [2, 1]])
        0.75
    """
    scores, pairs = np.asarray(scores, dtype=float).ravel(), np.asarray(pairs)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs) or pairs.dtype.kind not in "iu":
        raise InputError("pairs must be an (m, 2) array of integer winner and loser positions, with m > 0.")
    if pairs.min() < 0 or pairs.max() >= len(scores):
        raise InputError(f"pairs must hold positions from 0 to {len(scores) - 1}, one for each score.")
    return float((1 + np.sign(scores[pairs[:, 0]] - scores[pairs[:, 1]]).mean()) / 2)


def probe(
    z_train: ArrayLike,
    labels_train: ArrayLike,
    z_test: ArrayLike,
    labels_test: ArrayLike,
    kind: Literal["linear", "mlp"] = "linear",
    random_state: int | None = 0,
) -> float:
    """How much latents reveal about labels, as the accuracy of a classifier on the standardized latents.

    Args:
        z_train, labels_train: The latents and labels that the classifier learns from.
        z_test, labels_test: Those that it is tested on.
        kind: "linear" (logistic regression) or "mlp" (two layers, with 64 hidden units).
        random_state: The seed of the "mlp".

    Returns:
        The test accuracy.
    """
    if kind == "linear":
        classifier = LogisticRegression(max_iter=1000)
    elif kind == "mlp":
        classifier = MLPClassifier(
            (64,), learning_rate_init=0.01, max_iter=500, tol=1e-3, random_state=random_state
        )
    else:
        raise InputError(f'kind must be "linear" or "mlp"; got {kind!r}.')
    train, test = _encode(labels_train, labels_test)
    if len(np.unique(train)) == 1:
        return float(np.mean(test == train[0]))
    pipeline = make_pipeline(StandardScaler(), classifier).fit(_columns(z_train), train)
    return float(pipeline.score(_columns(z_test), test))


def _columns(z: ArrayLike) -> np.ndarray:
    z = np.asarray(z, dtype=float)
    return z[:, None] if z.ndim == 1 else z


def _encode(train: ArrayLike, test: ArrayLike) -> list[np.ndarray]:
    """Number labels in one vocabulary, because scikit-learn refuses classes such as 7.5 degrees."""
    both = [np.asarray(labels).astype(object) for labels in (train, test)]
    return np.split(pd.factorize(np.concatenate(both))[0], [len(both[0])])


def _discretize(values: np.ndarray, bins: int) -> np.ndarray:
    if len(np.unique(values)) <= bins:
        return stats.rankdata(values, "dense")
    return ((stats.rankdata(values) - 0.5) * bins / len(values)).astype(int)  # equal values share a bin


def _check_lengths(**arrays: np.ndarray) -> None:
    if len({len(array) for array in arrays.values()}) > 1:
        found = " and ".join(f"{len(array)} in {name}" for name, array in arrays.items())
        raise InputError(f"The numbers of rows must be equal; got {found}.")
