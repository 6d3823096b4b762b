"""What DIVA is compared with, as Pyro programs on DIVA's own parts.

The two classifiers subclass the estimator, so they get its batches, augmentation, schedule and loop.
"""

import math
from collections.abc import Mapping

import pyro
from pyro import poutine
from torch import Tensor, nn

from unbraid.diva.plain import ClassifierModel, PlainClassifier
from unbraid.diva.spec import DIVASpec
from unbraid.guides import Classifier, DIVAGuide
from unbraid.guides.base import Posterior
from unbraid.inference import draws
from unbraid.models import DIVAModel


def reverse_gradient(z: Tensor, strength: float) -> Tensor:
    """`z` unchanged, but a gradient that comes back through it is multiplied by `-strength`."""
    return z.detach() - strength * (z - z.detach())


def reversal_ramp(progress: float) -> float:
    """The schedule of Ganin et al. (2016): from 0 at the start of training to nearly 1 at its end."""
    return 2 / (1 + math.exp(-10 * progress)) - 1


class AdversarialModel(ClassifierModel):
    """Adds p(d | x), which the encoder works against with the strength `reversal`."""

    def __init__(self, guide: DIVAGuide, spec: DIVASpec) -> None:
        super().__init__(guide, spec)
        width = 4 * spec.latent_dim
        self.adversary = nn.Sequential(nn.Linear(spec.latent_dim, width), Classifier(width, spec.n_domains))

    def forward(  # type: ignore[override]
        self,
        x: Tensor,
        d: Tensor,
        y: Tensor,
        labelled: Tensor | None = None,
        share: Tensor | float = 1.0,
        alpha_y: float = 1.0,
        reversal: float = 0.0,
    ) -> None:
        z = draws.mean(self.encoder_y(x))
        with pyro.plate("rows", len(d), device=d.device), poutine.scale(scale=share):
            with poutine.scale(scale=alpha_y), poutine.mask(mask=True if labelled is None else labelled):
                pyro.sample("y", self.classifier_y(z), obs=y.clamp(min=0))
            pyro.sample("d", self.adversary(reverse_gradient(z, reversal)), obs=d)


class AdversarialClassifier(PlainClassifier):
    """DA, the domain-adversarial network. `alpha_d` is epsilon: it scales only the reversed gradient."""

    _program = AdversarialModel

    def _weights_at(self, step: int, chosen: Mapping[str, int]) -> dict[str, float]:
        reversal = self.weights_["alpha_d"] * reversal_ramp(step / max(chosen["max_steps"], 1))
        return {"alpha_y": self.weights_["alpha_y"], "reversal": reversal}


class SingleLatentModel(DIVAModel):
    """The ablation of Eq. 6: one latent with a standard Gaussian prior."""

    def latents(self, d: Tensor, y: Tensor) -> dict[str, Tensor]:
        return {"z": pyro.sample("z", self.prior_x())}


class SingleLatentGuide(DIVAGuide):
    """One encoder, whose latent both classifiers read."""

    def __init__(self, **parts: Posterior) -> None:
        super().__init__(**parts)
        del self.encoder_d, self.encoder_x

    def latents(self, x: Tensor) -> dict[str, Tensor]:
        z = pyro.sample("z", self.encoder_y(x))
        return {"z_d": z, "z_y": z}
