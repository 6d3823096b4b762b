"""DIVA's amortized guide and its two auxiliary classifiers."""

import pyro
import torch
from pyro import poutine
from torch import Tensor

from unbraid.guides.base import Guide, Posterior
from unbraid.guides.heads import auxiliary_loss


class DIVAGuide(Guide):
    """q(z_d | x) q(z_x | x) q(z_y | x) q(y | z_y). It takes the arguments of `DIVAModel`.

    `y` is enumerated here, after `z_y`, so that the decoder runs once and not once per class.
    """

    def __init__(
        self, encoder_d: Posterior, encoder_x: Posterior, encoder_y: Posterior,
        classifier_d: Posterior, classifier_y: Posterior,
    ) -> None:  # fmt: skip
        super().__init__()
        self.encoder_d, self.encoder_x, self.encoder_y = encoder_d, encoder_x, encoder_y
        self.classifier_d, self.classifier_y = classifier_d, classifier_y

    def forward(
        self, x: Tensor, d: Tensor, y: Tensor | None = None, labelled: Tensor | None = None,
        share: Tensor | float = 1.0, alpha_d: float = 1.0, alpha_y: float = 1.0, beta: float = 1.0,
    ) -> None:  # fmt: skip
        with pyro.plate("rows", len(d), device=d.device), poutine.scale(scale=share):
            with poutine.scale(scale=beta):
                z = self.latents(x)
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

    def latents(self, x: Tensor) -> dict[str, Tensor]:
        """One row's latents, each from an encoder of its own. Override this to add one."""
        return {
            "z_d": pyro.sample("z_d", self.encoder_d(x)),
            "z_x": pyro.sample("z_x", self.encoder_x(x)),
            "z_y": pyro.sample("z_y", self.encoder_y(x)),
        }
