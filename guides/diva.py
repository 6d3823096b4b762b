"""DIVA's amortized guide and its two auxiliary classifiers."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.distributions import TorchDistribution
from torch import Tensor, nn
from torch.nn import functional as F

from unbraid.guides.additions import Population, class_losses
from unbraid.guides.base import Guide, Posterior
from unbraid.guides.heads import auxiliary_loss
from unbraid.guides.supplied import MissingSite, SuppliedGuide
from unbraid.models.diva.keywords import LATENTS, TERMS, added_weights, for_forward, for_latents
from unbraid.models.weights import ScaleSites
from unbraid.networks.assembly import named_by

_POSITIONAL = ("x", "d", "y", "labelled", "share", "alpha_d", "alpha_y", "beta", "located")


class DIVAGuide(Guide):
    """q(z_d | x) q(z_x | x) q(z_y | x) q(y | z_y) q(d | z_d). It takes the arguments of `DIVAModel`.

    `forward` is the paper's. An unknown `y` or `d` is enumerated here, after the latents, so that the decoder
    runs once and not once per class. A call also adds each term of `guides/additions.py` that has a weight.

    Attributes:
        direct: Whether q(z_y | x) is `encoder_y(x)`, so that classifying can spare the other encoders.
            A fit finds this out for a subclass.
    """

    def __init__(
        self,
        encoder_d: Posterior,
        encoder_x: Posterior,
        encoder_y: Posterior,
        classifier_d: Posterior,
        classifier_y: Posterior,
    ) -> None:
        super().__init__()
        self.encoder_d, self.encoder_x, self.encoder_y = encoder_d, encoder_x, encoder_y
        self.classifier_d, self.classifier_y = classifier_d, classifier_y
        self.population: Population | None = None
        self.nudge: Callable[[Tensor], Tensor] | None = None
        self.disturbance: Callable[[Tensor], Tensor] | None = None
        self.supplied: SuppliedDIVAGuide | None = None
        self.direct = self.is_stock()

    def forward(
        self,
        x: Tensor,
        d: Tensor,
        y: Tensor | None = None,
        labelled: Tensor | None = None,
        share: Tensor | float = 1.0,
        alpha_d: float = 1.0,
        alpha_y: float = 1.0,
        beta: float = 1.0,
        located: Tensor | None = None,
        **columns: Tensor,
    ) -> None:
        with pyro.plate("rows", len(d), device=d.device), poutine.scale(scale=share):
            with poutine.scale(scale=beta):
                z = self.latents(x, **for_latents(self.latents, columns))
            learn_or_enumerate("d", self.classifier_d(z["z_d"]), d, located, alpha_d)
            learn_or_enumerate("y", self.classifier_y(z["z_y"]), y, labelled, alpha_y)

    def latents(self, x: Tensor) -> dict[str, Tensor]:
        """One row's latents, each from an encoder of its own. Override this to add one."""
        return {
            "z_d": pyro.sample("z_d", self.encoder_d(x)),
            "z_x": pyro.sample("z_x", self.encoder_x(x)),
            "z_y": pyro.sample("z_y", self.encoder_y(x)),
        }

    # What surrounds any `forward`. None of it is in the paper.

    def __call__(self, *args: object, **keywords: object) -> None:
        """Run `propose`, and then the added terms."""
        batch = as_keywords(args, keywords)
        weights = added_weights(batch)
        with ScaleSites(weights):
            sites = self.propose(**batch)
        if not weights.keys() & TERMS:
            return
        classify = partial(self.classify, **{name: batch[name] for name in batch.keys() - {"x"}})
        q_y = self.classifier_y(sites["z_y"]["value"]) if "z_y" in sites else classify(batch["x"])
        losses = class_losses(self, classify, q_y, batch)
        with poutine.block():  # a trace takes the site of a plate only once
            rows = pyro.plate("rows", len(batch["x"]), device=batch["x"].device)
        with rows, poutine.scale(scale=batch.get("share", 1.0)):
            for name, loss in losses.items():
                auxiliary_loss(name, weights[name] * loss)

    def propose(self, **batch: Any) -> Mapping[str, Any]:
        """Run `forward`, and the guide that a fit supplied for the story's other latents.

        Returns:
            The sites of `forward`.
        """
        hidden: list[str] = []
        if self.supplied:
            hidden = self.supplied.surplus
            self.supplied.shared(batch["x"], _shares(batch).sum() / self.supplied.n_rows)
        with poutine.block(hide_fn=lambda site: site["name"] in hidden), poutine.trace() as run:
            super().__call__(**for_forward(self.forward, batch))
        if self.supplied:
            self.supplied(batch, run.trace.nodes)
        return run.trace.nodes

    def class_latent(self, x: Tensor, **batch: object) -> Tensor:
        """Run as much of the guide as it takes to get `z_y`, for rows that have the rest of this `batch`."""
        if type(self).forward is not DIVAGuide.forward:
            sites = poutine.trace(self.forward).get_trace(x=x, **for_forward(self.forward, batch)).nodes
            if "z_y" in sites:
                return sites["z_y"]["value"]
        return self.latents(x, **named_by(self.latents, batch))["z_y"]

    def classify(self, x: Tensor, **batch: object) -> TorchDistribution:
        """q(y | z_y) at a fresh draw of `z_y`, which is no sample site."""
        if self.direct:
            return self.classifier_y(self.encoder_y(x)())
        return self.classifier_y(poutine.block(self.class_latent)(x, **batch))

    def is_stock(self) -> bool:
        """Whether `forward` and `latents` are those above, whatever parts they call."""
        return type(self).forward is DIVAGuide.forward and type(self).latents is DIVAGuide.latents


def learn_or_enumerate(
    name: str, q: TorchDistribution, values: Tensor | None, known: Tensor | None, alpha: float
) -> None:
    """Train the classifier `q` on the rows whose class or domain is `known`, and sum over the others'."""
    if values is None:
        pyro.sample(name, q, infer={"enumerate": "parallel"})  # Eq. 3
    elif known is None:
        auxiliary_loss(f"classify_{name}", -alpha * q.log_prob(values))  # Eq. 2 and 4
    else:
        with poutine.mask(mask=~known):
            pyro.sample(name, q, infer={"enumerate": "parallel"})
        with poutine.mask(mask=known):
            auxiliary_loss(f"classify_{name}", -alpha * q.log_prob(torch.where(known, values, 0)))


def as_keywords(args: tuple, keywords: Mapping[str, object]) -> dict[str, Any]:
    """The arguments of a call to the guide, all by name."""
    return dict(zip(_POSITIONAL, args, strict=False), **keywords)


def _shares(batch: Mapping[str, Any]) -> Tensor:
    return batch.get("share", 1.0) * batch["x"].new_ones(len(batch["x"]))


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


class EmptyGuide(nn.Module):
    """The guide of a model without latents, whose ELBO is its log likelihood."""

    def forward(self, **batch: object) -> None:
        pass
