"""The features on which `ScoreModel` regresses the scores, for fitted items and for new ones."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.spatial import KDTree
from sklearn.decomposition import PCA
from torch import Tensor

_MOST_COMPONENTS = 300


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
        return cls(
            h, standard @ blend, centre, scale, blend, discord, means, components, eigenvalues, signatures
        )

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

    def recognise(self, signatures: np.ndarray, namesakes: np.ndarray) -> np.ndarray:
        """Which fitted item each row is, or -1. `namesakes` has the fitted item with the same id, or -1.

        A row is a fitted item if it has its content and its id. The content alone is enough where no other
        fitted item has it, unless equal rows are so common that they mean nothing.
        """
        tree, close = KDTree(self.signatures), 1e-4
        twins = tree.query(self.signatures[:: -(-len(self.h) // 1000)], 2, p=np.inf)[0][:, 1] < close
        distance, nearest = tree.query(signatures, 2, p=np.inf, distance_upper_bound=close)
        alone = (distance[:, 0] < close) & (distance[:, 1] >= close) & (twins.mean() < 0.1)
        same = (namesakes >= 0) & (np.abs(self.signatures[namesakes] - signatures).max(1) < close)
        return np.where(same, namesakes, np.where(alone, nearest[:, 0], -1))


def signature_matrix(size: int) -> np.ndarray:
    """Eight fixed directions that tell rows of `size` numbers apart. `RandomState`'s stream never changes."""
    return np.random.RandomState(0).standard_normal((size, 8)) / np.sqrt(size)
