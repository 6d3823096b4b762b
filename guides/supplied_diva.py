"""The guide that a fit supplies for the latents that a user added to DIVA's story."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unbraid.guides.supplied import MissingSite, SuppliedGuide
from unbraid.models.diva.keywords import LATENTS


class SuppliedDIVAGuide(SuppliedGuide):
    """The latents of a story that its guide lacks.

    A row's continuous latent, of the level "row", is read from `x`. A discrete one, of the level "choice",
    is read from the guide's own latents and the row's label too.

    Args:
        sites, surplus: As for `SuppliedGuide`.
        features: A network on `x`, if any latent belongs to a row.
        n_classes: How many classes a label can name.

    Attributes:
        n_rows: How many rows share the shared latents.
    """

    def __init__(
        self, sites: Mapping[str, MissingSite], surplus: list[str], features: nn.Module | None, n_classes: int
    ) -> None:
        super().__init__(sites, surplus)
        self.features = features
        self.n_classes = n_classes
        self.n_rows = 1

    def sample_shared(self, batch: Mapping[str, Any]) -> None:
        """Sample the shared latents, whose priors count once for all rows."""
        self.shared(batch["x"], _shares(batch).sum() / self.n_rows)

    def forward(self, batch: Mapping[str, Any], proposed: Mapping[str, Any]) -> None:
        """Sample the rows' missing sites, after the guide's `forward` has `proposed` its own."""
        if self.features is None:
            return
        h = self.features(batch["x"])
        scale = _shares(batch) * batch.get("beta", 1.0)
        self.rows("row", "rows", h, scale)
        if any(site.level == "choice" for site in self.sites.values()):
            self.rows("choice", "rows", self._evidence(h, batch, proposed), scale)

    def start_by_label(
        self, name: str, log_probs: Tensor, batch: Mapping[str, Any], proposed: Mapping
    ) -> None:
        """Start a row's discrete latent at these `log_probs` for each label, as `(classes, values)`.

        From a random start, its values could trade their meanings. The `batch` gives the head its size.
        """
        features: Any = self.features
        head: Any = self.heads[list(self.sites).index(name)]
        head(self._evidence(features(batch["x"]), batch, proposed))
        head.weight.data[:, -self.n_classes :] = log_probs.T

    def _evidence(self, h: Tensor, batch: Mapping[str, Any], proposed: Mapping[str, Any]) -> Tensor:
        parts = [proposed[name]["value"].detach() for name in LATENTS if name in proposed]
        parts += [h, self._label(batch, proposed).to(h)]
        rows = torch.broadcast_shapes(*(part.shape[:-1] for part in parts))
        return torch.cat([part.expand(*rows, -1) for part in parts], -1)

    def _label(self, batch: Mapping[str, Any], proposed: Mapping[str, Any]) -> Tensor:
        """Each row's label in one-hot form, or else the guide's probabilities for it."""
        if batch.get("y") is None:
            return proposed["y"]["fn"].probs.detach()
        label = F.one_hot(batch["y"].clamp(min=0), self.n_classes)
        if batch.get("labelled") is None or "y" not in proposed:
            return label
        return torch.where(batch["labelled"][:, None], label, proposed["y"]["fn"].probs.detach())


def _shares(batch: Mapping[str, Any]) -> Tensor:
    return batch.get("share", 1.0) * batch["x"].new_ones(len(batch["x"]))
