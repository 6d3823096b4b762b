"""The guide for the stories of a new site."""

from collections.abc import Mapping

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

_FIRST_LOG_SD = -8.0  # so that the means find their place before any noise is added


class SiteGuide(nn.Module):
    """A Dirichlet for the class mix, and an independent Gaussian for each number of every other latent.

    The class of each row is not here, because the model sums it out.

    Args:
        starts: By latent, the mean to start from and the unit in which it is learned, such as its
            prior's standard deviation.
        counts: The Dirichlet's concentrations at the start.
    """

    def __init__(self, starts: Mapping[str, tuple[Tensor, Tensor]], counts: Tensor) -> None:
        super().__init__()
        self.units = {name: unit for name, (_, unit) in starts.items()}
        self.means = nn.ParameterDict({name: mean / unit for name, (mean, unit) in starts.items()})
        self.log_sds = nn.ParameterDict(
            {name: torch.full_like(self.means[name], _FIRST_LOG_SD) for name in starts}
        )
        self.log_counts = nn.Parameter(counts.log())

    def posteriors(self) -> dict[str, dist.TorchDistribution]:
        """The distribution of each latent, by name."""
        found = {}
        for name, unit in self.units.items():
            normal = dist.Normal(unit * self.means[name], unit * self.log_sds[name].exp())
            found[name] = normal.to_event()
        found["mix"] = dist.Dirichlet(self.log_counts.exp() + 0.1)
        return found

    def forward(self, **batch: object) -> None:
        for name, posterior in self.posteriors().items():
            pyro.sample(name, posterior)
