"""What a ROVAE's guide and fold encoders make of rows, before there is a posterior of the scores."""

import copy
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from unbraid.analysis.metrics import agreement
from unbraid.base.inputs import Inputs
from unbraid.base.pretrained import PretrainedImages, PretrainedTexts
from unbraid.data.items import Items
from unbraid.data.preprocessing import Rows
from unbraid.data.texts import texts_of
from unbraid.guides import ROVAEGuide
from unbraid.inference import draws
from unbraid.inference.ranking.features.score_features import Readings, projections
from unbraid.inference.ranking.posterior.amortized import item_sites

#: `map_rows(read, rows, at)` applies `read` to the rows, or to those `at` some positions, a batch at a time.
MapRows = Callable[..., dict[str, np.ndarray]]


@dataclass(frozen=True)
class Encoders:
    """The networks that read items, as a fit left them. Later training of `guide_` does not reach them.

    Attributes:
        guide: A copy of the guide.
        encoded: What its feature network makes of each fitted item.
        folds: The fold encoders, if the fit cross-fitted.
    """

    guide: ROVAEGuide
    encoded: np.ndarray
    folds: nn.ModuleList = field(default_factory=nn.ModuleList)

    @classmethod
    def of(cls, guide: ROVAEGuide, map_rows: MapRows, rows: Rows | None) -> Self:
        """`guide` as it is now, and what it makes of the fitted `rows`."""
        return cls(copy.deepcopy(guide).eval(), encode(guide, map_rows, rows)["h"])

    def readings(self, map_rows: MapRows, inputs: Inputs, items: Items, rows: Rows) -> Readings:
        """Each row's score from the guide and from each fold encoder, and a table's columns."""

        def read(x: Tensor) -> dict[str, Tensor]:
            own = _mean_and_std(self.guide, self.guide.features(x))[0]
            scores = torch.stack([own, *(encoder(x) for encoder in self.folds)], 1)
            return {"scores": scores, "table": x if x.dim() == 2 else x.new_zeros(len(x), 0)}

        found = map_rows(read, rows)
        return Readings(found["scores"], found["table"], signatures(inputs, items, rows))


def signatures(inputs: Inputs, items: Items, rows: Rows) -> np.ndarray:
    """Eight numbers by which each item is known again.

    They come from its raw content, because a pretrained encoder rounds differently on each device.
    """
    encoder = inputs.pretrained
    if encoder is None or inputs.known_by_features:
        return projections(rows)
    names = inputs.preprocessor.feature_names
    last = sum(name in inputs.beside or name.partition("=")[0] in inputs.beside for name in names)
    beside = projections(rows, last) if last else 0
    if isinstance(encoder, PretrainedImages):
        return projections(encoder.images.transform(items)) + beside
    assert isinstance(encoder, PretrainedTexts)
    digests = [
        hashlib.sha256(text.encode(errors="replace")).digest()[:8] for text in texts_of(items, encoder.column)
    ]
    return np.array([list(digest) for digest in digests], float) + beside


def encode(
    guide: ROVAEGuide, map_rows: MapRows, rows: Rows | None, at: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """The encoder's features `h` of these rows, and the `mean` and `std` of its q(u)."""

    def read(x: Tensor) -> dict[str, Tensor]:
        h = x if rows is None else guide.features(x)
        mean, std = _mean_and_std(guide, h)
        return {"h": h, "mean": mean, "std": std}

    if rows is None:  # the guide keeps a row for each item
        return map_rows(read, guide.features(None).detach().cpu().numpy(), at)
    return map_rows(read, rows, at)


def validator(
    guide: ROVAEGuide, map_rows: MapRows, rows: Rows | None, pairs: np.ndarray
) -> Callable[[], float]:
    """The guide's agreement with enough of the held-out votes to follow progress."""
    checked = np.random.default_rng(0).permutation(pairs)[:2000]
    involved, local = np.unique(checked.ravel(), return_inverse=True)

    def validate() -> float:
        return agreement(encode(guide, map_rows, rows, involved)["mean"], local.reshape(-1, 2))

    return validate


def _mean_and_std(guide: ROVAEGuide, h: Tensor) -> tuple[Tensor, Tensor]:
    return draws.mean_and_std(item_sites(guide, h)["u"]["fn"])
