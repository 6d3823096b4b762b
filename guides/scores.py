"""The guide of `ScoreModel`: one Gaussian over the weights and all scores, correlations included."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor


@dataclass(frozen=True)
class ScoreGuide:
    """q(weights) q(u | weights) q(annotators' latents). Expectation propagation finds its numbers.

    Given the weights, the scores move by `slope`, and have noise of their own with the Cholesky factor
    `own_root`, or with just these standard deviations where items are many. Each vote's own latents are
    left to the model, which integrates them out. `shared` holds a distribution for each annotator's latents.
    """

    weights_mean: Tensor
    weights_root: Tensor
    mean: Tensor
    slope: Tensor
    own_root: Tensor
    shared: Mapping[str, dist.TransformedDistribution]

    def __call__(
        self, h: Tensor, pairs: Tensor, vote: Tensor | None = None, annotator: Tensor | None = None
    ) -> None:
        centre = self.mean
        if h.shape[1]:
            q_weights = dist.MultivariateNormal(self.weights_mean, scale_tril=self.weights_root)
            weights = pyro.sample("weights", q_weights)
            centre = centre + _along_items((weights - self.weights_mean) @ self.slope.T)
        if self.own_root.dim() == 2:
            q_noise = dist.MultivariateNormal(torch.zeros_like(self.mean), scale_tril=self.own_root)
        else:
            q_noise = dist.Normal(0.0, self.own_root).to_event(1)
        noise = pyro.sample("u_noise", q_noise, infer={"is_auxiliary": True})
        with pyro.plate("items", len(h), device=h.device):
            pyro.sample("u", dist.Delta(centre + _along_items(noise)))
        annotators = max((q.batch_shape.numel() for q in self.shared.values()), default=1)
        with pyro.plate("annotators", annotators, device=h.device):
            for name, q in self.shared.items():
                pyro.sample(name, q)


def _along_items(vector: Tensor) -> Tensor:
    """A draw from outside the plate of the items, with its last axis in the place of that plate."""
    return vector.squeeze(-2) if vector.dim() > 1 else vector
