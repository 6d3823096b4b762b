"""The guide of `ScoreModel`: one Gaussian over the weights and all scores, correlations included."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor


@dataclass(frozen=True)
class ScoreGuide:
    """q(weights) q(u | weights) q(annotators' latents). Expectation propagation finds its numbers.

    Given the weights, the scores move by `slope`, and have noise of their own with the Cholesky factor
    `own_root`, or with just these standard deviations where items are many. The effects of any
    covariates stand after the weights. `shared` holds a distribution for each annotator's latents, and `own`
    samples each vote's own, such as `w`.
    """

    weights_mean: Tensor
    weights_root: Tensor
    mean: Tensor
    slope: Tensor
    own_root: Tensor
    shared: Mapping[str, dist.TransformedDistribution]
    own: Callable[[], None] | None = None

    def __call__(
        self,
        h: Tensor,
        pairs: Tensor,
        vote: Tensor | None = None,
        annotator: Tensor | None = None,
        **columns: Tensor,
    ) -> None:
        """Sample every latent of `ScoreModel` that is not summed out."""
        centre = self.mean
        if len(self.weights_mean):
            q_both = dist.MultivariateNormal(self.weights_mean, scale_tril=self.weights_root)
            both = pyro.sample("coefficients", q_both, infer={"is_auxiliary": True})
            centre = centre + _along_items((both - self.weights_mean) @ self.slope.T)
            for name, part in zip(("weights", "effect"), both.tensor_split([h.shape[1]], -1), strict=True):
                if part.shape[-1]:
                    pyro.sample(name, dist.Delta(part, event_dim=1))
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
        if self.own is not None:
            self.own()


def _along_items(vector: Tensor) -> Tensor:
    """A draw from outside the plate of the items, with its last axis in the place of that plate."""
    return vector.squeeze(-2) if vector.dim() > 1 else vector
