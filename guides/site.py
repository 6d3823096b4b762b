"""The guide for the effects of a new site."""

from collections.abc import Mapping

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

_FIRST_LOG_SD = -8.0  # so that the means find their place before any noise is added


class SiteGuide(nn.Module):
    """An independent Gaussian for each number of every latent.

    The class of each row is not here, because the model sums it out. Neither is the class mix, which
    trades off against the shift in a way that independent Gaussians cannot hold.

    Args:
        starts: By latent, the mean to start from and the unit in which it is learned, such as its
            prior's standard deviation.
    """

    def __init__(self, starts: Mapping[str, tuple[Tensor, Tensor]]) -> None:
        super().__init__()
        self.units = {name: unit for name, (_, unit) in starts.items()}
        self.means = nn.ParameterDict({name: mean / unit for name, (mean, unit) in starts.items()})
        self.log_sds = nn.ParameterDict(
            {name: torch.full_like(self.means[name], _FIRST_LOG_SD) for name in starts}
        )

    def posteriors(self) -> dict[str, dist.TorchDistribution]:
        """The distribution of each latent, by name."""
        return {
            name: dist.Normal(unit * self.means[name], unit * self.log_sds[name].exp()).to_event()
            for name, unit in self.units.items()
        }

    def forward(self, **batch: object) -> None:
        for name, posterior in self.posteriors().items():
            pyro.sample(name, posterior)
