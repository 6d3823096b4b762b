"""The features on which the scores are regressed, for fitted items and for new ones."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from scipy.spatial import KDTree
from sklearn.decomposition import PCA
from torch import Tensor

from unbraid.data.preprocessing import Rows
from unbraid.models.rovae.scores import ScorePrior

_MOST_COMPONENTS = 300
#: The encoder's share of the blend if it agrees with the fold encoders. On images those train half as long.
_LEAD_FOR_TABLES, _LEAD_FOR_IMAGES = 0.5, 0.75
_CLOSE = 1e-4  # between the signatures of equal rows
_ROUNDED = 0.02  # between those of a row and its rounded copy, which count as one if they share an id


class Readings(NamedTuple):
    """What is read from the rows of some items."""

    scores: np.ndarray
    """A column for the encoder, and then one for each fold encoder."""
    table: np.ndarray
    """The standardised columns, with NaN in empty cells. Images have none."""
    signatures: np.ndarray
    """A few numbers that tell rows apart."""


@dataclass(frozen=True)
class ScoreFeatures:
    """The first feature is the networks' score. A table adds its principal components, in standard units.

    A fitted item gets the score of the fold encoder that never saw its votes. A new item gets the `blend`
    of all the networks.
    """

    h: np.ndarray
    fitted_blend: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    blend: np.ndarray
    ensemble_variance: np.ndarray
    """By how much the fold encoders usually differ on an item."""
    column_means: np.ndarray
    components: np.ndarray
    eigenvalues: np.ndarray
    signatures: np.ndarray
    folds: np.ndarray
    coarse: np.ndarray
    """Whether the columns take so few values that different items often have equal rows."""
    empty_share: np.ndarray = field(default_factory=lambda: np.ones(1))
    """Of each column's cells in the fitted rows."""
    families: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """A number for each fitted item, which it shares with its twins or its group."""

    @classmethod
    def fit(cls, readings: Readings, folds: np.ndarray, families: np.ndarray, pairs: np.ndarray) -> Self:
        """From the fitted items' `readings`, `folds` and `families`, and the `pairs` of winner and loser."""
        scores = readings.scores
        wins = np.bincount(pairs.ravel(), np.tile([1, -1], len(pairs)), len(scores))
        centre = scores.mean(0)
        scale = scores.std(0) + 1e-9
        scale = np.where(wins @ scores < 0, -scale, scale)  # a network may have found the mirror image
        standard = (scores - centre) / scale
        out_of_fold = standard[np.arange(len(scores)), 1 + folds]
        together = standard[:, 1:].mean(1)
        agreement = max(np.mean(standard[:, 0] * together) / (together.std() + 1e-9), 0) ** 2
        lead = agreement * (_LEAD_FOR_TABLES if readings.table.size else _LEAD_FOR_IMAGES)
        blend = np.r_[lead, np.full(scores.shape[1] - 1, (1 - lead) / (scores.shape[1] - 1))]

        table = np.nan_to_num(readings.table)
        components, eigenvalues = _principal_components(table, len(pairs))
        return cls(
            h=np.column_stack([out_of_fold, (table - table.mean(0)) @ components]).astype(np.float32),
            fitted_blend=standard @ blend,
            centre=centre,
            scale=scale,
            blend=blend,
            ensemble_variance=np.array(standard[:, 1:].var(1, ddof=1).mean()),
            column_means=table.mean(0),
            components=components,
            eigenvalues=eigenvalues,
            signatures=readings.signatures,
            folds=folds,
            families=families,
            coarse=np.array(_is_coarse(table)),
            empty_share=np.isnan(readings.table).mean(0),
        )

    def read(self, readings: Readings, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features of new items, and the variance that each one's score has beyond the usual residual.

        That is where the networks differ more than usual, and where more cells than usual are empty.
        """
        standard = (readings.scores - self.centre) / self.scale
        table = np.nan_to_num(readings.table)
        h = np.column_stack([standard @ self.blend, (table - self.column_means) @ self.components])
        disagreement = np.maximum(standard[:, 1:].var(1, ddof=1) - self.ensemble_variance, 0)
        return h, weights[0] ** 2 * disagreement + self._of_empty_cells(np.isnan(readings.table), weights)

    def _of_empty_cells(self, empty: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The variance of what the empty cells would have added to a linear fit of the scores."""
        if not empty.any() or not len(self.eigenvalues):
            return np.zeros(len(empty))
        explained = self.h @ weights
        linear = explained @ self.h[:, 1:] / len(self.h)
        slopes = self.components @ linear
        unusual = (empty - self.empty_share).clip(0) / (1 - self.empty_share).clip(1e-6)
        lost = (unusual * slopes) @ (self.components * self.eigenvalues)
        curved = max(explained.var() - linear @ linear, 0)
        return (lost**2).sum(1) + curved * (1 - (1 - unusual.mean(1)) ** 2)

    def mirrored(self) -> Self:
        """These features, with every network's score turned round."""
        h = self.h.copy()
        h[:, 0] *= -1
        return replace(self, h=h, fitted_blend=-self.fitted_blend, scale=-self.scale)

    def towards_blend(self, share: float) -> Self:
        """These features, with the out-of-fold scores moved by `share` of the way to their blends."""
        h = self.h.copy()
        h[:, 0] += share * (self.fitted_blend - h[:, 0])
        return replace(self, h=h)

    def for_decoder(self, u: Tensor, fitted: np.ndarray) -> Tensor:
        """Scores in the units of the encoder's own `u`, which the decoder was trained on."""
        slope = self.scale[0] / (fitted.std() + 1e-9)
        return float(self.centre[0]) + float(slope) * (u - float(fitted.mean()))

    def equal_items(self, signatures: np.ndarray) -> np.ndarray:
        """For each row, two fitted items with its content, or -1 in the place of each that is missing."""
        tree = KDTree(self.signatures)
        distance, nearest = tree.query(signatures, 2, p=np.inf, distance_upper_bound=_CLOSE)
        return np.where(distance < _CLOSE, nearest, -1)

    def recognise(self, signatures: np.ndarray, ids: list[str], fitted_ids: list[str]) -> np.ndarray:
        """Which fitted item each row is, or -1.

        A row is a fitted item if it has its content and its id. The content alone is enough where no other
        fitted item has it, unless the table is coarse. Ids that are only the rows' positions say nothing,
        unless all the rows are those of `fit`.
        """
        position = {name: index for index, name in enumerate(fitted_ids)}
        namesakes = np.array([position.get(name, -1) for name in ids])
        same = (namesakes >= 0) & (np.abs(self.signatures[namesakes] - signatures).max(1) < _ROUNDED)
        if all(name == str(position) for position, name in enumerate(ids)):
            same &= same.all() and len(ids) == len(fitted_ids)
        first, second = self.equal_items(signatures).T
        return np.where(same, namesakes, np.where((second < 0) & ~self.coarse, first, -1))


def score_prior(
    features: ScoreFeatures | None, eigenvalues: np.ndarray, learn_spread: bool, n_items: int
) -> ScorePrior:
    """The unfitted prior of scores that are regressed on `features`, or else on the design's components."""
    families = [] if features is None else features.families.tolist()
    return ScorePrior(
        features is not None, torch.tensor(eigenvalues.tolist()), learn_spread, families, n_items
    )


def _principal_components(table: np.ndarray, n_votes: int) -> tuple[np.ndarray, np.ndarray]:
    """Directions that give uncorrelated columns in standard units, and the table's variance along each."""
    sample = table[:: -(-len(table) // 20_000)]
    if not sample.size or not np.ptp(sample, axis=0).any():
        return np.zeros((table.shape[1], 0)), np.zeros(0)
    count = min(*sample.shape, _MOST_COMPONENTS, max(int(1e7 / (len(table) + n_votes)), 16))
    pca = PCA(count, random_state=0).fit(sample)
    kept = pca.explained_variance_ > 1e-6 * pca.explained_variance_[0]
    eigenvalues = pca.explained_variance_[kept]
    return pca.components_[kept].T / np.sqrt(eigenvalues), eigenvalues


def _is_coarse(table: np.ndarray) -> bool:
    """Whether a tenth of the rows have a twin, and no column comes near to telling the others apart."""
    if not table.size:
        return False
    counts = pd.util.hash_pandas_object(pd.DataFrame(table), index=False).value_counts()
    many_twins = (counts == 1).sum() < 0.9 * len(table)
    return bool(many_twins) and all(len(np.unique(column)) < len(counts) / 2 for column in table.T)


def projections(rows: Rows, last: int = 0) -> np.ndarray:
    """Rows, or their `last` columns, along eight fixed directions, which tell them apart on any device."""
    size = last or int(np.prod(rows.shape[1:]))
    directions = np.random.RandomState(0).standard_normal((size, 8)) / np.sqrt(
        size
    )  # a stream that never changes
    parts = np.array_split(np.arange(len(rows)), min(len(rows), 1 + len(rows) * size // 2**20))
    return np.concatenate(
        [np.nan_to_num(rows[at].reshape(len(at), -1)[:, -size:]) @ directions for at in parts]
    )
