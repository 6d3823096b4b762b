"""DIVA's classifier as a Pyro program of its own, without the generative model."""

import copy

import pyro
from pyro import poutine
from pyro.distributions import Delta, TorchDistribution
from torch import Tensor, nn

from unbraid.diva.posterior import Posterior
from unbraid.diva.spec import DIVASpec
from unbraid.diva.tracing import StandIns
from unbraid.guides import DIVAGuide
from unbraid.guides.additions import class_losses
from unbraid.guides.smoothing import roughness
from unbraid.inference import draws
from unbraid.networks.assembly import Assembly


class ClassifierModel(Assembly):
    """p(y | x) from the mean of a guide's class encoder. It takes DIVA's batches and class terms."""

    def __init__(self, guide: DIVAGuide, spec: DIVASpec, encoder: nn.Module | None = None) -> None:
        super().__init__()
        self.encoder_y = guide.encoder_y if encoder is None else encoder
        self.classifier_y = guide.classifier_y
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
        **others: float,
    ) -> None:
        q_y = self.classify(x)
        batch = {"x": x, "d": d, "y": y, "labelled": labelled, **others}
        losses = class_losses(self, self.classify, q_y, batch)
        if self.smoothing:
            losses["smooth_y"] = self.gamma * roughness(self.classify, x, self.smoothing)
        with pyro.plate("rows", len(d), device=d.device), poutine.scale(scale=share):
            with poutine.scale(scale=alpha_y), poutine.mask(mask=True if labelled is None else labelled):
                pyro.sample("y", q_y, obs=y.clamp(min=0))
            for name, loss in losses.items():
                pyro.factor(name, -loss)

    def classify(self, x: Tensor) -> TorchDistribution:
        return self.classifier_y(draws.mean(self.encoder_y(x)))


class ClassEncoder(nn.Module):
    """A copy of a guide that reaches `z_y` in a way of its own, in the place of an `encoder_y`."""

    replayable = False

    def __init__(self, guide: DIVAGuide, stand_ins: StandIns) -> None:
        super().__init__()
        self.guide = copy.deepcopy(guide)
        self.guide.supplied = None
        self.posterior = Posterior(self.guide, stand_ins)

    def forward(self, x: Tensor) -> TorchDistribution:
        z_y = self.posterior.class_latent(x)
        return Delta(z_y, event_dim=z_y.dim() - 1)
