"""The second level, which both models draw pictures with. It is in neither paper.

    factors -> code -> picture

The factors say what a picture shows: a score, or a class and a domain. The code holds how it looks.
"""

from collections.abc import Callable
from functools import partial

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from unbraid.models.base import Model
from unbraid.models.likelihoods.default import GaussianPixels, LearnedScale


class PictureModel(Model):
    """p(picture | code). With its guide it is an autoencoder.

    If it has `features`, a picture's features are observed too. That keeps what is small but decides the
    class, such as a parasite.
    """

    def __init__(self, decoder: nn.Module, code_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.code_shape = code_shape
        self.decoder = decoder
        self.likelihood = GaussianPixels(least_scale=0.01)
        self.features: Callable[[Tensor], Tensor] | None = None
        self.feature_scale = LearnedScale(log_start=1.0)  # wide, so that the pixels are learned first

    def forward(self, x: Tensor) -> None:
        with pyro.plate("pictures", len(x), device=x.device):
            code = pyro.sample("code", dist.Normal(x.new_zeros(self.code_shape), x.new_ones(())).to_event(3))
            drawing = self.likelihood(self.decoder(code))
            pyro.sample("x", drawing, obs=x)
            if self.features is not None:
                of_drawing = dist.Normal(self.features(drawing.mean), self.feature_scale())
                pyro.sample("features", of_drawing.to_event(3), obs=self.features(x))


def noise_and_time(code: Tensor) -> tuple[Tensor, Tensor]:
    """For each code, some noise, and a time on the straight way from that noise to the code.

    Early times come up more often, since they settle the layout.
    """
    zero = code.new_zeros(())
    one = code.new_ones(())
    noise = pyro.sample("noise", dist.Normal(zero, one).expand(code.shape[1:]).to_event(3))
    return noise, pyro.sample("time", dist.Beta(1.2 * one, 1.6 * one))


class FlowModel(Model):
    """p(code | factors): a code is where Gaussian noise ends up after it follows `velocity` from time 0 to 1.

    `forward` is the loss of flow matching (Lipman et al. 2023), which needs no integration.
    """

    steps = 8
    #: How far back a counterfactual goes. What is settled before this time, such as a skin's tone, stays.
    turning_point = 0.15
    #: The most that guidance adds to a velocity. More would overdraw a class that is plain to see.
    strongest_push = 0.25

    def __init__(self, velocity: nn.Module) -> None:
        super().__init__()
        self.velocity = velocity

    def forward(self, code: Tensor, factors: Tensor) -> None:
        with pyro.plate("codes", len(code), device=code.device):
            noise, time = noise_and_time(code)
            point = torch.lerp(noise, code, time[:, None, None, None])
            heading = dist.Normal(self.velocity(point, time, factors), code.new_ones(()))
            pyro.sample("velocity", heading.to_event(3), obs=code - noise)

    def code(self, noise: Tensor, factors: Tensor) -> Tensor:
        """The code that `noise` becomes under these factors."""
        return self._follow(partial(self.velocity, factors=factors), noise, 0, 1)

    def noise(self, code: Tensor, factors: Tensor, time: float = 0) -> Tensor:
        """Where `code` came from under these factors, at `time`. That holds all that they leave open."""
        return self._follow(partial(self.velocity, factors=factors), code, 1, time)

    def guided(
        self, noise: Tensor, factors: Tensor, others: Tensor, guidance: Tensor, time: float = 0
    ) -> Tensor:
        """`code` from `time` on, steered by each row's `guidance` away from what `others` would give."""

        def velocity(point: Tensor, now: Tensor) -> Tensor:
            towards = self.velocity(point, now, factors)
            push = guidance[:, None, None, None] * (towards - self.velocity(point, now, others))
            strength = push.square().mean((1, 2, 3), keepdim=True).sqrt()
            return towards + push / (strength / self.strongest_push).clamp(min=1)

        return self._follow(velocity, noise, time, 1)

    def counterfactual(self, code: Tensor, old: Tensor, new: Tensor, guidance: Tensor) -> Tensor:
        """What `code` would have been, had its factors been `new`. The noise keeps traces of the `old`."""
        noise = self.noise(code, old, self.turning_point)
        return self.guided(noise, new, old, guidance, self.turning_point)

    def _follow(
        self, velocity: Callable[[Tensor, Tensor], Tensor], point: Tensor, start: float, end: float
    ) -> Tensor:
        """The midpoint method."""
        step = (end - start) / self.steps
        for index in range(self.steps):
            time = point.new_full((len(point),), start + index * step)
            halfway = point + step / 2 * velocity(point, time)
            point = point + step * velocity(halfway, time + step / 2)
        return point
