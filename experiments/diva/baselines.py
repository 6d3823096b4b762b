"""What DIVA is compared with, as Pyro programs on DIVA's own parts.

The two classifiers subclass the estimator, so they get its batches, augmentation, schedule and loop.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import pyro
from pyro import poutine
from pyro.distributions import TorchDistribution
from torch import Tensor, nn

from unbraid.diva.estimator import DIVA
from unbraid.diva.spec import DIVASpec
from unbraid.guides import Classifier, DIVAGuide
from unbraid.guides.smoothing import roughness
from unbraid.inference import draws
from unbraid.models import DIVAModel


def reverse_gradient(z: Tensor, strength: float) -> Tensor:
    """`z` unchanged, but a gradient that comes back through it is multiplied by `-strength`."""
    return z.detach() - strength * (z - z.detach())


def reversal_ramp(progress: float) -> float:
    """The schedule of Ganin et al. (2016): from 0 at the start of training to nearly 1 at its end."""
    return 2 / (1 + math.exp(-10 * progress)) - 1


class ClassifierModel(nn.Module):
    """p(y | x) from an encoder's mean. An `adversary` adds p(d | x), which the encoder works against.

    `smoothing` and `gamma` add the penalty of `SmoothedDIVAGuide`.
    """

    def __init__(
        self, encoder: nn.Module, classifier: nn.Module, adversary: nn.Module | None = None,
        smoothing: float = 0.0, gamma: float = 1.0,
    ) -> None:  # fmt: skip
        super().__init__()
        self.encoder, self.classifier, self.adversary = encoder, classifier, adversary
        self.smoothing, self.gamma = smoothing, gamma

    def forward(
        self, x: Tensor, d: Tensor, y: Tensor, labelled: Tensor | None = None,
        share: Tensor | float = 1.0, alpha_y: float = 1.0, reversal: float = 0.0,
    ) -> None:  # fmt: skip
        z = draws.mean(self.encoder(x))
        known: Any = True if labelled is None else labelled
        with pyro.plate("rows", len(d), device=d.device), poutine.scale(scale=share):
            with poutine.scale(scale=alpha_y), poutine.mask(mask=known):
                pyro.sample("y", self.classifier(z), obs=y.clamp(min=0))
            if self.adversary is not None:
                pyro.sample("d", self.adversary(reverse_gradient(z, reversal)), obs=d)
            if self.smoothing:
                pyro.factor("smooth_y", -self.gamma * roughness(self.classify, x, self.smoothing))

    def classify(self, x: Tensor) -> TorchDistribution:
        return self.classifier(draws.mean(self.encoder(x)))


class EmptyGuide(nn.Module):
    """The guide of a model without latents, whose ELBO is its log likelihood."""

    def forward(self, **batch: Any) -> None:
        pass


class PlainClassifier(DIVA):
    """DIVA's class encoder and class head, trained on the labels alone."""

    def _adversary(self, spec: DIVASpec) -> nn.Module | None:
        return None

    def _build(self, spec: DIVASpec) -> tuple[Any, Any]:
        _, guide = super()._build(spec)
        penalty = {"smoothing": spec.smoothing or 0.0, "gamma": spec.gamma or 0.0}
        model = ClassifierModel(guide.encoder_y, guide.classifier_y, self._adversary(spec), **penalty)
        return model, EmptyGuide()

    def _train(self, chosen: Mapping[str, Any], batches: Any, weights: Callable, *rest: Any) -> None:  # type: ignore[override]
        def own_weights(step: int) -> dict[str, float]:
            reversal = self.weights_["alpha_d"] * reversal_ramp(step / max(chosen["max_steps"], 1))
            return {"alpha_y": self.weights_["alpha_y"], "reversal": reversal}

        super()._train(chosen, batches, own_weights, *rest)

    def _class_chances(self, x: Tensor) -> dict[str, Tensor]:
        return {"y": self.model_.classify(x).probs}


class AdversarialClassifier(PlainClassifier):
    """DA, the domain-adversarial network. `alpha_d` is epsilon: it scales only the reversed gradient."""

    def _adversary(self, spec: DIVASpec) -> nn.Module:
        width = 4 * spec.latent_dim
        return nn.Sequential(nn.Linear(spec.latent_dim, width), Classifier(width, spec.n_domains))


class SingleLatentModel(DIVAModel):
    """The ablation of Eq. 6: one latent with a standard Gaussian prior."""

    def latents(self, d: Tensor, y: Tensor) -> dict[str, Tensor]:
        return {"z": pyro.sample("z", self.prior_x())}


class SingleLatentGuide(DIVAGuide):
    """One encoder, whose latent both classifiers read."""

    def __init__(self, **parts: Any) -> None:
        super().__init__(**parts)
        del self.encoder_d, self.encoder_x

    def latents(self, x: Tensor) -> dict[str, Tensor]:
        z = pyro.sample("z", self.encoder_y(x))
        return {"z_d": z, "z_y": z}
