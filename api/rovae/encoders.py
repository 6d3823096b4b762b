"""What a ROVAE's guide and fold encoders make of rows, before there is a posterior of the scores."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from unbraid.analysis.metrics import agreement
from unbraid.data.preprocessing import Rows
from unbraid.guides import ROVAEGuide
from unbraid.inference import draws
from unbraid.inference.ranking.features import cross_fitting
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

    def suit(self, guide: ROVAEGuide) -> bool:
        """Whether the fold encoders have the feature network of `guide`."""
        return len(self.folds) > 0 and repr(self.folds[0].features) == repr(guide.features)

    def readings(self, map_rows: MapRows, rows: Rows, signatures: np.ndarray) -> Readings:
        """Each row's score from the guide and from each fold encoder, and a table's columns."""

        def read(x: Tensor) -> dict[str, Tensor]:
            own = _mean_and_std(self.guide, self.guide.features(x))[0]
            scores = torch.stack([own, *(encoder(x) for encoder in self.folds)], 1)
            return {"scores": scores, "table": x if x.dim() == 2 else x.new_zeros(len(x), 0)}

        found = map_rows(read, rows)
        return Readings(found["scores"], found["table"], signatures)


@dataclass(frozen=True)
class Folds:
    """The fold encoders before they train.

    Attributes:
        encoders: One for each fold.
        of_items: Each item's fold.
        families: A number for each item's group or twins, which share a fold.
        steps_behind: For how many steps the guide has trained already, and they have not.
    """

    encoders: nn.ModuleList
    of_items: np.ndarray
    families: np.ndarray
    steps_behind: int = 0

    @classmethod
    def new(cls, guide: ROVAEGuide, ids: Sequence[str], rows: Rows, groups: np.ndarray | None) -> Self:
        """Copies of the guide's feature network."""
        encoders = cross_fitting.fold_encoders(guide.features)
        if groups is not None:
            return cls(encoders, cross_fitting.folds_by_size(groups), groups)
        twins = cross_fitting.twins_of(projections(rows))
        return cls(encoders, cross_fitting.folds_by_name(ids, twins), twins)

    def continuing(self, encoders: nn.ModuleList, earlier: np.ndarray, known: np.ndarray) -> Self:
        """With the `encoders` of the last fit. An item that it had, at the place `known`, keeps its fold."""
        of_items = np.where(known < 0, self.of_items, earlier[known])
        return replace(self, encoders=copy.deepcopy(encoders), of_items=of_items)

    def catching_up(self, steps: int) -> Self:
        """After `steps` the guide has learned the votes, so its copies start again."""
        if steps:
            cross_fitting.forget(self.encoders)
        return replace(self, steps_behind=steps)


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
