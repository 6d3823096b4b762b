"""log p(x) of single rows, estimated by importance sampling from a guide (Burda et al. 2016)."""

import math
from collections.abc import Callable, Iterable, Mapping

import pyro
import torch
from pyro import poutine
from pyro.distributions import TorchDistribution
from torch import Tensor

from unbraid.inference.draws import density, sites
from unbraid.inference.types import Program, Site


def log_density(chosen: Iterable[Site]) -> Tensor:
    """The sum of these sites' log densities, entry by entry, with no scale or mask."""
    return sum(map(density, chosen), torch.zeros(()))


def log_prior(latents: Program, z: Mapping[str, Tensor], **context: object) -> Tensor:
    """The log density that the program `latents` gives to the values `z`.

    Any other latent is drawn from its prior, which cancels in an importance weight.
    """
    return log_density(
        site for name, site in sites(poutine.condition(latents, z), **context).items() if name in z
    )


def log_weights(
    posteriors: Callable[[Tensor], dict[str, Site]],
    log_p_z: Callable[..., Tensor],
    observation: Callable[[dict[str, Tensor]], TorchDistribution],
    draws: int,
    x: Tensor,
    /,
    **columns: Tensor,
) -> tuple[Tensor, TorchDistribution]:
    """log p(x, z) - log q(z | x) for `draws` of z from `posteriors`, as `(draws, rows)`, and p(x | z)."""
    with (
        pyro.plate("draws", draws, dim=-2, device=x.device),
        pyro.plate("rows", len(x), dim=-1, device=x.device),
    ):
        q = {name: site for name, site in posteriors(x).items() if not site["is_observed"]}
    z = {name: site["value"] for name, site in q.items()}
    p_x = observation(z)
    return p_x.log_prob(x) + log_p_z(z, **columns) - log_density(q.values()), p_x


def log_mean_weight(
    weigh: Callable[[int], tuple[Tensor, TorchDistribution]], draws: int, at_once: int
) -> tuple[Tensor, TorchDistribution]:
    """The log of each row's mean weight over `draws`, and p(x | z). `weigh(k)` gives k, as `log_weights`."""
    parts = []
    for start in range(0, draws, at_once):
        weights, p_x = weigh(min(at_once, draws - start))
        parts.append(weights.logsumexp(0))
    return torch.stack(parts).logsumexp(0) - math.log(draws), p_x
