"""The guides of the second level."""

import pyro
import pyro.distributions as dist
from torch import Tensor, nn

from unbraid.guides.base import Guide
from unbraid.models.flow import noise_and_time


class PictureGuide(Guide):
    """q(code | picture). Its fixed noise teaches the decoder to forgive the flow's small errors."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, x: Tensor) -> None:
        with pyro.plate("pictures", len(x), device=x.device):
            pyro.sample("code", dist.Normal(self.encoder(x), x.new_full((), 0.1)).to_event(3))


class FlowGuide(Guide):
    """Flow matching averages over the priors of the noise and the time, so they are their own guide."""

    def forward(self, code: Tensor, factors: Tensor) -> None:
        with pyro.plate("codes", len(code), device=code.device):
            noise_and_time(code)
