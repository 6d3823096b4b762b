"""The features on which `ScoreModel` regresses the scores, for fitted items and for new ones."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from sklearn.decomposition import PCA
from torch import Tensor

from unbraid.rovae.ballots import positions_among

_MOST_COMPONENTS = 300
_CLOSE = 1e-4  # between the signatures of equal rows


@dataclass(frozen=True)
class Head:
    """The first feature is the networks' score. A table adds its principal components, in standard units.

    `scores` has a column for the encoder, and then one for each of its rehearsals. A fitted item gets the
    score of the rehearsal that never saw its votes. A new item gets the `blend` of them all.
    """

    h: np.ndarray
    fitted_blend: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    blend: np.ndarray
    usual_discord: np.ndarray
    column_means: np.ndarray
    components: np.ndarray
    eigenvalues: np.ndarray
    signatures: np.ndarray
    folds: np.ndarray
    coarse: np.ndarray
    """Whether the columns take so few values that different items often have equal rows."""

    @classmethod
    def fit(
        cls,
        scores: np.ndarray,
        folds: np.ndarray,
        signatures: np.ndarray,
        table: np.ndarray,
        pairs: np.ndarray,
    ) -> Self:
        """`table` has the fitted items' standardised columns, or none for images. Winners stand first."""
        centre, scale = scores.mean(0), scores.std(0) + 1e-9
        wins = np.bincount(pairs.ravel(), np.tile([1, -1], len(pairs)), len(scores))
        scale = np.where(wins @ scores < 0, -scale, scale)  # a network may have found the mirror image
        standard = (scores - centre) / scale
        honest = standard[np.arange(len(scores)), 1 + folds]
        together = standard[:, 1:].mean(1)  # the encoder gets up to half, and less if it stands alone
        lead = max(np.mean(standard[:, 0] * together) / (together.std() + 1e-9), 0) ** 2 / 2
        blend = np.r_[lead, np.full(scores.shape[1] - 1, (1 - lead) / (scores.shape[1] - 1))]

        means, components, eigenvalues = table.mean(0), np.zeros((table.shape[1], 0)), np.zeros(0)
        sample = table[:: -(-len(table) // 20_000)]
        if sample.size and np.ptp(sample, axis=0).any():
            count = min(*sample.shape, _MOST_COMPONENTS, max(int(1e7 / (len(table) + len(pairs))), 16))
            pca = PCA(count, random_state=0).fit(sample)
            kept = pca.explained_variance_ > 1e-6 * pca.explained_variance_[0]
            eigenvalues = pca.explained_variance_[kept]
            components = pca.components_[kept].T / np.sqrt(eigenvalues)
        h = np.column_stack([honest, (table - means) @ components]).astype(np.float32)
        discord = np.array(standard[:, 1:].var(1, ddof=1).mean())
        of_networks = standard @ blend, centre, scale, blend, discord
        coarse = np.array(_is_coarse(table))
        return cls(h, *of_networks, means, components, eigenvalues, signatures, folds, coarse)

    def read(self, scores: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features of new items, and how much more than usual the networks differ on each."""
        standard = (scores - self.centre) / self.scale
        h = np.column_stack([standard @ self.blend, (table - self.column_means) @ self.components])
        return h, np.maximum(standard[:, 1:].var(1, ddof=1) - self.usual_discord, 0)

    def towards_blend(self, share: float) -> Self:
        """This head, with the fitted items' honest scores moved by `share` of the way to their blends."""
        h = self.h.copy()
        h[:, 0] += share * (self.fitted_blend - h[:, 0])
        return replace(self, h=h)

    def for_decoder(self, u: Tensor, fitted: np.ndarray) -> Tensor:
        """Scores in the units of the encoder's own `u`, which the decoder was trained on."""
        slope = self.scale[0] / (fitted.std() + 1e-9)
        return float(self.centre[0]) + float(slope) * (u - float(fitted.mean()))

    def equal_items(self, signatures: np.ndarray) -> np.ndarray:
        """For each row, two fitted items with its content, or -1 in the place of each that is missing."""
        distance, nearest = KDTree(self.signatures).query(
            signatures, 2, p=np.inf, distance_upper_bound=_CLOSE
        )
        return np.where(distance < _CLOSE, nearest, -1)

    def recognise(self, signatures: np.ndarray, ids: list[str], fitted_ids: list[str]) -> np.ndarray:
        """Which fitted item each row is, or -1.

        A row is a fitted item if it has its content and its id. The content alone is enough where no other
        fitted item has it, unless the table is coarse. Ids that are only the rows' positions say nothing,
        unless all the rows are those of `fit`.
        """
        namesakes = positions_among(ids, fitted_ids)
        same = (namesakes >= 0) & (np.abs(self.signatures[namesakes] - signatures).max(1) < _CLOSE)
        if all(name == str(position) for position, name in enumerate(ids)):
            same &= same.all() and len(ids) == len(fitted_ids)
        first, second = self.equal_items(signatures).T
        return np.where(same, namesakes, np.where((second < 0) & ~self.coarse, first, -1))


def _is_coarse(table: np.ndarray) -> bool:
    """Whether a tenth of the rows have a twin, and no column comes near to telling the others apart."""
    if not table.size:
        return False
    counts = pd.util.hash_pandas_object(pd.DataFrame(table), index=False).value_counts()
    many_twins = (counts == 1).sum() < 0.9 * len(table)
    return bool(many_twins) and all(len(np.unique(column)) < len(counts) / 2 for column in table.T)


def signature_matrix(size: int) -> np.ndarray:
    """Eight fixed directions that tell rows of `size` numbers apart. `RandomState`'s stream never changes."""
    return np.random.RandomState(0).standard_normal((size, 8)) / np.sqrt(size)
