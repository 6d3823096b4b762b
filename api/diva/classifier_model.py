"""DIVA's classifier as a Pyro program of its own, without the generative model."""

import pyro
from pyro import poutine
from pyro.distributions import TorchDistribution
from torch import Tensor

from unbraid.diva.spec import DIVASpec
from unbraid.guides import DIVAGuide
from unbraid.guides.additions import class_losses
from unbraid.guides.smoothing import roughness
from unbraid.inference import draws
from unbraid.networks.assembly import Assembly


class ClassifierModel(Assembly):
    """p(y | x) from the mean of a guide's class encoder. It takes DIVA's batches and class terms."""

    def __init__(self, guide: DIVAGuide, spec: DIVASpec) -> None:
        super().__init__()
        self.encoder_y, self.classifier_y = guide.encoder_y, guide.classifier_y
        self.population, self.nudge, self.disturbance = guide.population, guide.nudge, guide.disturbance
        self.smoothing, self.gamma = spec.smoothing or 0.0, spec.gamma or 0.0

    def forward(
        self,
        x: Tensor,
        d: Tensor,
        y: Tensor,
        labelled: Tensor | None = None,
        share: Tensor | float = 1.0,
        alpha_y: float = 1.0,
        **weights: float,
    ) -> None:
        q_y = self.classify(x)
        with pyro.plate("rows", len(d), device=d.device), poutine.scale(scale=share):
            with poutine.scale(scale=alpha_y), poutine.mask(mask=True if labelled is None else labelled):
                pyro.sample("y", q_y, obs=y.clamp(min=0))
            for name, loss in class_losses(self, x, d, y, labelled, q_y, weights).items():
                pyro.factor(name, -weights[name] * loss)
            if self.smoothing:
                pyro.factor("smooth_y", -self.gamma * roughness(self.classify, x, self.smoothing))

    def classify(self, x: Tensor, **columns: object) -> TorchDistribution:
        return self.classifier_y(draws.mean(self.encoder_y(x)))
