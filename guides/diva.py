"""DIVA's amortized guide and its two auxiliary classifiers."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.distributions import TorchDistribution
from torch import Tensor, nn

from unbraid.guides.additions import Population, class_losses
from unbraid.guides.base import Guide, Posterior
from unbraid.guides.heads import auxiliary_loss
from unbraid.guides.supplied_diva import SuppliedDIVAGuide
from unbraid.models.diva.keywords import TERMS, added_weights, binds_columns, for_forward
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

    @binds_columns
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
    ) -> None:
        with pyro.plate("rows", len(d), device=d.device), poutine.scale(scale=share):
            with poutine.scale(scale=beta):
                z = self.latents(x)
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
        classify = partial(self.classify, **batch)
        q_y = self.classifier_y(sites["z_y"]["value"]) if "z_y" in sites else classify(batch["x"])
        losses = class_losses(self, classify, q_y, batch)
        with poutine.block():  # a trace takes the site of a plate only once
            rows = pyro.plate("rows", len(batch["x"]), device=batch["x"].device)
        with rows, poutine.scale(scale=batch.get("share", 1.0)):
            for name, loss in losses.items():
                auxiliary_loss(name, loss)

    def propose(self, **batch: Any) -> Mapping[str, Any]:
        """Run `forward`, and the guide that a fit supplied for the story's other latents.

        Returns:
            The sites of `forward`.
        """
        hidden = self.supplied.surplus if self.supplied else []
        if self.supplied:
            self.supplied.sample_shared(batch)
        with poutine.block(hide_fn=lambda site: site["name"] in hidden), poutine.trace() as run:
            super().__call__(**for_forward(self.forward, batch))
        if self.supplied:
            self.supplied(batch, run.trace.nodes)
        return run.trace.nodes

    def class_latent(self, x: Tensor, /, **batch: object) -> Tensor:
        """Run as much of the guide as it takes to get `z_y`, for the rows `x` in place of the `batch`'s."""
        batch.pop("x", None)
        if type(self).forward is not DIVAGuide.forward:
            sites = poutine.trace(self.forward).get_trace(x=x, **for_forward(self.forward, batch)).nodes
            if "z_y" in sites:
                return sites["z_y"]["value"]
        return self.latents(x, **named_by(self.latents, batch))["z_y"]

    def classify(self, x: Tensor, /, **batch: object) -> TorchDistribution:
        """q(y | z_y) at a fresh draw of `z_y`, which is no sample site."""
        if self.direct:
            return self.classifier_y(self.encoder_y(x)())
        with poutine.block():
            return self.classifier_y(self.class_latent(x, **batch))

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


class EmptyGuide(nn.Module):
    """The guide of a model without latents, whose ELBO is its log likelihood."""

    def forward(self, **batch: object) -> None:
        pass
