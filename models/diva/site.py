"""The stories of one new site: what it does to its rows, and which classes it holds."""

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from unbraid.models.diva.site_priors import ImageSitePrior, MixPrior, SitePrior


def class_mix(prior: MixPrior) -> Tensor:
    """Sample the share of each class. How closely it follows the training sites' mix is a latent too."""
    log_closeness = pyro.sample("log_closeness", dist.Normal(prior.closeness.log(), 1.5))
    return pyro.sample("mix", dist.Dirichlet(log_closeness.exp() * prior.usual + 0.3))


class SiteModel(nn.Module):
    """A site shifts and scales each column, moves each class a little further, and has its own class mix.

    A batch has these arguments:

    - `x`: standardised rows of the site, with missing cells filled in.
    - `present`: for each cell, whether it was there.
    - `evidence`: for each row and class, a log likelihood from elsewhere: the classifier's, or a label's.
    - `weight`: the power of each row's own likelihood. Below 1, it allows for classes that are not
      as round as this story has them.

    Args:
        prior: What the training sites were like.
    """

    def __init__(self, prior: SitePrior) -> None:
        super().__init__()
        self.prior = prior

    def forward(self, x: Tensor, present: Tensor, evidence: Tensor, weight: Tensor) -> None:
        prior = self.prior
        # Columns move together along the directions in which the training sites differ. The heavy
        # tails let any one column go further than it ever did in training.
        trend = pyro.sample("trend", dist.Normal(x.new_zeros(len(prior.shift_trends)), 1.0).to_event(1))
        shift = pyro.sample(
            "shift", dist.StudentT(4.0, trend @ prior.shift_trends, prior.shift_sd).to_event(1)
        )
        log_scale = pyro.sample(
            "log_scale", dist.StudentT(4.0, trend @ prior.scale_trends, prior.scale_sd).to_event(1)
        )
        class_shift = pyro.sample("class_shift", dist.Normal(0.0, prior.class_shift_sd).to_event(2))
        mix = class_mix(prior.mix)

        corrected = torch.where(present, (x - shift) / log_scale.exp(), x)
        log_p_x = prior.densities.log_prob(corrected, class_shift) - (present * log_scale).sum(
            1, keepdim=True
        )
        with pyro.plate("rows", len(x)) as row:
            y = pyro.sample("y", dist.Categorical(mix), infer={"enumerate": "parallel"})
            pyro.factor("x", weight * log_p_x[row, y])
            pyro.factor("evidence", evidence[row, y])


class ImageSiteModel(nn.Module):
    """An image is its class's mean image, warped and coloured by the site, plus noise.

    A batch has the thumbnails `x`, and `evidence` as for `SiteModel`.

    Args:
        prior: What the training sites' images were like.
    """

    def __init__(self, prior: ImageSitePrior) -> None:
        super().__init__()
        self.prior = prior

    def forward(self, x: Tensor, evidence: Tensor) -> None:
        prior = self.prior
        none = x.new_zeros(len(prior.effect_tril))
        effect = pyro.sample("effect", dist.MultivariateStudentT(3.0, none, prior.effect_tril))
        mix = class_mix(prior.mix)

        log_p_x = prior.log_prob(x, effect)
        with pyro.plate("rows", len(x)) as row:
            y = pyro.sample("y", dist.Categorical(mix), infer={"enumerate": "parallel"})
            pyro.factor("x", log_p_x[row, y])
            pyro.factor("evidence", evidence[row, y])
