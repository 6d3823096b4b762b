"""DIVA's amortized guide and its two auxiliary classifiers."""

from collections.abc import Callable

import pyro
import torch
from pyro import poutine
from pyro.distributions import TorchDistribution
from torch import Tensor, nn

from unbraid.guides.additions import Population, class_losses
from unbraid.guides.base import Guide, Posterior
from unbraid.guides.heads import auxiliary_loss
from unbraid.models.weights import ScaleSites
from unbraid.networks.assembly import named_by


class DIVAGuide(Guide):
    """q(z_d | x) q(z_x | x) q(z_y | x) q(y | z_y). It takes the arguments of `DIVAModel`.

    `y` is enumerated here, after `z_y`, so that the decoder runs once and not once per class. A term of
    `guides/additions.py` is added if `sites` gives it a weight. Without `sites`, the loss is the paper's.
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
        **sites: float,
    ) -> None:
        with pyro.plate("rows", len(d), device=d.device), poutine.scale(scale=share):
            with poutine.scale(scale=beta), ScaleSites(sites):
                z = self.latents(x, **named_by(self.latents, sites))
            q_d, q_y = self.classifier_d(z["z_d"]), self.classifier_y(z["z_y"])

            auxiliary_loss("classify_d", -alpha_d * q_d.log_prob(d))  # Eq. 2 and 4
            if y is None:
                pyro.sample("y", q_y, infer={"enumerate": "parallel"})  # Eq. 3
            elif labelled is None:
                auxiliary_loss("classify_y", -alpha_y * q_y.log_prob(y))  # Eq. 2
            else:  # each row does one or the other
                with poutine.mask(mask=~labelled):
                    pyro.sample("y", q_y, infer={"enumerate": "parallel"})
                with poutine.mask(mask=labelled):
                    auxiliary_loss("classify_y", -alpha_y * q_y.log_prob(torch.where(labelled, y, 0)))

            for name, loss in class_losses(self, x, d, y, labelled, q_y, sites).items():  # not in the paper
                auxiliary_loss(name, sites[name] * loss)

    def latents(self, x: Tensor) -> dict[str, Tensor]:
        """One row's latents, each from an encoder of its own. Override this to add one."""
        return {
            "z_d": pyro.sample("z_d", self.encoder_d(x)),
            "z_x": pyro.sample("z_x", self.encoder_x(x)),
            "z_y": pyro.sample("z_y", self.encoder_y(x)),
        }

    def classify(self, x: Tensor, **columns: object) -> TorchDistribution:
        """q(y | z_y) at a fresh draw of `z_y`, which is no sample site."""
        if type(self).latents is DIVAGuide.latents:  # the other two encoders can be spared
            return self.classifier_y(self.encoder_y(x)())
        return self.classifier_y(poutine.block(self.latents)(x, **named_by(self.latents, columns))["z_y"])


class EmptyGuide(nn.Module):
    """The guide of a model without latents, whose ELBO is its log likelihood."""

    def forward(self, **batch: object) -> None:
        pass
