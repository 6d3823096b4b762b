"""What a ROVAE's guide and fold encoders make of items, before there is a posterior of the scores."""

import copy
import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from unbraid.base.inputs import Inputs
from unbraid.base.pretrained import PretrainedImages, PretrainedTexts
from unbraid.base.reading import map_rows
from unbraid.data.items import Items
from unbraid.data.preprocessing import Rows
from unbraid.data.texts import texts_of
from unbraid.guides import ROVAEGuide
from unbraid.inference import draws
from unbraid.inference.ranking.features.score_features import Readings, projections
from unbraid.inference.ranking.infer import Story
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.posterior.amortized import GuidePosterior, item_sites


@dataclass(frozen=True)
class Described:
    """Items with features.

    Attributes:
        items, rows: As they were given, and as `inputs` has prepared them for the networks.
        groups: A number for each item's group, if the user named any.
    """

    inputs: Inputs
    items: Items
    rows: Rows
    groups: np.ndarray | None = None

    @cached_property
    def signatures(self) -> np.ndarray:
        """Eight numbers by which each item is known again.

        They come from its raw content, because a pretrained encoder rounds differently on each device.
        """
        encoder = self.inputs.pretrained
        if encoder is None or self.inputs.known_by_features:
            return projections(self.rows)
        names = self.inputs.preprocessor.feature_names
        columns = self.inputs.beside
        last = sum(name in columns or name.partition("=")[0] in columns for name in names)
        beside = projections(self.rows, last) if last else 0
        if isinstance(encoder, PretrainedImages):
            return projections(encoder.images.transform(self.items)) + beside
        assert isinstance(encoder, PretrainedTexts)
        texts = texts_of(self.items, encoder.column)
        digests = [hashlib.sha256(text.encode(errors="replace")).digest()[:8] for text in texts]
        return np.array([list(digest) for digest in digests], float) + beside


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
    def of(cls, guide: ROVAEGuide, rows: Rows | None, device: torch.device) -> Self:
        """`guide` as it is now, and what it makes of the fitted `rows`."""
        return cls(copy.deepcopy(guide).eval(), encode(guide, rows, device)["h"])

    def posterior(self, story: Story, votes: Observations, trained: np.ndarray) -> GuidePosterior:
        """The guide, taken for the posterior of `story`."""
        return GuidePosterior.of(
            story.model, self.guide, self.encoded, votes, trained, story.device, story.ties, story.sided
        )

    def readings(self, described: Described, device: torch.device) -> Readings:
        """Each row's score from the guide and from each fold encoder, and a table's columns."""

        def read(x: Tensor) -> dict[str, Tensor]:
            own = _mean_and_std(self.guide, self.guide.features(x))[0]
            scores = torch.stack([own, *(encoder(x) for encoder in self.folds)], 1)
            return {"scores": scores, "table": x if x.dim() == 2 else x.new_zeros(len(x), 0)}

        with draws.reading(self.guide, self.folds, device=device):
            found = map_rows(read, described.rows, device)
        return Readings(found["scores"], found["table"], described.signatures)


def encode(
    guide: ROVAEGuide, rows: Rows | None, device: torch.device, at: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """The encoder's features `h` of these rows, and the `mean` and `std` of its q(u)."""

    def read(x: Tensor) -> dict[str, Tensor]:
        h = x if rows is None else guide.features(x)
        mean, std = _mean_and_std(guide, h)
        return {"h": h, "mean": mean, "std": std}

    with draws.reading(guide, device=device):
        if rows is None:  # the guide keeps a row for each item
            return map_rows(read, guide.features(None).detach().cpu().numpy(), device, at)
        return map_rows(read, rows, device, at)


def _mean_and_std(guide: ROVAEGuide, h: Tensor) -> tuple[Tensor, Tensor]:
    return draws.mean_and_std(item_sites(guide, h)["u"]["fn"])
