"""The stories of one new site: what it does to its rows, and which classes it holds."""

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.special import ndtr, ndtri

from unbraid.models.diva.site_priors import ImageSitePrior, MixPrior, SitePrior


class SiteModel(nn.Module):
    """A site shifts and scales each column, and moves each class a little further.

    A batch has these arguments:

    - `x`: standardised rows of the site, with missing cells filled in.
    - `present`: for each cell, whether it was there.
    - `mix`: the share of each class, which `MixModel` infers by turns with this story.
    - `evidence`: for each row and class, a log likelihood from elsewhere: the classifier's, or a label's.
    - `weight`: the power of each row's own likelihood. Below 1, it allows for classes that are not
      as round as this story has them.

    Args:
        prior: What the training sites were like.
    """

    def __init__(self, prior: SitePrior) -> None:
        super().__init__()
        self.prior = prior

    def forward(self, x: Tensor, present: Tensor, mix: Tensor, evidence: Tensor, weight: Tensor) -> None:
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

        corrected = torch.where(present, (x - shift) / log_scale.exp(), x)
        log_stretch = (present * log_scale).sum(1, keepdim=True)
        log_p_x = prior.densities.log_prob(corrected, class_shift) - log_stretch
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

        log_p_x = prior.log_prob(x, effect)
        with pyro.plate("rows", len(x)) as row:
            y = pyro.sample("y", dist.Categorical(prior.mix.usual), infer={"enumerate": "parallel"})
            pyro.factor("x", log_p_x[row, y])
            pyro.factor("evidence", evidence[row, y])


class MixModel(nn.Module):
    """A classifier names a class more often if the site has more of it, or if all rows have slipped its way.

    A row is named when its Gaussian score passes a threshold. The slip is what remains of the site's shift
    of that score, after adapting. A small slip hardly changes the names of a clear class, so they show its
    share. For a faint class the two look alike, and the share stays as uncertain as the slip.

    Args:
        prior: How the classes were mixed in the training sites.
        naming: How often each class is named, in its own rows and in the others, as `(2, classes)`.
        slip_scale: For a clear class, in standard deviations of the score.
    """

    def __init__(self, prior: MixPrior, naming: Tensor, slip_scale: float) -> None:
        super().__init__()
        self.prior = prior
        self.naming = naming
        self.slip_scale = slip_scale

    def forward(self, classes: Tensor, named: Tensor, n_rows: float) -> None:
        """`named` is the share of `n_rows` that each of these `classes` was named for."""
        prior = self.prior
        usual = prior.usual[classes]
        # However alike the training sites were, a new one may hold one class, or all, in any proportion.
        unlike = pyro.sample("unlike", dist.Bernoulli(0.15))
        with pyro.plate("classes", len(classes)):
            anew = pyro.sample("anew", dist.Bernoulli(0.02 + 0.93 * unlike))
            closeness = (1 - anew) * prior.closeness
            others = closeness * (1 - usual) + 0.3 * (len(prior.usual) - 1)
            share = pyro.sample("share", dist.Beta(closeness * usual + 0.3, others))

            # Adapting cannot see a shift along a faint class, and may add to it.
            hits, false_alarms = self.naming[:, classes]
            faintness = 1 - (hits - false_alarms)
            slip = pyro.sample("slip", dist.StudentT(5.0, 0.0, self.slip_scale * (1 + 1.3 * faintness**2)))
            expected = share * ndtr(ndtri(hits) + slip) + (1 - share) * ndtr(ndtri(false_alarms) + slip)
            # As an angle, a share of n rows has the same sampling error at any size.
            pyro.sample("named", dist.Normal(_angle(expected), 0.5 / n_rows**0.5), obs=_angle(named))


def _angle(share: Tensor) -> Tensor:
    return share.clamp(0, 1).sqrt().asin()
